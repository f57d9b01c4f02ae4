//! Broken workers, poisoned leases and outages, and what health says of each.

use std::collections::BTreeSet;
use std::time::Duration;

use leasehold::WorkerHealth;
use leasehold::info::{Health, LeaseState, WorkerState};
use leasehold::store::Kind;

use super::{fleet, world_with};
use crate::simulation::network::{Outage, Weather};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};
use crate::support::component::{policy_that, provocation};

const AT_ONCE: Duration = Duration::ZERO;

impl World {
    fn break_worker(&self, worker: ProcessId, time_to_fail: Duration) {
        self.checker.facts().faults.broken_workers.insert(worker, time_to_fail);
    }

    fn poison(&self, key: &str, time_to_fail: Duration) {
        self.checker.facts().faults.poisoned_keys.insert(key.into(), time_to_fail);
    }

    fn heal(&self) {
        self.checker.facts().faults = Default::default();
    }

    fn set_aside(&self) -> Vec<String> {
        let workers = self.operate(async |admin| admin.workers().await).unwrap().into_iter();
        workers
            .filter(|it| it.state == WorkerState::SetAside)
            .map(|it| it.name.to_string())
            .collect()
    }

    fn assert_health_for(&self, span: Duration, expected: Health) {
        let end = self.now() + span;
        while self.now() < end {
            let status = self.status();
            assert_eq!(status.health, expected, "at {:?}: {}", self.now(), status.verdict);
            self.run_for(BEAT);
        }
    }
}

#[test]
fn a_broken_worker_is_set_aside_and_probed_ever_more_seldom_until_it_recovers() {
    for time_to_fail in [AT_ONCE, D * 2] {
        let (world, [_, _, broken]) = fleet(12);
        world.break_worker(broken, time_to_fail);
        let coordinator = world.coordinator(broken);
        world.run_until("it is set aside", D * 3 + time_to_fail * 3, |_| {
            coordinator.health() == WorkerHealth::SetAside
        });
        world.run_for(BEAT * 5);
        assert_eq!(world.set_aside(), ["worker-2"]);

        let takes = world.note_takes();
        for _ in 0..200 {
            world.run_for(D / 2);
            assert!(world.keys_of(broken).len() <= 1);
        }
        world.assert_health_for(BEAT, Health::Warning);
        let mut probes: Vec<_> = takes.all().into_iter().filter(|it| it.2 == broken).collect();
        probes.dedup_by(|next, first| next.1 == first.1);
        let gaps: Vec<_> =
            probes.windows(2).map(|it| (it[1].0 - it[0].0 + D / 2).as_secs() / 10).collect();
        assert_eq!(gaps, [6, 12, 24, 48]);

        world.heal();
        world.run_for(D * 100);
        assert_eq!((world.keys_of(broken).len(), world.status().health), (4, Health::Good));
    }
}

