//! The library's reader.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leasehold::Coordinator;
use leasehold::info::LeaseState;
use leasehold::kinesis::{Batch, Start};
use tokio::sync::Semaphore;

use super::rig::{HIGH, LOW, POLL, Rig, STREAM, reader};
use super::standin::{NO_ITERATOR, THROTTLED};
use crate::kcl::rig::{find, until};

async fn rewind(rig: &Rig, to: &str) {
    rig.add_leases(&[0]).await;
    rig.admin.pause(&rig.key(0)).await.unwrap();
    rig.admin.rewind(&rig.key(0), Some(to)).await.unwrap();
    rig.admin.resume(&rig.key(0)).await.unwrap();
}

async fn checkpoint(rig: &Rig) -> String {
    rig.lease(0).await.checkpoint.unwrap().to_string()
}

#[tokio::test]
async fn it_keeps_to_the_limits_and_outlasts_throttling_and_expiry() {
    let rig = Rig::with_shards(1).await;
    let numbers: Vec<_> = (0..12).map(|number| number.to_string()).collect();
    numbers.iter().for_each(|number| drop(rig.put(LOW, number)));
    rig.kinesis.fail("GetRecords", &["", THROTTLED, THROTTLED, THROTTLED, "InternalFailure"]);
    let streams = rig.streams(Start::Oldest).await;
    let handler = reader(&streams).max_records(2).unwrap().handler(rig.seen.handler());
    let _worker = rig.builder(&streams).start(handler).await.unwrap();

    assert_eq!(rig.seen.up_to("11").await, numbers);
    rig.kinesis.expire_iterators();
    rig.put(LOW, "after the expiry");
    assert_eq!(rig.seen.up_to("after the expiry").await[11..], ["11", "after the expiry"]);
    assert_eq!(rig.kinesis.calls("GetShardIterator").len(), 2);

    let reads = rig.kinesis.calls("GetRecords");
    let gaps: Vec<_> = reads.windows(2).map(|pair| pair[1] - pair[0]).collect();
    for (gap, least) in gaps.iter().zip([1, 1, 2, 4, 8, 1, 1, 1, 1]) {
        assert!(*gap >= POLL * least, "{gaps:?}");
    }
    assert!(!rig.has_concern("aged out").await);
}

#[tokio::test]
async fn it_resumes_inside_an_aggregated_record() {
    let rig = Rig::with_shards(1).await;
    rig.put(LOW, "plain");
    let first = rig.kinesis.put_aggregate(STREAM, LOW, &["a", "b", "c", "d"]);
    let second = rig.kinesis.put_aggregate(STREAM, LOW, &["e", "f"]);
    rewind(&rig, &format!("{first}:1")).await;

    let worker = rig.worker(Start::Oldest).await;
    assert_eq!(rig.seen.up_to("f").await, ["c", "d", "e", "f"]);
    worker.shutdown().await;
    assert_eq!(checkpoint(&rig).await, format!("{second}:1"));
}

#[tokio::test]
async fn a_batch_that_fails_comes_again_and_those_before_it_do_not() {
    let rig = Rig::with_shards(1).await;
    ["good", "bad at first", "last"].iter().for_each(|data| drop(rig.put(LOW, data)));
    let (streams, seen) = (rig.streams(Start::Oldest).await, rig.seen.clone());
    let has_failed = AtomicBool::new(false);
    let reader = reader(&streams).max_records(1).unwrap().checkpoint_interval(Duration::MAX);
    let handler = reader.handler(move |batch: Batch| {
        let fails =
            batch.records[0].data == b"bad at first" && !has_failed.swap(true, Ordering::SeqCst);
        std::future::ready(seen.note(batch).and(if fails { Err("not now".into()) } else { Ok(()) }))
    });
    let _worker = rig.builder(&streams).start(handler).await.unwrap();
    assert_eq!(rig.seen.up_to("last").await, ["good", "bad at first", "bad at first", "last"]);
}

#[tokio::test]
async fn a_handoff_waits_for_the_batch_in_hand_and_repeats_nothing() {
    let rig = Rig::with_shards(1).await;
    let (streams, seen) = (rig.streams(Start::Oldest).await, rig.seen.clone());
    let handler =
        reader(&streams).checkpoint_interval(Duration::MAX).handler(move |batch: Batch| {
            let (lease, is_slow) = (batch.lease.clone(), batch.records[0].data == b"in hand");
            let noted = seen.note(batch);
            async move {
                if is_slow {
                    lease.stop_requested().await;
                }
                noted
            }
        });
    let first = rig.builder(&streams).start(handler).await.unwrap();
    for data in ["early", "in hand"] {
        rig.put(LOW, data);
        rig.seen.up_to(data).await;
    }
    rig.put(LOW, "for the next");
    assert_eq!(checkpoint(&rig).await, "TRIM_HORIZON");

    let _second = rig.worker(Start::Oldest).await;
    first.shutdown().await;
    assert_eq!(rig.seen.up_to("for the next").await, ["early", "in hand", "for the next"]);
}

