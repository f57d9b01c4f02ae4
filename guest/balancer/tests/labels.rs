//! Requirements, preferences and rolls, under both stock policies. `Fleet::apply` checks each plan.

use std::collections::BTreeMap;

use fastrand::Rng;
use leasehold_policy::{Decision, Fleet, Planner, Snapshot};

type Plan = fn(Snapshot) -> Result<Decision, String>;

const POLICIES: [Plan; 2] = [count_based::Policy::plan, utilization_aware::Policy::plan];
const PREFER: &str = r#"{"prefer-label": "zone"}"#;
const SPREAD: &str = r#"{"spread-label": "tenant"}"#;
const SPREAD_OVER_ZONES: &str = r#"{"spread-label": "tenant", "spread-over": "zone"}"#;

fn fleet_in(zones: &[&str], settings: &str) -> Fleet {
    let mut fleet = Fleet::with_workers(0);
    for zone in zones {
        fleet.add_worker().set_label("zone", zone);
    }
    fleet.settings = settings.into();
    fleet
}

/// Returns the number of moves.
fn round(fleet: &mut Fleet, plan: Plan) -> usize {
    fleet.step(|fleet, ()| plan(fleet.clone()), &()).moves.len()
}

/// Runs until twenty rounds in a row make no move, and returns the number of moves.
#[track_caller]
fn settle(fleet: &mut Fleet, plan: Plan) -> usize {
    let (mut moves, mut quiet) = (0, 0);
    for _ in 0..200 {
        let made = round(fleet, plan);
        (moves, quiet) = (moves + made, if made == 0 { quiet + 1 } else { 0 });
        if quiet == 20 {
            return moves;
        }
    }
    panic!("leases are still moving under {}: {:?}", fleet.settings, fleet.counts());
}

fn away_from_their_zone(fleet: &Fleet) -> usize {
    let is_away = |lease| {
        let held_in = fleet.workers[fleet.holder(lease).unwrap()].label("zone");
        fleet.lease_label(lease, "zone").is_some_and(|zone| Some(zone) != held_in)
    };
    fleet.leases.iter().filter(|lease| is_away(lease)).count()
}

/// The most leases of one tenant on one worker, or in one zone.
fn most_together(fleet: &Fleet, by_zone: bool) -> usize {
    let mut counts = BTreeMap::<_, usize>::new();
    for lease in &fleet.leases {
        let worker = &fleet.workers[fleet.holder(lease).unwrap()];
        let place = if by_zone { worker.label("zone").unwrap() } else { &worker.id };
        *counts.entry((fleet.lease_label(lease, "tenant"), place)).or_default() += 1;
    }
    counts.into_values().max().unwrap()
}

#[test]
fn leases_that_may_run_anywhere_fill_up_around_those_that_may_not() {
    for plan in POLICIES {
        let mut fleet = fleet_in(&["eu", "eu", "us", "us", "us"], "{}");
        fleet.require("zone");
        fleet.add_leases(20, None);
        fleet.add_labelled_leases(40, None, &[("zone", "eu")]);
        fleet.add_labelled_leases(10, None, &[("zone", "us")]);
        fleet.add_labelled_leases(500, None, &[("zone", "moon")]);
        assert_eq!(settle(&mut fleet, plan), 70);
        assert_eq!(fleet.counts(), [20, 20, 10, 10, 10]);

        fleet.add_worker().set_label("zone", "eu");
        fleet.add_worker().set_label("zone", "eu");
        assert_eq!(settle(&mut fleet, plan), 20);
        assert_eq!(fleet.counts(), [10; 7]);
    }
}

#[test]
fn a_worker_passes_on_what_others_can_run_to_take_what_they_cannot() {
    for plan in POLICIES {
        let mut fleet = fleet_in(&["eu", "eu", "us"], "{}");
        fleet.require("zone");
        fleet.add_labelled_leases(20, Some(0), &[("zone", "eu")]);
        fleet.add_leases(10, Some(1));
        settle(&mut fleet, plan);
        assert!(fleet.counts().iter().all(|count| count.abs_diff(10) <= 1), "{:?}", fleet.counts());
    }
}

#[test]
fn leases_go_to_their_zone_even_if_counts_are_even_already() {
    for plan in POLICIES {
        let mut fleet = fleet_in(&["a", "a", "b", "b"], PREFER);
        for worker in 0..4 {
            fleet.add_labelled_leases(10, Some(worker), &[("zone", "a")]);
            fleet.add_labelled_leases(10, Some(worker), &[("zone", "b")]);
        }
        assert!(settle(&mut fleet, plan) <= 48);
        assert_eq!((away_from_their_zone(&fleet), fleet.counts()), (0, vec![20; 4]));
    }
}

