//! How a worker comes by KCL leases, in either mode, and how it starts and stops.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use leasehold::kcl::{Builder, Coordinator, LeaseTable, Mode};
use leasehold::{Lease, LossReason};
use serde_json::json;

use super::rig::{BRISK, Rig, SLOW, WORKERS, assert_refused, find, idle, running, timers, until};
use crate::support::emulator::{TABLE, create_table_with_keys, emulator, table_at};
use crate::support::proxy::{Fault, Proxy};

fn owned(worker: &Coordinator) -> Vec<String> {
    worker.owned().iter().map(|lease| lease.key.to_string()).collect()
}

#[tokio::test]
async fn a_worker_adopts_what_bears_its_name_but_does_not_run_free_or_hand_it_over_yet() {
    let rig = Rig::new().await;
    rig.put_lease("mine", json!({ "leaseOwner": "me" })).await;
    rig.put_lease("theirs", json!({ "leaseOwner": "java" })).await;
    rig.put_lease("going", json!({ "leaseOwner": "heir", "checkpointOwner": "me" })).await;
    rig.put_lease("coming", json!({ "leaseOwner": "me", "checkpointOwner": "giver" })).await;
    let worker = rig.slow_taker("me").await;
    assert_eq!(owned(&worker), ["mine"]);
    assert!(worker.held().is_empty());
    assert_eq!(worker.all_leases().await.unwrap().len(), 4);
    assert!(rig.proxy.seen("CreateTable").is_empty(), "a KCL 2 fleet has no side tables");
    worker.shutdown().await;
    for key in ["mine", "going"] {
        assert_eq!(rig.holder(key).await.as_deref(), Some("me"));
    }
}

#[tokio::test]
async fn a_handoff_that_an_earlier_process_left_is_ended_after_a_lease_duration() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("going", json!({ "leaseOwner": "heir", "checkpointOwner": "me" })).await;
    let (builder, started) = (rig.builder("me", BRISK).await.may_lead(false), Instant::now());
    let _worker = builder.start(idle).await.unwrap();
    until("the heir has it", async || rig.holder("going").await.as_deref() == Some("heir")).await;
    assert!(started.elapsed() >= BRISK);
    let going = rig.lease("going").await;
    assert_eq!((going.successor, going.counter), (None, 6));
}

/// Starts a worker whose handler checkpoints 2 if `victim` is still held, and otherwise 1.
async fn after(builder: Builder, victim: &Lease) -> Coordinator {
    let victim = victim.clone();
    let handler = move |lease: Lease| {
        let overlaps = victim.is_held();
        async move {
            lease.checkpoint(if overlaps { "2" } else { "1" }).await?;
            idle(lease).await
        }
    };
    builder.may_lead(false).start(handler).await.unwrap()
}

/// What the handler of [`after`] found.
async fn overlapped(rig: &Rig, key: &str) -> bool {
    let stored = async || rig.lease(key).await.checkpoint.to_string().parse::<u8>().ok();
    find("the lease runs", stored).await == 2
}

/// A holder of "a" that is cut off, so that it runs the lease for the rest of its term.
async fn cut_off_holder(rig: &Rig, name: &str) -> (Proxy, Coordinator, Lease) {
    let proxy = Proxy::before(&rig.emulator);
    let builder = Coordinator::builder(LeaseTable::open(table_at(proxy.url())).await.unwrap());
    let builder = builder.name(name).timers(timers(BRISK * 2)).may_lead(false);
    let holder = builder.start(idle).await.unwrap();
    let lease = running(&holder, "a").await;
    until("a renewal", async || holder.renew_now().await.is_ok()).await;
    proxy.inject(|_| Some(Fault::Hang));
    (proxy, holder, lease)
}

