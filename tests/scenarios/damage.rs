//! Rows that someone has edited or deleted by hand.

use leasehold::info::LeaseState;
use leasehold::store::{Change, Condition, Kind};

use super::fleet;
use crate::simulation::D;
use crate::simulation::network::at_once;
use crate::simulation::world::{World, collection};

impl World {
    fn edit(&self, kind: Kind, key: &str, name: &str, value: impl serde::Serialize) {
        let change = Change::default().set(name, value);
        at_once(self.store().write(&collection(kind), key, &Condition::default(), &change))
            .unwrap();
    }
}

#[test]
fn a_foreign_row_a_mistyped_attribute_and_a_newer_format_stop_nothing_else() {
    let (mut world, [first, _, _]) = fleet(6);
    for kind in [Kind::Leases, Kind::Members, Kind::Control, Kind::Blobs, Kind::Policies] {
        world.edit(kind, "foreign", "colour", "blue");
    }
    world.edit(Kind::Members, "00000000000000ff", "format", 3);
    world.edit(Kind::Leases, "key-0", "paused", "yes");
    world.edit(Kind::Leases, "key-1", "format", 3);
    world.edit(Kind::Leases, "key-2", "note", "from a later release");
    world.run_for(D * 2);
    let damaged = |world: &World| {
        ["foreign", "key-0", "key-1"].map(|key| world.rows(Kind::Leases)[key].clone())
    };
    let before = damaged(&world);

    world.crash(first);
    world.operate(async |admin| admin.add_keys(["key-0", "new"]).await).unwrap();
    world.run_for(D * 12);

    assert!(world.placement().keys().eq(["key-2", "key-3", "key-4", "key-5", "new"]));
    assert_eq!(damaged(&world), before);
    assert_eq!(world.rows(Kind::Leases)["key-2"].0["note"], "from a later release");
    assert!(world.why("key-0").contains("expected a boolean"));
    assert!(world.why("key-1").contains("format 3"));
    let status = world.operate(async |admin| admin.status().await).unwrap();
    assert_eq!(status.leases.unreadable, 3);
    assert_eq!(status.concerns.last().unwrap().summary, "Rows that cannot be read: 1");
}

#[test]
fn a_lease_that_is_mended_by_hand_runs_again() {
    let (world, [_, _]) = fleet(2);
    world.edit(Kind::Leases, "key-0", "paused", "yes");
    world.run_for(D * 2);
    let lease = world.operate(async |admin| admin.lease("key-0").await).unwrap();
    assert_eq!((lease.state, world.holder("key-0")), (LeaseState::Unreadable, None));

    world.edit(Kind::Leases, "key-0", "paused", false);

    world.settle(2);
}

#[test]
fn a_lease_that_names_a_live_holder_by_mistake_still_gets_to_where_it_is_pinned() {
    let (world, [_, wanted]) = fleet(1);
    world
        .operate(async |admin| admin.pause("key-0").await.and(admin.pin("key-0", "worker-1").await))
        .unwrap();
    world.settle(0);
    let (unaware, _) =
        world.rows(Kind::Members).into_iter().find(|(_, row)| row.0["name"] == "worker-0").unwrap();
    world.edit(Kind::Leases, "key-0", "holder", unaware);

    world.operate(async |admin| admin.resume("key-0").await).unwrap();

    world.run_until("it is where it is pinned", D * 4, |world| world.keys_of(wanted).len() == 1);
}

#[test]
fn the_fleet_recovers_from_losing_any_kind_of_row_but_its_leases() {
    for kind in [Kind::Members, Kind::Control, Kind::Blobs] {
        let (mut world, [first, _, _]) = fleet(6);
        world.erase(kind);
        world.crash(first);
        world.start("newcomer");

        world.run_for(D * 2);
        world.settle(6);
    }
}

#[test]
fn the_fleet_recovers_from_nonsense_in_its_control_and_member_rows() {
    let (mut world, [first, _, _]) = fleet(6);
    for (key, name) in
        [("leader", "version"), ("settings", "version"), ("changes", "count"), ("floor", "version")]
    {
        world.edit(Kind::Control, key, name, "nonsense");
    }
    world.rows(Kind::Members).keys().for_each(|key| world.edit(Kind::Members, key, "name", 7));

    world.crash(first);
    world.operate(async |admin| admin.add_keys(["new"]).await).unwrap();

    world.run_for(D * 2);
    world.settle(7);
}

#[test]
fn a_worker_whose_row_is_edited_to_make_it_ineligible_joins_afresh() {
    let edits = [("role", serde_json::json!("wroker")), ("max_leases", 0.into())];
    for (name, value) in edits {
        let (world, [_]) = fleet(2);
        world
            .rows(Kind::Members)
            .keys()
            .for_each(|key| world.edit(Kind::Members, key, name, &value));

        world.run_for(D);

        world.settle(2);
    }
}
