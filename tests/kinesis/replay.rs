//! Replays and rewinds of shards, through the library.

use std::time::{Duration, SystemTime};

use leasehold::info::{LeaseState, ReplayPlan};
use leasehold::kinesis::{Batch, Start};
use leasehold::{Admin, Coordinator, LeaseFilter};

use super::rig::{HIGH, LOW, Rig, STREAM, reader};
use crate::kcl::rig::{assert_refused, until};

const HOUR: Duration = Duration::from_hours(1);

fn all() -> LeaseFilter {
    LeaseFilter::default()
}

fn only(key: String) -> LeaseFilter {
    let mut filter = all();
    filter.key = Some(key);
    filter
}

fn keys(plan: &ReplayPlan) -> Vec<String> {
    plan.leases.iter().map(|lease| lease.key.to_string()).collect()
}

async fn replay(admin: &Admin, filter: &LeaseFilter, to: &str) -> ReplayPlan {
    admin.replay(&admin.plan_replay(filter, to).await.unwrap()).await.unwrap()
}

async fn undo(admin: &Admin) -> ReplayPlan {
    admin.replay(&admin.plan_undo().await.unwrap()).await.unwrap()
}

/// A time after every record so far, and not after the next.
async fn moment() -> String {
    tokio::time::sleep(Duration::from_millis(5)).await;
    let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    tokio::time::sleep(Duration::from_millis(5)).await;
    time
}

/// What has come for each of the two keys since `start`, once a new record of each has.
async fn seen_since(rig: &Rig, start: usize) -> [String; 2] {
    let marks = [LOW, HIGH].map(|key| format!("{key}-mark-{}", rig.seen.all().len()));
    for (key, mark) in [LOW, HIGH].iter().zip(&marks) {
        rig.put(key, mark);
        rig.seen.up_to(mark).await;
    }
    let seen = rig.seen.all().split_off(start);
    [LOW, HIGH].map(|key| {
        let own =
            seen.iter().filter_map(|it| it.strip_prefix(key)).filter(|it| !it.contains("mark"));
        own.collect()
    })
}

fn put_both(rig: &Rig, number: u32) {
    [LOW, HIGH].iter().for_each(|key| drop(rig.put(key, &format!("{key}{number}"))));
}

/// Shard 0 has the numbers 1 and 2, its children have 3, and the shard that they were merged into
/// has 4. All are read, and only the last has a lease. The time is between 1 and 2.
async fn after_a_split_and_a_merge() -> (Rig, Coordinator, String) {
    let rig = Rig::with_shards(1).await;
    put_both(&rig, 1);
    let time = moment().await;
    put_both(&rig, 2);
    rig.kinesis.split(STREAM, 0);
    put_both(&rig, 3);
    rig.kinesis.merge(STREAM, 1, 2);
    put_both(&rig, 4);
    let worker = rig.worker(Start::Oldest).await;
    assert_eq!(seen_since(&rig, 0).await, ["1234", "1234"]);
    rig.await_leases(&[3]).await;
    (rig, worker, time)
}

#[tokio::test]
async fn a_replay_across_a_split_and_a_merge_gives_exactly_the_records_from_that_time_in_order() {
    let (rig, worker, time) = after_a_split_and_a_merge().await;
    let (start, plan) =
        (rig.seen.all().len(), worker.admin().plan_replay(&all(), &time).await.unwrap());
    assert_eq!(keys(&plan), [0, 1, 2, 3].map(|shard| rig.key(shard)));
    assert_eq!((rig.keys().await.len(), rig.lease(3).await.state), (1, LeaseState::Held));

    worker.admin().replay(&plan).await.unwrap();
    assert_eq!(seen_since(&rig, start).await, ["234", "234"]);
    rig.await_leases(&[3]).await;
    assert_eq!(rig.admin.status().await.unwrap().concerns.len(), 0);

    let start = rig.seen.all().len();
    replay(worker.admin(), &all(), "oldest").await;
    assert_eq!(seen_since(&rig, start).await, ["1234", "1234"]);
}

#[tokio::test]
async fn a_shard_takes_its_sibling_along_only_if_their_parent_is_read_again() {
    let rig = Rig::with_shards(1).await;
    put_both(&rig, 1);
    rig.kinesis.split(STREAM, 0);
    let after_the_split = moment().await;
    put_both(&rig, 2);
    let worker = rig.worker(Start::Oldest).await;
    seen_since(&rig, 0).await;
    rig.await_leases(&[1, 2]).await;

    let start = rig.seen.all().len();
    assert_eq!(
        keys(&replay(worker.admin(), &only(rig.key(1)), &after_the_split).await),
        [rig.key(1)]
    );
    assert_eq!(seen_since(&rig, start).await, ["2", ""]);

    let start = rig.seen.all().len();
    assert_eq!(replay(worker.admin(), &only(rig.key(1)), "1h").await.leases.len(), 3);
    assert_eq!(seen_since(&rig, start).await, ["12", "12"]);
}

#[tokio::test]
async fn a_replay_that_is_undone_before_it_is_read_repeats_nothing() {
    let (rig, worker, time) = after_a_split_and_a_merge().await;
    let admin = worker.admin().clone();
    worker.shutdown().await;
    let (start, checkpoint) = (rig.seen.all().len(), rig.lease(3).await.checkpoint);
    assert_refused(admin.plan_undo().await, "no replay to undo");

    assert_eq!(replay(&admin, &all(), &time).await.leases[3].from, checkpoint);
    undo(&admin).await;
    assert_eq!(rig.lease(3).await.checkpoint, checkpoint);
    assert_refused(admin.plan_undo().await, "undone already");
    let _worker = rig.worker(Start::Oldest).await;
    assert_eq!(seen_since(&rig, start).await, ["", ""]);
    rig.await_leases(&[3]).await;
}

