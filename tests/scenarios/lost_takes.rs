//! Noticing that the store has lost a take, and waiting for others before rejoining.

use std::time::Duration;

use leasehold::store::Kind;
use serde_json::json;

use super::store_calls::*;
use super::world_with;
use crate::simulation::network::Fate;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

/// One worker whose handlers are slow to stop, just as it has taken all keys.
fn after_takes(keys: usize) -> World {
    let mut world = world_with(keys);
    world.start_with("worker", |it| it.stop_margin(D / 2), Work::hang);
    world.run_until("all are held", BEAT, |world| world.placement().len() == keys);
    world
}

#[test]
fn one_lost_take_of_two_stops_a_member_although_a_beat_or_a_read_fails() {
    let failing: [Filter; 3] = [|_| false, is_beat, reads_leases];
    for (change, fails) in [json!({"holder": NOBODY}), json!({"token": 1}), json!({"token": 1})]
        .into_iter()
        .zip(failing)
    {
        let world = after_takes(2);
        let until = world.now() + BEAT * 2;
        route(&world, move |call| (fails(call) && call.at < until).then(Fate::fails));

        edit(&world, Kind::Leases, "key-0", &change);
        world.run_until("it stops", BEAT * 4, |world| world.placement().is_empty());

        let calls = note_calls(&world);
        world.run_for(D);
        assert_eq!(calls.count(|call| is_beat(call) || is_join(call)), 0);
    }
}

#[test]
fn a_take_is_confirmed_only_by_a_beat_that_was_sent_after_it() {
    let (mut world, mut second_beat) = (world_with(1), Duration::ZERO);
    let calls = route(&world, move |call| {
        if is_join(call) {
            second_beat = call.at + BEAT * 2;
        }
        match is_take(call) {
            true => Some(Fate::slow_request(second_beat + MOMENT * 2 - call.at)),
            false => is_beat(call).then(|| Fate::slow_reply(BEAT * 7 / 10)),
        }
    });
    world.start_with("worker", |it| it, idle);
    await_holder(&world, BEAT * 3);
    calls.await_next(&world, is_beat);

    edit(&world, Kind::Leases, "key-0", &json!({"token": 1}));

    world.run_until("it stops", BEAT, |world| world.holder("key-0").is_none());
}

#[test]
fn a_take_that_has_been_released_does_not_pass_for_lost() {
    // The release is on its way while the row is read, or the read while the row is released.
    let slow: [(Filter, _, _); 2] = [
        (is_release, Fate::slow_reply(BEAT * 2), Duration::ZERO),
        (reads_leases, Fate::slow_request(BEAT * 2), BEAT * 3 / 2),
    ];
    for (which, fate, time_to_fail) in slow {
        let mut world = world_with(1);
        world.checker.facts().faults.poisoned_keys.insert("key-0".into(), time_to_fail);
        let calls = route_all(&world, which, fate);
        world.start("worker");

        world.run_for(D * 3);

        assert!(calls.count(is_release) >= 2);
        assert_eq!(calls.count(is_join), 1);
    }
}

#[test]
fn a_take_that_has_been_confirmed_is_not_read_again() {
    let (world, _) = lone_holder(|it| it, idle);
    world.run_for(D);
    let calls = note_calls(&world);

    assert_holding_lasts(&world, "key-0", D);

    assert_eq!(calls.count(reads_leases), 0);
}

#[test]
fn a_lease_that_is_taken_from_a_member_that_has_ended_does_not_delay_its_rejoining() {
    let world = after_takes(1);
    let calls = route_all(&world, reads_leases, Fate::slow_request(BEAT * 2));
    calls.await_next(&world, is_beat);
    world.run_for(MOMENT);

    edit(&world, Kind::Members, &only_member(&world), &json!({"ended": true}));
    edit(&world, Kind::Leases, "key-0", &json!({"holder": NOBODY}));

    world.run_until("it rejoins", D * 6 / 10, |_| calls.count(is_join) == 1);
}

#[test]
fn after_lost_writes_a_worker_waits_out_the_longest_duration_among_live_workers() {
    for (peer, listings_fail_for, longest) in [
        (json!({"duration_ms": 1_000}), Duration::ZERO, D),
        (json!({"duration_ms": 30_000}), Duration::ZERO, D * 3),
        (json!({"duration_ms": 30_000}), D / 2, D * 3),
        (json!({"duration_ms": 30_000, "ended": true}), Duration::ZERO, D),
        (json!({"duration_ms": 30_000, "role": "claimant"}), Duration::ZERO, D),
    ] {
        let (world, _) = lone_holder(|it| it, Work::hang);
        let id = only_member(&world);
        edit(&world, Kind::Members, NOBODY, &row(&world, Kind::Members, &id));
        edit(&world, Kind::Members, NOBODY, &peer);

        world.erase_row(Kind::Members, &id);
        world.run_until("it stops", BEAT * 2, |world| world.holder("key-0").is_none());
        let noticed = world.now();
        let fails = move |at| at < noticed + listings_fail_for;
        let calls =
            route(&world, move |call| (lists_members(call) && fails(call.at)).then(Fate::fails));
        world.run_until("it rejoins", D * 4, |_| calls.count(is_join) == 1);

        let (waited, due) = (world.now() - noticed, longest + longest / 40);
        assert!((due..due + MOMENT).contains(&waited), "{peer}: {waited:?}");
    }
}

#[test]
fn after_lost_writes_a_listing_is_repeated_each_beat_unless_it_is_denied() {
    let (world, _) = lone_holder(|it| it, idle);
    world.erase(Kind::Members);
    world.run_until("it stops", BEAT * 2, |world| world.holder("key-0").is_none());

    // One listing is six attempts, which take up to a beat.
    let calls = route_all(&world, lists_members, Fate::fails());
    world.run_for(D * 2);
    assert!((60..=90).contains(&calls.count(lists_members)), "{}", calls.count(lists_members));
    assert_eq!(calls.count(is_join), 0);

    let calls = route_all(&world, lists_members, Fate::denied());
    world.run_until("it rejoins", BEAT * 2, |_| calls.count(is_join) == 1);
}
