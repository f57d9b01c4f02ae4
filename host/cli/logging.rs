//! Sets up logging to standard error.

use std::io::IsTerminal;

use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::fmt::format::debug_fn;

use super::output::one_line;
use crate::supervisor::stdio::StdStream;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum LogFormat {
    Text,
    Json,
}

/// By default a service logs at the info level, and any other command at the warning level.
pub(super) fn start(format: LogFormat, is_service: bool) {
    let default = if is_service { "error,leasehold=info" } else { "error,leasehold=warn" };
    let filter = EnvFilter::try_from_env("LEASEHOLD_LOG").unwrap_or_else(|_| default.into());
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| StdStream::Error)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false);
    let field =
        debug_fn(|out, field, value| match (field.name(), one_line(&format!("{value:?}"))) {
            ("message", text) => write!(out, "{text}"),
            (name, text) => write!(out, "{name}={text}"),
        });
    match format {
        LogFormat::Text => logs.fmt_fields(field.delimited(" ")).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}
