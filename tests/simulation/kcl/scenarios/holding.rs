//! How long a lease is held, and when its handler may run.

use super::*;
use crate::simulation::network::Verb;
use crate::simulation::work::Mischief;

#[test]
fn a_kcl_term_counts_from_the_sending_of_a_take_or_a_renewal() {
    for prompt_writes in [0, 1] {
        let mut world = taker_fleet(&["s0"]);
        let mut fates = vec![Fate::slow_reply(Duration::ZERO); prompt_writes];
        fates.push(Fate::slow_reply(SLOW));
        let writes = intercept(&world, TableCall::writes_a_lease, fates, Some(Fate::fails()));
        let a = start(&mut world, "a", idle);
        let sent = writes.await_count(&world, prompt_writes + 1);
        world.run_for(TERM - BEAT / 10);
        assert_eq!(runs_on(&world, "s0"), Some(a));
        world.run_for(sent + TERM - world.now());
        assert!(world.checker.facts().running["s0"].is_empty(), "the handler has stopped");
    }
}

#[test]
fn a_lapsed_kcl_lease_is_not_renewed() {
    let mut world = taker_fleet(&["s0"]);
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, BEAT);
    let writes = intercept(&world, TableCall::writes_a_lease, [], Some(Fate::default()));
    world.run_until("the lease lapses", D, |world| world.holder("s0").is_none());
    let lapsed = world.now();
    world.run_for(D);
    assert!(writes.calls().iter().all(|call| call.at < lapsed || call.changes(OWNER)));
}

#[test]
fn a_kcl_lease_outlives_the_lost_reply_to_a_take_or_a_renewal() {
    let mut world = taker_fleet(&["s0"]);
    let lost = || [Fate::lands_late(Duration::ZERO)];
    intercept(&world, TableCall::writes_a_lease, lost(), None);
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, BEAT);
    let holding = world.holder("s0");
    intercept(&world, TableCall::writes_a_lease, lost(), None);
    world.run_for(D * 2);
    assert_eq!(world.holder("s0"), holding);
}

#[test]
fn a_kcl_holder_does_not_take_the_writes_of_others_for_its_unanswered_one() {
    for owners in [&["b"][..], &["b", "a"]] {
        let mut world = taker_fleet(&["s0"]);
        let a = start(&mut world, "a", idle);
        await_run(&world, "s0", a, BEAT);
        let writes =
            intercept(&world, TableCall::writes_a_lease, [Fate::fails(), Fate::fails()], None);
        writes.await_count(&world, 2);
        owners.iter().for_each(|name| set_owner(&world, "s0", name));
        writes.await_count(&world, 3);
        world.run_for(BEAT / 10);
        assert_eq!(world.holder("s0"), None, "{owners:?}");
    }
}

#[test]
fn a_failed_kcl_handler_runs_again_only_under_a_new_token() {
    let mut world = taker_fleet(&["s0"]);
    let a = start(&mut world, "a", |work| Mischief::Fail.play(work, BEAT / 2, || false));
    await_run(&world, "s0", a, BEAT);
    intercept(&world, TableCall::writes_a_lease, [], Some(Fate::fails()));
    world.run_for(BEAT * 3);
    stop_intercepting(&world);
    await_run(&world, "s0", a, BEAT);
}

#[test]
fn a_kcl_child_waits_for_both_parents_even_while_it_cannot_read_them() {
    let mut world = taker_fleet(&["s0", "s1"]);
    let a = start(&mut world, "a", |work: Work| {
        let delay = if work.lease.key().as_str() == "s0" { BEAT } else { D * 5 };
        Mischief::Finish.play(work, delay, || false)
    });
    await_holder(&world, "s0+s1", "a", D * 3);
    let reads_a_parent = |call: &TableCall| call.verb == Verb::Get && call.key == "s1";
    intercept(&world, reads_a_parent, [], Some(Fate::fails()));
    world.run_for(D);
    stop_intercepting(&world);
    await_run(&world, "s0+s1", a, D * 3);

    // The next owner of the finished shards runs no handler for them.
    world.leave(a);
    world.run_for(BEAT);
    start(&mut world, "b", idle);
    await_holder(&world, "s0", "b", BEAT);
    world.run_for(BEAT);
}
