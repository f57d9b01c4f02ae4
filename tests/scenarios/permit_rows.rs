//! What only permits ask of members' rows and of takes.

use std::time::Duration;

use leasehold::permit::{AcquireError, Permit, Pool};
use leasehold::store::Kind;
use leasehold::unstable::pool_on;
use serde_json::json;

use super::store_calls::*;
use super::world_with;
use crate::simulation::machine::START_DATE;
use crate::simulation::network::Fate;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::world::{Pending, World};
use crate::simulation::{BEAT, D};

struct Claimant(ProcessId, Pool);

impl Claimant {
    fn start(world: &mut World, size: u32) -> Self {
        let process = world.add_process("claimant");
        let (store, machine) = world.surroundings(process);
        let builder = Pool::builder(store, "pool", size).name("claimant");
        let opening = world.call(process, pool_on(builder, machine).open());
        Self(process, world.answer(&opening, "the pool opens", BEAT).unwrap())
    }

    fn ask(&self, world: &World) -> Pending<Result<Permit, AcquireError>> {
        let pool = self.1.clone();
        world.call(self.0, async move { pool.acquire().await })
    }

    fn acquire(&self, world: &World, bound: Duration) -> Permit {
        world.answer(&self.ask(world), "it gets a permit", bound).unwrap()
    }

    fn sees_a_living_holder(&self, world: &World) -> bool {
        let pool = self.1.clone();
        let info = world.call(self.0, async move { pool.info().await });
        let info = world.answer(&info, "the pool is read", BEAT).unwrap().unwrap();
        info.holders.iter().any(|holder| holder.alive)
    }
}

#[test]
fn two_calls_of_one_process_that_race_for_an_id_do_not_share_it() {
    let mut world = world_with(0);
    let [other, racer] = [(); 2].map(|()| Claimant::start(&mut world, 2));
    let lowest = other.acquire(&world, BEAT);
    let calls = route_first(&world, is_take, Fate::slow_request(BEAT * 2));
    let first = racer.ask(&world);
    calls.await_next(&world, is_take);

    // The second call leaves the lowest id to the first, which is ahead of it.
    drop(lowest);
    world.run_for(BEAT / 2);
    let second = racer.acquire(&world, BEAT);

    let first = world.answer(&first, "the first gets a permit", D).unwrap();
    assert_eq!([first.id(), second.id()], [0, 1]);
}

#[test]
fn a_claimant_whose_take_lands_unanswered_gets_its_permit() {
    let mut world = world_with(0);
    let claimant = Claimant::start(&mut world, 2);
    route_first(&world, is_take, Fate::slow_reply(D));

    let permit = claimant.acquire(&world, D / 2);
    assert!(permit.is_held() && permit.id() == 0);
}

#[test]
fn a_claimant_is_no_worker_and_states_its_own_duration() {
    let mut world = world_with(0);
    let _permit = Claimant::start(&mut world, 1).acquire(&world, BEAT);

    assert!(world.operate(async |admin| admin.workers().await).unwrap().is_empty());
    assert_eq!(row(&world, Kind::Members, &only_member(&world))["duration_ms"], 10_000);
}

#[test]
fn an_unreadable_member_loses_its_id_and_keeps_its_row() {
    let mut world = world_with(0);
    let [holder, next] = [(); 2].map(|()| Claimant::start(&mut world, 1));
    let _permit = holder.acquire(&world, BEAT);
    let id = only_member(&world);
    world.crash(holder.0);

    edit(&world, Kind::Members, &id, &json!({"format": 3}));
    let _permit = next.acquire(&world, D * 2);
    world.run_for(BEAT);

    assert!(world.rows(Kind::Members).contains_key(&id));
}

#[test]
fn a_holder_seems_alive_unless_it_has_ended_or_its_last_beat_is_far_from_now() {
    let mut world = world_with(0);
    let holder = Claimant::start(&mut world, 1);
    let [behind, ahead] = [START_DATE - D * 2, START_DATE + D * 2].map(|date| {
        world.clocks.date = Some(date);
        Claimant::start(&mut world, 1)
    });
    let _permit = holder.acquire(&world, BEAT);

    let opinions = [&holder, &behind, &ahead].map(|it| it.sees_a_living_holder(&world));
    assert_eq!(opinions, [true, false, false]);
    edit(&world, Kind::Members, &only_member(&world), &json!({"ended": true}));
    assert!(!holder.sees_a_living_holder(&world));
}

#[test]
fn a_holder_whose_date_is_wrong_is_watched_until_it_beats() {
    let mut world = world_with(0);
    let other = Claimant::start(&mut world, 1);
    world.clocks.date = Some(START_DATE - D * 2);
    let _permit = Claimant::start(&mut world, 1).acquire(&world, BEAT);
    world.run_for(BEAT + MOMENT);

    let (started, pool) = (world.now(), other.1.clone());
    let attempt = world.call(other.0, async move { pool.try_acquire().await });

    assert!(world.answer(&attempt, "it gives up", BEAT * 3).unwrap().is_none());
    assert!(world.now() - started > BEAT / 2);
}
