//! Warm handoffs: the giver works on until the receiver is ready, fails or runs out of time.

use std::time::Duration;

use leasehold::info::{EventKind, Health, LeaseState};
use leasehold::store::Kind;
use leasehold::{Admin, Builder};

use super::world_with;
use crate::simulation::hints::HintFaults;
use crate::simulation::locks::Place;
use crate::simulation::network::Fate;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::services::{Preparing, Service};
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

const WARMING: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);
const KEY: &str = "key-0";

/// One worker, `giver`, which holds every lease. Every warm-up goes as `preparing` says.
fn lone_giver(keys: usize, preparing: Preparing, has_hints: bool) -> (World, Service, ProcessId) {
    let mut world = world_with(keys);
    if has_hints {
        world.hints().pass(HintFaults::default());
    }
    let service = Service::new(&world, move || preparing);
    (world.service, world.place) = (Some(service.clone()), Some(Place::default()));
    let giver = world.start("giver");
    world.settle(keys);
    (world, service, giver)
}

/// With a receiver that has begun to warm up for the one lease, at an operator's request.
fn warming(preparing: Preparing) -> (World, Service, [ProcessId; 2]) {
    let (mut world, service, giver) = lone_giver(1, preparing, true);
    let receiver = world.start("receiver");
    world.settle(1);
    world.operate(async |admin| admin.move_lease(KEY, "receiver").await).unwrap();
    world.run_until("it warms up", BEAT, |_| !service.seen().warm_ups.is_empty());
    (world, service, [giver, receiver])
}

fn holder(world: &World) -> Option<ProcessId> {
    world.holder(KEY).map(|(process, _)| process)
}

#[test]
fn every_planned_move_waits_for_the_warm_up_and_then_leaves_the_lease_idle_only_briefly() {
    let causes: [fn(&World, ProcessId); 4] = [
        |world, _| world.operate(async |admin| admin.thaw().await).unwrap(),
        |world, _| world.operate(async |admin| admin.pin(KEY, "receiver").await).unwrap(),
        |world, _| world.operate(async |admin| admin.drain("giver").await).unwrap(),
        World::leave,
    ];
    for (cause, has_hints) in causes.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (mut world, service, giver) = lone_giver(2, Preparing::Takes(WARMING), has_hints);
        world.operate(async |admin| admin.freeze().await).unwrap();
        let receiver = world.start("receiver");
        world.settle(2);

        cause(&world, giver);

        world.run_until("it warms up", BEAT * 4, |_| !service.seen().warm_ups.is_empty());
        let call = service.seen().warm_ups.remove(0);
        world.run_until("the giver stops", D, |it| it.holder(&call.key).is_none());
        let (waited, stopped) = (world.now() - call.began, world.now());
        world.await_takeover(giver, std::slice::from_ref(&call.key), BEAT / 4);
        let start = service.seen().starts.into_iter().rfind(|it| it.key == call.key).unwrap();
        let delay = if has_hints { BEAT / 2 } else { BEAT * 4 };
        assert!((WARMING..WARMING + delay).contains(&waited), "the giver stopped after {waited:?}");
        assert!(start.is_warm && start.process == receiver && start.at >= stopped, "{start:?}");
    }
}

#[test]
fn operators_see_what_is_warming_and_where() {
    let (world, ..) = warming(Preparing::Hangs);

    let explanation = world.operate(async |admin| admin.explain(KEY).await).unwrap();

    assert_eq!(explanation.summary, "Held by giver, while receiver warms up for it.");
    assert_eq!(explanation.lease.state, LeaseState::Warming);
    assert_eq!((world.status().leases.warming, world.status().health), (1, Health::Good));
}

#[test]
fn a_move_back_during_a_warm_up_is_refused_and_not_ignored() {
    let (world, ..) = warming(Preparing::Hangs);

    let refusal = world.operate(async |admin| admin.move_lease(KEY, "giver").await).unwrap_err();

    assert!(refusal.to_string().contains("it is on its way from there"), "{refusal}");
}

/// The moves to `receiver` and its failed warm-ups, as the history has them.
fn receivers_history(world: &World) -> Vec<String> {
    world.run_for(BEAT * 2);
    let events = world.operate(async |admin| admin.explain(KEY).await).unwrap().events;
    let names_it = |side: &Option<String>| side.as_deref() == Some("receiver");
    let events = events.into_iter().rev().filter(|it| it.kind != EventKind::MoveRequested);
    let events = events.filter(|it| names_it(&it.items[0].new) || names_it(&it.items[0].old));
    events.map(|it| format!("{}: {}", it.kind, it.reason.unwrap_or_default())).collect()
}

