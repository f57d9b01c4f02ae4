//! The variance algorithm of the Kinesis Client Library 3, at its default settings, written from a
//! description of its behaviour. It covers fleets whose one metric is CPU and whose leases have load.

use std::collections::{HashMap, VecDeque};

use fastrand::Rng;
use leasehold::unstable::contract::{Decision, Move, Snapshot};

const THRESHOLD: f64 = 0.1;
const DAMPENING: f64 = 0.6;
/// The CPU above which a worker sheds leases, whatever the others report.
const OPERATING_RANGE: f64 = 100.0;
const READINGS_KEPT: usize = 10;
const BALANCE_EVERY_MS: u64 = 60_000;

pub struct Variance {
    rng: Rng,
    readings: HashMap<String, VecDeque<f64>>,
    next_balance_ms: u64,
}

impl Variance {
    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), readings: HashMap::new(), next_balance_ms: 0 }
    }

    pub fn plan(&mut self, fleet: &Snapshot) -> Decision {
        let mut pass = Pass::new(fleet, self.smoothed_cpu(fleet));
        pass.place();
        if fleet.now_ms >= self.next_balance_ms {
            self.next_balance_ms = fleet.now_ms + BALANCE_EVERY_MS;
            pass.balance(&mut self.rng);
        }
        Decision { moves: pass.moves, reasons: vec!["variance".into()], state: Vec::new() }
    }

    /// A worker that has yet to report is not active: it neither gives nor receives.
    fn smoothed_cpu(&mut self, fleet: &Snapshot) -> Vec<Option<f64>> {
        let smoothed = fleet.workers.iter().map(|worker| {
            let readings = self.readings.entry(worker.id.clone()).or_default();
            readings.extend(worker.metrics.iter().find(|it| it.name == "cpu").map(|it| it.value));
            if readings.len() > READINGS_KEPT {
                readings.pop_front();
            }
            readings.iter().copied().reduce(f64::midpoint)
        });
        smoothed.collect()
    }
}

struct Pass<'a> {
    fleet: &'a Snapshot,
    cpu: Vec<f64>,
    active: Vec<usize>,
    /// The workers that may still receive in this pass.
    queue: Vec<usize>,
    average: f64,
    cpu_for_each_load: f64,
    moves: Vec<Move>,
}

impl<'a> Pass<'a> {
    fn new(fleet: &'a Snapshot, cpu: Vec<Option<f64>>) -> Self {
        let active: Vec<_> = (0..cpu.len()).filter(|&worker| cpu[worker].is_some()).collect();
        let total_cpu: f64 = cpu.iter().flatten().sum();
        let total_load: f64 = fleet.leases.iter().filter_map(|lease| lease.load).sum();
        Self {
            fleet,
            cpu: cpu.into_iter().map(Option::unwrap_or_default).collect(),
            average: total_cpu / active.len() as f64,
            cpu_for_each_load: total_cpu / total_load,
            queue: active.clone(),
            active,
            moves: Vec::new(),
        }
    }

    fn place(&mut self) {
        for lease in self.leases_of(None) {
            if let Some(to) = self.head() {
                self.give(lease, to);
            }
        }
    }

    fn balance(&mut self, rng: &mut Rng) {
        for (from, amount) in self.givers() {
            for lease in self.pick(from, amount, rng) {
                let Some(to) = self.head() else { return };
                if self.cpu_with(lease, to) > self.average.min(OPERATING_RANGE) {
                    self.queue.retain(|&worker| worker != to);
                    break;
                }
                self.give(lease, to);
            }
        }
    }

    /// Each with the load that it should shed, the largest first.
    fn givers(&self) -> Vec<(usize, f64)> {
        let (low, high) = (self.average * (1.0 - THRESHOLD), self.average * (1.0 + THRESHOLD));
        let active = || self.active.iter().copied();
        let hot = |&worker: &usize| self.cpu[worker] >= high || self.cpu[worker] > OPERATING_RANGE;
        let mut givers: Vec<_> = active().filter(hot).collect();
        if givers.is_empty() && active().any(|worker| self.cpu[worker] < low) {
            givers.extend(active().max_by(|&a, &b| self.cpu[a].total_cmp(&self.cpu[b])));
        }
        let to_shed = |worker: usize| {
            let leases = self.leases_of(Some(worker)).into_iter();
            let load: f64 = leases.map(|lease| self.load(lease)).sum();
            (worker, load * (self.cpu[worker] - self.average) / self.cpu[worker] * DAMPENING)
        };
        let mut givers: Vec<_> = givers.into_iter().map(to_shed).collect();
        givers.sort_by(|one, other| other.1.total_cmp(&one.1));
        givers
    }

    /// Leases at random while they fit into `amount` or, if none does, the smallest.
    fn pick(&self, from: usize, mut amount: f64, rng: &mut Rng) -> Vec<usize> {
        let mut leases = self.leases_of(Some(from));
        rng.shuffle(&mut leases);
        let smallest =
            leases.iter().copied().min_by(|&a, &b| self.load(a).total_cmp(&self.load(b)));
        leases.retain(|&lease| {
            let fits = self.load(lease) < amount;
            if fits {
                amount -= self.load(lease);
            }
            fits
        });
        if leases.is_empty() { smallest.into_iter().collect() } else { leases }
    }

    /// With one metric, the most headroom is the lowest value.
    fn head(&self) -> Option<usize> {
        self.queue.iter().copied().min_by(|&a, &b| self.cpu[a].total_cmp(&self.cpu[b]))
    }

    /// The giver's value is not lowered within a pass.
    fn give(&mut self, lease: usize, to: usize) {
        self.cpu[to] = self.cpu_with(lease, to);
        self.moves.push(Move { lease: lease as u32, to: to as u32, reason: 0 });
    }

    fn cpu_with(&self, lease: usize, worker: usize) -> f64 {
        self.cpu[worker] + self.load(lease) * self.cpu_for_each_load
    }

    fn leases_of(&self, holder: Option<usize>) -> Vec<usize> {
        let (leases, holder) = (&self.fleet.leases, holder.map(|worker| worker as u32));
        (0..leases.len()).filter(|&lease| leases[lease].holder == holder).collect()
    }

    fn load(&self, lease: usize) -> f64 {
        self.fleet.leases[lease].load.expect("every lease of a built-in workload has a load")
    }
}
