//! Workers that report no metric.

use fastrand::Rng;
use leasehold_policy::Fleet;
use utilization_aware::{Settings, plan};

use crate::{highest, holding, jitter, run};

/// The busiest worker's load when each lease, heaviest first, goes to the least loaded.
fn greedy(heaviest_first: &[f64], workers: usize) -> f64 {
    let mut totals = vec![0.0; workers];
    for load in heaviest_first {
        *totals.iter_mut().min_by(|a, b| f64::total_cmp(a, b)).unwrap() += load;
    }
    highest(totals)
}

#[test]
fn zipf_loads_come_within_five_percent_of_greedy_in_ten_calls() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let workers = rng.usize(2..=20);
        let leases = workers * rng.usize(50..=80);
        let skew = rng.choice([0.5, 0.8, 1.0, 1.2, 1.5]).unwrap();
        let mut loads: Vec<_> = (1..=leases).map(|rank| (rank as f64).powf(-skew)).collect();
        let best = greedy(&loads, workers);
        // One fleet in four starts with all the heaviest leases on one worker.
        if seed % 4 > 0 {
            rng.shuffle(&mut loads);
        }
        let mut fleet = holding(&loads.chunks(leases / workers).collect::<Vec<_>>());

        run(&mut fleet, 10);

        let ratio = highest(fleet.loads()) / best;
        assert!(ratio <= 1.05, "seed {seed}: {ratio} with {workers} workers, skew {skew}");
    }
}

#[test]
fn five_heavy_leases_split_three_and_two_and_stay() {
    let loads = [[1000.0; 5], [10.0; 5]].concat();
    for start in 0..1 << loads.len() {
        let mut rng = Rng::with_seed(start);
        let mut fleet = holding(&[&loads, &[]]);
        for (index, lease) in fleet.leases.iter_mut().enumerate() {
            lease.holder = Some((start >> index & 1) as u32);
        }
        let heavy = |fleet: &Fleet| -> Vec<_> {
            fleet.leases[..5].iter().filter_map(|lease| lease.holder).collect()
        };

        run(&mut fleet, 1);
        let split = heavy(&fleet);
        assert!(matches!(split.iter().sum(), 2 | 3), "start {start:b}: {split:?}");

        for _ in 0..10 {
            for (lease, load) in fleet.leases.iter_mut().zip(&loads) {
                lease.load = Some(load * jitter(&mut rng, 0.05));
            }
            run(&mut fleet, 1);
            assert_eq!(heavy(&fleet), split, "start {start:b}");
        }
    }
}

#[test]
fn a_lease_larger_than_a_share_does_not_bounce() {
    let mut rng = Rng::with_seed(1);
    let mut fleet = holding(&[&[10.0; 21], &[10.0; 20], &[10.0; 20]]);
    for _ in 0..200 {
        fleet.leases[0].load = Some(1000.0 * jitter(&mut rng, 0.3));
        run(&mut fleet, 1);
        assert_eq!(fleet.leases[0].holder, Some(0));
    }
    assert!(fleet.loads()[0] - fleet.leases[0].load.unwrap() <= 40.0);
}

#[test]
fn a_heavy_lease_is_exchanged_when_it_fits_nowhere() {
    let mut fleet = holding(&[&[60.0, 60.0], &[20.0; 4]]);
    assert_eq!(run(&mut fleet, 5), 3);
    assert_eq!(fleet.loads(), [100.0, 100.0]);
}

#[test]
fn load_follows_capacity() {
    let mut fleet = holding(&[&[5.0; 20], &[5.0; 20]]);
    fleet.workers[1].capacity = 3.0;
    assert_eq!(run(&mut fleet, 5), 10);
    assert_eq!(fleet.counts(), [10, 30]);
}

#[test]
fn with_no_loads_or_only_zeros_counts_even_out() {
    for load in [None, Some(0.0), Some(f64::NAN)] {
        let mut fleet = Fleet::with_workers(3);
        fleet.add_leases(20, Some(0));
        fleet.add_leases(10, None);
        fleet.leases.iter_mut().for_each(|lease| lease.load = load);
        assert_eq!(run(&mut fleet, 5), 20);
        assert_eq!(fleet.counts(), [10, 10, 10]);
    }
}

#[test]
fn a_worker_over_its_cap_sheds_the_excess() {
    let mut fleet = holding(&[&[1.0; 10], &[1.0; 10]]);
    fleet.workers[0].max_leases = 4;
    assert_eq!(run(&mut fleet, 5), 6);
    assert_eq!(fleet.counts(), [4, 16]);
}

#[test]
fn leases_rest_after_a_move_unless_a_worker_joins_or_is_overloaded() {
    let just_moved = |loads: &[&[f64]]| {
        let mut fleet = holding(loads);
        fleet.leases.iter_mut().for_each(|lease| lease.held_ms = 0);
        fleet
    };
    let mut fleet = just_moved(&[&[1.0; 17], &[1.0; 13]]);
    assert_eq!(run(&mut fleet.clone(), 2), 0);
    assert_eq!(run(&mut fleet.clone(), 3), 2);

    fleet.add_worker();
    run(&mut fleet, 1);
    assert_eq!(fleet.counts(), [10, 10, 10]);
    assert_eq!(run(&mut just_moved(&[&[1.0; 16], &[1.0; 8]]), 1), 4);
}

#[test]
fn the_load_setting_ignores_worker_metrics() {
    let settings = Settings { metric: "load".into(), ..Settings::default() };
    let mut fleet = holding(&[&[3.0; 10], &[1.0; 12]]);
    fleet.workers[0].set_metric("cpu", 10.0).set_metric("load", 10.0);
    fleet.workers[1].set_metric("cpu", 90.0).set_metric("load", 90.0);
    for _ in 0..10 {
        fleet.step(plan, &settings);
        assert_eq!(fleet.loads(), [21.0, 21.0]);
    }
}

#[test]
fn loads_that_only_swing_move_little_and_a_lasting_excess_is_still_relieved() {
    let mut rng = Rng::with_seed(1);
    let mut fleet = holding(&[&[1.0; 20][..]; 5]);
    let mut play = |fleet: &mut Fleet, rounds, heavy: f64| -> usize {
        let round = |_| {
            let swings = [(); 5].map(|()| jitter(&mut rng, 0.2) * jitter(&mut rng, 0.2));
            for (index, lease) in fleet.leases.iter_mut().enumerate() {
                let usual = if index < 20 { heavy } else { 1.0 };
                lease.load = Some(usual * swings[lease.holder.unwrap() as usize]);
            }
            run(fleet, 1)
        };
        (0..rounds).map(round).sum()
    };
    play(&mut fleet, 10, 1.0);
    let moves_in_two_hours = play(&mut fleet, 240, 1.0);
    assert!(moves_in_two_hours <= 250, "{moves_in_two_hours}");

    play(&mut fleet, 30, 2.0);
    let heavy_on_one = fleet.leases[..20].iter().filter(|lease| lease.holder == Some(0)).count();
    assert!(heavy_on_one <= 14, "{heavy_on_one}");
}
