//! What a holder can do with a KCL lease, and how it loses one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::kcl::{Assignment, Coordinator, Pending, Position, Shard, Update};
use leasehold::{Error, Lease, LossReason};
use serde_json::json;
use tokio::time::Instant;

use super::rig::{BRISK, Rig, SLOW, assert_refused, find, idle, running, until};
use crate::support::emulator::TABLE;
use crate::support::proxy::Fault;

async fn holding_one() -> (Rig, Coordinator, Lease) {
    let rig = Rig::new().await;
    rig.put_lease("a", json!({ "theirs": "kept" })).await;
    let worker = rig.slow_taker("me").await;
    let lease = running(&worker, "a").await;
    (rig, worker, lease)
}

fn drop_next_reply(rig: &Rig) {
    let mut fault = Some(Fault::DropReply);
    rig.proxy.inject(move |request| fault.take_if(|_| request.action == "UpdateItem"));
}

fn shard(id: &str, parents: &[&str]) -> Shard {
    parents.iter().copied().fold(Shard::new(id), Shard::parent)
}

#[tokio::test]
async fn a_clean_exit_frees_the_lease_and_the_next_holder_resumes_under_a_higher_token() {
    let (rig, worker, lease) = holding_one().await;
    assert_eq!(lease.last_checkpoint().as_deref(), Some("TRIM_HORIZON"));
    lease.checkpoint("41:7").await.unwrap();
    worker.shutdown().await;
    assert!(!worker.is_running() && !lease.is_held());

    let item = rig.item(TABLE, "a").await.unwrap();
    assert!(!item.contains_key("leaseOwner"));
    assert_eq!(item["checkpoint"].as_s().unwrap(), "41");
    assert_eq!(item["checkpointSubSequenceNumber"].as_n().unwrap(), "7");
    assert_eq!(item["theirs"].as_s().unwrap(), "kept");
    let next = rig.slow_taker("next").await;
    let resumed = running(&next, "a").await;
    assert_eq!(resumed.last_checkpoint().as_deref(), Some("41:7"));
    assert!(resumed.token() > lease.token());
}

#[tokio::test]
async fn an_update_that_is_wrong_or_under_an_old_token_sends_nothing() {
    let (rig, worker, old) = holding_one().await;
    worker.shutdown().await;
    let worker = rig.slow_taker("me").await;
    let lease = running(&worker, "a").await;
    let at = |text: &str| Update::Checkpoint(text.parse().unwrap());
    worker.update(lease.key(), lease.token(), at("20")).await.unwrap();

    let writes = rig.proxy.seen("UpdateItem").len();
    let stale = worker.update(old.key(), old.token(), at("30")).await;
    assert!(matches!(stale, Err(Error::NotHolder { .. })));
    assert!(matches!(old.checkpoint("30").await, Err(Error::NotHolder { .. })));
    assert_refused(lease.checkpoint("3").await, "before the stored one, 20");
    assert_refused(lease.checkpoint("page 3").await, "not a valid KCL checkpoint");
    assert_eq!(rig.proxy.seen("UpdateItem").len(), writes);
    assert!(lease.is_held());
}

#[tokio::test]
async fn a_pending_checkpoint_passes_to_the_next_holder_and_a_checkpoint_clears_it() {
    let (rig, worker, lease) = holding_one().await;
    let pending = Pending::new("9:1".parse().unwrap(), Some(vec![0, 255]));
    Assignment::of(&lease).unwrap().update(Update::Prepare(pending.clone())).await.unwrap();
    worker.shutdown().await;

    let next = rig.slow_taker("next").await;
    running(&next, "a").await;
    let [assignment] = next.assignments().try_into().unwrap();
    assert_eq!(
        (assignment.checkpoint(), assignment.pending()),
        (Position::TrimHorizon, Some(pending))
    );
    assignment.lease().checkpoint("9:1").await.unwrap();
    assert_eq!(assignment.pending(), None);
    assert!(rig.item(TABLE, "a").await.unwrap().keys().all(|name| !name.starts_with("pending")));
}

