//! What leaders, standbys and other workers do with what their mirrors show.

use leasehold::info::PolicyState;
use leasehold::store::Kind;
use serde_json::json;

use super::unled::idle;
use super::{fleet, world_with};
use crate::simulation::by_hand::{self, id};
use crate::simulation::network::Verb;
use crate::simulation::tap::Tap;
use crate::simulation::{BEAT, D};
use crate::support::component::{policy_that, provocation};

#[test]
fn a_worker_that_is_no_standby_watches_only_the_present_leader_and_succeeds_it() {
    let mut world = world_with(0);
    let leaders =
        [1, 2].map(|it| by_hand::add_member(&world, it, json!({ "duration_ms": 25_000 })));
    let row = json!({ "incarnation": id(1), "version": 1, "edits": 0, "holder": leaders[0] });
    by_hand::set(&world, Kind::Control, "leader", row);
    let (worker, tap) = Tap::start_worker(&mut world, |it| it, idle);
    world.run_for(D / 2);

    by_hand::set(&world, Kind::Control, "leader", json!({ "holder": leaders[1] }));
    world.run_until("it leads", D * 4, |world| world.leader() == Some(worker));

    assert_eq!(leaders.map(|it| tap.times(Verb::Write, Kind::Members, &it).len()), [0, 1]);
}

#[test]
fn a_standby_succeeds_a_dead_leader_whose_row_is_missing() {
    let (mut world, [_, _]) = fleet(2);
    let leader = world.leader().unwrap();

    world.crash(leader);
    world.erase_row(Kind::Members, &by_hand::member_named(&world, &world.workers[&leader].name));

    world.run_until("another leads", D + BEAT * 3, |world| world.leader() != Some(leader));
}

#[test]
fn a_leader_replaces_a_damaged_row_of_leadership() {
    let mut world = world_with(1);
    by_hand::set(&world, Kind::Control, "leader", json!({ "version": "nonsense" }));

    world.start("worker");

    world.run_until("the lease runs", D / 2, |world| world.holder("key-0").is_some());
}

#[test]
fn a_leader_rewrites_a_missing_assignment_once_and_does_not_read_it_back() {
    let mut world = world_with(0);
    let missing = by_hand::add_member(&world, 1, json!({ "assignment": "ab".repeat(32) }));
    let never_assigned = by_hand::add_member(&world, 2, json!({}));
    let (_, tap) = Tap::start_worker(&mut world, |it| it, idle);

    world.run_for(D / 2);

    let rows = [missing, never_assigned].map(|id| by_hand::get(&world, Kind::Members, &id));
    assert_eq!(rows.each_ref().map(|row| &row["assignment_version"]), [1, 0]);
    assert_eq!(tap.times(Verb::Get, Kind::Blobs, rows[0]["assignment"].as_str().unwrap()).len(), 0);
}

#[test]
fn a_leader_at_rest_acts_on_new_settings_at_its_next_round() {
    let mut world = world_with(2);
    world.start_with("first", |it| it, idle);
    world.run_for(BEAT * 3);
    world.operate(async |admin| admin.freeze().await).unwrap();
    let joiner = world.start_with("joiner", |it| it, idle);
    world.run_for(D * 3 / 2);
    assert!(world.keys_of(joiner).is_empty());

    world.operate(async |admin| admin.thaw().await).unwrap();

    world.run_until("a lease has moved", D / 2, |world| world.keys_of(joiner).len() == 1);
}

/// Fails if the first metric of the first worker is over 20 s old.
const FAIL_ON_AN_OLD_METRIC: &str = "
    (local.set $at (i32.load offset=36 (i32.load (local.get $fleet))))
    (if (i64.gt_u (i64.load offset=16 (local.get $at)) (i64.const 20000)) (then unreachable))";

#[test]
fn a_policy_sees_a_metric_age_from_when_the_leader_first_read_its_report() {
    let mut world = world_with(0);
    world
        .operate(async |admin| {
            admin.upload_policy("wary", policy_that(FAIL_ON_AN_OLD_METRIC)).await?;
            admin.activate_policy("wary", Some(provocation())).await
        })
        .unwrap();
    let member = by_hand::add_member(&world, 1, json!({}));
    world.start("leader");

    for cpu in 0..4 {
        by_hand::set_report(&world, &member, json!({ "metrics": { "cpu": cpu } }));
        world.run_for(D);
    }
    assert_eq!(world.status().policy.state, PolicyState::Healthy);

    world.run_for(D * 5);
    assert_eq!(world.status().policy.state, PolicyState::SetAside);
}
