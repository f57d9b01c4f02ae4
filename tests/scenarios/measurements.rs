//! What workers measure, and when the leader and its policy learn of it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::info::Preview;
use leasehold::store::Kind;

use super::{fleet, world_with};
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D, by_hand};

/// A worker whose leases each record this load a second.
fn start_loaded(world: &mut World, name: &str) -> Arc<AtomicU32> {
    let load = Arc::new(AtomicU32::new(100));
    let shared = Arc::clone(&load);
    let handler = move |work: Work| {
        let load = Arc::clone(&shared);
        async move {
            while work.goes_on_for(BEAT).await {
                work.lease.record_load(load.load(Ordering::Relaxed).into());
            }
            Ok(())
        }
    };
    world.start_with(name, |builder| builder, handler);
    load
}

#[test]
fn a_policy_sees_backlogs_failures_and_the_metrics_that_handlers_name() {
    let mut world = world_with(3);
    world.checker.facts().faults.poisoned_keys.insert("key-2".into(), Duration::ZERO);
    let handler = |work: Work| {
        if work.lease.key().as_str() == "key-0" {
            work.lease.report_backlog(7);
            work.lease.set_metric("memory", 512.0).unwrap();
            assert!(work.lease.set_metric("failures", 1.0).is_err());
            assert!(work.lease.set_metric("memory", f64::NAN).is_err());
        }
        work.steadily()
    };
    let worker = world.start_with("worker", |builder| builder, handler);
    world.run_for(D * 2);
    let seen = || world.operate(async |admin| admin.snapshot().await).unwrap();
    let metrics = |pairs: &[(&str, f64)]| {
        BTreeMap::from_iter(pairs.iter().map(|&(name, it)| (name.to_owned(), it)))
    };

    let snapshot = seen();
    assert_eq!(snapshot.lease_duration_ms, Some(10_000));
    assert_eq!(
        snapshot.leases[0].metrics,
        metrics(&[("backlog", 7.0), ("failures", 0.0), ("memory", 512.0)])
    );
    assert_eq!(snapshot.leases[1].metrics, metrics(&[("failures", 0.0)]));
    assert!(snapshot.leases[2].metrics["failures"] > 0.0);

    world.checker.facts().faults.poisoned_keys.clear();
    world.run_for(D * 12);
    world.coordinator(worker).lease("key-0").unwrap().set_metric("memory", 900.0).unwrap();
    world.run_for(D * 4);
    assert_eq!(seen().leases[0].metrics["memory"], 900.0);
}

#[test]
fn a_sharp_change_of_load_is_reported_early_and_costs_no_more_in_the_long_run() {
    let mut world = world_with(1);
    let load = start_loaded(&mut world, "worker");
    world.run_for(D * 12);
    load.store(400, Ordering::Relaxed);
    world.run_for(D * 2);
    // The one regular report in that time would have shown about 200.
    assert!(world.lease("key-0").load.unwrap() > 250.0, "{:?}", world.lease("key-0").load);

    let member = by_hand::member_named(&world, "worker");
    let mut reports = Vec::from_iter((0..90).map(|step| {
        load.store([10, 10, 1_000, 1_000][step % 4], Ordering::Relaxed);
        world.run_for(D);
        by_hand::get(&world, Kind::Members, &member)["report"].clone()
    }));
    reports.dedup();
    assert!((28..=33).contains(&reports.len()), "{} reports", reports.len());
}

#[test]
fn a_sharp_change_of_a_backlog_shows_soon_and_costs_no_more_in_the_long_run() {
    let (world, [worker]) = fleet(2);
    let report =
        |key, backlog| world.coordinator(worker).lease(key).unwrap().report_backlog(backlog);
    let total = || world.status().backlog.map(|it| it.total);
    assert_eq!(total(), None);
    report("key-0", 5);
    report("key-1", 5);
    world.run_until("it shows", D * 4, |_| total() == Some(10));
    report("key-0", 987_654);
    world.run_for(BEAT * 4);
    assert_eq!((total(), world.lease("key-0").backlog), (Some(987_659), Some(987_654)));
    report("key-1", 0);
    world.run_until("a small one is seen to be gone", D * 7, |_| total() == Some(987_654));

    let member = by_hand::member_named(&world, "worker-0");
    let mut reports = Vec::from_iter((0..90).map(|step| {
        report("key-0", [1_000_000, 0][step % 2]);
        world.run_for(D);
        by_hand::get(&world, Kind::Members, &member)["report"].clone()
    }));
    reports.dedup();
    assert!((25..=33).contains(&reports.len()), "{} reports", reports.len());
}

