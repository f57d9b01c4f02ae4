//! The record of failures in a lease's row.

use std::time::Duration;

use serde_json::{Value, json};

use super::store_calls::*;
use super::world_with;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

const HOUR: Duration = Duration::from_secs(3600);

/// `key-0` has failed five times.
fn world_with_record(workers: &[String], longest_run: Duration) -> World {
    let (world, longest_run_ms) = (world_with(1), longest_run.as_secs() * 1000);
    let record = json!({
        "count": 5, "error": "old", "workers": workers, "member": NOBODY,
        "longest_run_ms": longest_run_ms,
    });
    overwrite(&world, &json!({"failure": record}));
    world
}

/// Starts a worker whose handler fails after `run`, and returns the record that this leaves.
fn record_after(world: &mut World, duration: Duration, run: Duration) -> Value {
    let handler = move |work: Work| async move {
        work.sleep(run).await;
        Err("x".repeat(400).into())
    };
    world.start_with("worker", move |it| it.lease_duration(duration), handler);
    await_holder(world, duration * 4);
    world.run_for(run + MOMENT);
    lease_row(world)["failure"].clone()
}

#[test]
fn a_failure_adds_to_the_record_which_keeps_the_longest_run_and_the_last_16_workers() {
    let others: Vec<_> = (0..16).map(|number| format!("other-{number}")).collect();
    let with_worker = |names: &[String]| [names, &["worker".to_owned()]].concat();
    let tried_before = [&with_worker(&[]), &others[..1]].concat();
    for (earlier, run, workers, longest_run_ms) in [
        (&others, D, with_worker(&others[1..]), 20_000),
        (&others, BEAT, with_worker(&others[1..]), 1_000),
        (&tried_before, D * 4, with_worker(&others[..1]), 40_000),
    ] {
        let mut world = world_with_record(earlier, D * 2);

        let record = record_after(&mut world, D, run);

        let expected = json!({
            "count": 6, "error": "x".repeat(300), "workers": workers,
            "member": only_member(&world), "longest_run_ms": longest_run_ms,
        });
        assert_eq!(record, expected);
    }
}

#[test]
fn a_failure_after_a_recovery_by_running_on_starts_a_new_count_and_shows_how_slow_it_is() {
    let record = record_after(&mut world_with_record(&[], D), D, D * 8);

    assert_eq!([&record["count"], &record["longest_run_ms"]], [1, 80_000]);
}

#[test]
fn a_first_failure_after_a_long_run_does_not_make_recovery_as_long() {
    let record = record_after(&mut world_with(1), D, D * 8);

    assert_eq!([&record["count"], &record["longest_run_ms"]], [1, 30_000]);
}

#[test]
fn a_record_is_cleared_after_twice_its_longest_run_and_a_duration_or_after_an_hour() {
    for (duration, longest_run, probation) in [(D, D, D * 3), (HOUR, HOUR, HOUR)] {
        let mut world = world_with_record(&[], longest_run);
        world.start_with("worker", move |it| it.lease_duration(duration), idle);
        await_holder(&world, duration * 4);

        world.run_for(probation - MOMENT);
        assert_eq!(lease_row(&world)["failure"]["count"], 5);
        world.run_for(MOMENT * 2);
        assert_eq!(lease_row(&world)["failure"], Value::Null);
    }
}

#[test]
fn a_record_stays_with_a_lease_that_is_handed_over() {
    let mut world = world_with_record(&[], D);
    let worker = world.start_with("worker", |it| it, idle);
    await_holder(&world, D);

    world.leave(worker);
    world.run_until("it lets go", D, |world| lease_row(world)["holder"].is_null());

    assert_eq!(lease_row(&world)["failure"]["count"], 5);
}

#[test]
fn a_key_that_is_added_again_is_not_blamed_for_its_old_handlers_failure() {
    let handler = async |work: Work| {
        work.sleep(BEAT * 2 + MOMENT * 3).await;
        Err("old".into())
    };
    let (world, _) = lone_holder(|it| it, handler);

    world
        .operate(async |admin| {
            admin.remove_keys(["key-0"]).await.and(admin.add_keys(["key-0"]).await)
        })
        .unwrap();
    world.run_until("it lets go", BEAT, |world| lease_row(world)["holder"].is_null());

    assert_eq!(lease_row(&world)["failure"], Value::Null);
}
