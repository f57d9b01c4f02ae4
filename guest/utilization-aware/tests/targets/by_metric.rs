//! Workers that report CPU.

use std::collections::VecDeque;

use fastrand::Rng;
use leasehold_policy::{Fleet, Worker};
use utilization_aware::{Settings, plan};

use crate::{highest, holding, jitter, run};

const TICK_MS: u64 = 5_000;
const TICKS_A_MINUTE: usize = 12;
/// Both the lag of CPU behind a move, and the least time between two reports.
const LAG_TICKS: usize = 6;

/// Workers of unequal speed. Each reports its CPU of 30 s ago, and only a change of over 2 points.
struct Machines {
    fleet: Fleet,
    /// The CPU that each worker spends on a unit of load.
    costs: Vec<f64>,
    past: VecDeque<Vec<f64>>,
    moves_by_lease: Vec<usize>,
}

impl Machines {
    /// Equal counts on speeds that differ by up to three times.
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (workers, each) = (rng.usize(2..=10), rng.usize(30..=60));
        let loads: Vec<_> = (0..workers * each).map(|_| jitter(&mut rng, 0.8)).collect();
        let mut fleet = holding(&loads.chunks(each).collect::<Vec<_>>());
        // One fleet in three records no loads, so the policy has only CPU to go by.
        if seed.is_multiple_of(3) {
            for lease in &mut fleet.leases {
                lease.load = None;
            }
        }
        let costs = (0..workers).map(|_| 50.0 * jitter(&mut rng, 0.5) / each as f64);
        let mut machines = Self {
            costs: costs.collect(),
            past: VecDeque::new(),
            moves_by_lease: vec![0; fleet.leases.len()],
            fleet,
        };
        machines.past = vec![machines.cpu(); LAG_TICKS].into();
        machines
    }

    fn cpu(&self) -> Vec<f64> {
        let mut cpu = vec![5.0; self.costs.len()];
        for lease in &self.fleet.leases {
            let holder = self.fleet.holder(lease).unwrap();
            cpu[holder] += lease.load.unwrap_or(1.0) * self.costs[holder];
        }
        cpu
    }

    /// How far the worst worker's CPU is from the mean, as a fraction of it.
    fn spread(&self) -> f64 {
        let cpu = self.cpu();
        let mean = cpu.iter().sum::<f64>() / cpu.len() as f64;
        highest(cpu.iter().map(|cpu| (cpu / mean - 1.0).abs()))
    }

    /// Calls the policy as the host does: after any change, or else every 30 s.
    fn run(&mut self, minutes: usize) {
        let mut changed = false;
        for tick in 0..minutes * TICKS_A_MINUTE {
            changed |= self.report();
            if changed || tick % LAG_TICKS == 0 {
                let decision = plan(&self.fleet, &Settings::default());
                self.fleet.apply(&decision).unwrap();
                for step in &decision.moves {
                    self.moves_by_lease[step.lease as usize] += 1;
                }
                changed = !decision.moves.is_empty();
            }
            self.fleet.advance(TICK_MS);
        }
    }

    fn report(&mut self) -> bool {
        self.past.push_back(self.cpu());
        let mut reported = false;
        for (worker, cpu) in self.fleet.workers.iter_mut().zip(self.past.pop_front().unwrap()) {
            let due = worker.metric("cpu").is_none_or(|last| {
                last.age_ms >= LAG_TICKS as u64 * TICK_MS && (last.value - cpu).abs() > 2.0
            });
            if due {
                worker.set_metric("cpu", cpu);
                reported = true;
            }
        }
        reported
    }
}

#[test]
fn unequal_workers_with_lagging_metrics_even_out_in_five_minutes() {
    for seed in 0..200 {
        let mut machines = Machines::new(seed);
        for _ in 0..2 {
            machines.run(5);
            assert!(machines.spread() <= 0.10, "seed {seed}: {:?}", machines.cpu());
        }
        let most = machines.moves_by_lease.iter().max().unwrap();
        assert!(*most <= 2, "seed {seed}: a lease moved {most} times");
    }
}

#[test]
fn a_new_leader_leaves_even_cpu_alone_though_loads_differ() {
    let mut fleet = holding(&[&[1.0; 20], &[1.0; 40], &[1.0; 60]]);
    for (worker, cpu) in fleet.workers.iter_mut().zip([49.0, 50.0, 51.0]) {
        worker.set_metric("cpu", cpu).age_ms = 0;
    }
    assert_eq!(run(&mut fleet, 20), 0);
}

#[test]
fn losing_the_state_does_not_undo_the_balance() {
    for seed in 0..50 {
        let mut machines = Machines::new(seed);
        machines.run(10);
        machines.fleet.state.clear();
        machines.fleet.workers.iter_mut().for_each(|worker| worker.age_ms = 0);
        for _ in 0..10 {
            machines.run(1);
            assert!(machines.spread() <= 0.10, "seed {seed}: {:?}", machines.cpu());
        }
    }
}

#[test]
fn idle_cpu_moves_nothing_even_when_loads_differ() {
    let mut rng = Rng::with_seed(1);
    let mut fleet = holding(&[&[1.0; 20], &[2.0; 20], &[3.0; 20]]);
    for _ in 0..500 {
        for worker in &mut fleet.workers {
            worker.set_metric("cpu", 2.0 + 2.0 * rng.f64());
        }
        assert_eq!(run(&mut fleet, 1), 0);
    }
}

