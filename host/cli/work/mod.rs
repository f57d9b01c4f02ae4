//! The commands that hold leases or permits for other programs, and those that such programs call.

mod job;
mod report;
mod run;
mod sidecar;
mod worker;

use std::os::fd::RawFd;
use std::process::ExitCode;

use super::options::FleetOptions;
use super::system;
use crate::Result;
use crate::supervisor::{init, watchdog};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Join a fleet, and run a command for each lease held
    Run(Box<run::Options>),
    /// Hold leases for a program on this machine, through a local HTTP API
    Sidecar(Box<sidecar::Options>),
    #[command(flatten)]
    Report(report::Report),
    #[command(hide = true)]
    Watchdog { socket: RawFd },
}

impl Command {
    /// Whether it does so little that more threads would be a waste.
    pub fn needs_one_thread(&self) -> bool {
        matches!(self, Self::Watchdog { .. } | Self::Report(_))
    }

    /// Whether it logs more than warnings by default.
    pub fn is_a_service(&self) -> bool {
        matches!(self, Self::Run(_) | Self::Sidecar(_))
    }

    pub async fn run(self, fleet: &FleetOptions) -> Result<ExitCode> {
        match self {
            Self::Run(_) | Self::Sidecar(_) if init::is_needed() => return init::run().await,
            Self::Run(options) => run::run(*options, fleet).await?,
            Self::Sidecar(options) => sidecar::run(*options, fleet).await?,
            Self::Report(report) => report.send().await?,
            Self::Watchdog { socket } => {
                watchdog::run(socket).await.map_err(system("watch children"))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
