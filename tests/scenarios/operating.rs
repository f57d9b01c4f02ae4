//! What operators ask for, and what a lease says when it does not run.

use futures_util::future::try_join_all;
use leasehold::info::LeaseState;
use leasehold::store::{Change, Condition, Kind};
use leasehold::{Admin, Error, NewLease};

use super::{Notes, fleet, world_with};
use crate::simulation::network::{Reply, at_once};
use crate::simulation::work::Work;
use crate::simulation::world::collection;
use crate::simulation::{BEAT, D};

#[test]
fn a_holder_that_checkpoints_without_pause_can_be_paused_and_rewound() {
    let (mut world, starts) = (world_with(1), Notes::new());
    let notes = starts.clone();
    world.start_with(
        "busy",
        |it| it,
        move |mut work| {
            notes.add(work.done);
            async move {
                while !work.lease.is_stop_requested() {
                    work.advance().await?;
                }
                Ok(())
            }
        },
    );
    world.run_for(BEAT * 3);
    let refusal = world.operate(async |admin| admin.rewind("key-0", None).await);
    assert!(matches!(refusal, Err(Error::Conflict(why)) if why.contains("pause it")));

    world
        .operate(async |admin| {
            admin.pause("key-0").await.and(admin.rewind("key-0", Some("0:7")).await)
        })
        .unwrap();
    assert_eq!(world.why("key-0"), "it is paused");
    world.operate(async |admin| admin.resume("key-0").await).unwrap();
    world.run_until("it runs again", BEAT * 4, |world| world.holder("key-0").is_some());

    assert_eq!(starts.all(), [0, 7]);
}

#[test]
fn a_key_that_is_removed_collected_and_added_again_starts_afresh_under_a_higher_token() {
    let (world, [_]) = fleet(1);
    let (_, old_token) = world.holder("key-0").unwrap();

    world.operate(async |admin| admin.remove_keys(["key-0"]).await).unwrap();
    world.run_until("its row is collected", D * 12, |world| world.rows(Kind::Leases).is_empty());
    world.operate(async |admin| admin.add_keys(["key-0"]).await).unwrap();
    world.run_until("it runs again", D, |world| world.holder("key-0").is_some());

    assert!(world.holder("key-0").unwrap().1 > old_token);
    assert_eq!(world.operate(async |admin| admin.lease("key-0").await).unwrap().checkpoint, None);
}

#[test]
fn what_the_fleet_no_longer_needs_is_collected() {
    let (mut world, workers @ [_, _]) = fleet(4);
    let earlier = world.rows(Kind::Blobs);
    workers.into_iter().for_each(|worker| world.leave(worker));
    world.start("newcomer");

    world.run_for(D * 12);

    let (members, blobs) = (world.rows(Kind::Members), world.rows(Kind::Blobs));
    let [member] = &members.values().collect::<Vec<_>>()[..] else { panic!("{members:?}") };
    let needed = ["assignment", "report"].map(|name| member.0[name].as_str().unwrap());
    assert!(needed.iter().all(|&digest| blobs.contains_key(digest)));
    assert!(earlier.len() >= 4);
    assert!(
        earlier
            .keys()
            .all(|digest| needed.contains(&digest.as_str()) || !blobs.contains_key(digest))
    );
}

#[test]
fn a_child_waits_for_both_of_its_parents() {
    let mut world = world_with(2);
    let child = NewLease::new("child").parent("key-0").parent("key-1");
    world.operate(async |admin| admin.add_lease(child).await).unwrap();
    world.start_with(
        "worker",
        |it| it,
        |work: Work| async move {
            let length = [("key-0", D), ("key-1", D * 3)]
                .into_iter()
                .find(|(key, _)| **key == **work.lease.key());
            if let Some((_, length)) = length {
                work.sleep(length).await;
                work.lease.finish().await?;
            }
            work.steadily().await
        },
    );

    world.run_for(D * 2);
    assert_eq!(world.why("child"), "it waits for its parent key-1 to finish");
    world.run_until("the child runs", D + BEAT * 5, |world| world.holder("child").is_some());
    world.settle(1);

    assert_eq!(
        world.operate(async |admin| admin.lease("key-0").await).unwrap().state,
        LeaseState::Finished
    );
}

#[test]
fn a_parent_must_exist_and_must_not_descend_from_its_child() {
    let world = world_with(1);
    let add = |lease| world.operate(async |admin| admin.add_lease(lease).await);

    assert!(matches!(add(NewLease::new("child").parent("nobody")), Err(Error::NotFound(_))));
    assert!(add(NewLease::new("child").parent("key-0")).unwrap());
    world.operate(async |admin| admin.remove_keys(["key-0"]).await).unwrap();
    assert!(matches!(add(NewLease::new("key-0").parent("child")), Err(Error::Invalid(_))));
}