#[test]
fn a_preference_yields_to_balance_at_the_tolerance() {
    for plan in POLICIES {
        for (tolerance, holder) in [(0.2, None), (0.2, Some(0)), (0.2, Some(1)), (0.5, None)] {
            let settings = format!(r#"{{"prefer-label": "zone", "tolerance": {tolerance}}}"#);
            let mut fleet = fleet_in(&["a", "b"], &settings);
            fleet.add_labelled_leases(200, holder, &[("zone", "a")]);
            settle(&mut fleet, plan);
            let excess = fleet.counts()[0] as f64 / 100.0 - 1.0;
            assert!((tolerance - 0.051..=tolerance + 1e-9).contains(&excess), "{excess}");
        }
    }
}

#[test]
fn with_no_tolerance_preferences_are_met_by_swaps() {
    for plan in POLICIES {
        let mut fleet = fleet_in(&["a", "b"], r#"{"prefer-label": "zone", "tolerance": 0}"#);
        fleet.add_labelled_leases(10, Some(1), &[("zone", "a")]);
        fleet.add_labelled_leases(10, Some(0), &[("zone", "b")]);
        assert_eq!(settle(&mut fleet, plan), 20);
        assert_eq!(away_from_their_zone(&fleet), 0);
    }
}

#[test]
fn a_tenants_leases_are_spread_over_workers_or_zones() {
    for plan in POLICIES {
        for (settings, by_zone) in [(SPREAD, false), (SPREAD_OVER_ZONES, true)] {
            for is_cold in [true, false] {
                let mut fleet = fleet_in(&["a", "a", "b", "b", "c", "c"], settings);
                for tenant in 0..24 {
                    let holder = (!is_cold).then_some(tenant % 6);
                    fleet.add_labelled_leases(3, holder, &[("tenant", &tenant.to_string())]);
                }
                let moves = settle(&mut fleet, plan);
                assert_eq!(most_together(&fleet, by_zone), 1, "{settings}");
                assert!(moves <= 72, "{moves} moves under {settings}");
                assert!(fleet.counts().iter().all(|count| (11..=13).contains(count)));
            }
        }
    }
}

#[test]
fn a_joiner_gets_its_share_without_breaking_a_preference() {
    for plan in POLICIES {
        let mut fleet = fleet_in(&["a", "a", "b", "b", "b"], PREFER);
        fleet.add_labelled_leases(60, None, &[("zone", "a")]);
        fleet.add_labelled_leases(60, None, &[("zone", "b")]);
        settle(&mut fleet, plan);
        fleet.add_worker().set_label("zone", "a");
        settle(&mut fleet, plan);
        assert_eq!((away_from_their_zone(&fleet), fleet.counts()), (0, vec![20; 6]));
    }
}

#[test]
fn a_roll_moves_each_lease_once_whatever_the_rules() {
    for plan in POLICIES {
        for (settings, is_required) in [("{}", false), ("{}", true), (PREFER, false)] {
            let zones = ["a", "b", "a", "b", "a", "b"];
            let mut fleet = fleet_in(&zones, settings);
            if is_required {
                fleet.require("zone");
            }
            for (worker, zone) in zones.iter().enumerate() {
                fleet.workers[worker].set_label("version", "f3a9");
                fleet.add_labelled_leases(10, Some(worker), &[("zone", zone)]);
            }
            fleet.advance(3_600_000);
            let mut moves = 0;
            for zone in zones {
                fleet.add_worker().set_label("zone", zone).set_label("version", "07c1");
                moves += round(&mut fleet, plan);
                fleet.remove_worker(0);
                moves += round(&mut fleet, plan);
            }
            assert_eq!(moves + settle(&mut fleet, plan), 60, "{settings}");
            assert_eq!(fleet.counts(), [10; 6]);
        }
    }
}

#[test]
fn any_fleet_comes_to_rest_with_every_lease_placed_that_can_be() {
    let both = r#"{"prefer-label": "zone", "spread-label": "tenant", "tolerance": 0.1}"#;
    for seed in 0..300 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let settings = rng.choice(["{}", PREFER, SPREAD, SPREAD_OVER_ZONES, both]).unwrap();
        let mut fleet = fleet_in(&[], settings);
        let labels = |rng: &mut Rng| {
            let all = ["zone", "gpu", "disk", "tenant"]
                .map(|name| (name, ["x", "y", "z"][rng.usize(..3)]));
            Vec::from_iter(all.into_iter().filter(|_| rng.u8(..3) > 0))
        };
        ["gpu", "disk"].into_iter().filter(|_| rng.bool()).for_each(|name| fleet.require(name));
        for _ in 0..rng.usize(1..8) {
            let worker = fleet.add_worker();
            worker.capacity = rng.choice([1.0, 1.0, 0.5, 3.0]).unwrap();
            labels(&mut rng)
                .into_iter()
                .for_each(|(name, value)| _ = worker.set_label(name, value));
        }
        for _ in 0..rng.usize(..60) {
            let (holder, labels) = (rng.usize(..fleet.workers.len()), labels(&mut rng));
            let mut lease = fleet.add_labelled_leases(1, None, &labels)[0].clone();
            lease.load = Some(rng.f64().powi(3));
            if rng.bool() && fleet.may_run(&lease, &fleet.workers[holder]) {
                (lease.holder, lease.movable) = (Some(holder as u32), rng.u8(..8) > 0);
            }
            *fleet.leases.last_mut().unwrap() = lease;
        }
        for plan in POLICIES {
            let mut fleet = fleet.clone();
            settle(&mut fleet, plan);
            for lease in fleet.unheld().map(|lease| &fleet.leases[lease]) {
                assert!(!fleet.workers.iter().any(|it| fleet.may_run(lease, it)), "seed {seed}");
            }
        }
    }
}

#[test]
fn a_bad_rule_is_refused_with_its_setting() {
    for validate in [count_based::Policy::validate, utilization_aware::Policy::validate] {
        for (name, value) in [
            ("prefer-label", r#""""#),
            ("prefer-label", r#"["zone"]"#),
            ("spread-label", r#"" zone""#),
            ("spread-over", r#""zone""#),
            ("tolerance", "20"),
            ("tolerance", r#""20%""#),
        ] {
            let error = validate(format!(r#"{{"{name}": {value}}}"#)).unwrap_err();
            assert!(error.starts_with(&format!("`{name}`")), "{error}");
        }
    }
}
