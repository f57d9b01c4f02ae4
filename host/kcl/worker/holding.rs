//! One lease, from its take to its release. Its handler may run several times in between, or never.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::assignment::{Change, Desk, Order};
use super::owned_lease::OwnedLease;
use super::{Update, Worker, updates};
use crate::kcl::Position;
use crate::kcl::view::id_of;
use crate::lease::{self, Grant, LeaseSpec, LoadMeter, Request, Runner, backoff};
use crate::lease::{FailedRun, Failure};
use crate::metrics::{self, Outcome};
use crate::names::{Checkpoint, Key, Token};
use crate::runtime::{Executor, Instant, lock};
use crate::{Lease, LossReason, Result};

/// Keeps a key from being taken again, until both its holding and its handler have ended.
struct Occupancy(Arc<Worker>, Key);

impl Occupancy {
    async fn handle(self: Arc<Self>, lease: Lease) -> Result<(), String> {
        (self.0.handler)(lease).await
    }
}

impl Drop for Occupancy {
    fn drop(&mut self) {
        lock(&self.0.owned_leases).remove(&self.1);
    }
}

/// The handler starts no sooner than `start`.
pub(super) async fn hold(worker: Arc<Worker>, owned: Arc<OwnedLease>, start: Instant) {
    let occupancy = Arc::new(Occupancy(Arc::clone(&worker), owned.key.clone()));
    let deadline = owned.deadline.clone();
    let _timer =
        worker.env.spawn(Executor::Renewer, async move { deadline.watch_deadline().await });
    tracing::debug!(key = ?owned.key, "took a lease");

    let mut next_run = start;
    loop {
        tokio::select! {
            biased;
            () = owned.ending() => break,
            () = await_turn(&worker, &owned, next_run) => {}
        }
        if let Some(failures) = run_handler(&worker, &owned, Arc::clone(&occupancy)).await {
            next_run = worker.env.now() + backoff(worker.intervals.timing, failures - 1);
            // This shows the failure at once. If it fails, the next renewal does.
            let _ = owned.renew(&worker.table).await;
        } else if !owned.record().is_finished() {
            break;
        }
    }
    // A thief that leaves before its victim must have stopped would let the next taker overlap it.
    if worker.env.now() >= start {
        owned.release(&worker.table).await;
    }
    owned.deadline.end_now();
}

/// Never completes for a finished shard. KCL keeps such a lease owned until it is deleted.
async fn await_turn(worker: &Worker, owned: &OwnedLease, not_before: Instant) {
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

/// If it failed, and should be run again, this gives its count of failures.
async fn run_handler(
    worker: &Worker,
    owned: &OwnedLease,
    occupancy: Arc<Occupancy>,
) -> Option<u32> {
    let (env, row) = (&worker.env, owned.record());
    let spec = LeaseSpec {
        key: row.key.clone(),
        token: Token(row.counter),
        labels: row.stream_label(),
        deadline: owned.deadline.clone(),
    };
    // With this half-life, the meter weighs each renewal's sample by a half, as KCL's does.
    let load = LoadMeter::new(env.now(), worker.intervals.renew).starting_at(row.bytes_a_second());
    let (grant, requests) = Grant::new(spec, as_text(&row.checkpoint).ok(), load);
    let (orders, inbox) = mpsc::channel(1);
    let desk = Arc::new(Desk { record: Mutex::new(row), orders });
    grant.attach(Arc::clone(&desk));
    *lock(&owned.lease) = Some(grant.lease().clone());

    let (stop_margin, handoff_timeout) =
        (worker.intervals.timing.stop_margin, worker.intervals.handoff);
    let runner = Runner { env, grant: &grant, stop_margin, handoff_timeout };
    let handler = occupancy.handle(grant.lease().clone());
    let clerk = Clerk { worker, owned, grant: &grant, desk: &desk };
    let (started, earlier) = (env.now(), lock(&owned.failure).clone());
    let recovery = async {
        if let Some(failure) = &earlier {
            grant.recovered(env, started + failure.probation(worker.intervals.lease())).await;
            lock(&owned.failure).take();
        }
        std::future::pending().await
    };
    let error = tokio::select! {
        biased;
        never = clerk.serve(requests, inbox) => match never {},
        never = recovery => never,
        error = runner.run(handler, owned.leaving.cancelled()) => error,
    };
    if grant.was_given_back() {
        worker.give_up(owned);
    }
    let (error, success) = (error?, grant.last_success());
    let lasted = env.now().since(success.unwrap_or(started));
    let run =
        FailedRun { error: &error, worker: &worker.name, member: id_of(&worker.name), lasted };
    let failure = Failure::after(
        earlier.as_ref().filter(|_| success.is_none()),
        run,
        worker.intervals.lease(),
    );
    Some(lock(&owned.failure).insert(failure).count)
}

fn as_text(position: &Position) -> Result<Checkpoint> {
    Checkpoint::new(position.to_string())
}

/// Writes one run's updates, one at a time, and none once its lease is lost.
struct Clerk<'a> {
    worker: &'a Worker,
    owned: &'a OwnedLease,
    grant: &'a Grant,
    desk: &'a Desk,
}

impl Clerk<'_> {
    async fn serve(
        &self,
        mut requests: mpsc::Receiver<Request>,
        mut orders: mpsc::Receiver<Order>,
    ) -> Infallible {
        let writing = async {
            loop {
                let (change, reply) = tokio::select! {
                    Some(Request { update, reply }) = requests.recv() => (translate(update), reply),
                    Some((change, reply)) = orders.recv() => (Ok(change), reply),
                    else => return,
                };
                // The handler may have stopped waiting.
                let _ = reply.send(async { self.write(change?).await }.await);
            }
        };
        tokio::select! {
            biased;
            () = self.owned.superseded.cancelled() => {
                tracing::info!(key = ?self.owned.key, "another worker has taken a lease");
                self.grant.revoke(LossReason::Superseded);
            }
            _ = self.grant.lease().lost() => {}
            () = writing => {}
        }
        std::future::pending().await
    }

    async fn write(&self, change: Change) -> Result<()> {
        let (env, started) = (&self.worker.env, self.worker.env.now());
        let outcome = updates::apply(self.worker, self.owned, &change).await;
        metrics::operation("checkpoint", Outcome::of(&outcome), env.now().since(started));
        if self.owned.superseded.is_cancelled() {
            self.grant.revoke(LossReason::Superseded);
        }
        outcome?;
        let row = self.owned.record();
        self.grant.stored(lease::Update::Checkpoint(as_text(&row.checkpoint)?));
        let finished = row.is_finished();
        *lock(&self.desk.record) = row;
        if finished {
            self.grant.stored(lease::Update::Finish);
        }
        Ok(())
    }
}

fn translate(update: lease::Update) -> Result<Change> {
    Ok(Change::Update(match update {
        lease::Update::Checkpoint(text) => Update::Checkpoint(text.parse()?),
        lease::Update::Finish => Update::Finish(Vec::new()),
    }))
}
