//! Workers of 0.1.0, as rows that state no release. `tests/upgrade` runs the real ones.

use leasehold::store::Kind;
use leasehold::{Error, LeaseFilter, Result};
use serde_json::{Value, json};

use super::{fleet, world_with};
use crate::policies::rig::assert_says;
use crate::simulation::world::World;
use crate::simulation::{D, by_hand};

/// Returns the id of `member-NUMBER`.
fn add_old_worker(world: &World, number: u64) -> String {
    by_hand::add_member(world, number, json!({ "release": null }))
}

fn require(world: &World, labels: &'static [&str]) -> Result<()> {
    world.operate(async move |admin| admin.set_requirements(labels).await)
}

fn format_of(world: &World, key: &str) -> Value {
    by_hand::get(world, Kind::Control, key)["format"].clone()
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let Err(Error::Conflict(message)) = outcome else { panic!("it was not refused") };
    assert_says(message, words);
}

#[test]
fn a_requirement_is_refused_with_the_names_of_the_old_workers() {
    let world = world_with(1);
    by_hand::add_member(&world, 1, json!({}));
    add_old_worker(&world, 2);
    assert_refused(require(&world, &["region"]), "a requirement, and it runs on member-2;");
    (3..=8).for_each(|number| drop(add_old_worker(&world, number)));
    assert_refused(require(&world, &["region"]), "member-5, member-6 and 2 more;");
    assert!(world.status().requirements.is_empty());
}

#[test]
fn an_old_claimant_and_old_workers_that_are_gone_stand_in_no_ones_way() {
    let world = world_with(1);
    let harmless = [json!({"role": "claimant"}), json!({"ended": true}), json!({"beat_at_ms": 1})];
    for (number, attributes) in (1..).zip(harmless) {
        by_hand::set(&world, Kind::Members, &add_old_worker(&world, number), attributes);
    }
    require(&world, &["region"]).unwrap();
}

#[test]
fn a_replay_and_a_request_for_a_run_are_refused_beside_an_old_worker() {
    let world = world_with(1);
    add_old_worker(&world, 7);
    let all = LeaseFilter::default();
    let plan = world.operate(async move |admin| admin.plan_replay(&all, "oldest").await);
    assert_refused(plan, "a replay's record as the leader, and it runs on member-7;");
    let run = world.operate(async |admin| admin.run_now("key-0").await);
    assert_refused(run, "a request for a run, and it runs on member-7;");
}

#[test]
fn old_workers_can_neither_start_nor_lead_for_as_long_as_a_label_is_required() {
    let (mut world, workers) = fleet::<2>(2);
    let formats = |world: &World| ["settings", "leader"].map(|key| format_of(world, key));
    assert_eq!(formats(&world), [json!(1), Value::Null]);
    require(&world, &["region"]).unwrap();
    world.operate(async |admin| admin.freeze().await).unwrap();
    let [leader, follower] = world.leader_first(workers);
    world.crash(leader);
    world.run_until("the other has all", D * 3, |world| world.keys_of(follower).len() == 2);
    assert_eq!(formats(&world), [2, 2]);
    require(&world, &[]).unwrap();
    assert_eq!(formats(&world), [json!(1), Value::Null]);
}

#[test]
fn an_old_worker_that_returns_under_a_requirement_is_named_and_the_requirement_can_be_lifted() {
    let world = world_with(1);
    let is_named = || world.status().concerns.iter().any(|it| it.summary.contains("on member-7;"));
    require(&world, &["region"]).unwrap();
    add_old_worker(&world, 7);
    world.run_for(D);
    assert!(is_named());
    require(&world, &[]).unwrap();
    assert!(!is_named());
}
