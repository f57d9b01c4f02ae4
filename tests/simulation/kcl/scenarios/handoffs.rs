//! Moving a live lease, and ending a handoff that its holder does not.

use super::*;
use crate::simulation::kcl::tables::CHECKPOINT_OWNER;

const HANDOFF_TIMEOUT: Duration = Duration::from_secs(30);

/// Worker a runs the lease, and the leader has just asked it to hand that to b.
fn in_a_handoff<F: Future<Output = HandlerResult> + Send + 'static>(
    handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
    stops_taking: bool,
) -> (World, ProcessId) {
    let mut world = leader_fleet(&["s0"]);
    world.start_kcl_leader();
    let a = start(&mut world, "a", handler);
    await_run(&world, "s0", a, D * 2);
    let b = start(&mut world, "b", idle);
    world.run_for(D);
    if stops_taking {
        world.kcl.coordinator(a).unwrap().stop_taking();
    }
    let coordinator = world.kcl.coordinator(b).unwrap();
    world.call(b, async move { coordinator.admin().pin("s0", "b").await.unwrap() });
    world.run_until("the handoff begins", D, |world| {
        world.kcl.row(LEASES, "s0").unwrap().has(CHECKPOINT_OWNER)
    });
    (world, b)
}

/// A Java worker holds the lease in a handoff to b. Returns when the leader forces that.
fn outstay_a_handoff(world: &mut World, fate_of_forcing: Fate) -> Duration {
    set_owner(world, "s0", "java");
    begin_handoff(world, read(world, "s0"), "b");
    let forcing = intercept(world, TableCall::is_assignment, [fate_of_forcing], None);
    world.start_kcl_leader();
    while forcing.calls().is_empty() {
        assert!(world.now() < HANDOFF_TIMEOUT + D * 2, "the handoff is never forced");
        renew_by_hand(world, "s0");
        world.run_for(BEAT);
    }
    forcing.calls()[0].at
}

#[test]
fn a_kcl_holder_hands_over_as_soon_as_its_handler_has_stopped() {
    let (world, b) = in_a_handoff(Work::steadily, false);
    world.run_until("a lets go", D / 2, |world| holder(world, "s0").as_deref() != Some("a"));
    assert_eq!(holder(&world, "s0").as_deref(), Some("b"));
    await_run(&world, "s0", b, D + BEAT);
}

#[test]
fn a_kcl_successor_waits_for_a_handler_that_does_not_stop() {
    let (world, b) = in_a_handoff(Work::hang, false);
    assert!(await_run(&world, "s0", b, HANDOFF_TIMEOUT + D * 2) > HANDOFF_TIMEOUT);
}

#[test]
fn a_kcl_holder_that_ignores_a_handoff_stops_before_it_is_forced() {
    let (world, b) = in_a_handoff(idle, true);
    await_run(&world, "s0", b, HANDOFF_TIMEOUT + D * 3);
}

#[test]
fn a_kcl_leader_forces_a_handoff_that_java_outstays() {
    let mut world = leader_fleet(&["s0"]);
    let forced = outstay_a_handoff(&mut world, Fate::slow_reply(Duration::ZERO));
    assert!(forced > HANDOFF_TIMEOUT + D);
    await_holder(&world, "s0", "b", BEAT);
}

#[test]
fn a_forced_kcl_handoff_that_lands_late_leaves_the_next_holder_alone() {
    let mut world = leader_fleet(&["s0"]);
    outstay_a_handoff(&mut world, Fate::lands_late(D));
    await_holder(&world, "s0", "b", D / 2);
    let counter = read(&world, "s0").counter;
    world.run_for(D);
    assert_eq!(read(&world, "s0").counter, counter);
}

#[test]
fn a_late_forcing_spares_a_later_kcl_handoff_between_the_same_workers() {
    let mut world = leader_fleet(&["s0"]);
    outstay_a_handoff(&mut world, Fate::lands_late(D));
    await_holder(&world, "s0", "b", D / 2);
    set_owner(&world, "s0", "java");
    begin_handoff(&world, read(&world, "s0"), "b");
    for _ in 0..15 {
        renew_by_hand(&world, "s0");
        world.run_for(BEAT);
        assert_eq!(holder(&world, "s0").as_deref(), Some("java"));
    }
}

#[test]
fn a_restarted_kcl_worker_ends_a_handoff_only_once_its_row_stands_still() {
    let mut world = taker_fleet(&["s0"]);
    let first = start(&mut world, "a", Work::hang);
    await_run(&world, "s0", first, BEAT);
    begin_handoff(&world, read(&world, "s0"), "b");
    let second = start(&mut world, "a", idle);
    world.run_for(D + BEAT);
    assert_eq!(holder(&world, "s0").as_deref(), Some("a"));

    world.crash(first);
    world.crash(second);
    start(&mut world, "a", idle);
    await_holder(&world, "s0", "b", D + BEAT);
}