#[test]
fn a_worker_stays_set_aside_under_a_new_leader_and_after_a_lapse() {
    let (mut world, workers @ [_, _, _]) = fleet(12);
    let leader = world.leader().unwrap();
    let broken = workers.into_iter().find(|&it| it != leader).unwrap();
    world.break_worker(broken, AT_ONCE);
    world.run_for(D * 16);

    world.crash(leader);
    world.set_weather(broken, Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.run_for(D);
    world.set_weather(broken, Weather::default());
    let takes = world.note_takes();
    world.run_for(D * 8);

    assert_eq!((world.set_aside().len(), world.placement().len()), (1, 12));
    assert!(takes.all().iter().all(|take| take.2 != broken));
}

#[test]
fn a_broken_worker_that_has_every_lease_gives_way_to_an_idle_one() {
    for keys in [1, 6] {
        let (mut world, [broken]) = fleet(keys);
        world.break_worker(broken, AT_ONCE);
        world.run_for(D * 5);
        world.assert_health_for(D, Health::Bad);

        let sound = world.start("sound");

        world.run_until("it has all", D * 3, |world| world.keys_of(sound).len() == keys);
    }
}

#[test]
fn a_lone_lease_that_an_outage_left_on_a_broken_worker_comes_back() {
    let (mut world, [sound]) = fleet(1);
    let broken = world.start("broken");
    world.break_worker(broken, AT_ONCE);
    world.poison("key-0", AT_ONCE);
    world.run_for(D * 5);
    assert_eq!(world.lease("key-0").failed_on.join(" "), "worker-0 broken");

    world.checker.facts().faults.poisoned_keys.clear();

    world.run_until("it is back", D * 10, |world| world.keys_of(sound).len() == 1);
}

#[test]
fn a_poisoned_lease_is_tried_on_a_few_workers_then_stays_and_is_only_a_warning() {
    let (world, [_, _, _, _, _, _]) = fleet(18);
    world.poison("key-0", AT_ONCE);
    world.run_for(D);
    world.assert_health_for(D * 20, Health::Warning);

    let takes = world.note_takes();
    world.assert_health_for(D * 60, Health::Warning);

    let places = BTreeSet::from_iter(takes.all().into_iter().map(|(_, key, by)| (key, by)));
    assert_eq!((places.len(), takes.all().len() / 3), (1, 6), "{:?}", takes.all());
    let (lease, status) = (world.lease("key-0"), world.status());
    assert_eq!((lease.state, lease.failed_on.len()), (LeaseState::Failing, 4));
    assert_eq!(lease.error.as_deref(), Some("it cannot work"));
    assert_eq!(lease.failures, world.checker.facts().faults.failures["key-0"]);
    assert_eq!((&*status.verdict, status.concerns.len()), ("1 lease is failing", 1));

    world.heal();
    world.run_for(D * 4 + BEAT * 3);
    world.assert_health_for(D * 3, Health::Good);
    assert_eq!(world.lease("key-0").failures, 0);
}

#[test]
fn a_poisoned_lease_does_not_mask_an_outage() {
    let (mut world, workers @ [_, _]) = fleet(6);
    world.poison("key-0", AT_ONCE);
    world.run_for(D * 10);
    world.assert_health_for(D, Health::Warning);

    workers.into_iter().for_each(|worker| world.break_worker(worker, AT_ONCE));
    world.run_for(D);
    world.assert_health_for(D, Health::Bad);

    workers.into_iter().for_each(|worker| world.crash(worker));
    world.run_for(D * 2);
    assert_eq!(world.status().leases.unheld, 6);
}

#[test]
fn when_everything_fails_everywhere_nothing_moves_and_all_resume() {
    // The outage reaches the handlers at once, or one by one over three lease durations.
    for (time_to_fail, spread) in [(AT_ONCE, AT_ONCE), (D, AT_ONCE), (AT_ONCE, BEAT)] {
        let (world, [_, _, _]) = fleet(30);
        let (placement, takes) = (world.placement(), world.note_takes());

        let mut keys = Vec::from_iter(placement.keys());
        fastrand::Rng::with_seed(1).shuffle(&mut keys);
        for key in keys {
            world.poison(key, time_to_fail);
            world.run_for(spread);
        }
        world.run_for(D * 2);
        world.assert_health_for(D * 20, Health::Bad);
        world.heal();
        world.run_for(D * 6);

        world.assert_health_for(D * 4, Health::Good);
        assert!(takes.all().iter().all(|(_, key, by)| placement[key] == *by));
    }
}

#[test]
fn a_failing_lease_that_is_pinned_stays_and_blames_no_worker() {
    let (world, [pinned_to, _]) = fleet(4);
    world.operate(async |admin| admin.pin("key-0", "worker-0").await).unwrap();
    world.settle(4);
    let takes = world.note_takes();

    world.poison("key-0", AT_ONCE);
    world.run_for(D * 10);

    assert!(takes.all().iter().all(|take| take.2 == pinned_to));
    assert_eq!((world.status().leases.failing, world.set_aside().len()), (1, 0));
}

#[test]
fn work_that_always_fails_but_slowly_is_never_called_well_although_it_records_load() {
    let mut world = world_with(1);
    let handler = |work: Work| async move {
        work.lease.record_load(1.0);
        work.sleep(D * 5).await;
        Err("too late".into())
    };
    world.start_with("worker", |it| it, handler);
    world.run_for(D * 5 + BEAT * 4);

    world.assert_health_for(D * 30, Health::Bad);
}

#[test]
fn a_lease_recovers_by_a_new_checkpoint_or_by_outlasting_its_failed_runs() {
    for (checkpoints, probation) in [(true, BEAT), (false, D * 5)] {
        let mut world = world_with(1);
        let handler = move |mut work: Work| async move {
            if work.now() < D {
                work.sleep(D * 2).await;
                return Err("once".into());
            } else if checkpoints {
                work.sleep(BEAT).await;
                work.advance().await?;
            }
            work.hang().await
        };
        let worker = world.start_with("worker", |it| it, handler);
        world.run_for(D * 2);
        let coordinator = world.coordinator(worker);
        let is_well = |_: &World| coordinator.health() == WorkerHealth::Good;
        world.run_until("it fails", D, |world| !is_well(world));
        world.run_until("it runs again", D, |world| world.holder("key-0").is_some());
        assert_eq!(world.lease("key-0").state, LeaseState::Failing);

        let took = world.run_until("it recovers", D * 6, is_well);

        assert!(took.abs_diff(probation) < BEAT / 2, "{took:?}");
        world.run_for(BEAT * 3);
        world.assert_health_for(D, Health::Good);
    }
}

#[test]
fn a_workers_health_can_be_watched_through_an_outage_of_the_store() {
    let (world, [worker]) = fleet(1);
    let coordinator = world.coordinator(worker);
    let states = world.call(worker, async move {
        let mut states = vec![coordinator.health()];
        while let Some(known) = states.last().filter(|&it| *it != WorkerHealth::Left) {
            states.push(coordinator.health_changed(known).await);
        }
        states
    });

    world.set_weather(worker, Weather { outage: Some(Outage::Errors), ..Weather::default() });
    world.run_for(D * 2);
    world.set_weather(worker, Weather::default());
    world.settle(1);
    world.leave(worker);

    let mut states = world.answer(&states, "it has left", D);
    states.retain(|state| *state != WorkerHealth::Lapsed(None));
    let cause = || "throttled or reset".to_owned();
    let outage = [WorkerHealth::BeatsFailing(cause()), WorkerHealth::Lapsed(Some(cause()))];
    let calm = [WorkerHealth::Good, WorkerHealth::Left];
    assert_eq!(states, [&calm[..1], &outage, &calm].concat());
}

#[test]
fn with_short_jobs_a_broken_worker_is_set_aside_and_restored_by_one_that_it_finishes() {
    let mut world = world_with(600);
    let job = |work: Work| async move {
        // Of unequal lengths, so that the sound worker is never idle.
        let number: u32 = work.lease.key().trim_start_matches("key-").parse()?;
        work.sleep(BEAT * (1 + number % 7)).await;
        match work.fault() {
            Some(_) => Err("it cannot work".into()),
            None => Ok(work.lease.finish().await?),
        }
    };
    let [_, broken] =
        ["sound", "broken"].map(|name| world.start_with(name, |it| it.max_leases(6), job));
    world.break_worker(broken, AT_ONCE);
    world.run_for(D);
    let coordinator = world.coordinator(broken);
    let is_set_aside = |_: &World| coordinator.health() == WorkerHealth::SetAside;

    world.run_until("it is set aside", D * 5, is_set_aside);
    world.heal();
    world.run_until("it is restored", D * 5, |world| !is_set_aside(world));

    assert!(world.status().leases.finished < 500, "the queue ran dry");
}

#[test]
fn a_short_outage_after_long_work_without_checkpoints_is_soon_over() {
    let mut world = world_with(2);
    let handler = |work: Work| async move {
        while work.fault().is_none() && work.goes_on_for(BEAT).await {}
        Err("it cannot work".into())
    };
    let worker = world.start_with("worker", |it| it, handler);
    world.run_for(D * 30);

    world.break_worker(worker, AT_ONCE);
    world.run_for(BEAT * 3);
    world.heal();
    world.run_for(D * 2);

    world.assert_health_for(D, Health::Good);
}

#[test]
fn a_poisoned_lease_does_not_keep_the_only_sound_worker_from_the_others() {
    let (mut world, [broken]) = fleet(4);
    world.operate(async |admin| admin.freeze().await).unwrap();
    world.poison("key-0", AT_ONCE);
    world.break_worker(broken, AT_ONCE);
    world.run_for(D * 4);
    let sound = world.start("sound");
    world.run_until("the poisoned lease fails there", D * 2, |world| {
        world.rows(Kind::Leases)["key-0"].0["failure"]["workers"].get(1).is_some()
    });
    world.run_until("the others run there", D * 14, |world| world.keys_of(sound).len() == 3);
}

#[test]
fn a_policy_that_keeps_moving_the_running_leases_does_not_keep_a_failing_one_from_a_trial() {
    // It sends the first two leases to the first and the second worker by turns.
    let shuffle = "
        (local.set $at (i32.and (i32.load offset=48 (local.get $fleet)) (i32.const 1)))
        (call $add_move (i32.const 0) (local.get $at))
        (call $add_move (i32.const 1) (i32.xor (local.get $at) (i32.const 1)))";
    let (world, [_, _]) = fleet(2);
    let activate = async |admin: leasehold::Admin| {
        admin.upload_policy("restless", policy_that(shuffle)).await?;
        admin.activate_policy("restless", Some(provocation())).await?;
        admin.add_keys(["late"]).await
    };
    world.operate(activate).unwrap();
    world.poison("late", D * 3);
    let takes = world.note_takes();
    world.run_until("it is tried on both", D * 14, |world| {
        world.rows(Kind::Leases)["late"]
            .0
            .get("failure")
            .is_some_and(|it| it["workers"].get(1).is_some())
    });
    assert!(takes.all().iter().any(|(_, key, _)| key != "late"), "the policy moved nothing");
}
