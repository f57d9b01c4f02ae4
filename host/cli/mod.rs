//! The `leasehold` command.

mod demo;
mod options;
mod output;
mod policy;
mod serve;
mod signals;
mod status;
mod work;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tokio::runtime::Builder;
use tracing_subscriber::EnvFilter;

use self::options::FleetOptions;
use crate::{Error, Result};

/// Gives each piece of work to exactly one process, through DynamoDB or an SQLite file.
#[derive(Parser)]
#[command(name = "leasehold", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "The fleet")]
    fleet: FleetOptions,
}

#[derive(Subcommand)]
enum Command {
    /// Start a fleet with shifting load on this machine, and its dashboard
    Demo(demo::Options),
    #[command(flatten)]
    Work(work::Command),
    /// Serve the dashboard and the REST API, without holding any lease
    Serve(serve::Options),
    /// Show the leader, the policy, the workers and the leases that do not run
    Status(status::Options),
    /// Write, try, upload and swap placement policies
    Policy(policy::Options),
}

/// Exits with 0 on success, 2 for bad input, and 1 for any other failure.
pub fn main() -> ExitCode {
    let Arguments { command, fleet } = Arguments::parse();
    start_logging(&command);
    match execute(command, &fleet) {
        Ok(code) => code,
        Err(error) => {
            output::note(format!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Invalid(_)) { 2 } else { 1 })
        }
    }
}

fn execute(command: Command, fleet: &FleetOptions) -> Result<ExitCode> {
    let mut runtime = match &command {
        Command::Work(work) if work.needs_one_thread() => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime =
        runtime.worker_threads(2).enable_all().build().map_err(system("start a runtime"))?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Work(work) => return work.run(fleet).await,
            Command::Demo(options) => demo::run(options, fleet).await?,
            Command::Serve(options) => serve::run(options, fleet).await?,
            Command::Status(options) => status::run(options, fleet).await?,
            Command::Policy(options) => policy::run(options, fleet).await?,
        }
        Ok(ExitCode::SUCCESS)
    });
    // A compilation or a read of standard input may still be under way.
    runtime.shutdown_background();
    outcome
}

fn start_logging(command: &Command) {
    let default = match command {
        Command::Work(work) if work.is_a_service() => "error,leasehold=info",
        Command::Serve(_) => "error,leasehold=info",
        _ => "error,leasehold=warn",
    };
    tracing_subscriber::fmt()
        .with_env_filter(
            EnvFilter::try_from_env("LEASEHOLD_LOG").unwrap_or_else(|_| default.into()),
        )
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
}

fn system(action: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::System(format!("cannot {action}: {error}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
