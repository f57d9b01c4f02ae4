//! Each state of KCL 3.5's move from side tables to a single one, with rows written as Java would.

use leasehold::kcl::{Coordinator, Mode, watch};
use serde_json::json;

use super::peer::now_ms;
use super::rig::{BRISK, Rig, SLOW, STATE, WORKERS, idle, timers, until};
use crate::support::emulator::{TABLE, sdk_client};

async fn set_state(rig: &Rig, state: &str) {
    let state = format!("TABLE_MIGRATION_STATUS_{state}");
    rig.put(STATE, json!({ "key": "TableMigration3.5", "tm": state })).await;
}

async fn move_the_mode_row(rig: &Rig) {
    let row = json!({ "leaseKey": "Migration3.0", "entityType": "CLIENT_VERSION_MIGRATION", "cv": "CLIENT_VERSION_3X" });
    rig.put(TABLE, row).await;
    let key = aws_sdk_dynamodb::types::AttributeValue::S("Migration3.0".into());
    let request = sdk_client(&rig.emulator.url).delete_item().table_name(STATE).key("key", key);
    request.send().await.unwrap();
}

async fn java_reports_to_the_lease_table(rig: &Rig, seconds_ago: u64) {
    let updated = now_ms() / 1000 - seconds_ago;
    rig.put(
        TABLE,
        json!({ "leaseKey": "java", "entityType": "WORKER_METRIC_STATS", "lut": updated }),
    )
    .await;
}

async fn await_report_in(rig: &Rig, table: &str) {
    let other = if table == TABLE { WORKERS } else { TABLE };
    until(&format!("it reports to {table} alone"), async || {
        rig.item(table, "me").await.is_some() && rig.item(other, "me").await.is_none()
    })
    .await;
}

#[tokio::test]
async fn in_every_state_the_fleet_is_known_to_have_a_leader_and_nothing_is_stolen_or_written_back()
{
    for (state, row_has_moved, reports_to, lock_in) in [
        (None, false, WORKERS, STATE),
        (Some("INIT"), false, WORKERS, STATE),
        (Some("DEPLOYED"), false, WORKERS, STATE),
        (Some("DEPLOYED"), true, WORKERS, STATE),
        (Some("PENDING"), true, TABLE, STATE),
        (Some("COMPLETE"), true, TABLE, TABLE),
        // After a rollback.
        (Some("INIT"), true, WORKERS, STATE),
    ] {
        println!("{state:?}, moved: {row_has_moved}");
        let rig = Rig::with_side_tables("3X").await;
        if let Some(state) = state {
            set_state(&rig, state).await;
        }
        if row_has_moved {
            move_the_mode_row(&rig).await;
        }
        let mut lock = json!({ "entityType": "LEADER", "ownerName": "java", "leaseDuration": "600000", "recordVersionNumber": "v" });
        lock[if lock_in == STATE { "key" } else { "leaseKey" }] = "Leader".into();
        rig.put(lock_in, lock).await;
        for key in ["a", "b"] {
            rig.put_lease(key, json!({ "leaseOwner": "java" })).await;
        }

        let builder = rig.builder("me", BRISK).await.initial_mode(Mode::Leader);
        let worker = builder.start(idle).await.unwrap();
        await_report_in(&rig, reports_to).await;
        assert_eq!((worker.mode(), worker.owned().len()), (Mode::Leader, 0));
        assert_eq!(rig.item(STATE, "Migration3.0").await.is_none(), row_has_moved);
        let status =
            watch(rig.table.clone(), None, timers(SLOW)).await.unwrap().status().await.unwrap();
        assert_eq!(status.leader.as_deref(), Some("java"));
        assert!(status.details["KCL mode"].starts_with("leader"));
    }
}

#[tokio::test]
async fn a_worker_follows_javas_reports_both_ways_and_leaves_the_lock_to_java_meanwhile() {
    let rig = Rig::with_side_tables("3X").await;
    set_state(&rig, "DEPLOYED").await;
    let builder = Coordinator::builder(rig.table.clone()).name("me");
    let _worker =
        builder.timers(timers(BRISK / 2).report_interval(SLOW)).start(idle).await.unwrap();
    let leads = async || rig.lock_holder().await.as_deref() == Some("me");
    await_report_in(&rig, WORKERS).await;
    until("it leads", leads).await;

    java_reports_to_the_lease_table(&rig, 0).await;
    await_report_in(&rig, TABLE).await;
    until("it has resigned", async || !leads().await).await;

    // Java is rolled back, and our own row must not keep us there.
    java_reports_to_the_lease_table(&rig, 3 * SLOW.as_secs()).await;
    await_report_in(&rig, WORKERS).await;
    until("it leads again", leads).await;

    move_the_mode_row(&rig).await;
    set_state(&rig, "PENDING").await;
    await_report_in(&rig, TABLE).await;
    set_state(&rig, "COMPLETE").await;
    until("it has the new lock", async || rig.item(TABLE, "Leader").await.is_some()).await;
}
