//! Operators' writes to a lease's row: those that race, land late, or have nothing to do.

use leasehold::info::LeaseState;
use leasehold::store::Kind;
use leasehold::{Error, NewLease};
use serde_json::{Value, json};

use super::store_calls::*;
use super::{fleet, world_with};
use crate::simulation::network::Fate;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

fn add(world: &World) {
    world.operate(async |admin| admin.add_keys(["key-0"]).await).unwrap();
}

fn failure() -> Value {
    json!({"count": 1, "error": "", "workers": [], "member": NOBODY, "longest_run_ms": 0})
}

fn move_to(world: &World, worker: &'static str) -> leasehold::Result<()> {
    world.operate(async move |admin| admin.move_lease("key-0", worker).await)
}

#[test]
fn a_pause_that_lands_after_its_lease_was_resumed_does_nothing() {
    let world = world_with(1);
    route_first(&world, writes_lease, Fate::lands_late(D));

    world
        .operate(async |admin| admin.pause("key-0").await.and(admin.resume("key-0").await))
        .unwrap();
    world.run_for(D * 2);

    assert_eq!(lease_row(&world)["paused"], Value::Null);
}

#[test]
fn a_take_or_a_pause_that_lands_after_its_key_was_collected_spares_the_new_row() {
    let mut world = world_with(1);
    let calls = route_all(&world, is_take, Fate::lands_late(D));
    let worker = world.start("worker");
    calls.await_next(&world, is_take);
    world.crash(worker);
    route_first(&world, writes_lease, Fate::lands_late(D));
    world.operate(async |admin| admin.pause("key-0").await).unwrap();

    world.erase_row(Kind::Leases, "key-0");
    add(&world);
    let row = lease_row(&world);
    world.run_for(D * 2);

    assert_eq!(lease_row(&world), row);
}

#[test]
fn both_writes_of_a_creation_can_land_late_and_neither_revive_nor_reset_the_key() {
    for is_collected in [true, false] {
        let world = world_with(0);
        // The first attempt at each write lands late, in their order.
        let mut fates = vec![None, Some(Fate::lands_late(D * 2)), None, Some(Fate::lands_late(D))];
        route(&world, move |call| fates.pop_if(|_| writes_lease(call)).flatten());
        let lease = NewLease::new("key-0").label("tier", "gold");
        world.operate(async |admin| admin.add_lease(lease).await).unwrap();
        assert_eq!(lease_row(&world)["labels"], json!({"tier": "gold"}));

        overwrite(&world, &json!({"checkpoint": "0:7"}));
        is_collected.then(|| world.erase_row(Kind::Leases, "key-0"));
        world.run_for(D * 3);

        let row = lease_row(&world);
        assert_eq!([row["deleted"] == true, row["checkpoint"].is_null()], [is_collected; 2]);
    }
}

#[test]
fn a_creation_that_is_overtaken_keeps_the_token_of_the_row_that_it_finds() {
    for is_removed in [false, true] {
        let world = world_with(0);
        let (calls, admin) =
            (route_first(&world, writes_lease, Fate::slow_request(BEAT)), world.admin.clone());
        let adding = world.call(world.operator, async move { admin.add_keys(["key-0"]).await });
        calls.await_next(&world, writes_lease);

        add(&world);
        overwrite(&world, &json!({"token": 2}));
        if is_removed {
            world.operate(async |admin| admin.remove_keys(["key-0"]).await).unwrap();
        }
        world.answer(&adding, "the key is added", D).unwrap();

        let row = lease_row(&world);
        assert!(row["token"] == 2 && row["deleted"] != true, "{row}");
    }
}

