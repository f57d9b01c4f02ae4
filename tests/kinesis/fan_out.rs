//! Enhanced fan-out, on the stand-in.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use leasehold::kinesis::{Batch, Reader, Start, Streams};
use leasehold::{Coordinator, Store};
use rustix::process::Signal;
use serde_json::json;
use tokio::sync::Semaphore;

use super::children::{one_shard, run};
use super::rig::{HIGH, LOW, Rig, STREAM, leasehold, reader};
use crate::kcl::rig::until;
use crate::support::process::Process;
use crate::support::wait::wait_until;

const CONSUMER: &str = "billing";

fn pushed(streams: &Streams) -> Reader {
    reader(streams).fan_out(CONSUMER).unwrap()
}

async fn worker(rig: &Rig) -> Coordinator {
    let streams = rig.streams(Start::Oldest).await;
    rig.builder(&streams).start(pushed(&streams).handler(rig.seen.handler())).await.unwrap()
}

async fn await_subscriptions(rig: &Rig, count: usize) {
    until("it subscribes", async || rig.kinesis.subscriptions().len() >= count).await;
}

/// The record arrives with no poll.
async fn assert_pushed(rig: &Rig, key: &str, data: &str) -> Vec<String> {
    let polls = rig.kinesis.calls("GetRecords").len();
    rig.put(key, data);
    let all = rig.seen.up_to(data).await;
    assert_eq!(rig.kinesis.calls("GetRecords").len(), polls, "{data} was polled for");
    all
}

#[tokio::test]
async fn workers_that_start_together_share_one_consumer_and_then_poll_no_more() {
    let rig = Rig::with_shards(4).await;
    rig.add_leases(&[0, 1, 2, 3]).await;
    // Each believes that it is the first.
    rig.kinesis.fail("DescribeStreamConsumer", &["ResourceNotFoundException"; 4]);
    let start = async |_| {
        let streams = rig.streams(Start::Oldest).await;
        let handler = pushed(&streams).handler(rig.seen.handler());
        rig.builder(&streams).max_leases(1).start(handler).await.unwrap()
    };
    let _workers = join_all((0..4).map(start)).await;
    await_subscriptions(&rig, 4).await;
    assert_pushed(&rig, LOW, "low").await;
    assert_eq!(assert_pushed(&rig, HIGH, "high").await, ["low", "high"]);
    assert_eq!(rig.kinesis.consumers(), [CONSUMER]);
    assert!(!rig.has_concern("Fan-out").await);
}

#[tokio::test]
async fn a_subscription_is_renewed_from_its_continuation_and_follows_a_split() {
    let rig = Rig::with_shards(2).await;
    rig.kinesis.end_subscriptions_after(Duration::from_secs(6));
    let _worker = worker(&rig).await;
    await_subscriptions(&rig, 2).await;
    assert_pushed(&rig, LOW, "before").await;
    let newest = rig.put(HIGH, "elsewhere");
    rig.seen.up_to("elsewhere").await;

    await_subscriptions(&rig, 4).await;
    // The first shard has been idle since, and its continuation has moved on.
    let renewal = json!({ "Type": "AFTER_SEQUENCE_NUMBER", "SequenceNumber": newest });
    assert!(
        rig.kinesis.subscriptions()[2..].contains(&renewal),
        "{:?}",
        rig.kinesis.subscriptions()
    );
    assert_pushed(&rig, LOW, "renewed").await;
    rig.kinesis.split(STREAM, 0);
    rig.put(LOW, "in the child");
    assert_eq!(
        rig.seen.up_to("in the child").await,
        ["before", "elsewhere", "renewed", "in the child"]
    );
    assert!(!rig.has_concern("aged out").await);
}

#[tokio::test]
async fn a_new_holder_polls_while_its_subscription_is_refused_and_repeats_nothing() {
    let rig = Rig::with_shards(1).await;
    let first = worker(&rig).await;
    await_subscriptions(&rig, 1).await;
    rig.kinesis.put_aggregate(STREAM, LOW, &["1", "2"]);
    rig.seen.up_to("2").await;
    first.shutdown().await;

    rig.kinesis.fail("SubscribeToShard", &["ResourceInUseException"; 1_000]);
    rig.put(LOW, "polled");
    let _second = worker(&rig).await;
    rig.seen.up_to("polled").await;
    rig.kinesis.fail("SubscribeToShard", &[]);
    await_subscriptions(&rig, 2).await;
    assert_eq!(assert_pushed(&rig, LOW, "pushed").await, ["1", "2", "polled", "pushed"]);
}

