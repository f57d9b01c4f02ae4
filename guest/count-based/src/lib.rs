//! Evens out lease counts in proportion to capacity, in the fewest moves.
//!
//! Each worker gets a quota, and leases then go only from above a quota to below one.

mod quota;
mod roll;

use std::collections::BinaryHeap;

use leasehold_policy::{Decision, Snapshot};
use serde::{Deserialize, Serialize};

leasehold_policy::policy!(plan);

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    /// The worker label that names its version. With it, a rolling deploy moves each lease once.
    pub version_label: Option<String>,
    /// How long after the last new worker joined a roll counts as stalled.
    pub roll_timeout_ms: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { version_label: None, roll_timeout_ms: 600_000 }
    }
}

impl leasehold_policy::Settings for Settings {
    fn check(&self) -> Result<(), String> {
        if self.version_label.as_deref() == Some("") {
            return Err("`version-label` must be a label's name, or null".into());
        }
        Ok(())
    }
}

pub fn plan(fleet: &Snapshot, settings: &Settings) -> Decision {
    let counts = fleet.counts();
    let mut movable = vec![Vec::new(); counts.len()];
    for (index, lease) in fleet.leases.iter().enumerate() {
        if let Some(holder) = fleet.holder(lease).filter(|_| lease.movable) {
            movable[holder].push(index);
        }
    }

    let mut claims = quota::claims(fleet, &counts, &movable);
    if let Some(is_new) = roll::in_progress(fleet, settings) {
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
        let reason = if over_cap { "holder is over its cap" } else { "evens out counts" };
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
