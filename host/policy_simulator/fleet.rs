//! A simulated fleet: a policy's snapshot, and a model of each worker's CPU.

use fastrand::Rng;

use crate::placement::CALL_INTERVAL;
use crate::placement::metric_model::{self, CPU, highest_over_mean};
use crate::policy::contract::{Metric, Snapshot, Worker};
use crate::runtime::millis;

#[derive(Clone)]
pub(super) struct SimulatedFleet {
    pub snapshot: Snapshot,
    /// For each worker, the CPU that a unit of load takes; `None` if its CPU does not follow its load.
    pub costs: Vec<Option<f64>>,
    /// How far a reading may be from the truth, as a fraction.
    pub noise: f64,
    /// Each worker reports the mean of all, as on one machine.
    pub shares_cpu: bool,
    /// The true CPU of each worker in the round before, which is what it reports in this one.
    previous_cpu: Vec<Option<f64>>,
    rng: Rng,
}

impl SimulatedFleet {
    pub fn new(snapshot: Snapshot, costs: Vec<Option<f64>>) -> Self {
        let (previous_cpu, rng) = (Vec::new(), Rng::with_seed(1));
        let mut sim = Self { snapshot, costs, noise: 0.0, shares_cpu: false, previous_cpu, rng };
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
        let mut readings = std::mem::replace(&mut self.previous_cpu, present);
        if self.shares_cpu {
            let mean = readings.iter().flatten().sum::<f64>() / readings.len() as f64;
            readings.fill(Some(mean));
        }
        let round_ms = self.round_ms();
        self.snapshot.now_ms += round_ms;
        self.snapshot.seed = self.rng.u64(..);
        for lease in self.snapshot.leases.iter_mut().filter(|lease| lease.holder.is_some()) {
            lease.held_ms = lease.held_ms.saturating_add(round_ms);
        }
        for (worker, reading) in self.snapshot.workers.iter_mut().zip(readings) {
            worker.age_ms = worker.age_ms.saturating_add(round_ms);
            let Some(cpu) = reading else { continue };
            let value = cpu * (1.0 + self.noise * (2.0 * self.rng.f64() - 1.0));
            worker.metrics.retain(|metric| metric.name != CPU);
            worker.metrics.push(Metric { name: CPU.into(), value, age_ms: 0 });
        }
    }

    pub fn cpu_ratio(&self) -> Option<f64> {
        highest_over_mean(self.cpu().into_iter().flatten())
    }

    pub fn round_ms(&self) -> u64 {
        millis(self.snapshot.lease_duration() * CALL_INTERVAL)
    }

    fn cpu(&self) -> Vec<Option<f64>> {
        let loads = worker_loads(&self.snapshot);
        loads.iter().zip(&self.costs).map(|(load, &cost)| Some(load * cost?)).collect()
    }
}

pub(super) fn worker_loads(fleet: &Snapshot) -> Vec<f64> {
    let leases = fleet.leases.iter().map(|lease| (lease.holder.map(|it| it as usize), lease.load));
    metric_model::worker_loads(fleet.workers.len(), leases)
}
