//! Evens out worker CPU, another metric, or lease load.
//!
//! Metrics are noisy and lag behind moves, so chasing them overshoots. This policy balances lease
//! load, which follows a move at once. Metrics only correct what a unit of load costs each worker.

mod feedback;
mod memory;
mod readings;
mod settings;
mod statistics;
mod swings;

use balancer::{Objective, Plan};
use leasehold_policy::{Decision, Snapshot};

use feedback::Feedback;
pub use settings::Settings;

leasehold_policy::policy!(plan);

/// The least that a lease weighs, as a fraction of the mean. Idle leases then spread out too.
const MIN_WEIGHT: f64 = 0.01;

pub fn plan(fleet: &Snapshot, settings: &Settings) -> Decision {
    let mut plan = Plan::new(fleet, &settings.labels, weights(fleet));
    let feedback = Feedback::observe(fleet, settings, &plan.loads());
    let objective = Objective {
        speeds: feedback.speeds(),
        bands: feedback.bands(),
        threshold: settings.threshold,
        rest_ms: settings.settle_ms(fleet),
        reason: format!("evens out {}", feedback.measure()),
    };
    balancer::balance(&mut plan, &objective);
    Decision { state: feedback.into_state(&plan.loads(), &plan.fullness()), ..plan.into_decision() }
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
