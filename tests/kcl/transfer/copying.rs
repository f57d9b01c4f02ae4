//! What arrives in the target.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::{EXPORT, IMPORT, STORE, STREAM, Scene};
use crate::kcl::rig::until;
use crate::kinesis::standin::{ACCOUNT, shard_id};
use crate::support::emulator::TABLE;
use crate::support::process::Process;
use crate::support::proxy::Fault;

#[tokio::test]
async fn every_kind_of_position_goes_over_and_comes_back_and_the_source_is_only_read() {
    let scene = Scene::new().await;
    (0..2).for_each(|shard| scene.kinesis.split(STREAM, shard));
    let long = "4".repeat(56);
    scene.put(0, "SHARD_END", &[]).await;
    scene.put(2, &format!("{long}:3"), &[0]).await;
    scene.put(3, "TRIM_HORIZON", &[0]).await;
    scene.put(4, "AT_TIMESTAMP", &[1]).await;
    scene
        .rig
        .put_lease(&shard_id(5), json!({ "checkpoint": "LATEST", "pendingCheckpoint": "8" }))
        .await;
    let import = format!("{IMPORT} --kinesis-start '2026-01-31 10:00:00 +01:00'");

    let listed = format!("{}  create", scene.key(2));
    scene.expect(&format!("{import} --dry-run"), 0, &["Would create 5 and advance 0", &listed]);
    assert_eq!(scene.writes_to(STORE), 0);
    scene.expect(
        &import,
        0,
        &["Watching", "Copied 5 of 5", "Created 5", "prepared checkpoint, 8,"],
    );
    let ours = [
        "0 finished",
        &format!("2 {long}:3 after 0"),
        "3 TRIM_HORIZON after 0",
        "4 AT_TIMESTAMP:2026-01-31T09:00:00Z after 1",
        "5 LATEST after 1",
    ];
    assert_eq!(scene.ours().await, ours);
    let writes = scene.writes_to(STORE);
    scene.expect(&import, 0, &["Created 0 and advanced 0; 5 the same"]);

    let export = format!("{EXPORT} --kcl-table back");
    let advice = "stream stream to AT_TIMESTAMP 2026-01-31T09:00:00.000Z (1769850000000 ms)";
    scene.expect(&format!("{export} --dry-run"), 0, &["Would create 5", advice]);
    assert_eq!(scene.writes_to("back"), 0);
    scene.expect(&export, 0, &["Created 5", advice]);
    let mut original = scene.theirs(TABLE).await;
    original[4] += " after 1";
    assert_eq!(scene.theirs("back").await, original);
    let finished = scene.rig.item("back", &shard_id(0)).await.unwrap();
    assert_eq!(finished["childShardIds"].as_ss().unwrap().len(), 2);
    assert_eq!(finished["startingHashKey"].as_s().unwrap(), "0");

    let again: Value =
        serde_json::from_str(&scene.expect(&format!("{export} --json"), 0, &[])).unwrap();
    assert_eq!(again["initial_positions"][0]["at_ms"], 1_769_850_000_000_u64);
    assert_eq!(
        again["leases"][0],
        json!({ "key": shard_id(0), "action": "same", "old": null, "new": null })
    );
    assert_eq!((scene.writes_to(TABLE), scene.writes_to(STORE)), (0, writes));
    assert_eq!(scene.writes_to("back"), 1 + 5);
}

#[tokio::test]
async fn nothing_moves_backwards_and_a_parent_that_was_cleaned_up_stays_finished() {
    let scene = Scene::new().await;
    scene.put(0, "10", &[]).await;
    scene.put(1, "10", &[]).await;
    scene.expect(IMPORT, 0, &[]);

    // As if our workers had read shard 0 to its end, and cleaned it up.
    scene.kinesis.split(STREAM, 0);
    let admin = scene.admin().await;
    admin.add_keys([scene.key(2), scene.key(3)]).await.unwrap();
    admin.remove_keys([scene.key(0)]).await.unwrap();
    scene.set_checkpoint(2, "30:1").await;
    scene.set_checkpoint(1, "20").await;
    let row = json!({ "checkpoint": "10", "leaseOwner": "java", "note": "kept" });
    scene.rig.put_lease(&shard_id(0), row).await;

    scene.expect(IMPORT, 0, &["Created 0 and advanced 0; 0 the same, 2 ahead"]);
    assert_eq!(scene.ours().await, ["1 20", "2 30:1", "3 -"]);
    scene.put(1, "100", &[]).await;
    scene.expect(EXPORT, 0, &["Created 2 and advanced 1; 0 the same, 1 ahead"]);
    let theirs = ["0 SHARD_END", "1 100", "2 30:1 after 0", "3 TRIM_HORIZON after 0"];
    assert_eq!(scene.theirs(TABLE).await, theirs);
    let finished = scene.rig.lease(&shard_id(0)).await;
    assert_eq!((finished.holder, finished.counter), (None, 6));
    assert!(scene.rig.item(TABLE, &shard_id(0)).await.unwrap().contains_key("note"));

    scene.expect(IMPORT, 0, &["Created 0 and advanced 1"]);
    assert_eq!(scene.ours().await, ["1 100", "2 30:1", "3 -"]);
    // Once every lease is removed, an import starts afresh.
    admin.remove_keys((1..4).map(|shard| scene.key(shard))).await.unwrap();
    scene.expect(IMPORT, 0, &["Created 4"]);
    assert_eq!(scene.ours().await, ["0 finished", "1 100", "2 30:1 after 0", theirs[3]]);
}

