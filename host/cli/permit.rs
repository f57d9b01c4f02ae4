//! `leasehold permit`: one command, under the lowest free id of a pool.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use tokio::sync::{OnceCell, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::job_options::check_command;
use super::options::{FleetOptions, IfMissing, duration};
use super::worker_options::HolderOptions;
use crate::names::MemberId;
use crate::permit::{AcquireError, Builder, Permit, Pool};
use crate::runtime::{Env, WorkRuns};
use crate::startup_retry::while_store_is_unavailable;
use crate::supervisor::{
    LaunchSpec, Signals, TerminalJob, WatchdogClient, die_of_interrupt, exit_code, exit_code_for,
};
use crate::{Cause, Error, LossReason, Result, Store};

/// A shorter `--timeout` limits the wait for an id, and must not keep a healthy store from opening.
const MIN_OPEN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct Options {
    /// The pool to take an id from
    #[arg(long, env = "LEASEHOLD_POOL", value_name = "NAME")]
    pool: String,

    /// How many ids it has; with 1 it is a lock [default: the size that the pool has, if it exists]
    #[arg(long, env = "LEASEHOLD_POOL_SIZE", value_name = "N")]
    size: Option<u32>,

    /// Give up, with exit status 4, if no id comes within this time; 0s does not queue at all
    ///
    /// It also limits the wait for an unavailable store. Opening the store may always take 5s.
    #[arg(long, env = "LEASEHOLD_TIMEOUT", value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    /// When the pool is resized, stop the command, and run it again under the new size
    ///
    /// It then queues with no timeout. Without this, the resizing is logged and the command runs on.
    #[arg(long, env = "LEASEHOLD_RESTART_ON_RESIZE", value_parser = clap::builder::BoolishValueParser::new())]
    restart_on_resize: bool,

    #[command(flatten)]
    holder: HolderOptions,

    /// The program and its arguments, after `--`. It gets LEASEHOLD_PERMIT_ID, LEASEHOLD_PERMIT_SIZE
    /// and LEASEHOLD_TOKEN, and its exit status is passed on
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

enum AfterRun {
    Exit(ExitCode),
    Restart,
}

/// What one run sets up, each part once it is needed.
#[derive(Default)]
struct Resources {
    pool: OnceCell<Pool>,
    member: watch::Sender<Option<MemberId>>,
    watchdog: OnceCell<WatchdogClient>,
}

pub(super) async fn run(mut options: Options, fleet: &FleetOptions) -> Result<ExitCode> {
    // Validate everything first, so that bad input creates no store.
    fleet.location()?;
    options.builder(Store::memory(), fleet)?.check()?;
    check_command(&options.command)?;

    let mut signals = Signals::to_stop()?;
    loop {
        let resources = Resources::default();
        let next = options.run_once(&resources, fleet, &mut signals).await;
        // Store the release of the permit or queue entry, or others must wait for it to lapse.
        if let Some(pool) = resources.pool.get() {
            tokio::select! {
                () = pool.flush() => {}
                () = signals.again() => {}
            }
        }
        if let Some(watchdog) = resources.watchdog.get() {
            watchdog.close().await;
        }
        match next? {
            AfterRun::Exit(code) => {
                let is_ctrl_c = signals.was_interrupted() || code == exit_code_for(libc::SIGINT);
                if is_ctrl_c && TerminalJob::of_this_process().is_some() {
                    die_of_interrupt();
                }
                return Ok(code);
            }
            // Accept the new size, and wait without a timeout for the other holders to let go.
            AfterRun::Restart => (options.size, options.timeout) = (None, None),
        }
    }
}

impl Options {
    fn builder(&self, store: Store, fleet: &FleetOptions) -> Result<Builder> {
        let timing = self.holder.timing(fleet)?;
        let mut builder = match self.size {
            Some(size) => Pool::builder(store, &self.pool, size),
            None => Pool::existing(store, &self.pool),
        };
        if let Some(name) = &self.holder.name {
            builder = builder.name(name);
        }
        Ok(builder.lease_duration(timing.lease).stop_margin(timing.stop_margin))
    }

    async fn run_once(
        &self,
        resources: &Resources,
        fleet: &FleetOptions,
        signals: &mut Signals,
    ) -> Result<AfterRun> {
        let started = Instant::now();
        let attempt = || self.acquire(started.elapsed(), resources, fleet);
        let permit = tokio::select! {
            biased;
            signal = signals.first() => return Ok(AfterRun::Exit(exit_code_for(signal))),
            permit = while_store_is_unavailable(self.timeout, attempt) => permit?,
        };
        self.supervise(self.watchdog(resources, fleet).await?, &permit, signals).await
    }

    async fn watchdog<'a>(
        &self,
        resources: &'a Resources,
        fleet: &FleetOptions,
    ) -> Result<&'a WatchdogClient> {
        let start = || async {
            let watchdog = WatchdogClient::start(
                self.holder.timing(fleet)?.stop_margin,
                TerminalJob::of_this_process(),
            )?;
            watchdog.end_on_death(fleet.location()?, &fleet.app, resources.member.subscribe());
            Ok(watchdog)
        };
        resources.watchdog.get_or_try_init(start).await
    }

    /// The watchdog starts near the front of the queue. So a grant does not wait for it, and a long
    /// queue does not have one for each waiter.
    async fn await_permit(
        &self,
        pool: &Pool,
        resources: &Resources,
        fleet: &FleetOptions,
    ) -> Result<Permit> {
        let prepare = async {
            pool.near_the_front().await;
            self.watchdog(resources, fleet).await
        };
        tokio::select! {
            biased;
            permit = pool.acquire() => Ok(permit?),
            Err(error) = prepare => Err(error),
        }
    }

    /// One attempt, after earlier ones have used `elapsed` of the timeout.
    async fn acquire(
        &self,
        elapsed: Duration,
        resources: &Resources,
        fleet: &FleetOptions,
    ) -> Result<Permit> {
        let open = resources.pool.get_or_try_init(|| async {
            let mut builder = self.builder(fleet.open(IfMissing::Create).await?, fleet)?;
            let runs = WorkRuns::UnderWatchdog(resources.member.clone());
            builder.env = Some(Env::for_work_that(runs)?);
            builder.open().await
        });
        match self.timeout {
            None => self.await_permit(open.await?, resources, fleet).await,
            Some(Duration::ZERO) => open.await?.try_acquire().await?.ok_or_else(|| {
                let pool = &self.pool;
                Error::Conflict(format!("the pool {pool:?} has no free id, or is being resized"))
            }),
            Some(limit) => {
                let left = limit.saturating_sub(elapsed);
                let pool = timeout(left.max(MIN_OPEN_TIMEOUT), open).await.map_err(|error| {
                    Error::StoreUnavailable(Cause::new("no answer within the timeout", error))
                })??;
                let timed_out =
                    AcquireError::TimedOut { pool: pool.name().clone(), timeout: limit };
                let permit = timeout(left, self.await_permit(pool, resources, fleet)).await;
                permit.unwrap_or_else(|_| Err(timed_out.into()))
            }
        }
    }

    async fn supervise(
        &self,
        watchdog: &WatchdogClient,
        permit: &Permit,
        signals: &mut Signals,
    ) -> Result<AfterRun> {
        let variables = vec![
            ("LEASEHOLD_PERMIT_ID".into(), permit.id().to_string()),
            ("LEASEHOLD_PERMIT_SIZE".into(), permit.size().to_string()),
            ("LEASEHOLD_TOKEN".into(), permit.token().to_string()),
        ];
        let command = self.command.clone();
        let launch = LaunchSpec { command, variables, reads_input: true, ..LaunchSpec::default() };

        let stop_requested = CancellationToken::new();
        let handoff_timeout = async {
            tokio::select! {
                _ = signals.first() => {}
                () = self.restart_is_due(permit) => {}
            }
            stop_requested.cancel();
            let second_signal = async {
                signals.first().await;
                signals.again().await;
            };
            let _ = timeout(self.holder.handoff_timeout(), second_signal).await;
            LossReason::HandoffTimedOut
        };
        let lost = async {
            tokio::select! {
                reason = handoff_timeout => reason,
                reason = permit.lost() => reason,
            }
        };
        let exit =
            watchdog.run(launch, permit.deadline(), stop_requested.cancelled(), lost).await?;
        if exit.interrupted && !stop_requested.is_cancelled() {
            return Err(Error::Conflict(format!(
                "the command was stopped, because its permit of the pool {:?} was lost: the store \
                 was out of reach, or this process was paused",
                self.pool
            )));
        }
        if exit.interrupted && !signals.has_received() {
            return Ok(AfterRun::Restart);
        }
        Ok(AfterRun::Exit(exit_code(exit.status())))
    }

    /// Logs a resizing, and completes if the command is to be restarted for it.
    async fn restart_is_due(&self, permit: &Permit) {
        let (pool, from, to) = (&self.pool, permit.size(), permit.resized().await);
        if self.restart_on_resize {
            return tracing::warn!(%pool, from, to, "the pool was resized; restarting the command");
        }
        tracing::warn!(%pool, from, to, "the pool was resized; the command runs on under the old size");
        std::future::pending().await
    }
}
