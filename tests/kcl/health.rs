//! What a watcher of a KCL table learns of handlers that do not progress.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, mpsc};

use leasehold::info::{Health, LeaseState};
use leasehold::kcl::watch;
use leasehold::{Admin, Lease};
use serde_json::json;

use super::rig::{BRISK, Rig, idle, running, timers, until};
use crate::support::emulator::TABLE;

async fn watched_lease(more: serde_json::Value) -> (Rig, Admin) {
    let rig = Rig::new().await;
    rig.put_lease("a", more).await;
    let admin = watch(rig.table.clone(), None, timers(BRISK)).await.unwrap();
    (rig, admin)
}

async fn await_state(admin: &Admin, state: LeaseState) {
    until(&format!("it is {state}"), async || admin.lease("a").await.unwrap().state == state).await;
}

#[tokio::test]
async fn a_lease_is_failing_under_any_holder_of_ours_until_it_checkpoints() {
    let (rig, admin) = watched_lease(json!({})).await;
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = Arc::clone(&mended);
    let handler = move |lease: Lease| {
        let is_mended = is_mended.load(Ordering::Relaxed);
        async move {
            if !is_mended {
                return Err("the database is down".into());
            }
            lease.checkpoint("7").await?;
            idle(lease).await
        }
    };
    let first = rig.builder("first", BRISK).await.start(handler.clone()).await.unwrap();
    await_state(&admin, LeaseState::Failing).await;
    first.shutdown().await;
    let _second = rig.builder("second", BRISK).await.start(handler).await.unwrap();

    until("it has failed on both", async || {
        admin.lease("a").await.unwrap().failed_on.join(" ") == "first second"
    })
    .await;
    assert_eq!(admin.lease("a").await.unwrap().error.as_deref(), Some("the database is down"));
    assert_eq!(admin.status().await.unwrap().health, Health::Bad);

    mended.store(true, Ordering::Relaxed);
    await_state(&admin, LeaseState::Held).await;
    assert!(!rig.item(TABLE, "a").await.unwrap().contains_key("leaseholdTrouble"));
}

#[tokio::test]
async fn work_that_waits_and_is_not_done_is_stalled() {
    let (rig, admin) = watched_lease(json!({})).await;
    let handler = |lease: Lease| {
        lease.report_backlog(5);
        idle(lease)
    };
    let _worker = rig.builder("worker", BRISK).await.start(handler).await.unwrap();

    await_state(&admin, LeaseState::Stalled).await;
}

#[tokio::test]
async fn trouble_that_an_earlier_holder_left_is_not_shown_under_a_java_worker() {
    let trouble = json!({ "holder": "ours", "stalled": true }).to_string();
    let (rig, admin) =
        watched_lease(json!({ "leaseOwner": "java", "leaseholdTrouble": trouble })).await;

    rig.renew("a").await;

    assert_eq!(admin.lease("a").await.unwrap().state, LeaseState::Held);
}

#[tokio::test]
async fn a_worker_whose_protocol_thread_is_stuck_stops_renewing() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("a", json!({ "leaseOwner": "worker" })).await;
    let gate = Arc::new(RwLock::new(()));
    let its_gate = Arc::clone(&gate);
    // The gauge is read on the protocol's thread.
    let gauge = move || its_gate.read().ok().map(|_| 50.0);
    let worker = rig.builder("worker", BRISK).await.cpu_gauge(gauge).start(idle).await.unwrap();
    let lease = running(&worker, "a").await;

    let (_open, opened) = mpsc::channel::<()>();
    std::thread::spawn(move || gate.write().map(|_shut| opened.recv()).is_ok());

    until("the lease lapses", async || !lease.is_held()).await;
}

#[tokio::test]
async fn a_backlog_shows_while_it_lasts() {
    let (rig, admin) = watched_lease(json!({})).await;
    let worker = rig.builder("rust", BRISK).await.start(idle).await.unwrap();
    let lease = running(&worker, "a").await;
    for (reported, shown) in [(987_654, Some(987_654)), (0, None)] {
        lease.report_backlog(reported);
        until("it shows", async || admin.lease("a").await.unwrap().backlog == shown).await;
    }
}
