//! Validates a saved snapshot, which someone may have edited, and makes a workload of it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::Workload;
use super::fleet::{SimulatedFleet, worker_loads};
use crate::fleet::rows::Requirements;
use crate::member::{DEFAULT_LEASE_DURATION, Timing};
use crate::placement::metric_model::{CPU, costs, own_readings};
use crate::policy::contract::{Lease, LeaseMetric, Metric, Worker};
use crate::policy::{Snapshot, contract, fleet_labels, label_list, sample_fleets};

impl Workload {
    /// This workload has no events. A worker's CPU follows its load, and its other metrics stay.
    pub(crate) fn restore(mut saved: Snapshot) -> Result<Self, String> {
        check(&saved)?;
        saved.leases.sort_by(|one, other| one.key.cmp(&other.key));
        if let Some([twice, _]) = saved.leases.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(format!("the lease {:?} is listed twice", twice.key));
        }
        let requirements = Requirements::new(&saved.requirements);
        let requirements = requirements.map_err(|fault| format!("`requirements`: {fault}"))?;
        let duration =
            saved.lease_duration_ms.map_or(DEFAULT_LEASE_DURATION, Duration::from_millis);
        Timing::new(duration, None).map_err(|fault| format!("`lease_duration_ms`: {fault}"))?;

        let cpu = own_readings(CPU, saved.workers.iter().map(|worker| &worker.metrics));
        let labels = fleet_labels(duration, requirements.names());
        let fleet = contract::Snapshot { labels, ..to_contract(saved) };
        let costs = costs(&cpu, &worker_loads(&fleet));
        Ok(Self::new("snapshot", SimulatedFleet::new(fleet, costs), |_, _| {}))
    }
}

fn check(saved: &Snapshot) -> Result<(), String> {
    let Some(last) = saved.workers.len().checked_sub(1) else {
        return Err("it has no workers".into());
    };
    for worker in &saved.workers {
        if worker.capacity.is_some_and(|capacity| !(1e-6..=1e6).contains(&capacity)) {
            let name = &worker.name;
            return Err(format!("the capacity of {name:?} must be between 0.000001 and 1000000"));
        }
    }
    for lease in &saved.leases {
        let key = &lease.key;
        if let Some(holder) = lease.holder.filter(|&holder| holder as usize > last) {
            return Err(format!(
                "the holder of {key:?} is {holder}, but the workers are numbered from 0 to {last}"
            ));
        } else if lease.load.is_some_and(|load| load < 0.0) {
            return Err(format!("the load of {key:?} is negative"));
        }
    }
    Ok(())
}

fn to_contract(saved: Snapshot) -> contract::Snapshot {
    let names = BTreeSet::from_iter(saved.leases.iter().flat_map(|lease| lease.metrics.keys()));
    let lease_metrics = Vec::from_iter(names.into_iter().map(|name| {
        let values = saved.leases.iter().map(|it| it.metrics.get(name).map_or(f64::NAN, |&it| it));
        LeaseMetric { name: name.clone(), values: values.collect() }
    }));
    let workers = saved.workers.into_iter().enumerate().map(|(index, worker)| Worker {
        id: format!("{index:016x}"),
        name: worker.name,
        labels: label_list(&worker.labels),
        capacity: worker.capacity.unwrap_or(1.0),
        max_leases: worker.max_leases.unwrap_or(u32::MAX),
        metrics: (worker.metrics.into_iter())
            .map(|(name, value)| Metric { name, value, age_ms: 0 })
            .collect(),
        age_ms: worker.age_ms,
    });
    let (mut label_sets, mut known) = (Vec::new(), BTreeMap::new());
    let leases = saved.leases.into_iter().map(|lease| Lease {
        key: lease.key,
        label_set: *known.entry(lease.labels).or_insert_with_key(|set| {
            label_sets.push(label_list(set));
            label_sets.len() as u32 - 1
        }),
        load: lease.load,
        holder: lease.holder,
        held_ms: lease.held_ms,
        movable: lease.movable || lease.holder.is_none(),
    });
    let (workers, leases) = (workers.collect(), leases.collect());
    contract::Snapshot {
        workers,
        leases,
        label_sets,
        lease_metrics,
        ..sample_fleets::fleet(0, 0, |_| None)
    }
}
