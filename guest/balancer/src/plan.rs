//! The fleet as it will be once the moves made so far are done.

use std::collections::BTreeSet;

use leasehold_policy::{Decision, Snapshot};

use crate::LabelSettings;
use crate::labels::LabelRules;

/// Sums of weights that differ by less than this are equal, but for rounding error.
pub(crate) const EPSILON: f64 = 1e-7;

/// A worker or lease, by index, ordered by a quantity that is not negative.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ranked {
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

/// `collect` would add a stable sort to the component, which every worker must compile.
pub(crate) fn ordered(items: impl Iterator<Item = Ranked>) -> BTreeSet<Ranked> {
    let mut set = BTreeSet::new();
    set.extend(items);
    set
}

#[derive(Clone, Default)]
pub(crate) struct PlannedWorker {
    /// The weight of its leases.
    pub load: f64,
    pub speed: f64,
    /// Above 0.
    pub share: f64,
    /// How many more leases it may have; negative when it is over its cap.
    pub room: i64,
    pub heaviest: Option<Ranked>,
    /// The weight of the leases that cannot move.
    pub pinned: f64,
    /// The leases that it can still give, lightest first.
    pub spare: Vec<Ranked>,
}

impl PlannedWorker {
    pub fn level(&self) -> f64 {
        self.load / self.speed
    }

    /// Its weight over its share, so 1 is even.
    pub fn fullness(&self) -> f64 {
        self.load / self.share
    }

    /// Its share and a fraction more, or else its share rounded up to a whole lease of mean weight.
    fn limit(&self, fraction: f64) -> f64 {
        (self.share * (1.0 + fraction)).max((self.share - EPSILON).ceil()) + EPSILON
    }
}

pub struct Plan<'a> {
    pub(crate) fleet: &'a Snapshot,
    pub(crate) settings: &'a LabelSettings,
    pub(crate) rules: LabelRules,
    pub(crate) workers: Vec<PlannedWorker>,
    /// The leases that need a place.
    pub(crate) unheld: Vec<Ranked>,
    /// For each class, the weight of the leases that can move or be placed.
    pub(crate) demands: Vec<f64>,
    /// How many more held leases may move.
    pub(crate) budget: usize,
    /// Preferences fill a worker to this much less than the tolerance, so noise does not undo them.
    pub(crate) margin: f64,
    /// The workers that have room, by level. Only transfers and new shares keep it current.
    open: BTreeSet<Ranked>,
    decision: Decision,
}

impl<'a> Plan<'a> {
    /// `weights` has one for each lease. They are above 0, and their mean is about 1.
    pub fn new(
        fleet: &'a Snapshot,
        settings: &'a LabelSettings,
        weights: impl Iterator<Item = f64>,
    ) -> Self {
        let mut rules = LabelRules::new(fleet, settings);
        let empty = |cap: u32| PlannedWorker { room: cap.into(), ..PlannedWorker::default() };
        let mut workers = Vec::from_iter(fleet.workers.iter().map(|it| empty(it.max_leases)));
        let (mut unheld, mut demands) = (Vec::new(), vec![0.0; rules.classes.len()]);
        for (index, (lease, weight)) in fleet.leases.iter().zip(weights).enumerate() {
            let (ranked, class) = (Ranked::new(weight, index), rules.kind(index).class as usize);
            let Some(holder) = fleet.holder(lease) else {
                demands[class] += weight;
                unheld.push(ranked);
                continue;
            };
            rules.note_arrival(index, holder);
            let worker = &mut workers[holder];
            worker.load += weight;
            worker.room -= 1;
            worker.heaviest = worker.heaviest.max(Some(ranked));
            if lease.movable {
                demands[class] += weight;
                worker.spare.push(ranked);
            } else {
                worker.pinned += weight;
            }
        }
        for worker in &mut workers {
            worker.spare.sort_unstable();
        }
        let (budget, margin) = (fleet.budget as usize, 0.0);
        let (open, decision) = Default::default();
        Self { fleet, settings, rules, workers, unheld, demands, budget, margin, open, decision }
    }

    /// The weight of each worker's leases.
    pub fn loads(&self) -> Vec<f64> {
        self.workers.iter().map(|worker| worker.load).collect()
    }

    /// Each worker's weight over its share.
    pub fn fullness(&self) -> Vec<f64> {
        self.workers.iter().map(PlannedWorker::fullness).collect()
    }

    pub fn into_decision(self) -> Decision {
        self.decision
    }

    pub(crate) fn set_shares(&mut self, speeds: &[f64]) {
        let shares = crate::shares::divide(self, speeds);
        for ((worker, share), &speed) in self.workers.iter_mut().zip(shares).zip(speeds) {
            (worker.share, worker.speed) = (share.max(EPSILON), speed);
        }
        self.open = self.by_level(0..self.workers.len());
    }

    /// Those of these workers that have room.
    pub(crate) fn by_level(&self, workers: impl Iterator<Item = usize>) -> BTreeSet<Ranked> {
        ordered(workers.filter(|&it| self.workers[it].room > 0).map(|it| self.rank(it)))
    }

    /// The class with the fewest workers first.
    pub(crate) fn class_order(&self) -> Vec<usize> {
        let classes = self.rules.classes.iter().enumerate();
        let sizes = classes.map(|(index, class)| Ranked::new(class.workers.len() as f64, index));
        ordered(sizes).iter().map(|class| class.index).collect()
    }

    pub(crate) fn rank(&self, worker: usize) -> Ranked {
        Ranked::new(self.workers[worker].level(), worker)
    }

    /// The workers that have room, lowest level first.
    pub(crate) fn receivers(&self) -> impl Iterator<Item = usize> {
        self.open.iter().map(|worker| worker.index)
    }

    /// The most weight that a worker is given for the sake of a preference.
    pub(crate) fn preference_limit(&self, worker: usize) -> f64 {
        self.workers[worker].limit(self.settings.tolerance - self.margin)
    }

    /// Whether it has so much that preferences give way.
    pub(crate) fn is_past_tolerance(&self, worker: usize) -> bool {
        self.workers[worker].load > self.workers[worker].limit(self.settings.tolerance)
    }

    /// Gives a worker a lease. It does not become spare, so no lease moves twice in one plan.
    pub(crate) fn place(&mut self, lease: Ranked, to: usize, reason: &str) {
        self.decision.assign(lease.index, to, reason);
        self.rules.note_arrival(lease.index, to);
        let worker = &mut self.workers[to];
        worker.load += lease.value();
        worker.room -= 1;
        worker.heaviest = worker.heaviest.max(Some(lease));
    }

    /// Moves a held lease, and spends budget on it.
    pub(crate) fn transfer(&mut self, lease: Ranked, from: usize, to: usize, reason: &str) {
        for worker in [from, to] {
            self.open.remove(&self.rank(worker));
        }
        self.budget -= 1;
        self.rules.note_departure(lease.index, from);
        let giver = &mut self.workers[from];
        if let Ok(position) = giver.spare.binary_search(&lease) {
            giver.spare.remove(position);
        }
        giver.load -= lease.value();
        giver.room += 1;
        self.place(lease, to, reason);
        for worker in [from, to] {
            if self.workers[worker].room > 0 {
                self.open.insert(self.rank(worker));
            }
        }
    }
}
