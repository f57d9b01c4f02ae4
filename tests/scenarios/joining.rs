//! A member's own row: creating it, following it, and signing off.

use leasehold::WorkerHealth;
use leasehold::store::Kind;
use serde_json::json;

use super::beats::TERM;
use super::store_calls::*;
use super::{fleet, world_with};
use crate::simulation::network::{Call, Fate};
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

fn await_member(world: &World) -> String {
    world.run_until("it joins", BEAT, |world| !world.rows(Kind::Members).is_empty());
    only_member(world)
}

#[test]
fn the_first_term_counts_from_the_sending_of_the_join_that_may_have_landed() {
    for (fate, landed) in
        [(Fate::slow_reply(BEAT), 0), (Fate::slow_reply(D), 0), (Fate::fails(), 1)]
    {
        let (mut world, mut first) = (world_with(0), Some(fate));
        let calls = route(&world, move |call| match is_beat(call) {
            true => Some(Fate::fails()),
            false => first.take_if(|_| is_join(call)),
        });
        let worker = world.start("worker");
        world.run_for(D / 2);

        world.run_until("it lapses", D, |world| {
            matches!(world.coordinator(worker).health(), WorkerHealth::Lapsed(_))
        });

        assert_eq!(world.now() - calls.times(is_join)[landed], TERM);
    }
}

#[test]
fn a_join_that_lands_late_does_not_reset_its_member() {
    let mut world = world_with(1);
    route_first(&world, is_join, Fate::lands_late(D / 2));
    world.start("worker");

    await_holder(&world, BEAT * 3);

    assert_holding_lasts(&world, "key-0", D);
}

#[test]
fn a_worker_keeps_its_labels_although_it_can_write_no_later_report() {
    let mut world = world_with(0);
    world.start_with("worker", |it| it.label("zone", "a"), idle);
    await_member(&world);

    route_all(
        &world,
        |call| call.kind == Kind::Blobs && call.change.touches("stamp"),
        Fate::fails(),
    );
    world.run_for(BEAT * 3);

    let workers = world.operate(async |admin| admin.workers().await).unwrap();
    assert_eq!(workers[0].labels["zone"], "a");
}

#[test]
fn a_row_that_is_altered_before_the_first_beat_is_given_up_too() {
    let mut world = world_with(0);
    world.start("worker");
    let id = await_member(&world);

    edit(&world, Kind::Members, &id, &json!({"duration_ms": 5_000}));
    world.run_for(BEAT * 2);

    assert_eq!(row(&world, Kind::Members, &id)["ended"], true);
}

#[test]
fn a_new_worker_finds_its_leases_before_any_beat_is_answered() {
    let mut world = world_with(1);
    route_all(&world, is_beat, Fate::slow_reply(BEAT * 2));

    world.start("worker");

    await_holder(&world, BEAT * 2);
}

#[test]
fn a_slow_reply_that_shows_an_older_assignment_stops_no_handler() {
    let (world, _) = lone_holder(|it| it, idle);
    route_all(&world, is_beat, Fate::slow_reply(BEAT * 24 / 10)).await_next(&world, is_beat);

    world.operate(async |admin| admin.add_keys(["new"]).await).unwrap();
    world.run_until("the new key runs", BEAT * 2, |world| world.holder("new").is_some());

    assert_holding_lasts(&world, "new", D);
}

#[test]
fn a_slow_beat_that_shows_a_newer_assignment_than_a_later_read_is_followed() {
    let mut world = world_with(0);
    let slow = Fate::slow_request(BEAT * 24 / 10);
    route_all(&world, is_beat, slow.clone());
    world.start("worker");
    world.run_for(BEAT * 13 / 10);

    route(&world, move |call| match reads_own_row(call) {
        true => Some(Fate::fails()),
        false => is_beat(call).then(|| slow.clone()),
    });
    world.operate(async |admin| admin.add_keys(["key-0"]).await).unwrap();

    await_holder(&world, BEAT * 3);
}

#[test]
fn a_worker_with_no_assignment_learns_from_its_beats_that_it_is_a_standby() {
    let (mut world, [_]) = fleet(0);
    route_all(&world, reads_own_row, Fate::fails());

    let standby = world.start("standby");

    world.run_until("it watches the fleet", D / 2, |world| world.member_listings(standby) > 2);
}

#[test]
fn a_worker_signs_off_although_its_beats_and_its_first_attempt_fail() {
    let (world, [worker]) = fleet(0);
    let (id, mut first) = (only_member(&world), Some(Fate::fails()));
    route(&world, move |call| match is_beat(call) {
        true => Some(Fate::fails()),
        false => first.take_if(|_| is_ending(call)),
    });

    world.leave(worker);
    world.run_for(BEAT);

    let row = row(&world, Kind::Members, &id);
    assert_eq!([&row["ended"], &row["leaving"]], [true, true]);
}

#[test]
fn no_write_brings_back_part_of_a_members_row_that_is_gone() {
    let (mut world, [_]) = fleet(0);
    let appoints = |call: &Call| call.change.touches("standby") && !is_join(call);
    let (leader, calls) =
        (only_member(&world), route_first(&world, appoints, Fate::slow_request(BEAT)));
    world.start("standby");
    calls.await_next(&world, appoints);
    let id = world.rows(Kind::Members).into_keys().find(|id| *id != leader).unwrap();

    world.erase_row(Kind::Members, &id);
    world.run_for(D * 2);

    assert_eq!(calls.count(|call| is_ending(call) && call.change.touches("successor")), 1);
    assert!(!world.rows(Kind::Members).contains_key(&id));
}
