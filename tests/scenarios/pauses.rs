//! Processes that stop for a while, and stores that do.

use leasehold::unstable::Executor;
use leasehold::{Error, LossReason};

use super::{Notes, fleet, world_with};
use crate::simulation::network::{Outage, Reply, Weather};
use crate::simulation::{BEAT, D};

#[test]
fn a_holder_frozen_for_three_durations_wakes_and_its_checkpoint_is_refused() {
    let (mut world, outcomes) = (world_with(1), Notes::new());
    let notes = outcomes.clone();
    let sleeper = world.start_with(
        "sleeper",
        |it| it,
        move |mut work| {
            let notes = notes.clone();
            async move {
                work.sleep(D * 3).await;
                notes.add(work.advance().await);
                Ok(())
            }
        },
    );
    world.settle(1);
    let successor = world.start("successor");

    world.freeze(sleeper);
    world.run_for(D * 3);
    assert_eq!(world.keys_of(successor), ["key-0"]);
    world.thaw(sleeper);
    world.run_for(BEAT);

    assert!(matches!(
        outcomes.all()[..],
        [Err(Error::NotHolder { reason: LossReason::Lapsed, .. })]
    ));
}

#[test]
fn a_worker_whose_requests_hang_stops_its_handlers_before_any_successor_starts() {
    let mut world = world_with(6);
    let cut_off = world.start_with("cut-off", |it| it, |work| work.hang());
    let other = world.start("other");
    world.settle(6);
    let keys = world.keys_of(cut_off);

    world.set_weather(cut_off, Weather { outage: Some(Outage::Silence), ..Weather::default() });
    world.run_until("its handlers are dropped", D, |world| {
        world.checker.facts().running.values().flatten().all(|it| it.process != cut_off)
    });

    assert!(keys.iter().all(|key| world.holder(key).is_none()));
    world.run_until("the other has all", D, |world| world.keys_of(other).len() == 6);
}

#[test]
fn a_beat_that_is_answered_after_the_deadline_renews_nothing() {
    let (world, [worker]) = fleet(1);
    let (scheduler, (_, token)) = (world.scheduler.clone(), world.holder("key-0").unwrap());
    let beat_landed = Notes::new();
    let notes = beat_landed.clone();
    world.on_write(move |write| {
        if write.is_beat() && notes.all().is_empty() {
            scheduler.stall(worker, &[Executor::Heartbeat]);
            notes.add(());
        }
        Reply::Deliver
    });
    world.run_until("a beat lands", D, |_| !beat_landed.all().is_empty());
    world.stall(worker, &[Executor::Heartbeat]);

    // Its reply is read when the term that it was to extend has just run out.
    world.run_until("the holding lapses", D, |world| world.holder("key-0").is_none());
    world.thaw(worker);
    world.settle(1);

    assert!(world.holder("key-0").unwrap().1 > token, "the old holding came back to life");
}

#[test]
fn a_take_that_is_answered_after_the_deadline_starts_no_handler() {
    let (mut world, taken) = (world_with(1), Notes::new());
    let notes = taken.clone();
    world.on_write(move |write| {
        write.is_take().then(|| notes.add(write.is("token").unwrap().as_u64().unwrap()));
        Reply::Deliver
    });
    let started = Notes::new();
    let notes = started.clone();
    let worker = world.start_with(
        "worker",
        |it| it,
        move |work| {
            notes.add(work.lease.token().get());
            work.steadily()
        },
    );
    world.run_until("a take lands", D, |_| !taken.all().is_empty());

    world.freeze(worker);
    world.run_for(D);
    world.thaw(worker);
    world.settle(1);

    assert_eq!(taken.all().len(), 2);
    assert_eq!(started.all(), taken.all()[1..]);
}

#[test]
fn after_throttling_and_an_outage_everything_resumes_where_it_was() {
    let (world, [_, _, _]) = fleet(30);
    let placement = world.placement();

    world.set_all_weather(Weather { throttle: 0.5, ..Weather::default() });
    assert!(
        world.run_while(D * 3, |world| world.placement() == placement),
        "throttling cost a lease"
    );
    world.set_all_weather(Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.run_for(D * 3);
    assert!(world.placement().is_empty());

    let takes = Notes::new();
    let notes = takes.clone();
    world.on_write(move |write| {
        write.is_take().then(|| notes.add(write.key.clone()));
        Reply::Deliver
    });
    world.set_all_weather(Weather::default());
    world.run_until("every lease is back", BEAT * 3, |world| world.placement() == placement);
    world.settle(30);

    assert_eq!((world.placement(), takes.all().len()), (placement, 30));
}
