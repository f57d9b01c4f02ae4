//! What the leader deletes, what it keeps, and when.

use std::time::Duration;

use leasehold::store::Kind;
use serde_json::{Value, json};

use super::unled::idle;
use super::world_with;
use crate::simulation::by_hand::{self, id};
use crate::simulation::network::Verb;
use crate::simulation::tap::{Tap, Treatment};
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};
use crate::support::component::policy_that;

/// Garbage that the first pass finds is due by this one.
const PASSES_TO_COLLECT: usize = 4;
const HOUR: Duration = Duration::from_secs(3600);

/// A worker that leads alone.
struct Leader {
    world: World,
    tap: Tap,
}

impl Leader {
    fn start(mut world: World) -> Self {
        let (_, tap) = Tap::start_worker(&mut world, |it| it, idle);
        world.run_for(BEAT * 2);
        tap.forget_calls();
        Self { world, tap }
    }

    /// When each pass began.
    fn passes(&self) -> Vec<Duration> {
        self.tap.calls(Verb::List, Kind::Policies).iter().map(|call| call.at).collect()
    }

    /// Runs until a beat after the last of this many more passes has begun.
    fn run_passes(&self, count: usize) {
        let (wanted, give_up) =
            (self.passes().len() + count, self.world.now() + D * 4 * count as u32);
        while self.passes().len() < wanted {
            assert!(self.world.now() < give_up, "passes began at {:?}", self.passes());
            self.world.run_for(BEAT);
        }
        self.world.run_for(BEAT);
    }

    fn has(&self, kind: Kind, key: &str) -> bool {
        !by_hand::get(&self.world, kind, key).is_null()
    }

    fn add_tombstone(&self, key: &str, holder: Option<String>) {
        let tombstone = json!({ "deleted": true, "version": 7, "token": 5, "holder": holder });
        by_hand::add_lease(&self.world, key, tombstone);
    }

    fn add_ended_member(&self, number: u64, duration: Duration) -> String {
        let duration_ms = duration.as_millis() as u64;
        let row = json!({ "ended": true, "duration_ms": duration_ms });
        by_hand::add_member(&self.world, number, row)
    }

    /// An ended member, a tombstone and a blob that nothing refers to.
    fn add_garbage(&self) -> [(Kind, String); 3] {
        self.add_tombstone("removed", None);
        [
            (Kind::Members, self.add_ended_member(1, D)),
            (Kind::Leases, "removed".into()),
            (Kind::Blobs, by_hand::put_document(&self.world, "garbage")),
        ]
    }

    fn remaining(&self, garbage: &[(Kind, String)]) -> Vec<Kind> {
        garbage.iter().filter(|(kind, key)| self.has(*kind, key)).map(|it| it.0).collect()
    }

    fn floor(&self) -> Value {
        by_hand::get(&self.world, Kind::Control, "floor")["version"].take()
    }
}

#[test]
fn garbage_is_sought_every_three_lease_durations_and_kept_for_six() {
    let leader = Leader::start(world_with(1));
    let garbage = leader.add_garbage();

    leader.world.run_for(D * 7 - BEAT * 3);
    assert_eq!(leader.remaining(&garbage).len(), 3);
    leader.world.run_for(D * 4);

    assert_eq!(leader.remaining(&garbage), []);
    let passes = leader.passes().into_iter().map(|at| at.div_duration_f64(D).floor());
    assert_eq!(Vec::from_iter(passes), [1.0, 4.0, 7.0, 10.0]);
}

#[test]
fn garbage_is_kept_for_the_longest_lease_duration_of_any_member() {
    let leader = Leader::start(world_with(0));
    let garbage = leader.add_garbage();
    leader.add_ended_member(2, D * 14);

    leader.world.run_for(D * 14);
    assert_eq!(leader.remaining(&garbage).len(), 3);
    leader.world.run_for(D * 4);

    assert_eq!(leader.remaining(&garbage), []);
}

#[test]
fn live_members_and_leases_cost_the_collector_no_call() {
    let leader = Leader::start(world_with(1));
    leader.world.operate(async |admin| admin.add_keys(["paused"]).await).unwrap();
    leader.world.operate(async |admin| admin.pause("paused").await).unwrap();

    leader.run_passes(PASSES_TO_COLLECT);

    let calls = [(Verb::Delete, Kind::Members), (Verb::Get, Kind::Leases)];
    assert_eq!(calls.map(|(verb, kind)| leader.tap.calls(verb, kind).len()), [0, 0]);
}