#[test]
fn missing_stale_and_nan_readings_move_nothing() {
    let mut rng = Rng::with_seed(1);
    let mut fleet = holding(&[&[1.0; 20][..]; 6]);
    // These two stopped reporting before they got any of their leases.
    fleet.workers[0].set_metric("cpu", 95.0).metrics[0].age_ms = 7_200_000;
    fleet.workers[1].set_metric("cpu", 30.0).metrics[0].age_ms = 7_200_000;
    for _ in 0..500 {
        for worker in &mut fleet.workers[2..] {
            match rng.u8(..4) {
                0 => worker.metrics.clear(),
                1 => _ = worker.set_metric("cpu", f64::NAN),
                _ => _ = worker.set_metric("cpu", 2.0 + 2.0 * rng.f64()),
            }
        }
        assert_eq!(run(&mut fleet, 1), 0);
    }
}

#[test]
fn a_brief_spike_moves_nothing() {
    let mut fleet = holding(&[&[1.0; 20][..]; 2]);
    fleet.workers[1].set_metric("cpu", 50.0);
    for cpu in [50.0, 95.0, 95.0, 50.0, 50.0] {
        fleet.workers[0].set_metric("cpu", cpu);
        assert_eq!(run(&mut fleet, 1), 0);
    }
}

#[test]
fn a_reading_that_sticks_is_acted_on_once() {
    let mut fleet = holding(&[&[1.0; 50][..]; 2]);
    fleet.workers[0].set_metric("cpu", 75.0);
    fleet.workers[1].set_metric("cpu", 25.0);
    assert!(run(&mut fleet, 5) > 0);
    assert_eq!(run(&mut fleet, 500), 0);
}

#[test]
fn dampening_scales_the_correction_of_any_named_metric() {
    let moves = |dampening| {
        let settings = Settings {
            metric: "queue".into(),
            dampening,
            settle_ms: Some(0),
            ..Settings::default()
        };
        let mut fleet = holding(&[&[1.0; 100][..]; 2]);
        fleet.workers[0].set_metric("queue", 600.0);
        fleet.workers[1].set_metric("queue", 400.0);
        fleet.step(plan, &settings).moves.len()
    };
    assert!((18..=20).contains(&moves(1.0)), "{}", moves(1.0));
    assert!((8..=10).contains(&moves(0.5)), "{}", moves(0.5));
}

#[test]
fn a_joiner_gets_its_share_whatever_it_reports() {
    // Nothing; an idle machine; the machine that the others are on; that one, when it is idle.
    for (others, joiner) in [(60.0, f64::NAN), (60.0, 1.0), (60.0, 60.0), (3.0, 3.0)] {
        let mut fleet = holding(&[&[1.0; 40][..]; 3]);
        for worker in &mut fleet.workers {
            worker.set_metric("cpu", others);
        }
        fleet.add_worker().set_metric("cpu", joiner);
        assert_eq!(run(&mut fleet, 1), 30);
        assert_eq!(fleet.counts(), [30; 4]);
    }
}

#[test]
fn workers_on_one_machine_keep_their_leases_as_its_cpu_swings() {
    let mut rng = Rng::with_seed(1);
    let mut fleet = holding(&[&[1.0; 20][..]; 4]);
    for _ in 0..500 {
        let machine = 10.0 + 80.0 * rng.f64();
        for worker in &mut fleet.workers {
            worker.set_metric("cpu", machine * jitter(&mut rng, 0.02));
        }
        assert_eq!(run(&mut fleet, 1), 0);
    }
}

#[test]
fn a_worker_with_no_reading_is_balanced_by_load() {
    let mut fleet = holding(&[&[1.0; 25], &[1.0; 25], &[1.0; 10]]);
    fleet.workers[0].set_metric("cpu", 50.0);
    fleet.workers[1].set_metric("cpu", 50.0);
    assert_eq!(run(&mut fleet, 20), 10);
    assert_eq!(fleet.counts(), [20; 3]);
}

#[test]
fn a_hot_spot_is_relieved_among_workers_that_share_one_cpu() {
    type Report = fn(&mut Worker, &mut Rng);
    let cases: [(usize, Report); 4] = [
        (1, |worker, _| _ = worker.set_metric("cpu", 60.0)),
        (1, |worker, rng| _ = worker.set_metric("cpu", rng.f64()).set_metric("cpu-shared-by", 3.0)),
        (1, |worker, _| worker.metrics.clear()),
        // Nothing says that it is shared, so this takes a while to find out.
        (30, |worker, rng| _ = worker.set_metric("cpu", 60.0 * jitter(rng, 0.02))),
    ];
    for (case, (rounds, report)) in cases.into_iter().enumerate() {
        let mut rng = Rng::with_seed(1);
        let mut fleet = holding(&[&[2.5; 40], &[1.0; 40], &[1.0; 40]]);
        for _ in 0..rounds {
            fleet.workers.iter_mut().for_each(|worker| report(worker, &mut rng));
            run(&mut fleet, 1);
        }
        assert!(highest(fleet.loads()) <= 1.05 * 60.0, "case {case}: {:?}", fleet.loads());
    }
}

#[test]
fn the_timers_follow_the_lease_duration() {
    for duration_ms in [500, 10_000, 60_000] {
        let mut fleet = holding(&[&[1.0; 50][..]; 2]);
        fleet.set_lease_duration_ms(duration_ms);
        fleet.workers[0].set_metric("cpu", 75.0);
        fleet.workers[1].set_metric("cpu", 25.0);
        assert_eq!(run(&mut fleet, 2), 0);
        assert!(run(&mut fleet, 1) > 0, "nothing moved after six durations of {duration_ms} ms");
    }
}