#[tokio::test]
async fn no_lost_reply_costs_the_lease() {
    let (rig, worker, lease) = holding_one().await;
    drop_next_reply(&rig);
    worker.renew_now().await.unwrap();
    drop_next_reply(&rig);
    assert!(matches!(lease.checkpoint("7").await, Err(Error::StoreUnavailable(_))));
    lease.checkpoint("8").await.unwrap();
    assert_eq!(rig.lease("a").await.checkpoint.to_string(), "8");

    rig.put_lease("b", json!({})).await;
    drop_next_reply(&rig);
    assert_eq!(worker.take_now().await.unwrap(), ["b".parse().unwrap()]);
    assert!(lease.is_held() && running(&worker, "b").await.is_held());
}

#[tokio::test]
async fn validity_counts_from_the_sending_of_a_write_however_late_its_reply() {
    let (rig, lease_duration) = (Rig::new().await, BRISK * 2);
    rig.put_lease("a", json!({})).await;
    let last_arrival = Arc::new(Mutex::new(Instant::now()));
    let arrival = Arc::clone(&last_arrival);
    rig.proxy.inject(move |request| {
        if request.action == "UpdateItem" {
            *arrival.lock().unwrap() = Instant::now();
            std::thread::sleep(lease_duration / 10);
        }
        None
    });
    let worker = rig.builder("me", lease_duration).await.start(idle).await.unwrap();
    let lease = running(&worker, "a").await;
    until("a renewal", async || worker.renew_now().await.is_ok()).await;
    rig.proxy.inject(|_| Some(Fault::Hang));

    let term = lease_duration * 7 / 8;
    let deadline = *last_arrival.lock().unwrap() + term;
    tokio::time::sleep_until(deadline).await;
    assert!(!lease.is_held());
}

#[tokio::test]
async fn no_more_renewals_are_in_flight_than_the_limit() {
    let rig = Rig::new().await;
    for key in ["a", "b", "c", "d"] {
        rig.put_lease(key, json!({})).await;
    }
    let worker = rig.builder("me", SLOW).await.parallel_renewals(2).start(idle).await.unwrap();
    until("it has all", async || worker.held().len() == 4).await;
    rig.proxy.inject(|_| Some(Fault::Hang));
    let renewals = || rig.proxy.seen("UpdateItem").len() - 4;
    let two_and_no_more = async {
        until("two are sent", async || renewals() >= 2).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
    };
    tokio::select! {
        outcome = worker.renew_now() => panic!("{outcome:?} without an answer"),
        () = two_and_no_more => assert_eq!(renewals(), 2),
    }
}

#[tokio::test]
async fn a_counter_that_another_has_raised_loses_the_lease_even_under_the_same_name() {
    for thief in ["java", "me"] {
        let (rig, worker, lease) = holding_one().await;
        rig.table.assign(&rig.lease("a").await, &thief.parse().unwrap()).await.unwrap();
        let stolen = rig.lease("a").await;
        worker.renew_now().await.unwrap();
        assert_eq!(lease.lost().await, LossReason::Superseded);
        worker.shutdown().await;
        assert_eq!(rig.lease("a").await, stolen);
    }
}

