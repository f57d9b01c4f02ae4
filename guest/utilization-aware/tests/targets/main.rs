//! What `utilization-aware` promises. `Fleet::step` checks every plan against the host's rules.

mod by_load;
mod by_metric;
mod odd_input;

use leasehold_policy::Fleet;
use utilization_aware::{Settings, plan};

/// A fleet at rest, whose workers hold leases of these loads.
fn holding(loads: &[&[f64]]) -> Fleet {
    let mut fleet = Fleet::with_workers(loads.len());
    for (worker, loads) in loads.iter().enumerate() {
        for &load in *loads {
            fleet.add_leases(1, Some(worker))[0].load = Some(load);
        }
    }
    fleet.advance(3_600_000);
    fleet
}

/// Runs rounds with the default settings, and returns the number of moves.
fn run(fleet: &mut Fleet, rounds: usize) -> usize {
    (0..rounds).map(|_| fleet.step(plan, &Settings::default()).moves.len()).sum()
}

fn highest(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().fold(0.0, f64::max)
}

/// A factor within `spread` of 1.
fn jitter(rng: &mut fastrand::Rng, spread: f64) -> f64 {
    1.0 + spread * (2.0 * rng.f64() - 1.0)
}
