//! What `count-based` promises. `Fleet::step` checks every plan against caps, pins and the budget.

use count_based::{Policy, Settings, plan};
use fastrand::Rng;
use leasehold_policy::{Fleet, Planner};

/// Runs rounds until one makes no move, and returns how many held leases moved.
fn settle(fleet: &mut Fleet, settings: &Settings) -> usize {
    let mut moved = 0;
    for _ in 0..100 {
        let unheld = fleet.unheld().count();
        let moves = fleet.step(plan, settings).moves.len();
        if moves == 0 {
            return moved;
        }
        moved += moves - (unheld - fleet.unheld().count());
    }
    panic!("leases are still moving: {:?}", fleet.counts());
}

fn holding(counts: &[usize]) -> Fleet {
    let mut fleet = Fleet::with_workers(counts.len());
    for (worker, &count) in counts.iter().enumerate() {
        fleet.add_leases(count, Some(worker));
    }
    fleet
}

/// Tries every way to round the exact shares, in whole numbers.
fn fewest_moves(counts: &[usize], capacities: &[usize], total: usize) -> usize {
    let capacity: usize = capacities.iter().sum();
    let moves = |round_up: u32| {
        let quota = |worker: usize| match round_up >> worker & 1 {
            0 => total * capacities[worker] / capacity,
            _ => (total * capacities[worker]).div_ceil(capacity),
        };
        let workers = || 0..counts.len();
        let surplus = workers().map(|worker| counts[worker].saturating_sub(quota(worker)));
        (workers().map(quota).sum::<usize>() == total).then(|| surplus.sum())
    };
    (0..1 << counts.len()).filter_map(moves).min().unwrap()
}

#[test]
fn any_fleet_gets_within_one_of_its_shares_in_the_fewest_moves() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let (workers, largest, fullest) = (rng.usize(1..=7), rng.usize(1..=5), rng.usize(..60));
        let counts: Vec<_> = (0..workers).map(|_| rng.usize(..=fullest)).collect();
        let capacities: Vec<_> = (0..workers).map(|_| rng.usize(1..=largest)).collect();
        let mut fleet = holding(&counts);
        fleet.add_leases(rng.usize(..=fullest), None);
        fleet.budget = rng.u32(5..40);
        for (worker, &capacity) in fleet.workers.iter_mut().zip(&capacities) {
            worker.capacity = capacity as f64 * 0.1;
        }

        let moved = settle(&mut fleet, &Settings::default());

        let (total, capacity) = (fleet.leases.len(), capacities.iter().sum::<usize>());
        assert_eq!(fleet.unheld().count(), 0, "seed {seed}");
        assert_eq!(moved, fewest_moves(&counts, &capacities, total), "seed {seed}");
        for (count, own) in fleet.counts().into_iter().zip(capacities) {
            assert!((count * capacity).abs_diff(total * own) < capacity, "seed {seed}");
        }
    }
}

#[test]
fn every_lease_is_placed_where_there_is_room_whatever_the_fleet() {
    for seed in 0..1000 {
        let mut rng = Rng::with_seed(seed);
        let counts: Vec<_> = (0..rng.usize(..6)).map(|_| rng.usize(..12)).collect();
        let mut fleet = holding(&counts);
        for lease in &mut fleet.leases {
            lease.movable = rng.u8(..4) > 0;
        }
        for worker in &mut fleet.workers {
            worker.capacity = rng.choice([5e-324, 0.5, 1.0, 1.0, 3.0, f64::MAX]).unwrap();
            worker.max_leases = rng.choice([0, 3, 8, 15, u32::MAX]).unwrap();
            worker.age_ms = rng.u64(..5000);
            worker.set_label("version", rng.choice(["a", "b"]).unwrap());
        }
        let unheld = fleet.add_leases(rng.usize(..20), None).len();
        fleet.budget = rng.u32(..5);
        let room: usize = (fleet.workers.iter().zip(counts))
            .map(|(worker, count)| (worker.max_leases as usize).saturating_sub(count))
            .sum();

        let mut settings = Settings::default();
        settings.0.version_label.take_if(|_| rng.bool());
        fleet.step(plan, &settings);

        assert_eq!(fleet.unheld().count(), unheld.saturating_sub(room), "seed {seed}");
    }
}

