//! A simulated fleet: a policy's snapshot, and a model of each worker's CPU.

use fastrand::Rng;

use crate::policy::contract::{Metric, Snapshot, Worker};

/// How often the host calls a policy when nothing changes, at the default lease duration.
const ROUND_MS: u64 = 30_000;

#[derive(Clone)]
pub(super) struct SimulatedFleet {
    pub snapshot: Snapshot,
    /// For each worker, the CPU that a unit of load takes; `None` if it reports no CPU.
    pub costs: Vec<Option<f64>>,
    /// How far a reading may be from the truth, as a fraction.
    pub noise: f64,
    /// The true CPU of each worker in the round before, which is what it reports in this one.
    previous_cpu: Vec<Option<f64>>,
    rng: Rng,
}

impl SimulatedFleet {
    pub fn new(snapshot: Snapshot, costs: Vec<Option<f64>>) -> Self {
        let mut sim =
            Self { snapshot, costs, noise: 0.0, previous_cpu: Vec::new(), rng: Rng::with_seed(1) };
        sim.previous_cpu = sim.cpu();
        sim
    }

    pub fn add_worker(&mut self, worker: Worker, cost: f64) {
        self.snapshot.workers.push(worker);
        self.costs.push(Some(cost));
        self.previous_cpu.push(None);
    }

    pub fn remove_oldest_worker(&mut self) {
        self.snapshot.workers.remove(0);
        self.costs.remove(0);
        self.previous_cpu.remove(0);
        for lease in &mut self.snapshot.leases {
            lease.holder = lease.holder.and_then(|holder| holder.checked_sub(1));
        }
    }

    /// Time passes, and each worker reports.
    pub fn begin_round(&mut self) {
        let present = self.cpu();
        let readings = std::mem::replace(&mut self.previous_cpu, present);
        self.snapshot.now_ms += ROUND_MS;
        self.snapshot.seed = self.rng.u64(..);
        for lease in self.snapshot.leases.iter_mut().filter(|lease| lease.holder.is_some()) {
            lease.held_ms = lease.held_ms.saturating_add(ROUND_MS);
        }
        for (worker, reading) in self.snapshot.workers.iter_mut().zip(readings) {
            worker.age_ms = worker.age_ms.saturating_add(ROUND_MS);
            let Some(cpu) = reading else { continue };
            let value = cpu * (1.0 + self.noise * (2.0 * self.rng.f64() - 1.0));
            worker.metrics.retain(|metric| metric.name != "cpu");
            worker.metrics.push(Metric { name: "cpu".into(), value, age_ms: 0 });
        }
    }

    pub fn cpu_ratio(&self) -> Option<f64> {
        let cpu: Vec<_> = self.cpu().into_iter().flatten().collect();
        let busiest = cpu.iter().copied().reduce(f64::max)?;
        Some(busiest * cpu.len() as f64 / cpu.iter().sum::<f64>()).filter(|it| it.is_finite())
    }

    fn cpu(&self) -> Vec<Option<f64>> {
        let loads = worker_loads(&self.snapshot);
        loads.iter().zip(&self.costs).map(|(load, &cost)| Some(load * cost?)).collect()
    }
}

/// The load on each worker. An unknown load is taken to be the mean, or 1 if none is above zero.
pub(super) fn worker_loads(fleet: &Snapshot) -> Vec<f64> {
    let known = || fleet.leases.iter().filter_map(|lease| lease.load);
    let mean = Some(known().sum::<f64>() / known().count() as f64).filter(|&mean| mean > 0.0);
    let mut loads = vec![0.0; fleet.workers.len()];
    for lease in &fleet.leases {
        if let Some(holder) = lease.holder {
            loads[holder as usize] += mean.map_or(1.0, |mean| lease.load.unwrap_or(mean));
        }
    }
    loads
}
