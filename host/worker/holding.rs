//! One holding, from its take to its release. Checkpoints are written here, by [`RowWriter`].

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{SemaphorePermit, oneshot};

use super::Membership;
use super::edit_watcher::EditFollower;
use super::handoff::{HandoffTime, await_handoff};
use super::warm_ups::Preparation;
use crate::fleet::rows::note_changes;
use crate::lease::{
    Driver, Failure, Grant, Handler, HeldLease, LeaseRef, LeaseRow, LeaseSpec, LeaseUpdate,
    LeaseWriter, LoadMeter, RunEnd, UpdateRequest, WriteError,
};
use crate::metrics::{self, Outcome};
use crate::names::{Checkpoint, Key};
use crate::store::{Change, Kind};
use crate::{Error, LossReason, Result};

/// How a run ended, as far as this worker knew then.
struct RunOutcome {
    end: RunEnd,
    /// The record of failures that the row should have.
    failure: Option<Box<Failure>>,
    checkpoint: Option<Checkpoint>,
}

impl RunOutcome {
    /// The release may find a checkpoint that the handler stored in a transaction. That is progress.
    fn record_for(&self, row: &LeaseRow, lease_duration: Duration) -> Option<Failure> {
        match &self.end {
            _ if row.checkpoint == self.checkpoint => self.failure.as_deref().cloned(),
            RunEnd::Failed(failure) => Some(failure.as_first(lease_duration)),
            _ => None,
        }
    }
}

/// A lease that the reconciler has found free to take.
pub(super) struct Vacancy {
    pub row: LeaseRow,
    /// It was read after the row.
    pub floor: u64,
    /// Whether the worker meets the row's requirements. If not, the take only frees the row.
    pub may_run: bool,
}

/// The take and the release are boxed, so that a holding at rest keeps no room for them.
pub(super) async fn hold(
    membership: Arc<Membership>,
    key: Key,
    vacancy: Box<Vacancy>,
    preparation: Option<Box<Preparation>>,
    handoff: Arc<HandoffTime>,
) {
    let Some(Some(slot)) =
        Box::pin(membership.member.deadline.guard(await_take_slot(&membership, &handoff))).await
    else {
        return;
    };
    let Some((mut held, may_start)) = Box::pin(take(&membership, &key, vacancy, slot)).await else {
        return;
    };
    let run = if may_start && handoff.get().is_none() {
        let handler = preparation.as_ref().and_then(|it| it.handler_for(held.row()));
        let handler = handler.unwrap_or(&membership.config.handler);
        run_handler(&membership, &key, &mut held, handler, &handoff).await
    } else {
        let row = held.row();
        RunOutcome {
            end: RunEnd::Stopped,
            failure: row.failure.clone(),
            checkpoint: row.checkpoint.clone(),
        }
    };
    Box::pin(release(&membership, key, &mut held, run, &handoff)).await;
}

/// Also says whether a handler may start on the row as it was taken.
async fn take(
    membership: &Membership,
    key: &Key,
    vacancy: Box<Vacancy>,
    slot: SemaphorePermit<'_>,
) -> Option<(Box<HeldLease>, bool)> {
    let Vacancy { row, floor, may_run } = *vacancy;
    let (env, deadline) = (&membership.client.env, &membership.member.deadline);
    let (started, idle_since_ms, labels) = (env.now(), row.handed_over_at_ms, row.labels.clone());
    let (member, client) = (Arc::clone(&membership.member), membership.client.clone());
    let lease = LeaseRef { member, client, kind: Kind::Leases, key: key.to_string() };
    let take = lease.take(row, floor, membership.config.address.as_ref());
    let taken = deadline.guard(Box::pin(take)).await.ok_or("lapsed");
    drop(slot);
    let outcome = Outcome::of_write(&taken, Option::is_some);
    metrics::operation("take", outcome, env.now().since(started));
    let held = taken.ok()??;
    if let Some(since_ms) = idle_since_ms {
        metrics::handoff_gap(Duration::from_millis(env.wall_ms().saturating_sub(since_ms)));
    }
    // A take that was repeated may have met other labels than those that were checked.
    let is_allowed = may_run && held.row().labels == labels;
    let may_start = is_allowed && held.row().is_runnable() && deadline.is_in_future();
    Some((Box::new(held), may_start))
}

async fn release(
    membership: &Membership,
    key: Key,
    held: &mut HeldLease,
    run: RunOutcome,
    handoff: &HandoffTime,
) {
    let (ended_at, deadline) = (membership.client.env.now(), &membership.member.deadline);
    let record = |row: &LeaseRow| run.record_for(row, membership.member.timing.lease);
    if handoff.get().is_some() {
        deadline.guard(Box::pin(held.hand_over(&record))).await;
    } else {
        deadline.guard(Box::pin(held.release_recording(&record))).await;
    }
    let end = match (record(held.row()), run.end) {
        (Some(recorded), RunEnd::Failed(_)) => RunEnd::Failed(Box::new(recorded)),
        (_, end) => end,
    };
    membership.state().released(&key, end, ended_at);
    if held.row().finished {
        deadline.guard(Box::pin(note_changes(&membership.client, &[key]))).await;
    }
}

