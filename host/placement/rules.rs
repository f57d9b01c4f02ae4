//! The rules that hold under any policy. Nothing overrides a requirement. A cap overrides a pin, and
//! a pin overrides a drain.

use std::collections::BTreeMap;

use super::policy_input::{Proposal, ProposedMove};
use super::state::{LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
use crate::names::WorkerName;

impl PlacementState {
    /// Takes leases from where they may not stay, and places those that are pinned.
    pub(super) fn enforce_rules(&mut self) {
        self.call_off_warm_ups();
        let (mut directed, mut waiting) = (Vec::new(), Vec::new());
        for index in 0..self.leases.len() {
            let lease = &self.leases[index];
            directed.extend((lease.pin.is_some() || lease.requested.is_some()).then_some(index));
            waiting.extend(lease.wait.map(|_| index));
            if let Some(reason) =
                lease.worker.and_then(|worker| self.eviction(lease, &self.workers[worker]))
            {
                self.displace(index, reason);
            }
        }
        self.place_pinned(&directed);
        self.grant_requests(&directed);
        if self.workers.iter().any(|worker| worker.count > worker.cap) {
            self.enforce_caps();
        }
        self.share_backlogs(waiting);
    }

    fn grant_requests(&mut self, directed: &[usize]) {
        for &index in directed {
            let lease = &self.leases[index];
            let LeaseSlot { requested: Some(to), pin: None, stranded: false, .. } = *lease else {
                continue;
            };
            let worker = &self.workers[to];
            let willing = matches!(worker.status, WorkerStatus::Open | WorkerStatus::SetAside)
                && self.accepts(worker, lease)
                && !self.has_failed_to_warm(to, &lease.key);
            if willing && worker.has_room() && lease.worker != Some(to) {
                self.put(index, to, "an operator moved it");
                self.grants_a_request = true;
                self.leases[index].fixed = true;
            }
        }
    }

    /// A pinned lease may overfill its worker, because `enforce_caps` then sheds an unpinned one.
    fn place_pinned(&mut self, directed: &[usize]) {
        let mut pinned = vec![0; self.workers.len()];
        let leases = directed.iter().map(|&index| &self.leases[index]);
        let places = leases.filter(|lease| lease.pin.is_some()).filter_map(|lease| lease.worker);
        places.for_each(|worker| pinned[worker] += 1);
        let mut by_name = BTreeMap::<WorkerName, Vec<usize>>::new();
        for (index, worker) in self.workers.iter().enumerate() {
            if !matches!(
                worker.status,
                WorkerStatus::Leaving | WorkerStatus::Silent | WorkerStatus::Closed
            ) {
                by_name.entry(worker.name.clone()).or_default().push(index);
            }
        }
        for &index in directed {
            let lease @ LeaseSlot { worker: None, pin: Some(pin), .. } = &self.leases[index] else {
                continue;
            };
            let named = by_name.get(pin).into_iter().flatten().copied();
            let named = named.filter(|&worker| self.may_run(lease, &self.workers[worker]));
            let with_room = named.filter(|&worker| pinned[worker] < self.workers[worker].cap);
            if let Some(worker) = with_room.min_by_key(|&worker| self.workers[worker].count) {
                pinned[worker] += 1;
                self.put(index, worker, "it belongs to the worker of this name");
                self.leases[index].fixed = true;
            }
        }
    }

    fn enforce_caps(&mut self) {
        let overfull = |placement: &Self, index: usize| {
            placement.leases[index].worker.is_some_and(|worker| {
                placement.workers[worker].count > placement.workers[worker].cap
            })
        };
        let mut crowded: Vec<_> = (0..self.leases.len()).filter(|&it| overfull(self, it)).collect();
        crowded
            .sort_by_key(|&index| (self.leases[index].pin.is_some(), self.leases[index].settled));
        for index in crowded {
            if overfull(self, index) {
                self.displace(index, "its worker is over its cap");
            }
        }
    }

    /// Applies each move that is still possible and within the rules, and counts the others.
    pub fn apply(&mut self, proposal: Proposal) {
        let mut dropped = proposal.malformed;
        for proposed in proposal.moves {
            match self.check(&proposed) {
                Ok((lease, worker)) => {
                    self.budget -= usize::from(self.leases[lease].worker.is_some());
                    self.put(lease, worker, proposed.reason);
                    self.leases[lease].fixed = true;
                }
                Err(fault) => *dropped.entry(fault).or_default() += 1,
            }
        }
        for (fault, count) in dropped {
            *self.dropped.entry(fault.to_owned()).or_default() += count;
        }
    }

    fn check(&self, proposed: &ProposedMove) -> Result<(usize, usize), &'static str> {
        const OUTDATED: &str = "the fleet changed while the policy ran";
        let (index, to) =
            self.lease_index(&proposed.key).zip(self.worker_index(proposed.to)).ok_or(OUTDATED)?;
        let (lease, worker) = (&self.leases[index], &self.workers[to]);
        if lease.worker.map(|from| self.workers[from].id) != proposed.from {
            Err(OUTDATED)
        } else if !self.is_movable(lease) {
            Err("the lease is pinned or already on the move")
        } else if !self.may_run(lease, worker) {
            Err("the worker lacks a label that the lease requires")
        } else if worker.status != WorkerStatus::Open || worker.declines(&lease.key) {
            Err("the worker does not accept the lease")
        } else if !worker.has_room() {
            Err("the worker is at its cap")
        } else if lease.worker.is_some() && self.frozen {
            Err("rebalancing is frozen")
        } else if lease.worker.is_some() && self.budget == 0 {
            Err("the budget of moves is spent")
        } else {
            Ok((index, to))
        }
    }

    pub(super) fn is_movable(&self, lease: &LeaseSlot) -> bool {
        let stuck = |worker: usize| {
            let status = self.workers[worker].status;
            lease.fixed
                || lease.failing
                || matches!(status, WorkerStatus::Silent | WorkerStatus::SetAside)
        };
        lease.pin.is_none() && !lease.worker.is_some_and(stuck)
    }

    pub(super) fn eviction(&self, lease: &LeaseSlot, worker: &WorkerSlot) -> Option<&'static str> {
        match (worker.status, &lease.pin) {
            (WorkerStatus::Leaving, _) => Some("its worker is leaving"),
            _ if lease.stranded => None,
            _ if !self.may_run(lease, worker) => Some("its worker lacks a label that it requires"),
            (WorkerStatus::Silent, _) => None,
            (_, Some(pin)) => (*pin != worker.name).then_some("it is pinned to another worker"),
            (WorkerStatus::Draining, None) => Some("its worker is draining"),
            _ if worker.declines(&lease.key) => Some("its worker declines it"),
            (WorkerStatus::Closed | WorkerStatus::Suspect, None) if !lease.settled => {
                Some("its worker is not taking leases")
            }
            _ => None,
        }
    }
}
