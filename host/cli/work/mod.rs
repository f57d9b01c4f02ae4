//! The commands that hold leases or permits for other programs, and those that such programs call.

mod run;

use std::process::ExitCode;

use super::options::FleetOptions;
use super::system;
use crate::Result;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Join a fleet, and run a command for each lease held
    Run(Box<run::Options>),
    #[command(hide = true)]
    Watchdog,
}

impl Command {
    /// A watchdog's children are tied to the thread that starts them, so that must be the main one.
    pub fn needs_one_thread(&self) -> bool {
        matches!(self, Self::Watchdog)
    }

    /// Whether it logs more than warnings by default.
    pub fn is_a_service(&self) -> bool {
        matches!(self, Self::Run(_))
    }

    pub async fn run(self, fleet: &FleetOptions) -> Result<ExitCode> {
        match self {
            Self::Run(options) => run::run(*options, fleet).await?,
            Self::Watchdog => {
                crate::supervisor::watchdog::run().await.map_err(system("watch children"))?
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
