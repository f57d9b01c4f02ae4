//! Which worker metrics can be believed.

use leasehold_policy::Snapshot;

use crate::Settings;

pub struct Readings {
    /// Each worker's reading, unless it is missing, nonsense or stale.
    pub values: Vec<Option<f64>>,
    pub mean: f64,
    /// How far from the mean a reading may be and still agree with it.
    pub band: f64,
}

impl Readings {
    pub fn of(fleet: &Snapshot, settings: &Settings) -> Self {
        let reported = || {
            let metrics =
                fleet.workers.iter().map(|worker| worker.metric(settings.worker_metric()?));
            metrics.map(|metric| metric.filter(|metric| metric.value >= 0.0))
        };
        // An old reading is a steady one, unless it predates all the work that it should reflect.
        let mut values: Vec<_> = (reported().zip(longest_held_ms(fleet)))
            .map(|(metric, held_ms)| {
                let oldest_ms = held_ms?.saturating_add(settings.settle_ms);
                metric.filter(|metric| metric.age_ms <= oldest_ms).map(|metric| metric.value)
            })
            .collect();

        let is_idle = |value: &f64| *value < settings.idle_below;
        let idle = values.iter().flatten().all(is_idle);
        if idle {
            // Light work changes a reading too little to be reported, so here age is no fault.
            values = reported().map(|metric| Some(metric?.value).filter(is_idle)).collect();
        }

        let known = || values.iter().flatten().copied();
        let count = known().count() as f64;
        let mean = known().map(|value| value / count).sum();
        let band = if idle { f64::INFINITY } else { settings.threshold * mean };
        Self { values, mean, band }
    }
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
