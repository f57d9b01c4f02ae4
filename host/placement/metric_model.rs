//! How a worker's metric is taken to follow its load, in previews and simulations.

use std::collections::BTreeMap;

use itertools::Itertools;

pub(crate) const CPU: &str = "cpu";
/// The metric that says how many workers report the CPU of one machine or container.
pub(crate) const CPU_SHARED_BY: &str = "cpu-shared-by";

/// The load on each worker, from each lease's worker and load. An unknown load is taken to be the
/// mean, or 1 if none is above zero.
pub(crate) fn worker_loads(
    workers: usize,
    leases: impl Iterator<Item = (Option<usize>, Option<f64>)> + Clone,
) -> Vec<f64> {
    let known = || leases.clone().filter_map(|(_, load)| load);
    let mean = Some(known().sum::<f64>() / known().count() as f64).filter(|&mean| mean > 0.0);
    let mut loads = vec![0.0; workers];
    for (worker, load) in leases.filter_map(|(worker, load)| Some((worker?, load))) {
        loads[worker] += mean.map_or(1.0, |mean| load.unwrap_or(mean));
    }
    loads
}

/// Each worker's reading, unless it shares it with others, and so its own leases do not drive it.
pub(crate) fn own_readings<'a>(
    name: &str,
    metrics: impl Iterator<Item = &'a BTreeMap<String, f64>>,
) -> Vec<Option<f64>> {
    let is_marked = |it: &BTreeMap<_, _>| name == CPU && it.contains_key(CPU_SHARED_BY);
    let mut readings =
        Vec::from_iter(metrics.map(|it| it.get(name).copied().filter(|_| !is_marked(it))));
    // Separate measurements never agree to the last digit.
    if readings.iter().flatten().count() > 1 && readings.iter().flatten().all_equal() {
        readings.fill(None);
    }
    readings
}

/// What a unit of load adds to each reading. An idle worker has no measurable cost, so it gets the mean.
pub(crate) fn costs(readings: &[Option<f64>], loads: &[f64]) -> Vec<Option<f64>> {
    let pairs = || readings.iter().zip(loads);
    let measured = || pairs().map(|(&it, load)| Some(it? / load).filter(|it| it.is_finite()));
    let typical = measured().flatten().sum::<f64>() / measured().flatten().count().max(1) as f64;
    measured().zip(readings).map(|(cost, it)| it.map(|_| cost.unwrap_or(typical))).collect()
}

pub(crate) fn highest_over_mean(values: impl Iterator<Item = f64> + Clone) -> Option<f64> {
    let highest = values.clone().reduce(f64::max)?;
    Some(highest * values.clone().count() as f64 / values.sum::<f64>()).filter(|it| it.is_finite())
}
