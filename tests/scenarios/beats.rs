//! When a member beats, what a beat says, and for how long it renews.

use std::time::Duration;

use futures_util::FutureExt;
use leasehold::store::Kind;
use leasehold::unstable::Executor;
use leasehold::{Coordinator, Error, Store, WorkerHealth};
use serde_json::json;

use super::store_calls::*;
use super::{Notes, world_with};
use crate::simulation::network::Fate;
use crate::simulation::work::Work;
use crate::simulation::{BEAT, D};

/// The lease duration, less 2.5% for drift and the default stopping margin.
pub const TERM: Duration = Duration::from_millis(8_750);

#[test]
fn a_duration_or_a_margin_out_of_range_is_refused() {
    for (duration_ms, margin_ms, cause) in [
        (199, 20, "out of range"),
        (3_600_001, 360_000, "out of range"),
        (10_000, 99, "does not fit"),
        (10_000, 5_001, "does not fit"),
    ] {
        let builder = Coordinator::builder(Store::memory())
            .lease_duration(Duration::from_millis(duration_ms))
            .stop_margin(Duration::from_millis(margin_ms));
        let outcome = builder.start(async |_| Ok(())).now_or_never();
        assert!(matches!(outcome, Some(Err(Error::Invalid(why))) if why.contains(cause)));
    }
}

#[test]
fn a_holder_that_is_cut_off_is_told_one_term_after_it_sent_its_last_beat() {
    // Others are told the duration in whole milliseconds, so the rest must not count.
    let duration = D + Duration::from_micros(999);
    for (margin, term) in [(None, TERM), (Some(D / 2), TERM + BEAT - D / 2)] {
        let (world, worker) = lone_holder(
            move |it| {
                margin
                    .into_iter()
                    .fold(it.lease_duration(duration), |it, margin| it.stop_margin(margin))
            },
            idle,
        );
        let mut last = Some(Fate::slow_reply(BEAT * 2));
        let calls = route(&world, move |call| {
            is_beat(call).then(|| last.take().unwrap_or_else(Fate::fails))
        });

        let lease = world.coordinator(worker).lease("key-0").unwrap();
        let told = world.call(worker, async move { lease.lost().await });
        world.answer(&told, "it is told", D * 2);

        assert_eq!(world.now() - calls.times(is_beat)[0], term);
    }
}

#[test]
fn a_frozen_holder_holds_until_its_deadline_and_gets_no_new_margin_when_it_wakes() {
    let (world, worker) = lone_holder(|it| it, Work::hang);
    note_calls(&world).await_next(&world, is_beat);
    world.run_for(MOMENT);

    world.freeze(worker);
    assert_holding_lasts(&world, "key-0", TERM - MOMENT - Duration::from_nanos(1));
    assert!(world.holder("key-0").is_some());
    world.run_for(Duration::from_nanos(1));
    assert_eq!(world.holder("key-0"), None);

    world.run_for(D);
    world.thaw(worker);
    world.stall(worker, &[Executor::Protocol, Executor::User]);
    world.run_for(MOMENT);
    world.thaw(worker);
    world.run_for(Duration::ZERO);
    assert!(world.checker.facts().running["key-0"].is_empty());
}

#[test]
fn a_holder_writes_nothing_past_its_deadline_although_its_timer_is_held_up() {
    let outcomes = Notes::new();
    let notes = outcomes.clone();
    let handler = move |mut work: Work| {
        let notes = notes.clone();
        async move {
            work.sleep(D * 3 / 2).await;
            notes.add(work.advance().await);
            Ok(())
        }
    };
    let (world, worker) = lone_holder(|it| it, handler);

    world.stall(worker, &[Executor::Renewer]);
    let calls = note_calls(&world);
    world.run_for(D * 3 / 2);

    assert!(matches!(outcomes.all()[..], [Err(Error::NotHolder { .. })]));
    assert_eq!(calls.count(|call| writes_lease(call) && !is_take(call)), 0);
}

#[test]
fn a_pause_past_the_deadline_just_as_a_reply_is_read_renews_nothing() {
    let (world, _) = lone_holder(|it| it, idle);
    let skipped = world.clocks.skipped.clone();
    // The last term has then run out, and the one that this beat would begin has not.
    let pause = move || *skipped.lock().unwrap() += TERM - BEAT / 2;
    let holding = world.holder("key-0");

    let calls = route_first(&world, is_beat, Fate::slow_reply(MOMENT).on_answer(pause));
    calls.await_next(&world, is_beat);
    world.run_for(MOMENT);

    assert_ne!(world.holder("key-0"), holding);
}