#[test]
fn a_key_that_is_added_again_keeps_only_its_holder_and_its_token() {
    let world = world_with(2);
    let past = json!({
        "checkpoint": "0:7", "checkpoint_at_ms": 1, "handed_over_at_ms": 1, "pin": "worker",
        "move_request": {"to": NOBODY, "after": 2}, "paused": true, "finished": true,
        "failure": failure(),
        "deleted": true,
    });
    overwrite(&world, &past);
    overwrite(&world, &json!({"holder": NOBODY, "token": 2, "edits": 1}));
    let old = lease_row(&world);

    let lease = NewLease::new("key-0").parent("key-1").label("tier", "gold");
    world.operate(async |admin| admin.add_lease(lease).await).unwrap();

    let new = lease_row(&world);
    assert!(past.as_object().unwrap().keys().all(|name| new[name].is_null()), "{new}");
    assert_ne!(new["incarnation"], old["incarnation"]);
    assert_eq!(
        json!([new["holder"], new["token"], new["parents"], new["labels"]]),
        json!([NOBODY, 2, ["key-1"], {"tier": "gold"}])
    );
}

#[test]
fn each_command_writes_once_and_not_at_all_when_it_is_given_again() {
    let world = world_with(1);
    overwrite(&world, &json!({"handed_over_at_ms": 1, "move_request": {"to": NOBODY, "after": 0}}));
    for (step, expected) in [
        json!({"paused": true}),
        json!({"checkpoint": "0:7"}),
        json!({"paused": null, "handed_over_at_ms": null}),
        json!({"pin": "worker", "move_request": null}),
        json!({"pin": null}),
    ]
    .into_iter()
    .enumerate()
    {
        let calls = note_calls(&world);
        for _ in 0..2 {
            let outcome = world.operate(async move |admin| match step {
                0 => admin.pause("key-0").await,
                1 => admin.rewind("key-0", Some("0:7")).await,
                2 => admin.resume("key-0").await,
                3 => admin.pin("key-0", "worker").await,
                _ => admin.unpin("key-0").await,
            });
            outcome.unwrap();
        }

        let row = lease_row(&world);
        assert!(expected.as_object().unwrap().iter().all(|(name, it)| row[name] == *it), "{row}");
        assert_eq!(calls.count(writes_lease), 1, "{expected}");
    }
}

#[test]
fn a_move_that_cannot_be_made_is_refused_with_the_reason() {
    let (mut world, _) = lone_holder(|it| it.handoff_timeout(D * 10), Work::hang);
    world.operate(async |admin| admin.freeze().await.and(admin.drain("drained").await)).unwrap();
    for name in ["full", "drained", "free"] {
        world.start_with(name, |it| it.max_leases(1), idle);
    }
    world
        .operate(async |admin| {
            admin.add_lease(NewLease::new("other")).await?;
            admin.pin("other", "full").await
        })
        .unwrap();
    world.run_for(D);
    let assert_refused = |worker, cause| {
        let outcome = move_to(&world, worker);
        assert!(
            matches!(&outcome, Err(Error::Conflict(why)) if why.contains(cause)),
            "{outcome:?}"
        );
    };

    assert_refused("full", "that worker is at its cap");
    assert_refused("drained", "that worker is draining");
    let calls = note_calls(&world);
    move_to(&world, "worker").unwrap();
    assert_eq!(calls.count(writes_lease), 0);
    (0..2).for_each(|_| move_to(&world, "free").unwrap());
    assert_eq!(calls.count(writes_lease), 1);
    world.run_for(BEAT * 3);
    assert_refused("worker", "it is on its way from there");
    world.operate(async |admin| admin.pause("key-0").await).unwrap();
    assert_refused("free", "it is paused");
    world.operate(async |admin| admin.pin("key-0", "worker").await).unwrap();
    assert_refused("free", "it is pinned to worker");
}