#[test]
fn a_tombstone_stays_while_its_holder_may_live() {
    let leader = Leader::start(world_with(0));
    by_hand::set(&leader.world, Kind::Members, &id(3), json!({ "name": 7 }));
    leader.add_tombstone("of-ended", Some(leader.add_ended_member(1, D)));
    leader.add_tombstone("of-collected", Some(id(2)));
    leader.add_tombstone("of-unreadable", Some(id(3)));
    leader.add_tombstone("of-live", Some(by_hand::member_named(&leader.world, "worker")));

    leader.run_passes(PASSES_TO_COLLECT);

    let left = Vec::from_iter(leader.world.rows(Kind::Leases).into_keys());
    assert_eq!(left, ["of-live", "of-unreadable"]);
}

/// Changes a piece of garbage while the collector's first such call about it is on its way.
fn assert_survives(verb: Verb, kind: Kind, change: Value) {
    let leader = Leader::start(world_with(0));
    let (_, key) = leader.add_garbage().into_iter().find(|it| it.0 == kind).unwrap();
    leader.tap.treat(Treatment::Delay(BEAT * 2), move |call| call.is(verb, kind));
    while leader.tap.times(verb, kind, &key).is_empty() {
        assert!(leader.world.now() < D * 12, "there was no {verb:?} of {key}");
        leader.world.run_for(BEAT);
    }

    by_hand::set(&leader.world, kind, &key, change.clone());
    leader.world.run_for(BEAT * 5);

    assert!(leader.has(kind, &key), "{change} during a {verb:?} did not save it");
}

#[test]
fn a_tombstone_that_has_changed_since_it_was_found_is_not_deleted() {
    assert_survives(Verb::Get, Kind::Leases, json!({ "deleted": false, "paused": true }));
    assert_survives(Verb::Get, Kind::Leases, json!({ "incarnation": id(2) }));
    assert_survives(Verb::Get, Kind::Leases, json!({ "holder": id(2) }));
}

#[test]
fn a_deletion_that_lands_late_spares_a_row_that_has_changed() {
    assert_survives(Verb::Delete, Kind::Leases, json!({ "version": 8 }));
    assert_survives(Verb::Delete, Kind::Leases, json!({ "incarnation": id(2) }));
    assert_survives(Verb::Delete, Kind::Members, json!({ "ended": false, "beats": 1 }));
    assert_survives(Verb::Delete, Kind::Blobs, json!({ "stamp": id(2) }));
}

#[test]
fn a_tombstone_goes_only_after_the_floor_has_been_raised_to_its_version() {
    let leader = Leader::start(world_with(0));
    by_hand::set(&leader.world, Kind::Control, "floor", json!({ "version": "nonsense" }));
    leader.add_tombstone("removed", None);
    leader.tap.treat(Treatment::Fail, |call| call.names("floor"));
    leader.run_passes(PASSES_TO_COLLECT);
    assert!(leader.has(Kind::Leases, "removed"));

    // A failed attempt does not start the wait afresh.
    leader.tap.drop_rules();
    leader.run_passes(1);

    assert_eq!((leader.has(Kind::Leases, "removed"), leader.floor()), (false, json!(7)));
}

#[test]
fn collecting_an_older_tombstone_does_not_lower_the_floor() {
    let leader = Leader::start(world_with(0));
    by_hand::set(&leader.world, Kind::Control, "floor", json!({ "version": 8 }));
    leader.add_tombstone("removed", None);

    leader.run_passes(PASSES_TO_COLLECT);

    assert_eq!((leader.has(Kind::Leases, "removed"), leader.floor()), (false, json!(8)));
}

#[test]
fn tokens_rise_past_a_collected_key_although_its_last_holders_date_was_ahead() {
    let mut world = world_with(1);
    world.wrong_dates = true;
    let ahead = world.start("ahead");
    world.settle(1);
    let (_, old_token) = world.holder("key-0").unwrap();
    world.wrong_dates = false;
    world.operate(async |admin| admin.remove_keys(["key-0"]).await).unwrap();
    world.leave(ahead);
    world.start("on-time");
    world.run_for(D * 12);
    assert!(world.rows(Kind::Leases).is_empty());

    world.operate(async |admin| admin.add_keys(["key-0"]).await).unwrap();
    world.run_until("it runs again", D, |world| world.holder("key-0").is_some());

    let taken_at_ms = by_hand::get(&world, Kind::Leases, "key-0")["taken_at_ms"].as_u64().unwrap();
    assert!(taken_at_ms < old_token && old_token < world.holder("key-0").unwrap().1);
}

