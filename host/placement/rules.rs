//! What the host insists on, whatever a policy says. A cap beats a pin, and a pin beats a drain.

use std::collections::{BTreeMap, BTreeSet};

use super::policy_input::{Proposal, ProposedMove};
use super::state::{LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
use crate::names::WorkerName;

impl PlacementState {
    /// Takes leases from where they may not stay, and places those that are pinned.
    pub(super) fn enforce_rules(&mut self) {
        let mut steered = Vec::new();
        for index in 0..self.slots.len() {
            let slot = &self.slots[index];
            steered.extend((slot.pin.is_some() || slot.requested.is_some()).then_some(index));
            if let Some(reason) = slot.seat.and_then(|seat| eviction(slot, &self.seats[seat])) {
                self.displace(index, reason);
            }
        }
        self.place_pinned(&steered);
        self.grant_requests(&steered);
        if self.seats.iter().any(|seat| seat.count > seat.cap) {
            self.enforce_caps();
        }
    }

    fn grant_requests(&mut self, steered: &[usize]) {
        for &index in steered {
            let slot = &self.slots[index];
            let LeaseSlot { requested: Some(to), pin: None, told: false, .. } = *slot else {
                continue;
            };
            let seat = &self.seats[to];
            let willing = matches!(seat.status, WorkerStatus::Open | WorkerStatus::SetAside)
                && !seat.declines(&slot.key);
            if willing && seat.has_room() && slot.seat != Some(to) {
                self.put(index, to, "an operator moved it");
                self.slots[index].fixed = true;
            }
        }
    }

    /// A pinned lease may overfill its worker, because `enforce_caps` then sheds an unpinned one.
    fn place_pinned(&mut self, steered: &[usize]) {
        let mut pinned = vec![0; self.seats.len()];
        let slots = steered.iter().map(|&index| &self.slots[index]);
        let places = slots.filter(|slot| slot.pin.is_some()).filter_map(|slot| slot.seat);
        places.for_each(|seat| pinned[seat] += 1);
        let mut by_name = BTreeMap::<WorkerName, Vec<usize>>::new();
        for (index, seat) in self.seats.iter().enumerate() {
            if !matches!(
                seat.status,
                WorkerStatus::Leaving | WorkerStatus::Silent | WorkerStatus::Closed
            ) {
                by_name.entry(seat.name.clone()).or_default().push(index);
            }
        }
        for &index in steered {
            let LeaseSlot { seat: None, pin: Some(pin), .. } = &self.slots[index] else { continue };
            let named = by_name.get(pin).into_iter().flatten().copied();
            let with_room = named.filter(|&seat| pinned[seat] < self.seats[seat].cap);
            if let Some(seat) = with_room.min_by_key(|&seat| self.seats[seat].count) {
                pinned[seat] += 1;
                self.put(index, seat, "it belongs to the worker of this name");
                self.slots[index].fixed = true;
            }
        }
    }

    fn enforce_caps(&mut self) {
        let overfull = |placement: &Self, index: usize| {
            placement.slots[index]
                .seat
                .is_some_and(|seat| placement.seats[seat].count > placement.seats[seat].cap)
        };
        let mut crowded: Vec<_> = (0..self.slots.len()).filter(|&it| overfull(self, it)).collect();
        crowded.sort_by_key(|&index| (self.slots[index].pin.is_some(), self.slots[index].settled));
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
                Ok((slot, seat)) => {
                    self.budget -= usize::from(self.slots[slot].seat.is_some());
                    self.put(slot, seat, proposed.reason);
                    self.slots[slot].fixed = true;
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
            self.slot_index(&proposed.key).zip(self.worker_index(proposed.to)).ok_or(OUTDATED)?;
        let (slot, seat) = (&self.slots[index], &self.seats[to]);
        if slot.seat.map(|from| self.seats[from].id) != proposed.from {
            Err(OUTDATED)
        } else if !self.is_movable(slot) {
            Err("the lease is pinned or already on the move")
        } else if seat.status != WorkerStatus::Open || seat.declines(&slot.key) {
            Err("the worker does not accept the lease")
        } else if !seat.has_room() {
            Err("the worker is at its cap")
        } else if slot.seat.is_some() && self.frozen {
            Err("rebalancing is frozen")
        } else if slot.seat.is_some() && self.budget == 0 {
            Err("the budget of moves is spent")
        } else {
            Ok((index, to))
        }
    }

    pub(super) fn is_movable(&self, slot: &LeaseSlot) -> bool {
        let stuck = |seat: usize| {
            let status = self.seats[seat].status;
            slot.fixed
                || slot.failing
                || matches!(status, WorkerStatus::Silent | WorkerStatus::SetAside)
        };
        slot.pin.is_none() && !slot.seat.is_some_and(stuck)
    }

    pub fn has_leases_to_place(&self) -> bool {
        !self.all_have_a_place()
            && self.seats.iter().any(|seat| seat.status == WorkerStatus::Open && seat.has_room())
            && self.slots.iter().any(|slot| slot.seat.is_none() && slot.pin.is_none())
    }

    /// Places what even the fallback could not, so that no lease depends on any component.
    pub fn place_the_rest(&mut self) {
        if self.all_have_a_place() {
            return;
        }
        // Those with room, emptiest first.
        let [mut open, mut suspects] =
            [&[WorkerStatus::Open][..], &[WorkerStatus::Suspect, WorkerStatus::SetAside]].map(
                |statuses| {
                    let seats = self.seats.iter().enumerate();
                    let with_room = seats
                        .filter(|(_, seat)| statuses.contains(&seat.status) && seat.has_room());
                    BTreeSet::from_iter(with_room.map(|(index, seat)| (seat.count, index)))
                },
            );
        for index in 0..self.slots.len() {
            let slot = &self.slots[index];
            if slot.seat.is_some() || slot.pin.is_some() {
                continue;
            }
            let emptiest = |queue: &BTreeSet<(u32, usize)>| {
                let mut seats = queue.iter().map(|&(_, seat)| seat);
                seats.find(|&seat| !self.seats[seat].declines(&slot.key))
            };
            let back_again = slot.origin.filter(|&origin| {
                self.seats[origin].status != WorkerStatus::Leaving && self.seats[origin].has_room()
            });
            let other = || emptiest(&suspects).filter(|&seat| Some(seat) != slot.origin);
            // Suspects must not pass a lease around faster than any of them could take it.
            let staying = back_again.filter(|_| slot.settled || slot.newly_placed);
            let Some(seat) = emptiest(&open).or(staying).or_else(other).or(back_again) else {
                continue;
            };
            let count = self.seats[seat].count;
            self.put(index, seat, "no other worker would have it");
            for queue in [&mut open, &mut suspects] {
                if queue.remove(&(count, seat)) && self.seats[seat].has_room() {
                    queue.insert((count + 1, seat));
                }
            }
        }
    }
}

fn eviction(slot: &LeaseSlot, seat: &WorkerSlot) -> Option<&'static str> {
    match (seat.status, &slot.pin) {
        (WorkerStatus::Leaving, _) => Some("its worker is leaving"),
        (WorkerStatus::Silent, _) => None,
        _ if slot.told => None,
        (_, Some(pin)) => (*pin != seat.name).then_some("it is pinned to another worker"),
        (WorkerStatus::Draining, None) => Some("its worker is draining"),
        _ if seat.declines(&slot.key) => Some("its worker declines it"),
        (WorkerStatus::Closed | WorkerStatus::Suspect, None) if !slot.settled => {
            Some("its worker is not taking leases")
        }
        _ => None,
    }
}
