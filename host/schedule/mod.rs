//! Jobs that run on a schedule, whose progress stays with the lease when it moves.

mod calendar;
mod plan;
mod runner;

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use self::calendar::Calendar;
pub(crate) use self::runner::ScheduleRunner;
use crate::runtime::millis;
use crate::{Error, HandlerResult, Lease, Result};

/// Many leases are often due at the same moment.
const DEFAULT_MAX_RUNS: NonZeroU32 = NonZeroU32::new(256).unwrap();

/// When a job runs for each lease.
///
/// A period that has succeeded is never run again, on any worker. One that was cut short is. Two
/// runs of a lease never overlap, and a move to another worker waits for the one in progress.
///
/// ```no_run
/// # use leasehold::{Coordinator, Run, Schedule, Store};
/// # async fn example(store: Store) -> leasehold::Result<()> {
/// let nightly = Schedule::cron("30 2 * * *", "Europe/Berlin")?.max_retries(3);
/// let report = async |run: Run| {
///     println!("the report of {} for {}", run.lease().key(), run.period_text());
///     Ok(())
/// };
/// let worker = Coordinator::builder(store).start(nightly.handler(report)).await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Schedule {
    calendar: Calendar,
    catches_up: bool,
    spread: Duration,
    time_limit: Option<Duration>,
    max_retries: Option<u32>,
    max_runs: NonZeroU32,
}

impl Schedule {
    /// A new lease runs at once, and then at this interval from that first start.
    pub fn every(interval: Duration) -> Result<Self> {
        match millis(interval) {
            0 => Err(Error::Invalid("give an interval of at least 1ms, such as 5m".into())),
            interval => Ok(Self::on(Calendar::Every(interval))),
        }
    }

    /// Five fields as in a crontab, or six with the seconds first, in an IANA time zone such as
    /// `UTC`. A new lease first runs at the next time that matches.
    ///
    /// Zones come from the machine's `zoneinfo`, or else from a copy in the binary.
    pub fn cron(expression: &str, time_zone: &str) -> Result<Self> {
        Calendar::cron(expression, time_zone).map(Self::on)
    }

    fn on(calendar: Calendar) -> Self {
        let (catches_up, spread, time_limit, max_retries) = Default::default();
        Self { calendar, catches_up, spread, time_limit, max_retries, max_runs: DEFAULT_MAX_RUNS }
    }

    /// Runs every period that was missed, oldest first. By default only the latest runs.
    pub fn catch_up(self) -> Self {
        Self { catches_up: true, ..self }
    }

    /// Delays each lease's runs by a part of this time, which follows from its key.
    pub fn spread(self, spread: Duration) -> Self {
        Self { spread, ..self }
    }

    /// A run that lasts this long is dropped, and has failed. No limit by default.
    pub fn time_limit(self, limit: Duration) -> Self {
        Self { time_limit: Some(limit), ..self }
    }

    /// How often a period that fails is tried again. By default that goes on until the next is due,
    /// or with [`catch_up`](Self::catch_up) until it succeeds.
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    /// How many runs may be in progress on this worker. Others wait their turn. 256 by default.
    pub fn max_runs(self, cap: NonZeroU32) -> Self {
        Self { max_runs: cap, ..self }
    }

    #[allow(dead_code, reason = "only the binary uses it")]
    pub(crate) fn at_most_runs(self, cap: NonZeroU32) -> Self {
        Self { max_runs: self.max_runs.min(cap), ..self }
    }

    /// A handler for [`Builder::start`](crate::Builder::start), which calls `job` for each run.
    ///
    /// `Ok` means that the period is done, also after [`Lease::stop_requested`]. So a job that stops
    /// early must return an error, and the period then runs again under the next holder.
    ///
    /// On a KCL table the progress is not stored, and lasts only as long as a holding.
    pub fn handler<J, F>(
        self,
        job: J,
    ) -> impl Fn(Lease) -> BoxFuture<'static, HandlerResult> + Clone + Send + Sync + 'static
    where
        J: Fn(Run) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let shared = Arc::new((ScheduleRunner::new(self), job));
        move |lease| {
            let shared = Arc::clone(&shared);
            let hold = async move {
                let (runner, job) = &*shared;
                let within_limit = |run: Run| async move {
                    let outcome = run.timed_out.clone().run_until_cancelled_owned(job(run)).await;
                    outcome.unwrap_or_else(|| Err("it was dropped".into()))
                };
                runner.hold(&lease, within_limit).await
            };
            hold.boxed()
        }
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Schedule({})", self.calendar)
    }
}

/// One run of a [`Schedule`] for one lease.
#[derive(Clone, Debug)]
pub struct Run {
    lease: Lease,
    period_ms: u64,
    period_text: String,
    attempt: u32,
    /// Cancelled at the time limit.
    pub(crate) timed_out: CancellationToken,
}

impl Run {
    /// The lease, with its key, token, checkpoint and [`current_labels`](Lease::current_labels).
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// The scheduled time that this run is for. For one that an operator asked for, the time of
    /// that request.
    pub fn period(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.period_ms)
    }

    /// The period as RFC 3339, in the schedule's time zone.
    pub fn period_text(&self) -> &str {
        &self.period_text
    }

    /// From 1. It rises when the period is tried again, after a failure or a run that was cut short.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }
}
