//! `leasehold sidecar`: a local HTTP API whose clients are workers.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};

use super::empty_variables::refuse_if_empty;
use super::input::token;
use super::options::{FleetOptions, IfMissing, address};
use super::output::print_line;
use super::startup;
use super::worker_options::{ShardOptions, WorkerOptions, hand_over};
use crate::console::access::TokenHash;
use crate::loopback::LocalServer;
use crate::sidecar::{Admission, SessionTiming, Sidecar, TOKEN_VARIABLE};
use crate::supervisor::{FileLimit, Signals};
use crate::{Admin, Error, Result, Store};

const DEFAULT_ADDRESS: &str = "127.0.0.1:7070";
const MIN_HANDOFF_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(super) struct Options {
    /// Where clients reach it; only a loopback address will do
    #[arg(long, env = "LEASEHOLD_SIDECAR_LISTEN", value_name = "ADDR", value_parser = address, default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,

    /// A file with the token that a client must send to attach; or set LEASEHOLD_SIDECAR_TOKEN.
    /// Without one, on Linux only this account and root can
    #[arg(long, env = "LEASEHOLD_SIDECAR_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// With no token, let every account on this machine attach
    #[arg(long, env = "LEASEHOLD_SIDECAR_ALLOW_UNAUTHENTICATED", value_parser = clap::builder::BoolishValueParser::new())]
    allow_unauthenticated: bool,

    /// For a program that starts its own sidecar: print only the address, and shut down when
    /// standard input closes
    #[arg(long)]
    for_parent: bool,

    #[command(flatten)]
    shards: ShardOptions,

    #[command(flatten)]
    streams: super::kinesis::StreamOptions,

    #[command(flatten, next_help_heading = "Each client, as a worker")]
    worker: WorkerOptions,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let Options { listen, token_file, allow_unauthenticated, for_parent, shards, streams, worker } =
        options;
    fleet.location()?;
    worker.builder(Store::memory(), fleet)?.check()?;
    let timeouts = SessionTiming {
        timing: worker.holder.timing(fleet)?,
        handoff_timeout: worker.holder.handoff_timeout(),
    };
    if timeouts.handoff_timeout < MIN_HANDOFF_TIMEOUT {
        let fault = "no grant outlasts the handoff timeout, so a client could not keep one; give \
                     at least 200ms";
        return Err(Error::Invalid(fault.into()));
    }
    let admission = admission(token_file.as_deref(), allow_unauthenticated)?;
    FileLimit::raise();
    let server = LocalServer::bind(listen).await?;
    let (url, mut signals) = (server.url().to_owned(), Signals::to_stop()?);
    let sidecar = Sidecar::start(server, timeouts, admission);
    if for_parent {
        print_line(&url);
        tokio::spawn(terminate_when_input_closes());
    }

    let open = || async {
        let (streams, store) = (streams.connect().await?, fleet.open(IfMissing::Create).await?);
        let admin = Admin::open_with(store.clone(), timeouts.timing).await?;
        let mut builder = worker.builder(store, fleet)?;
        if let Some(streams) = &streams {
            builder = builder.streams(streams);
        }
        Ok((admin, builder))
    };
    let Some((admin, defaults)) = startup::start(&mut signals, open).await? else { return Ok(()) };
    sidecar.admit_clients(defaults, admin.clone());
    if !for_parent {
        print_line(format!("Sidecar: {url}"));
    }

    let outcome = tokio::select! {
        _ = signals.first() => Ok(()),
        Err(error) = shards.add(&admin) => Err(error),
    };
    outcome.and(hand_over(sidecar.shutdown(), &mut signals).await)
}

fn admission(token_file: Option<&Path>, allow_unauthenticated: bool) -> Result<Admission> {
    refuse_if_empty(TOKEN_VARIABLE)?;
    Ok(match token(TOKEN_VARIABLE, token_file)? {
        Some(token) => Admission::Token(TokenHash::new("sidecar", &token)?),
        None if allow_unauthenticated => Admission::Anyone,
        None => Admission::OwnAccount,
    })
}

/// The input closes however the parent ends.
async fn terminate_when_input_closes() {
    let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    let _ = kill_process(getpid(), Signal::TERM);
}
