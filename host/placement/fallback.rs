//! The fallback: it places leases by count, in proportion to capacity, and needs no component.

use std::collections::{BTreeMap, BTreeSet};

use super::requirements::WorkersByLabel;
use super::state::{PlacementState, WorkerSlot, WorkerStatus};
use crate::names::Labels;

/// The lower this is, the better a worker's claim to one lease more than `count`. It is Webster's
/// method of apportionment. The bits of a positive float are ordered as the float is.
fn rank(worker: &WorkerSlot, count: u32) -> u64 {
    ((f64::from(count) + 0.5) / worker.capacity).to_bits()
}

impl PlacementState {
    /// Assigns each lease that has no worker. One that no open worker accepts stays where it was,
    /// or goes to a worker that is suspect or set aside.
    pub fn place_unassigned(&mut self) {
        if !self.has_unassigned() {
            return;
        }
        tracing::debug!("the fallback places leases");
        let mut by_needs = BTreeMap::<Labels, Vec<usize>>::new();
        for (index, lease) in self.leases.iter().enumerate() {
            if lease.worker.is_none() && lease.pin.is_none() {
                by_needs.entry(self.needs_of(lease)).or_default().push(index);
            }
        }
        let (by_label, mut movable) = (self.workers_by_label(), None);
        let groups =
            by_needs.into_iter().map(|(needs, it)| (self.eligible(&by_label, &needs), needs, it));
        let mut groups = Vec::from_iter(groups);
        // Leases that could run elsewhere must not fill the only workers of others.
        groups.sort_by_key(|(workers, ..)| workers.len());
        for (workers, needs, mut leases) in groups {
            self.place_on(&workers, &leases);
            leases.retain(|&index| self.leases[index].worker.is_none());
            if !leases.is_empty() && !workers.is_empty() && !needs.is_empty() {
                let movable = movable.get_or_insert_with(|| self.movable_by_worker());
                let spare = workers.iter().flat_map(|&worker| &movable[worker]).copied();
                self.make_room(spare, leases.len(), &needs, &by_label);
                self.place_on(&workers, &leases);
            }
        }
    }

    /// Each of these workers may run each of these leases.
    fn place_on(&mut self, workers: &[usize], leases: &[usize]) {
        let mut open = self.with_room(workers, &[WorkerStatus::Open]);
        let mut suspects =
            self.with_room(workers, &[WorkerStatus::Suspect, WorkerStatus::SetAside]);
        for &index in leases {
            let lease = &self.leases[index];
            let emptiest = |queue: &BTreeSet<(u64, usize)>| {
                let mut workers = queue.iter().map(|&(_, worker)| worker);
                workers.find(|&worker| !self.workers[worker].declines(&lease.key))
            };
            let last_resort = || {
                let origin = lease.origin.filter(|&origin| {
                    self.workers[origin].status != WorkerStatus::Leaving
                        && self.workers[origin].has_room()
                        && self.may_run(lease, &self.workers[origin])
                });
                // Suspects must not pass a lease around faster than any of them could take it.
                let staying = origin.filter(|_| lease.settled || lease.newly_placed);
                let other = || emptiest(&suspects).filter(|&worker| Some(worker) != lease.origin);
                Some((staying.or_else(other).or(origin)?, "no other worker would have it"))
            };
            let best = emptiest(&open).map(|worker| (worker, "needs a holder"));
            let Some((worker, reason)) = best.or_else(last_resort) else { continue };
            let before = self.queue_entry(worker);
            self.put(index, worker, reason);
            for queue in [&mut open, &mut suspects] {
                if queue.remove(&before) && self.workers[worker].has_room() {
                    queue.insert(self.queue_entry(worker));
                }
            }
        }
    }

    /// Moves up to `wanted` of the `spare` leases off full workers that have the labels in `needs`,
    /// to workers that lack them.
    fn make_room(
        &mut self,
        spare: impl Iterator<Item = usize>,
        mut wanted: usize,
        needs: &Labels,
        by_label: &WorkersByLabel,
    ) {
        let is_open = |worker: &WorkerSlot| worker.status == WorkerStatus::Open;
        for index in spare {
            let lease = &self.leases[index];
            let giver = lease.origin.filter(|_| lease.worker == lease.origin);
            let is_in_the_way =
                giver.is_some_and(|it| is_open(&self.workers[it]) && !self.workers[it].has_room());
            if !is_in_the_way || self.requirements.are_met(needs, self.labels_of(lease)) {
                continue;
            }
            let mut others = self.eligible(by_label, &self.needs_of(lease));
            others.retain(|&it| !self.workers[it].declines(&lease.key));
            if let Some(&(_, to)) = self.with_room(&others, &[WorkerStatus::Open]).first() {
                self.put(index, to, "makes room for a lease that needs its worker");
                wanted -= 1;
            }
            if wanted == 0 || !self.workers.iter().any(|it| is_open(it) && it.has_room()) {
                return;
            }
        }
    }

    /// Moves leases from the fullest workers to the emptiest, within the budget. Workers with the
    /// same required labels can take any of one another's, so they are evened out first.
    pub fn even_out_counts(&mut self) {
        let mut alike = BTreeMap::<Labels, Vec<usize>>::new();
        for (index, worker) in self.workers.iter().enumerate() {
            alike.entry(self.requirements.among(&worker.labels)).or_default().push(index);
        }
        let all = Vec::from_iter(0..self.workers.len());
        let mut movable = self.movable_by_worker();
        for workers in alike.values().chain((alike.len() > 1).then_some(&all)) {
            self.even_out_among(workers, &mut movable);
        }
    }

    fn movable_by_worker(&self) -> Vec<Vec<usize>> {
        let mut movable = vec![Vec::new(); self.workers.len()];
        for (index, lease) in self.leases.iter().enumerate() {
            if let Some(worker) =
                lease.worker.filter(|_| lease.worker == lease.origin && self.is_movable(lease))
            {
                movable[worker].push(index);
            }
        }
        movable
    }

    fn even_out_among(&mut self, workers: &[usize], movable: &mut [Vec<usize>]) {
        let mut open = self.with_room(workers, &[WorkerStatus::Open]);
        while self.allowance() > 0
            && let Some(&(lowest, to)) = open.first()
        {
            let givers = workers.iter().filter(|&&from| !movable[from].is_empty());
            let givers = givers.map(|&from| (from, &self.workers[from]));
            let fullest = givers.map(|(from, worker)| (rank(worker, worker.count - 1), from)).max();
            let Some((_, from)) = fullest.filter(|&(highest, _)| highest > lowest) else { return };
            open.pop_first();
            let accepts = |&index: &usize| self.accepts(&self.workers[to], &self.leases[index]);
            if let Some(position) = movable[from].iter().rposition(accepts) {
                self.put(movable[from].remove(position), to, "evens out counts");
                self.budget -= 1;
                open.extend(self.workers[to].has_room().then(|| self.queue_entry(to)));
            }
        }
    }

    /// Emptiest first.
    fn with_room(&self, workers: &[usize], statuses: &[WorkerStatus]) -> BTreeSet<(u64, usize)> {
        let has_room = |it: &WorkerSlot| statuses.contains(&it.status) && it.has_room();
        let workers = workers.iter().filter(|&&worker| has_room(&self.workers[worker]));
        workers.map(|&worker| self.queue_entry(worker)).collect()
    }

    fn queue_entry(&self, worker: usize) -> (u64, usize) {
        (rank(&self.workers[worker], self.workers[worker].count), worker)
    }
}
