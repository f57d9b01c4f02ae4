//! Workers and runnable leases, laid out for one round.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::timers::{AssignmentAge, PlacementTimers};
use crate::fleet::rows::{Assignment, Report};
use crate::fleet::view::{ByMember, FleetView, LeaseLocation, WorkerView};
use crate::names::{Key, Labels, MemberId, WorkerName};
use crate::runtime::{Instant, millis};

const MIN_BUDGET: usize = 32;
/// A receiver reads a moving lease ten times a beat. More would pass DynamoDB's limit on reads.
const MAX_BUDGET: usize = 2_000;
/// For how many lease durations the policy leaves a lease where an operator has moved it.
const OPERATORS_WORD: u32 = 6;

static NO_LABELS: Labels = Labels::new();

/// How many leases may be on the move at once.
pub(super) fn full_budget(leases: usize) -> usize {
    (leases / 10).clamp(MIN_BUDGET, MAX_BUDGET)
}

#[derive(Clone)]
pub(crate) struct PlacementState {
    pub(super) seats: Vec<WorkerSlot>,
    seat_numbers: ByMember<usize>,
    /// In the order of their keys.
    pub(super) slots: Vec<LeaseSlot>,
    /// Each distinct set of lease labels. The first is empty.
    pub(super) label_sets: Vec<Labels>,
    /// How many more leases that have a place may move.
    pub(super) budget: usize,
    pub(super) frozen: bool,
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
    pub report: Arc<Report>,
    pub age_ms: u64,
    pub report_age_ms: u64,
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
    /// Where it was meant to be when the round began.
    pub origin: Option<usize>,
    pub seat: Option<usize>,
    /// Why it could not stay where it was. A policy knows only that it needs a place.
    pub displaced: Option<&'static str>,
    pub reason: Option<Arc<str>>,
    pub pin: Option<WorkerName>,
    /// Where an operator has asked for it to go.
    pub requested: Option<usize>,
    /// The stored assignment of its origin lists it.
    pub listed: bool,
    /// Its origin holds it, and is meant to.
    pub settled: bool,
    /// It is on its way, or must stay for now.
    pub fixed: bool,
    /// Only the host moves it, so that it does not wander.
    pub failing: bool,
    /// It is assigned only so that the holder that its row names learns of it.
    pub told: bool,
    /// It has been meant for its origin for less than a lease duration.
    pub newly_placed: bool,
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
        Self {
            id,
            name: worker.row.name.clone(),
            status: match WorkerStatus::of(view, id, worker) {
                WorkerStatus::Open | WorkerStatus::SetAside if timers.is_suspect(id) => {
                    WorkerStatus::Suspect
                }
                WorkerStatus::Open if timers.failures.bars(id) => WorkerStatus::SetAside,
                status => status,
            },
            capacity: Some(worker.row.capacity)
                .filter(|it| it.is_normal() && *it > 0.0)
                .unwrap_or(1.0),
            cap: worker.row.max_leases.unwrap_or(u32::MAX),
            count: 0,
            age_ms: ages.pick(now.since(first_seen), || Some(worker.row.joined_at_ms)),
            report_age_ms: ages.pick(now.since(worker.report_seen), || Some(report.at_ms)),
            report,
        }
    }

    pub fn has_room(&self) -> bool {
        self.count < self.cap
    }

    pub fn declines(&self, key: &Key) -> bool {
        self.report.declined.contains(key)
    }
}

impl LeaseSlot {
    /// A lease with nothing else to be said of it.
    pub fn at(key: Key, origin: Option<usize>) -> Self {
        Self {
            key,
            label_set: 0,
            load: None,
            held_ms: 0,
            origin,
            seat: origin,
            displaced: None,
            reason: None,
            pin: None,
            requested: None,
            listed: origin.is_some(),
            settled: origin.is_some(),
            fixed: false,
            failing: false,
            told: false,
            newly_placed: false,
        }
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
        let seats = view.workers().keys().map(|&id| WorkerSlot::new(view, timers, id, now, ages));
        let placement = Self::with_seats(seats.collect(), view.settings.frozen);
        let mut stay_of = timers.stays();
        let slots = view.placeable().map(|lease| {
            let labels = if lease.summary.is_plain { &NO_LABELS } else { &lease.row.labels };
            (placement.slot(lease, timers, stay_of(lease.key), now, ages), labels)
        });
        placement.clone().filled(slots)
    }

    pub fn with_seats(mut seats: Vec<WorkerSlot>, frozen: bool) -> Self {
        seats.sort_by_key(|seat| seat.id);
        let (slots, label_sets) = (Vec::new(), vec![Labels::new()]);
        let seat_numbers = seats.iter().map(|seat| seat.id).zip(0..).collect();
        Self { seats, seat_numbers, slots, label_sets, budget: 0, frozen, dropped: BTreeMap::new() }
    }

