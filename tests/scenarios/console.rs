//! What an operator is shown of a fleet, and the orders that leave placement to the operator.

use leasehold::Topic;
use leasehold::info::{EventKind, Health, LeaseState};
use leasehold::store::Kind;

use super::{fleet, world_with};
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

impl World {
    /// Each kind of event with its first subject, oldest first.
    fn history(&self, topic: Topic) -> Vec<(EventKind, String)> {
        let page = self.operate(async move |admin| admin.history(&topic, 1_000, None).await);
        let events = page.unwrap().items.into_iter().rev();
        events
            .map(|it| (it.kind, it.items.first().map(|it| it.subject.clone()).unwrap_or_default()))
            .collect()
    }
}

#[test]
fn a_holder_with_work_waiting_and_no_progress_is_stalled_and_an_idle_one_is_not() {
    let mut world = world_with(3);
    world.start_with(
        "worker",
        |it| it,
        |mut work: Work| async move {
            let key = work.lease.key().clone();
            work.lease.report_backlog(if *key == *"key-0" { 0 } else { 50 });
            while work.goes_on_for(D).await {
                if *key == *"key-1" {
                    work.advance().await?;
                }
            }
            Ok(())
        },
    );

    world.run_for(D * 12);

    let leases = world.operate(async |admin| admin.all_leases().await).unwrap();
    let states: Vec<_> = leases.iter().map(|lease| lease.state).collect();
    assert_eq!(states, [LeaseState::Held, LeaseState::Held, LeaseState::Stalled]);
    let status = world.operate(async |admin| admin.status().await).unwrap();
    assert_eq!((status.health, &*status.verdict), (Health::Warning, "1 lease is stalled"));
}

#[test]
fn a_freeze_stops_the_policy_but_not_an_operators_move_or_a_failover() {
    let (mut world, [first]) = fleet(6);
    world.operate(async |admin| admin.freeze().await).unwrap();
    world.run_for(BEAT * 2);
    let joiner = world.start("joiner");
    assert!(world.run_while(D * 4, |world| world.keys_of(first).len() == 6));

    world.operate(async |admin| admin.move_lease("key-3", "joiner").await).unwrap();
    world.settle(6);
    assert_eq!(world.keys_of(joiner), ["key-3"]);

    world.crash(first);
    world.run_until("the leases fail over", D * 2, |world| world.keys_of(joiner).len() == 6);
    let third = world.start("third");
    world.operate(async |admin| admin.thaw().await).unwrap();
    world.settle(6);
    assert_eq!(world.keys_of(third).len(), 3);
}

#[test]
fn the_history_outlives_the_leader_that_wrote_it() {
    let (mut world, [first]) = fleet(2);
    world.start("heir");
    world.settle(2);
    world.crash(first);
    world.run_for(D * 3);

    let mut story = world.history(Topic::Everything);
    story.retain(|(kind, _)| ![EventKind::Moved, EventKind::Added].contains(kind));
    let told: Vec<_> = story.iter().map(|(kind, who)| format!("{who} {kind}")).collect();
    assert_eq!(
        told,
        [
            "worker-0 joined",
            "worker-0 became leader",
            "heir joined",
            "worker-0 died",
            "heir became leader"
        ]
    );
    let explanation = world.operate(async |admin| admin.explain("key-0").await).unwrap();
    let last_move = &explanation.events[0];
    assert_eq!(
        (last_move.kind, last_move.items[0].new.as_deref()),
        (EventKind::Moved, Some("heir"))
    );
    assert_eq!(last_move.reason.as_deref(), Some("its worker is gone; needs a holder"));
}

#[test]
fn the_history_stops_growing_and_keeps_the_newest() {
    let world = world_with(0);
    let rows_after = |keys: std::ops::Range<u32>| {
        for key in keys {
            world.operate(async move |admin| admin.add_keys([key.to_string()]).await).unwrap();
        }
        world.rows(Kind::History).len()
    };

    assert_eq!(rows_after(0..500), rows_after(500..520));

    let story = world.history(Topic::Operators);
    assert_eq!((story.len(), &*story[0].1, &*story[499].1), (500, "20", "519"));
}

#[test]
fn a_change_that_is_too_large_to_list_is_in_the_history_of_each_lease_that_it_may_concern() {
    let world = world_with(0);
    let key = |number: usize| format!("{number:01000}");
    world.operate(async move |admin| admin.add_keys((0..2_500).map(key)).await).unwrap();

    let added = |subject| vec![(EventKind::Added, subject)];
    assert_eq!(world.history(Topic::Lease(key(2_499))), added(String::new()));
    assert_eq!(world.history(Topic::Lease(key(2_000)))[..1], added(key(2_000)));
    let all = world.operate(async |admin| admin.history(&Topic::Operators, 100, None).await);
    assert_eq!(all.unwrap().items.iter().map(|event| event.count).sum::<usize>(), 2_500);
}
