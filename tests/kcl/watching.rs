//! What a console shows of a KCL fleet.

use std::time::Duration;

use leasehold::info::{LeaseState, WorkerState};
use leasehold::kcl::{Timers, watch};
use leasehold::{Admin, Store};
use serde_json::json;

use super::peer::now_ms;
use super::rig::{BRISK, Rig, SLOW, STATE, WORKERS, assert_refused, find, timers, until};
use crate::support::emulator::TABLE;
use crate::support::proxy::Fault;

/// With read rights alone.
async fn console(rig: &Rig, store: Option<Store>, timers: Timers) -> Admin {
    rig.proxy.inject(|request| {
        (!["DescribeTable", "GetItem", "Scan"].contains(&&*request.action)).then_some(Fault::Deny)
    });
    watch(rig.proxied().await, store, timers).await.unwrap()
}

#[tokio::test]
async fn it_shows_owners_handoffs_lineage_workers_the_leader_and_its_own_cost() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("held", json!({ "leaseOwner": "w1", "throughputKBps": 1.5, "checkpoint": "49" }))
        .await;
    rig.put_lease("moving", json!({ "leaseOwner": "w2", "checkpointOwner": "w1" })).await;
    rig.put_lease("ended", json!({ "checkpoint": "SHARD_END", "childShardIds": ["free"] })).await;
    rig.put_lease("free", json!({ "parentShardId": ["ended"] })).await;
    rig.put_lease("waiting", json!({ "parentShardId": ["held"] })).await;
    rig.put_lease("bad", json!({ "leaseCounter": "five" })).await;
    rig.put_worker("w1", 0, 61.0).await;
    rig.put_worker("w2", 0, 2.0).await;
    rig.put_worker("departed", 3600, 2.0).await;
    rig.put(WORKERS, json!({ "wid": "odd", "lut": "noon" })).await;
    rig.put_lock("w2", SLOW).await;
    let admin = console(&rig, None, timers(SLOW).report_interval(SLOW)).await;

    use LeaseState::*;
    let leases = admin.all_leases().await.unwrap();
    let states: Vec<_> = leases.iter().map(|it| it.state).collect();
    assert_eq!(states, [Unreadable, Finished, Unheld, Held, Moving, Waiting]);
    let [bad, ended, free, held, moving, _] = leases.try_into().unwrap();
    assert!(bad.why.unwrap().contains("leaseCounter"));
    assert_eq!((&*ended.details["Child shards"], free.parents), ("free", vec![ended.key]));
    assert_eq!((held.load, held.checkpoint.as_deref()), (Some(1536.0), Some("49")));
    assert_eq!((moving.owner.as_deref(), moving.destination.as_deref()), (Some("w1"), Some("w2")));

    let workers = admin.workers().await.unwrap();
    let shown: Vec<_> =
        workers.iter().map(|it| (&*it.name, it.leases, it.metrics["cpu"], it.leader)).collect();
    assert_eq!(shown, [("w1", 2, 61.0, false), ("w2", 0, 2.0, true)]);
    let status = admin.status().await.unwrap();
    assert_eq!(status.details["KCL mode"], "leader (KCL 3)");
    assert!(status.details["Cost of watching"].starts_with("4 read units every 2m"), "{status:?}");
    assert!(status.concerns.iter().any(|it| it.summary.contains(r#""odd" is malformed"#)));
    assert_eq!(rig.proxy.seen("Scan").len(), 2, "all of those reads share one look");

    let preview = admin.preview_policy("count-based", None).await.unwrap();
    assert!(preview.moves.iter().any(|it| *it.key == *"free" && it.to.is_some()), "{preview:?}");
}

#[tokio::test]
async fn it_shows_counters_that_have_stopped_and_handoffs_that_are_stuck() {
    let rig = Rig::with_side_tables("3X").await;
    rig.put_lease("stopped", json!({ "leaseOwner": "dead" })).await;
    rig.put_lease("stuck", json!({ "leaseOwner": "w2", "checkpointOwner": "w1" })).await;
    rig.put_worker("dead", 0, 1.0).await;
    rig.put_lock("dead", BRISK).await;
    let admin = console(&rig, None, timers(BRISK).handoff_timeout(Duration::from_millis(1))).await;
    let why = async |key| admin.lease(key).await.ok().and_then(|it| it.why).unwrap_or_default();
    until("both show", async || {
        rig.renew("stuck").await;
        why("stopped").await == "its counter has stopped under dead"
            && why("stuck").await == "its handoff to w2 is stuck"
    })
    .await;
    until("the leader counts as dead, however fresh its row", async || {
        let dead = admin.workers_named("dead").await.unwrap()[0].state == WorkerState::Dead;
        dead && admin.status().await.unwrap().leader.is_none()
    })
    .await;
}

#[tokio::test]
async fn a_preview_on_a_kcl_2_table_gives_a_stopped_lease_to_a_worker_that_has_no_row() {
    let rig = Rig::new().await;
    rig.put_lease("renewed", json!({ "leaseOwner": "live" })).await;
    rig.put_lease("stopped", json!({ "leaseOwner": "dead" })).await;
    let admin = console(&rig, None, timers(BRISK)).await;
    until("it has stopped", async || {
        rig.renew("renewed").await;
        admin.lease("stopped").await.unwrap().state == LeaseState::Unheld
    })
    .await;
    assert_eq!(admin.workers_named("dead").await.unwrap()[0].state, WorkerState::Dead);

    let moves = find("a preview moves it", async || {
        rig.renew("renewed").await;
        Some(admin.preview_policy("count-based", None).await.unwrap().moves)
            .filter(|moves| !moves.is_empty())
    });
    let moves = moves.await;
    assert_eq!((&*moves[0].key, moves[0].to.as_deref()), ("stopped", Some("live")));
}

#[tokio::test]
async fn it_finds_the_rows_of_a_multi_stream_fleet_that_has_moved_to_a_single_table() {
    let rig = Rig::with_side_tables("2X").await;
    rig.put(STATE, json!({ "key": "TableMigration3.5", "tm": "TABLE_MIGRATION_STATUS_COMPLETE" }))
        .await;
    for row in [
        json!({ "leaseKey": "Migration3.0", "entityType": "CLIENT_VERSION_MIGRATION", "cv": "CLIENT_VERSION_3X" }),
        json!({ "leaseKey": "Leader", "entityType": "LEADER", "ownerName": "w1", "leaseDuration": "120000", "recordVersionNumber": "v" }),
        json!({ "leaseKey": "w1", "entityType": "WORKER_METRIC_STATS", "lut": now_ms() / 1000 }),
        json!({ "leaseKey": "123456789012:s:1", "entityType": "STREAM", "streamId": "x" }),
    ] {
        rig.put(TABLE, row).await;
    }
    let child = json!({ "streamName": "123456789012:s:1", "shardId": "child", "parentShardId": ["parent"] });
    rig.put_lease("123456789012:s:1:child", child).await;
    let admin = console(&rig, None, timers(SLOW).report_interval(SLOW)).await;

    let status = admin.status().await.unwrap();
    assert_eq!((status.leader.as_deref(), status.workers), (Some("w1"), 1));
    assert!(status.details["KCL tables"].starts_with("a single table; multi-stream"));
    let [lease] = admin.all_leases().await.unwrap().try_into().unwrap();
    assert_eq!(*lease.parents[0], *"123456789012:s:1:parent");
    assert_eq!(lease.labels["stream"], "123456789012:s:1");
}

#[tokio::test]
async fn what_kcl_has_no_place_for_is_refused_by_name() {
    let rig = Rig::new().await;
    rig.put_lease("a", json!({})).await;
    let bare = console(&rig, None, timers(SLOW)).await;
    assert_eq!(bare.status().await.unwrap().details["KCL mode"], "taker (KCL 2)");
    assert_refused(bare.pin("a", "w1").await, "add --store");
    assert_refused(bare.rewind("a", None).await, "on a KCL table");
    assert_refused(bare.drain("w1").await, "add --store");
    assert_refused(bare.activate_policy("count-based", None).await, "add --store");
    assert_refused(bare.upload_policy("mine", Vec::new()).await, "add --store");

    let stored = console(&rig, Some(Store::memory()), timers(SLOW)).await;
    stored.pin("a", "w1").await.unwrap();
    assert_eq!(stored.lease("a").await.unwrap().pin.as_deref(), Some("w1"));
    assert_refused(stored.add_keys(["b"]).await, "no lease can be added");
    assert_refused(stored.pause("a").await, "no lease can be paused");
    assert_refused(stored.rewind("a", None).await, "no lease can be rewound");
}
