//! The leader's lock, and the leader's duties.

use std::time::{Duration, Instant};

use leasehold::Store;
use leasehold::kcl::{Coordinator, Leader, LeaseTable, Mode, Timers};
use serde_json::json;

use super::rig::{
    BRISK, Rig, SLOW, STATE, WORKERS, assert_refused, find, idle, running, timers, until,
};
use crate::support::emulator::table_at;
use crate::support::proxy::Fault;

async fn lead(rig: &Rig, timers: Timers) -> Leader {
    Leader::builder(rig.proxied().await).timers(timers).start().await.unwrap()
}

async fn has_the_lock(rig: &Rig) -> bool {
    rig.lock_holder().await.is_some_and(|holder| holder.starts_with("leasehold-lead/"))
}

#[tokio::test]
async fn a_lock_taken_from_a_live_leader_is_not_used_until_that_one_must_have_stopped() {
    let (rig, trusted_for) = (Rig::with_side_tables("3X").await, BRISK * 2);
    rig.put_lease("a", json!({})).await;
    rig.put_worker("java", 0, 1.0).await;
    rig.put_lock("java", trusted_for).await;
    let started = Instant::now();
    let leader = lead(&rig, timers(BRISK)).await;
    until("the lease is assigned", async || rig.holder("a").await.is_some()).await;
    assert!(started.elapsed() > trusted_for);
    leader.shutdown().await;
    assert!(!rig.proxy.seen("DeleteItem").is_empty(), "it gives the lock back");
}

#[tokio::test]
async fn a_leader_gives_no_worker_more_than_its_cap() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_worker("java", 0, 1.0).await;
    for key in ["a", "b", "c"] {
        rig.put_lease(key, json!({})).await;
    }
    let builder =
        async |cap| Leader::builder(rig.proxied().await).timers(timers(BRISK * 5)).max_leases(cap);
    assert_refused(builder(0).await.start().await, "a cap of 0");
    let leader = builder(2).await.start().await.unwrap();
    let given = async || rig.table.leases().await.unwrap().iter().flat_map(|it| &it.holder).count();
    until("it has assigned", async || given().await > 0).await;
    // This waits for the writes of the round.
    leader.shutdown().await;
    assert_eq!(given().await, 2);
}

#[tokio::test]
async fn one_that_exits_while_it_waits_leaves_the_rest_of_the_wait_in_the_lock() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("a", json!({})).await;
    rig.put_worker("java", 0, 1.0).await;
    rig.put_lock("java", SLOW).await;
    let leader = lead(&rig, timers(BRISK * 5)).await;
    until("it says that it waits", async || {
        let concerns = leader.admin().status().await.unwrap().concerns;
        concerns.iter().any(|it| it.summary.contains("once the last leader must have stopped"))
    })
    .await;
    leader.shutdown().await;

    assert!(has_the_lock(&rig).await);
    let lock = rig.item(STATE, "Leader").await.unwrap();
    let duration = Duration::from_millis(lock["leaseDuration"].as_s().unwrap().parse().unwrap());
    assert!(duration > SLOW / 2, "{duration:?}");
    assert_eq!(rig.holder("a").await, None);
}

#[tokio::test]
async fn a_leader_whose_heartbeats_fail_assigns_nothing_more() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_worker("java", 0, 1.0).await;
    let leader = lead(&rig, timers(BRISK)).await;
    until("it leads", async || has_the_lock(&rig).await).await;
    rig.proxy.inject(|request| {
        (request.action == "UpdateItem" && request.body["TableName"] == STATE)
            .then_some(Fault::Throttle)
    });
    until("it has let go", async || rig.lock_holder().await.is_none()).await;

    rig.put_lease("a", json!({})).await;
    let attempts = rig.proxy.seen("UpdateItem").len();
    until("it tries again", async || rig.proxy.seen("UpdateItem").len() >= attempts + 2).await;
    assert_eq!(rig.holder("a").await, None);
    rig.proxy.heal();
    rig.put_worker("java", 0, 1.0).await;
    until("it leads again", async || rig.holder("a").await.is_some()).await;
    assert_refused(leader.admin().drain("java").await, "add --store");
}

#[tokio::test]
async fn it_finishes_a_stuck_handoff_and_deletes_day_old_worker_rows() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("a", json!({ "leaseOwner": "heir", "checkpointOwner": "stuck" })).await;
    rig.put_worker("ancient", 90_000, 1.0).await;
    rig.put_worker("recent", 80_000, 1.0).await;
    let _leader = lead(&rig, timers(BRISK).handoff_timeout(Duration::from_millis(1))).await;
    until("the heir has it", async || {
        rig.renew("a").await;
        rig.holder("a").await.as_deref() == Some("heir")
    })
    .await;
    until("the row is gone", async || rig.item(WORKERS, "ancient").await.is_none()).await;
    assert!(rig.item(WORKERS, "recent").await.is_some());
}

#[tokio::test]
async fn it_leaves_a_fleet_of_takers_alone_and_resigns_at_a_rollback() {
    let rig = Rig::with_side_tables("UPGRADE_FROM_2X").await;
    let _leader = lead(&rig, timers(BRISK)).await;
    until("it has looked again", async || rig.proxy.seen("GetItem").len() >= 4).await;
    assert!(rig.proxy.seen("UpdateItem").is_empty());
    rig.migrate_to("3X_WITH_ROLLBACK").await;
    until("it leads", async || has_the_lock(&rig).await).await;
    rig.migrate_to("2X").await;
    until("it resigns", async || rig.lock_holder().await.is_none()).await;
}

#[tokio::test]
async fn our_own_workers_elect_a_leader_that_obeys_operators_and_survive_its_death() {
    let (rig, store) = (Rig::new().await, Store::memory());
    for key in ["a", "b"] {
        rig.put_lease(key, json!({})).await;
    }
    let start = async |name: &str, url: &str| {
        let builder = Coordinator::builder(LeaseTable::open(table_at(url)).await.unwrap());
        let builder = builder.name(name).timers(timers(BRISK)).store(store.clone());
        builder.initial_mode(Mode::Leader).cpu_gauge(|| None).start(idle).await.unwrap()
    };
    let first = start("first", rig.proxy.url()).await;
    until("the first has both", async || first.held().len() == 2).await;
    let second = start("second", &rig.emulator.url).await;
    until("each has one", async || first.held().len() == 1 && second.held().len() == 1).await;

    let admin = second.admin();
    admin.freeze().await.unwrap();
    admin.pin("a", "first").await.unwrap();
    running(&first, "a").await;
    for to in [&first, &second] {
        until("the move is accepted", async || admin.move_lease("b", to.name()).await.is_ok())
            .await;
        running(to, "b").await;
    }
    assert_refused(admin.pin("c", "first").await, "there is no lease");
    admin.unpin("a").await.unwrap();

    rig.proxy.inject(|_| Some(Fault::Hang));
    until("the second has both", async || second.held().len() == 2).await;
    assert_eq!(find("a leader", async || rig.lock_holder().await).await, "second");
}
