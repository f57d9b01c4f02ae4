//! Each lease's load over time, as a workload.

use std::time::Duration;

use super::fleet::SimulatedFleet;
use super::workloads::{TYPICAL_CPU, Workload, worker};
use crate::placement::CALL_INTERVAL;
use crate::policy::contract::Lease;
use crate::policy::{fleet_labels, sample_fleets};

const MAX_ROUNDS: u32 = 100_000;

/// The contents of a file for `leasehold policy simulate --trace`.
#[derive(Debug, PartialEq)]
pub struct Trace {
    /// Never empty, and no two are the same.
    pub keys: Vec<String>,
    /// Never empty. Their times rise from 0.
    pub rows: Vec<TraceRow>,
}

/// It holds until the next.
#[derive(Debug, PartialEq)]
pub struct TraceRow {
    pub seconds: f64,
    /// One for each key.
    pub loads: Vec<Option<f64>>,
}

/// What the simulated workers report as their CPU.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum CpuReports {
    /// Each its own, which follows its load
    Own,
    /// All the same, as on one machine
    Shared,
    /// Nothing
    None,
}

impl Trace {
    /// The last row holds for as long as the one before it did.
    fn length_seconds(&self) -> f64 {
        match &self.rows[..] {
            [.., before, last] => 2.0 * last.seconds - before.seconds,
            _ => 0.0,
        }
    }

    fn mean_total_load(&self) -> f64 {
        let loads = self.rows.iter().flat_map(|row| row.loads.iter().flatten());
        loads.map(|load| load / self.rows.len() as f64).sum()
    }

    /// The columns are dealt out in turn to equal workers, whose CPU averages 50%.
    pub fn into_workload(
        self,
        workers: u32,
        cpu: CpuReports,
        lease_duration: Duration,
    ) -> Result<Workload, String> {
        let round_seconds = (lease_duration * CALL_INTERVAL).as_secs_f64();
        let rounds = (self.length_seconds() / round_seconds).ceil().max(1.0);
        if rounds > f64::from(MAX_ROUNDS) {
            return Err(format!(
                "it lasts {} s, which is more than the limit of {MAX_ROUNDS} rounds of \
                 {round_seconds} s; check that its times are in seconds",
                self.length_seconds()
            ));
        }
        let mut columns = Vec::from_iter(0..self.keys.len());
        columns.sort_by_key(|&column| &self.keys[column]);

        let mut fleet = sample_fleets::fleet(0, 0, |_| None);
        fleet.labels = fleet_labels(lease_duration, std::iter::empty());
        fleet.workers = (0..workers).map(|index| worker(index, "1")).collect();
        fleet.leases.extend(columns.iter().map(|&column| Lease {
            key: self.keys[column].clone(),
            label_set: 0,
            load: self.rows[0].loads[column],
            holder: Some(column as u32 % workers),
            held_ms: 600_000,
            movable: true,
        }));
        let cost = TYPICAL_CPU * f64::from(workers) / self.mean_total_load();
        let cost = Some(cost).filter(|cost| cost.is_finite() && cpu != CpuReports::None);
        let mut start = SimulatedFleet::new(fleet, vec![cost; workers as usize]);
        start.shares_cpu = cpu == CpuReports::Shared;

        let set_loads = move |sim: &mut SimulatedFleet, round: u32| {
            let seconds = f64::from(round - 1) * round_seconds;
            let row = &self.rows[self.rows.partition_point(|row| row.seconds <= seconds) - 1];
            for (lease, &column) in sim.snapshot.leases.iter_mut().zip(&columns) {
                lease.load = row.loads[column];
            }
        };
        Ok(Workload { rounds: rounds as u32, ..Workload::new("trace", start, set_loads) })
    }
}
