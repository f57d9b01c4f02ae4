//! A rolling deploy under the stock policies at their defaults.

use super::world_with;
use crate::simulation::D;
use crate::simulation::work::Work;

const WORKERS: usize = 6;
const LEASES: usize = 60;

#[test]
fn a_rolling_deploy_moves_each_lease_once_although_its_leaders_change() {
    for policy in ["count-based", "utilization-aware"] {
        let mut world = world_with(0);
        let start = |world: &mut super::World, number, version: &'static str| {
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
