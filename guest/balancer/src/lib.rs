//! What the stock policies share.
//!
//! A policy says what leases weigh and how fast workers are, and this crate finds the moves. A
//! worker's *level* is its weight over its speed, and leases go from higher levels to lower ones.
//! Its *share* is the weight that it would have if levels were as even as they can be.

mod evening;
mod labels;
mod placing;
mod plan;
mod preferring;
pub mod roll;
mod settings;
mod shares;
mod trade;

use leasehold_policy::Worker;
pub use plan::Plan;
pub use settings::LabelSettings;

/// What even means to a policy.
pub struct Objective {
    /// How much weight each worker should have, relative to the others.
    pub speeds: Vec<f64>,
    /// How far above its share each worker may be, as a fraction, before it gives leases.
    pub bands: Vec<f64>,
    /// How far the weights may be from the truth, as a fraction.
    pub threshold: f64,
    /// A lease that has moved stays this long, unless a worker is new, nearly empty or overloaded.
    pub rest_ms: u64,
    /// Shown to operators, such as "evens out counts".
    pub reason: String,
}

/// A worker's capacity, within bounds that keep every share and level finite.
pub fn capacity(worker: &Worker) -> f64 {
    worker.capacity.clamp(1e-100, 1e100)
}

/// Makes the moves, the most important first.
pub fn balance(plan: &mut Plan, objective: &Objective) {
    let new_workers = roll::in_progress(plan.fleet, plan.settings);
    plan.margin = objective.threshold;

    plan.set_shares(&objective.speeds);
    placing::place_unheld(plan, new_workers.as_deref());

    plan.set_shares(&objective.speeds);
    placing::enforce_caps(plan);
    if new_workers.is_some() {
        evening::relieve_during_roll(plan, objective);
    } else {
        evening::even_out(plan, objective);
        preferring::honour_preferences(plan);
    }
}
