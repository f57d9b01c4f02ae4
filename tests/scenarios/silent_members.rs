//! When an observer may count a member as ended. A rewind is the plainest observer.

use std::time::Duration;

use leasehold::store::Kind;
use leasehold::{Error, NewLease};
use serde_json::json;

use super::rewinds::{paused_but_held, start_rewind};
use super::store_calls::*;
use super::{fleet, world_with};
use crate::simulation::network::{Call, Fate, Outage, Weather};
use crate::simulation::{BEAT, D};

const SLOW: Duration = Duration::from_secs(2);

#[test]
fn a_silent_member_is_ended_its_own_duration_after_the_reply_that_showed_its_counter() {
    // A duration out of range counts as the nearest in range.
    for (stated_ms, duration) in [(30_000, D * 3), (0, BEAT / 5)] {
        let (mut world, worker) = paused_but_held(D);
        world.crash(worker);
        edit(&world, Kind::Members, &only_member(&world), &json!({"duration_ms": stated_ms}));
        let calls = route_first(&world, is_probe, Fate::slow_reply(SLOW));

        world.answer(&start_rewind(&world), "the rewind ends", D * 4).unwrap();

        let ending = calls.times(is_ending)[0];
        let waited = ending - (calls.times(is_probe)[0] + SLOW);
        assert!((duration..duration + BEAT / 3).contains(&waited), "{waited:?}");
        assert!(calls.times(writes_lease)[0] < ending + MOMENT);
    }
}

#[test]
fn a_mistyped_duration_holds_up_a_lease_for_an_hour_at_most() {
    let (mut world, worker) = paused_but_held(D);
    world.crash(worker);
    edit(&world, Kind::Members, &only_member(&world), &json!({"duration_ms": u64::MAX}));
    overwrite(&world, &json!({"holder_duration_ms": u64::MAX}));
    world.on_call(|call| is_probe(call).then(|| Fate::slow_reply(SLOW)));

    world.answer(&start_rewind(&world), "the rewind ends", D * 361).unwrap();

    assert!(world.now() > D * 360);
}

#[test]
fn a_row_that_is_missing_or_unreadable_must_be_seen_so_for_the_duration_of_the_take() {
    for is_missing in [true, false] {
        let (mut world, worker) = paused_but_held(D * 3);
        let id = only_member(&world);
        world.crash(worker);
        edit(&world, Kind::Members, &id, &json!({"format": 3}));
        is_missing.then(|| world.erase_row(Kind::Members, &id));
        let calls = route_all(&world, is_probe, Fate::slow_reply(SLOW));

        world.answer(&start_rewind(&world), "the rewind ends", D * 4).unwrap();

        // From the first reply to the sending of the last read.
        let probes = calls.times(is_probe);
        let seen_for = probes[probes.len() - 1] - (probes[0] + SLOW);
        assert!((D * 3..D * 3 + SLOW * 2).contains(&seen_for), "{seen_for:?}");
        let warnings = world.journal.counts().get("a member's row is unreadable").copied();
        assert_eq!(warnings, (!is_missing).then_some(1));
    }
}

#[test]
fn a_member_of_a_later_release_keeps_its_lease_while_its_row_keeps_changing() {
    let (mut world, worker) = paused_but_held(D);
    let id = only_member(&world);
    world.crash(worker);
    let rewind = start_rewind(&world);

    for pulse in 0..20 {
        edit(&world, Kind::Members, &id, &json!({"format": 3, "pulse": pulse}));
        world.run_for(BEAT);
    }

    assert!(!rewind.is_done());
    world.answer(&rewind, "the rewind ends", D).unwrap();
}

#[test]
fn writes_by_others_to_a_silent_members_row_do_not_put_off_its_end() {
    let (mut world, worker) = paused_but_held(D);
    let id = only_member(&world);
    world.crash(worker);
    let rewind = start_rewind(&world);

    world.run_for(D / 2);
    edit(&world, Kind::Members, &id, &json!({"standby": true}));

    world.answer(&rewind, "the rewind ends", D / 2 + BEAT).unwrap();
}