#[tokio::test]
async fn a_worker_that_restarts_after_a_steal_or_beside_its_namesake_waits_for_the_holder() {
    for holder in ["victim", "me"] {
        let rig = Rig::new().await;
        rig.put_lease("a", json!({})).await;
        let builder = rig.builder("me", BRISK * 2).await;
        let (_proxy, _holder, lease) = cut_off_holder(&rig, holder).await;
        rig.table.assign(&rig.lease("a").await, &"me".parse().unwrap()).await.unwrap();
        let _restarted = after(builder, &lease).await;
        assert!(!overlapped(&rig, "a").await, "{holder}");
    }
}

#[tokio::test]
async fn a_lease_that_the_first_scan_missed_waits_when_it_is_discovered() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("a", json!({ "leaseOwner": "me" })).await;
    let builder = rig.builder("me", BRISK * 2).await;
    let (_proxy, _holder, lease) = cut_off_holder(&rig, "me").await;
    rig.proxy.fail(&["Scan"], Fault::Answer(json!({ "Items": [] })));
    let _restarted = after(builder, &lease).await;
    assert!(!overlapped(&rig, "a").await);
}

#[tokio::test]
async fn a_steal_that_seemed_to_fail_waits_when_it_is_discovered() {
    let (rig, lease_duration) = (Rig::with_side_tables("2X").await, BRISK * 2);
    let worker = rig.builder("me", lease_duration).await.may_lead(false).start(idle).await.unwrap();
    // The wait that follows its start is over, and it reads the mode within a lease duration.
    tokio::time::sleep(lease_duration * 5 / 4).await;
    for key in ["a", "b"] {
        rig.put_lease(key, json!({ "leaseOwner": "victim" })).await;
    }
    rig.proxy.fail(&["UpdateItem"], Fault::DropReply);
    let stolen_at = Instant::now();
    worker.take_now().await.unwrap_err();
    rig.proxy.heal();
    rig.migrate_to("3X").await;
    until("it runs the lease", async || !worker.held().is_empty()).await;
    assert!(stolen_at.elapsed() >= lease_duration);
}

#[tokio::test]
async fn a_thief_starts_only_after_its_victim_has_stopped() {
    let rig = Rig::new().await;
    for key in ["a", "b"] {
        rig.put_lease(key, json!({})).await;
    }
    let (all, overlaps) = (Arc::new(Mutex::new(Vec::<Lease>::new())), Arc::new(Mutex::new(0)));
    let counted = Arc::clone(&overlaps);
    let handler = move |lease: Lease| {
        let mut all = all.lock().unwrap();
        let rivals = all.iter().filter(|it| it.key() == lease.key() && it.is_held());
        *counted.lock().unwrap() += rivals.count();
        all.push(lease.clone());
        idle(lease)
    };
    let victim = rig.builder("victim", BRISK).await.start(handler.clone()).await.unwrap();
    until("one has both", async || victim.held().len() == 2).await;
    let thief = rig.builder("thief", BRISK).await.start(handler).await.unwrap();
    until("each has one", async || victim.held().len() == 1 && thief.held().len() == 1).await;
    assert_eq!(*overlaps.lock().unwrap(), 0);
}

#[tokio::test]
async fn a_dropped_lease_is_freed_and_left_to_others() {
    let rig = Rig::new().await;
    rig.put_lease("a", json!({})).await;
    let worker = rig.slow_taker("me").await;
    assert!(worker.give_back("a") && !worker.give_back("b"));
    until("it is free", async || rig.holder("a").await.is_none()).await;
    assert_eq!(worker.take_now().await.unwrap(), []);
    assert_eq!(owned(&rig.slow_taker("other").await), ["a"]);
}

#[tokio::test]
async fn a_take_that_lands_after_the_stop_is_not_adopted_and_renewals_go_on() {
    let rig = Rig::new().await;
    rig.put_lease("kept", json!({})).await;
    let worker = Arc::new(rig.slow_taker("me").await);
    rig.put_lease("late", json!({})).await;
    let stopper = Arc::clone(&worker);
    rig.proxy.inject(move |request| {
        (request.action == "UpdateItem").then(|| stopper.stop_taking());
        None
    });
    assert_eq!(worker.take_now().await.unwrap(), []);
    let late = rig.lease("late").await;
    assert_eq!((late.counter, late.holder), (7, None), "it was taken, and freed");
    assert_refused(worker.take_now().await, "stopped taking");

    let before = rig.lease("kept").await;
    rig.table.begin_handoff(&before, &"java".parse().unwrap()).await.unwrap();
    worker.renew_now().await.unwrap();
    assert_eq!(rig.lease("kept").await.counter, before.counter + 1);
    assert!(worker.is_running() && !running(&worker, "kept").await.is_stop_requested());
}

