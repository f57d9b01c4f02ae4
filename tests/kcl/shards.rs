//! Shard sync on a KCL table: the first sync, a shard's end, the clean-up and the leader's audit.

use std::time::{Duration, SystemTime};

use leasehold::kcl::{Coordinator, Leader, Position};
use leasehold::kinesis::Start;
use serde_json::json;

use super::rig::{BRISK, Rig, SLOW, assert_refused, idle, running, timers, until};
use crate::kinesis::rig::{HIGH, LOW, STREAM, Seen, connect, finish, reader};
use crate::kinesis::standin::{ACCOUNT, Kinesis, shard_id};
use crate::support::emulator::TABLE;

fn stream_of(shards: u128) -> Kinesis {
    let kinesis = Kinesis::start();
    kinesis.create(STREAM, shards);
    kinesis
}

async fn keys(rig: &Rig) -> Vec<String> {
    rig.table.leases().await.unwrap().iter().map(|lease| lease.key.to_string()).collect()
}

/// It makes no pass by itself after those at its start.
async fn slow_worker(rig: &Rig, kinesis: &Kinesis, names: &[&str], start: Start) -> Coordinator {
    let streams = connect(&kinesis.url, names, start).await;
    rig.builder("rust", SLOW).await.streams(&streams).start(idle).await.unwrap()
}

#[tokio::test]
async fn the_first_sync_writes_the_rows_that_java_would() {
    let kinesis = stream_of(1);
    kinesis.set_clock_behind(Duration::from_secs(60));
    kinesis.split(STREAM, 0);
    let time = Start::At(SystemTime::now());
    for (start, shards, word) in [
        (Start::Oldest, &[0][..], "TRIM_HORIZON"),
        (Start::Latest, &[1, 2], "LATEST"),
        (time, &[1, 2], "AT_TIMESTAMP"),
    ] {
        let rig = Rig::new().await;
        let _worker = slow_worker(&rig, &kinesis, &[STREAM], start).await;
        assert_eq!(keys(&rig).await, Vec::from_iter(shards.iter().copied().map(shard_id)));
        let item = rig.item(TABLE, &shard_id(shards[0])).await.unwrap();
        let text = |name: &str| item.get(name).map(|it| it.as_s().unwrap().as_str());
        let texts = ["checkpoint", "startingHashKey", "streamName"].map(text);
        assert_eq!(texts, [Some(word), Some("0"), None]);
        let parents = item.get("parentShardId").map(|it| it.as_ss().unwrap().clone());
        assert_eq!(parents, (shards[0] != 0).then(|| vec![shard_id(0)]));
    }
}

#[tokio::test]
async fn a_table_keeps_its_form_and_the_creation_time_that_java_was_given() {
    let (rig, kinesis) = (Rig::new().await, stream_of(2));
    let (orders, refunds) =
        (format!("{ACCOUNT}:{STREAM}:1600000000"), kinesis.create("refunds", 1));
    let key = |stream: &str, shard| format!("{stream}:{}", shard_id(shard));
    rig.put_lease(&key(&orders, 0), json!({ "streamName": orders, "shardId": shard_id(0) })).await;
    let _worker = slow_worker(&rig, &kinesis, &[STREAM, "refunds"], Start::Oldest).await;
    assert_eq!(keys(&rig).await, [key(&orders, 0), key(&orders, 1), key(&refunds, 0)]);
    let shard = rig.lease(&key(&refunds, 0)).await.shard;
    assert_eq!((shard.id, shard.stream), (shard_id(0), Some(refunds)));

    let single = Rig::new().await;
    single.put_lease(&shard_id(0), json!({})).await;
    let streams = connect(&kinesis.url, &[STREAM, "refunds"], Start::Oldest).await;
    let worker = single.builder("rust", SLOW).await.streams(&streams).start(idle).await;
    assert_refused(worker, "holds the leases of a single stream");
}

#[tokio::test]
async fn a_worker_that_sees_its_stream_made_again_moves_to_the_new_one() {
    let (rig, kinesis, seen) = (Rig::new().await, stream_of(1), Seen::default());
    let refunds = kinesis.create("refunds", 1);
    let streams = connect(&kinesis.url, &[STREAM, "refunds"], Start::Oldest).await;
    let builder = rig.builder("rust", BRISK).await.streams(&streams);
    let _worker = builder.start(reader(&streams).handler(seen.handler())).await.unwrap();
    kinesis.put(STREAM, LOW, "old life");
    seen.up_to("old life").await;

    let wanted = [kinesis.create(STREAM, 1), refunds].map(|it| format!("{it}:{}", shard_id(0)));
    kinesis.put(STREAM, LOW, "new life");
    assert_eq!(seen.up_to("new life").await, ["old life", "new life"]);
    until("the old lease is deleted", async || keys(&rig).await == wanted).await;
}

