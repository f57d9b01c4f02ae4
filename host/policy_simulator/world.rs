//! A snapshot, and the machines behind it.

use fastrand::Rng;

use crate::policy::contract::{Metric, Snapshot, Worker};

/// How often the host calls a policy when nothing changes, at the default lease duration.
const ROUND_MS: u64 = 30_000;

#[derive(Clone)]
pub(super) struct World {
    pub fleet: Snapshot,
    /// For each worker, the CPU that a unit of load takes; `None` if it reports no CPU.
    pub costs: Vec<Option<f64>>,
    /// How far a reading may be from the truth, as a fraction.
    pub noise: f64,
    /// The true CPU of each worker in the round before, which is what it reports in this one.
    lagging: Vec<Option<f64>>,
    rng: Rng,
}

impl World {
    pub fn new(fleet: Snapshot, costs: Vec<Option<f64>>) -> Self {
        let mut world =
            Self { fleet, costs, noise: 0.0, lagging: Vec::new(), rng: Rng::with_seed(1) };
        world.lagging = world.cpu();
        world
    }

    pub fn add_worker(&mut self, worker: Worker, cost: f64) {
        self.fleet.workers.push(worker);
        self.costs.push(Some(cost));
        self.lagging.push(None);
    }

    pub fn remove_oldest_worker(&mut self) {
        self.fleet.workers.remove(0);
        self.costs.remove(0);
        self.lagging.remove(0);
        for lease in &mut self.fleet.leases {
            lease.holder = lease.holder.and_then(|holder| holder.checked_sub(1));
        }
    }

    /// Time passes, and each worker reports.
    pub fn begin_round(&mut self) {
        let present = self.cpu();
        let readings = std::mem::replace(&mut self.lagging, present);
        self.fleet.now_ms += ROUND_MS;
        self.fleet.seed = self.rng.u64(..);
        for lease in self.fleet.leases.iter_mut().filter(|lease| lease.holder.is_some()) {
            lease.held_ms = lease.held_ms.saturating_add(ROUND_MS);
        }
        for (worker, reading) in self.fleet.workers.iter_mut().zip(readings) {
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
        work(&self.fleet).iter().zip(&self.costs).map(|(work, &cost)| Some(work * cost?)).collect()
    }
}

/// The load on each worker. An unknown load is taken to be the mean, or 1 if none is above zero.
pub(super) fn work(fleet: &Snapshot) -> Vec<f64> {
    let known = || fleet.leases.iter().filter_map(|lease| lease.load);
    let mean = Some(known().sum::<f64>() / known().count() as f64).filter(|&mean| mean > 0.0);
    let mut work = vec![0.0; fleet.workers.len()];
    for lease in &fleet.leases {
        if let Some(holder) = lease.holder {
            work[holder as usize] += mean.map_or(1.0, |mean| lease.load.unwrap_or(mean));
        }
    }
    work
}