#[test]
fn keys_past_a_million_are_refused_before_any_is_written() {
    let world = world_with(3);

    let keys = (2..=1_000_000).map(|number| format!("key-{number}"));
    let refusal = world.operate(async |admin| admin.add_keys(keys).await).unwrap_err();

    assert!(refusal.to_string().contains("has 3 leases, and 999998 more would pass"), "{refusal}");
    assert_eq!(world.rows(Kind::Leases).len(), 3);
}

#[test]
fn a_fleet_that_has_seen_a_million_changes_still_has_room() {
    let world = world_with(3);
    let (control, aged) = (collection(Kind::Control), Change::default().set("count", 5_000_000));
    at_once(world.store().write(&control, "changes", &Condition::present(), &aged)).unwrap();

    assert_eq!(world.operate(async |admin| admin.add_keys(["key-0", "new"]).await).unwrap(), 1);
}

#[test]
fn caps_hold_and_a_pinned_lease_makes_room_for_itself() {
    let mut world = world_with(5);
    let [a, _] =
        ["a", "b"].map(|name| world.start_with(name, |it| it.max_leases(2), Work::steadily));
    world.settle(4);
    let left_out = ["key-0", "key-1", "key-2", "key-3", "key-4"]
        .into_iter()
        .find(|key| world.holder(key).is_none())
        .unwrap();
    assert_eq!(world.why(left_out), "every worker that takes leases is at its cap");

    world.operate(async move |admin| admin.pin(left_out, "a").await).unwrap();
    world.settle(4);

    assert_eq!((world.holder(left_out).unwrap().0, world.keys_of(a).len()), (a, 2));
}

#[test]
fn a_pin_beats_a_drain_and_a_pin_to_no_one_says_so() {
    let (world, [drained, _]) = fleet(6);

    world
        .operate(async |admin| {
            admin.pin("key-0", "worker-0").await?;
            admin.pin("key-1", "absent").await?;
            admin.drain("worker-0").await
        })
        .unwrap();
    world.settle(5);
    assert_eq!(world.keys_of(drained), ["key-0"]);
    assert_eq!(world.why("key-1"), "it is pinned to absent, and no worker of that name is running");

    world
        .operate(async |admin| admin.unpin("key-1").await.and(admin.undrain("worker-0").await))
        .unwrap();
    world.settle(6);
    assert_eq!(world.keys_of(drained).len(), 3);
}

#[test]
fn a_drained_worker_keeps_the_leases_that_no_one_else_can_take() {
    let (world, [_]) = fleet(3);
    let placement = world.placement();

    world.operate(async |admin| admin.drain("worker-0").await).unwrap();

    assert!(world.run_while(D * 4, |world| world.placement() == placement));
}

#[test]
fn a_join_moves_no_more_leases_than_it_must_and_no_more_than_the_budget_at_once() {
    let (mut world, [_]) = fleet(100);
    let moves = Notes::new();
    let (notes, scheduler) = (moves.clone(), world.scheduler.clone());
    world.on_write(move |write| {
        write.is_release().then(|| notes.add(scheduler.now()));
        Reply::Deliver
    });

    let joiner = world.start("joiner");
    world.settle(100);

    let moves = moves.all();
    assert_eq!((world.keys_of(joiner).len(), moves.len()), (50, 50));
    assert_eq!(moves.iter().filter(|&&at| at < moves[0] + BEAT).count(), 32);
}

#[test]
fn a_key_that_is_removed_and_added_again_at_once_restarts_even_an_idle_handler() {
    let mut world = world_with(1);
    world.start_with(
        "worker",
        |it| it,
        |work: Work| async move {
            work.lease.stop_requested().await;
            Ok(())
        },
    );
    world.settle(1);
    let first = world.holder("key-0");

    world
        .operate(async |admin| {
            admin.remove_keys(["key-0"]).await.and(admin.add_keys(["key-0"]).await)
        })
        .unwrap();

    world.run_until("it starts afresh", D, |world| world.holder("key-0") > first);
}

#[test]
fn a_hundred_viewers_cause_no_more_reads_than_one() {
    let listings_for = |viewers| {
        let (world, [_]) = fleet(3);
        let before = world.member_listings(world.operator);
        for _ in 0..5 {
            let looks = |admin: Admin| async move {
                try_join_all((0..viewers).map(|_| admin.status())).await
            };
            world.operate(looks).unwrap();
            world.run_for(BEAT * 2);
        }
        world.member_listings(world.operator) - before
    };
    assert_eq!([listings_for(1), listings_for(100)], [5, 5]);
}
