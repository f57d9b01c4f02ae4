//! The workers and runnable leases of one round, and where each lease is to go.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::backlogs::Wait;
use super::metric_model::CPU_SHARED_BY;
use super::timers::{AssignmentAge, PlacementTimers};
use super::warm_ups::WarmUps;
use crate::fleet::rows::{Assignment, LeaseMetrics, Requirements};
use crate::fleet::view::{ByMember, FleetView, LeaseLocation, WorkerView};
use crate::member::DEFAULT_LEASE_DURATION;
use crate::names::{Key, Labels, MemberId, WorkerName};
use crate::runtime::{Instant, millis};

/// A policy is asked at least once in this many lease durations.
pub(crate) const CALL_INTERVAL: u32 = 3;

const MIN_BUDGET: usize = 32;
/// A receiver reads a moving lease ten times a beat. More would pass DynamoDB's limit on reads.
const MAX_BUDGET: usize = 2_000;
/// For how many lease durations the policy leaves a lease where an operator has moved it.
const MANUAL_MOVE_STAYS: u32 = 6;

static NO_LABELS: Labels = Labels::new();

/// How many leases may be on the move at once.
pub(super) fn full_budget(leases: usize) -> usize {
    (leases / 10).clamp(MIN_BUDGET, MAX_BUDGET)
}

#[derive(Clone)]
pub(crate) struct PlacementState {
    pub(super) workers: Vec<WorkerSlot>,
    worker_indices: ByMember<usize>,
    /// In the order of their keys.
    pub(super) leases: Vec<LeaseSlot>,
    /// Each distinct set of lease labels. The first is empty.
    pub(super) label_sets: Vec<Labels>,
    /// How many more leases that have a place may move.
    pub(super) budget: usize,
    pub(super) frozen: bool,
    pub(super) requirements: Requirements,
    /// The longest among the workers.
    pub lease_duration: Duration,
    /// This round moves a lease for an operator.
    pub(super) grants_a_request: bool,
    /// How many proposed moves were dropped, by reason.
    pub dropped: BTreeMap<String, u32>,
}

/// A worker.
#[derive(Clone)]
pub(crate) struct WorkerSlot {
    pub id: MemberId,
    pub name: WorkerName,
    pub status: WorkerStatus,
    pub capacity: f64,
    pub cap: u32,
    pub count: u32,
    pub age_ms: u64,
    pub labels: Labels,
    pub metrics: BTreeMap<String, f64>,
    pub metrics_age_ms: u64,
    pub lease_metrics: Arc<LeaseMetrics>,
    pub declined: BTreeSet<Key>,
    /// As [`WorkerStatus::Suspect`], whatever its status.
    pub is_suspect: bool,
    /// `None` if it does not prepare.
    pub warm_ups: Option<WarmUps>,
}

/// Whether a worker may be given leases, and if not, why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WorkerStatus {
    Open,
    /// It has failed to take some. It gets more only if no one else can.
    Suspect,
    /// It fails what others can run. It keeps what runs, and gets more only if no one else can.
    SetAside,
    /// It has stopped taking leases.
    Closed,
    Draining,
    /// It has missed beats, and may be dead. Its leases stay until that is known.
    Silent,
    Leaving,
}

/// A runnable lease.
#[derive(Clone)]
pub(crate) struct LeaseSlot {
    pub key: Key,
    pub label_set: u32,
    pub load: Option<f64>,
    pub held_ms: u64,
    /// The worker that it was assigned to when the round began.
    pub origin: Option<usize>,
    /// The worker that it is assigned to now.
    pub worker: Option<usize>,
    /// Why it could not stay where it was. A policy knows only that it needs a place.
    pub displaced: Option<&'static str>,
    pub reason: Option<Arc<str>>,
    pub pin: Option<WorkerName>,
    /// Where an operator has asked for it to go.
    pub requested: Option<usize>,
    /// The stored assignment of its origin lists it.
    pub listed: bool,
    /// Its origin both holds it and is assigned it.
    pub settled: bool,
    /// It is on its way, or must stay for now.
    pub fixed: bool,
    /// Only the host moves it, so that policies do not pass it around.
    pub failing: bool,
    /// Since it last made progress.
    pub failures: u32,
    /// Its row names a holder that does not know of it. It is assigned there so that it is taken properly.
    pub stranded: bool,
    /// It has been assigned to its origin for less than a lease duration.
    pub newly_placed: bool,
    /// It has no holder, and none has handed it over, so it is not on the move.
    pub vacant: bool,
    pub wait: Option<Wait>,
    /// The worker that holds it and is assigned it, while its origin warms up.
    pub warming_from: Option<u32>,
    /// It is to stay assigned to its giver too.
    pub is_kept: bool,
}