#[tokio::test]
async fn a_skip_to_the_latest_can_be_undone_after_its_shards_are_gone() {
    let rig = Rig::with_shards(1).await;
    put_both(&rig, 1);
    let worker = rig.worker(Start::Oldest).await;
    seen_since(&rig, 0).await;
    worker.shutdown().await;
    put_both(&rig, 2);
    rig.kinesis.split(STREAM, 0);
    put_both(&rig, 3);
    moment().await;

    let (admin, start) =
        (rig.admin.with_streams(&rig.streams(Start::Oldest).await), rig.seen.all().len());
    replay(&admin, &all(), "latest").await;
    put_both(&rig, 4);
    rig.kinesis.merge(STREAM, 1, 2);
    put_both(&rig, 5);
    let _worker = rig.worker(Start::Oldest).await;
    assert_eq!(seen_since(&rig, start).await, ["45", "45"]);
    rig.await_leases(&[3]).await;

    let start = rig.seen.all().len();
    undo(&admin).await;
    assert_eq!(seen_since(&rig, start).await, ["2345", "2345"]);
}

#[tokio::test]
async fn the_old_value_is_the_holders_last_checkpoint_and_a_split_after_the_plan_is_followed() {
    let rig = Rig::with_shards(1).await;
    put_both(&rig, 1);
    let (streams, seen) = (rig.streams(Start::Oldest).await, rig.seen.clone());
    let handler = reader(&streams)
        .checkpoint_interval(Duration::MAX)
        .handler(move |batch: Batch| std::future::ready(seen.note(batch)));
    let worker = rig.builder(&streams).start(handler).await.unwrap();
    seen_since(&rig, 0).await;
    let plan = worker.admin().plan_replay(&all(), "oldest").await.unwrap();

    rig.kinesis.split(STREAM, 0);
    put_both(&rig, 2);
    seen_since(&rig, 0).await;
    let last = rig.put(HIGH, "last");
    let start = rig.seen.up_to("last").await.len();
    let done = worker.admin().replay(&plan).await.unwrap();
    assert_eq!((plan.leases.len(), done.leases[2].from.as_deref()), (1, Some(&*last)));
    assert_eq!(seen_since(&rig, start).await, ["12", "12"]);
}

#[tokio::test]
async fn a_time_before_the_retention_starts_at_the_oldest_and_says_so() {
    let rig = Rig::with_shards(1).await;
    rig.add_leases(&[0]).await;
    let admin = rig.admin.with_streams(&rig.streams(Start::Oldest).await);
    let plan = admin.plan_replay(&all(), "2 days ago").await.unwrap();
    assert_eq!(plan.leases[0].to.as_deref(), Some("TRIM_HORIZON"));
    assert!(plan.warnings[0].contains("keeps records for 1day"), "{plan:?}");

    assert_refused(admin.plan_replay(&all(), "9000-01-01T00:00:00Z").await, "yet to come");
    assert_refused(admin.plan_replay(&all(), "1769850000").await, "a Unix time");
    assert_refused(rig.admin.plan_replay(&all(), "10m").await, "with_streams");
    rig.kinesis.split(STREAM, 0);
    rig.kinesis.hide(STREAM, 2, true);
    assert_refused(admin.plan_replay(&all(), "latest").await, "lists only some shards");
    rig.kinesis.create(STREAM, 1);
    assert_refused(admin.plan_replay(&all(), "10m").await, "made again");
}

#[tokio::test]
async fn a_rewind_takes_what_a_start_does_and_stores_nothing_that_would_break_the_shard() {
    let rig = Rig::with_shards(1).await;
    rig.kinesis.put_aged(STREAM, LOW, "too old", HOUR * 2);
    let sequence = rig.kinesis.put_aged(STREAM, LOW, "wanted", HOUR / 2);
    rig.add_leases(&[0]).await;
    let (key, admin) = (rig.key(0), rig.admin.with_streams(&rig.streams(Start::Oldest).await));
    admin.pause(&key).await.unwrap();
    let stored = async || rig.lease(0).await.checkpoint.unwrap().to_string();

    for (typed, words) in [
        ("page 7", "a time with its zone"),
        ("1769850000", "a Unix time"),
        ("10", "not a sequence number"),
    ] {
        assert_refused(rig.admin.rewind(&key, Some(typed)).await, words);
    }
    assert_refused(admin.rewind(&key, Some(&"7".repeat(56))).await, "not a sequence number of");
    assert_eq!(stored().await, "TRIM_HORIZON");
    for (typed, meant) in [("latest", "LATEST"), ("Oldest", "TRIM_HORIZON"), (&sequence, &sequence)]
    {
        admin.rewind(&key, Some(typed)).await.unwrap();
        assert_eq!(stored().await, meant);
    }

    let an_hour_ago = humantime::format_rfc3339_seconds(SystemTime::now() - HOUR).to_string();
    admin.rewind(&key, Some(&an_hour_ago)).await.unwrap();
    admin.resume(&key).await.unwrap();
    let _worker = rig.worker(Start::Oldest).await;
    assert_eq!(rig.seen.up_to("wanted").await, ["wanted"]);
    until("it checkpoints", async || stored().await == sequence).await;
}
