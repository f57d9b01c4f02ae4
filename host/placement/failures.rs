//! Telling a broken worker from a poisoned lease, and both from an outage.
//!
//! A lease that has failed on one worker for a lease duration is tried on another, but only on one
//! that was running other work at the time, or has none. In an outage there is no such worker, so
//! little moves. If the lease runs there, the first worker is set aside until it passes a probe.

use std::collections::BTreeMap;
use std::time::Duration;

use super::state::{PlacementState, WorkerSlot, WorkerStatus};
use crate::fleet::view::{FleetView, LeaseLocation, WorkerView};
use crate::lease::{Failure, LeaseRow};
use crate::member::SetAside;
use crate::names::{Key, MemberId, WorkerName};
use crate::runtime::{Instant, millis};

/// A lease that has failed on this many workers that run others is itself at fault, and stays.
const MAX_WORKERS_TRIED: usize = 4;
/// In lease durations. An outage reaches handlers one by one, so a worker on which leases are
/// beginning to fail is no better place. This is the longest that a lease waits for that to stop.
const OUTAGE_SPREAD: u32 = 5;
/// For how many lease durations from its take a finished lease shows that its worker works.
const RECENT: u32 = 3;
/// A worker that fails this many leases, and runs none, is not tried with more.
const FEW_LEASES: u32 = 4;

pub(crate) struct FailureTracker {
    lease_duration: Duration,
    streaks: BTreeMap<Key, FailureStreak>,
    workers: BTreeMap<MemberId, WorkerRecord>,
}

/// One lease's failures on one member, on the leader's clock.
struct FailureStreak {
    failure: Failure,
    first_seen: Instant,
    last_seen: Instant,
    /// It has been sent to another worker, which has yet to run or fail it.
    on_trial: bool,
    /// How often it was sent back to a worker on which it had failed before.
    returns: u32,
}

struct WorkerRecord {
    set_aside: Option<SetAside>,
    /// It outlasts a recovery, so that a worker that relapses is not probed as often again.
    probes: u32,
    next_probe: Instant,
    /// When a lease that had been running last began to fail there.
    last_new_failure: Option<Instant>,
    present: RoundEvidence,
}

/// What a worker's leases say of it in this round.
#[derive(Default)]
struct RoundEvidence {
    /// The longest that one of them has run with no failure on record, or since a finished one began.
    longest_run: Duration,
    /// The running lease that has run longest.
    longest_runner: Option<Key>,
    /// Some lease has failed there, and nowhere else.
    fails_alone: bool,
    /// How many failing leases it is assigned.
    failing: u32,
    /// It is set aside, and has a lease that may yet show that it has recovered.
    is_being_probed: bool,
}

impl WorkerRecord {
    fn restore(&mut self, worker: &WorkerView) {
        tracing::info!(worker = %worker.row.name, "a worker that was set aside has recovered");
        self.set_aside = None;
    }
}

impl FailureTracker {
    pub fn new(lease_duration: Duration) -> Self {
        Self { lease_duration, streaks: BTreeMap::new(), workers: BTreeMap::new() }
    }

    /// Whether the passing of time alone may change what should be done.
    pub(super) fn has_pending_timers(&self) -> bool {
        self.workers.values().any(|it| it.set_aside.is_some())
    }

    /// What each worker's row should say.
    pub fn set_aside(&self) -> impl Iterator<Item = (MemberId, Option<SetAside>)> {
        self.workers.iter().map(|(&id, record)| (id, record.set_aside))
    }

    /// Whether a worker should be given no leases: it is set aside, or looks as if it soon will be.
    pub(super) fn excludes(&self, id: MemberId) -> bool {
        self.workers.get(&id).is_some_and(|record| {
            let is_doubtful = record.present.fails_alone && !self.works(id);
            record.set_aside.is_some()
                || (is_doubtful && self.workers.keys().any(|&other| self.works(other)))
        })
    }

    fn works(&self, id: MemberId) -> bool {
        self.workers[&id].present.longest_run >= self.lease_duration
    }