#[tokio::test]
async fn a_stuck_handler_holds_its_own_shard_back_and_no_other() {
    const RECORDS: usize = 40_000;
    let rig = Rig::with_shards(2).await;
    let (streams, seen, gate) =
        (rig.streams(Start::Oldest).await, rig.seen.clone(), Arc::new(Semaphore::new(0)));
    let turns = Arc::clone(&gate);
    let handler = pushed(&streams).handler(move |batch: Batch| {
        let (turns, seen) = (Arc::clone(&turns), seen.clone());
        async move {
            if batch.records[0].partition_key == LOW {
                drop(turns.acquire().await?);
            }
            seen.note(batch)
        }
    });
    let _worker = rig.builder(&streams).start(handler).await.unwrap();
    await_subscriptions(&rig, 2).await;
    let records: Vec<_> = (0..RECORDS).map(|number| format!("{number:1000}")).collect();
    records.iter().for_each(|data| drop(rig.put(LOW, data)));

    // Each of these takes the stand-in through another round of pushes.
    let (mut pushed_before, mut unchanged) = (0, 0);
    for round in 0.. {
        assert_pushed(&rig, HIGH, &format!("round {round}")).await;
        let of_the_stuck_shard = rig.kinesis.pushed_records() - round - 1;
        unchanged = if of_the_stuck_shard == pushed_before { unchanged + 1 } else { 0 };
        pushed_before = of_the_stuck_shard;
        if unchanged == 5 {
            break;
        }
    }
    assert!((1..RECORDS / 2).contains(&pushed_before), "{pushed_before} were pushed");

    gate.add_permits(1);
    let mut all = rig.seen.up_to(&records[RECORDS - 1]).await;
    all.retain(|data| !data.starts_with("round"));
    assert!(all == records, "{} records came", all.len());
}

#[tokio::test]
async fn a_denied_subscription_is_a_warning_while_it_lasts_and_the_shard_is_polled() {
    let rig = Rig::with_shards(1).await;
    rig.kinesis.fail("SubscribeToShard", &["AccessDeniedException"; 1_000]);
    let worker = worker(&rig).await;
    rig.await_concern("allow kinesis:SubscribeToShard").await;
    rig.put(LOW, "polled");
    rig.seen.up_to("polled").await;
    rig.admin.pause(&rig.key(0)).await.unwrap();
    until("it is over", async || worker.held().is_empty() && !rig.has_concern("Fan-out").await)
        .await;
}

#[tokio::test]
async fn a_consumer_that_is_removed_under_its_readers_is_registered_again() {
    let rig = Rig::with_shards(1).await;
    let _worker = worker(&rig).await;
    await_subscriptions(&rig, 1).await;
    let streams = rig.streams(Start::Oldest).await;
    assert_eq!(streams.deregister_consumer(CONSUMER).await.unwrap(), 1);
    rig.put(LOW, "meanwhile");
    await_subscriptions(&rig, 2).await;
    rig.seen.up_to("meanwhile").await;
    assert_eq!(assert_pushed(&rig, LOW, "pushed").await, ["meanwhile", "pushed"]);
}

#[tokio::test]
async fn a_subscription_that_another_application_takes_over_is_a_warning_that_names_the_cause() {
    let rig = Rig::with_shards(1).await;
    let _worker = worker(&rig).await;
    await_subscriptions(&rig, 1).await;
    let streams = rig.streams(Start::Oldest).await;
    let other = Coordinator::builder(Store::memory()).streams(&streams);
    let _other = other.start(pushed(&streams).handler(async |_| Ok(()))).await.unwrap();
    rig.await_concern("another application uses the consumer").await;
}

#[test]
fn the_command_registers_a_consumer_only_when_asked_and_can_remove_it() {
    let (site, kinesis) = one_shard();
    let exit = |arguments: &str| {
        let mut process = Process::start(&mut leasehold(&site, &kinesis, arguments));
        (process.exit_code(), process.stderr())
    };
    for (flags, words) in [
        ("--kinesis-fan-out", "only --records reads"),
        ("--records --kinesis-consumer c", "without --kinesis-fan-out"),
        ("--records --kinesis-fan-out --kinesis-consumer 'my app'", "not a valid name"),
    ] {
        let (code, errors) = exit(&format!("run --kinesis-stream {STREAM} {flags} -- cat"));
        assert!(code == Some(2) && errors.contains(words), "{flags}: {errors}");
    }
    kinesis.fail("RegisterStreamConsumer", &["AccessDeniedException"]);
    assert_eq!(run(&site, &kinesis, "--records --kinesis-fan-out", "cat").exit_code(), Some(1));
    assert!(kinesis.consumers().is_empty());

    let mut worker = run(&site, &kinesis, "--app billing --records --kinesis-fan-out", "cat");
    wait_until("it subscribes", || !kinesis.subscriptions().is_empty());
    worker.signal(Signal::TERM);
    assert_eq!(
        (worker.exit_code(), kinesis.consumers()),
        (Some(0), vec!["leasehold-billing".into()])
    );
    let deregister = format!("kinesis deregister --app billing --kinesis-stream {STREAM}");
    assert_eq!([exit(&deregister).0, exit(&deregister).0], [Some(0), Some(3)]);
    assert!(kinesis.consumers().is_empty());
}
