//! What a rewind waits for, and what it changes.

use std::time::Duration;

use leasehold::store::Kind;
use leasehold::{Error, Topic};
use serde_json::{Value, json};

use super::store_calls::*;
use super::world_with;
use crate::simulation::network::Fate;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::{Pending, World};
use crate::simulation::{BEAT, D};

/// `key-0` is paused, and its handler never returns.
pub fn paused_but_held(duration: Duration) -> (World, ProcessId) {
    let (world, worker) =
        lone_holder(move |it| it.lease_duration(duration).handoff_timeout(D * 30), Work::hang);
    world.operate(async |admin| admin.pause("key-0").await).unwrap();
    (world, worker)
}

pub fn start_rewind(world: &World) -> Pending<leasehold::Result<()>> {
    let admin = world.admin.clone();
    world.call(world.operator, async move { admin.rewind("key-0", Some("0:7")).await })
}

fn refusal(world: &World, rewind: &Pending<leasehold::Result<()>>, bound: Duration) -> String {
    match world.answer(rewind, "the rewind is refused", bound) {
        Err(Error::Conflict(why) | Error::NotFound(why)) => why,
        outcome => panic!("{outcome:?}"),
    }
}

#[test]
fn a_rewind_waits_for_a_living_holder_for_its_duration_and_30_s_more() {
    let (world, _) = paused_but_held(D * 2);
    let (calls, started) = (note_calls(&world), world.now());

    assert!(refusal(&world, &start_rewind(&world), D * 5 + BEAT).contains("still held"));

    assert!(world.now() - started > D * 5);
    calls.assert_are_retries(is_probe);
}

#[test]
fn a_rewind_of_a_lease_that_is_running_or_removed_is_refused_at_once() {
    let (world, _) = lone_holder(|it| it, Work::hang);
    assert!(refusal(&world, &start_rewind(&world), MOMENT).contains("is not paused"));

    world
        .operate(async |admin| admin.pause("key-0").await.and(admin.remove_keys(["key-0"]).await))
        .unwrap();
    assert!(refusal(&world, &start_rewind(&world), MOMENT).contains("there is no lease"));
}

#[test]
fn a_rewind_that_is_overtaken_by_a_take_or_a_resumption_changes_nothing() {
    for (change, cause) in
        [(json!({"holder": NOBODY}), "still held"), (json!({"paused": null}), "is not paused")]
    {
        let world = world_with(1);
        overwrite(&world, &json!({"paused": true}));
        let calls = route_first(&world, writes_lease, Fate::slow_request(BEAT));
        let rewind = start_rewind(&world);
        calls.await_next(&world, writes_lease);

        overwrite(&world, &change);

        assert!(refusal(&world, &rewind, BEAT * 2).contains(cause));
        assert_eq!(lease_row(&world)["checkpoint"], Value::Null);
    }
}

#[test]
fn a_rewind_that_is_overtaken_by_a_dead_holders_checkpoint_records_what_it_replaced() {
    let (mut world, worker) = paused_but_held(D);
    let lease = world.coordinator(worker).lease("key-0").unwrap();
    let [first, last] = [1, 2].map(|done| format!("{}:{done}", lease.token()));
    let (writer, value) = (lease.clone(), last.clone());
    let stored = world.call(worker, async move { writer.checkpoint(first).await });
    world.answer(&stored, "it is stored", BEAT).unwrap();
    let calls = route_all(&world, writes_lease, Fate::slow_request(BEAT));
    world.call(worker, async move { lease.checkpoint(value).await });
    calls.await_next(&world, writes_lease);
    world.crash(worker);
    edit(&world, Kind::Members, &only_member(&world), &json!({"ended": true}));

    world.answer(&start_rewind(&world), "the rewind ends", D).unwrap();

    let history = world.operate(async |admin| admin.history(&Topic::Everything, 1, None).await);
    assert_eq!(history.unwrap().items[0].items[0].old, Some(last));
    assert_eq!(calls.count(|call| writes_lease(call) && call.by == world.operator), 2);
}

#[test]
fn a_rewind_sets_the_checkpoint_reopens_the_lease_and_clears_an_ended_holder() {
    for change in [json!({"checkpoint": "0:9"}), json!({"finished": true}), json!({})] {
        let (mut world, worker) = paused_but_held(D);
        world.crash(worker);
        edit(&world, Kind::Members, &only_member(&world), &json!({"ended": true}));
        overwrite(&world, &json!({"checkpoint": "0:7"}));
        // In each case, just one thing is left to do.
        if change != json!({}) {
            overwrite(&world, &json!({"holder": null}));
            overwrite(&world, &change);
        }
        let before = lease_row(&world);

        world.answer(&start_rewind(&world), "the rewind ends", BEAT).unwrap();

        let row = lease_row(&world);
        assert_eq!(
            json!([row["checkpoint"], row["finished"], row["holder"]]),
            json!(["0:7", null, null])
        );
        assert!(age(&world, row["checkpoint_at_ms"].as_u64()) < BEAT);
        assert!(["version", "edits"].iter().all(|it| row[it].as_u64() > before[it].as_u64()));
    }
}

#[test]
fn the_reply_to_a_rewind_that_clears_a_holder_is_lost_and_it_still_succeeds() {
    let (mut world, worker) = paused_but_held(D);
    world.crash(worker);
    let calls = route_first(&world, writes_lease, Fate::lands_late(Duration::ZERO));

    world.answer(&start_rewind(&world), "the rewind ends", D * 2).unwrap();

    assert_eq!(calls.count(writes_lease), 2);
}
