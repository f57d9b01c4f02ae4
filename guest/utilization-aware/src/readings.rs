//! Which worker metrics say something about the worker that reports them.

use leasehold_policy::{Snapshot, Worker};

use crate::Settings;

pub struct Readings {
    /// Each worker's reading, unless it is missing, nonsense, stale or shared.
    pub values: Vec<Option<f64>>,
    /// All are so low that their differences are noise, and that no worker needs relief.
    pub are_idle: bool,
}

impl Readings {
    pub fn of(fleet: &Snapshot, settings: &Settings) -> Self {
        let own = |worker| own_reading(worker, settings.worker_metric()?);
        let reported = Vec::from_iter(fleet.workers.iter().map(own));
        let values = reported.iter().flatten().map(|&(value, _)| value);
        if are_one_reading(values) {
            return Self { values: vec![None; reported.len()], are_idle: false };
        }

        // An old reading is a steady one, unless it predates all the work that it should reflect.
        let current = reported.iter().zip(longest_held_ms(fleet)).map(|(&reading, held_ms)| {
            let oldest_ms = held_ms?.saturating_add(settings.settle_ms(fleet));
            reading.filter(|&(_, age_ms)| age_ms <= oldest_ms).map(|(value, _)| value)
        });
        let mut values = Vec::from_iter(current);
        let is_idle = |value: &f64| *value < settings.idle_below;
        let are_idle = values.iter().flatten().all(is_idle);
        if are_idle {
            // Light work changes a reading too little to be reported, so here age is no fault.
            values = reported.iter().map(|&reading| Some(reading?.0).filter(is_idle)).collect();
        }
        Self { values, are_idle }
    }
}

/// Separate measurements never agree to the last digit.
fn are_one_reading(mut values: impl Iterator<Item = f64>) -> bool {
    let (first, second) = (values.next(), values.next());
    first == second && values.all(|value| Some(value) == first)
}

/// With its age.
fn own_reading(worker: &Worker, name: &str) -> Option<(f64, u64)> {
    let is_shared = name == "cpu" && worker.metric("cpu-shared-by").is_some();
    let metric = worker.metric(name).filter(|metric| metric.value >= 0.0 && !is_shared)?;
    Some((metric.value, metric.age_ms))
}

/// For each worker, how long it has had its oldest lease. None if it has no lease.
fn longest_held_ms(fleet: &Snapshot) -> Vec<Option<u64>> {
    let mut longest = vec![None; fleet.workers.len()];
    for lease in &fleet.leases {
        if let Some(holder) = fleet.holder(lease) {
            longest[holder] = longest[holder].max(Some(lease.held_ms));
        }
    }
    longest
}