#[test]
fn beats_are_a_beat_apart_however_slow_their_replies() {
    let mut world = world_with(0);
    let calls = route_all(&world, is_beat, Fate::slow_reply(BEAT / 2));
    world.start("worker");

    world.run_for(D + BEAT / 2);

    let joined = calls.times(is_join)[0];
    let beats = calls.times(is_beat);
    assert!((BEAT..BEAT + MOMENT).contains(&(beats[0] - joined)));
    assert_eq!(beats, Vec::from_iter((0..10).map(|number| beats[0] + BEAT * number)));
}

#[test]
fn a_beat_that_fails_is_soon_repeated_and_the_outage_is_logged_once() {
    let (world, worker) = lone_holder(|it| it, idle);
    let health = || world.coordinator(worker).health();

    let calls = route_all(&world, is_beat, Fate::fails());
    assert_holding_lasts(&world, "key-0", BEAT * 3);
    calls.assert_are_retries(is_beat);
    assert!(matches!(health(), WorkerHealth::BeatsFailing(_)));

    note_calls(&world);
    assert_holding_lasts(&world, "key-0", BEAT * 3);
    assert_eq!(health(), WorkerHealth::Good);
    let logged = world.journal.counts();
    assert_eq!([logged["a beat failed"], logged["beats are answered again"]], [1, 1]);
}

#[test]
fn three_beats_in_a_row_can_go_unanswered_and_cost_no_lease() {
    let (world, _) = lone_holder(|it| it, idle);
    let mut lost = vec![Fate::slow_reply(D * 10); 3];

    route(&world, move |call| lost.pop_if(|_| is_beat(call)));

    assert_holding_lasts(&world, "key-0", D * 2);
}

#[test]
fn a_beat_that_lands_after_later_ones_costs_no_lease() {
    let (world, _) = lone_holder(|it| it, idle);

    route_first(&world, is_beat, Fate::lands_late(BEAT * 3));

    assert_holding_lasts(&world, "key-0", D);
}

#[test]
fn a_member_whose_row_is_ended_or_altered_stops_at_its_next_beat_and_rejoins_at_once() {
    for change in [
        json!({"ended": true}),
        json!({"name": "another"}),
        json!({"role": "claimant"}),
        json!({"duration_ms": 5_000}),
        json!({"max_leases": 7}),
        json!({"predecessor": NOBODY}),
    ] {
        let (world, worker) = lone_holder(|it| it, idle);
        let old = only_member(&world);

        world.stall(worker, &[Executor::Protocol, Executor::User]);
        edit(&world, Kind::Members, &old, &change);
        world.run_for(BEAT + MOMENT);
        assert_eq!(world.holder("key-0"), None, "{change}");
        world.thaw(worker);
        await_holder(&world, BEAT * 2);

        assert_ne!(lease_row(&world)["holder"], old);
        let old = row(&world, Kind::Members, &old);
        assert_eq!(old["successor"], lease_row(&world)["holder"]);
        assert_eq!([&old["ended"], &old["leaving"]], [true, false]);
    }
}

#[test]
fn a_member_stops_beating_once_its_protocol_thread_has_been_stuck_for_a_duration() {
    let (world, worker) = lone_holder(|it| it, idle);
    let (calls, stuck_at) = (note_calls(&world), world.now());

    world.stall(worker, &[Executor::Protocol]);
    world.run_for(D * 2);

    let went_on_for = *calls.times(is_beat).last().unwrap() - stuck_at;
    assert!((D * 6 / 10..=D).contains(&went_on_for), "{went_on_for:?}");
}

#[test]
fn beats_tell_the_time_the_last_round_and_the_latest_report() {
    let (world, worker) = lone_holder(|it| it, idle);
    let coordinator = world.coordinator(worker);

    coordinator.lease("key-0").unwrap().record_load(100.0);
    world.run_for(D * 4);

    let workers = world.operate(async |admin| admin.workers().await).unwrap();
    assert!(age(&world, workers[0].beat_at_ms) < BEAT * 2);
    assert!(age(&world, world.status().last_round_at_ms) < BEAT * 3);
    assert!(world.lease("key-0").load.is_some());
}

#[test]
fn a_worker_says_that_it_is_leaving_without_waiting_for_its_next_beat() {
    let (world, worker) = lone_holder(|it| it, Work::hang);
    let id = only_member(&world);
    note_calls(&world).await_next(&world, is_beat);
    world.run_for(MOMENT);
    assert_eq!(row(&world, Kind::Members, &id)["leaving"], false);

    world.leave(worker);
    world.run_for(MOMENT);

    assert_eq!(row(&world, Kind::Members, &id)["leaving"], true);
}
