//! Learns from worker metrics what load costs on each worker, and who needs no help.

use leasehold_policy::Snapshot;

use crate::Settings;
use crate::memory::{self, Memory, Side};
use crate::readings::Readings;

/// No worker is believed to be more than this many times slower or faster than is typical.
/// It bounds the harm from a metric that leases do not drive.
const MAX_SLOWNESS: f64 = 8.0;

pub struct Feedback<'a> {
    fleet: &'a Snapshot,
    settings: &'a Settings,
    loads: Vec<f64>,
    readings: Vec<Option<f64>>,
    memories: Vec<Memory>,
}

impl<'a> Feedback<'a> {
    /// Takes in the snapshot's readings, given the weight of each worker's leases.
    pub fn observe(fleet: &'a Snapshot, settings: &'a Settings, loads: &[f64]) -> Self {
        let Readings { values: readings, mean, band } = Readings::of(fleet, settings);
        let mut feedback = Self {
            fleet,
            settings,
            loads: loads.to_vec(),
            readings,
            memories: memory::recall(fleet),
        };
        feedback.track_sides(mean, band);
        if feedback.memories.iter().any(|memory| memory.confirmed) {
            feedback.learn(mean);
        }
        feedback
    }

    /// How much a unit of load raises each worker's level.
    pub fn costs(&self) -> impl Iterator<Item = f64> {
        (0..self.memories.len()).map(|worker| self.cost(worker))
    }

    /// For each worker, whether its metric says that all is well, whatever its load suggests.
    pub fn content(&self) -> Vec<bool> {
        (self.readings.iter().zip(&self.memories))
            .map(|(reading, memory)| reading.is_some() && !memory.confirmed)
            .collect()
    }

    /// What to remember, now that the plan leaves the workers with these loads.
    pub fn into_state(mut self, planned_loads: &[f64]) -> Vec<u8> {
        if self.settings.worker_metric().is_none() {
            return Vec::new();
        }
        for (worker, memory) in self.memories.iter_mut().enumerate() {
            // A trickle of small changes must not keep a worker unsettled for ever.
            let material = self.loads[worker] * self.settings.threshold / 2.0;
            if (planned_loads[worker] - self.loads[worker]).abs() > material {
                memory.steady_since_ms = self.fleet.now_ms;
            }
        }
        memory::store(self.fleet, &self.memories)
    }

    fn cost(&self, worker: usize) -> f64 {
        // The bounds keep every level finite.
        self.memories[worker].slowness / self.fleet.workers[worker].capacity.clamp(1e-100, 1e100)
    }

    fn is_settled(&self, worker: usize) -> bool {
        let since = self.memories[worker].steady_since_ms;
        self.fleet.now_ms.saturating_sub(since) >= self.settings.settle_ms
    }

    fn track_sides(&mut self, mean: f64, band: f64) {
        for worker in 0..self.memories.len() {
            let side = match self.readings[worker] {
                Some(reading) if reading > mean + band => Side::Above,
                Some(reading) if reading < mean - band => Side::Below,
                _ => Side::Within,
            };
            let memory = &mut self.memories[worker];
            if side != memory.side {
                memory.side = side;
                memory.confirmed = false;
                memory.steady_since_ms = self.fleet.now_ms;
            }
            if side != Side::Within && self.is_settled(worker) {
                self.memories[worker].confirmed = true;
            }
        }
    }

    /// Sets each settled worker's slowness so that its level matches its dampened reading.
    fn learn(&mut self, mean: f64) {
        let reporters: Vec<_> = (self.readings.iter().enumerate())
            .filter_map(|(worker, reading)| Some((worker, (*reading)?)))
            .collect();
        let level = |worker: usize| self.loads[worker] * self.cost(worker);
        let total_level: f64 = reporters.iter().map(|&(worker, _)| level(worker)).sum();
        let mean_level = total_level / reporters.len() as f64;

        for (worker, reading) in reporters {
            // Each reading is used once, or one that is stuck would drive every lease away.
            if !self.is_settled(worker) || reading == self.memories[worker].learned_from {
                continue;
            }
            let believed = mean_level * (1.0 + self.settings.dampening * (reading / mean - 1.0));
            let correction = believed / (self.loads[worker] * self.cost(worker));
            if correction.is_finite() {
                let memory = &mut self.memories[worker];
                memory.slowness =
                    (memory.slowness * correction).clamp(1.0 / MAX_SLOWNESS, MAX_SLOWNESS);
                memory.learned_from = reading;
            }
        }
    }
}
