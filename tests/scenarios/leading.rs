//! Leaders that die, stall or are deposed.

use leasehold::WorkerHealth;
use leasehold::unstable::Executor;

use super::{fleet, world_with};
use crate::simulation::network::{Outage, Weather};
use crate::simulation::{BEAT, D};

#[test]
fn any_worker_can_die_at_any_point_of_a_beat_and_its_leases_run_again_within_12_5_s() {
    for (victim, phase) in (0..3).flat_map(|victim| (0..4).map(move |phase| (victim, phase))) {
        let (mut world, workers @ [_, _, _]) = fleet(6);
        world.run_for(BEAT * phase / 4);

        world.crash(workers[victim]);

        world.run_until("all run again", D + BEAT * 5 / 2, |world| world.placement().len() == 6);
    }
}

#[test]
fn a_leader_that_beats_but_whose_rounds_fail_gives_way() {
    let (world, [_, _, _]) = fleet(6);
    let (leader, placement) = (world.leader().unwrap(), world.placement());

    world.set_weather(leader, Weather { outage: Some(Outage::Rounds), ..Weather::default() });
    world.operate(async |admin| admin.add_keys(["new"]).await).unwrap();
    world.run_until("the new key runs", D * 4, |world| world.holder("new").is_some());

    assert_ne!(world.leader(), Some(leader));
    assert!(placement.iter().all(|(key, worker)| world.holder(key).unwrap().0 == *worker));
}

#[test]
fn a_worker_whose_protocol_thread_is_stuck_loses_its_leases_and_its_leadership() {
    for victim in 0..3 {
        let (world, workers @ [_, _, _]) = fleet(120);
        let (stuck, coordinator) = (workers[victim], world.coordinator(workers[victim]));

        world.stall(stuck, &[Executor::Protocol]);
        world.run_for(D * 2 + BEAT * 4);

        assert_eq!((world.placement().len(), world.keys_of(stuck).len()), (120, 0));
        assert_ne!(world.leader(), Some(stuck));
        assert!(world.checker.facts().running.values().flatten().all(|it| it.process != stuck));
        assert_eq!(coordinator.health(), WorkerHealth::Stuck);

        world.thaw(stuck);
        world.settle(120);
        assert_eq!((world.keys_of(stuck).len(), coordinator.health()), (40, WorkerHealth::Good));
    }
}

#[test]
fn a_protocol_thread_that_is_held_up_for_a_while_costs_no_lease() {
    let (world, [worker, _]) = fleet(4);
    let holdings = ["key-0", "key-1", "key-2", "key-3"].map(|key| world.holder(key));

    world.stall(worker, &[Executor::Protocol]);
    world.run_for(D * 14 / 10);
    world.thaw(worker);
    world.run_for(D * 2);

    assert_eq!(["key-0", "key-1", "key-2", "key-3"].map(|key| world.holder(key)), holdings);
}

#[test]
fn the_leader_and_its_standbys_die_together() {
    let (mut world, workers @ [_, _, _, _]) = fleet(8);
    let listed = world.operate(async |admin| admin.workers().await).unwrap();
    let doomed: Vec<_> =
        listed.iter().zip(workers).filter(|(it, _)| it.leader || it.standby).collect();
    assert_eq!(doomed.len(), 3);

    doomed.into_iter().for_each(|(_, worker)| world.crash(worker));

    world.run_until("the last one has all", D * 4, |world| world.placement().len() == 8);
}

#[test]
fn a_standby_succeeds_the_leader_although_others_see_the_vacancy_first() {
    let mut world = world_with(3);
    // So that one of them looks at leadership in every half of a beat.
    for number in 0..20 {
        world.start(&format!("worker-{number}"));
        world.run_for(BEAT / 2);
    }
    for _ in 0..3 {
        world.run_for(D * 2 + BEAT / 3);
        let workers = world.operate(async |admin| admin.workers().await).unwrap();
        let dead = world.leader().unwrap();

        world.crash(dead);
        world.run_until("another leads", D * 2, |it| it.leader().is_some_and(|new| new != dead));

        let successor = &world.workers[&world.leader().unwrap()].name;
        assert!(workers.iter().any(|it| it.standby && *it.name == **successor), "{successor}");
    }
}

#[test]
fn a_worker_that_restarts_within_the_grace_gets_its_own_leases_back() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    // One of the three is the leader.
    for (leaver, name) in NAMES.into_iter().enumerate() {
        let mut world = world_with(9);
        let workers =
            NAMES.map(|name| world.start_with(name, |it| it.restart_grace(D), |it| it.steadily()));
        world.settle(9);
        let keys = world.keys_of(workers[leaver]);

        world.leave(workers[leaver]);
        world.run_for(D * 6 / 10);
        assert_eq!(world.placement().len(), 6, "{name}");
        let new = world.start(name);
        world.settle(9);

        assert_eq!(world.keys_of(new), keys);
    }
}

#[test]
fn the_leases_of_a_leader_that_leaves_for_good_move_once_the_grace_is_over() {
    let mut world = world_with(9);
    for name in ["a", "b", "c"] {
        world.start_with(name, |it| it.restart_grace(D), |it| it.steadily());
    }
    world.settle(9);

    world.leave(world.leader().unwrap());

    world.run_for(D);
    assert_eq!(world.placement().len(), 6);
    world.run_until("all run again", D, |world| world.placement().len() == 9);
}

#[test]
fn at_rest_a_fleet_writes_as_little_for_300_leases_as_for_3() {
    let writes_at_rest = |keys| {
        let mut world = world_with(keys);
        for name in ["a", "b", "c"] {
            world.start_with(name, |it| it, |work| work.hang());
        }
        world.settle(keys);
        let before = world.checker.facts().writes;
        world.run_for(D * 6);
        let after = world.checker.facts().writes;
        [
            after.beats - before.beats,
            after.unrest - before.unrest,
            after.reports - before.reports,
            after.refused - before.refused,
        ]
    };
    assert_eq!([writes_at_rest(3), writes_at_rest(300)], [[180, 0, 0, 0]; 2]);
}

#[test]
fn standbys_that_fall_silent_and_return_do_not_add_up() {
    let (world, workers @ [_, _, _, _, _, _]) = fleet(6);
    let standbys = || {
        let listed = world.operate(async |admin| admin.workers().await).unwrap();
        listed
            .iter()
            .zip(workers)
            .filter(|(it, _)| it.standby)
            .map(|(_, id)| id)
            .collect::<Vec<_>>()
    };
    let first = standbys();

    first.iter().for_each(|&standby| world.freeze(standby));
    world.run_for(BEAT * 6);
    assert_eq!(standbys().len(), 4);
    first.iter().for_each(|&standby| world.thaw(standby));
    world.run_for(BEAT * 4);

    assert_eq!(standbys().len(), 2);
}
