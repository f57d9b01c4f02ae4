//! Warm handoffs: a lease that moves stays assigned to its giver until the receiver is ready.
//!
//! For the policy and the other rules, such a lease is already with its receiver, and on the move.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::state::{LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
use crate::fleet::view::WorkerView;
use crate::names::{Key, MemberId, WorkerName};
use crate::runtime::Instant;

/// What a worker that prepares has said of its warm-ups.
#[derive(Clone)]
pub(crate) struct WarmUps {
    warm: BTreeSet<Key>,
    failed: BTreeSet<Key>,
    /// While it has any to do, it reports the end of one within this time.
    patience: Duration,
}

impl WarmUps {
    pub(super) fn of(worker: &WorkerView) -> Option<Self> {
        let timeout = Duration::from_millis(worker.row.prepare_timeout_ms?);
        let reports = || worker.report.iter();
        Some(Self {
            warm: reports().flat_map(|it| &it.warm).cloned().collect(),
            failed: reports().flat_map(|it| it.failed_warm_ups.keys()).cloned().collect(),
            patience: timeout.saturating_add(worker.row.duration()),
        })
    }

    fn is_pending(&self, key: &Key) -> bool {
        !self.warm.contains(key) && !self.failed.contains(key)
    }
}

/// A move that waits for a warm-up.
pub(crate) struct DelayedMove {
    pub giver: (MemberId, WorkerName),
    pub receiver: (MemberId, WorkerName),
    /// Empty unless this round has planned it.
    pub reason: String,
}

impl PlacementState {
    fn has_warm_ups(&self) -> bool {
        self.workers.iter().any(|worker| worker.warm_ups.is_some())
    }

    pub(super) fn has_failed_to_warm(&self, worker: usize, key: &Key) -> bool {
        self.workers[worker].warm_ups.as_ref().is_some_and(|it| it.failed.contains(key))
    }

    /// Leaves a lease with its giver if its receiver cannot get ready, unless the giver must go.
    pub(super) fn call_off_warm_ups(&mut self) {
        if !self.has_warm_ups() {
            return;
        }
        for index in 0..self.leases.len() {
            let lease = &self.leases[index];
            let Some((giver, receiver)) = lease.warming_from.zip(lease.worker) else { continue };
            let reason = match self.workers[receiver].status {
                _ if self.has_failed_to_warm(receiver, &lease.key) => "its warm-up failed",
                WorkerStatus::Open | WorkerStatus::SetAside => continue,
                _ => "its receiver is not taking leases",
            };
            let (staying, giver) = (LeaseSlot { settled: true, ..lease.clone() }, giver as usize);
            if self.eviction(&staying, &self.workers[giver]).is_none()
                && self.workers[giver].has_room()
            {
                self.leases[index] = LeaseSlot { fixed: true, ..staying };
                self.put(index, giver, reason);
            }
        }
        self.hold_back_failed_moves();
    }

    /// For as long as a failure is reported, the policy may not try that move again, and it counts
    /// against the budget. So a worker whose warm-ups all fail causes little work.
    fn hold_back_failed_moves(&mut self) {
        let failed = self.workers.iter().enumerate().flat_map(|(worker, slot)| {
            let keys = slot.warm_ups.iter().flat_map(|it| &it.failed);
            let leases = keys.filter_map(|key| self.lease_index(key));
            leases.map(move |lease| (lease, worker))
        });
        for (lease, worker) in Vec::from_iter(failed) {
            if self.leases[lease].worker != Some(worker) {
                self.leases[lease].fixed = true;
                self.budget = self.budget.saturating_sub(1);
            }
        }
    }

    /// The last step of a round. It marks the moving leases that their givers keep for now.
    pub fn keep_until_warm(&mut self) {
        if !self.has_warm_ups() {
            return;
        }
        let moves = (0..self.leases.len()).filter_map(|index| self.awaiting_warm_up(index));
        let moves = Vec::from_iter(moves);
        let mut holdings = Vec::from_iter(self.workers.iter().map(|worker| worker.count));
        for &(_, _, receiver) in &moves {
            holdings[receiver] -= 1;
        }
        for (index, giver, _) in moves {
            // At its cap, the giver would make a lease that has no holder wait for this warm-up.
            if holdings[giver] < self.workers[giver].cap {
                holdings[giver] += 1;
                self.leases[index].is_kept = true;
            }
        }
    }

    pub fn delayed_moves(&self) -> impl Iterator<Item = (Key, DelayedMove)> {
        let named = |index: usize| (self.workers[index].id, self.workers[index].name.clone());
        let leases = if self.has_warm_ups() { self.leases.as_slice() } else { &[] };
        leases.iter().filter(|lease| lease.is_kept).filter_map(move |lease| {
            let (giver, receiver) = (named(lease.giver()?), named(lease.worker?));
            Some((lease.key.clone(), DelayedMove { giver, receiver, reason: lease.why_moved() }))
        })
    }

    /// Where the lease is to be, with the reason if this round has put it there.
    pub fn planned_worker(&self, key: &Key) -> Option<(&WorkerSlot, String)> {
        let lease = &self.leases[self.lease_index(key)?];
        Some((&self.workers[lease.worker?], lease.why_moved()))
    }

    /// The lease with its giver and its receiver, if the receiver can yet get ready for it.
    fn awaiting_warm_up(&self, index: usize) -> Option<(usize, usize, usize)> {
        let lease = &self.leases[index];
        let (giver, receiver) = lease.giver().zip(lease.worker).filter(|(from, to)| from != to)?;
        let is_running =
            !lease.failing && !lease.stranded && self.accepts(&self.workers[giver], lease);
        let is_pending = self.workers[receiver].warm_ups.as_ref()?.is_pending(&lease.key);
        (is_running && is_pending && !self.workers[receiver].is_suspect)
            .then_some((index, giver, receiver))
    }
}

/// Finds the receivers that beat, and yet end no warm-up. Their own timeouts have failed them, as
/// when they cannot read the leases or write their reports.
#[derive(Default)]
pub(super) struct WarmUpTimers(BTreeMap<MemberId, PendingWarmUps>);

struct PendingWarmUps {
    keys: BTreeSet<Key>,
    due: Instant,
}

impl WarmUpTimers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn overdue(&self, now: Instant) -> impl Iterator<Item = MemberId> {
        self.0.iter().filter(move |(_, pending)| now >= pending.due).map(|(&id, _)| id)
    }

    pub fn advance(&mut self, placement: &PlacementState, now: Instant) {
        let mut pending = BTreeMap::<usize, BTreeSet<Key>>::new();
        if placement.has_warm_ups() {
            let kept = placement.leases.iter().filter(|lease| lease.is_kept);
            for (receiver, lease) in kept.filter_map(|lease| Some((lease.worker?, lease))) {
                pending.entry(receiver).or_default().insert(lease.key.clone());
            }
        }
        let timers = pending.into_iter().filter_map(|(receiver, keys)| {
            let worker = &placement.workers[receiver];
            let unmoved = self.0.get(&worker.id).filter(|earlier| earlier.keys.is_subset(&keys));
            let due = unmoved.map_or(now + worker.warm_ups.as_ref()?.patience, |it| it.due);
            Some((worker.id, PendingWarmUps { keys, due }))
        });
        self.0 = timers.collect();
    }
}