/// Finished and waiting leases never reach a policy, so they cannot use up a cap.
#[test]
fn eight_runnable_leases_fill_four_workers_capped_at_two() {
    let mut fleet = Fleet::with_workers(4);
    fleet.add_leases(8, None);
    for worker in &mut fleet.workers {
        worker.max_leases = 2;
    }
    fleet.step(plan, &Settings::default());
    assert_eq!(fleet.counts(), [2, 2, 2, 2]);
}

#[test]
fn the_others_even_out_around_pins_and_caps() {
    let mut fleet = holding(&[20, 14, 0, 0]);
    for lease in &mut fleet.leases[..18] {
        lease.movable = false;
    }
    fleet.workers[1].max_leases = 2;
    let decision = fleet.step(plan, &Settings::default());
    assert_eq!(fleet.counts(), [18, 2, 7, 7]);
    assert_eq!(decision.reasons, ["holder is over its cap", "evens out counts"]);
}

#[test]
fn a_short_budget_goes_to_the_worst_gaps() {
    let mut fleet = holding(&[12, 20, 8, 0]);
    fleet.budget = 5;
    fleet.step(plan, &Settings::default());
    assert_eq!(fleet.counts(), [12, 15, 8, 5]);
}

fn ten_workers_of(version: &str) -> Fleet {
    let mut fleet = holding(&[10; 10]);
    for worker in &mut fleet.workers {
        worker.set_label("version", version);
    }
    fleet.advance(3_600_000);
    fleet
}

/// Replaces ten workers, `surge` at a time and new ones first. Returns all changes of holder.
fn roll(fleet: &mut Fleet, to: &str, surge: usize, leader_leaves_at: Option<usize>) -> usize {
    let mut changes = 0;
    let mut round =
        |fleet: &mut Fleet| changes += fleet.step(plan, &Settings::default()).moves.len();
    for first in (0..10).step_by(surge) {
        let batch = first..(first + surge).min(10);
        for _ in batch.clone() {
            fleet.add_worker().set_label("version", to);
            round(fleet);
        }
        for old in batch {
            fleet.remove_worker(0);
            if leader_leaves_at == Some(old) {
                fleet.workers.iter_mut().for_each(|worker| worker.age_ms = 0);
            }
            round(fleet);
        }
    }
    changes + settle(fleet, &Settings::default())
}

#[test]
fn a_roll_moves_each_lease_about_once() {
    for surge in 1..=10 {
        for leader_leaves_at in (0..10).map(Some).chain([None]) {
            let mut fleet = ten_workers_of("v9");
            let changes = roll(&mut fleet, "v10", surge, leader_leaves_at);
            assert!(changes <= 120, "{changes} moves: surge {surge}, {leader_leaves_at:?}");
            assert_eq!(fleet.counts(), [10; 10]);
        }
    }
}

#[test]
fn so_does_a_rollback() {
    assert_eq!(roll(&mut ten_workers_of("v10"), "v9", 1, None), 100);
}

#[test]
fn a_canary_is_not_swamped_and_gets_its_share_when_the_roll_stalls() {
    let mut fleet = ten_workers_of("v1");
    fleet.add_worker().set_label("version", "v2");
    for _ in 0..6 {
        fleet.remove_worker(0);
    }
    fleet.step(plan, &Settings::default());
    assert_eq!(fleet.counts(), [15, 15, 15, 15, 40]);

    fleet.advance(Settings::default().0.roll_timeout_ms);
    settle(&mut fleet, &Settings::default());
    assert_eq!(fleet.counts(), [20; 5]);
}

#[test]
fn settings_are_described_and_checked() {
    let defaults = Policy::describe().default_settings;
    assert_eq!(
        defaults,
        concat!(
            r#"{"prefer-label":null,"spread-label":null,"spread-over":null,"tolerance":0.2,"#,
            r#""version-label":"version","roll-timeout-ms":600000}"#
        )
    );
    assert_eq!(Policy::validate(defaults), Ok(()));
    assert!(Policy::validate(r#"{"version-label": ""}"#.into()).is_err());
}
