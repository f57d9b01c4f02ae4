//! How much weight each worker should have, when not every lease may run everywhere.

use leasehold_policy::{Claim, shares};

use crate::plan::{Plan, Ranked};

/// One pass is exact for one required label. With several, classes overlap, and each pass is closer.
const PASSES: usize = 3;
/// Only a lease above the mean raises its worker's share. Shares that followed every lease would
/// change with each move, and undo it.
const HEAVY: f64 = 1.0;

/// Each class in turn, the one with the fewest workers first, fills up the lowest of its workers.
pub fn divide(plan: &Plan, speeds: &[f64]) -> Vec<f64> {
    let classes = &plan.rules.classes;
    let mut totals = Vec::from_iter(plan.workers.iter().map(|worker| worker.pinned));
    let mut parts = Vec::from_iter(classes.iter().map(|class| vec![0.0; class.workers.len()]));
    let order = plan.class_order();
    let passes = if plan.fleet.required_labels().count() > 1 { PASSES } else { 1 };

    for &class in order.iter().cycle().take(passes * order.len()) {
        let workers = &classes[class].workers;
        for (&worker, part) in workers.iter().zip(&parts[class]) {
            totals[worker] -= part;
        }
        let fastest = workers.iter().map(|&worker| speeds[worker]).fold(0.0, f64::max);
        let claim = |&index: &usize| {
            let worker = &plan.workers[index];
            let counts = |it: &Ranked| {
                it.value() > HEAVY && plan.rules.kind(it.index).class as usize == class
            };
            // Wherever its heaviest lease went, it would raise some level at least this far.
            let heaviest = worker.heaviest.filter(counts);
            let unavoidable = heaviest.map_or(0.0, |it| it.value() * speeds[index] / fastest);
            Claim {
                weight: speeds[index],
                min: totals[index].max(unavoidable),
                max: if worker.room > 0 { f64::INFINITY } else { worker.load },
            }
        };
        let claims = Vec::from_iter(workers.iter().map(claim));
        let taken: f64 = workers.iter().map(|&worker| totals[worker]).sum();
        let divided = shares(taken + plan.demands[class], &claims);
        for ((&worker, part), total) in workers.iter().zip(&mut parts[class]).zip(divided) {
            (*part, totals[worker]) = (total - totals[worker], total);
        }
    }
    totals
}
