//! `leasehold permit`: one command, under the lowest free id of a pool.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::job::check_command;
use super::worker::HolderOptions;
use crate::cli::options::{FleetOptions, IfMissing, duration};
use crate::permit::{Builder, Permit, Pool};
use crate::supervisor::{Children, Launch, Signals, exit_code, exit_code_for};
use crate::{Error, LossReason, Result, Store};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The pool to take an id from
    #[arg(long, env = "LEASEHOLD_POOL", value_name = "NAME")]
    pool: String,

    /// How many ids it has; with 1 it is a lock
    #[arg(long, env = "LEASEHOLD_POOL_SIZE", value_name = "N")]
    size: u32,

    /// Give up, with exit status 4, if no id comes within this time; 0s does not queue at all
    #[arg(long, env = "LEASEHOLD_TIMEOUT", value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    #[command(flatten)]
    holder: HolderOptions,

    /// The program and its arguments, after `--`. It gets LEASEHOLD_PERMIT_ID, LEASEHOLD_PERMIT_SIZE
    /// and LEASEHOLD_TOKEN, and its exit status is passed on
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<ExitCode> {
    // Whatever can be refused without the store is refused before one is created.
    fleet.location()?;
    let (.., timing) = options.builder(Store::memory(), fleet)?.check()?;
    check_command(&options.command)?;

    let pool = options.builder(fleet.open(IfMissing::Create).await?, fleet)?.open().await?;
    let mut signals = Signals::to_stop()?;
    let outcome = async {
        let permit = tokio::select! {
            biased;
            signal = signals.next() => return Ok(exit_code_for(signal.as_raw())),
            permit = acquire(&pool, options.timeout) => permit?,
        };
        let children = Children::start(timing.stop_margin)?;
        let outcome = options.supervise(&children, &permit, &mut signals).await;
        children.close().await;
        outcome
    }
    .await;
    // The permit, or the place in the queue, has been dropped. Unless that is stored, it must lapse.
    tokio::select! {
        () = pool.flush() => {}
        () = signals.again() => {}
    }
    outcome
}

async fn acquire(pool: &Pool, timeout: Option<Duration>) -> Result<Permit> {
    match timeout {
        None => Ok(pool.acquire().await?),
        Some(Duration::ZERO) => (pool.try_acquire().await?)
            .ok_or_else(|| Error::Conflict(format!("the pool {:?} has no free id", pool.name()))),
        Some(timeout) => Ok(pool.acquire_within(timeout).await?),
    }
}

impl Options {
    fn builder(&self, store: Store, fleet: &FleetOptions) -> Result<Builder> {
        let timing = self.holder.timing(fleet)?;
        let builder = Pool::builder(store, &self.pool, self.size);
        let builder = builder.lease_duration(timing.lease).stop_margin(timing.stop_margin);
        Ok(self.holder.name.iter().fold(builder, Builder::name))
    }

    async fn supervise(
        &self,
        children: &Children,
        permit: &Permit,
        signals: &mut Signals,
    ) -> Result<ExitCode> {
        let variables = vec![
            ("LEASEHOLD_PERMIT_ID".into(), permit.id().to_string()),
            ("LEASEHOLD_PERMIT_SIZE".into(), permit.size().to_string()),
            ("LEASEHOLD_TOKEN".into(), permit.token().to_string()),
        ];
        let command = self.command.clone();
        let launch = Launch { command, variables, reads_input: true, ..Launch::default() };

        let asked = CancellationToken::new();
        let out_of_time = async {
            signals.next().await;
            asked.cancel();
            let timeout = self.holder.handoff_timeout();
            let _ = tokio::time::timeout(timeout, signals.again()).await;
            LossReason::HandoffTimedOut
        };
        let lost = async {
            tokio::select! {
                reason = out_of_time => reason,
                reason = permit.lost() => reason,
            }
        };
        let ending = children.run(launch, permit.validity(), asked.cancelled(), lost).await?;
        if ending.interrupted && !asked.is_cancelled() {
            return Err(Error::Conflict(format!(
                "the command was stopped, because its permit of the pool {:?} was lost: the store \
                 was out of reach, or this process was paused",
                self.pool
            )));
        }
        Ok(exit_code(ending.status()))
    }
}
