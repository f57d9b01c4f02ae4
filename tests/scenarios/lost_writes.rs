//! Stores that go back in time, and writes that land very late.

use std::time::Duration;

use leasehold::store::Kind;

use super::{Notes, fleet, world_with};
use crate::simulation::network::{Outage, Reply, Weather};
use crate::simulation::snapshot::Snapshot;
use crate::simulation::work::Work;
use crate::simulation::{BEAT, D};

/// The checker then allows no second holder at all.
const NO_OVERLAP: Duration = Duration::ZERO;

#[test]
fn after_a_restore_no_one_takes_a_lease_until_a_holder_that_is_cut_off_has_lapsed() {
    let mut world = world_with(2);
    let quick = world.start("quick");
    let slow = world.start_with("slow", |it| it.lease_duration(D * 3), Work::steadily);
    world.operate(async |admin| admin.drain("slow").await).unwrap();
    world.settle(2);
    let snapshot = world.snapshot();
    world
        .operate(async |admin| admin.undrain("slow").await.and(admin.drain("quick").await))
        .unwrap();
    world.run_until("they move", D * 2, |world| world.keys_of(slow).len() == 2);

    world.set_weather(slow, Weather { outage: Some(Outage::Silence), ..Weather::default() });
    world.restore(&snapshot, NO_OVERLAP);

    world.run_until("the other has them", D * 8, |world| world.keys_of(quick).len() == 2);
}

#[test]
fn an_emptied_store_stops_every_holder_at_its_next_beat_and_tokens_go_on_rising() {
    let (world, [_, cut_off, _]) = fleet(6);
    world.set_weather(cut_off, Weather { outage: Some(Outage::Silence), ..Weather::default() });

    world.restore(&Snapshot::default(), NO_OVERLAP);
    world.operate(async |admin| admin.add_keys((0..6).map(|n| format!("key-{n}"))).await).unwrap();

    world.run_until("the others stop", BEAT, |world| world.placement().len() == 2);
    world.settle(6);
}

#[test]
fn a_take_that_is_lost_between_two_beats_is_noticed() {
    let (world, [worker]) = fleet(1);
    world.operate(async |admin| admin.pause("key-0").await).unwrap();
    world.settle(0);
    world.operate(async |admin| admin.resume("key-0").await).unwrap();
    let beats = |world: &super::World| world.checker.facts().writes.beats;
    let (mut snapshot, mut seen) = (world.snapshot(), beats(&world));
    world.run_until("it is taken", D, |world| {
        if beats(world) != seen {
            (snapshot, seen) = (world.snapshot(), beats(world));
        }
        world.holder("key-0").is_some()
    });

    world.restore(&snapshot, NO_OVERLAP);

    world.run_until("its holder stops", BEAT * 3 / 2, |world| world.keys_of(worker).is_empty());
    world.settle(1);
}

#[test]
fn beats_that_land_late_do_not_hide_a_restore() {
    let (world, [worker]) = fleet(1);
    let (snapshot, holding) = (world.snapshot(), world.holder("key-0"));
    let delayed = Weather { outage: Some(Outage::Delay(BEAT * 5)), ..Weather::default() };
    world.set_weather(worker, delayed);
    world.run_for(BEAT * 2);
    world.set_weather(worker, Weather::default());
    world.run_for(BEAT * 2);

    world.set_weather(worker, Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.restore(&snapshot, NO_OVERLAP);
    world.run_for(BEAT * 4);
    world.set_weather(worker, Weather::default());

    world.run_until("its holder stops", BEAT, |world| world.holder("key-0") != holding);
}

#[test]
fn a_members_row_that_goes_missing_gives_no_second_holder() {
    let (world, [cut_off, other]) = fleet(4);
    let rows = world.rows(Kind::Members);
    let (id, _) = rows.iter().find(|(_, row)| row.0["name"] == "worker-0").unwrap();

    world.set_weather(cut_off, Weather { outage: Some(Outage::Silence), ..Weather::default() });
    world.erase_row(Kind::Members, id);

    world.run_until("the other has all", D * 4, |world| world.keys_of(other).len() == 4);
}

#[test]
fn a_creation_that_lands_after_its_key_was_removed_and_collected_does_not_bring_it_back() {
    // Each of a creation's two writes is held back in turn.
    for prompt_writes in 0..2 {
        let (world, [_]) = fleet(0);
        let (writes, admin) = (Notes::new(), world.admin.clone());
        let notes = writes.clone();
        world.on_write(move |write| {
            (write.kind == Kind::Leases).then(|| notes.add(()));
            Reply::Deliver
        });
        let adding = world.call(world.operator, async move { admin.add_keys(["key"]).await });
        world.run_until("it gets this far", D, |_| writes.all().len() == prompt_writes);
        let delayed = Weather { outage: Some(Outage::Delay(D * 20)), ..Weather::default() };
        world.set_weather(world.operator, delayed);
        world.run_for(BEAT / 10);
        world.set_weather(world.operator, Weather::default());
        world.answer(&adding, "the key is added", D).unwrap();
        world.settle(1);

        world.operate(async |admin| admin.remove_keys(["key"]).await).unwrap();
        world.run_until("it is collected", D * 12, |world| world.rows(Kind::Leases).is_empty());

        assert!(world.run_while(D * 30, |world| world.holder("key").is_none()));
        assert!(world.rows(Kind::Leases).is_empty());
    }
}
