//! The flags for the command that `run` starts.

use std::ffi::OsString;

use crate::supervisor::{Job, RestartPolicy};
use crate::{Error, Result, Schedule};

#[derive(clap::Args)]
pub(super) struct JobOptions {
    /// Finish a lease for good when its command exits with 0 without being asked to
    #[arg(long, env = "LEASEHOLD_ONCE", value_parser = clap::builder::BoolishValueParser::new())]
    once: bool,

    /// When a lease's labels change, stop its command as for a handoff, and start it with the new ones
    #[arg(long, env = "LEASEHOLD_RESTART_ON_RELABEL", value_parser = clap::builder::BoolishValueParser::new())]
    restart_on_relabel: bool,

    /// A shell command to run before a lease moves here, while its holder works on; it gets no token
    ///
    /// It gets LEASEHOLD_APP_NAME, LEASEHOLD_KEY, LEASEHOLD_LABELS and LEASEHOLD_CHECKPOINT, and exits
    /// with 0 when it is ready. If the move is called off, it gets SIGTERM and then SIGKILL.
    #[arg(long, env = "LEASEHOLD_PREPARE", value_name = "CMD")]
    prepare: Option<OsString>,

    /// Put this before each line that a child prints; {key} stands for its key [if bare: "[{key}] "]
    #[arg(long, env = "LEASEHOLD_PREFIX", value_name = "TEXT", num_args = 0..=1, default_missing_value = "[{key}] ")]
    prefix: Option<String>,

    /// The program and its arguments, after `--`. It gets LEASEHOLD_KEY, LEASEHOLD_TOKEN,
    /// LEASEHOLD_CHECKPOINT, LEASEHOLD_LABELS and LEASEHOLD_APP_NAME, can call
    /// `leasehold checkpoint`, and gets SIGTERM when it is to stop
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

impl JobOptions {
    pub fn check(self, schedule: Option<Schedule>) -> Result<Job> {
        check_command(&self.command)?;
        if self.once && schedule.is_some() {
            let fault = "a schedule repeats the command and --once does not; give only one";
            return Err(Error::Invalid(fault.into()));
        }
        let restart = if self.once { RestartPolicy::Once } else { RestartPolicy::Continuous };
        // Each scheduled run starts with the labels of its time.
        let restarts_on_relabel = self.restart_on_relabel && schedule.is_none();
        let prefix = self.prefix.filter(|prefix| !prefix.is_empty());
        let prepare = self.prepare.filter(|command| !command.is_empty());
        Ok(Job { command: self.command, prepare, schedule, restart, restarts_on_relabel, prefix })
    }
}

pub(super) fn check_command(command: &[OsString]) -> Result<()> {
    let program = command.first().cloned().unwrap_or_default();
    which::which(&program).map(drop).map_err(|_| {
        Error::Invalid(format!(
            "the command {program:?} was not found, or is not executable; check its name and PATH. \
             No shell is involved, so for pipes or variables write -- sh -c '…'"
        ))
    })
}