#[test]
fn the_history_has_a_move_only_once_it_is_made() {
    const MOVED: &str = "moved: an operator moved it";
    const FAILED: &str = "failed to warm up: no cache";
    type Story = (Preparing, fn(&mut World, ProcessId), &'static [&'static str]);
    let stories: [Story; 4] = [
        (Preparing::Takes(WARMING), |_, _| {}, &[MOVED]),
        (Preparing::FailsAfter(WARMING), |_, _| {}, &[FAILED]),
        (Preparing::FailsAfter(WARMING), |world, giver| world.leave(giver), &[FAILED, MOVED]),
        (
            Preparing::Hangs,
            |world, _| world.operate(async |it| it.pin(KEY, "giver").await).unwrap(),
            &[],
        ),
    ];
    for (preparing, meanwhile, expected) in stories {
        let (mut world, _, [giver, _]) = warming(preparing);
        assert_eq!(receivers_history(&world), [""; 0]);

        meanwhile(&mut world, giver);

        world.run_for(D);
        assert_eq!(receivers_history(&world), expected);
    }
}

#[test]
fn a_warm_up_that_fails_or_hangs_leaves_the_lease_where_it_is_and_says_why() {
    for (preparing, cause) in [
        (Preparing::FailsAfter(BEAT), "no cache"),
        (Preparing::Panics, "it panicked: on purpose"),
        (Preparing::Hangs, "it timed out after 30s"),
    ] {
        let (world, service, _) = warming(preparing);
        let holding = world.holder(KEY);

        world.run_for(TIMEOUT + D);

        assert_eq!(world.holder(KEY), holding);
        assert_eq!(world.why(KEY), format!("its warm-up failed on receiver: {cause}"));
        assert_eq!(world.status().health, Health::Warning);
        let calls = service.seen().warm_ups;
        assert!(calls.len() == 1 && calls[0].is_dropped, "{calls:?}");
        world.run_until("it is tried again", D * 6, |_| service.seen().warm_ups.len() == 2);
    }
}

#[test]
fn a_worker_whose_warm_ups_all_fail_is_offered_one_budget_of_moves_and_then_left_alone() {
    let (mut world, service, giver) = lone_giver(100, Preparing::FailsAfter(BEAT / 10), true);

    world.start("receiver");
    world.run_for(D * 3);

    assert_eq!((service.seen().warm_ups.len(), world.keys_of(giver).len()), (32, 100));
    let key = service.seen().warm_ups.remove(0).key;
    let moves = world.operate(async move |admin| admin.explain(&key).await).unwrap();
    assert!(moves.events.len() <= 4, "{:?}", moves.events);
}

#[test]
fn a_lease_moves_cold_after_a_failed_warm_up_if_its_giver_must_go() {
    let causes: [fn(&World, ProcessId); 3] = [
        |world, _| world.operate(async |admin| admin.pin(KEY, "receiver").await).unwrap(),
        |world, _| world.operate(async |admin| admin.drain("giver").await).unwrap(),
        World::leave,
    ];
    for cause in causes {
        let (world, service, [giver, receiver]) = warming(Preparing::FailsAfter(WARMING));

        cause(&world, giver);

        let took = world.run_until("it moves", D, |it| holder(it) == Some(receiver));
        assert!(took > WARMING - BEAT && !service.seen().starts.pop().unwrap().is_warm);
    }
}

#[test]
fn a_worker_runs_no_more_warm_ups_at_once_than_its_cap() {
    let (mut world, service, giver) = lone_giver(14, Preparing::Takes(WARMING), true);
    let receiver = world.start_with("receiver", |it| it.max_warm_ups(3), Work::steadily);
    world.operate(async |admin| admin.drain("giver").await).unwrap();
    let mut most = 0;

    world.run_until("all have moved", WARMING * 5 + BEAT * 2, |world| {
        let running =
            service.seen().warm_ups.into_iter().filter(|it| !it.has_returned && !it.is_dropped);
        most = most.max(running.count());
        world.keys_of(receiver).len() == 14
    });

    assert_eq!(most, 3);
    assert!(service.seen().starts.iter().all(|it| it.is_warm || it.process == giver));
}

#[test]
fn a_long_queue_of_warm_ups_is_not_taken_for_a_receiver_that_is_stuck() {
    let (mut world, service, giver) = lone_giver(8, Preparing::Takes(WARMING), true);
    let slow = |it: Builder| it.max_warm_ups(1).prepare_timeout(WARMING + BEAT);
    let receiver = world.start_with("receiver", slow, Work::steadily);
    world.operate(async |admin| admin.drain("giver").await).unwrap();

    world.run_until("all have moved", WARMING * 9, |world| world.keys_of(receiver).len() == 8);

    assert!(service.seen().starts.iter().all(|it| it.is_warm || it.process == giver));
}

#[test]
fn a_warm_up_is_cancelled_when_the_plan_changes() {
    let changes: [fn(&World, ProcessId); 3] = [
        |world, _| world.operate(async |admin| admin.pin(KEY, "giver").await).unwrap(),
        |world, _| world.operate(async |admin| admin.drain("receiver").await).unwrap(),
        World::leave,
    ];
    for change in changes {
        let (world, service, [_, receiver]) = warming(Preparing::Hangs);
        let holding = world.holder(KEY);

        change(&world, receiver);

        world.run_until("it is dropped", BEAT, |_| service.seen().warm_ups[0].is_dropped);
        world.run_for(D);
        assert_eq!((world.holder(KEY), world.lease(KEY).state), (holding, LeaseState::Held));
    }
}