/// Where the ages that a policy sees come from.
#[derive(Clone, Copy)]
pub(crate) enum Ages {
    /// The leader's own clock.
    Observed,
    /// The times in the rows, for a preview by a process that has not been watching.
    Stamped { now_ms: u64 },
}

impl WorkerStatus {
    /// As far as a worker's row and report tell.
    pub fn of(view: &FleetView, id: MemberId, worker: &WorkerView) -> Self {
        let two_and_a_half_beats = worker.row.duration() / 4;
        if worker.row.leaving {
            Self::Leaving
        } else if view.members.get(id).is_none_or(|it| it.silence() > two_and_a_half_beats) {
            Self::Silent
        } else if view.settings.drains.contains_key(&worker.row.name) {
            Self::Draining
        } else if worker.report.as_ref().is_some_and(|report| report.closed) {
            Self::Closed
        } else if worker.row.set_aside.is_some() {
            Self::SetAside
        } else {
            Self::Open
        }
    }
}

impl WorkerSlot {
    /// An open worker with no leases and no limit.
    pub fn named(id: MemberId, name: WorkerName) -> Self {
        Self {
            id,
            name,
            status: WorkerStatus::Open,
            capacity: 1.0,
            cap: u32::MAX,
            count: 0,
            age_ms: 0,
            labels: Labels::new(),
            metrics: BTreeMap::new(),
            metrics_age_ms: 0,
            lease_metrics: Arc::default(),
            declined: BTreeSet::new(),
            is_suspect: false,
            warm_ups: None,
        }
    }

    fn new(
        view: &FleetView,
        timers: &PlacementTimers,
        id: MemberId,
        now: Instant,
        ages: Ages,
    ) -> Self {
        let worker = &view.workers()[&id];
        let report = worker.report.clone().unwrap_or_default();
        let first_seen = view.members.get(id).map_or(now, |observation| observation.first_seen);
        // By its own clock, so that a new leader can still tell the old workers of a roll from the new.
        let own_age_ms = worker.row.beat_at_ms.saturating_sub(worker.row.joined_at_ms);
        Self {
            id,
            name: worker.row.name.clone(),
            status: match WorkerStatus::of(view, id, worker) {
                WorkerStatus::Open | WorkerStatus::SetAside if timers.is_suspect(id) => {
                    WorkerStatus::Suspect
                }
                WorkerStatus::Open if timers.failures.excludes(id) => WorkerStatus::SetAside,
                status => status,
            },
            capacity: Some(worker.row.capacity)
                .filter(|it| it.is_normal() && *it > 0.0)
                .unwrap_or(1.0),
            cap: worker.row.max_leases.unwrap_or(u32::MAX),
            count: 0,
            age_ms: ages
                .pick(now.since(first_seen), || Some(worker.row.joined_at_ms))
                .max(own_age_ms),
            labels: report.labels.clone(),
            metrics: report.metrics.clone(),
            metrics_age_ms: ages.pick(now.since(worker.report_seen), || Some(report.at_ms)),
            lease_metrics: Arc::clone(&report.lease_metrics),
            declined: report.declined.clone(),
            is_suspect: timers.is_suspect(id),
            warm_ups: WarmUps::of(worker),
        }
    }

    pub fn is_in_service(&self) -> bool {
        !matches!(self.status, WorkerStatus::Leaving | WorkerStatus::Draining)
    }

    pub fn has_room(&self) -> bool {
        self.count < self.cap
    }

    pub fn declines(&self, key: &Key) -> bool {
        self.declined.contains(key)
    }
}

impl LeaseSlot {
    /// A lease with no pin, load, labels or failures.
    pub fn at(key: Key, origin: Option<usize>) -> Self {
        Self {
            key,
            label_set: 0,
            load: None,
            held_ms: 0,
            origin,
            worker: origin,
            displaced: None,
            reason: None,
            pin: None,
            requested: None,
            listed: origin.is_some(),
            settled: origin.is_some(),
            fixed: false,
            failing: false,
            failures: 0,
            stranded: false,
            newly_placed: false,
            vacant: false,
            wait: None,
            warming_from: None,
            is_kept: false,
        }
    }

    /// The worker that holds it, and has not been told to hand it over.
    pub(super) fn giver(&self) -> Option<usize> {
        self.warming_from.map(|it| it as usize).or(self.origin.filter(|_| self.settled))
    }

