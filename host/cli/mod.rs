//! The `leasehold` command.

mod demo;
mod options;
mod output;
mod policy;
mod run;
mod serve;
mod signals;
mod status;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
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
    /// Join a fleet, and run a command for each lease held
    Run(run::Options),
    /// Serve the dashboard and the REST API, without holding any lease
    Serve(serve::Options),
    /// Show the leader, the policy, the workers and the leases that do not run
    Status(status::Options),
    /// Write, try, upload and swap placement policies
    Policy(policy::Options),
    #[command(hide = true)]
    Watchdog,
}

/// Exits with 0 on success, 2 for bad input, and 1 for any other failure.
pub fn main() -> ExitCode {
    let Arguments { command, fleet } = Arguments::parse();
    start_logging(&command);
    match execute(command, &fleet) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format!("error: {error}"));
            ExitCode::from(if matches!(error, Error::Invalid(_)) { 2 } else { 1 })
        }
    }
}

fn execute(command: Command, fleet: &FleetOptions) -> Result<()> {
    let mut runtime = match command {
        // Its children are tied to the thread that starts them, so that must be the main one.
        Command::Watchdog => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime =
        runtime.worker_threads(2).enable_all().build().map_err(system("start a runtime"))?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Demo(options) => demo::run(options, fleet).await,
            Command::Run(options) => run::run(options, fleet).await,
            Command::Serve(options) => serve::run(options, fleet).await,
            Command::Status(options) => status::run(options, fleet).await,
            Command::Policy(options) => policy::run(options, fleet).await,
            Command::Watchdog => {
                crate::supervisor::watchdog::run().await.map_err(system("watch children"))
            }
        }
    });
    // A compilation or a read of standard input may still be under way.
    runtime.shutdown_background();
    outcome
}

fn start_logging(command: &Command) {
    let default = match command {
        Command::Run(_) | Command::Serve(_) => "error,leasehold=info",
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
