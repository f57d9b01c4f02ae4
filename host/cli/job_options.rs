//! The flags for the command that `run` starts, and for its schedule.

use std::ffi::OsString;
use std::time::Duration;

use super::options::duration;
use crate::supervisor::{Job, RestartPolicy};
use crate::{Error, Result};

#[derive(clap::Args)]
pub(super) struct JobOptions {
    /// Keep each lease, and run the command on it at this interval, never twice at once
    #[arg(long, env = "LEASEHOLD_EVERY", value_name = "TIME", value_parser = period)]
    every: Option<Duration>,

    /// Finish a lease for good when its command exits with 0 without being asked to
    #[arg(long, env = "LEASEHOLD_ONCE", value_parser = clap::builder::BoolishValueParser::new())]
    once: bool,

    /// A shell command to run before a lease moves here, while its holder works on; it gets no token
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

fn period(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("give an interval above zero, such as 5m".into()),
        period => Ok(period),
    }
}

impl JobOptions {
    pub fn check(self) -> Result<Job> {
        check_command(&self.command)?;
        let schedule = match (self.every, self.once) {
            (None, false) => RestartPolicy::Continuous,
            (None, true) => RestartPolicy::Once,
            (Some(period), false) => RestartPolicy::Every(period),
            (Some(_), true) => {
                let fault = "--every repeats the command and --once does not; give only one";
                return Err(Error::Invalid(fault.into()));
            }
        };
        let prefix = self.prefix.filter(|prefix| !prefix.is_empty());
        let prepare = self.prepare.filter(|command| !command.is_empty());
        Ok(Job { command: self.command, prepare, schedule, prefix })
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
