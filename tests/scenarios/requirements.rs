//! Required labels: nothing puts a lease on a worker that lacks them.

use std::time::Duration;

use leasehold::info::{AffectedLease, EventKind, Health, LeaseState};
use leasehold::store::Kind;
use leasehold::{Admin, NewLease, Topic};
use serde_json::json;

use super::unled::{Unled, idle};
use super::world_with;
use crate::policies::rig::assert_says;
use crate::simulation::network::{Fate, Verb};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::services::{Preparing, Service};
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D, by_hand};
use crate::support::component::{policy_that, provocation};

/// Sends every lease that is not there yet to each worker in turn, a worker a call.
const SCATTER: &str = "
    (block $done (loop $next
      (br_if $done (i32.ge_u (local.get $i) (i32.load offset=12 (local.get $fleet))))
      (call $add_move (local.get $i)
        (i32.rem_u (i32.load offset=48 (local.get $fleet)) (i32.load offset=4 (local.get $fleet))))
      (local.set $i (i32.add (local.get $i) (i32.const 1)))
      (br $next)))";

/// The name of a key or a worker starts with its region.
fn region_of(name: &str) -> &str {
    name.split('-').next().unwrap()
}

fn add(world: &World, keys: &[&str]) {
    for &key in keys {
        let lease = NewLease::new(key).label("region", region_of(key));
        world.operate(async |admin| admin.add_lease(lease).await).unwrap();
    }
}

fn start(world: &mut World, name: &'static str) -> ProcessId {
    world.start_with(name, move |builder| builder.label("region", region_of(name)), Work::steadily)
}

fn require(world: &World) {
    world.operate(async |admin| admin.set_requirements(["region"]).await).unwrap();
}

fn activate(world: &World, misdeed: &str) {
    let component = policy_that(misdeed);
    let activate = async |admin: Admin| {
        admin.upload_policy("hostile", component).await?;
        admin.activate_policy("hostile", Some(provocation())).await
    };
    world.operate(activate).unwrap();
}

/// At rest, with `eu-a` and `eu-b` on `eu-1`, and `us-1` idle.
fn two_regions() -> (World, [ProcessId; 2]) {
    let mut world = world_with(0);
    require(&world);
    add(&world, &["eu-a", "eu-b"]);
    let workers = ["eu-1", "us-1"].map(|name| start(&mut world, name));
    world.settle(2);
    (world, workers)
}

/// A worker would refuse such a lease, so the leader's mistakes show only in its history.
#[track_caller]
fn assert_none_was_sent_abroad(world: &World) {
    world.run_for(D * 2);
    let events = world.operate(async |admin| admin.history(&Topic::Everything, 1_000, None).await);
    let moves = events.unwrap().items.into_iter().filter(|event| event.kind == EventKind::Moved);
    let moves = Vec::from_iter(moves.flat_map(|event| event.items));
    assert!(!moves.is_empty());
    for step in moves {
        let is_home =
            step.new.as_deref().is_none_or(|to| region_of(to) == region_of(&step.subject));
        assert!(is_home, "{step:?}");
    }
}

#[test]
fn a_lease_with_no_worker_of_its_region_waits_says_why_and_runs_once_there_is_one() {
    let (mut world, _) = two_regions();
    add(&world, &["asia-a"]);
    world.run_for(D * 2);
    assert_eq!(world.why("asia-a"), "it requires region=asia, and no running worker has that");
    assert_eq!(world.status().health, Health::Bad);

    let worker = start(&mut world, "asia-1");
    world.settle(3);
    assert_eq!(world.keys_of(worker), ["asia-a"]);
    assert_none_was_sent_abroad(&world);
}