#[tokio::test]
async fn a_stop_does_not_wait_for_a_pass_that_hangs() {
    let rig = Rig::new().await;
    let mut scans = 0;
    rig.proxy.inject(move |request| {
        scans += u32::from(request.action == "Scan");
        (scans > 1).then_some(Fault::Hang)
    });
    let worker = rig.builder("me", SLOW).await.start(idle).await.unwrap();
    until("its first pass", async || rig.proxy.seen("Scan").len() == 2).await;
    worker.shutdown().await;
    assert!(rig.proxy.seen("Scan").len() < 4, "it waited until the scan's last attempt");
}

#[tokio::test]
async fn a_holder_that_ignores_a_handoff_stops_by_itself_before_a_leader_would_force_it() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("a", json!({ "leaseOwner": "me" })).await;
    let timers = timers(BRISK * 2).handoff_timeout(BRISK / 2);
    let builder = rig.builder("me", SLOW).await.timers(timers).may_lead(false);
    let worker = builder.start(idle).await.unwrap();
    let lease = running(&worker, "a").await;
    worker.stop_taking();

    let row = rig.lease("a").await;
    assert_refused(rig.table.begin_handoff(&row, worker.name()).await, "assign it instead");
    rig.table.begin_handoff(&row, &"java".parse().unwrap()).await.unwrap();
    tokio::time::sleep(BRISK / 2 + BRISK * 2).await;
    assert!(!lease.is_held());
    until("java has it", async || rig.holder("a").await.as_deref() == Some("java")).await;
}

#[tokio::test]
async fn a_giver_checkpoints_during_its_handoff_and_then_finishes_it() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("a", json!({ "leaseOwner": "me" })).await;
    let handler = |lease: Lease| async move {
        lease.stop_requested().await;
        Ok(lease.checkpoint("77").await?)
    };
    let worker = rig.builder("me", BRISK * 2).await.may_lead(false).start(handler).await.unwrap();
    let lease = running(&worker, "a").await;
    rig.table.begin_handoff(&rig.lease("a").await, &"java".parse().unwrap()).await.unwrap();
    worker.renew_now().await.unwrap();
    until("java has it", async || rig.holder("a").await.as_deref() == Some("java")).await;
    let row = rig.lease("a").await;
    assert_eq!((row.checkpoint.to_string(), row.successor), ("77".into(), None));
    assert_eq!(lease.lost().await, LossReason::Released);
}

#[tokio::test]
async fn in_leader_mode_it_reports_and_discovers_and_takes_only_after_a_rollback() {
    let rig = Rig::with_side_tables("3X_WITH_ROLLBACK").await;
    rig.put_lease("free", json!({})).await;
    let builder = rig.builder("me", BRISK).await.may_lead(false).cpu_gauge(|| Some(12.5));
    let worker = builder.start(idle).await.unwrap();
    let row = find("its row", async || rig.item(WORKERS, "me").await).await;
    assert_eq!(row["sts"].as_m().unwrap()["C"].as_l().unwrap()[0].as_n().unwrap(), "12.5");
    assert_refused(worker.take_now().await, "a leader assigns");

    rig.put_lease("coming", json!({ "leaseOwner": "me", "checkpointOwner": "java" })).await;
    rig.put_lease("given", json!({ "leaseOwner": "me" })).await;
    running(&worker, "given").await;
    assert_eq!(rig.lease("coming").await.counter, 5);
    rig.table.evict(&rig.lease("coming").await).await.unwrap();
    running(&worker, "coming").await;
    assert_eq!(rig.holder("free").await, None);

    rig.migrate_to("2X").await;
    running(&worker, "free").await;
    assert_eq!(worker.mode(), Mode::Taker);
    worker.shutdown().await;
    until("its row is gone", async || rig.item(WORKERS, "me").await.is_none()).await;
}

