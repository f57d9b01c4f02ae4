//! The conditions of writes to a lease.

use leasehold::Error;
use leasehold::kcl::{Assignment, Pending, Position, Update};

use super::*;

#[test]
fn a_kcl_handoff_is_refused_once_either_owner_has_changed() {
    let world = taker_fleet(&["s0"]);
    set_owner(&world, "s0", "a");
    let held_by_a = read(&world, "s0");
    set_owner(&world, "s0", "b");
    assert!(matches!(begin_handoff(&world, held_by_a, "c"), Written::Refused(_)));

    // In a handoff from a to b, `leaseOwner` is b again.
    let held_by_b = read(&world, "s0");
    set_owner(&world, "s0", "a");
    assert!(matches!(begin_handoff(&world, read(&world, "s0"), "b"), Written::Applied(_)));
    assert!(matches!(begin_handoff(&world, held_by_b, "c"), Written::Refused(_)));
}

#[test]
fn a_kcl_assignment_ends_the_handoff_that_it_finds() {
    let world = taker_fleet(&["s0"]);
    set_owner(&world, "s0", "a");
    begin_handoff(&world, read(&world, "s0"), "b");
    let seen = read(&world, "s0");
    world.on_kcl_table(async move |table| table.assign(&seen, &"c".parse()?).await);
    assert_eq!(holder(&world, "s0").as_deref(), Some("c"));
}

#[test]
fn a_second_creation_leaves_a_kcl_lease_alone() {
    let mut world = taker_fleet(&["s0"]);
    start(&mut world, "a", Work::steadily);
    world.run_for(D);
    assert!(!world.add_shard(Shard::new("s0")));
}

#[test]
fn a_kcl_checkpoint_that_lands_late_is_refused() {
    let mut world = taker_fleet(&["s0"]);
    let a = start(&mut world, "a", Work::steadily);
    let is_checkpoint = move |call: &TableCall| call.changes("checkpoint");
    intercept(&world, is_checkpoint, [Fate::lands_late(D * 2)], None).await_count(&world, 1);
    world.run_for(D * 3);
    assert_eq!(world.holder("s0"), Some((a, 1)));
}

#[test]
fn a_kcl_position_cannot_go_back_and_a_checkpoint_clears_the_pending_one() {
    let mut world = taker_fleet(&["s0"]);
    let a = start(&mut world, "a", idle);
    await_run(&world, "s0", a, BEAT);
    let assignment: Assignment = world.kcl.coordinator(a).unwrap().assignments().remove(0);
    let update = |update: Update| {
        let assignment = assignment.clone();
        let call = world.call(a, async move { assignment.update(update).await });
        world.answer(&call, "the update is answered", BEAT)
    };
    let at = |text: &str| text.parse::<Position>().unwrap();

    update(Update::Prepare(Pending::new(at("1:5"), None))).unwrap();
    assert!(read(&world, "s0").pending.is_some());
    update(Update::Checkpoint(at("1:5"))).unwrap();
    assert_eq!(read(&world, "s0").pending, None);
    for back in [Update::Checkpoint(at("1:4")), Update::Prepare(Pending::new(at("1:4"), None))] {
        assert!(matches!(update(back), Err(Error::Invalid(_))));
    }
}
