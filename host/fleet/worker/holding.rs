//! One holding, from its take to its release, with its handler in between.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};

use super::{Life, Worker};
use crate::LossReason;
use crate::fleet::rows::note_changes;
use crate::handle::{Grant, Lease, LoadMeter, Request, Runner, Terms, Update};
use crate::metrics::{self, Outcome};
use crate::names::Key;
use crate::runtime::{Env, Instant};
use crate::store::{Change, Kind};
use crate::tenancy::{FailedRun, Failure, LeaseRow, Rebuff, Site, Tenancy};

/// When to ask the handler to finish. It is `None` while the lease is to be kept.
type Handover = watch::Receiver<Option<Instant>>;

pub(super) async fn hold(life: Arc<Life>, key: Key, row: LeaseRow, floor: u64, handover: Handover) {
    let (env, validity) = (&life.client.env, &life.member.validity);
    let (started, idle_since_ms) = (env.now(), row.handed_over_at_ms);
    let (member, client) = (Arc::clone(&life.member), life.client.clone());
    let take = Site { member, client, kind: Kind::Leases, key: key.to_string() }.take(row, floor);
    // Writes are boxed, so that a holding at rest keeps no room for them.
    let taken = validity.guard(Box::pin(take)).await.ok_or("lapsed");
    metrics::operation(
        "take",
        Outcome::of_write(&taken, Option::is_some),
        env.now().since(started),
    );
    let Ok(Some(mut tenancy)) = taken else { return };
    if let Some(since_ms) = idle_since_ms {
        metrics::handoff_gap(Duration::from_millis(env.wall_ms().saturating_sub(since_ms)));
    }

    let wanted = handover.borrow().is_none() && tenancy.row().is_open();
    let failure = match wanted && validity.is_valid() {
        true => work(&life, &key, &mut tenancy, handover.clone()).await,
        false => tenancy.row().failure.clone(),
    };
    let wanted_elsewhere = handover.borrow().is_some();
    match wanted_elsewhere {
        true => validity.guard(Box::pin(tenancy.hand_over(failure.as_deref()))).await,
        false => validity.guard(Box::pin(tenancy.release_after(failure.as_deref()))).await,
    };
    life.ledger().released(&key);
    if tenancy.row().finished {
        validity.guard(Box::pin(note_changes(&life.client, &[key]))).await;
    }
}

/// Returns once the handler has ended, or has had its stopping margin, with the record of failures
/// that the row should then have.
async fn work(
    life: &Life,
    key: &Key,
    tenancy: &mut Tenancy,
    handover: Handover,
) -> Option<Box<Failure>> {
    let (env, row) = (&life.client.env, tenancy.row());
    let terms = Terms {
        key: key.clone(),
        token: tenancy.token(),
        labels: row.labels.clone(),
        validity: life.member.validity.clone(),
    };
    let (started, earlier) = (env.now(), row.failure.clone());
    let load = LoadMeter::new(started, life.member.timing.lease);
    let (grant, requests) = Grant::new(terms, row.checkpoint.clone(), load);
    tracing::debug!(?key, token = %tenancy.token(), "took a lease");

    life.ledger().handler_started(grant.lease(), earlier.as_deref());
    let (running, lease) = (Running(life.worker.clone(), key.clone()), grant.lease().clone());
    let (stop_margin, handoff_timeout) =
        (life.member.timing.stop_margin, life.config.handoff_timeout);
    let runner = Runner { env, grant: &grant, stop_margin, handoff_timeout };
    let error = tokio::select! {
        biased;
        error = runner.run(running.handle(lease), handover_is_due(env, handover)) => error,
        never = serve(life, &grant, tenancy, requests) => match never {},
    };
    if grant.was_given_back() {
        life.ledger().given_back(key, env.now());
    }
    let success = grant.last_success();
    let Some(error) = error else {
        return tenancy.row().failure.clone().filter(|_| success.is_none());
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
    life.ledger().handler_failed(key, &failure, env.now());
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
        self.0.ledger().handler_ended(&self.1);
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
    life: &Life,
    grant: &Grant,
    tenancy: &mut Tenancy,
    mut requests: mpsc::Receiver<Request>,
) -> std::convert::Infallible {
    let (env, timing, key) = (&life.client.env, life.member.timing, grant.lease().key());
    let probation = tenancy.row().failure.as_ref().map(|it| it.probation(timing.lease));
    let mut probation_end = probation.map(|probation| env.now() + probation);
    let writing = async {
        loop {
            let recovered = grant.recovered(env, probation_end.unwrap_or(env.now()));
            let written = tokio::select! {
                biased;
                request = requests.recv() => match request {
                    Some(request) => Box::pin(store(env, grant, tenancy, request)).await,
                    None => return,
                },
                () = recovered, if probation_end.is_some() => {
                    Box::pin(tenancy.update(&Change::default().remove("failure"))).await
                }
            };
            if probation_end.take_if(|_| tenancy.row().failure.is_none()).is_some() {
                tracing::info!(?key, "a failing lease has recovered");
                life.ledger().forget_failure(key);
            }
            match written {
                Ok(()) => {}
                Err(Rebuff::Unanswered(_)) => env.sleep(timing.brisk_poll()).await,
                Err(Rebuff::Superseded) => {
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
    tenancy: &mut Tenancy,
    Request { update, reply }: Request,
) -> Result<(), Rebuff> {
    let change = match &update {
        Update::Checkpoint(value) => LeaseRow::checkpointing(Some(value), env.wall_ms()),
        Update::Finish => Change::default().set("finished", true),
    };
    // Updates go first, so a handler that never pauses would leave no turn to clear the record.
    let change = if grant.last_success().is_some() { change.remove("failure") } else { change };
    let started = env.now();
    let written = tenancy.update(&change).await;
    let verdict = match written {
        Err(Rebuff::Superseded) => Outcome::Refused,
        _ => Outcome::of(&written),
    };
    metrics::operation("checkpoint", verdict, env.now().since(started));
    let outcome = match &written {
        Ok(()) => Ok(()),
        Err(Rebuff::Unanswered(error)) => Err(error.clone().into()),
        Err(Rebuff::Superseded) => return written,
    };
    if outcome.is_ok() {
        grant.stored(update);
    }
    // The handler may have stopped waiting.
    let _ = reply.send(outcome);
    written
}