#[tokio::test]
async fn in_a_single_table_its_row_and_the_lock_say_what_they_are() {
    let rig = Rig::new().await;
    let migration = json!({ "leaseKey": "Migration3.0", "entityType": "CLIENT_VERSION_MIGRATION", "cv": "CLIENT_VERSION_3X" });
    rig.put(TABLE, migration).await;
    rig.put_lease("a", json!({ "entityType": "LEASE" })).await;
    let worker = rig.builder("me", BRISK).await.start(idle).await.unwrap();
    running(&worker, "a").await;
    for (key, entity) in [("me", "WORKER_METRIC_STATS"), ("Leader", "LEADER")] {
        let row = find(key, async || rig.item(TABLE, key).await).await;
        assert_eq!(row["entityType"].as_s().unwrap(), entity);
    }
    assert_eq!(worker.all_leases().await.unwrap().len(), 1);
    assert!(rig.proxy.seen("CreateTable").is_empty(), "a side table would split the fleet");
}

#[tokio::test]
async fn what_cannot_work_is_refused_by_name() {
    let bare = emulator();
    assert_refused(
        LeaseTable::open(table_at(&bare.url).must_exist()).await,
        r#""fleet" does not exist"#,
    );
    assert_refused(LeaseTable::open(table_at(&bare.url).provisioned(0, 1)).await, "at least 1");
    create_table_with_keys(&bare.url, &[("id", "S")]).await;
    assert_refused(LeaseTable::open(table_at(&bare.url)).await, r#"the one string key "leaseKey""#);

    let rig = Rig::with_side_tables("4X").await;
    let builder = async |name| rig.builder(name, SLOW).await;
    assert_refused(builder("me").await.start(idle).await, "has no valid mode");
    assert_refused(builder("Leader").await.start(idle).await, "a row of its own");
    assert_refused(builder("me").await.max_steals(0).start(idle).await, "at least 1");
    rig.migrate_to("2X").await;
    rig.proxy.fail(&["Scan"], Fault::Deny);
    assert_refused(builder("me").await.start(idle).await, r#"denied Scan on the table "fleet""#);
}

#[tokio::test]
async fn the_index_of_a_provisioned_table_gets_its_capacity() {
    let emulator = emulator();
    let proxy = Proxy::before(&emulator);
    let table = LeaseTable::open(table_at(proxy.url()).provisioned(5, 7)).await.unwrap();
    let _worker = Coordinator::builder(table)
        .initial_mode(Mode::Leader)
        .may_lead(false)
        .start(idle)
        .await
        .unwrap();
    let request = find("the index", async || proxy.seen("UpdateTable").pop()).await;
    let capacity = &request["GlobalSecondaryIndexUpdates"][0]["Create"]["ProvisionedThroughput"];
    assert_eq!(*capacity, json!({ "ReadCapacityUnits": 5, "WriteCapacityUnits": 7 }));
}

#[tokio::test]
async fn while_the_index_is_built_a_worker_finds_its_leases_by_a_scan() {
    let rig = Rig::with_side_tables("3X").await;
    let worker = rig.builder("me", BRISK).await.may_lead(false).start(idle).await.unwrap();
    let index = json!({ "IndexName": "LeaseOwnerToLeaseKeyIndex", "IndexStatus": "CREATING" });
    rig.proxy.inject(move |request| match &*request.action {
        "Query" => Some(Fault::Deny),
        "DescribeTable" => {
            Some(Fault::Answer(json!({ "Table": { "GlobalSecondaryIndexes": [index] } })))
        }
        _ => None,
    });
    rig.put_lease("given", json!({ "leaseOwner": "me" })).await;
    running(&worker, "given").await;
}
