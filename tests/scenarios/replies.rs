//! Writes that land, and whose replies do not.

use super::{Notes, fleet, world_with};
use crate::simulation::network::{Applied, Reply};
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

/// Returns the keys for which a reply has been lost: one at most.
fn lose_next_reply(world: &World, to: fn(&Applied) -> bool) -> Notes<String> {
    let lost = Notes::new();
    let notes = lost.clone();
    world.on_write(move |write| {
        if !to(write) || !notes.all().is_empty() {
            return Reply::Deliver;
        }
        notes.add(write.key.clone());
        Reply::Lose
    });
    lost
}

#[test]
fn the_reply_to_a_take_is_lost_and_the_taker_gets_its_lease() {
    let mut world = world_with(1);
    let lost = lose_next_reply(&world, Applied::is_take);
    let worker = world.start("worker");

    world.run_until("it holds the lease", D / 2, |world| world.keys_of(worker) == ["key-0"]);

    assert_eq!(lost.all(), ["key-0"]);
}

#[test]
fn the_reply_to_a_checkpoint_is_lost_and_the_holder_keeps_its_lease() {
    let (mut world, outcomes) = (world_with(1), Notes::new());
    let lost = lose_next_reply(&world, Applied::is_checkpoint);
    let notes = outcomes.clone();
    world.start_with(
        "worker",
        |it| it,
        move |mut work| {
            let notes = notes.clone();
            async move {
                notes.add(work.advance().await.is_ok());
                work.steadily().await
            }
        },
    );
    world.run_until("it holds the lease", D, |world| world.holder("key-0").is_some());
    let holding = world.holder("key-0");

    assert!(world.run_while(D * 2, |world| world.holder("key-0") == holding));
    assert_eq!((lost.all().len(), outcomes.all()), (1, vec![true]));
}

#[test]
fn the_reply_to_a_release_is_lost_and_the_giver_keeps_its_other_lease() {
    let (mut world, [giver]) = fleet(2);
    let holdings = ["key-0", "key-1"].map(|key| world.holder(key));
    let lost = lose_next_reply(&world, Applied::is_release);

    let receiver = world.start("receiver");
    world.run_until("one has moved", BEAT * 5, |world| world.keys_of(receiver).len() == 1);
    world.settle(2);

    assert_eq!(lost.all(), world.keys_of(receiver));
    assert!(holdings.contains(&world.holder(&world.keys_of(giver)[0])));
}

#[test]
fn the_reply_to_a_beat_is_lost_and_nothing_moves() {
    let (world, [_, _]) = fleet(4);
    let (placement, lost) = (world.placement(), lose_next_reply(&world, Applied::is_beat));

    assert!(world.run_while(D * 2, |world| world.placement() == placement));
    assert_eq!(lost.all().len(), 1);
}