#[test]
fn the_time_before_a_row_was_seen_to_be_missing_does_not_count() {
    let (world, worker) = paused_but_held(D);
    let rewind = start_rewind(&world);
    world.run_for(MOMENT);
    world.freeze(world.operator);
    world.run_for(D);

    world.set_weather(worker, Weather { outage: Some(Outage::Silence), ..Weather::default() });
    world.erase_row(Kind::Members, &only_member(&world));
    world.thaw(world.operator);

    assert!(world.run_while(D, |_| !rewind.is_done()));
}

#[test]
fn an_observer_that_was_frozen_does_not_end_a_member_that_beat_meanwhile() {
    let (world, _) = paused_but_held(D);
    let calls = note_calls(&world);
    calls.await_next(&world, is_beat);
    world.run_for(MOMENT);
    let rewind = start_rewind(&world);
    // The second reply shows the same counter as the first, and is read a duration later.
    calls.await_next(&world, is_probe);
    calls.await_next(&world, is_probe);

    world.freeze(world.operator);
    world.run_for(D);
    world.thaw(world.operator);

    assert_holding_lasts(&world, "key-0", D * 2);
    assert_eq!(calls.count(is_ending), 1);
    assert!(matches!(world.answer(&rewind, "it gives up", D * 2), Err(Error::Conflict(_))));
}

#[test]
fn a_leader_repeats_an_ending_soon_until_it_applies_and_then_looks_for_new_leases() {
    let (mut world, workers @ [_, _]) = fleet(0);
    world.crash(workers.into_iter().find(|&it| Some(it) != world.leader()).unwrap());

    let calls = route_all(&world, is_ending, Fate::fails());
    world.run_for(D + BEAT * 4);
    calls.assert_are_retries(is_ending);

    let calls = note_calls(&world);
    world.run_for(D);
    assert_eq!(calls.count(is_ending), 1);
    assert!(calls.count(reads_own_row) > 0);
}

#[test]
fn a_leader_that_has_no_row_is_waited_out_by_its_standby() {
    let (mut world, [_, _]) = fleet(0);
    let leader = world.leader();
    world.crash(leader.unwrap());

    edit(&world, Kind::Control, "leader", &json!({"holder": NOBODY}));

    let took = world.run_until("another leads", D + BEAT * 4, |world| world.leader() != leader);
    assert!(took > D, "{took:?}");
}

#[test]
fn an_unreadable_member_is_a_concern_until_its_row_is_deleted() {
    let (world, _) = lone_holder(|it| it, idle);
    let concerns = || Vec::from_iter(world.status().concerns.into_iter().map(|it| it.summary));

    // A role that a later release added is no fault.
    edit(&world, Kind::Members, NOBODY, &row(&world, Kind::Members, &only_member(&world)));
    edit(&world, Kind::Members, NOBODY, &json!({"role": "newer"}));
    assert_eq!(concerns(), [""; 0]);

    edit(&world, Kind::Members, NOBODY, &json!({"format": 3}));
    world.run_for(BEAT * 2);
    assert_eq!(concerns(), ["Rows that cannot be read: 1"]);

    world.erase_row(Kind::Members, NOBODY);
    world.run_for(BEAT * 2);
    assert_eq!(concerns(), [""; 0]);
}

