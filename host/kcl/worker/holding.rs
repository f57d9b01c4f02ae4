//! One lease, from its take to its release. Its handler may run several times in between, or never.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use tokio::sync::mpsc;

use super::assignment::{Change, Desk, Order};
use super::tenure::Tenure;
use super::{Update, Worker, updates};
use crate::handle::{self, Grant, LoadMeter, Request, Runner, Terms, backoff};
use crate::kcl::Position;
use crate::kcl::outlook::id_of;
use crate::metrics::{self, Outcome};
use crate::names::{Checkpoint, Key, Token};
use crate::runtime::{Instant, Lane, lock};
use crate::tenancy::{FailedRun, Failure};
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
        lock(&self.0.tenures).remove(&self.1);
    }
}

/// The handler starts no sooner than `start`.
pub(super) async fn hold(worker: Arc<Worker>, tenure: Arc<Tenure>, start: Instant) {
    let occupancy = Arc::new(Occupancy(Arc::clone(&worker), tenure.key.clone()));
    let validity = tenure.validity.clone();
    let _timer = worker.env.spawn(Lane::Renewer, async move { validity.watch_deadline().await });
    tracing::debug!(key = ?tenure.key, "took a lease");

    let mut next_run = start;
    loop {
        tokio::select! {
            biased;
            () = tenure.ending() => break,
            () = await_turn(&worker, &tenure, next_run) => {}
        }
        if let Some(failures) = run_handler(&worker, &tenure, Arc::clone(&occupancy)).await {
            next_run = worker.env.now() + backoff(worker.intervals.timing, failures - 1);
            // This shows the failure at once. If it fails, the next renewal does.
            let _ = tenure.renew(&worker.table).await;
        } else if !tenure.record().is_finished() {
            break;
        }
    }
    // A thief that leaves before its victim must have stopped would let the next taker overlap it.
    if worker.env.now() >= start {
        tenure.release(&worker.table).await;
    }
    tenure.validity.end_now();
}

/// Never completes for a finished shard. KCL keeps such a lease owned until it is deleted.
async fn await_turn(worker: &Worker, tenure: &Tenure, not_before: Instant) {
    worker.env.sleep_until(not_before).await;
    // A renewal gives a second run a token of its own, and settles what the first left unanswered.
    let has_run = lock(&tenure.lease).is_some();
    while has_run && tenure.renew(&worker.table).await.is_err() {
        worker.env.sleep(worker.intervals.timing.retry()).await;
    }
    let row = tenure.record();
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
async fn run_handler(worker: &Worker, tenure: &Tenure, occupancy: Arc<Occupancy>) -> Option<u32> {
    let (env, row) = (&worker.env, tenure.record());
    let terms = Terms {
        key: row.key.clone(),
        token: Token(row.counter),
        labels: row.stream_label(),
        validity: tenure.validity.clone(),
    };
    // With this half-life, the meter weighs each renewal's sample by a half, as KCL's does.
    let load = LoadMeter::new(env.now(), worker.intervals.renew).starting_at(row.bytes_a_second());
    let (grant, requests) = Grant::new(terms, as_text(&row.checkpoint).ok(), load);
    let (orders, inbox) = mpsc::channel(1);
    let desk = Arc::new(Desk { record: Mutex::new(row), orders });
    grant.attach(Arc::clone(&desk));
    *lock(&tenure.lease) = Some(grant.lease().clone());

    let (stop_margin, handoff_timeout) =
        (worker.intervals.timing.stop_margin, worker.intervals.handoff);
    let runner = Runner { env, grant: &grant, stop_margin, handoff_timeout };
    let handler = occupancy.handle(grant.lease().clone());
    let clerk = Clerk { worker, tenure, grant: &grant, desk: &desk };
    let (started, earlier) = (env.now(), lock(&tenure.failure).clone());
    let recovery = async {
        if let Some(failure) = &earlier {
            grant.recovered(env, started + failure.probation(worker.intervals.lease())).await;
            lock(&tenure.failure).take();
        }
        std::future::pending().await
    };
    let error = tokio::select! {
        biased;
        never = clerk.serve(requests, inbox) => match never {},
        never = recovery => never,
        error = runner.run(handler, tenure.leaving.cancelled()) => error,
    };
    if grant.was_given_back() {
        worker.give_up(tenure);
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
    Some(lock(&tenure.failure).insert(failure).count)
}

fn as_text(position: &Position) -> Result<Checkpoint> {
    Checkpoint::new(position.to_string())
}

/// Writes one run's updates, one at a time, and none once its lease is lost.
struct Clerk<'a> {
    worker: &'a Worker,
    tenure: &'a Tenure,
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
            () = self.tenure.superseded.cancelled() => {
                tracing::info!(key = ?self.tenure.key, "another worker has taken a lease");
                self.grant.revoke(LossReason::Superseded);
            }
            _ = self.grant.lease().lost() => {}
            () = writing => {}
        }
        std::future::pending().await
    }

    async fn write(&self, change: Change) -> Result<()> {
        let (env, started) = (&self.worker.env, self.worker.env.now());
        let outcome = updates::apply(self.worker, self.tenure, &change).await;
        metrics::operation("checkpoint", Outcome::of(&outcome), env.now().since(started));
        if self.tenure.superseded.is_cancelled() {
            self.grant.revoke(LossReason::Superseded);
        }
        outcome?;
        let row = self.tenure.record();
        self.grant.stored(handle::Update::Checkpoint(as_text(&row.checkpoint)?));
        let finished = row.is_finished();
        *lock(&self.desk.record) = row;
        if finished {
            self.grant.stored(handle::Update::Finish);
        }
        Ok(())
    }
}

fn translate(update: handle::Update) -> Result<Change> {
    Ok(Change::Update(match update {
        handle::Update::Checkpoint(text) => Update::Checkpoint(text.parse()?),
        handle::Update::Finish => Update::Finish(Vec::new()),
    }))
}