#[test]
fn a_shadows_plan_follows_the_fleet_although_its_moves_stay_the_same() {
    let mut world = world_with(2);
    let [load, _] = ["a", "b"].map(|name| start_loaded(&mut world, name));
    world.operate(async |admin| admin.shadow_policy("count-based", None).await).unwrap();
    let latest = |world: &World| -> Preview {
        world.run_for(D * 12);
        world.status().policy.shadow.unwrap().plans.remove(0)
    };
    let first = latest(&world);

    load.store(900, Ordering::Relaxed);
    world.start("newcomer");
    let second = latest(&world);

    assert_eq!((first.moves.len(), second.moves.len()), (0, 0));
    assert!(first.before.load_ratio < Some(1.1) && second.before.load_ratio > Some(2.5));
    assert_eq!(second.before.workers.len(), 3);
    assert!(second.at_ms > first.at_ms);
}

#[test]
fn a_preview_points_out_a_metric_or_a_label_that_no_one_has() {
    let (world, [worker, _]) = fleet(4);
    world.coordinator(worker).set_metric("queue", 3.0).unwrap();
    world.run_for(D * 4);
    let settings = serde_json::json!({ "metric": "qeue", "prefer-label": "zone" });
    let preview =
        world.operate(async |it| it.preview_policy("utilization-aware", Some(settings)).await);
    let Preview { warnings, evens_out, .. } = preview.unwrap();
    assert_eq!(evens_out.as_deref(), Some("load"));
    assert!(
        warnings[0].starts_with(r#"No worker reports the metric "qeue"; they report"#),
        "{warnings:?}"
    );
    assert!(warnings[0].ends_with("queue"), "{warnings:?}");
    assert_eq!(warnings[1..], [r#"No lease has the label "zone", which `prefer-label` names"#]);
}

/// As in the benchmark: each minute, half a share of leases on another worker carry four times the load.
#[test]
fn load_that_shifts_each_minute_is_evened_out_at_the_defaults() {
    for phase in 0..3 {
        let mut world = world_with(120);
        let hot = Arc::new(Mutex::new(BTreeSet::<String>::new()));
        let load_of = {
            let hot = Arc::clone(&hot);
            move |key: &str| if hot.lock().unwrap().contains(key) { 4.0 } else { 1.0 }
        };
        let workers = ["a", "b", "c"].map(|name| {
            let load_of = load_of.clone();
            let handler = move |work: Work| {
                let load_of = load_of.clone();
                async move {
                    work.lease.record_load(load_of(work.lease.key()));
                    while work.goes_on_for(BEAT * 3).await {
                        work.lease.record_load(load_of(work.lease.key()));
                    }
                    Ok(())
                }
            };
            world.start_with(name, |builder| builder, handler)
        });
        world.run_for(D * 2 + BEAT * phase);
        world
            .operate(async |admin| admin.activate_policy("utilization-aware", None).await)
            .unwrap();

        let mut ratios = Vec::new();
        for worker in workers.iter().cycle().take(2 + 2 * phase as usize) {
            *hot.lock().unwrap() = world.keys_of(*worker).into_iter().take(20).collect();
            for _ in 0..60 {
                let load = |worker| world.keys_of(worker).iter().map(|key| load_of(key)).sum();
                ratios.push(workers.map(load).into_iter().fold(0.0, f64::max) / 60.0);
                world.run_for(BEAT);
            }
        }
        let mean = ratios.iter().sum::<f64>() / ratios.len() as f64;
        assert!(mean <= 1.25, "{mean} in phase {phase}");
    }
}