/// `None` if the key has left the assignment meanwhile, or the worker is leaving.
async fn await_take_slot<'a>(
    membership: &'a Membership,
    handoff: &HandoffTime,
) -> Option<SemaphorePermit<'a>> {
    tokio::select! {
        biased;
        () = handoff.wait_until(Option::is_some) => None,
        slot = membership.take_slots.acquire() => slot.ok(),
    }
}

async fn run_handler(
    membership: &Membership,
    key: &Key,
    held: &mut HeldLease,
    handler: &Handler,
    handoff: &HandoffTime,
) -> RunOutcome {
    let (env, config, member, row) =
        (&membership.client.env, &membership.config, &membership.member, held.row());
    let spec = LeaseSpec {
        key: key.clone(),
        token: held.token(),
        labels: row.labels.clone(),
        deadline: member.deadline.clone(),
        timing: member.timing,
        handoff_timeout: config.handoff_timeout,
    };
    let load = LoadMeter::new(env.now(), member.timing.lease / 2);
    let grant = Grant::new(spec, row.checkpoint.clone(), load);
    grant.resume_schedule(row.schedule.clone());
    grant.pass_on_edits(row);
    tracing::debug!(?key, token = %held.token(), "took a lease");
    membership.state().handler_started(grant.lease(), row.failure.as_deref());

    let driver = Driver { env, grant: &grant, handler, worker: &config.name, member: member.id };
    let handoff = pin!(await_handoff(membership, grant.lease(), row.incarnation, handoff));
    let (is_failing, edits) = (row.failure.is_some(), EditFollower::new(membership, key, row));
    let mut writer = RowWriter { membership, key, is_failing, held, edits };
    let end = driver.run(&mut writer, handoff).await;
    let failure = match &end {
        RunEnd::Failed(failure) => {
            membership.state().handler_failed(key, failure);
            Some(failure.clone())
        }
        _ => held.row().failure.clone().filter(|_| grant.last_success().is_none()),
    };
    RunOutcome { end, failure, checkpoint: grant.lease().last_checkpoint() }
}

struct RowWriter<'a> {
    membership: &'a Membership,
    key: &'a Key,
    /// This worker reports the lease as failing.
    is_failing: bool,
    held: &'a mut HeldLease,
    edits: EditFollower<'a>,
}

impl RowWriter<'_> {
    /// Passes on what the row showed during a call, also if that call failed.
    fn follow_row(&mut self, outcome: Result<(), WriteError>, grant: &Grant) -> Result<()> {
        let row = self.held.row();
        if self.is_failing && row.failure.is_none() {
            self.is_failing = false;
            self.membership.state().forget_failure(self.key);
        }
        if let Some(checkpoint) = row.checkpoint.clone().filter(|_| self.held.is_current()) {
            grant.stored(LeaseUpdate::Checkpoint(checkpoint));
        }
        outcome.map_err(|error| match error {
            WriteError::Unanswered(error) => error.into(),
            WriteError::Superseded => {
                Error::NotHolder { key: self.key.clone(), reason: LossReason::Superseded }
            }
        })
    }
}

impl LeaseWriter for RowWriter<'_> {
    type Update = LeaseUpdate;
    const HAS_TRANSACTIONS: bool = true;

    async fn next_request(&mut self, grant: &Grant) -> UpdateRequest {
        tokio::select! {
            biased;
            () = self.edits.read_is_due() => UpdateRequest { update: None, reply: oneshot::channel().0 },
            request = grant.next_request() => request,
        }
    }

    async fn write(
        &mut self,
        update: LeaseUpdate,
        grant: &Grant,
        is_awaited: impl Fn() -> bool,
    ) -> Result<()> {
        let now_ms = self.membership.client.env.wall_ms();
        let change = match &update {
            LeaseUpdate::Checkpoint(value) => LeaseRow::checkpointing(Some(value), now_ms),
            LeaseUpdate::Finish => Change::default().set("finished", true),
            LeaseUpdate::Address(address) => {
                LeaseRow::addressing(Change::default(), address, self.held.token())
            }
            LeaseUpdate::Schedule(progress) => Change::default().set("schedule", progress),
        };
        let change = if grant.last_success().is_some() { change.remove("failure") } else { change };
        let written = self.held.update(&change, is_awaited).await;
        self.follow_row(written, grant)?;
        match update {
            LeaseUpdate::Checkpoint(_) | LeaseUpdate::Schedule(_) => {}
            LeaseUpdate::Finish => grant.stored(update),
            LeaseUpdate::Address(address) => {
                self.membership.state().addresses.insert(self.key.clone(), address);
            }
        }
        Ok(())
    }

    async fn reload(&mut self, grant: &Grant) -> Result<()> {
        let pending = self.edits.pending();
        let read = self.held.reload().await;
        self.follow_row(read, grant)?;
        if let Some(entry) = pending {
            self.edits.pass_on(entry, self.held.row(), grant).await;
        }
        Ok(())
    }

    fn failure(&self) -> Option<Failure> {
        self.held.row().failure.as_deref().cloned()
    }

    async fn clear_failure(&mut self, grant: &Grant) -> Result<()> {
        let cleared = self.held.update(&Change::default().remove("failure"), || true).await;
        self.follow_row(cleared, grant)
    }
}
