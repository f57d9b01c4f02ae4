//! Reading a snapshot.

use crate::{Label, Lease, Metric, Snapshot, Worker};

const DEFAULT_LEASE_DURATION_MS: u64 = 10_000;

impl Snapshot {
    /// The index of the worker that has this lease, or is about to.
    pub fn holder(&self, lease: &Lease) -> Option<usize> {
        let holder = lease.holder? as usize;
        (holder < self.workers.len()).then_some(holder)
    }

    /// The indexes of the leases that need a place.
    pub fn unheld(&self) -> impl Iterator<Item = usize> {
        (0..self.leases.len()).filter(|&lease| self.holder(&self.leases[lease]).is_none())
    }

    /// How many leases each worker has.
    pub fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.workers.len()];
        for holder in self.leases.iter().filter_map(|lease| self.holder(lease)) {
            counts[holder] += 1;
        }
        counts
    }

    /// The sum of the known loads of each worker's leases.
    pub fn loads(&self) -> Vec<f64> {
        let mut loads = vec![0.0; self.workers.len()];
        for lease in &self.leases {
            if let (Some(holder), Some(load)) = (self.holder(lease), lease.known_load()) {
                loads[holder] += load;
            }
        }
        loads
    }

    /// The value of one of a lease's labels.
    pub fn lease_label(&self, lease: &Lease, name: &str) -> Option<&str> {
        find(self.label_sets.get(lease.label_set as usize)?, name)
    }

    /// A lease's `backlog`, `failures`, or a metric that its handler has named, if it is known.
    pub fn lease_metric(&self, lease: usize, name: &str) -> Option<f64> {
        let metric = self.lease_metrics.iter().find(|metric| metric.name == name)?;
        metric.values.get(lease).copied().filter(|value| value.is_finite())
    }

    /// The names of the labels that a worker must share with a lease that has them.
    pub fn required_labels(&self) -> impl Iterator<Item = &str> {
        let required = self.labels.iter().filter(|label| label.name == "required-label");
        required.map(|label| label.value.as_str())
    }

    /// Whether the worker has every required label of the lease. The host drops any other move.
    pub fn may_run(&self, lease: &Lease, worker: &Worker) -> bool {
        self.required_labels().all(|name| {
            self.lease_label(lease, name).is_none_or(|value| worker.label(name) == Some(value))
        })
    }

    /// The longest lease duration among the workers. Reports and calls are paced by it.
    pub fn lease_duration_ms(&self) -> u64 {
        let stated = find(&self.labels, "lease-duration-ms").and_then(|text| text.parse().ok());
        stated.unwrap_or(DEFAULT_LEASE_DURATION_MS)
    }
}

impl Worker {
    /// The value of one of its labels.
    pub fn label(&self, name: &str) -> Option<&str> {
        find(&self.labels, name)
    }

    /// One of its metrics, unless that is missing, infinite or NaN.
    pub fn metric(&self, name: &str) -> Option<&Metric> {
        let named = self.metrics.iter().find(|metric| metric.name == name);
        named.filter(|metric| metric.value.is_finite())
    }
}

impl Lease {
    /// Its load, unless that is missing, negative, infinite or NaN.
    pub fn known_load(&self) -> Option<f64> {
        self.load.filter(|load| load.is_finite() && *load >= 0.0)
    }
}

fn find<'a>(labels: &'a [Label], name: &str) -> Option<&'a str> {
    let label = labels.iter().find(|label| label.name == name)?;
    Some(&label.value)
}