    /// It has no lease, or so few failing ones that they may all be poisoned.
    fn is_unproven(&self, worker: &WorkerSlot) -> bool {
        worker.count < FEW_LEASES && worker.count == self.workers[&worker.id].present.failing
    }

    pub(super) fn advance(&mut self, view: &FleetView, now: Instant) {
        self.workers.retain(|id, _| view.workers().contains_key(id));
        for (&id, worker) in view.workers() {
            let record = self.workers.entry(id).or_insert_with(|| {
                let set_aside = worker.row.set_aside;
                let probes = set_aside.map_or(0, |it| it.probes);
                let next_probe = now + probe_interval(self.lease_duration, probes);
                let (last_new_failure, present) = Default::default();
                WorkerRecord { set_aside, probes, next_probe, last_new_failure, present }
            });
            record.present = RoundEvidence::default();
        }
        let reports_failures =
            |it: &WorkerView| it.report.as_ref().is_some_and(|it| !it.failing.is_empty());
        // A healthy fleet needs no pass over its leases.
        if self.streaks.is_empty()
            && !self.has_pending_timers()
            && !view.workers().values().any(reports_failures)
        {
            return;
        }
        let mut earlier = std::mem::take(&mut self.streaks);
        for lease in view.placeable() {
            match (&lease.row.failure, earlier.remove(lease.key)) {
                (Some(_), _) if lease.row.pin.is_some() => {}
                (Some(failure), streak) => self.note_failing(lease, failure, streak, now),
                (None, streak) => {
                    if let Some(streak) = streak.filter(|it| it.on_trial) {
                        self.assign_blame(view, lease.row, &streak.failure, now);
                    }
                    self.note_running(lease);
                }
            }
        }
        for (key, row) in view.leases.rows().filter(|(_, row)| row.finished) {
            if let Some(streak) = earlier.get(key).filter(|it| it.on_trial) {
                self.assign_blame(view, row, &streak.failure, now);
            }
            self.note_finished(view, row);
        }
    }

    fn note_failing(
        &mut self,
        lease: LeaseLocation,
        failure: &Failure,
        earlier: Option<FailureStreak>,
        now: Instant,
    ) {
        if let Some(record) = self.workers.get_mut(&failure.member) {
            let is_new = failure.workers.len() == 1;
            record.present.fails_alone |= is_new;
            if is_new && earlier.is_none() {
                record.last_new_failure = Some(now);
            }
        }
        if let Some(record) = lease.destination().and_then(|id| self.workers.get_mut(&id)) {
            record.present.is_being_probed = true;
            record.present.failing += 1;
        }
        let (returns, failure) = (earlier.as_ref().map_or(0, |it| it.returns), failure.clone());
        let streak = match earlier {
            Some(streak) if streak.failure == failure => streak,
            Some(streak) if streak.failure.member == failure.member => {
                FailureStreak { failure, last_seen: now, ..streak }
            }
            _ => {
                FailureStreak { failure, first_seen: now, last_seen: now, on_trial: false, returns }
            }
        };
        self.streaks.insert(lease.key.clone(), streak);
    }

    /// The lease has recovered. If that was at its first run on another worker, the last is to blame.
    fn assign_blame(&mut self, view: &FleetView, row: &LeaseRow, failure: &Failure, now: Instant) {
        let blamed = Some(failure.member).filter(|&id| row.taken_by != Some(id));
        let Some((record, worker)) =
            blamed.and_then(|id| self.workers.get_mut(&id).zip(view.workers().get(&id)))
        else {
            return;
        };
        if record.set_aside.is_none() {
            let (worker_name, error) = (worker.row.name.as_str(), &failure.error);
            tracing::warn!(
                worker = worker_name,
                error,
                "a worker fails what others can run, and is set aside"
            );
            record.next_probe = now + probe_interval(self.lease_duration, record.probes);
            record.set_aside = Some(SetAside {
                since_ms: worker.row.beat_at_ms,
                probation_ms: millis(failure.probation(self.lease_duration)),
                probes: record.probes,
            });
        }
    }

