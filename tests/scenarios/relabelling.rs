//! A change of labels reaches the handler that runs.

use leasehold::store::Kind;
use leasehold::{HandlerResult, Labels};
use serde_json::json;

use super::store_calls::{lease_row, note_calls, reloads, route};
use super::{Notes, world_with};
use crate::simulation::network::Fate;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D, by_hand};

async fn note_labels(work: Work, seen: Notes<Labels>) -> HandlerResult {
    let mut labels = work.lease.labels().clone();
    loop {
        tokio::select! {
            biased;
            new = work.lease.labels_changed(&labels) => labels = new,
            () = work.lease.stop_requested() => return Ok(()),
        }
        seen.add(labels.clone());
    }
}

/// The first worker leads, and the second, in the region `eu`, holds `key-0`.
fn leader_and_holder() -> (World, [ProcessId; 2], Notes<Labels>) {
    let (mut world, seen) = (world_with(1), Notes::new());
    world.operate(async |admin| admin.pin("key-0", "holder").await).unwrap();
    let leader = world.start("leader");
    world.run_for(D);
    let notes = seen.clone();
    let handler = move |work| note_labels(work, notes.clone());
    let holder = world.start_with("holder", |it| it.label("region", "eu"), handler);
    world.settle(1);
    assert_eq!(world.leader(), Some(leader));
    (world, [leader, holder], seen)
}

fn label(world: &World, name: &str, value: Option<&str>) {
    let changes = [(name.to_owned(), value.map(str::to_owned))].into();
    world.operate(async move |admin| admin.label("key-0", changes).await).unwrap();
}

fn tiers(seen: &Notes<Labels>) -> Vec<String> {
    seen.all().iter().map(|labels| labels.get("tier").cloned().unwrap_or_default()).collect()
}

#[test]
fn a_handler_hears_of_each_change_of_labels_and_then_the_row_is_left_alone() {
    let (world, _, seen) = leader_and_holder();
    let holding = world.holder("key-0");
    for (count, tier) in (1..).zip([Some("gold"), None, Some("gold")]) {
        label(&world, "tier", tier);
        world.run_until("it hears", BEAT * 4, |_| seen.all().len() == count);
    }
    assert_eq!(tiers(&seen), ["gold", "", "gold"]);

    let calls = note_calls(&world);
    world.run_for(D * 10);
    assert_eq!((calls.count(reloads), world.holder("key-0")), (0, holding));
}

#[test]
fn a_change_that_is_made_while_no_one_leads_and_reads_fail_still_arrives() {
    let (mut world, [leader, _], seen) = leader_and_holder();
    world.crash(leader);
    let mends_at = world.now() + D * 2;
    route(&world, move |call| (reloads(call) && call.at < mends_at).then(Fate::fails));
    label(&world, "tier", Some("gold"));
    world.run_until("it hears", D * 3, |_| tiers(&seen) == ["gold"]);
}

#[test]
fn a_handler_never_sees_labels_that_require_another_worker() {
    let (world, [leader, _], seen) = leader_and_holder();
    world.operate(async |admin| admin.set_requirements(["region"]).await).unwrap();
    // A leader would move the lease too, but the new assignment may come late.
    world.freeze(leader);
    label(&world, "region", Some("us"));
    let list = by_hand::put_document(&world, json!({ "key-0": lease_row(&world)["edits"] }));
    let holder = by_hand::member_named(&world, "holder");
    by_hand::set(&world, Kind::Members, &holder, json!({ "edited_leases": list }));

    world.run_until("it stops", BEAT * 3, |world| world.holder("key-0").is_none());
    assert_eq!(seen.all(), []);
}
