//! One holding, from its take to its release, with its handler in between.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::{Membership, Worker};
use crate::LossReason;
use crate::fleet::rows::note_changes;
use crate::lease::{FailedRun, Failure, HeldLease, LeaseRef, LeaseRow, WriteError};
use crate::lease::{Grant, Lease, LeaseSpec, LoadMeter, Request, Runner, Update};
use crate::metrics::{self, Outcome};
use crate::names::Key;
use crate::runtime::{Env, Instant};
use crate::store::{Change, Kind};

/// When to ask the handler to finish. It is `None` while the lease is to be kept.
type Handover = watch::Receiver<Option<Instant>>;

pub(super) async fn hold(
    life: Arc<Membership>,
    key: Key,
    row: LeaseRow,
    floor: u64,
    handover: Handover,
) {
    let (env, deadline) = (&life.client.env, &life.member.deadline);
    let (started, idle_since_ms) = (env.now(), row.handed_over_at_ms);
    let (member, client) = (Arc::clone(&life.member), life.client.clone());
    let take =
        LeaseRef { member, client, kind: Kind::Leases, key: key.to_string() }.take(row, floor);
    // Writes are boxed, so that a holding at rest keeps no room for them.
    let taken = deadline.guard(Box::pin(take)).await.ok_or("lapsed");
    metrics::operation(
        "take",
        Outcome::of_write(&taken, Option::is_some),
        env.now().since(started),
    );
    let Ok(Some(mut held)) = taken else { return };
    if let Some(since_ms) = idle_since_ms {
        metrics::handoff_gap(Duration::from_millis(env.wall_ms().saturating_sub(since_ms)));
    }

    let wanted = handover.borrow().is_none() && held.row().is_open();
    let failure = match wanted && deadline.is_in_future() {
        true => work(&life, &key, &mut held, handover.clone()).await,
        false => held.row().failure.clone(),
    };
    let wanted_elsewhere = handover.borrow().is_some();
    match wanted_elsewhere {
        true => deadline.guard(Box::pin(held.hand_over(failure.as_deref()))).await,
        false => deadline.guard(Box::pin(held.release_after(failure.as_deref()))).await,
    };
    life.state().released(&key);
    if held.row().finished {
        deadline.guard(Box::pin(note_changes(&life.client, &[key]))).await;
    }
}

/// Returns once the handler has ended, or has had its stopping margin, with the record of failures
/// that the row should then have.
async fn work(
    life: &Membership,
    key: &Key,
    held: &mut HeldLease,
    handover: Handover,
) -> Option<Box<Failure>> {
    let (env, row) = (&life.client.env, held.row());
    let spec = LeaseSpec {
        key: key.clone(),
        token: held.token(),
        labels: row.labels.clone(),
        deadline: life.member.deadline.clone(),
    };
    let (started, earlier) = (env.now(), row.failure.clone());
    let load = LoadMeter::new(started, life.member.timing.lease);
    let (grant, requests) = Grant::new(spec, row.checkpoint.clone(), load);
    tracing::debug!(?key, token = %held.token(), "took a lease");

    life.state().handler_started(grant.lease(), earlier.as_deref());
    let (running, lease) = (Running(life.worker.clone(), key.clone()), grant.lease().clone());
    let (stop_margin, handoff_timeout) =
        (life.member.timing.stop_margin, life.config.handoff_timeout);
    let runner = Runner { env, grant: &grant, stop_margin, handoff_timeout };
    let error = tokio::select! {
        biased;
        error = runner.run(running.handle(lease), handover_is_due(env, handover)) => error,
        never = serve(life, &grant, held, requests) => match never {},
    };
    if grant.was_given_back() {
        life.state().given_back(key, env.now());
    }
    let success = grant.last_success();
    let Some(error) = error else {
        return held.row().failure.clone().filter(|_| success.is_none());
    };
    let run = FailedRun {
        error: &error,
        worker: &life.config.name,
        member: life.member.id,
        lasted: env.now().since(success.unwrap_or(started)),
    };
    let failure = Failure::after(
        earlier.as_deref().filter(|_| success.is_none()),
        run,
        life.member.timing.lease,
    );
    life.state().handler_failed(key, &failure, env.now());
    Some(Box::new(failure))
}

/// Keeps a key marked as running for exactly as long as its handler's future exists.
struct Running(Worker, Key);

impl Running {
    async fn handle(self, lease: Lease) -> Result<(), String> {
        (self.0.config.handler)(lease).await
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.state().handler_ended(&self.1);
    }
}

async fn handover_is_due(env: &Env, mut handover: Handover) {
    loop {
        let due = *handover.borrow_and_update();
        tokio::select! {
            biased;
            Ok(()) = handover.changed() => {}
            () = env.sleep_until_some(due) => return,
        }
    }
}

/// Writes the handler's updates one at a time, and none once the lease is lost. It also clears the
/// row's record of failures once the handler has recovered.
async fn serve(
    life: &Membership,
    grant: &Grant,
    held: &mut HeldLease,
    mut requests: mpsc::Receiver<Request>,
) -> std::convert::Infallible {
    let (env, timing, key) = (&life.client.env, life.member.timing, grant.lease().key());
    let probation = held.row().failure.as_ref().map(|it| it.probation(timing.lease));
    let mut probation_end = probation.map(|probation| env.now() + probation);
    let writing = async {
        loop {
            let recovered = grant.recovered(env, probation_end.unwrap_or(env.now()));
            let written = tokio::select! {
                biased;
                request = requests.recv() => match request {
                    Some(request) => Box::pin(store(env, grant, held, request)).await,
                    None => return,
                },
                () = recovered, if probation_end.is_some() => {
                    Box::pin(held.update(&Change::default().remove("failure"))).await
                }
            };
            if probation_end.take_if(|_| held.row().failure.is_none()).is_some() {
                tracing::info!(?key, "a failing lease has recovered");
                life.state().forget_failure(key);
            }
            match written {
                Ok(()) => {}
                Err(WriteError::Unanswered(_)) => env.sleep(timing.fast_poll()).await,
                Err(WriteError::Superseded) => {
                    grant.revoke(LossReason::Superseded);
                    return tracing::warn!(?key, "a holding was superseded");
                }
            }
        }
    };
    tokio::select! {
        biased;
        _ = grant.lease().lost() => {}
        () = writing => {}
    }
    std::future::pending().await
}

async fn store(
    env: &Env,
    grant: &Grant,
    held: &mut HeldLease,
    Request { update, reply }: Request,
) -> Result<(), WriteError> {
    let change = match &update {
        Update::Checkpoint(value) => LeaseRow::checkpointing(Some(value), env.wall_ms()),
        Update::Finish => Change::default().set("finished", true),
    };
    // Updates go first, so a handler that never pauses would leave no turn to clear the record.
    let change = if grant.last_success().is_some() { change.remove("failure") } else { change };
    let started = env.now();
    let written = held.update(&change).await;
    let verdict = match written {
        Err(WriteError::Superseded) => Outcome::Refused,
        _ => Outcome::of(&written),
    };
    metrics::operation("checkpoint", verdict, env.now().since(started));
    let outcome = match &written {
        Ok(()) => Ok(()),
        Err(WriteError::Unanswered(error)) => Err(error.clone().into()),
        Err(WriteError::Superseded) => return written,
    };
    if outcome.is_ok() {
        grant.stored(update);
    }
    // The handler may have stopped waiting.
    let _ = reply.send(outcome);
    written
}
