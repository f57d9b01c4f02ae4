//! From the real Kinesis Client Library to our workers, and back.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leasehold::kinesis::Start;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{EXPORT, IMPORT, STREAM, Scene};
use crate::kcl::java::fleet::{FAILOVER, TURN};
use crate::kcl::peer::{Java, Launch, now_ms};
use crate::kcl::rig::until;
use crate::kinesis::rig::{Seen, connect, reader};
use crate::kinesis::standin::shard_id;
use crate::support::emulator::TABLE;
use crate::support::process::Process;
use crate::support::site::LEASEHOLD;

/// Partition keys. `a` is in the lower half of the hash space, and `b` in the upper.
const KEYS: [&str; 2] = ["a", "b"];
/// It checkpoints each record, and stops working just before the one whose data is `$1`.
const CHILD: &str = r#"
    while read -r line; do
        case $line in *"$1"*) exec sleep 600 ;; esac
        echo "$line" >>records
        checkpoint=${line#*'"checkpoint":"'}
        "$0" checkpoint "${checkpoint%%'"'*}" || exit
    done"#;

/// Each key gets the record `first`, and the next three in an aggregate. Returns the aggregates' numbers.
fn put_four(scene: &Scene, first: usize) -> [String; 2] {
    KEYS.map(|key| {
        let [single, parts @ ..] = [0, 1, 2, 3].map(|step| format!("#{key}{}", first + step));
        scene.kinesis.put(STREAM, key, single);
        scene.kinesis.put_aggregate(STREAM, key, &parts)
    })
}

fn read_by_java(java: &Java) -> Vec<String> {
    let log = java.process.stderr();
    let errors = Vec::from_iter(log.lines().filter(|line| line.contains(" ERROR ")));
    assert!(errors.is_empty(), "Java logged {errors:#?}");
    log.lines().filter_map(|line| line.strip_prefix("record ")).map(str::to_owned).collect()
}

fn read_by_us(scene: &Scene) -> Vec<String> {
    let data = |line: &str| {
        let data = BASE64_STANDARD
            .decode(serde_json::from_str::<Value>(line).unwrap()["data"].as_str().unwrap());
        String::from_utf8(data.unwrap()).unwrap()
    };
    std::fs::read_to_string(scene.site.path("records")).unwrap().lines().map(data).collect()
}

#[track_caller]
fn assert_read(records: &[String], key: &str, numbers: std::ops::Range<usize>) {
    let of_key =
        records.iter().filter_map(|it| it.strip_prefix('#')?.strip_prefix(key)?.parse().ok());
    assert_eq!(of_key.collect::<Vec<usize>>(), Vec::from_iter(numbers), "{key} in {records:?}");
}

#[tokio::test]
#[ignore = "needs Java and KCL: tests/kcl/peer/setup.sh"]
async fn java_resumes_at_the_record_after_our_last_and_we_at_the_one_after_javas() {
    let (_turn, scene) = (TURN.lock().await, Scene::new().await);
    let (dynamodb, kinesis) = (scene.rig.emulator.url.clone(), scene.kinesis.url.clone());
    let launch = Launch { dynamodb, kinesis, version: "kcl2", failover: Some(FAILOVER) };
    let on_sqlite = |copy: &str| format!("{copy} --store sqlite:ours.db --lease-duration 3s");

    let [a, b] = put_four(&scene, 0);
    let mut java = launch.start("before");
    let written = [format!("0 {a}:2"), format!("1 {b}:2")];
    until("Java has made its leases, and read", async || scene.theirs(TABLE).await == written)
        .await;
    scene.expect(&on_sqlite(IMPORT), 4, &[r#"the worker "before" is holding"#]);
    java.process.signal(Signal::KILL);
    java.process.exit_code();
    KEYS.iter().for_each(|key| assert_read(&read_by_java(&java), key, 0..4));

    put_four(&scene, 4);
    scene.kinesis.split(STREAM, 0);
    let [a, b] = put_four(&scene, 8);
    scene.expect(&on_sqlite(IMPORT), 0, &["Created 2"]);
    let mut run =
        scene.worker("run --store sqlite:ours.db --kinesis-stream stream --records -- sh -c");
    let mut worker = Process::start(run.args([CHILD, LEASEHOLD, &BASE64_STANDARD.encode("#b11")]));
    let store = leasehold::Store::sqlite(scene.site.path("ours.db")).await.unwrap();
    let admin = leasehold::Admin::open(store).await.unwrap();
    let is_at = async |shard, place: String| {
        let lease = admin.lease(&scene.key(shard)).await;
        lease.is_ok_and(|it| it.checkpoint.as_deref() == Some(&place))
    };
    until("we are past the split, and inside an aggregate", async || {
        is_at(2, format!("{a}:2")).await && is_at(1, format!("{b}:1")).await
    })
    .await;
    until("the parent is cleaned up", async || admin.lease(&scene.key(0)).await.is_err()).await;
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_read(&read_by_us(&scene), "a", 4..12);
    assert_read(&read_by_us(&scene), "b", 4..11);

    scene.expect(&on_sqlite(EXPORT), 0, &["Created 2 and advanced 2"]);
    assert!(scene.rig.lease(&shard_id(0)).await.is_finished());
    put_four(&scene, 12);
    let java = launch.start("after");
    until("Java has read the rest, and runs the idle child too", async || {
        let records = read_by_java(&java);
        KEYS.iter().all(|key| records.contains(&format!("#{key}15")))
            && java.events().iter().any(|it| it.shard == shard_id(3))
    })
    .await;
    assert_read(&read_by_java(&java), "a", 12..16);
    assert_read(&read_by_java(&java), "b", 11..16);
}

#[tokio::test]
#[ignore = "needs Java and KCL: tests/kcl/peer/setup.sh"]
async fn java_resumes_where_a_reader_of_ours_began_at_latest() {
    let (_turn, scene) = (TURN.lock().await, Scene::new().await);
    scene.kinesis.set_clock_behind(Duration::from_secs(10));
    let [last, _] = put_four(&scene, 0);
    scene.kinesis.set_clock_behind(Duration::ZERO);
    let streams = connect(&scene.kinesis.url, &[STREAM], Start::Latest).await;
    let builder = scene.rig.builder("ours", FAILOVER).await.streams(&streams);
    let ours = builder.start(reader(&streams).handler(Seen::default().handler())).await.unwrap();
    let stored = async || scene.rig.lease(&shard_id(0)).await.checkpoint.to_string();
    until("the start is stored", async || stored().await.starts_with(&last)).await;
    ours.shutdown().await;
    let only_a_time = json!({ "checkpoint": "LATEST", "leaseholdLatestAt": now_ms() });
    scene.rig.put_lease(&shard_id(1), only_a_time).await;

    put_four(&scene, 4);
    let (dynamodb, kinesis) = (scene.rig.emulator.url.clone(), scene.kinesis.url.clone());
    let java =
        Launch { dynamodb, kinesis, version: "kcl2", failover: Some(FAILOVER) }.start("java");
    until("Java has read the rest, and runs the lease that has a time too", async || {
        read_by_java(&java).contains(&"#a7".into())
            && java.events().iter().any(|it| it.shard == shard_id(1))
    })
    .await;
    assert_read(&read_by_java(&java), "a", 4..8);
}