#[test]
fn a_move_goes_to_the_emptiest_worker_of_that_name_and_is_spent_by_the_take() {
    let (mut world, [first]) = fleet(2);
    world.operate(async |admin| admin.freeze().await).unwrap();
    world.run_for(BEAT * 2);
    let twins = [(); 2].map(|()| world.start("twin"));
    world.run_for(BEAT * 2);

    for key in ["key-0", "key-1"] {
        world.operate(async move |admin| admin.move_lease(key, "twin").await).unwrap();
        world.run_for(D / 2);
    }
    assert_eq!(twins.map(|twin| world.keys_of(twin).len()), [1, 1]);

    world.operate(async |admin| admin.drain("twin").await).unwrap();
    world.run_until("they are back", D * 8, |world| world.keys_of(first).len() == 2);
    world.operate(async |admin| admin.undrain("twin").await).unwrap();
    assert_holding_lasts(&world, "key-0", D);
}

#[test]
fn a_slow_pause_is_not_refused_for_a_holders_checkpoints() {
    let busy = async |mut work: Work| {
        while work.goes_on_for(MOMENT).await {
            work.advance().await?;
        }
        Ok(())
    };
    let (world, _) = lone_holder(|it| it, busy);
    let pauses: Filter = |call| call.change.touches("paused");
    let calls = route_all(&world, pauses, Fate::slow_request(BEAT));

    world.operate(async |admin| admin.pause("key-0").await).unwrap();

    assert_eq!(calls.count(pauses), 1);
}

#[test]
fn a_lease_that_is_failing_moving_stalled_or_unheld_can_be_moved() {
    for state in [LeaseState::Failing, LeaseState::Moving, LeaseState::Stalled, LeaseState::Unheld]
    {
        let (mut world, worker) = lone_holder(|it| it.handoff_timeout(D * 20), Work::hang);
        world.operate(async |admin| admin.freeze().await).unwrap();
        for name in ["other", "wanted"] {
            world.start_with(name, |it| it, Work::hang);
        }
        world.run_for(BEAT * 3);
        match state {
            LeaseState::Failing => overwrite(&world, &json!({"failure": failure()})),
            LeaseState::Moving => move_to(&world, "other").unwrap(),
            LeaseState::Stalled => {
                world.coordinator(worker).lease("key-0").unwrap().report_backlog(50);
                world.run_for(D * 12);
            }
            _ => overwrite(&world, &json!({"holder": NOBODY})),
        }
        world.run_for(BEAT * 3);
        assert_eq!(world.lease("key-0").state, state);
        let before = lease_row(&world);

        move_to(&world, "wanted").unwrap();

        assert_ne!(lease_row(&world)["move_request"], before["move_request"]);
    }
}

#[test]
fn the_later_of_two_moves_stands_however_soon_it_follows() {
    for (delay, later) in (0..8).flat_map(|it| [(it, "first"), (it, "third")]) {
        let mut world = world_with(1);
        world.operate(async |admin| admin.freeze().await).unwrap();
        world.start("first");
        world.run_for(D / 2);
        for name in ["second", "third"] {
            world.start(name);
        }
        world.run_for(D);

        move_to(&world, "second").unwrap();
        world.run_for(BEAT / 2 * delay);
        move_to(&world, later).unwrap();
        world.run_for(D * 2);

        let lease = world.operate(async |admin| admin.lease("key-0").await).unwrap();
        assert_eq!(lease.owner.as_deref(), Some(later), "after {delay} half beats");
    }
}

#[test]
fn a_restart_ends_one_holding_even_if_its_handler_hangs_and_no_later_one() {
    let (mut world, _) = lone_holder(|it| it.handoff_timeout(D), Work::hang);
    let token = |world: &World| lease_row(world)["token"].as_u64().unwrap();
    world.operate(async |admin| admin.freeze().await).unwrap();
    world.start("other");
    let first = token(&world);

    world.operate(async |admin| admin.restart("key-0").await).unwrap();
    world.run_for(D * 3);
    let second = token(&world);
    assert!(second > first && lease_row(&world)["holder"].is_string());

    let labels = [("tier".to_owned(), Some("gold".to_owned()))].into();
    world.operate(async move |admin| admin.label("key-0", labels).await).unwrap();
    world.run_for(D * 3);
    assert_eq!(token(&world), second);
}
