//! The leader's lock, and when a leader may assign.

use leasehold::kcl::Timers;

use super::*;
use crate::simulation::kcl::java_leader;
use crate::simulation::kcl::tables::{LOCK, WORKERS, number};
use crate::simulation::machine::START_DATE;
use crate::simulation::network::Verb;

/// KCL's default.
const JAVA_LOCK: Duration = Duration::from_secs(120);

fn elections(world: &World) -> u64 {
    world.checker.facts().kcl.elections
}

fn await_election(world: &World, count: u64, bound: Duration) {
    world.run_until("the lock is taken", bound, |world| elections(world) == count);
}

fn writes_the_lock(call: &TableCall) -> bool {
    call.verb == Verb::Write && call.key == LOCK
}

/// A worker that stands for leader.
fn start_candidate(world: &mut World, name: &str) -> ProcessId {
    world.start_kcl_worker(name, |it| it, idle)
}

#[test]
fn a_kcl_leader_reassigns_a_lease_only_once_its_holder_has_stopped() {
    let mut world = leader_fleet(&["s0"]);
    world.start_kcl_leader();
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, D * 2);
    start(&mut world, "b", idle);
    world.run_for(D);
    let renewed = cut_off_after_a_renewal(&world, a);
    await_holder(&world, "s0", "b", D * 2);
    assert!(world.now() > renewed + D);
}

#[test]
fn a_kcl_holder_that_has_not_renewed_yet_gets_two_lease_durations() {
    let mut world = leader_fleet(&["s0"]);
    set_owner(&world, "s0", "java");
    world.start_kcl_leader();
    start(&mut world, "a", idle);
    assert!(await_holder(&world, "s0", "a", D * 3) > D * 2);
}

#[test]
fn of_two_kcl_candidates_that_saw_a_free_lock_one_gets_it() {
    let mut world = leader_fleet(&[]);
    let writes = intercept(&world, writes_the_lock, [Fate::slow_request(BEAT * 2)], None);
    start_candidate(&mut world, "a");
    writes.await_count(&world, 1);
    let b = start_candidate(&mut world, "b");
    world.run_for(D);
    assert_eq!((elections(&world), world.leader()), (1, Some(b)));
}

#[test]
fn a_second_kcl_leader_stands_by_and_keeps_the_lock_when_the_first_wakes() {
    let mut world = leader_fleet(&[]);
    let first = world.start_kcl_leader();
    await_election(&world, 1, BEAT);
    let second = world.start_kcl_leader();
    world.run_for(D * 4);
    assert_eq!(elections(&world), 1);

    // Both have one name, so only the version tells whose the lock is.
    world.freeze(first);
    await_election(&world, 2, D * 3);
    world.thaw(first);
    world.run_for(D * 2);
    assert_eq!((elections(&world), world.leader()), (2, Some(second)));
}

#[test]
fn a_preempted_kcl_worker_cannot_renew_the_lock() {
    let mut world = leader_fleet(&[]);
    start_candidate(&mut world, "a");
    await_election(&world, 1, BEAT);
    let leader = world.start_kcl_leader();
    world.run_for(D * 4);
    assert_eq!((elections(&world), world.leader()), (2, Some(leader)));
}

#[test]
fn a_kcl_leader_that_preempts_java_waits_133_seconds() {
    let mut world = leader_fleet(&["s0"]);
    java_leader::start(&world, JAVA_LOCK, 0);
    start(&mut world, "a", idle);
    world.start_kcl_leader();
    await_election(&world, 1, BEAT);
    let waited = await_holder(&world, "s0", "a", BEAT * 136);
    assert!(waited >= BEAT * 133, "{waited:?}");
}

#[test]
fn a_kcl_worker_waits_for_javas_lock_to_expire_and_for_its_last_pass() {
    let mut world = leader_fleet(&["s0"]);
    java_leader::start(&world, JAVA_LOCK, 1);
    start_candidate(&mut world, "a");
    world.run_for(JAVA_LOCK);
    assert_eq!(elections(&world), 0);
    await_election(&world, 1, JAVA_LOCK);
    assert!(await_holder(&world, "s0", "a", D * 2) >= D);
}

#[test]
fn the_wait_for_java_binds_the_next_kcl_leader_too() {
    // The first crashes before any heartbeat, crashes after some, or shuts down.
    for (lasts, crashes) in [(BEAT, true), (D, true), (D, false)] {
        let mut world = leader_fleet(&["s0"]);
        java_leader::start(&world, D * 6, 0);
        start(&mut world, "a", idle);
        let first = world.start_kcl_leader();
        await_election(&world, 1, BEAT);
        world.run_for(lasts);
        if crashes {
            world.crash(first);
        } else {
            world.leave(first);
        }
        world.start_kcl_leader();
        await_holder(&world, "s0", "a", D * 11);
    }
}

#[test]
fn a_kcl_leaders_term_counts_from_the_sending_of_its_last_write_of_the_lock() {
    for prompt_writes in [0, 1] {
        let mut world = leader_fleet(&[]);
        world.kcl.timers = Timers::default().scan_interval(BEAT / 2);
        start(&mut world, "a", idle);
        let mut fates = vec![Fate::slow_reply(Duration::ZERO); prompt_writes];
        fates.push(Fate::slow_reply(SLOW));
        let writes = intercept(&world, writes_the_lock, fates, Some(Fate::fails()));
        world.start_kcl_leader();
        writes.await_count(&world, prompt_writes + 1);
        // Each round has a new lease to assign.
        for number in 0..24 {
            world.add_shard(Shard::new(format!("s{number}")));
            world.run_for(BEAT / 2);
        }
        assert!(holder(&world, "s10").is_some() && holder(&world, "s20").is_none());
    }
}

#[test]
fn a_kcl_leader_that_is_paused_in_a_round_sends_nothing() {
    let mut world = leader_fleet(&[]);
    start(&mut world, "a", idle);
    world.clocks = Default::default();
    let (leader, skipped) = (world.start_kcl_leader(), Arc::clone(&world.clocks.skipped));
    world.run_for(D + BEAT);
    world.add_shard(Shard::new("s0"));
    let pause = Fate::slow_reply(Duration::ZERO).on_answer(move || *skipped.lock().unwrap() += D);
    let scans = move |call: &TableCall| call.by == leader && call.verb == Verb::List;
    intercept(&world, scans, [pause], None).await_count(&world, 1);
    world.run_for(BEAT);
    assert_eq!(holder(&world, "s0"), None);
}

#[test]
fn a_kcl_leader_deletes_only_the_rows_of_workers_that_stay_away() {
    let mut world = leader_fleet(&[]);
    world.kcl.tables.lock().unwrap().create(WORKERS);
    let report = |world: &World, name, hours_ago: u64| {
        let time = number(START_DATE.as_secs() - hours_ago * 3600);
        world.edit_kcl_row(WORKERS, name, &ItemUpdate::default().set("lut", time));
    };
    for (name, hours_ago) in [("back", 25), ("gone", 25), ("recent", 23)] {
        report(&world, name, hours_ago);
    }
    let is_deletion = |call: &TableCall| call.verb == Verb::Delete;
    let deletions = intercept(&world, is_deletion, [Fate::slow_request(BEAT)], None);
    world.start_kcl_leader();
    deletions.await_count(&world, 1);
    report(&world, "back", 0);
    world.run_for(D);
    let remain = ["back", "gone", "recent"].map(|name| world.kcl.row(WORKERS, name).is_some());
    assert_eq!(remain, [true, false, true]);
}
