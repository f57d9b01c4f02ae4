//! A KCL fleet as a leader judges it: which workers can be given leases, and which leases need one.

use std::collections::{BTreeMap, BTreeSet};

use super::metadata_store::OperatorSettings;
use super::observations::{LeaseObservation, LeaseObservations};
use super::table::Scan;
use super::timers::Intervals;
use super::{LeaseRecord, Mode};
use crate::names::{Key, MemberId, WorkerName};
use crate::placement::{CALL_INTERVAL, LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
use crate::runtime::{Instant, millis};

/// For how many lease durations a worker that did not pick a lease up is given no more, and a
/// lease stays where an operator has moved it.
const SUSPICION: u32 = 6;

pub(super) struct KclView {
    pub intervals: Intervals,
    pub scan: Scan,
    pub observations: LeaseObservations,
    pub operator: OperatorSettings,
    /// When the scan ended.
    pub now: Instant,
    pub now_ms: u64,
    /// Every worker that has a fresh row or is named in a lease.
    pub workers: BTreeMap<WorkerName, WorkerObservation>,
    expired: BTreeSet<Key>,
    pub viewpoint: Viewpoint,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Viewpoint {
    Leader,
    /// It moves nothing, so it need not give a lease the benefit of the doubt.
    Observer(Mode),
}

pub(super) struct WorkerObservation {
    first_seen: Instant,
    /// When a lease of its expired, and what time its row then showed. Until it reports or renews again,
    /// it counts as dead, however fresh that row is.
    lapse: Option<(Instant, Option<u64>)>,
    suspect_until: Option<Instant>,
    /// When a counter of its last moved, if it has been seen to renew any.
    last_renewal: Option<Instant>,
}

impl WorkerObservation {
    pub fn has_lapsed(&self) -> bool {
        self.lapse.is_some()
    }
}

/// Policies and requests to move name a worker by a number.
pub(super) fn id_of(name: &str) -> MemberId {
    use sha2::Digest;
    let digest = sha2::Sha256::digest(name);
    MemberId(digest.iter().take(8).fold(0, |id, &byte| id << 8 | u64::from(byte)))
}

impl KclView {
    pub fn new(intervals: Intervals, now: Instant) -> Self {
        let (scan, observations, operator, workers, expired) = Default::default();
        let (now_ms, viewpoint) = (0, Viewpoint::Leader);
        Self { intervals, scan, observations, operator, now, now_ms, workers, expired, viewpoint }
    }

    pub fn absorb(&mut self, scan: Scan, now: Instant, now_ms: u64) {
        self.observations.observe(&scan, now);
        self.observations.update_loads(&scan, now, self.intervals);
        (self.scan, self.now, self.now_ms) = (scan, now, now_ms);
        self.find_workers();
        self.note_signs_of_life();
    }

    fn find_workers(&mut self) {
        let reporting = self.scan.workers.keys().filter(|name| self.is_active(name));
        let named = self.scan.leases.values().flat_map(|it| it.holder.iter().chain(&it.successor));
        let present: BTreeSet<_> = reporting.chain(named).cloned().collect();
        self.workers.retain(|name, _| present.contains(name));
        let first_seen = self.now;
        for name in present {
            let new = WorkerObservation {
                first_seen,
                lapse: None,
                suspect_until: None,
                last_renewal: None,
            };
            self.workers.entry(name).or_insert(new).last_renewal = None;
        }
    }

    fn note_signs_of_life(&mut self) {
        let reported = |name: &WorkerName| self.scan.workers.get(name).map(|row| row.updated);
        let known_expired = std::mem::take(&mut self.expired);
        for (lease, observation) in self.observations.of(&self.scan) {
            let Some(name) = &lease.holder else { continue };
            let Some(worker) = self.workers.get_mut(name) else { continue };
            worker.last_renewal = worker.last_renewal.max(observation.last_renewal());
            let is_over = match self.viewpoint {
                Viewpoint::Leader => observation.has_expired(self.now, self.intervals),
                Viewpoint::Observer(_) => observation.has_stopped(self.now, self.intervals),
            };
            if is_over {
                self.expired.insert(lease.key.clone());
                if !known_expired.contains(&lease.key) {
                    worker.lapse = Some((self.now, reported(name)));
                    let until = self.now + self.intervals.lease() * SUSPICION;
                    worker.suspect_until =
                        (!observation.renewed).then_some(until).or(worker.suspect_until);
                }
            }
        }
        for (name, worker) in &mut self.workers {
            worker
                .lapse
                .take_if(|(at, then)| reported(name) > *then || worker.last_renewal > Some(*at));
        }
    }

    pub fn is_active(&self, name: &WorkerName) -> bool {
        self.scan
            .workers
            .get(name)
            .is_some_and(|row| row.is_active(self.now_ms, self.intervals.report))
    }

    pub fn leases(&self) -> impl Iterator<Item = (&LeaseRecord, &LeaseObservation)> {
        self.observations.of(&self.scan)
    }

    /// No one works on it.
    pub fn is_vacant(&self, lease: &LeaseRecord) -> bool {
        lease.holder.is_none() || self.expired.contains(&lease.key)
    }

    /// A taker needs no row to get leases.
    pub fn status(&self, name: &WorkerName, worker: &WorkerObservation) -> WorkerStatus {
        let two_renewals_missed = |at| self.now.since(at) > self.intervals.lease() * 3 / 4;
        if worker.has_lapsed() || worker.last_renewal.is_some_and(two_renewals_missed) {
            WorkerStatus::Silent
        } else if self.operator.settings.drains.contains_key(name) {
            WorkerStatus::Draining
        } else if !self.is_active(name) && self.viewpoint != Viewpoint::Observer(Mode::Taker) {
            WorkerStatus::Closed
        } else if worker.suspect_until.is_some_and(|until| self.now < until) {
            WorkerStatus::Suspect
        } else {
            WorkerStatus::Open
        }
    }

    /// The leases whose request to move has been honoured for long enough, or cannot be.
    pub fn spent_requests(&self) -> Vec<Key> {
        let is_open = |id| {
            let mut workers = self.workers.iter();
            workers
                .any(|(name, it)| id_of(name) == id && self.status(name, it) == WorkerStatus::Open)
        };
        let spent = self.leases().filter(|(lease, observation)| {
            self.requested(&lease.key).is_some_and(|to| {
                let arrived = lease.holder.as_deref().map(id_of) == Some(to);
                let stayed =
                    self.now.since(observation.held_since) >= self.intervals.lease() * SUSPICION;
                (arrived && stayed) || !is_open(to)
            })
        });
        spent.map(|(lease, _)| lease.key.clone()).collect()
    }

    pub fn requested(&self, key: &Key) -> Option<MemberId> {
        self.operator.leases.get(key)?.requested_destination()
    }

    pub fn pin(&self, key: &Key) -> Option<WorkerName> {
        self.operator.leases.get(key)?.pin.clone()
    }

    /// `is_new` says of a lease that its holder may not know of it yet.
    pub fn placement(
        &self,
        cap: u32,
        is_new: impl Fn(&LeaseObservation) -> bool,
    ) -> PlacementState {
        let workers = self.workers.iter().map(|(name, worker)| self.worker_slot(name, worker, cap));
        let mut placement =
            PlacementState::with_workers(workers.collect(), self.operator.settings.frozen);
        // Policies expect a report at each regular call, and KCL's come at a pace of their own.
        placement.lease_duration =
            self.intervals.lease().max(self.intervals.report / CALL_INTERVAL);
        let leases = self.leases().map(|(lease, observation)| {
            let owner = lease.owner().filter(|_| !self.is_vacant(lease));
            let origin = owner.and_then(|name| placement.worker_index(id_of(name)));
            let requested = self.requested(&lease.key).and_then(|id| placement.worker_index(id));
            let on_its_way = origin.is_some() && (lease.successor.is_some() || is_new(observation));
            let slot = LeaseSlot {
                load: if lease.is_finished() { Some(0.0) } else { observation.load },
                held_ms: millis(self.now.since(observation.held_since)),
                pin: self.pin(&lease.key),
                requested,
                settled: origin.is_some() && !on_its_way,
                fixed: on_its_way || (origin.is_some() && origin == requested),
                ..LeaseSlot::at(lease.key.clone(), origin)
            };
            (slot, lease.stream_label())
        });
        placement.clone().filled(leases)
    }

    fn worker_slot(&self, name: &WorkerName, worker: &WorkerObservation, cap: u32) -> WorkerSlot {
        let row = self.scan.workers.get(name);
        let metrics = row.map(|row| row.metrics()).unwrap_or_default();
        WorkerSlot {
            status: self.status(name, worker),
            cap,
            age_ms: millis(self.now.since(worker.first_seen)),
            metrics,
            metrics_age_ms: row.map_or(0, |row| millis(row.age(self.now_ms))),
            ..WorkerSlot::named(id_of(name), name.clone())
        }
    }
}
