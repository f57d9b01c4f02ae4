//! The fleet as it will be once the moves made so far are done.

use std::collections::BTreeSet;

use leasehold_policy::{Decision, Snapshot};

/// The least that a lease weighs, as a fraction of the mean. Idle leases then spread out too.
const MIN_WEIGHT: f64 = 0.01;

/// A worker or lease, by index, ordered by a quantity that is not negative.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ranked {
    bits: u64,
    pub index: usize,
}

impl Ranked {
    pub fn new(value: f64, index: usize) -> Self {
        // Such floats are ordered as their bits are. Rounding can leave a sum just below zero.
        let bits = if value > 0.0 { value.to_bits() } else { 0 };
        Self { bits, index }
    }

    pub fn value(self) -> f64 {
        f64::from_bits(self.bits)
    }
}

/// One worker's place on the board.
#[derive(Clone, Default)]
pub struct Seat {
    /// The weight of its leases.
    pub load: f64,
    pub cost: f64,
    /// How many more leases it may have; negative when it is over its cap.
    pub room: i64,
    /// The weight of its heaviest lease.
    pub heaviest: f64,
    /// The weight of the leases that cannot move.
    pub pinned: f64,
    /// The leases that it can still give, lightest first.
    pub spare: Vec<Ranked>,
}

impl Seat {
    pub fn level(&self) -> f64 {
        self.load * self.cost
    }
}

pub struct Board<'a> {
    pub fleet: &'a Snapshot,
    pub seats: Vec<Seat>,
    /// The leases that need a place, lightest first.
    pub unheld: Vec<Ranked>,
    /// How many more held leases may move.
    pub budget: usize,
    /// The workers that have room, by level.
    open: BTreeSet<Ranked>,
    decision: Decision,
}

impl<'a> Board<'a> {
    pub fn new(fleet: &'a Snapshot) -> Self {
        let mut seats: Vec<_> = (fleet.workers.iter())
            .map(|worker| Seat { room: worker.max_leases.into(), ..Seat::default() })
            .collect();
        let mut unheld = Vec::new();
        for (index, (lease, weight)) in fleet.leases.iter().zip(weights(fleet)).enumerate() {
            let Some(holder) = fleet.holder(lease) else {
                unheld.push(Ranked::new(weight, index));
                continue;
            };
            let seat = &mut seats[holder];
            seat.load += weight;
            seat.room -= 1;
            seat.heaviest = seat.heaviest.max(weight);
            if lease.movable {
                seat.spare.push(Ranked::new(weight, index));
            } else {
                seat.pinned += weight;
            }
        }
        unheld.sort_unstable();
        for seat in &mut seats {
            seat.spare.sort_unstable();
        }
        Self {
            fleet,
            seats,
            unheld,
            budget: fleet.budget as usize,
            open: BTreeSet::new(),
            decision: Decision::default(),
        }
    }

    pub fn loads(&self) -> Vec<f64> {
        self.seats.iter().map(|seat| seat.load).collect()
    }

    /// Says what load costs on each worker. Until then, none can receive.
    pub fn set_costs(&mut self, costs: impl Iterator<Item = f64>) {
        for (worker, cost) in costs.enumerate() {
            self.update(worker, |seat| seat.cost = cost);
        }
    }

    /// The workers that have room, lowest level first.
    pub fn receivers(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|worker| worker.index)
    }

    /// Gives a worker a lease. It does not become spare, so no lease moves twice in one plan.
    pub fn place(&mut self, lease: Ranked, to: usize, reason: &str) {
        self.decision.assign(lease.index, to, reason);
        self.update(to, |seat| {
            seat.load += lease.value();
            seat.room -= 1;
            seat.heaviest = seat.heaviest.max(lease.value());
        });
    }

    /// Moves a held lease, and spends budget on it.
    pub fn transfer(&mut self, lease: Ranked, from: usize, to: usize, reason: &str) {
        self.budget -= 1;
        self.update(from, |seat| {
            if let Ok(position) = seat.spare.binary_search(&lease) {
                seat.spare.remove(position);
            }
            seat.load -= lease.value();
            seat.room += 1;
        });
        self.place(lease, to, reason);
    }

    pub fn into_decision(self) -> Decision {
        self.decision
    }

    fn update(&mut self, worker: usize, change: impl FnOnce(&mut Seat)) {
        let seat = &mut self.seats[worker];
        self.open.remove(&Ranked::new(seat.level(), worker));
        change(seat);
        if seat.room > 0 {
            self.open.insert(Ranked::new(seat.level(), worker));
        }
    }
}

/// Each lease's load as a multiple of the mean. An unknown load is taken to be the mean, so with
/// no loads at all, weight is a count.
fn weights(fleet: &Snapshot) -> impl Iterator<Item = f64> {
    let known = || fleet.leases.iter().filter_map(|lease| lease.known_load());
    let count = known().count() as f64;
    let mean: f64 = known().map(|load| load / count).sum();
    fleet.leases.iter().map(move |lease| match lease.known_load() {
        Some(load) if mean > 0.0 => (load / mean).max(MIN_WEIGHT),
        _ => 1.0,
    })
}
