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
use crate::tenancy::{LeaseRow, Rebuff, Site, Tenancy};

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
    if wanted && validity.is_valid() {
        work(&life, &key, &mut tenancy, handover.clone()).await;
    }
    let wanted_elsewhere = handover.borrow().is_some();
    match wanted_elsewhere {
        true => validity.guard(Box::pin(tenancy.hand_over())).await,
        false => validity.guard(Box::pin(tenancy.release())).await,
    };
    life.ledger().released(&key);
    if tenancy.row().finished {
        validity.guard(Box::pin(note_changes(&life.client, &[key]))).await;
    }
}

/// Returns once the handler has ended, or has had its stopping margin.
async fn work(life: &Life, key: &Key, tenancy: &mut Tenancy, handover: Handover) {
    let (env, row) = (&life.client.env, tenancy.row());
    let terms = Terms {
        key: key.clone(),
        token: tenancy.token(),
        labels: row.labels.clone(),
        validity: life.member.validity.clone(),
    };
    let load = LoadMeter::new(env.now(), life.member.timing.lease);
    let (grant, requests) = Grant::new(terms, row.checkpoint.clone(), load);
    tracing::debug!(?key, token = %tenancy.token(), "took a lease");

    life.ledger().handler_started(grant.lease(), env.now());
    let (running, lease) = (Running(life.worker.clone(), key.clone()), grant.lease().clone());
    let (stop_margin, handoff_timeout) =
        (life.member.timing.stop_margin, life.config.handoff_timeout);
    let runner = Runner { env, grant: &grant, stop_margin, handoff_timeout };
    let failure = tokio::select! {
        biased;
        failure = runner.run(running.handle(lease), handover_is_due(env, handover)) => failure,
        never = serve(env, &grant, tenancy, requests) => match never {},
    };
    if let Some(error) = failure {
        life.ledger().handler_failed(key, &error, env.now());
    }
    if grant.was_given_back() {
        life.ledger().given_back(key, env.now());
    }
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

/// Writes the handler's updates one at a time, and none once the lease is lost.
async fn serve(
    env: &Env,
    grant: &Grant,
    tenancy: &mut Tenancy,
    mut requests: mpsc::Receiver<Request>,
) -> std::convert::Infallible {
    let writing = async {
        while let Some(Request { update, reply }) = requests.recv().await {
            let change = match &update {
                Update::Checkpoint(value) => LeaseRow::checkpointing(Some(value), env.wall_ms()),
                Update::Finish => Change::default().set("finished", true),
            };
            let started = env.now();
            let written = Box::pin(tenancy.update(&change)).await;
            let verdict = match written {
                Err(Rebuff::Superseded) => Outcome::Refused,
                _ => Outcome::of(&written),
            };
            metrics::operation("checkpoint", verdict, env.now().since(started));
            let outcome = match written {
                Ok(()) => Ok(()),
                Err(Rebuff::Unanswered(error)) => Err(error.into()),
                Err(Rebuff::Superseded) => {
                    tracing::warn!(key = ?grant.lease().key(), "a holding was superseded");
                    return grant.revoke(LossReason::Superseded);
                }
            };
            if outcome.is_ok() {
                grant.stored(update);
            }
            // The handler may have stopped waiting.
            let _ = reply.send(outcome);
        }
    };
    tokio::select! {
        biased;
        _ = grant.lease().lost() => {}
        () = writing => {}
    }
    std::future::pending().await
}