    pub(super) fn why_moved(&self) -> String {
        Vec::from_iter(self.displaced.into_iter().chain(self.reason.as_deref())).join("; ")
    }

    fn assignees(&self) -> impl Iterator<Item = usize> {
        self.worker.into_iter().chain(self.is_kept.then(|| self.giver()).flatten())
    }

    fn was_assigned_to(&self, worker: usize) -> bool {
        (self.listed && self.origin == Some(worker)) || self.warming_from == Some(worker as u32)
    }
}

impl Ages {
    fn pick(self, observed: Duration, stamp_ms: impl Fn() -> Option<u64>) -> u64 {
        match self {
            Self::Observed => millis(observed),
            Self::Stamped { now_ms } => now_ms.saturating_sub(stamp_ms().unwrap_or(now_ms)),
        }
    }
}

impl PlacementState {
    /// Starts from the stored assignments, and applies the host's rules.
    pub fn new(view: &FleetView, timers: &PlacementTimers, now: Instant, ages: Ages) -> Self {
        let workers = view.workers().keys().map(|&id| WorkerSlot::new(view, timers, id, now, ages));
        let mut placement = Self::with_workers(workers.collect(), view.settings.frozen);
        let durations = view.workers().values().map(|worker| worker.row.duration());
        placement.lease_duration = durations.max().unwrap_or(timers.lease_duration);
        placement.requirements = view.settings.requirements.clone();
        placement.mark_shared_cpus(view);
        let mut age_of = timers.ages();
        let leases = view.placeable().map(|lease| {
            let labels = if lease.summary.is_plain { &NO_LABELS } else { &lease.row.labels };
            (placement.lease_slot(view, lease, timers, age_of(lease.key), now, ages), labels)
        });
        placement.clone().filled(leases)
    }

    pub fn with_workers(mut workers: Vec<WorkerSlot>, frozen: bool) -> Self {
        workers.sort_by_key(|worker| worker.id);
        let (leases, label_sets) = (Vec::new(), vec![Labels::new()]);
        let worker_indices = workers.iter().map(|worker| worker.id).zip(0..).collect();
        Self {
            workers,
            worker_indices,
            leases,
            label_sets,
            budget: 0,
            frozen,
            requirements: Requirements::default(),
            lease_duration: DEFAULT_LEASE_DURATION,
            grants_a_request: false,
            dropped: BTreeMap::new(),
        }
    }

    fn mark_shared_cpus(&mut self, view: &FleetView) {
        let scopes = view.workers().iter().filter_map(|(&id, worker)| {
            Some((worker.report.as_ref()?.cpu_scope?, self.worker_index(id)?))
        });
        for sharers in scopes.into_group_map().into_values().filter(|it| it.len() > 1) {
            for &worker in &sharers {
                self.workers[worker].metrics.insert(CPU_SHARED_BY.into(), sharers.len() as f64);
            }
        }
    }

    /// Adds the leases, which must be in the order of their keys, and applies the host's rules.
    pub fn filled(
        mut self,
        leases: impl Iterator<Item = (LeaseSlot, impl Borrow<Labels> + Ord)>,
    ) -> Self {
        let (mut known_labels, mut in_flight) = (BTreeMap::new(), 0);
        self.leases.reserve(leases.size_hint().1.unwrap_or_default());
        for (mut lease, labels) in leases {
            if !labels.borrow().is_empty() {
                lease.label_set = *known_labels.entry(labels).or_insert_with_key(|labels| {
                    self.label_sets.push(labels.borrow().clone());
                    self.label_sets.len() as u32 - 1
                });
            }
            if let Some(worker) = lease.worker {
                self.workers[worker].count += 1;
            }
            in_flight += usize::from(lease.fixed && !lease.settled && !lease.vacant);
            self.leases.push(lease);
        }
        self.budget = full_budget(self.leases.len()).saturating_sub(in_flight);
        self.enforce_rules();
        self
    }

