//! Evens out lease counts in proportion to capacity, in the fewest moves.
//!
//! Each worker gets a quota, and leases then go only from above a quota to below one. Under
//! requirements or preferences leases differ, so the shared balancer plans, with equal weights.

mod quota;
mod roll;

use std::collections::BinaryHeap;

use balancer::{LabelSettings, Objective, Plan};
use leasehold_policy::{Decision, Snapshot};
use serde::{Deserialize, Serialize};

leasehold_policy::policy!(plan);

const EVENS_OUT: &str = "evens out counts";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Settings(pub LabelSettings);

impl leasehold_policy::Settings for Settings {
    fn check(&self) -> Result<(), String> {
        self.0.check()
    }
}

pub fn plan(fleet: &Snapshot, Settings(settings): &Settings) -> Decision {
    if settings.tell_leases_apart(fleet) {
        plan_by_labels(fleet, settings)
    } else {
        plan_by_quotas(fleet, settings)
    }
}

fn plan_by_labels(fleet: &Snapshot, settings: &LabelSettings) -> Decision {
    let mut plan = Plan::new(fleet, settings, std::iter::repeat(1.0));
    let objective = Objective {
        speeds: fleet.workers.iter().map(balancer::capacity).collect(),
        bands: vec![0.0; fleet.workers.len()],
        threshold: 0.0,
        rest_ms: 0,
        reason: EVENS_OUT.into(),
    };
    balancer::balance(&mut plan, &objective);
    plan.into_decision()
}

fn plan_by_quotas(fleet: &Snapshot, settings: &LabelSettings) -> Decision {
    let counts = fleet.counts();
    let mut movable = vec![Vec::new(); counts.len()];
    for (index, lease) in fleet.leases.iter().enumerate() {
        if let Some(holder) = fleet.holder(lease).filter(|_| lease.movable) {
            movable[holder].push(index);
        }
    }

    let mut claims = quota::claims(fleet, &counts, &movable);
    if let Some(is_new) = balancer::roll::in_progress(fleet, settings) {
        roll::favour_new_workers(&mut claims, &is_new, &counts, fleet.leases.len());
    }
    let quotas = quota::apportion(fleet.leases.len(), &claims, &counts);
    let mut receivers = widest_gap_first(&quotas, &counts);
    let givers = widest_gap_first(&counts, &quotas);

    let mut decision = Decision::default();
    for (lease, to) in fleet.unheld().zip(&mut receivers) {
        decision.assign(lease, to, "needs a holder");
    }
    for (from, to) in givers.zip(receivers).take(fleet.budget as usize) {
        let over_cap = counts[from] > fleet.workers[from].max_leases as usize;
        let reason = if over_cap { "holder is over its cap" } else { EVENS_OUT };
        if let Some(lease) = movable[from].pop() {
            decision.assign(lease, to, reason);
        }
    }
    decision
}

/// Yields each worker once for every lease by which `high` exceeds `low`, always the one with the
/// most left, so that a plan which the budget cuts short has done the most good.
fn widest_gap_first(high: &[usize], low: &[usize]) -> impl Iterator<Item = usize> {
    let mut gaps: BinaryHeap<_> = (0..high.len())
        .filter(|&worker| high[worker] > low[worker])
        .map(|worker| (high[worker] - low[worker], worker))
        .collect();
    std::iter::from_fn(move || {
        let mut widest = gaps.peek_mut()?;
        widest.0 = widest.0.checked_sub(1)?;
        Some(widest.1)
    })
}
