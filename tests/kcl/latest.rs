//! `LATEST` on a KCL table: once a holder has begun, no record is skipped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leasehold::kcl::Coordinator;
use leasehold::kinesis::{Batch, Start};
use rustix::process::Signal;

use super::command_line::leasehold;
use super::rig::{BRISK, Rig, until};
use crate::kinesis::rig::{LOW, STREAM, Seen, connect, reader};
use crate::kinesis::standin::{Kinesis, THROTTLED, shard_id};
use crate::support::emulator::TABLE;
use crate::support::process::Process;
use crate::support::site::Site;

const TIME: &str = "leaseholdLatestAt";
const WHOLE_RECORD: i64 = i64::MAX;

/// With one record of this age, whose sequence number is returned.
fn stream_with_history(age: Duration) -> (Kinesis, String) {
    let kinesis = Kinesis::start();
    kinesis.create(STREAM, 1);
    kinesis.set_clock_behind(age);
    let sequence = kinesis.put_aggregate(STREAM, LOW, &["too old", "too old"]);
    kinesis.set_clock_behind(Duration::ZERO);
    (kinesis, sequence)
}

async fn worker(rig: &Rig, kinesis: &Kinesis, name: &str, seen: &Seen) -> Coordinator {
    let streams = connect(&kinesis.url, &[STREAM], Start::Latest).await;
    let builder = rig.builder(name, BRISK * 2).await.streams(&streams);
    builder.start(reader(&streams).handler(seen.handler())).await.unwrap()
}

async fn await_checkpoint(rig: &Rig, wanted: &str) {
    let stored = async || rig.lease(&shard_id(0)).await.checkpoint.to_string();
    until(&format!("the checkpoint is {wanted}"), async || stored().await == wanted).await;
}

#[tokio::test]
async fn a_first_batch_that_fails_comes_again() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    let (kinesis, _) = stream_with_history(Duration::from_secs(10));
    let streams = connect(&kinesis.url, &[STREAM], Start::Latest).await;
    let (noted, has_failed) = (seen.clone(), AtomicBool::new(false));
    let handler = reader(&streams).handler(move |batch: Batch| {
        let is_first = !has_failed.swap(true, Ordering::SeqCst);
        std::future::ready(if is_first { Err("not now".into()) } else { noted.note(batch) })
    });
    let builder = rig.builder("me", BRISK * 2).await.streams(&streams);
    let _worker = builder.start(handler).await.unwrap();
    until("it reads", async || !kinesis.calls("GetRecords").is_empty()).await;
    kinesis.put(STREAM, LOW, "first");
    assert_eq!(seen.up_to("first").await, ["first"]);
}

#[tokio::test]
async fn the_start_is_stored_as_a_checkpoint_that_java_resumes_from() {
    let empty = Kinesis::start();
    empty.create(STREAM, 1);
    let histories = [10, 40_000].map(|age| stream_with_history(Duration::from_secs(age)));
    let histories = histories.map(|(kinesis, last)| (kinesis, format!("{last}:{WHOLE_RECORD}")));
    for (kinesis, checkpoint) in histories.into_iter().chain([(empty, "TRIM_HORIZON".into())]) {
        let (rig, seen) = (Rig::new().await, Seen::default());
        let first = worker(&rig, &kinesis, "first", &seen).await;
        await_checkpoint(&rig, &checkpoint).await;
        first.shutdown().await;
        assert!(!rig.item(TABLE, &shard_id(0)).await.unwrap().contains_key(TIME));

        kinesis.put(STREAM, LOW, "between");
        let _next = worker(&rig, &kinesis, "next", &seen).await;
        assert_eq!(seen.up_to("between").await, ["between"]);
    }
}

#[tokio::test]
async fn if_no_checkpoint_is_found_the_next_holder_starts_at_the_stored_time() {
    let (rig, seen) = (Rig::new().await, Seen::default());
    let (kinesis, _) = stream_with_history(Duration::from_secs(10));
    kinesis.fail("GetRecords", &[THROTTLED]);
    let first = worker(&rig, &kinesis, "first", &seen).await;
    until("it reads", async || kinesis.calls("GetRecords").len() >= 2).await;
    first.shutdown().await;
    assert_eq!(rig.lease(&shard_id(0)).await.checkpoint.to_string(), "LATEST");

    let sequence = kinesis.put(STREAM, LOW, "between");
    let _next = worker(&rig, &kinesis, "next", &seen).await;
    assert_eq!(seen.up_to("between").await, ["between"]);
    await_checkpoint(&rig, &sequence).await;
    assert!(!rig.item(TABLE, &shard_id(0)).await.unwrap().contains_key(TIME));
}

#[tokio::test]
async fn a_crash_skips_nothing_and_a_child_that_never_checkpoints_finishes_the_shard() {
    let (site, rig) = (Site::dynamodb(), Rig::new().await);
    let (kinesis, _) = stream_with_history(Duration::from_secs(10));
    let start = || {
        let flags = format!("--kinesis-stream {STREAM} --kinesis-start latest --records");
        let mut command = leasehold(&site, &rig, &format!("run {flags} -- sh -c"));
        command.env("AWS_ENDPOINT_URL_KINESIS", &kinesis.url);
        Process::start(command.arg("echo begun; cat >>got"))
    };
    let mut doomed = start();
    doomed.printed_after("begun");
    doomed.signal(Signal::KILL);
    assert_eq!(doomed.exit_code(), None);
    let sequence = kinesis.put(STREAM, LOW, "between");
    kinesis.split(STREAM, 0);

    let _next = start();
    await_checkpoint(&rig, "SHARD_END").await;
    let got = std::fs::read_to_string(site.path("got")).unwrap();
    assert!(got.lines().count() == 1 && got.contains(&sequence), "{got}");
}
