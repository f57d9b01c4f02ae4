//! One lease, from its take to its release. Its handler may run several times in between, or never.

use std::pin::pin;
use std::sync::Arc;

use super::owned_lease::OwnedLease;
use super::updates::TableWriter;
use super::{AssignmentState, KclWorker};
use crate::LossReason;
use crate::kcl::view::id_of;
use crate::lease::{Driver, Grant, LeaseSpec, LoadMeter, RunEnd, backoff};
use crate::names::{Checkpoint, Token};
use crate::runtime::{Executor, Instant, lock};
use futures_util::FutureExt;

/// The handler starts no sooner than `start`.
pub(super) async fn hold(worker: Arc<KclWorker>, owned: Arc<OwnedLease>, start: Instant) {
    let deadline = owned.deadline.clone();
    let _timer =
        worker.env.spawn(Executor::Heartbeat, async move { deadline.watch_deadline().await });
    tracing::debug!(key = ?owned.key, "took a lease");

    let (mut next_run, mut stuck_handler) = (start, None);
    loop {
        tokio::select! {
            biased;
            () = owned.ending() => break,
            () = await_turn(&worker, &owned, next_run) => {}
        }
        match run_handler(&worker, &owned).await {
            RunEnd::Failed(failure) => {
                next_run = worker.env.now() + backoff(worker.intervals.timing, failure.count - 1);
                *lock(&owned.failure) = Some(*failure);
                // This shows the failure at once. If it fails, the next renewal does.
                let _ = owned.renew(&worker.table).await;
                continue;
            }
            RunEnd::GivenBack => worker.give_up(&owned),
            RunEnd::Stuck(handler) => stuck_handler = Some(handler),
            RunEnd::Stopped => {}
        }
        if !owned.record().is_finished() {
            break;
        }
    }
    // A release before the victim of a steal must have stopped would let the next taker overlap it.
    if worker.env.now() >= start {
        owned.release(&worker.table).await;
    }
    owned.deadline.end_now();

    // The key is not taken again while its handler runs, but a shutdown does not wait for that.
    let env = worker.env.clone();
    let forget = move || drop(lock(&worker.owned_leases).remove(&owned.key));
    match stuck_handler {
        Some(handler) => env
            .spawn_detached(Executor::Protocol, handler.cancelled_owned().map(move |()| forget())),
        None => forget(),
    }
}

/// Never completes for a finished shard. KCL keeps such a lease owned until it is deleted.
async fn await_turn(worker: &KclWorker, owned: &OwnedLease, not_before: Instant) {
    worker.env.sleep_until(not_before).await;
    // A renewal gives a second run a token of its own, and settles what the first left unanswered.
    let has_run = lock(&owned.lease).is_some();
    while has_run && owned.renew(&worker.table).await.is_err() {
        worker.env.sleep(worker.intervals.timing.retry()).await;
    }
    let row = owned.record();
    if row.is_finished() {
        return std::future::pending().await;
    }
    for parent in row.parent_keys() {
        while !worker
            .table
            .lease(&parent)
            .await
            .is_ok_and(|it| it.is_none_or(|it| it.is_finished()))
        {
            worker.env.sleep(worker.intervals.renew).await;
        }
    }
}

async fn run_handler(worker: &KclWorker, owned: &OwnedLease) -> RunEnd {
    let (env, row) = (&worker.env, owned.record());
    let spec = LeaseSpec {
        key: row.key.clone(),
        token: Token(row.counter),
        labels: row.stream_label(),
        deadline: owned.deadline.clone(),
        timing: worker.intervals.timing,
        handoff_timeout: worker.intervals.handoff,
    };
    // With this half-life, the meter weighs each renewal's sample by a half, as KCL's does.
    let load = LoadMeter::new(env.now(), worker.intervals.renew).starting_at(row.bytes_a_second());
    let grant = Grant::new(spec, Checkpoint::new(row.checkpoint.to_string()).ok(), load);
    let assignment = AssignmentState::register(grant.lease(), row);
    if let Some(failed) = lock(&owned.lease).replace(grant.lease().clone()) {
        grant.lease().inherit_time_behind(&failed);
    }

    let driver = Driver {
        env,
        grant: &grant,
        handler: &worker.handler,
        worker: &worker.name,
        member: id_of(&worker.name),
    };
    let mut writer = TableWriter { worker, owned, assignment };
    let leaving = pin!(owned.leaving.cancelled());
    let superseded = async {
        owned.superseded.cancelled().await;
        tracing::info!(key = ?owned.key, "another worker has taken a lease");
        grant.revoke(LossReason::Superseded);
        std::future::pending().await
    };
    tokio::select! {
        biased;
        never = superseded => never,
        end = driver.run(&mut writer, leaving) => end,
    }
}
