//! The flags that put the command of `run` on a schedule.

use std::num::NonZeroU32;
use std::time::Duration;

use super::options::duration;
use crate::{Error, Result, Schedule};

#[derive(clap::Args)]
pub(super) struct ScheduleOptions {
    /// Run the command for each lease at this interval, never twice at once
    #[arg(long, env = "LEASEHOLD_EVERY", value_name = "TIME", value_parser = above_zero)]
    every: Option<Duration>,

    /// Run it at these times, such as "30 2 * * MON-FRI"; it gets LEASEHOLD_PERIOD
    #[arg(long, env = "LEASEHOLD_CRON", value_name = "EXPR")]
    cron: Option<String>,

    /// The time zone of --cron, such as Europe/Berlin
    #[arg(long, env = "LEASEHOLD_TIMEZONE", value_name = "ZONE", default_value = "UTC")]
    timezone: String,

    /// After an outage, run every period that was missed, and not only the latest
    #[arg(long, env = "LEASEHOLD_CATCH_UP", value_parser = clap::builder::BoolishValueParser::new())]
    catch_up: bool,

    /// Delay each lease's runs by its own part of this time, which with --every is at most the interval
    #[arg(long, env = "LEASEHOLD_SPREAD", value_name = "TIME", value_parser = duration)]
    spread: Option<Duration>,

    /// Stop a run that lasts this long, and count it as failed
    ///
    /// The command gets SIGTERM, and SIGKILL after the handoff timeout.
    #[arg(long, env = "LEASEHOLD_TIME_LIMIT", value_name = "TIME", value_parser = above_zero)]
    time_limit: Option<Duration>,

    /// How often a period that fails is tried again [default: until the next is due]
    #[arg(long, env = "LEASEHOLD_MAX_RETRIES", value_name = "N")]
    max_retries: Option<u32>,

    /// How many runs may be in progress on this worker; others wait their turn [default: 256]
    #[arg(long, env = "LEASEHOLD_MAX_RUNS", value_name = "N")]
    max_runs: Option<NonZeroU32>,
}

fn above_zero(text: &str) -> Result<Duration, String> {
    match duration(text)? {
        Duration::ZERO => Err("give a time above zero, such as 5m".into()),
        time => Ok(time),
    }
}

impl ScheduleOptions {
    pub fn check(self, on_kcl: bool) -> Result<Option<Schedule>> {
        if on_kcl && (self.cron.is_some() || self.catch_up || self.max_retries.is_some()) {
            let fault = "a KCL table has no place for a schedule's progress, which --cron, --catch-up \
                         and --max-retries need; use --store";
            return Err(Error::Invalid(fault.into()));
        }
        let mut schedule = match (self.every, self.cron) {
            (None, None) => return Ok(None),
            (Some(interval), None) => Schedule::every(interval)?,
            (None, Some(expression)) => Schedule::cron(&expression, &self.timezone)?,
            (Some(_), Some(_)) => {
                return Err(Error::Invalid(
                    "--every and --cron are two schedules; give only one".into(),
                ));
            }
        };
        if self.catch_up {
            schedule = schedule.catch_up();
        }
        if let Some(spread) = self.spread {
            schedule = schedule.spread(spread);
        }
        if let Some(limit) = self.time_limit {
            schedule = schedule.time_limit(limit);
        }
        if let Some(retries) = self.max_retries {
            schedule = schedule.max_retries(retries);
        }
        if let Some(cap) = self.max_runs {
            schedule = schedule.max_runs(cap);
        }
        Ok(Some(schedule))
    }
}