    fn note_running(&mut self, lease: LeaseLocation) {
        let Some(id) = lease.destination() else { return };
        let Some(record) = self.workers.get_mut(&id) else { return };
        let holder = lease.holder.filter(|&(holder, _)| holder == id);
        let Some(((_, worker), taken_ms)) = holder.zip(lease.row.taken_at_ms) else {
            record.present.is_being_probed = true;
            return;
        };
        // Both times are from the worker's own clock.
        let ran_ms = worker.row.beat_at_ms.saturating_sub(taken_ms);
        if Duration::from_millis(ran_ms) >= record.present.longest_run {
            record.present.longest_run = Duration::from_millis(ran_ms);
            record.present.longest_runner = Some(lease.key.clone());
        }
        if let Some(set_aside) = record.set_aside.filter(|it| taken_ms > it.since_ms) {
            record.present.is_being_probed = true;
            if ran_ms >= set_aside.probation_ms {
                record.restore(worker);
            }
        }
    }

    /// A worker whose jobs are short has none that runs for long, so those it finished lately count.
    fn note_finished(&mut self, view: &FleetView, row: &LeaseRow) {
        let Some((id, taken_ms)) = row.taken_by.zip(row.taken_at_ms) else { return };
        let Some((record, worker)) = self.workers.get_mut(&id).zip(view.workers().get(&id)) else {
            return;
        };
        let age = Duration::from_millis(worker.row.beat_at_ms.saturating_sub(taken_ms));
        if age <= self.lease_duration * RECENT {
            record.present.longest_run = record.present.longest_run.max(age);
        }
        if record.set_aside.is_some_and(|it| taken_ms > it.since_ms) {
            record.restore(worker);
        }
    }

    /// Moves the leases that should be tried elsewhere, and sends the probes that are due.
    pub fn reassign(&mut self, placement: &mut PlacementState, now: Instant) {
        let mut streaks = std::mem::take(&mut self.streaks);
        // In an outage of a large fleet this is empty, so that many failing leases cost little.
        let candidates: Vec<_> = (0..placement.workers.len())
            .filter(|&worker| {
                let worker = &placement.workers[worker];
                worker.count == 0 || self.works(worker.id) || self.is_unproven(worker)
            })
            .collect();
        for (key, streak) in &mut streaks {
            let Some(lease) = placement.lease_index(key) else { continue };
            let from = placement.worker_index(streak.failure.member);
            if from.is_none()
                || placement.leases[lease].worker != from
                || placement.leases[lease].stranded
            {
                continue;
            }
            if let Some(worker) = self.next_worker(placement, &candidates, lease, streak, now) {
                tracing::debug!(?key, "a failing lease is tried on another worker");
                streak.on_trial = true;
                streak.returns +=
                    u32::from(streak.failure.workers.contains(&placement.workers[worker].name));
                let id = placement.workers[worker].id;
                self.workers.entry(id).and_modify(|record| record.present.failing += 1);
                placement.put(lease, worker, "it keeps failing on its worker");
                placement.leases[lease].fixed = true;
            }
        }
        self.streaks = streaks;
        if !placement.frozen {
            self.probe(placement, now);
        }
        self.keep_evidence(placement);
    }

    /// A policy that kept moving the running leases would hide that any worker is sound. So while a
    /// failing lease has workers left to try, each keeps the lease that it has run longest.
    fn keep_evidence(&self, placement: &mut PlacementState) {
        let enough = placement.workers.len().min(MAX_WORKERS_TRIED);
        if self.streaks.values().any(|streak| streak.failure.workers.len() < enough) {
            for key in self.workers.values().filter_map(|it| it.present.longest_runner.as_ref()) {
                if let Some(lease) = placement.lease_index(key) {
                    placement.leases[lease].fixed = true;
                }
            }
        }
    }

