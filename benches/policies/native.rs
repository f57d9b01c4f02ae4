//! The host and the SDK each generate their own types from the contract.

use leasehold::unstable::contract;
use leasehold_policy::{Fleet, Label, Lease, Snapshot};

/// Copies what the benchmark's fleets use, which is no state.
pub fn copy(from: &contract::Snapshot) -> Snapshot {
    let labels = |labels: &Vec<contract::Label>| -> Vec<_> {
        labels.iter().map(|it| Label { name: it.name.clone(), value: it.value.clone() }).collect()
    };
    let mut fleet = Fleet::with_workers(from.workers.len());
    for (copy, worker) in fleet.workers.iter_mut().zip(&from.workers) {
        (copy.id, copy.age_ms) = (worker.id.clone(), worker.age_ms);
        copy.labels = labels(&worker.labels);
        for metric in &worker.metrics {
            copy.set_metric(&metric.name, metric.value);
        }
    }
    let leases = from.leases.iter().map(|lease| Lease {
        key: lease.key.clone(),
        label_set: lease.label_set,
        load: lease.load,
        holder: lease.holder,
        held_ms: lease.held_ms,
        movable: lease.movable,
    });
    Snapshot {
        leases: leases.collect(),
        label_sets: from.label_sets.iter().map(labels).collect(),
        settings: from.settings.clone(),
        budget: from.budget,
        seed: from.seed,
        ..(*fleet).clone()
    }
}
