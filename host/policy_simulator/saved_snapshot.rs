//! Validates a saved snapshot, which someone may have edited, and makes a workload of it.

use std::collections::BTreeMap;

use super::Workload;
use super::fleet::{SimulatedFleet, worker_loads};
use crate::names::Labels;
use crate::policy::contract::{Label, Lease, Metric, Worker};
use crate::policy::{Snapshot, contract, sample_fleets};

impl Workload {
    /// This workload has no events. A worker's CPU follows its load, and its other metrics stay.
    pub(crate) fn restore(mut saved: Snapshot) -> Result<Self, String> {
        check(&saved)?;
        saved.leases.sort_by(|one, other| one.key.cmp(&other.key));
        if let Some([twice, _]) = saved.leases.array_windows().find(|[a, b]| a.key == b.key) {
            return Err(format!("the lease {:?} is listed twice", twice.key));
        }
        let cpu: Vec<_> = saved.workers.iter().map(|it| it.metrics.get("cpu").copied()).collect();
        let fleet = to_contract(saved);
        let costs = costs(&cpu, &worker_loads(&fleet));
        Ok(Self { name: "snapshot", start: SimulatedFleet::new(fleet, costs), event: |_, _| {} })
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

/// An idle worker has no measurable cost, so it gets the mean.
fn costs(cpu: &[Option<f64>], loads: &[f64]) -> Vec<Option<f64>> {
    let measured =
        || cpu.iter().zip(loads).map(|(&cpu, load)| Some(cpu? / load).filter(|it| it.is_finite()));
    let typical = measured().flatten().sum::<f64>() / measured().flatten().count().max(1) as f64;
    measured().zip(cpu).map(|(cost, cpu)| cpu.map(|_| cost.unwrap_or(typical))).collect()
}

fn to_contract(saved: Snapshot) -> contract::Snapshot {
    let labels = |labels: Labels| -> Vec<_> {
        labels.into_iter().map(|(name, value)| Label { name, value }).collect()
    };
    let workers = saved.workers.into_iter().enumerate().map(|(index, worker)| Worker {
        id: format!("{index:016x}"),
        name: worker.name,
        labels: labels(worker.labels),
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
            label_sets.push(labels(set.clone()));
            label_sets.len() as u32 - 1
        }),
        load: lease.load,
        holder: lease.holder,
        held_ms: lease.held_ms,
        movable: lease.movable || lease.holder.is_none(),
    });
    let (workers, leases) = (workers.collect(), leases.collect());
    contract::Snapshot { workers, leases, label_sets, ..sample_fleets::fleet(0, 0, |_| None) }
}