#[tokio::test]
async fn throughput_is_load_and_records_that_wait_on_a_stuck_handler_are_a_stall() {
    let rig = Rig::with_shards(1).await;
    let (streams, turns) = (rig.streams(Start::Oldest).await, Arc::new(Semaphore::new(0)));
    let gate = Arc::clone(&turns);
    let handler = reader(&streams).handler(move |_| {
        let gate = Arc::clone(&gate);
        async move { Ok(gate.acquire().await.map(drop)?) }
    });
    let _worker = rig.builder(&streams).start(handler).await.unwrap();
    rig.put(LOW, &"x".repeat(100_000));
    until("it stalls", async || rig.lease(0).await.state == LeaseState::Stalled).await;
    turns.add_permits(1);
    until("it has load", async || rig.lease(0).await.load.is_some_and(|it| it > 1_000.0)).await;
    assert_eq!(rig.lease(0).await.state, LeaseState::Held);
}

#[tokio::test]
async fn a_checkpoint_that_has_aged_out_is_reported_and_reading_goes_on() {
    let rig = Rig::with_shards(1).await;
    let [checkpoint, ..] = ["read", "lost", "kept"].map(|data| rig.put(LOW, data));
    rewind(&rig, &checkpoint).await;
    rig.kinesis.trim(STREAM, 0, 2);
    let _worker = rig.worker(Start::Oldest).await;
    assert_eq!(rig.seen.up_to("kept").await, ["kept"]);
    rig.await_concern(&format!("{checkpoint}, has aged out of the stream orders")).await;
}

#[tokio::test]
async fn a_checkpoint_that_is_not_a_position_stops_that_shard_and_says_so() {
    let rig = Rig::with_shards(1).await;
    rig.put(LOW, "unread");
    let idler = rig.idler(Start::Oldest).await;
    find("it is held", async || idler.held().pop()).await.checkpoint("page 7").await.unwrap();
    idler.shutdown().await;
    let _worker = rig.worker(Start::Oldest).await;
    let says_so = |error: String| error.contains("\"page 7\" is not a valid Kinesis position");
    until("the lease says why", async || rig.lease(0).await.error.is_some_and(says_so)).await;
    assert_eq!((rig.seen.all().len(), checkpoint(&rig).await.as_str()), (0, "page 7"));
}

#[tokio::test]
async fn a_missing_iterator_does_not_end_an_open_shard() {
    let rig = Rig::with_shards(1).await;
    rig.put(LOW, "first");
    rig.kinesis.fail("GetRecords", &["", NO_ITERATOR, NO_ITERATOR, NO_ITERATOR]);
    let _worker = rig.worker(Start::Oldest).await;
    until("it reads on", async || rig.kinesis.calls("GetRecords").len() > 4).await;
    rig.put(LOW, "second");
    assert_eq!(rig.seen.up_to("second").await, ["first", "second"]);
    assert!(!rig.has_concern("aged out").await);
}

#[tokio::test]
async fn a_closed_shard_that_names_no_children_ends_only_after_its_last_record() {
    let rig = Rig::with_shards(1).await;
    let parent = ["1", "2", "3", "4", "5"];
    parent.iter().for_each(|data| drop(rig.put(LOW, data)));
    rig.kinesis.split(STREAM, 0);
    rig.put(LOW, "in the child");
    rig.kinesis.omit_children();
    rig.kinesis.fail("GetRecords", &["", NO_ITERATOR, "", NO_ITERATOR]);
    let streams = rig.streams(Start::Oldest).await;
    let handler = reader(&streams).max_records(2).unwrap().handler(rig.seen.handler());
    let _worker = rig.builder(&streams).start(handler).await.unwrap();
    assert_eq!(rig.seen.up_to("in the child").await, [&parent[..], &["in the child"]].concat());
}

#[tokio::test]
async fn an_expired_token_fails_no_connection_and_no_handler() {
    let rig = Rig::with_shards(1).await;
    rig.kinesis.fail("DescribeStreamSummary", &["ExpiredTokenException"]);
    rig.kinesis.fail("GetRecords", &["ExpiredTokenException"]);
    rig.put(LOW, "read");
    let _worker = rig.worker(Start::Oldest).await;
    rig.seen.up_to("read").await;
    assert_eq!(rig.kinesis.calls("GetShardIterator").len(), 1);
}

