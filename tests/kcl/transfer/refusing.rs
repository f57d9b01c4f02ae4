//! What stops a copy, or a part of one.

use std::sync::mpsc;
use std::time::Duration;

use leasehold::kcl::{Timers, watch};
use leasehold::{DynamoDbTable, Store};
use serde_json::json;

use super::{EXPORT, IMPORT, STORE, STREAM, Scene};
use crate::kcl::rig::until;
use crate::kinesis::standin::shard_id;
use crate::support::emulator::{TABLE, sdk_config};
use crate::support::process::Process;
use crate::support::proxy::Request;

/// Runs a copy, and renews a KCL lease while the copy's `nth` request of this kind is held up.
async fn renew_during(
    scene: &Scene,
    arguments: &str,
    (action, nth): (&'static str, usize),
    shard: usize,
) -> (Option<i32>, String) {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let mut count = 0;
    scene.rig.proxy.inject(move |request: &Request| {
        count += usize::from(request.action == action);
        if request.action == action && count == nth {
            arrive.send(()).unwrap();
            _ = released.recv();
        }
        None
    });
    let mut copy = Process::start(&mut scene.command(arguments));
    arrived.recv_timeout(Duration::from_secs(60)).unwrap();
    scene.rig.renew(&shard_id(shard)).await;
    drop(release);
    (copy.exit_code(), copy.stdout() + &copy.stderr())
}

#[tokio::test]
async fn a_kcl_fleet_that_runs_or_starts_stops_a_copy_either_way() {
    let scene = Scene::new().await;
    scene.put(0, "10", &[]).await;
    let refused = async |arguments: &str, when, words: &str| {
        let (code, printed) = renew_during(&scene, arguments, when, 0).await;
        assert!(code == Some(4) && printed.contains(words), "{arguments} gave {code:?}: {printed}");
    };
    let running = r#"the KCL fleet is running: the worker "java" is holding"#;
    refused(IMPORT, ("Scan", 5), running).await;
    refused(&format!("{IMPORT} --dry-run"), ("Scan", 2), "Would create 1").await;
    assert_eq!(scene.writes_to(STORE), 0);
    refused(IMPORT, ("UpdateItem", 1), "already out of date").await;

    scene.set_checkpoint(0, "20").await;
    refused(EXPORT, ("Scan", 2), running).await;
    assert_eq!(scene.writes_to(TABLE), 0);
    refused(EXPORT, ("UpdateItem", 1), "has changed since the watch").await;
    assert_eq!(scene.theirs(TABLE).await, ["0 10"]);
}

#[tokio::test]
async fn a_worker_of_ours_stops_a_copy_either_way_until_it_is_dead() {
    let scene = Scene::new().await;
    scene.put(0, "10", &[]).await;
    scene.expect(IMPORT, 0, &[]);
    let mut worker = Process::start(&mut scene.worker("run --name busy -- sleep 600"));
    let (admin, key) = (scene.admin().await, scene.key(0));
    until("it holds the lease", async || admin.lease(&key).await.unwrap().owner.is_some()).await;

    scene.put(0, "20", &[]).await;
    let running = r#"the Leasehold fleet is running: the worker "busy" is beating"#;
    scene.expect(IMPORT, 4, &[running]);
    scene.expect(&format!("{EXPORT} --kcl-table back"), 4, &[running]);
    assert_eq!((scene.ours().await, scene.writes_to("back")), (vec!["0 10".to_owned()], 0));

    worker.kill_with_its_watchdog();
    worker.exit_code();
    scene.expect(IMPORT, 0, &["Watching both fleets for 3s", "advanced 1"]);
    let lease = scene.admin().await.lease(&key).await.unwrap();
    assert_eq!((lease.checkpoint.as_deref(), lease.owner_id), (Some("20"), None));
}

#[tokio::test]
async fn a_row_that_cannot_be_converted_is_named_with_its_descendants_and_the_rest_is_copied() {
    let scene = Scene::new().await;
    (0..2).for_each(|shard| scene.kinesis.split(STREAM, shard));
    scene.put(0, "yesterday", &[]).await;
    scene.put(2, "TRIM_HORIZON", &[0]).await;
    scene.put(4, "AT_TIMESTAMP", &[1]).await;
    scene.put(5, "7", &[1]).await;
    scene.rig.put_lease("notes", json!({})).await;
    scene.rig.put(TABLE, json!({ "leaseKey": "Leader", "entityType": "LEADER" })).await;
    let named = |key: &str, why: &str| format!("{key:?} cannot be copied: {why}");
    let faults = [
        named(&shard_id(0), "its row is malformed: checkpoint"),
        named(&shard_id(2), "it descends from"),
        named(&shard_id(4), "it is at AT_TIMESTAMP"),
        named("notes", "its key names no Kinesis shard"),
        "4 left out".into(),
    ];
    scene.expect(IMPORT, 1, &faults.each_ref().map(String::as_str));
    assert_eq!(scene.ours().await, ["5 7 after 1"]);

    scene.put(0, "3", &[]).await;
    scene.expect(
        &format!("{IMPORT} --kinesis-start 2026-01-31T09:00:00Z"),
        1,
        &["Created 3", "1 left out"],
    );
    scene.admin().await.add_keys(["tenant-7"]).await.unwrap();
    scene.set_checkpoint(5, "page 7").await;
    let faults = [named("tenant-7", ""), named(&scene.key(5), r#"its checkpoint "page 7""#)];
    scene.expect(&format!("{EXPORT} --kcl-table back"), 1, &faults.each_ref().map(String::as_str));
    let theirs = ["0 3", "2 TRIM_HORIZON after 0", "4 AT_TIMESTAMP after 1"];
    assert_eq!(scene.theirs("back").await, theirs);
}

#[tokio::test]
async fn mistakes_are_named_and_change_nothing() {
    let scene = Scene::new().await;
    scene.expect(IMPORT, 3, &["the table has no leases"]);
    scene.kinesis.create("small", 1);
    scene.put(0, "7", &[]).await;
    scene.put(1, "7", &[]).await;
    for (arguments, code, words) in [
        ("kcl import", 2, "name it with one --kinesis-stream"),
        ("kcl import --kinesis-stream straem", 3, r#"the stream "straem""#),
        ("kcl import --kinesis-stream small", 1, "those of another stream"),
        (&format!("{IMPORT} --kcl-table flete"), 1, r#"table "flete" does not exist"#),
        (EXPORT, 1, r#"table "ours" does not exist"#),
    ] {
        scene.expect(arguments, code, &[words]);
    }
    assert_eq!(scene.writes_to(STORE), 0);
    scene.expect(IMPORT, 0, &[]);
    scene.expect("kcl export", 2, &["name it with one --kinesis-stream"]);
    scene.expect(&format!("{EXPORT} --app defualt"), 3, &["check --app"]);
    assert_eq!(scene.writes_to(TABLE), 0);
}

#[tokio::test]
async fn an_application_that_steers_a_kcl_fleet_takes_no_import() {
    let scene = Scene::new().await;
    scene.put(0, "7", &[]).await;
    let store =
        Store::dynamodb(DynamoDbTable::new(STORE).sdk_config(sdk_config(&scene.rig.emulator.url)));
    let console = watch(scene.rig.table.clone(), Some(store.await.unwrap()), Timers::default());
    console.await.unwrap().pin(&shard_id(0), "java").await.unwrap();
    scene.expect(IMPORT, 2, &["choose another --app"]);
    scene.expect(&format!("{IMPORT} --app moved"), 0, &["Created 1"]);
}
