//! A rolling deploy under the stock policies at their defaults.

use super::world_with;
use crate::simulation::D;
use crate::simulation::work::Work;
use crate::simulation::world::World;

const WORKERS: usize = 6;
const LEASES: usize = 60;

#[test]
fn a_rolling_deploy_moves_each_lease_once_although_its_leaders_change() {
    for policy in ["count-based", "utilization-aware"] {
        let mut world = world_with(0);
        let start = |world: &mut World, number, version: &'static str| {
            let name = format!("{version}-{number}");
            world.start_with(&name, move |it| it.label("version", version), Work::steadily)
        };
        // The new version sorts first, so only the workers' ages tell which it is.
        let mut old = Vec::from_iter((0..WORKERS).map(|number| start(&mut world, number, "f3a9")));
        world.run_for(D);
        let set_up = async move |admin: leasehold::Admin| {
            admin.activate_policy(policy, None).await?;
            admin.add_keys((0..LEASES).map(|number| format!("key-{number}"))).await
        };
        world.operate(set_up).unwrap();
        world.run_for(D * 30);

        let takes = world.note_takes();
        for number in 0..WORKERS {
            start(&mut world, number, "07c1");
            world.run_for(D);
            let preview =
                world.operate(async move |admin| admin.preview_policy(policy, None).await);
            assert!(preview.unwrap().warnings[0].contains("counts as a rolling deploy"));
            old.sort_by_key(|&worker| Some(worker) == world.leader());
            world.leave(old.pop().unwrap());
            world.settle(LEASES);
        }
        world.run_for(D * 6);
        assert_eq!(takes.all().len(), LEASES, "under {policy}");
    }
}

#[test]
fn a_leader_that_has_not_been_watching_does_not_take_a_stalled_roll_for_a_new_one() {
    let mut world = world_with(4);
    let workers = ["1", "2", "3", "4", "5"].map(|version| {
        world.start_with(version, move |it| it.label("version", version), Work::steadily)
    });
    world.operate(async |admin| admin.shadow_policy("count-based", None).await).unwrap();
    let warnings = |world: &World| world.status().policy.shadow.unwrap().plans.remove(0).warnings;
    world.run_for(D * 4);
    assert_eq!(warnings(&world).len(), 1);
    world.run_for(D * 62);

    let infos = world.operate(async |admin| admin.workers().await).unwrap();
    for (info, worker) in infos.iter().zip(workers) {
        if info.leader || info.standby {
            world.crash(worker);
        }
    }
    world.run_for(D * 8);
    assert_eq!(warnings(&world), [""; 0]);
}