#[test]
fn a_failover_does_not_wait_for_a_warm_up() {
    let (mut world, service, [giver, receiver]) = warming(Preparing::Hangs);
    // By now the receiver reads the lease seldom.
    world.run_for(D);

    world.crash(giver);

    world.run_until("it runs again", BEAT / 8, |it| holder(it) == Some(receiver));
    world.run_for(BEAT / 8);
    assert!(service.seen().warm_ups[0].is_dropped && !service.seen().starts.pop().unwrap().is_warm);
}

#[test]
fn nor_does_it_wait_for_one_that_keeps_its_new_worker_full() {
    let mut world = world_with(2);
    world.service = Some(Service::new(&world, || Preparing::Hangs));
    let mut start = |name| {
        world.start_with(name, |it| it.max_leases(1).prepare_timeout(D * 30), Work::steadily)
    };
    let [giver, victim] = ["giver", "victim"].map(&mut start);
    world.settle(2);
    world.start_with("receiver", |it| it.max_leases(1).prepare_timeout(D * 30), Work::steadily);
    world.settle(2);
    let (moving, orphans) = (world.keys_of(giver).remove(0), world.keys_of(victim));
    world.operate(async move |admin| admin.move_lease(&moving, "receiver").await).unwrap();
    world.run_for(BEAT * 4);

    world.crash(victim);

    world.await_takeover(victim, &orphans, D * 2);
}

#[test]
fn a_receiver_that_dies_costs_the_giver_nothing() {
    let (mut world, _, [_, receiver]) = warming(Preparing::Takes(WARMING));
    let holding = world.holder(KEY);

    world.crash(receiver);
    world.run_for(D * 2);

    assert_eq!(world.holder(KEY), holding);
}

#[test]
fn a_new_leader_carries_a_warm_up_on() {
    let (mut world, service, leader) = lone_giver(1, Preparing::Takes(D * 2), true);
    let [_, receiver] = ["second", "receiver"].map(|name| world.start(name));
    world.operate(async |admin| admin.pin(KEY, "second").await).unwrap();
    world.run_until("it has moved", D * 3, |it| holder(it).is_some_and(|it| it != leader));
    world.operate(async |admin| admin.pin(KEY, "receiver").await).unwrap();
    world.run_for(D);

    world.crash(leader);

    world.run_until("it moves", D + BEAT, |it| holder(it) == Some(receiver));
    assert!(service.seen().starts.pop().unwrap().is_warm);
}

#[test]
fn a_shutdown_waits_one_prepare_timeout_however_many_warm_ups_hang() {
    let (mut world, _, giver) = lone_giver(6, Preparing::Hangs, false);
    world.operate(async |admin| admin.freeze().await).unwrap();
    let receiver = world.start_with("receiver", |it| it.max_warm_ups(1), Work::steadily);
    world.settle(6);

    world.leave(giver);

    let has_left = |world: &World| world.workers[&giver].coordinator.lock().unwrap().is_none();
    assert!(world.run_until("it has left", TIMEOUT + BEAT * 8, has_left) > TIMEOUT);
    assert_eq!(world.keys_of(receiver).len(), 6);
}

#[test]
fn a_receiver_that_cannot_report_does_not_hold_up_a_drain_for_ever() {
    let (world, _, [giver, receiver]) = warming(Preparing::Takes(WARMING));
    world.on_call(move |call| {
        let is_write = call.change.mutations().next().is_some();
        (call.by == receiver && call.kind == Kind::Blobs && is_write).then(Fate::denied)
    });

    world.operate(async |admin| admin.drain("giver").await).unwrap();

    world.await_takeover(giver, &[KEY.into()], TIMEOUT + D * 2);
}

#[test]
fn a_warm_up_begins_again_when_an_operator_changes_its_lease() {
    let (world, service, [_, receiver]) = warming(Preparing::Takes(WARMING));

    world.operate(relabel).unwrap();

    world.run_until("it moves", D, |it| holder(it) == Some(receiver));
    let seen = service.seen();
    assert!(seen.warm_ups.len() == 2 && seen.starts.last().unwrap().is_warm, "{:?}", seen.warm_ups);
}

#[test]
fn what_was_built_is_not_used_if_the_take_finds_the_lease_changed() {
    let (world, service, [giver, receiver]) = warming(Preparing::Takes(WARMING));
    world.run_until("the giver stops", D, |it| holder(it) != Some(giver));
    world.freeze(receiver);
    world.run_for(BEAT / 4);
    world.operate(relabel).unwrap();
    world.thaw(receiver);

    world.run_until("it moves", BEAT, |it| holder(it) == Some(receiver));

    assert!(!service.seen().starts.pop().unwrap().is_warm);
}

async fn relabel(admin: Admin) -> leasehold::Result<()> {
    admin.label(KEY, [("tier".into(), Some("gold".into()))].into()).await
}
