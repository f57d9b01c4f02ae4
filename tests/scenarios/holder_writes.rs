//! Checkpoints and releases that are refused, fail or land late.

use std::time::Duration;

use leasehold::store::Kind;
use leasehold::{Error, LossReason};
use serde_json::{Value, json};

use super::store_calls::*;
use crate::simulation::network::Fate;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::world::{Pending, World};
use crate::simulation::{BEAT, D};

fn start_checkpoint(world: &World, worker: ProcessId, done: u64) -> Pending<leasehold::Result<()>> {
    let lease = world.coordinator(worker).lease("key-0").unwrap();
    world.call(worker, async move { lease.checkpoint(format!("{}:{done}", lease.token())).await })
}

fn checkpoint(world: &World, worker: ProcessId, done: u64) -> leasehold::Result<()> {
    world.answer(&start_checkpoint(world, worker, done), "the checkpoint returns", D)
}

fn stored(world: &World) -> Option<u64> {
    lease_row(world)["checkpoint"].as_str()?.split_once(':')?.1.parse().ok()
}

fn is_superseded(outcome: &leasehold::Result<()>) -> bool {
    matches!(outcome, Err(Error::NotHolder { reason: LossReason::Superseded, .. }))
}

#[test]
fn a_checkpoint_is_one_write_and_one_more_after_an_operators_edit() {
    let (world, worker) = lone_holder(|it| it, idle);
    let calls = note_calls(&world);
    let writes = || calls.count(|call| writes_lease(call) && call.by == worker);

    (1..=2).for_each(|done| checkpoint(&world, worker, done).unwrap());
    assert_eq!((stored(&world), writes()), (Some(2), 2));

    world.operate(async |admin| admin.pin("key-0", "worker").await).unwrap();
    checkpoint(&world, worker, 3).unwrap();
    assert_eq!((stored(&world), writes()), (Some(3), 4));
    assert!(age(&world, world.lease("key-0").checkpoint_at_ms) < BEAT);
}

#[test]
fn a_checkpoint_that_lands_after_a_later_one_is_refused() {
    let (world, worker) = lone_holder(|it| it, idle);
    route_first(&world, writes_lease, Fate::lands_late(BEAT * 2));

    (1..=2).for_each(|done| checkpoint(&world, worker, done).unwrap());
    world.run_for(BEAT * 3);

    assert_eq!(stored(&world), Some(2));
}

#[test]
fn a_holder_stops_when_its_row_shows_an_earlier_version() {
    let (world, worker) = lone_holder(|it| it, idle);
    let version = lease_row(&world)["version"].clone();
    checkpoint(&world, worker, 1).unwrap();
    edit(&world, Kind::Leases, "key-0", &json!({ "version": version }));

    assert!(is_superseded(&checkpoint(&world, worker, 2)));
    assert_eq!(stored(&world), Some(1));
}

#[test]
fn a_holder_leaves_alone_a_row_that_is_no_longer_its_own() {
    let changes = [json!({"holder": NOBODY}), json!({"token": 1}), json!({"format": 3})];
    for change in changes.map(Some).into_iter().chain([None]) {
        let (world, worker) = lone_holder(|it| it, idle);
        match &change {
            Some(change) => overwrite(&world, change),
            None => world.erase_row(Kind::Leases, "key-0"),
        }
        let calls = note_calls(&world);

        assert!(is_superseded(&checkpoint(&world, worker, 1)), "{change:?}");
        world.run_for(BEAT);

        assert_eq!((stored(&world), calls.count(is_release)), (None, 0), "{change:?}");
    }
}

#[test]
fn a_key_that_is_added_again_is_freed_by_its_old_holder_and_gets_none_of_its_checkpoints() {
    let (world, worker) = lone_holder(|it| it, idle);
    world
        .operate(async |admin| {
            admin.remove_keys(["key-0"]).await.and(admin.add_keys(["key-0"]).await)
        })
        .unwrap();

    assert!(is_superseded(&checkpoint(&world, worker, 1)));

    world.run_until("it is free", MOMENT, |world| lease_row(world)["holder"].is_null());
    assert_eq!(stored(&world), None);
}

#[test]
fn a_checkpoint_that_keeps_failing_is_repeated_for_half_a_duration() {
    let (world, worker) = lone_holder(|it| it, idle);
    let (calls, started) = (route_all(&world, writes_lease, Fate::fails()), world.now());

    assert!(matches!(checkpoint(&world, worker, 1), Err(Error::StoreUnavailable(_))));

    assert!((D / 2..D / 2 + BEAT / 2).contains(&(world.now() - started)));
    calls.assert_are_retries(writes_lease);
}

#[test]
fn a_checkpoint_that_is_denied_fails_at_once() {
    let (world, worker) = lone_holder(|it| it, idle);
    let calls = route_all(&world, writes_lease, Fate::denied());

    assert!(matches!(checkpoint(&world, worker, 1), Err(Error::StoreUnusable(_))));

    assert_eq!(calls.count(writes_lease), 1);
}

#[test]
fn a_checkpoint_waits_while_beats_fail_and_gives_up_after_half_a_duration() {
    let (world, worker) = lone_holder(|it| it, idle);
    let checkpoint_in_outage = |done, span: Duration| {
        let until = world.now() + BEAT + span;
        let calls = route(&world, move |call| (is_beat(call) && call.at < until).then(Fate::fails));
        calls.await_next(&world, is_beat);
        world.run_for(MOMENT);
        let (started, outcome) = (world.now(), checkpoint(&world, worker, done));
        assert!(calls.times(writes_lease).iter().all(|&at| at >= until));
        (outcome, world.now() - started)
    };

    checkpoint_in_outage(1, D * 35 / 100).0.unwrap();
    let (outcome, took) = checkpoint_in_outage(2, D);

    assert!(matches!(outcome, Err(Error::StoreUnavailable(_))));
    assert_eq!(took, D / 2);
}

#[test]
fn a_release_that_fails_is_repeated_until_the_row_is_free() {
    let (world, _) = lone_holder(|it| it, idle);
    let calls = route_all(&world, is_release, Fate::fails());

    world.operate(async |admin| admin.pause("key-0").await).unwrap();
    world.run_for(D);
    calls.assert_are_retries(is_release);
    note_calls(&world);
    world.run_for(BEAT / 2);

    assert_eq!(lease_row(&world)["holder"], Value::Null);
}