#[tokio::test]
async fn an_outage_ends_the_holding_and_no_loop() {
    let rig = Rig::new().await;
    rig.put_lease("a", json!({})).await;
    let worker = rig.builder("me", BRISK).await.start(idle).await.unwrap();
    let lease = running(&worker, "a").await;
    rig.proxy.inject(|_| Some(Fault::Hang));
    assert_eq!(lease.lost().await, LossReason::Lapsed);
    rig.proxy.heal();
    assert!(running(&worker, "a").await.token() > lease.token());
    assert!(leasehold::metrics().contains(r#"operation="renew",outcome="failed""#));
}

#[tokio::test]
async fn a_handler_that_fails_runs_again_under_a_new_token_and_its_throughput_is_stored() {
    let rig = Rig::new().await;
    rig.put_lease("a", json!({})).await;
    let (tokens, failed) = (Arc::new(Mutex::new(Vec::new())), AtomicBool::new(false));
    let seen = Arc::clone(&tokens);
    let handler = move |lease: Lease| {
        seen.lock().unwrap().push(lease.token());
        let first = !failed.swap(true, Ordering::Relaxed);
        async move {
            lease.record_load(1e6);
            if first { Err("no".into()) } else { idle(lease).await }
        }
    };
    let _worker = rig.builder("me", BRISK).await.start(handler).await.unwrap();
    let kib = find("a throughput", async || rig.lease("a").await.throughput).await;
    assert!(kib > 0.0 && kib < 4000.0, "1 MB in a third of a second or more is not {kib} KiB/s");
    until("a second run", async || tokens.lock().unwrap().len() >= 2).await;
    assert!(tokens.lock().unwrap().is_sorted_by(|one, next| one < next));
}

#[tokio::test]
async fn finishing_a_shard_first_creates_its_children_in_its_own_stream() {
    const STREAM: &str = "123456789012:clicks:1";
    let (rig, key) = (Rig::new().await, |id: &str| format!("{STREAM}:{id}"));
    let in_stream = |id| shard(id, &[]).stream(STREAM);
    assert!(rig.table.create(&in_stream("left"), &Position::Latest).await.unwrap());
    assert!(!rig.table.create(&in_stream("left"), &Position::TrimHorizon).await.unwrap());
    let worker = rig.slow_taker("me").await;
    let left = Assignment::of(&running(&worker, &key("left")).await).unwrap();
    assert_eq!((left.shard(), left.checkpoint()), (in_stream("left"), Position::Latest));

    let merged = shard("merged", &["left", "right"]).hash_range(0..=u128::MAX);
    let finish = Update::Finish(vec![merged.clone()]);
    assert_refused(left.update(finish.clone()).await, r#""right" too, which has no lease yet"#);
    rig.table.create(&in_stream("right"), &Position::Latest).await.unwrap();
    rig.proxy.inject(|request| {
        request.body.to_string().contains("SHARD_END").then_some(Fault::Throttle)
    });
    left.update(finish.clone()).await.unwrap_err();
    let child = rig.lease(&key("merged")).await;
    assert_eq!(child.shard, merged.stream(STREAM));
    assert_eq!((child.checkpoint, child.holder), (Position::TrimHorizon, None));

    rig.proxy.heal();
    left.update(finish).await.unwrap();
    let row = rig.lease(&key("left")).await;
    assert!(row.is_finished() && row.children == ["merged"] && left.lease().is_stop_requested());
}

#[tokio::test]
async fn a_child_runs_only_once_its_parents_are_finished_or_gone() {
    let rig = Rig::new().await;
    rig.put_lease("parent", json!({})).await;
    rig.put_lease("child", json!({ "parentShardId": ["parent", "gone"] })).await;
    let worker = rig.builder("me", BRISK).await.start(idle).await.unwrap();
    until("the child is renewed", async || rig.lease("child").await.counter > 7).await;
    assert!(worker.lease("child").is_none());
    until("the parent ends", async || {
        running(&worker, "parent").await.finish().await.is_ok()
            || rig.lease("parent").await.is_finished()
    })
    .await;
    running(&worker, "child").await;
    until("its handler returns", async || worker.lease("parent").is_none()).await;
}

#[tokio::test]
async fn a_lease_that_java_could_not_read_is_never_created() {
    let rig = Rig::new().await;
    for (shard, words) in [
        (shard("a", &[]).hash_range(5..=5), "hash range"),
        (shard("a", &[]).stream("clicks"), "ACCOUNT:STREAM"),
        (shard("a", &[""]), "one line of text"),
        (shard("a", &["a"]), "wait for itself"),
        (shard("Leader", &[]), "a row of its own"),
    ] {
        assert_refused(rig.table.create(&shard, &Position::Latest).await, words);
    }
    assert_eq!(rig.table.leases().await.unwrap(), []);
}
