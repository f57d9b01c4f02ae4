//! A replay that is interrupted, raced or undone.

use leasehold::info::{Health, LeaseState, ReplayPlan};
use leasehold::store::Kind;
use leasehold::{Admin, LeaseFilter, Result};
use serde_json::json;

use super::{fleet, world_with};
use crate::simulation::world::World;
use crate::simulation::{D, by_hand};

const KEYS: [&str; 2] = ["key-0", "key-1"];
const STAGES: [&str; 3] = ["pausing", "rewinding", "resuming"];

/// It matches nothing once the leases are paused.
fn unheld() -> LeaseFilter {
    let mut filter = LeaseFilter::default();
    filter.state = Some(LeaseState::Unheld);
    filter
}

async fn replay(admin: Admin) -> Result<ReplayPlan> {
    admin.replay(&admin.plan_replay(&unheld(), "oldest").await?).await
}

async fn undo(admin: Admin) -> Result<ReplayPlan> {
    admin.replay(&admin.plan_undo().await?).await
}

fn checkpoints(world: &World) -> [Option<String>; 2] {
    KEYS.map(|key| world.lease(key).checkpoint.map(|it| it.to_string()))
}

fn set_checkpoint(world: &World, key: &str, checkpoint: &str) {
    by_hand::set(world, Kind::Leases, key, json!({ "checkpoint": checkpoint }));
}

/// No worker runs. The operator's process has got as far as this stage, and stopped.
fn interrupted_in(stage: &str) -> World {
    let world = world_with(2);
    KEYS.iter().for_each(|key| set_checkpoint(&world, key, "old"));
    let (admin, stop) = (world.admin.clone(), tokio_util::sync::CancellationToken::new());
    let stopped = stop.clone();
    let _call = world.call(world.operator, async move {
        stopped.run_until_cancelled(replay(admin)).await.is_some()
    });
    world.run_until(stage, D, |world| {
        let is_paused = by_hand::get(world, Kind::Leases, KEYS[0])["paused"] == true;
        is_paused && by_hand::get(world, Kind::Control, "settings")["replay"]["stage"] == stage
    });
    stop.cancel();
    world.run_for(D);
    world
}

fn assert_resumed(world: &World) {
    world.run_for(D);
    assert_eq!(KEYS.map(|key| world.lease(key).state), [LeaseState::Unheld; 2]);
    assert!(!world.status().concerns.iter().any(|it| it.summary.contains("replay")));
}

#[test]
fn a_replay_that_was_interrupted_is_a_concern_and_a_repeat_ends_it_with_the_first_old_values() {
    for stage in STAGES {
        let world = interrupted_in(stage);
        assert!(
            world
                .status()
                .concerns
                .iter()
                .any(|it| it.summary.contains("A replay has not finished"))
        );
        let other =
            world.operate(async |admin| admin.plan_replay(&LeaseFilter::default(), "oldest").await);
        assert!(other.unwrap_err().to_string().contains(r#"{"state":"unheld"} has not finished"#));

        assert!(world.operate(replay).unwrap().continues, "{stage}");
        assert_eq!(checkpoints(&world), [None, None], "{stage}");
        assert_resumed(&world);
        world.operate(undo).unwrap();
        assert_eq!(checkpoints(&world), [Some("old".into()), Some("old".into())], "{stage}");
        assert_resumed(&world);
    }
}

#[test]
fn a_repeat_does_not_rewind_what_may_have_been_resumed() {
    let world = interrupted_in("resuming");
    set_checkpoint(&world, KEYS[0], "since");
    world.operate(replay).unwrap();
    assert_eq!(checkpoints(&world), [Some("since".into()), None]);
}

#[test]
fn a_replay_can_be_undone_from_any_stage() {
    for stage in STAGES {
        let world = interrupted_in(stage);
        // A holder's last checkpoint can land after the first record is stored.
        let last = if stage == "pausing" { "last" } else { "old" };
        if stage == "pausing" {
            set_checkpoint(&world, KEYS[0], last);
        }
        world.operate(undo).unwrap();
        assert_eq!(checkpoints(&world), [Some(last.into()), Some("old".into())], "{stage}");
        assert_resumed(&world);
    }
}

#[test]
fn a_plan_that_another_replay_has_overtaken_is_refused() {
    let world = world_with(2);
    let plan = world
        .operate(async |admin| admin.plan_replay(&LeaseFilter::default(), "oldest").await)
        .unwrap();
    world.operate(replay).unwrap();
    set_checkpoint(&world, KEYS[0], "since");
    let late = world.operate(async move |admin| admin.replay(&plan).await);
    assert!(late.unwrap_err().to_string().contains("someone else has run a replay"));
    assert_eq!(checkpoints(&world), [Some("since".into()), None]);
}

#[test]
fn the_old_values_outlast_the_collection_of_garbage() {
    let (world, [_]) = fleet(2);
    world.operate(async |admin| admin.pause_matching(&LeaseFilter::default()).await).unwrap();
    world.run_for(D);
    let old = checkpoints(&world);
    let replayed = world.operate(async |admin| {
        admin.replay(&admin.plan_replay(&LeaseFilter::default(), "oldest").await?).await
    });
    assert_eq!(
        Vec::from_iter(
            replayed.unwrap().leases.iter().map(|it| it.from.as_deref().map(String::from))
        ),
        old
    );
    world.run_for(D * 20);
    assert_eq!(world.status().health, Health::Good);
    let plan = world.operate(async |admin| admin.plan_undo().await).unwrap();
    assert_eq!(
        Vec::from_iter(plan.leases.iter().map(|it| it.to.as_deref().map(String::from))),
        old
    );
}

#[test]
fn old_workers_cannot_start_until_a_replay_has_finished() {
    let world = interrupted_in("rewinding");
    let format = || by_hand::get(&world, Kind::Control, "settings")["format"].clone();
    assert_eq!(format(), 2);
    world.operate(replay).unwrap();
    assert_eq!(format(), 1);
}