#[tokio::test]
async fn multi_stream_rows_name_their_own_streams_and_go_back_in_that_format() {
    let scene = Scene::new().await;
    scene.kinesis.create("clicks", 1);
    scene.kinesis.split("clicks", 0);
    let [clicks, gone] = ["clicks:1", "gone:1700000000"].map(|it| format!("{ACCOUNT}:{it}"));
    for (stream, checkpoint) in [(&scene.stream, "7"), (&clicks, "SHARD_END"), (&gone, "9")] {
        let row = json!({ "checkpoint": checkpoint, "streamName": stream, "shardId": shard_id(0) });
        scene.rig.put_lease(&format!("{stream}:{}", shard_id(0)), row).await;
    }
    scene.expect("kcl import", 0, &["Created 5", &format!("{gone} were not checked")]);
    let child = |shard| format!("{clicks}:{shard} TRIM_HORIZON after {clicks}:0");
    let ours =
        [format!("{clicks}:0 finished"), child(1), child(2), format!("{gone}:0 9"), "0 7".into()];
    assert_eq!(scene.ours().await, ours);

    scene.set_checkpoint(0, "8").await;
    scene.expect("kcl export", 0, &["Created 2 and advanced 1"]);
    let made = scene.rig.item(TABLE, &format!("{clicks}:{}", shard_id(2))).await.unwrap();
    assert_eq!(made["streamName"].as_s().unwrap(), &clicks);
    assert_eq!(made["shardId"].as_s().unwrap(), &shard_id(2));
    assert_eq!(made["parentShardId"].as_ss().unwrap(), &[shard_id(0)]);
    assert_eq!(scene.rig.lease(&scene.key(0)).await.checkpoint.to_string(), "8");

    scene.expect("kcl export --kcl-table back", 0, &["Created 5"]);
    assert_eq!(scene.theirs("back").await, scene.theirs(TABLE).await);
    scene.expect(
        &format!("{EXPORT} --kcl-table single"),
        0,
        &[&format!("{clicks} are not copied")],
    );
    assert_eq!(scene.theirs("single").await, ["0 8"]);
}

/// Kills a copy as it writes the lease of `shard`. What it returns repeats it on a poor network.
async fn interrupt(scene: &Scene, arguments: &str, shard: usize) -> impl FnOnce() {
    let writes_it = move |body: &Value| body["Key"].to_string().contains(&shard_id(shard));
    let attempts = || scene.rig.proxy.seen("UpdateItem").iter().filter(|it| writes_it(it)).count();
    let before = attempts();
    scene.rig.proxy.inject(move |it| {
        (it.action == "UpdateItem" && writes_it(&it.body)).then_some(Fault::Hang)
    });
    let mut copy = Process::start(&mut scene.command(arguments));
    until("it gets that far", async || attempts() > before).await;
    copy.signal(Signal::KILL);
    copy.exit_code();
    move || {
        let mut faults = vec![Fault::DropReply, Fault::Throttle];
        scene.rig.proxy.inject(move |it| {
            (it.action == "UpdateItem" && writes_it(&it.body)).then(|| faults.pop())?
        });
        scene.expect(arguments, 0, &[]);
    }
}

#[tokio::test]
async fn an_interrupted_copy_has_no_child_without_its_parents_and_is_made_whole_by_repeating_it() {
    let scene = Scene::new().await;
    scene.kinesis.merge(STREAM, 0, 1);
    scene.kinesis.split(STREAM, 2);
    scene.put(0, "5", &[]).await;
    scene.put(1, "6", &[]).await;
    scene.put(2, "TRIM_HORIZON", &[0, 1]).await;
    scene.put(3, "TRIM_HORIZON", &[2]).await;
    let whole = scene.theirs(TABLE).await;

    let repeat = interrupt(&scene, IMPORT, 2).await;
    assert_eq!(scene.ours().await, whole[..2]);
    repeat();
    assert_eq!(scene.ours().await, whole);

    let export = format!("{EXPORT} --kcl-table back");
    let repeat = interrupt(&scene, &export, 2).await;
    assert_eq!(scene.theirs("back").await, whole[..2]);
    repeat();
    assert_eq!(scene.theirs("back").await, whole);
}