#[test]
fn setting_a_requirement_does_what_its_preview_said_also_during_a_freeze() {
    let mut world = world_with(1);
    add(&world, &["asia-a", "eu-a", "us-a"]);
    let us = start(&mut world, "us-1");
    world.settle(4);
    world.operate(async |admin| admin.freeze().await).unwrap();
    let eu = start(&mut world, "eu-1");
    world.settle(4);

    let effect =
        world.operate(async |admin| admin.preview_requirements(["region", "regoin"]).await);
    let effect = effect.unwrap();
    let keys =
        |leases: &[AffectedLease]| Vec::from_iter(leases.iter().map(|it| it.key.to_string()));
    assert_eq!([keys(&effect.moved), keys(&effect.stranded)], [["eu-a"], ["asia-a"]]);
    assert_eq!(effect.warnings, [r#"No lease that can run has the label "regoin""#]);
    world.run_for(D);
    assert_eq!(world.keys_of(us).len(), 4);

    require(&world);
    world.run_for(BEAT * 5);
    assert_eq!(world.keys_of(eu), ["eu-a"]);
    assert_eq!(world.keys_of(us), ["key-0", "us-a"]);
}

#[test]
fn neither_a_hostile_policy_nor_the_fallback_sends_a_lease_abroad() {
    let (mut world, [_, us]) = two_regions();
    add(&world, &["eu-c", "eu-d"]);
    activate(&world, SCATTER);
    let is_dropped = |world: &World| {
        world.run_for(D);
        world
            .status()
            .policy
            .dropped
            .contains_key("the worker lacks a label that the lease requires")
    };
    assert!((0..60).any(|_| is_dropped(&world)));

    activate(&world, "unreachable");
    let other = start(&mut world, "eu-2");
    world.run_until("the fallback evens out the region", D * 3, |it| it.keys_of(other).len() == 2);
    assert!(world.keys_of(us).is_empty());
    assert_none_was_sent_abroad(&world);
}

#[test]
fn neither_a_pin_nor_a_move_sends_a_lease_abroad() {
    let (mut world, [eu, _]) = two_regions();
    let refusals = world.operate(async |admin| {
        [admin.pin("eu-a", "us-1").await, admin.move_lease("eu-a", "us-1").await]
    });
    for refusal in refusals {
        assert_says(refusal.unwrap_err(), "requires region=eu, and us-1 lacks that");
    }

    // Orders can be older than the requirement, or than the worker.
    let after = world.holder("eu-a").unwrap().1;
    let request = json!({ "to": by_hand::member_named(&world, "us-1"), "after": after });
    by_hand::set(&world, Kind::Leases, "eu-a", json!({ "move_request": request }));
    by_hand::note_change(&world, "eu-a");
    world.operate(async |admin| admin.pin("eu-b", "us-2").await).unwrap();
    start(&mut world, "us-2");
    assert_none_was_sent_abroad(&world);
    assert_eq!(world.keys_of(eu), ["eu-a"]);
    assert_says(world.why("eu-b"), "it is pinned to us-2, which lacks that");
}

#[test]
fn a_lease_stays_on_a_drained_worker_and_waits_after_it_leaves_if_no_other_may_run_it() {
    let (world, [eu, us]) = two_regions();
    world.operate(async |admin| admin.drain("eu-1").await).unwrap();
    world.run_for(D);
    assert_eq!(world.keys_of(eu).len(), 2);
    let waited = world.operate(async |admin| admin.await_drained("eu-1", BEAT).await);
    assert_says(waited.unwrap_err(), "requires region=eu, and no worker in service has that");

    world.leave(eu);
    assert_none_was_sent_abroad(&world);
    assert!(world.keys_of(us).is_empty());
}

#[test]
fn a_failing_lease_is_not_tried_abroad_and_a_worker_is_not_probed_from_there() {
    let (mut world, [eu, _]) = two_regions();
    world.checker.facts().faults.poisoned_keys.insert("eu-a".into(), Duration::ZERO);
    assert_none_was_sent_abroad(&world);

    world.checker.facts().faults.poisoned_keys.clear();
    add(&world, &["us-a", "us-b"]);
    start(&mut world, "eu-2");
    world.checker.facts().faults.broken_workers.insert(eu, Duration::ZERO);
    world.run_for(D * 150);
    assert_none_was_sent_abroad(&world);
}

#[test]
fn leases_that_wait_for_a_slow_worker_are_not_handed_to_an_idle_one_abroad() {
    let (world, [eu, _]) = two_regions();
    world.on_call(move |call| {
        let is_poll = call.by == eu && call.verb == Verb::GetMany && call.kind == Kind::Leases;
        (is_poll && call.keys.iter().all(|key| key.starts_with("eu-new"))).then_some(Fate::fails())
    });
    add(&world, &["eu-new-1"]);
    world.run_for(D / 2);
    add(&world, &["eu-new-2", "eu-new-3", "eu-new-4"]);
    world.run_for(D * 2);
    assert_none_was_sent_abroad(&world);
}

#[test]
fn a_full_worker_gives_up_a_lease_that_can_run_anywhere_for_one_that_cannot() {
    let mut world = world_with(4);
    require(&world);
    let eu = world.start_with("eu-1", |it| it.label("region", "eu").max_leases(2), Work::steadily);
    start(&mut world, "us-1");
    world.settle(4);
    add(&world, &["eu-a", "eu-b", "eu-c"]);
    world.settle(6);
    assert!(world.keys_of(eu).iter().all(|key| key.starts_with("eu-")));
    let waiting = ["eu-a", "eu-b", "eu-c"].into_iter().find(|key| world.holder(key).is_none());
    assert_says(world.why(waiting.unwrap()), "every worker that has that is full");
}

#[test]
fn a_lease_in_the_wrong_region_does_not_run_on_during_a_warm_up() {
    let mut world = world_with(0);
    world.service = Some(Service::new(&world, || Preparing::Takes(D * 2)));
    add(&world, &["eu-a"]);
    start(&mut world, "us-1");
    world.settle(1);
    let eu = start(&mut world, "eu-1");
    world.settle(1);
    require(&world);
    world.run_until("it moves", BEAT * 5, |world| world.keys_of(eu) == ["eu-a"]);
}

/// A worker in `us`, whose assignments come from a leader that knows nothing of the requirement.
fn under_a_stale_leader() -> Unled {
    let unled = Unled::with(1, |builder| builder.label("region", "us"), idle);
    add(&unled.world, &["eu-a", "us-a"]);
    require(&unled.world);
    unled
}

#[test]
fn a_worker_refuses_what_a_stale_leader_assigns_from_abroad() {
    let unled = under_a_stale_leader();
    unled.assign(&["eu-a", "key-0", "us-a"]);
    unled.world.run_for(D);
    assert_eq!(unled.takes(), ["key-0", "us-a"]);

    unled.world.operate(async |admin| admin.set_requirements([""; 0]).await).unwrap();
    unled.await_holding("eu-a", BEAT * 2);
    require(&unled.world);
    assert_eq!(unled.world.lease("eu-a").state, LeaseState::Moving);
}

#[test]
fn a_worker_that_cannot_read_the_requirements_takes_only_what_none_could_forbid() {
    let unled = under_a_stale_leader();
    by_hand::set(&unled.world, Kind::Control, "settings", json!({ "requirements": 7 }));
    unled.assign(&["eu-a", "key-0", "us-a"]);
    unled.world.run_for(D);
    assert_eq!(unled.held(), ["key-0", "us-a"]);

    let other_damage = json!({ "requirements": [], "frozen": "perhaps" });
    by_hand::set(&unled.world, Kind::Control, "settings", other_damage);
    unled.await_holding("eu-a", BEAT * 2);
}

#[test]
fn a_worker_frees_a_row_from_abroad_that_names_it_and_runs_no_handler() {
    let unled = under_a_stale_leader();
    unled.edit("eu-a", json!({ "holder": unled.member() }));
    unled.assign(&["eu-a"]);
    assert!(unled.world.run_while(D, |world| world.holder("eu-a").is_none()));
    assert!(unled.row("eu-a")["holder"].is_null());
}

#[test]
fn a_take_that_is_repeated_after_a_change_of_labels_runs_no_handler() {
    let unled = under_a_stale_leader();
    let world = &unled.world;
    let mut is_first = true;
    world.on_call(move |call| {
        let is_take = call.kind == Kind::Leases && call.change.touches("token");
        (is_take && std::mem::take(&mut is_first)).then(|| Fate::lands_late(Duration::ZERO))
    });
    by_hand::assign(world, &unled.member(), &["us-a"]);
    world.run_until("its take lands", D, |_| !unled.row("us-a")["holder"].is_null());
    let version = unled.row("us-a")["version"].as_u64().unwrap() + 1;
    unled.edit("us-a", json!({ "labels": { "region": "eu" }, "edits": 99, "version": version }));
    assert!(world.run_while(D, |world| world.holder("us-a").is_none()));
    assert!(unled.row("us-a")["holder"].is_null());
}

#[test]
fn a_worker_does_not_warm_up_for_a_lease_from_abroad() {
    let mut world = world_with(0);
    let service = Service::new(&world, || Preparing::Takes(BEAT));
    world.service = Some(service.clone());
    by_hand::set(&world, Kind::Control, "leader", json!({ "format": 1_000 }));
    add(&world, &["eu-a", "us-a"]);
    require(&world);
    let giver = by_hand::add_member(&world, 7, json!({}));
    for key in ["eu-a", "us-a"] {
        by_hand::set(&world, Kind::Leases, key, json!({ "holder": giver }));
    }
    start(&mut world, "us-1");
    world.run_for(BEAT);
    by_hand::assign(&world, &by_hand::member_named(&world, "us-1"), &["eu-a", "us-a"]);
    world.run_for(D);
    assert_eq!(service.seen().warm_ups.len(), 1);
}