    fn lease_slot(
        &self,
        view: &FleetView,
        lease: LeaseLocation,
        timers: &PlacementTimers,
        age: Option<&AssignmentAge>,
        now: Instant,
        ages: Ages,
    ) -> LeaseSlot {
        let LeaseLocation { key, row, summary, assignees, .. } = lease;
        let full_row = (!summary.is_plain).then_some(row);
        let in_place = age.map(|age| age.length(now)).unwrap_or_default();
        let fixed_to =
            age.and_then(AssignmentAge::fixed_to).filter(|&id| self.worker_index(id).is_some());
        let destination = fixed_to.or_else(|| lease.destination());
        let origin = destination.and_then(|id| self.worker_index(id));
        let held = destination.is_some() && summary.holder == destination;
        let listed = destination.is_some_and(|id| assignees.contains(&id));
        let awaited = |worker: usize| {
            let report = || view.workers()[&self.workers[worker].id].report.as_ref();
            !held && !report().is_some_and(|it| it.failing.contains_key(key))
        };
        let moved_here = full_row
            .and_then(|row| row.move_request)
            .is_some_and(|it| Some(it.to) == summary.holder)
            && in_place < timers.lease_duration * MANUAL_MOVE_STAYS;
        LeaseSlot {
            load: lease.load,
            held_ms: ages.pick(in_place, || row.taken_at_ms),
            displaced: summary.holder.filter(|_| origin.is_none()).map(|_| "its worker is gone"),
            pin: full_row
                .and_then(|row| row.pin.as_ref())
                .or_else(|| timers.kept_for(age?, now))
                .cloned(),
            requested: full_row.and_then(|row| self.worker_index(row.requested_destination()?)),
            listed,
            settled: held && listed,
            fixed: fixed_to.is_some() || moved_here || origin.is_some_and(awaited),
            failing: full_row.is_some_and(|row| row.failure.is_some()),
            failures: full_row.and_then(|row| row.failure.as_ref()).map_or(0, |it| it.count),
            stranded: fixed_to.is_some(),
            newly_placed: in_place < timers.lease_duration,
            vacant: lease.holder.is_none() && row.handed_over_at_ms.is_none(),
            wait: age.and_then(|age| age.wait),
            warming_from: (summary.holder)
                .filter(|_| lease.warming_on.is_some() && !held)
                .and_then(|id| Some(self.worker_index(id)? as u32)),
            ..LeaseSlot::at(key.clone(), origin)
        }
    }

    /// How many more leases that have a place a policy may move.
    pub(super) fn allowance(&self) -> usize {
        if self.frozen { 0 } else { self.budget }
    }

    pub(super) fn has_unassigned(&self) -> bool {
        self.workers.iter().map(|worker| worker.count as usize).sum::<usize>() < self.leases.len()
    }

    /// Whether an operator waits for this round, and no lease waits for the policy.
    pub fn is_urgent(&self) -> bool {
        self.grants_a_request && !self.has_unassigned()
    }

    pub fn worker_index(&self, id: MemberId) -> Option<usize> {
        self.worker_indices.get(&id).copied()
    }

    pub(super) fn lease_index(&self, key: &Key) -> Option<usize> {
        self.leases.binary_search_by(|lease| lease.key.cmp(key)).ok()
    }

    pub(super) fn put(&mut self, lease: usize, worker: usize, reason: impl Into<Arc<str>>) {
        let lease = &mut self.leases[lease];
        if let Some(left) = lease.worker.replace(worker) {
            self.workers[left].count -= 1;
        }
        self.workers[worker].count += 1;
        lease.reason = Some(reason.into());
    }

    pub(super) fn displace(&mut self, lease: usize, cause: &'static str) {
        let lease = &mut self.leases[lease];
        if let Some(left) = lease.worker.take() {
            self.workers[left].count -= 1;
        }
        (lease.displaced, lease.reason) = (Some(cause), None);
    }

    /// The keys of each worker that has gained or lost some. `stored` gives the length of its
    /// stored assignment, or `None` if that must be written in any case.
    pub fn new_assignments(
        &self,
        stored: impl Fn(MemberId) -> Option<usize>,
    ) -> Vec<(MemberId, Assignment)> {
        // For each worker, how many keys it is to have, and how many of those it has already.
        let mut counts = vec![(0, 0); self.workers.len()];
        for lease in &self.leases {
            for worker in lease.assignees() {
                counts[worker].0 += 1;
                counts[worker].1 += usize::from(lease.was_assigned_to(worker));
            }
        }
        let changed = |(worker, (wanted, unchanged)): (&WorkerSlot, (usize, usize))| {
            wanted != unchanged || stored(worker.id) != Some(unchanged)
        };
        let mut keys: Vec<_> =
            self.workers.iter().zip(counts).map(|worker| changed(worker).then(Vec::new)).collect();
        for lease in &self.leases {
            for worker in lease.assignees() {
                if let Some(keys) = &mut keys[worker] {
                    keys.push(lease.key.clone());
                }
            }
        }
        let workers = self.workers.iter().zip(keys);
        workers
            .filter_map(|(worker, keys)| Some((worker.id, keys?.into_iter().collect())))
            .collect()
    }
}

#[cfg(test)]
mod tests;