    /// Adds the leases, which must be in the order of their keys, and applies the host's rules.
    pub fn filled(
        mut self,
        slots: impl Iterator<Item = (LeaseSlot, impl Borrow<Labels> + Ord)>,
    ) -> Self {
        let (mut known_labels, mut in_flight) = (BTreeMap::new(), 0);
        self.slots.reserve(slots.size_hint().1.unwrap_or_default());
        for (mut slot, labels) in slots {
            if !labels.borrow().is_empty() {
                slot.label_set = *known_labels.entry(labels).or_insert_with_key(|labels| {
                    self.label_sets.push(labels.borrow().clone());
                    self.label_sets.len() as u32 - 1
                });
            }
            slot.seat.into_iter().for_each(|seat| self.seats[seat].count += 1);
            in_flight += usize::from(slot.fixed && !slot.settled);
            self.slots.push(slot);
        }
        self.budget = full_budget(self.slots.len()).saturating_sub(in_flight);
        self.enforce_rules();
        self
    }

    fn slot(
        &self,
        lease: LeaseLocation,
        timers: &PlacementTimers,
        stay: Option<&AssignmentAge>,
        now: Instant,
        ages: Ages,
    ) -> LeaseSlot {
        let LeaseLocation { key, row, summary, assigned, .. } = lease;
        let unusual = (!summary.is_plain).then_some(row);
        let in_place = stay.map(|stay| stay.length(now)).unwrap_or_default();
        let fixed_to =
            stay.and_then(AssignmentAge::fixed_to).filter(|&id| self.worker_index(id).is_some());
        let destination = fixed_to.or_else(|| lease.destination());
        let origin = destination.and_then(|id| self.worker_index(id));
        let held = destination.is_some() && summary.holder == destination;
        let listed = destination.is_some_and(|id| assigned.assignees.contains(&id));
        let awaited = |seat: usize| !held && !self.seats[seat].report.failing.contains_key(key);
        let moved_here = unusual
            .and_then(|row| row.move_request)
            .is_some_and(|it| Some(it.to) == summary.holder)
            && in_place < timers.lease_duration * OPERATORS_WORD;
        LeaseSlot {
            load: assigned.load,
            held_ms: ages.pick(in_place, || row.taken_at_ms),
            displaced: summary.holder.filter(|_| origin.is_none()).map(|_| "its worker is gone"),
            pin: unusual
                .and_then(|row| row.pin.as_ref())
                .or_else(|| timers.kept_for(stay?, now))
                .cloned(),
            requested: unusual.and_then(|row| self.worker_index(row.requested_destination()?)),
            listed,
            settled: held && listed,
            fixed: fixed_to.is_some() || moved_here || origin.is_some_and(awaited),
            failing: unusual.is_some_and(|row| row.failure.is_some()),
            told: fixed_to.is_some(),
            newly_placed: in_place < timers.lease_duration,
            ..LeaseSlot::at(key.clone(), origin)
        }
    }

    /// How many more leases that have a place a policy may move.
    pub(super) fn allowance(&self) -> usize {
        if self.frozen { 0 } else { self.budget }
    }

    pub(super) fn all_have_a_place(&self) -> bool {
        self.seats.iter().map(|seat| seat.count as usize).sum::<usize>() == self.slots.len()
    }

    pub fn worker_index(&self, id: MemberId) -> Option<usize> {
        self.seat_numbers.get(&id).copied()
    }

    pub(super) fn slot_index(&self, key: &Key) -> Option<usize> {
        self.slots.binary_search_by(|slot| slot.key.cmp(key)).ok()
    }

    pub(super) fn put(&mut self, slot: usize, seat: usize, reason: impl Into<Arc<str>>) {
        let slot = &mut self.slots[slot];
        slot.seat.replace(seat).into_iter().for_each(|left| self.seats[left].count -= 1);
        self.seats[seat].count += 1;
        slot.reason = Some(reason.into());
    }

    pub(super) fn displace(&mut self, slot: usize, cause: &'static str) {
        let slot = &mut self.slots[slot];
        slot.seat.take().into_iter().for_each(|left| self.seats[left].count -= 1);
        (slot.displaced, slot.reason) = (Some(cause), None);
    }

    /// The keys of each worker that has gained or lost some. `stored` gives the length of its
    /// stored assignment, or `None` if that must be written in any case.
    pub fn new_assignments(
        &self,
        stored: impl Fn(MemberId) -> Option<usize>,
    ) -> Vec<(MemberId, Assignment)> {
        let mut kept = vec![0; self.seats.len()];
        let staying = self.slots.iter().filter(|slot| slot.listed && slot.seat == slot.origin);
        staying.filter_map(|slot| slot.seat).for_each(|seat| kept[seat] += 1);
        let changed = |(seat, kept): (&WorkerSlot, u32)| {
            seat.count != kept || stored(seat.id) != Some(kept as usize)
        };
        let mut keys: Vec<_> =
            self.seats.iter().zip(kept).map(|seat| changed(seat).then(Vec::new)).collect();
        for slot in &self.slots {
            if let Some(keys) = slot.seat.and_then(|seat| keys[seat].as_mut()) {
                keys.push(slot.key.clone());
            }
        }
        let seats = self.seats.iter().zip(keys);
        seats.filter_map(|(seat, keys)| Some((seat.id, keys?.into_iter().collect()))).collect()
    }
}

#[cfg(test)]
mod tests;
