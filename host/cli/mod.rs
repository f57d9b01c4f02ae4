//! The `leasehold` command.

mod child_commands;
mod copying;
mod demo;
mod empty_variables;
mod guard;
mod history;
mod inapplicable_flags;
mod input;
mod job_options;
mod kcl;
mod kcl_table;
mod kinesis;
mod lease;
mod logging;
mod options;
mod output;
mod permit;
mod policy;
mod pool;
mod requirements;
mod route;
mod run;
mod schedule_options;
mod serve;
mod shards;
mod sidecar;
mod startup;
mod status;
mod store;
mod usage_error;
mod worker;
mod worker_options;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

use self::guard::Guard;
use self::logging::LogFormat;
use self::options::{FleetOptions, IfMissing};
use self::output::OutputFormat;
use crate::admin::operation::Operation;
use crate::supervisor::{init, own_binary, prepare_signals, share_one_heap, stdio, watchdog};
use crate::{Cause, Error, Result};

/// Gives each piece of work to exactly one process, through PostgreSQL, DynamoDB, ZooKeeper or SQLite.
#[derive(Parser)]
#[command(name = "leasehold", version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "The fleet")]
    fleet: FleetOptions,
    /// How to write logs; LEASEHOLD_LOG=leasehold=debug writes more
    #[arg(
        long,
        env = "LEASEHOLD_LOG_FORMAT",
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true,
        hide_short_help = true
    )]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Start a fleet with shifting load on this machine, and its dashboard
    Demo(demo::Options),
    /// Join a fleet, and run a command for each lease held
    Run(Box<run::Options>),
    /// Wait for the lowest free id of a pool, and run a command while holding it
    Permit(Box<permit::Options>),
    /// Hold leases for a program on this machine, through a local HTTP API
    Sidecar(Box<sidecar::Options>),
    /// Send each HTTP or gRPC request to the worker that holds its key
    Route(Box<route::Options>),
    #[command(flatten)]
    Child(child_commands::Command),
    #[command(hide = true)]
    Watchdog { socket: std::os::fd::RawFd },
    /// Serve the dashboard and the REST API, without holding any lease
    Serve {
        #[command(flatten)]
        options: serve::Options,
        #[command(flatten, next_help_heading = "With --kcl-table")]
        lead: kcl::LeaderOptions,
    },
    /// Show the fleet's health, and what needs attention
    Status(status::Options),
    /// List, explain, add, remove, pause, replay and move leases
    Lease(WithFormat<lease::Command>),
    /// List, show and drain workers
    Worker(WithFormat<worker::Command>),
    /// Show or set how many shards texts are hashed to, and find a text's shard
    Shards(WithFormat<shards::Command>),
    /// List, show and resize pools of permits
    Pool(WithFormat<pool::Command>),
    /// Write, try, upload and swap placement policies
    Policy(WithFormat<policy::Command>),
    /// Show or set the labels that a worker must share with a lease to run it
    Requirements(WithFormat<requirements::Command>),
    /// Stop the policy from moving leases; failover goes on
    Freeze(FreezeOptions),
    /// Let the policy move leases again
    Thaw(FreezeOptions),
    /// List moves, joins, deaths and what operators did, newest first
    History(history::Options),
    /// Copy an application to another store, or print PostgreSQL's schema
    Store(WithFormat<store::Command>),
    /// Remove a stream's fan-out consumer
    Kinesis(WithFormat<kinesis::Command>),
    /// Copy checkpoints from or to a lease table of the Kinesis Client Library
    Kcl(WithFormat<kcl::transfer::Command>),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct WithFormat<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    format: OutputFormat,
}

#[derive(clap::Args)]
struct FreezeOptions {
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    format: OutputFormat,
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    use Command::{Route, Run, Serve, Sidecar};
    let mut cli = Arguments::command();
    if let Err(error) = empty_variables::check(&cli) {
        return fail(&error);
    }
    let matches = cli
        .try_get_matches_from_mut(std::env::args_os())
        .unwrap_or_else(|error| usage_error::exit(error));
    let Arguments { command, fleet, log_format } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| usage_error::exit(error));
    let is_service = matches!(command, Run(_) | Sidecar(_) | Route(_) | Serve { .. });
    logging::start(log_format, is_service);
    let _flush = stdio::FlushOnExit;
    let outcome = prepare_process(&command)
        .and_then(|()| inapplicable_flags::check(&cli, &matches, is_service))
        .and_then(|()| execute(command, &fleet))
        .and_then(|code| {
            output::check_written().map(|()| code).map_err(cannot("write the output"))
        });
    outcome.unwrap_or_else(|error| fail(&error))
}