#[test]
fn a_blob_stays_while_a_member_the_settings_or_a_policys_row_refers_to_it() {
    let world = world_with(1);
    let active = world
        .operate(async |admin| {
            admin.upload_policy("active", policy_that("")).await?;
            admin.activate_policy("active", None).await
        })
        .unwrap();
    world.erase(Kind::Policies);
    let uploaded = by_hand::put_document(&world, "a component");
    by_hand::set(&world, Kind::Policies, &format!("uploaded@{uploaded}"), json!({ "format": 3 }));
    let leader = Leader::start(world);

    leader.run_passes(PASSES_TO_COLLECT + 1);

    let world = &leader.world;
    let member = by_hand::get(world, Kind::Members, &by_hand::member_named(world, "worker"));
    let settings = by_hand::get(world, Kind::Control, "settings");
    let (active, uploaded) = (json!(active.digest), json!(uploaded));
    for digest in
        [&member["assignment"], &member["report"], &settings["history"], &active, &uploaded]
    {
        assert!(leader.has(Kind::Blobs, digest.as_str().unwrap()), "{digest} is gone");
    }
}

#[test]
fn no_blob_goes_while_the_settings_cannot_be_read() {
    let leader = Leader::start(world_with(0));
    let garbage = leader.add_garbage();

    by_hand::set(&leader.world, Kind::Control, "settings", json!({ "version": "nonsense" }));
    leader.world.run_for(D * 11);

    assert_eq!(leader.remaining(&garbage), [Kind::Blobs]);
}

#[test]
fn listings_that_fail_hold_up_only_blobs_and_do_not_start_their_wait_afresh() {
    for failing in [Kind::Policies, Kind::Blobs] {
        let leader = Leader::start(world_with(0));
        let garbage = leader.add_garbage();
        leader.run_passes(1);

        leader.tap.treat(Treatment::Fail, move |call| call.is(Verb::List, failing));
        leader.run_passes(PASSES_TO_COLLECT - 1);
        assert_eq!(leader.remaining(&garbage), [Kind::Blobs]);

        leader.tap.drop_rules();
        leader.run_passes(1);
        assert_eq!(leader.remaining(&garbage), []);
    }
}

#[test]
fn a_row_that_was_in_use_again_for_a_while_starts_its_wait_afresh() {
    for listings_fail in [false, true] {
        let leader = Leader::start(world_with(0));
        let edit = |change| by_hand::set(&leader.world, Kind::Leases, "removed", change);
        leader
            .tap
            .treat(Treatment::Fail, move |call| listings_fail && call.is(Verb::List, Kind::Blobs));
        leader.add_tombstone("removed", None);
        leader.run_passes(1);

        edit(json!({ "deleted": false, "paused": true }));
        leader.run_passes(2);
        edit(json!({ "deleted": true }));
        leader.run_passes(2);

        assert!(leader.has(Kind::Leases, "removed"));
    }
}

#[test]
fn a_blob_that_is_put_again_and_a_key_that_is_removed_again_start_their_wait_afresh() {
    let leader = Leader::start(world_with(0));
    let garbage @ [_, (_, key), (_, digest)] = &leader.add_garbage();
    leader.run_passes(2);

    by_hand::set(&leader.world, Kind::Leases, key, json!({ "incarnation": id(2) }));
    by_hand::set(&leader.world, Kind::Blobs, digest, json!({ "stamp": id(2) }));
    leader.run_passes(2);

    assert_eq!(leader.remaining(garbage), [Kind::Leases, Kind::Blobs]);
}

#[test]
fn a_long_pass_deletes_eight_rows_at_a_time_and_is_not_interrupted_by_the_next() {
    let leader = Leader::start(world_with(0));
    for number in 0..136 {
        by_hand::put_document(&leader.world, number);
    }
    leader.tap.treat(Treatment::Delay(BEAT * 2), |call| call.verb == Verb::Delete);

    leader.world.run_for(D * 15);

    assert!(leader.world.rows(Kind::Blobs).len() <= 2);
    assert_eq!(leader.tap.most_at_once(Verb::Delete, Kind::Blobs), 8);
}

#[test]
fn a_blob_in_chunks_is_given_an_hour_to_be_uploaded_and_then_goes_with_its_chunks() {
    for (duration, grace) in [(D * 30, HOUR), (HOUR, HOUR * 6)] {
        let mut world = world_with(0);
        let digest = "ab".repeat(32);
        by_hand::set(&world, Kind::Blobs, &digest, json!({ "stamp": id(1), "chunks": 2 }));
        let chunk = json!({ "stamp": id(1), "chunks": 0 });
        by_hand::set(&world, Kind::Chunks, &format!("{digest}/0"), chunk);
        let left = |world: &World| {
            (world.rows(Kind::Blobs).contains_key(&digest), world.rows(Kind::Chunks).len())
        };
        world.start_with("worker", move |it| it.lease_duration(duration), idle);

        world.run_for(grace);
        assert_eq!(left(&world), (true, 1));
        world.run_for(duration * 5);

        assert_eq!(left(&world), (false, 0));
    }
}
