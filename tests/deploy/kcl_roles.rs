//! Each role on KCL's tables does its work under its policy, in both layouts, and uses all of it.

use leasehold::{DynamoDbTable, Store};
use serde_json::json;

use super::identity::{Identity, KCL_TABLE, STORE, STREAM, prepare};
use super::roles::stop;
use crate::kcl::rig::{Rig, STATE, WORKERS, until};
use crate::kinesis::standin::{Kinesis, shard_id};
use crate::support::emulator::sdk_config;
use crate::support::process::Process;
use crate::support::site::Site;

const WORK: &str = "sh -c 'echo running; exec sleep 600'";

/// Two fleets in leader mode, each with a free lease: with side tables, and in a single table.
async fn both_layouts() -> [Rig; 2] {
    let rigs = [Rig::with_side_tables("3X").await, Rig::new().await];
    let migration = json!({
        "leaseKey": "Migration3.0", "entityType": "CLIENT_VERSION_MIGRATION", "cv": "CLIENT_VERSION_3X",
    });
    rigs[1].put(KCL_TABLE, migration).await;
    for rig in &rigs {
        rig.put_lease("a", json!({})).await;
    }
    rigs
}

fn start_without_a_store(identity: &Identity, arguments: &str) -> Process {
    let mut command = identity.command(arguments);
    Process::start(command.env_remove("LEASEHOLD_STORE").env("LEASEHOLD_KCL_TABLE", KCL_TABLE))
}

#[tokio::test]
async fn a_viewer_sees_the_fleet() {
    let site = Site::dynamodb();
    let mut viewer = Identity::new(&site, &["kcl-viewer"]);
    for rig in both_layouts().await {
        viewer.use_dynamodb(&rig.emulator);
        for command in ["status", "lease explain a"] {
            assert_eq!(start_without_a_store(&viewer, command).exit_code(), Some(0));
        }
    }
    viewer.assert_an_exact_fit();
}

#[tokio::test]
async fn a_leader_assigns_clears_up_and_gives_the_lock_back() {
    let (site, [side_tables, single]) = (Site::dynamodb(), both_layouts().await);
    let mut leader = Identity::new(&site, &["kcl-leader"]);
    let lead = "serve --lead --listen 127.0.0.1:0";

    leader.use_dynamodb(&side_tables.emulator);
    side_tables.put_worker("long-gone", 100_000, 1.0).await;
    side_tables.put_worker("java", 0, 1.0).await;
    let server = start_without_a_store(&leader, lead);
    until("the lease is assigned", async || side_tables.holder("a").await.is_some()).await;
    leader.await_use("DeleteItem", WORKERS);
    stop(server);

    leader.use_dynamodb(&single.emulator);
    let server = start_without_a_store(&leader, lead);
    until("it has the lock", async || single.item(KCL_TABLE, "Leader").await.is_some()).await;
    server.printed_after("Dashboard:");
    stop(server);
    leader.assert_an_exact_fit();
}

#[tokio::test]
async fn a_worker_leads_holds_and_leaves() {
    let site = Site::dynamodb();
    let mut worker = Identity::new(&site, &["kcl-worker"]);
    for rig in both_layouts().await {
        let mut founder = Identity::new(&site, &["kcl-worker", "kcl-create-tables"]);
        founder.use_dynamodb(&rig.emulator);
        let first = start_without_a_store(&founder, "run --kcl-never-lead -- true");
        founder.await_use("UpdateTable", KCL_TABLE);
        stop(first);

        worker.use_dynamodb(&rig.emulator);
        let run = start_without_a_store(&worker, &format!("run -- {WORK}"));
        run.printed_after("running");
        worker.await_use("UpdateItem", WORKERS);
        stop(run);
    }
    worker.assert_an_exact_fit();
}

#[test]
fn a_new_fleet_creates_its_tables_and_its_index_and_its_leader_uses_a_store() {
    let site = Site::dynamodb();
    prepare(&site, "lease add red");
    let founder = Identity::new(&site, &["kcl-worker", "kcl-create-tables", "operator"]);
    let run = founder.start(&format!("run --kcl-table {KCL_TABLE} --kcl-leader-mode -- true"));
    for table in [KCL_TABLE, STATE, WORKERS] {
        founder.await_use("CreateTable", table);
    }
    founder.await_use("UpdateTable", KCL_TABLE);
    founder.await_use("UpdateItem", STORE);
    stop(run);
    founder.assert_nothing_was_denied();
}

#[tokio::test]
async fn checkpoints_are_copied_each_way() {
    let (site, rig, kinesis) = (Site::dynamodb(), Rig::new().await, Kinesis::start());
    kinesis.create(STREAM, 1);
    Store::dynamodb(DynamoDbTable::new(STORE).sdk_config(sdk_config(&rig.emulator.url)))
        .await
        .unwrap();
    for (direction, on_store, found) in [("import", "operator", "41"), ("export", "viewer", "7")] {
        rig.put_lease(&shard_id(0), json!({ "checkpoint": found })).await;
        let policies = [&format!("kcl-{direction}"), "kinesis-shards", on_store];
        let mut copier = Identity::new(&site, &policies).borrowing(on_store).with_kinesis(&kinesis);
        copier.use_dynamodb(&rig.emulator);
        copier.output(&format!(
            "kcl {direction} --kcl-table {KCL_TABLE} --kinesis-stream {STREAM} --lease-duration 1s"
        ));
        copier.assert_an_exact_fit();
    }
    assert_eq!(rig.lease(&shard_id(0)).await.checkpoint.to_string(), "41");
}