#[test]
fn a_listing_that_misses_a_members_successor_still_shows_the_worker() {
    let (mut world, worker) = lone_holder(|it| it, idle);
    let old = only_member(&world);
    edit(&world, Kind::Members, &old, &json!({"ended": true}));
    world.run_for(BEAT * 2);
    world.crash(worker);
    let new = row(&world, Kind::Members, &old)["successor"].as_str().unwrap().to_owned();
    let new_row = row(&world, Kind::Members, &new);

    world.erase_row(Kind::Members, &new);
    let (calls, admin) =
        (route_first(&world, lists_members, Fate::slow_reply(BEAT)), world.admin.clone());
    let listing = world.call(world.operator, async move { admin.workers().await });
    calls.await_next(&world, lists_members);
    world.run_for(MOMENT);
    edit(&world, Kind::Members, &new, &new_row);

    let workers = world.answer(&listing, "the workers are listed", D).unwrap();
    assert_eq!(Vec::from_iter(workers.into_iter().map(|it| it.id)), [new]);
}

#[test]
fn a_member_that_is_known_to_have_ended_is_not_read_again_and_nor_is_its_successor() {
    let mut world = world_with(1);
    let child = NewLease::new("child").parent("key-0");
    world
        .operate(async |admin| admin.add_lease(child).await.and(admin.remove_keys(["key-0"]).await))
        .unwrap();
    world.start_with("worker", |it| it, idle);
    world.settle(1);
    // The next life looks at the lease again and again, since it cannot read the parent.
    let reads_parent = |call: &Call| reads_leases(call) && call.keys == ["key-0"];
    route_all(&world, reads_parent, Fate::denied());

    edit(&world, Kind::Members, &only_member(&world), &json!({"ended": true}));
    world.run_for(BEAT * 4);
    let calls = route_all(&world, reads_parent, Fate::denied());
    world.run_for(BEAT * 3);

    assert!(calls.count(reads_parent) > 3);
    assert_eq!(calls.count(is_probe), 0);
}

#[test]
fn silence_that_is_seen_in_a_listing_counts_from_its_reply() {
    let (mut world, workers @ [_, _]) = fleet(0);
    let victim = workers.into_iter().find(|&it| Some(it) != world.leader()).unwrap();
    world.crash(victim);
    world.run_for(MOMENT);
    // As if a last beat had landed late, so that the next listing is the first to show it.
    let mut rows = world.rows(Kind::Members).into_iter();
    let (id, _) = rows.find(|(_, row)| row.0["name"] == *world.workers[&victim].name).unwrap();
    let calls = route_first(&world, lists_members, Fate::slow_reply(SLOW));
    edit(&world, Kind::Members, &id, &json!({"beats": 1_000}));

    calls.await_next(&world, is_ending);

    assert!(world.now() >= calls.times(lists_members)[0] + SLOW + D);
}

#[test]
fn a_beat_that_refuses_an_ending_starts_the_count_again_from_that_refusal() {
    let (mut world, worker) = paused_but_held(D);
    world.crash(worker);
    let calls = route_first(&world, is_ending, Fate::slow_request(SLOW));
    let rewind = start_rewind(&world);
    calls.await_next(&world, is_ending);
    let refused = world.now() + SLOW;

    edit(&world, Kind::Members, &only_member(&world), &json!({"beats": 1_000}));
    let calls = route_first(&world, is_probe, Fate::slow_reply(SLOW));
    world.answer(&rewind, "the rewind ends", D * 2).unwrap();

    let waited = calls.times(is_ending)[0] - refused;
    assert!((D..D + BEAT / 3).contains(&waited), "{waited:?}");
}

#[test]
fn a_slow_listing_shows_silence_only_up_to_its_sending() {
    let (mut world, [_, _]) = fleet(0);
    let claims: Filter = |call| call.kind == Kind::Control && call.change.touches("token");
    world.crash(world.leader().unwrap());
    let calls = route_all(&world, lists_members, Fate::slow_reply(SLOW));
    calls.await_next(&world, lists_members);

    // The standby reads this after its first listing, so the second is the first to miss the row.
    edit(&world, Kind::Control, "leader", &json!({"holder": NOBODY}));
    calls.await_next(&world, claims);

    let listings = calls.times(lists_members);
    assert!(listings[listings.len() - 1] >= listings[1] + SLOW + D, "{listings:?}");
}
