//! What the real service limits, and what its network does.

use std::time::Duration;

use leasehold::Coordinator;
use leasehold::kinesis::Start;

use super::rig::{LOW, Rig, STREAM, reader};
use crate::kcl::rig::until;

const DESCRIBE: &str = "DescribeStreamSummary";

#[tokio::test]
async fn a_throttled_start_waits_and_its_readers_describe_the_stream_no_more() {
    let rig = Rig::with_shards(6).await;
    rig.kinesis.split(STREAM, 0);
    rig.put(LOW, "in a child");
    rig.add_leases(&Vec::from_iter(0..8)).await;

    let before = rig.kinesis.calls(DESCRIBE).len();
    rig.kinesis.fail(DESCRIBE, &["LimitExceededException"; 2]);
    let streams = rig.streams(Start::Oldest).await;
    // It is not given the streams, so it makes none of the leader's calls.
    let builder = Coordinator::builder(rig.store.clone()).lease_duration(Duration::from_secs(2));
    let _worker = builder.start(reader(&streams).handler(rig.seen.handler())).await.unwrap();
    rig.seen.up_to("in a child").await;

    let calls = rig.kinesis.calls(DESCRIBE).split_off(before);
    assert_eq!(calls.len(), 3);
    assert!(calls.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_millis(500)));
}

#[tokio::test]
async fn after_one_call_that_is_never_answered_no_old_connection_is_used() {
    let rig = Rig::with_shards(8).await;
    rig.add_leases(&Vec::from_iter(0..8)).await;
    let (streams, before) = (rig.streams(Start::Oldest).await, rig.kinesis.connections());
    let builder = Coordinator::builder(rig.store.clone()).lease_duration(Duration::from_secs(2));
    let worker = builder.start(reader(&streams).handler(rig.seen.handler())).await.unwrap();
    until("its pool has several", async || rig.kinesis.connections() >= before + 3).await;
    for shard in 1..8 {
        rig.admin.pause(&rig.key(shard)).await.unwrap();
    }
    until("one shard is left", async || worker.held().len() == 1).await;

    rig.kinesis.kill_connections();
    until("a call hangs", async || !rig.kinesis.calls("unanswered").is_empty()).await;
    rig.put(LOW, "afterwards");
    rig.seen.up_to("afterwards").await;
    assert_eq!(rig.kinesis.calls("unanswered").len(), 1);
}
