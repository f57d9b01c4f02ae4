//! Taking, stealing and adopting leases.

use super::*;
use crate::simulation::network::Verb;

/// Worker a runs two leases and has just renewed them.
fn ready_for_a_steal() -> World {
    let mut world = taker_fleet(&["s0", "s1"]);
    start(&mut world, "a", idle);
    world.run_for(BEAT * 7 / 2);
    world
}

#[test]
fn a_kcl_lease_that_is_renewed_is_not_taken() {
    let mut world = taker_fleet(&["s0"]);
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, BEAT);
    start(&mut world, "b", idle);
    world.run_for(D * 7);
    assert_eq!(world.holder("s0"), Some((a, 1)));
}

#[test]
fn an_eager_kcl_taker_waits_until_the_holder_has_stopped() {
    let mut world = taker_fleet(&["s0"]);
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, BEAT);
    let b = start(&mut world, "b", idle);
    let renewed = cut_off_after_a_renewal(&world, a);
    while runs_on(&world, "s0") != Some(b) {
        assert!(world.now() < renewed + D + BEAT * 2);
        take_now(&world, b);
        world.run_for(BEAT / 2);
    }
}

#[test]
fn a_take_of_an_expired_kcl_lease_loses_to_a_renewal() {
    let mut world = taker_fleet(&["s0"]);
    set_owner(&world, "s0", "java");
    let takes = intercept(&world, TableCall::is_take, [Fate::slow_request(BEAT)], None);
    start(&mut world, "a", idle);
    takes.await_count(&world, 1);
    renew_by_hand(&world, "s0");
    world.run_for(D);
    assert_eq!(holder(&world, "s0").as_deref(), Some("java"));
}

#[test]
fn a_kcl_take_does_not_date_an_earlier_write_from_its_own_sending() {
    let mut world = taker_fleet(&[]);
    let (a, b) = (start(&mut world, "a", idle), start(&mut world, "b", idle));
    world.run_for(BEAT);
    world.add_shard(Shard::new("s0"));

    // One pass fails, and its first write lands just after the scan of the next.
    intercept(&world, TableCall::is_take, [Fate::lands_late(BEAT)], Some(Fate::fails()));
    take_now(&world, a);
    let scans_or_takes =
        move |call: &TableCall| call.by == a && (call.verb == Verb::List || call.writes_a_lease());
    let fates = [Fate::slow_reply(SLOW), Fate::fails(), Fate::slow_reply(Duration::ZERO)];
    intercept(&world, scans_or_takes, fates, Some(Fate::fails()));
    let coordinator = world.kcl.coordinator(a).unwrap();
    world.call(a, async move { coordinator.take_now().await });

    // The other worker times the counter from that landing.
    await_holder(&world, "s0", "a", BEAT);
    take_now(&world, b);
    world.run_for(D);
    take_now(&world, b);
    await_run(&world, "s0", b, BEAT);
}

#[test]
fn a_kcl_thief_waits_until_its_victim_has_stopped() {
    let mut world = ready_for_a_steal();
    let steals = intercept(&world, TableCall::is_take, [], None);
    let b = start(&mut world, "b", idle);
    steals.await_count(&world, 1);
    assert!(await_run(&world, &steals.calls()[0].key, b, D + BEAT) >= D);
}

#[test]
fn a_kcl_thief_that_exits_during_its_wait_does_not_free_the_lease() {
    // It is asked to shut down before the reply to its steal, or after it.
    for pause in [BEAT / 4, BEAT] {
        let mut world = ready_for_a_steal();
        let steals = intercept(&world, TableCall::is_take, [Fate::slow_reply(BEAT / 2)], None);
        let b = start(&mut world, "b", idle);
        steals.await_count(&world, 1);
        world.run_for(pause);
        world.leave(b);
        world.run_until("it exits", BEAT * 3, |world| world.scheduler.has_crashed(b));
        assert_eq!(holder(&world, &steals.calls()[0].key).as_deref(), Some("b"));
    }
}

#[test]
fn a_kcl_worker_takes_over_from_an_earlier_process_of_its_name() {
    let mut world = taker_fleet(&["s0"]);
    let earlier = start(&mut world, "a", idle);
    await_run(&world, "s0", earlier, BEAT);
    // Its first renewal then comes after the earlier process's next one.
    world.run_for(BEAT);
    let later = start(&mut world, "a", idle);
    await_run(&world, "s0", later, D + BEAT);
}

#[test]
fn a_stale_entry_in_the_index_of_kcl_owners_is_not_adopted() {
    let mut world = leader_fleet(&["s0"]);
    world.kcl.tables.lock().unwrap().index_lag = D * 4;
    set_owner(&world, "s0", "b");
    world.run_for(D * 5);
    set_owner(&world, "s0", "a");
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, D + BEAT);
    start(&mut world, "b", idle);
    world.run_for(D * 2);
    assert_eq!(runs_on(&world, "s0"), Some(a));
}
