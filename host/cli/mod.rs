//! The `leasehold` command.

mod demo;
mod history;
mod idle;
mod input;
mod kcl;
mod kinesis;
mod lease;
mod logging;
mod options;
mod output;
mod policy;
mod pool;
mod serve;
mod startup;
mod status;
mod work;
mod worker;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime::Builder;

use self::logging::LogFormat;
use self::options::{FleetOptions, IfMissing};
use self::output::Format;
use crate::supervisor::{own_binary, prepare_signals, stdio};
use crate::{Error, Result};

/// Gives each piece of work to exactly one process, through DynamoDB or an SQLite file.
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
    #[command(flatten)]
    Work(work::Command),
    /// Serve the dashboard and the REST API, without holding any lease
    Serve {
        #[command(flatten)]
        options: serve::Options,
        #[command(flatten, next_help_heading = "With --kcl-table")]
        lead: kcl::lead::Options,
    },
    /// Say whether the fleet is well, and what needs attention
    Status(status::Options),
    /// List, explain, add, remove and steer leases
    Lease(lease::Options),
    /// List, show and drain workers
    Worker(worker::Options),
    /// List, show and resize pools of permits
    Pool(pool::Options),
    /// Write, try, upload and swap placement policies
    Policy(policy::Options),
    /// Stop the policy from moving leases; failover goes on
    Freeze(Format),
    /// Let the policy move leases again
    Thaw(Format),
    /// List moves, joins, deaths and what operators did, newest first
    History(history::Options),
    /// Copy checkpoints from or to a lease table of the Kinesis Client Library
    Kcl(kcl::transfer::Options),
    /// Print a script that teaches a shell to complete these commands
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process was started with.
pub fn main() -> ExitCode {
    let mut grammar = Arguments::command();
    let matches = grammar.get_matches_mut();
    let Arguments { command, fleet, log_format } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let is_a_service = match &command {
        Command::Work(work) => work.is_a_service(),
        other => matches!(other, Command::Serve { .. }),
    };
    logging::start(log_format, is_a_service);
    let _flush = stdio::FlushOnExit;
    let outcome = prepare_process(&command)
        .and_then(|()| idle::check(&grammar, &matches, is_a_service))
        .and_then(|()| execute(command, &fleet));
    match outcome {
        Ok(code) => code,
        Err(error) => {
            output::note(format!("error: {error}"));
            ExitCode::from(exit_code(&error))
        }
    }
}

/// A command that stays must not depend on the signal state that it inherits, or wait for the
/// reader of its output. A short one prints everything, however long that takes.
fn prepare_process(command: &Command) -> Result<()> {
    let stays = match command {
        Command::Work(work) => !matches!(work, work::Command::Report(_)),
        other => matches!(other, Command::Serve { .. } | Command::Demo(_)),
    };
    if !stays {
        return Ok(());
    }
    prepare_signals();
    own_binary::restore_name();
    match command {
        // It starts its own queues, which report to its supervisor.
        Command::Work(work::Command::Watchdog { .. }) => Ok(()),
        _ => stdio::start_queueing(stdio::log_dropped).map_err(system("start to write output")),
    }
}

/// Scripts rely on these.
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
        Command::Work(work) if work.needs_one_thread() => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    let runtime =
        runtime.worker_threads(2).enable_all().build().map_err(system("start a runtime"))?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Work(work) => return work.run(fleet).await,
            Command::Demo(options) => demo::run(options, fleet).await?,
            Command::Serve { options, lead } if lead.lead => {
                kcl::lead::run(options, &lead, fleet).await?
            }
            Command::Serve { options, .. } => serve::run(options, fleet).await?,
            Command::Status(options) => return status::run(options, fleet).await,
            Command::Lease(options) => lease::run(options, fleet).await?,
            Command::Worker(options) => worker::run(options, fleet).await?,
            Command::Pool(options) => pool::run(options, fleet).await?,
            Command::Freeze(format) => set_frozen(true, fleet, format).await?,
            Command::Thaw(format) => set_frozen(false, fleet, format).await?,
            Command::History(options) => history::run(options, fleet).await?,
            Command::Kcl(options) => return kcl::transfer::run(options, fleet).await,
            Command::Completions { shell } => print_completions(shell),
            Command::Policy(options) => policy::run(options, fleet).await?,
        }
        Ok(ExitCode::SUCCESS)
    });
    // A compilation or a read of standard input may still be under way.
    runtime.shutdown_background();
    outcome
}

async fn set_frozen(frozen: bool, fleet: &FleetOptions, format: Format) -> Result<()> {
    let admin = fleet.admin(IfMissing::Refuse).await?;
    let (change, words) = match frozen {
        true => (admin.freeze().await, "Rebalancing is frozen until `leasehold thaw`."),
        false => (admin.thaw().await, "The policy may move leases."),
    };
    change.map(|()| format.print(&serde_json::json!({ "frozen": frozen }), |_| words.into()))
}

fn print_completions(shell: clap_complete::Shell) {
    // The generator panics if its reader goes away.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "leasehold", &mut script);
    let _ = std::io::stdout().write_all(&script);
}

fn system(action: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::System(format!("cannot {action}: {error}").into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_do_not_clash() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
