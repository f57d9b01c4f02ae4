//! The built-in workloads. Every policy gets the same seed.

use fastrand::Rng;

use super::fleet::{SimulatedFleet, worker_loads};
use crate::policy::contract::{Label, Worker};
use crate::policy::sample_fleets;

/// The CPU of a typical worker at the start.
pub(super) const TYPICAL_CPU: f64 = 50.0;
const ROUNDS: u32 = 40;

type Event = dyn Fn(&mut SimulatedFleet, u32);

/// A fleet, and what happens to it in each round.
pub struct Workload {
    /// As given to `--workload`.
    pub name: &'static str,
    /// How many rounds to play, unless told otherwise.
    pub rounds: u32,
    pub(super) start: SimulatedFleet,
    /// It is given the number of the round, from 1.
    pub(super) event: Box<Event>,
}

impl Workload {
    pub(super) fn new(
        name: &'static str,
        start: SimulatedFleet,
        event: impl Fn(&mut SimulatedFleet, u32) + 'static,
    ) -> Self {
        Self { name, rounds: ROUNDS, start, event: Box::new(event) }
    }

    /// Each starts with even counts, and is left alone after round 20.
    pub fn built_in() -> Vec<Self> {
        let about_ten = |rng: &mut Rng, _| 5.0 + 10.0 * rng.f64();
        let typical = || even(8, 400, about_ten);
        let with_costs = |factor: fn(f64) -> f64| {
            let SimulatedFleet { snapshot, costs, .. } = typical();
            let costs = costs.iter().zip(0..).map(|(&cost, at)| Some(cost? * factor(at.into())));
            SimulatedFleet::new(snapshot, costs.collect())
        };
        let noisy = |mut sim: SimulatedFleet, noise| {
            sim.noise = noise;
            sim
        };
        let steady = |name, start| Self::new(name, start, |_, _| {});
        vec![
            Self::new("joins", even(4, 400, about_ten), joins),
            Self::new("crashes", even(10, 400, about_ten), crashes),
            Self::new("rolling-deploy", even(10, 100, about_ten), rolling_deploy),
            Self::new("hot-key", typical(), hot_key),
            steady("noisy-cpu", noisy(typical(), 0.1)),
            steady("idle-cpu", noisy(with_costs(|_| 3.0 / TYPICAL_CPU), 1.0 / 3.0)),
            steady("zipf-loads", even(8, 400, |_, rank| 100.0 / f64::from(rank).powf(0.8))),
            steady("unequal-speeds", with_costs(|worker| 0.6 + 0.12 * worker)),
        ]
    }
}

fn even(workers: u32, leases: u32, load: impl Fn(&mut Rng, u32) -> f64) -> SimulatedFleet {
    let mut rng = Rng::with_seed(1);
    let mut loads: Vec<_> = (1..=leases).map(|rank| load(&mut rng, rank)).collect();
    rng.shuffle(&mut loads);
    let mut fleet = sample_fleets::fleet(0, leases, |lease| Some(lease % workers));
    for (lease, load) in fleet.leases.iter_mut().zip(loads) {
        (lease.load, lease.movable) = (Some(load), true);
    }
    fleet.workers = (0..workers).map(|index| worker(index, "1")).collect();
    let cost = TYPICAL_CPU * f64::from(workers) / worker_loads(&fleet).iter().sum::<f64>();
    SimulatedFleet::new(fleet, vec![Some(cost); workers as usize])
}

pub(super) fn worker(index: u32, version: &str) -> Worker {
    let mut worker = Worker { metrics: Vec::new(), ..sample_fleets::worker(index) };
    worker.labels.push(Label { name: "version".into(), value: version.into() });
    worker
}

fn join(sim: &mut SimulatedFleet, index: u32, version: &str) {
    let cost = sim.costs[0].expect("every built-in worker reports its CPU");
    sim.add_worker(Worker { age_ms: 0, ..worker(index, version) }, cost);
}

fn joins(sim: &mut SimulatedFleet, round: u32) {
    if matches!(round, 2 | 6 | 10 | 14) {
        join(sim, sim.snapshot.workers.len() as u32, "1");
    }
}

fn crashes(sim: &mut SimulatedFleet, round: u32) {
    if matches!(round, 2 | 8 | 14) {
        sim.remove_oldest_worker();
    }
}

/// A new worker starts, and in the next round an old one stops.
fn rolling_deploy(sim: &mut SimulatedFleet, round: u32) {
    match round {
        21.. => {}
        _ if round % 2 == 1 => join(sim, 10 + round / 2, "2"),
        _ => sim.remove_oldest_worker(),
    }
}

/// One lease grows to four fifths of what a whole worker had.
fn hot_key(sim: &mut SimulatedFleet, round: u32) {
    if round == 2 {
        sim.snapshot.leases[0].load = Some(400.0);
    }
}
