//! `leasehold permit`: one command, under the lowest free id of a pool.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::job::check_command;
use super::worker::HolderOptions;
use crate::cli::options::{FleetOptions, IfMissing, duration};
use crate::permit::{AcquireError, Builder, Permit, Pool};
use crate::runtime::retry::while_store_is_unavailable;
use crate::supervisor::{Children, Launch, Signals, exit_code, exit_code_for};
use crate::{Error, LossReason, Result, Store};

/// A shorter `--timeout` limits the wait for an id, and must not keep a sound store from opening.
const TIME_TO_OPEN: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The pool to take an id from
    #[arg(long, env = "LEASEHOLD_POOL", value_name = "NAME")]
    pool: String,

    /// How many ids it has; with 1 it is a lock [default: the size that the pool has, if it exists]
    #[arg(long, env = "LEASEHOLD_POOL_SIZE", value_name = "N")]
    size: Option<u32>,

    /// Give up, with exit status 4, if no id comes within this time; 0s does not queue at all
    #[arg(long, env = "LEASEHOLD_TIMEOUT", value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    /// When the pool is resized, stop the command, and run it again under the new size
    #[arg(long, env = "LEASEHOLD_RESTART_ON_RESIZE", value_parser = clap::builder::BoolishValueParser::new())]
    restart_on_resize: bool,

    #[command(flatten)]
    holder: HolderOptions,

    /// The program and its arguments, after `--`. It gets LEASEHOLD_PERMIT_ID, LEASEHOLD_PERMIT_SIZE
    /// and LEASEHOLD_TOKEN, and its exit status is passed on
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

/// What to ask the pool for.
#[derive(Clone, Copy)]
struct Request {
    size: Option<u32>,
    timeout: Option<Duration>,
}

enum Next {
    Exit(ExitCode),
    Restart,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<ExitCode> {
    // Whatever can be refused without the store is refused before one is created.
    fleet.location()?;
    options.builder(Store::memory(), options.size, fleet)?.check()?;
    check_command(&options.command)?;

    let mut signals = Signals::to_stop()?;
    let mut request = Request { size: options.size, timeout: options.timeout };
    loop {
        let pool = OnceCell::new();
        let next = options.run_once(request, &pool, fleet, &mut signals).await;
        // The permit, or the place in the queue, has been dropped. Unless that is stored, it must lapse.
        if let Some(pool) = pool.get() {
            tokio::select! {
                () = pool.flush() => {}
                () = signals.again() => {}
            }
        }
        match next? {
            Next::Exit(code) => return Ok(code),
            // It must outwait the other holders, whatever the timeout of its first wait.
            Next::Restart => request = Request { size: None, timeout: None },
        }
    }
}

impl Options {
    fn builder(&self, store: Store, size: Option<u32>, fleet: &FleetOptions) -> Result<Builder> {
        let timing = self.holder.timing(fleet)?;
        let builder = match size {
            Some(size) => Pool::builder(store, &self.pool, size),
            None => Pool::existing(store, &self.pool),
        };
        let builder = builder.lease_duration(timing.lease).stop_margin(timing.stop_margin);
        Ok(self.holder.name.iter().fold(builder, Builder::name))
    }

    async fn run_once(
        &self,
        request: Request,
        pool: &OnceCell<Pool>,
        fleet: &FleetOptions,
        signals: &mut Signals,
    ) -> Result<Next> {
        let started = Instant::now();
        let attempt = || self.acquire(request, started.elapsed(), pool, fleet);
        let permit = tokio::select! {
            biased;
            signal = signals.first() => return Ok(Next::Exit(exit_code_for(signal))),
            permit = while_store_is_unavailable(request.timeout, attempt) => permit?,
        };
        let children = Children::start(self.holder.timing(fleet)?.stop_margin)?;
        let next = self.supervise(&children, &permit, signals).await;
        children.close().await;
        next
    }

    /// One attempt, after earlier ones have `spent` some of the timeout.
    async fn acquire(
        &self,
        request: Request,
        spent: Duration,
        pool: &OnceCell<Pool>,
        fleet: &FleetOptions,
    ) -> Result<Permit> {
        let open = pool.get_or_try_init(|| async {
            self.builder(fleet.open(IfMissing::Create).await?, request.size, fleet)?.open().await
        });
        match request.timeout {
            None => Ok(open.await?.acquire().await?),
            Some(Duration::ZERO) => open.await?.try_acquire().await?.ok_or_else(|| {
                Error::Conflict(format!(
                    "the pool {:?} has no free id, or is being resized",
                    self.pool
                ))
            }),
            Some(limit) => {
                let left = limit.saturating_sub(spent);
                let unopened = |_| Error::StoreUnavailable("no answer within the timeout".into());
                let pool = timeout(left.max(TIME_TO_OPEN), open).await.map_err(unopened)??;
                let timed_out =
                    AcquireError::TimedOut { pool: pool.name().clone(), timeout: limit };
                Ok(timeout(left, pool.acquire()).await.unwrap_or(Err(timed_out))?)
            }
        }
    }

    async fn supervise(
        &self,
        children: &Children,
        permit: &Permit,
        signals: &mut Signals,
    ) -> Result<Next> {
        let variables = vec![
            ("LEASEHOLD_PERMIT_ID".into(), permit.id().to_string()),
            ("LEASEHOLD_PERMIT_SIZE".into(), permit.size().to_string()),
            ("LEASEHOLD_TOKEN".into(), permit.token().to_string()),
        ];
        let command = self.command.clone();
        let launch = Launch { command, variables, reads_input: true, ..Launch::default() };

        let asked = CancellationToken::new();
        let out_of_time = async {
            tokio::select! {
                _ = signals.first() => {}
                () = self.restart_is_due(permit) => {}
            }
            asked.cancel();
            let insisted = async {
                signals.first().await;
                signals.again().await;
            };
            let _ = timeout(self.holder.handoff_timeout(), insisted).await;
            LossReason::HandoffTimedOut
        };
        let lost = async {
            tokio::select! {
                reason = out_of_time => reason,
                reason = permit.lost() => reason,
            }
        };
        let ending = children.run(launch, permit.deadline(), asked.cancelled(), lost).await?;
        if ending.interrupted && !asked.is_cancelled() {
            return Err(Error::Conflict(format!(
                "the command was stopped, because its permit of the pool {:?} was lost: the store \
                 was out of reach, or this process was paused",
                self.pool
            )));
        }
        Ok(match ending.interrupted && !signals.has_come() {
            true => Next::Restart,
            false => Next::Exit(exit_code(ending.status())),
        })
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