#[tokio::test]
async fn a_reader_whose_every_call_is_refused_stays_failing_until_one_succeeds() {
    for refusal in ["AccessDeniedException", "KMSDisabledException"] {
        let rig = Rig::with_shards(1).await;
        rig.put(LOW, "waiting");
        rig.kinesis.fail("GetRecords", &[refusal; 1_000]);
        let _worker = rig.worker(Start::Oldest).await;

        until("it fails", async || rig.lease(0).await.failures > 0).await;
        until("it has failed thrice", async || {
            let lease = rig.lease(0).await;
            assert!(lease.error.is_some() && lease.state != LeaseState::Held, "{lease:?}");
            lease.failures >= 3
        })
        .await;

        rig.kinesis.fail("GetRecords", &[]);
        until("it recovers", async || rig.lease(0).await.state == LeaseState::Held).await;
        assert_eq!(rig.seen.all(), ["waiting"]);
    }
}

#[tokio::test]
async fn parts_that_belong_to_another_shard_come_only_as_they_are_sent_again() {
    let rig = Rig::with_shards(2).await;
    let mixed = rig.kinesis.put_mixed(
        STREAM,
        LOW,
        &[(HIGH, "stray"), (LOW, "at home"), (HIGH, "stray too")],
    );
    let _worker = rig.worker(Start::Oldest).await;
    assert_eq!(rig.seen.up_to("at home").await, ["at home"]);
    rig.kinesis.put_aggregate(STREAM, HIGH, &["stray", "stray too"]);
    assert_eq!(rig.seen.up_to("stray too").await, ["at home", "stray", "stray too"]);
    assert_eq!(checkpoint(&rig).await, format!("{mixed}:1"));
}

#[tokio::test]
async fn no_part_is_dropped_where_keys_do_not_decide_the_shard() {
    let rig = Rig::with_shards(2).await;
    rig.kinesis.ignore_keys();
    rig.kinesis.put_mixed(STREAM, LOW, &[(HIGH, "anywhere"), (LOW, "last")]);
    let _worker = rig.worker(Start::Oldest).await;
    assert_eq!(rig.seen.up_to("last").await, ["anywhere", "last"]);
}

#[tokio::test]
async fn a_page_is_read_again_if_its_shards_hash_keys_cannot_be_listed() {
    let rig = Rig::with_shards(1).await;
    rig.put(LOW, "plain");
    let streams = rig.streams(Start::Oldest).await;
    rig.add_leases(&[0]).await;
    // It leads no sync, so only its reader lists.
    let builder = Coordinator::builder(rig.store.clone()).lease_duration(Duration::from_secs(2));
    let _worker = builder.start(reader(&streams).handler(rig.seen.handler())).await.unwrap();
    rig.seen.up_to("plain").await;
    rig.kinesis.fail("ListShards", &["InternalFailure"; 5]);
    let reads = rig.kinesis.calls("ListShards").len();
    rig.kinesis.put_aggregate(STREAM, LOW, &["a", "b"]);
    until("it lists", async || rig.kinesis.calls("ListShards").len() > reads).await;
    rig.put(LOW, "last");
    assert_eq!(rig.seen.up_to("last").await, ["plain", "a", "b", "last"]);
}

#[tokio::test]
async fn once_its_stream_was_missing_a_reader_does_not_trust_that_a_checkpoint_would_be_refused() {
    let rig = Rig::with_shards(1).await;
    rig.put(LOW, "old life");
    rig.add_leases(&[0]).await;
    let streams = rig.streams(Start::Oldest).await;
    // No leader's sync tells it, or removes the lease.
    let builder = Coordinator::builder(rig.store.clone()).lease_duration(Duration::from_secs(2));
    let _worker = builder.start(reader(&streams).handler(rig.seen.handler())).await.unwrap();
    rig.seen.up_to("old life").await;
    for action in ["DescribeStreamSummary", "GetRecords"] {
        rig.kinesis.fail(action, &["ResourceNotFoundException"; 1_000]);
    }
    until("it fails", async || rig.lease(0).await.failures > 0).await;

    rig.kinesis.create(STREAM, 1);
    rig.kinesis.accept_any_sequence_number(STREAM);
    rig.put(LOW, "new life");
    rig.kinesis.fail("DescribeStreamSummary", &[]);
    let says_so = |error: String| error.contains("was deleted, and made again");
    rig.kinesis.fail("GetRecords", &[]);
    until("it is over", async || {
        rig.seen.all().len() > 1 || rig.lease(0).await.error.is_some_and(says_so)
    })
    .await;
    assert_eq!(rig.seen.all(), ["old life"]);
}