fn fail(error: &Error) -> ExitCode {
    output::note(format!("error: {error}"));
    ExitCode::from(exit_code(error))
}

/// A long-running command must not depend on the signal state that it inherits, or block on the
/// reader of its output. A short one prints everything, however long that takes.
fn prepare_process(command: &Command) -> Result<()> {
    use Command::{Demo, Permit, Route, Run, Serve, Sidecar, Watchdog};
    if let Run(_) = command {
        share_one_heap();
    }
    if let Run(_) | Permit(_) | Sidecar(_) | Route(_) | Serve { .. } | Demo(_) | Watchdog { .. } =
        command
    {
        prepare_signals();
        own_binary::restore_name();
        // The watchdog starts its own queues, which report to its supervisor.
        if !matches!(command, Watchdog { .. }) {
            stdio::start_queueing(stdio::log_dropped).map_err(cannot("start to write output"))?;
        }
    }
    Ok(())
}

/// Scripts rely on these codes.
fn exit_code(error: &Error) -> u8 {
    match error {
        Error::Invalid(_) => 2,
        Error::NotFound(_) => 3,
        Error::Conflict(_) | Error::NotHolder { .. } => 4,
        Error::StoreUnavailable(_) => 5,
        _ => 1,
    }
}

fn execute(command: Command, fleet: &FleetOptions) -> Result<ExitCode> {
    let mut runtime = match &command {
        Command::Watchdog { .. } | Command::Child(_) => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime =
        runtime.worker_threads(2).enable_all().build().map_err(cannot("start a runtime"))?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Run(_) | Command::Permit(_) | Command::Sidecar(_) if init::is_needed() => {
                return init::run().await;
            }
            Command::Run(options) => run::run(*options, fleet).await?,
            Command::Permit(options) => return permit::run(*options, fleet).await,
            Command::Sidecar(options) => sidecar::run(*options, fleet).await?,
            Command::Route(options) => route::run(*options, fleet).await?,
            Command::Child(command) => command.send().await?,
            Command::Watchdog { socket } => {
                watchdog::run(socket).await.map_err(cannot("watch children"))?
            }
            Command::Demo(options) => demo::run(options, fleet).await?,
            Command::Serve { options, lead } => serve::run(options, lead, fleet).await?,
            Command::Status(options) => return status::run(options, fleet).await,
            Command::Lease(it) => lease::run(it.command, it.format, fleet).await?,
            Command::Worker(it) => worker::run(it.command, it.format, fleet).await?,
            Command::Shards(it) => shards::run(it.command, it.format, fleet).await?,
            Command::Pool(it) => pool::run(it.command, it.format, fleet).await?,
            Command::Requirements(it) => requirements::run(it.command, it.format, fleet).await?,
            Command::Freeze(options) => set_frozen(true, options, fleet).await?,
            Command::Thaw(options) => set_frozen(false, options, fleet).await?,
            Command::History(options) => history::run(options, fleet).await?,
            Command::Store(it) => return store::run(it.command, it.format, fleet).await,
            Command::Kinesis(it) => kinesis::run(it.command, it.format, fleet).await?,
            Command::Kcl(it) => return kcl::transfer::run(it.command, it.format, fleet).await,
            Command::Completions { shell } => print_completions(shell),
            Command::Policy(it) => policy::run(it.command, it.format, fleet).await?,
        }
        Ok(ExitCode::SUCCESS)
    });
    // A compilation or a read of standard input may still be under way.
    runtime.shutdown_background();
    outcome
}

async fn set_frozen(frozen: bool, options: FreezeOptions, fleet: &FleetOptions) -> Result<()> {
    let admin = fleet.admin(IfMissing::Refuse).await?;
    let operation = if frozen { Operation::Freeze {} } else { Operation::Thaw {} };
    let as_json = async |_: &_| Ok(serde_json::json!({ "frozen": frozen }));
    options.guard.perform(&admin, operation, options.format, as_json).await
}

fn print_completions(shell: clap_complete::Shell) {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "leasehold", &mut script);
    let _ = std::io::stdout().write_all(&script);
}

fn cannot(action: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::System(Cause::of(format!("cannot {action}"), error))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