#[tokio::test]
async fn finishing_makes_the_children_first_and_leaves_a_merge_to_its_last_parent() {
    let (rig, kinesis) = (Rig::new().await, stream_of(2));
    let worker = slow_worker(&rig, &kinesis, &[STREAM], Start::Oldest).await;
    let first = running(&worker, &shard_id(0)).await;
    let second = running(&worker, &shard_id(1)).await;
    assert_refused(first.finish().await, "only once the shard has ended");
    kinesis.split(STREAM, 0);
    kinesis.merge(STREAM, 3, 1);

    // Its handler may return before the answer is seen, so the row is what counts.
    let _ = second.checkpoint("SHARD_END").await;
    assert_eq!(rig.lease(&shard_id(1)).await.children, [shard_id(4)]);
    finish(&first).await;
    assert_eq!(keys(&rig).await, [0, 1, 2, 3].map(shard_id));
    worker.take_now().await.unwrap();
    finish(&running(&worker, &shard_id(3)).await).await;
    let merged = rig.lease(&shard_id(4)).await;
    assert_eq!(merged.checkpoint, Position::TrimHorizon);
    assert_eq!(merged.shard.parents, [1, 3].map(shard_id));
    assert_eq!(merged.shard.hash_range.map(|it| *it.end()), Some(u128::MAX));
}

#[tokio::test]
async fn the_reader_follows_a_split_and_a_merge_and_finished_leases_are_deleted() {
    let (rig, kinesis, seen) = (Rig::new().await, stream_of(1), Seen::default());
    kinesis.put(STREAM, LOW, "root");
    kinesis.split(STREAM, 0);
    kinesis.put(STREAM, LOW, "split");
    kinesis.put(STREAM, HIGH, "split");
    kinesis.merge(STREAM, 1, 2);
    let sequence = kinesis.put_aggregate(STREAM, HIGH, &["merged", "last"]);

    let streams = connect(&kinesis.url, &[STREAM], Start::Oldest).await;
    let builder = rig.builder("rust", BRISK).await.streams(&streams);
    let _worker = builder.start(reader(&streams).handler(seen.handler())).await.unwrap();
    until("only the open shard has a lease", async || keys(&rig).await == [shard_id(3)]).await;
    assert_eq!(seen.all(), ["root", "split", "split", "merged", "last"]);
    assert_eq!(rig.lease(&shard_id(3)).await.checkpoint.to_string(), format!("{sequence}:1"));
}

#[tokio::test]
async fn the_leader_audits_and_reports_what_it_mends() {
    let (rig, kinesis) = (Rig::with_side_tables("3X").await, stream_of(3));
    kinesis.split(STREAM, 0);
    rig.put_lease(&shard_id(0), json!({ "checkpoint": "SHARD_END" })).await;
    rig.put_lease(&shard_id(2), json!({ "checkpoint": "49" })).await;
    let streams = connect(&kinesis.url, &[STREAM], Start::Latest).await;
    let leader = Leader::builder(rig.table.clone()).timers(timers(BRISK)).streams(&streams).start();
    let leader = leader.await.unwrap();

    let concerns = async || {
        let concerns = leader.admin().status().await.unwrap().concerns;
        concerns.into_iter().map(|it| it.summary).collect::<String>()
    };
    until("the gap is reported", async || concerns().await.contains("a gap in the hash")).await;
    assert!(!concerns().await.contains("no one audits"));
    let leases = rig.table.leases().await.unwrap();
    let checkpoints = Vec::from_iter(leases.iter().map(|lease| lease.checkpoint.to_string()));
    assert_eq!(checkpoints, ["SHARD_END", "LATEST", "49", "TRIM_HORIZON", "TRIM_HORIZON"]);
}

#[tokio::test]
async fn a_checkpoint_from_before_the_stream_was_made_again_is_refused_with_that_cause() {
    let (rig, kinesis) = (Rig::new().await, stream_of(1));
    rig.put_lease(&shard_id(0), json!({ "checkpoint": kinesis.put(STREAM, LOW, "old life") }))
        .await;
    kinesis.create(STREAM, 1);
    let streams = connect(&kinesis.url, &[STREAM], Start::Oldest).await;
    let builder = rig.builder("rust", BRISK).await.streams(&streams);
    let worker = builder.start(reader(&streams).handler(Seen::default().handler())).await.unwrap();
    let says_so = |error: String| error.contains("if the stream was deleted and made again");
    until("it says why", async || {
        worker.admin().lease(&shard_id(0)).await.unwrap().error.is_some_and(says_so)
    })
    .await;
}

#[tokio::test]
async fn a_checkpoint_keeps_its_leading_zeros_and_is_ordered_by_its_value() {
    let rig = Rig::new().await;
    rig.put_lease("a", json!({ "checkpoint": "0009" })).await;
    let worker = rig.slow_taker("rust").await;
    let lease = running(&worker, "a").await;
    assert_eq!(lease.last_checkpoint().as_deref(), Some("0009"));
    lease.checkpoint("010").await.unwrap();
    assert_refused(lease.checkpoint("00000009").await, "before the stored one");
    assert_eq!(rig.item(TABLE, "a").await.unwrap()["checkpoint"].as_s().unwrap(), "010");
}