    fn next_worker(
        &self,
        placement: &PlacementState,
        candidates: &[usize],
        lease: usize,
        streak: &FailureStreak,
        now: Instant,
    ) -> Option<usize> {
        let (duration, Failure { member, workers: tried, .. }) =
            (self.lease_duration, &streak.failure);
        let (must_leave, lasted) =
            (self.workers[member].set_aside.is_some(), streak.last_seen.since(streak.first_seen));
        if candidates.is_empty() || (!must_leave && lasted < duration) {
            return None;
        }
        let tried_position = |name: &WorkerName| tried.iter().position(|it| it == name);
        let tried_workers =
            || placement.workers.iter().filter(|worker| tried_position(&worker.name).is_some());
        let may_try_more = tried_workers().count() < Failure::MAX_WORKERS
            && tried_workers().filter(|worker| self.works(worker.id)).count() < MAX_WORKERS_TRIED;
        // On a worker that runs nothing else, the fault may still be the worker's.
        let may_return = must_leave
            || (!self.works(*member) && lasted >= return_interval(duration, streak.returns));

        let worked_meanwhile = |worker: &WorkerSlot| {
            let record = &self.workers[&worker.id];
            let calm_since = record.last_new_failure.unwrap_or(streak.first_seen);
            let calm_since = calm_since.min(streak.first_seen + duration * OUTAGE_SPREAD);
            record.present.longest_run >= now.since(streak.last_seen) + duration
                && streak.last_seen >= calm_since + duration
        };
        // It may as well be an outage of a small fleet, so this waits long.
        let is_due_another_trial = |worker: &WorkerSlot| {
            lasted >= return_interval(duration, 0) && self.is_unproven(worker)
        };
        let suits = |worker: &WorkerSlot| {
            (worker.id != *member && worker.status == WorkerStatus::Open)
                && (worker.has_room() && placement.accepts(worker, &placement.leases[lease]))
                && (may_return || (may_try_more && tried_position(&worker.name).is_none()))
                && (worker.count == 0
                    || (must_leave && self.works(worker.id))
                    || worked_meanwhile(worker)
                    || is_due_another_trial(worker))
        };
        candidates.iter().copied().filter(|&worker| suits(&placement.workers[worker])).min_by_key(
            |&worker| {
                let worker = &placement.workers[worker];
                (!self.works(worker.id), tried_position(&worker.name), worker.count)
            },
        )
    }

    fn probe(&mut self, placement: &mut PlacementState, now: Instant) {
        for worker in 0..placement.workers.len() {
            let WorkerSlot { id, status, .. } = placement.workers[worker];
            let record = &self.workers[&id];
            let is_due = record.set_aside.is_some() && now >= record.next_probe;
            if !is_due || record.present.is_being_probed || status != WorkerStatus::SetAside {
                continue;
            }
            let spare: Vec<_> = (0..placement.leases.len())
                .filter(|&index| {
                    let lease = &placement.leases[index];
                    (lease.settled
                        && placement.is_movable(lease)
                        && placement.accepts(&placement.workers[worker], lease))
                        && lease.worker.is_some_and(|from| self.works(placement.workers[from].id))
                })
                .collect();
            if spare.is_empty() || !placement.workers[worker].has_room() {
                continue;
            }
            // In turn, so that no one lease is used for every probe.
            let lease = spare[record.probes as usize % spare.len()];
            tracing::debug!(key = ?placement.leases[lease].key, "a worker that is set aside is probed");
            placement.put(lease, worker, "it probes a worker that is set aside");
            self.workers.entry(id).and_modify(|record| {
                let probes = record.probes.saturating_add(1);
                record.set_aside = record.set_aside.map(|it| SetAside { probes, ..it });
                record.next_probe = now + probe_interval(self.lease_duration, probes);
                record.probes = probes;
            });
        }
    }
}

/// From 3 lease durations, doubling up to 384.
fn probe_interval(lease_duration: Duration, probes: u32) -> Duration {
    lease_duration * (3 << probes.min(7))
}

/// From 8 lease durations, quadrupling up to 512.
fn return_interval(lease_duration: Duration, returns: u32) -> Duration {
    lease_duration * (8 << (2 * returns.min(3)))
}
