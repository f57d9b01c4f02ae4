//! Holders and waiters that fall silent.

use leasehold::LossReason;
use leasehold::store::Kind;

use super::world_of;
use crate::simulation::network::{Outage, Weather};
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

#[test]
fn a_holder_that_is_cut_off_is_told_before_its_id_goes_to_the_waiter() {
    let (world, processes) = world_of();
    let [holder, next] = processes.map(|process| world.claimant(process, 1));
    let (permit, waiter) = (holder.acquire().unwrap(), next.queue());
    let (token, cut_off) = (permit.token(), world.now());
    let outage = Weather { outage: Some(Outage::Errors), ..Weather::default() };
    world.set_weather(holder.process, outage);

    let (reason, permit) = holder.run(D, async |_| (permit.lost().await, permit));
    assert!(reason == LossReason::Lapsed && !permit.is_held() && !waiter.is_done());
    let later = world.permit(&waiter, D);
    assert!(later.token() > token && world.now() - cut_off < D + BEAT * 3 / 2);

    world.set_weather(holder.process, Weather::default());
    holder.release(permit);
    assert_eq!(next.info().holders[0].token, Some(later.token()));
}

#[test]
fn a_holder_and_a_whole_queue_that_die_together_hold_up_the_last_for_under_two_durations() {
    let (world, processes) = world_of::<12>();
    let claimants = processes.map(|process| world.claimant(process, 1));
    let _permit = claimants[0].acquire().unwrap();
    let waiters: Vec<_> = claimants[1..].iter().map(|it| it.queue()).collect();
    world.run_for(D);
    processes[..11].iter().for_each(|&process| world.scheduler.crash(process));

    let permit = world.permit(&waiters[10], D * 2);
    claimants[11].release(permit);
    world.assert_pool_is_clear();
}

#[test]
fn a_pool_that_is_only_ever_tried_gets_over_a_dead_holder() {
    let (world, processes) = world_of();
    let [holder, cron] = processes.map(|process| world.claimant(process, 1));
    let _permit = holder.acquire().unwrap();
    world.scheduler.crash(holder.process);
    assert!(cron.try_acquire().is_none());

    world.run_for(D * 5);
    assert!(!cron.info().holders[0].alive);
    let permit = cron.run(D + BEAT, async |pool| pool.try_acquire().await).unwrap();
    assert_eq!(permit.unwrap().id(), 0);
}

#[test]
fn a_wrong_date_takes_no_id_from_a_living_holder() {
    let (mut world, processes) = world_of();
    (world.skewed_clocks, world.wrong_dates) = (true, true);
    let [holder, other] = processes.map(|process| world.claimant(process, 1));
    let permit = holder.acquire().unwrap();
    assert!(!other.info().holders[0].alive, "the dates agree");
    assert!(other.run(BEAT * 3, async |pool| pool.try_acquire().await).unwrap().is_none());
    assert!(permit.is_held());
}

#[test]
fn a_living_holder_frees_a_dead_ones_id_although_no_one_waits() {
    let (world, processes) = world_of();
    let [doomed, survivor, newcomer] = processes.map(|process| world.claimant(process, 3));
    let _permits = [&doomed, &survivor].map(|it| it.acquire().unwrap());
    world.scheduler.crash(doomed.process);
    world.run_for(D * 4);
    assert_eq!(world.rows(Kind::Members).len(), 1);
    assert_eq!(newcomer.acquire().unwrap().id(), 0);
}

#[test]
fn a_claimant_that_died_before_it_queued_is_collected() {
    let (world, processes) = world_of();
    let [holder, doomed] = processes.map(|process| world.claimant(process, 2));
    let (_permit, pool) = (holder.acquire().unwrap(), doomed.pool.clone());
    world.call(doomed.process, async move { pool.acquire().await });
    world.run_until("it joins", BEAT, |world| world.rows(Kind::Members).len() == 2);
    world.scheduler.crash(doomed.process);
    world.run_until("it is collected", D * 20, |world| world.rows(Kind::Members).len() == 1);
}

#[test]
fn a_holder_that_lapses_has_its_margin_before_its_own_process_frees_the_id() {
    let (world, [process]) = world_of();
    let permit = world.claimant(process, 1).acquire().unwrap();
    world.set_weather(process, Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.run_until("it lapses", D, |_| !permit.is_held());
    world.set_weather(process, Weather::default());

    let has_ended =
        |world: &World| world.rows(Kind::Members).values().all(|it| it.0["ended"] == true);
    let took = world.run_until("it ends its member", BEAT * 2, has_ended);
    assert!(took > D / 10 * 9 / 10, "{took:?}");
}
