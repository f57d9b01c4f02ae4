//! Leases that wait in one worker's backlog of takes, although another could take them sooner.
//! They have no holder, so moving them stops no work, and spends none of the budget.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::state::{PlacementState, WorkerStatus};

/// Why a lease that its worker has yet to take may go elsewhere.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    /// It was placed before some worker arrived.
    MissedAWorker,
    /// It has waited for a lease duration. A handoff never counts, or a policy that favours a slow
    /// worker would pass it leases for ever.
    Overdue,
}

impl PlacementState {
    /// `waiting` has the leases that have a [`Wait`], in order. Workers take in the order of keys,
    /// so the last leave first.
    pub(super) fn share_backlogs(&mut self, mut waiting: Vec<usize>) {
        waiting.retain(|&index| {
            let lease = &self.leases[index];
            let is_directed = lease.pin.is_some() || lease.requested.is_some();
            !(is_directed || lease.failing || lease.stranded)
                && lease.worker.is_some_and(|it| self.workers[it].status == WorkerStatus::Open)
        });
        let (missed, overdue): (Vec<_>, Vec<_>) = (waiting.into_iter().rev())
            .partition(|&index| self.leases[index].wait == Some(Wait::MissedAWorker));
        if !overdue.is_empty() {
            self.hand_to_idle_workers(&overdue);
        }
        self.withdraw_excess(&missed);
    }

    /// Takes these from workers that have more than their share, for the policy to place again.
    fn withdraw_excess(&mut self, leases: &[usize]) {
        let open = self.workers.iter().filter(|worker| worker.status == WorkerStatus::Open);
        let (count, capacity) = open.fold((0.0, 0.0), |(count, capacity), worker| {
            (count + f64::from(worker.count), capacity + worker.capacity)
        });
        for &index in leases {
            let Some(worker) = self.leases[index].worker.map(|it| &self.workers[it]) else {
                continue;
            };
            if f64::from(worker.count) > (count * worker.capacity / capacity).ceil() {
                self.displace(index, "its worker had yet to take it when another arrived");
            }
        }
    }

    /// Shares these with the workers that wait for no lease, until none would wait for more than
    /// the worker that gives.
    fn hand_to_idle_workers(&mut self, leases: &[usize]) {
        let mut backlogs = vec![0_usize; self.workers.len()];
        let awaited = self.leases.iter().filter(|it| !it.settled && !it.failing);
        awaited.filter_map(|lease| lease.worker).for_each(|worker| backlogs[worker] += 1);
        let mut idle: BinaryHeap<_> = (self.workers.iter().enumerate())
            .filter(|&(index, it)| backlogs[index] == 0 && it.status == WorkerStatus::Open)
            .filter(|(_, worker)| worker.has_room())
            .map(|(index, _)| Reverse((0, index)))
            .collect();
        for &index in leases {
            let lease = &self.leases[index];
            let (Some(from), Some(&Reverse((backlog, to)))) = (lease.worker, idle.peek()) else {
                return;
            };
            if backlog + 1 < backlogs[from] && self.accepts(&self.workers[to], lease) {
                idle.pop();
                self.put(index, to, "its worker is slow to take its leases");
                self.leases[index].fixed = true;
                backlogs[from] -= 1;
                idle.extend(self.workers[to].has_room().then_some(Reverse((backlog + 1, to))));
            }
        }
    }
}
