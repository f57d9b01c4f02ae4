//! How far behind a shard is, wherever an operator looks.

use std::sync::Arc;
use std::time::Duration;

use leasehold::Coordinator;
use leasehold::info::{Health, LeaseState};
use leasehold::kinesis::{Batch, Start};
use serde_json::Value;
use tokio::sync::Semaphore;

use super::children::{one_shard, run};
use super::rig::{HIGH, LOW, Rig, STREAM, reader};
use crate::kcl::rig::{find, until};
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

const HOUR: Duration = Duration::from_hours(1);

/// A worker whose handler takes one permit for each batch of the key `LOW`.
async fn gated_worker(rig: &Rig, max_records: u16) -> (Coordinator, Arc<Semaphore>) {
    let (streams, gate) = (rig.streams(Start::Oldest).await, Arc::new(Semaphore::new(0)));
    let (turns, seen) = (Arc::clone(&gate), rig.seen.clone());
    let handler =
        reader(&streams).max_records(max_records).unwrap().handler(move |batch: Batch| {
            let (turns, is_gated) = (Arc::clone(&turns), batch.records[0].partition_key == LOW);
            let noted = seen.note(batch);
            async move {
                if is_gated {
                    turns.acquire().await?.forget();
                }
                noted
            }
        });
    (rig.builder(&streams).start(handler).await.unwrap(), gate)
}

fn only_lease(site: &Site) -> Value {
    serde_json::from_str::<Value>(&site.output("lease list --json")).unwrap()[0].take()
}

#[tokio::test]
async fn a_batch_in_hand_counts_and_ages_until_its_handler_is_done() {
    let rig = Rig::with_shards(2).await;
    (0..40).for_each(|_| drop(rig.kinesis.put_aged(STREAM, LOW, "old", HOUR)));
    rig.put(HIGH, "new");
    let (_worker, gate) = gated_worker(&rig, 100).await;

    rig.await_concern("1 shard is behind").await;
    let (lease, status) = (rig.lease(0).await, rig.admin.status().await.unwrap());
    assert_eq!((lease.backlog, lease.retention_ms), (Some(40), Some(86_400_000)));
    assert!((3_599_000..3_900_000).contains(&lease.behind_ms.unwrap()), "{lease:?}");
    assert_eq!(
        (status.health, status.backlog.unwrap().behind_key),
        (Health::Warning, Some(lease.key))
    );

    gate.add_permits(1);
    until("all is well", async || rig.admin.status().await.unwrap().health == Health::Good).await;
    let lease = rig.lease(0).await;
    assert_eq!((lease.backlog, lease.behind_ms), (Some(0), Some(0)));
}

#[tokio::test]
async fn lag_is_a_warning_from_half_of_the_retention_and_bad_near_its_end() {
    let rig = Rig::with_shards(1).await;
    for hours in [22, 13, 0] {
        rig.kinesis.put_aged(STREAM, LOW, "waiting", HOUR * hours);
    }
    let (_worker, gate) = gated_worker(&rig, 1).await;
    let await_health = async |health, words: &str| {
        until(words, async || {
            let concerns = rig.admin.status().await.unwrap().concerns;
            let mut at_risk =
                concerns.iter().filter(|it| it.summary.contains("at risk of losing records"));
            at_risk.any(|it| it.health == health && it.cause.as_ref().unwrap().contains(words))
        })
        .await;
    };
    await_health(Health::Bad, "is 22h").await;
    gate.add_permits(1);
    await_health(Health::Warning, "is 13h").await;
    assert!(!rig.has_concern("aged out").await);
}

#[tokio::test]
async fn records_that_age_out_under_a_live_iterator_are_reported() {
    let rig = Rig::with_shards(1).await;
    for data in ["in hand", "lost"] {
        rig.kinesis.put_aged(STREAM, LOW, data, HOUR * 25);
    }
    rig.put(LOW, "kept");
    let (_worker, gate) = gated_worker(&rig, 1).await;
    rig.seen.up_to("in hand").await;
    rig.kinesis.trim(STREAM, 0, 2);
    gate.add_permits(10);
    assert_eq!(rig.seen.up_to("kept").await, ["in hand", "kept"]);
    assert_eq!(rig.kinesis.calls("GetShardIterator").len(), 1);
    until("it is reported", async || rig.has_concern("has aged out of the stream").await).await;
}

#[tokio::test]
async fn a_shard_whose_handler_keeps_failing_shows_its_lag_between_runs() {
    let rig = Rig::with_shards(1).await;
    rig.kinesis.put_aged(STREAM, LOW, "poison", HOUR * 13);
    let streams = rig.streams(Start::Oldest).await;
    let handler = reader(&streams).handler(async |_| Err("it cannot be parsed".into()));
    let _worker = rig.builder(&streams).start(handler).await.unwrap();
    let is_shown = |it: &leasehold::info::LeaseInfo| it.owner.is_none() && it.backlog == Some(1);
    let lease = find("it shows", async || Some(rig.lease(0).await).filter(is_shown)).await;
    assert_eq!(lease.state, LeaseState::Failing);
    rig.await_concern("at risk of losing records").await;
}

#[test]
fn what_a_child_has_yet_to_read_shows_in_the_commands_the_api_the_page_and_the_metrics() {
    let (site, kinesis) = one_shard();
    (0..3_400).for_each(|_| drop(kinesis.put_aged(STREAM, LOW, "waiting", HOUR * 2)));
    let script = "for _ in $(seq 400); do read -r line; done; echo the child has read; until [ -e go ]; do sleep 0.1; done; cat >/dev/null";
    let worker = run(&site, &kinesis, "--records", script);
    worker.printed_after("the child has read");
    let lease =
        wait_for("it is exact", || Some(only_lease(&site)).filter(|it| it["backlog"] == 3_000));
    assert!(lease["behind_ms"].as_u64().unwrap() >= 7_199_000, "{lease}");

    let key = lease["key"].as_str().unwrap();
    for (command, words) in [
        ("status", "1 shard is behind".to_owned()),
        ("status", format!("3000 in all, and at most 3000, on {key}")),
        ("lease list --sort behind", "3000     2h".to_owned()),
        (&format!("lease explain {key}"), "of a retention of 1day".to_owned()),
    ] {
        assert!(site.output(command).contains(&words), "{command}: {}", site.output(command));
    }
    let (_server, http) = site.serve();
    assert_eq!(http.column("/api/v1/leases?sort=behind", "backlog"), [3_000]);
    for (route, words) in [
        ("/metrics", "leasehold_fleet_backlog 3000"),
        ("/metrics", "leasehold_fleet_worst_behind_seconds 7"),
        ("/metrics", "leasehold_fleet_retention_used_ratio 0.08"),
        ("/leases", "3,000"),
        ("/overview?colour=backlog", "over an hour"),
    ] {
        assert!(http.get(route).text.contains(words), "{route} lacks {words:?}");
    }

    std::fs::write(site.path("go"), "").unwrap();
    wait_until("all is well", || site.status()["health"] == "good");
    assert_eq!(only_lease(&site)["backlog"], 0);
}

#[test]
fn a_child_that_reads_everything_at_once_is_judged_by_its_checkpoints() {
    let (site, kinesis) = one_shard();
    let sequences: Vec<_> = (0..50).map(|_| kinesis.put(STREAM, LOW, "queued")).collect();
    let checkpoints = String::from_iter(
        sequences[..4].iter().map(|it| format!("sleep 1; \"$LEASEHOLD\" checkpoint {it}; ")),
    );
    let worker = run(
        &site,
        &kinesis,
        "--records",
        &format!("exec 3<&0; cat <&3 >/dev/null & {checkpoints} echo the child is stuck; wait"),
    );
    worker.printed_after("the child is stuck");
    wait_until("it counts from the checkpoint", || only_lease(&site)["backlog"] == 46);
}

#[test]
fn a_pause_of_over_half_the_retention_is_a_warning_until_it_ends() {
    let (site, kinesis) = one_shard();
    let worker = run(&site, &kinesis, "", "echo the child runs; exec sleep 600");
    worker.printed_after("the child runs");
    let key = only_lease(&site)["key"].as_str().unwrap().to_owned();
    site.output(&format!("lease pause {key}"));
    wait_until("it has stopped", || only_lease(&site)["owner"].is_null());

    let backdate = "UPDATE leasehold_rows SET attributes = json_set(attributes, '$.handed_over_at_ms', \
                    (unixepoch() - 13 * 3600) * 1000) WHERE key = ?";
    let database = site.lock_sqlite();
    assert_eq!(database.execute(backdate, [&key]).unwrap(), 1);
    database.execute_batch("COMMIT").unwrap();
    wait_until("it warns", || site.output("status").contains("has been paused for over half"));
    site.output(&format!("lease resume {key}"));
    wait_until("all is well", || site.status()["health"] == "good");
}

#[tokio::test]
async fn while_kinesis_fails_the_status_says_so_and_the_time_behind_outlasts_each_run() {
    let rig = Rig::with_shards(1).await;
    (0..2).for_each(|_| drop(rig.kinesis.put_aged(STREAM, LOW, "old", HOUR)));
    let mut faults = vec!["InternalFailure"; 1_000];
    faults[0] = "";
    rig.kinesis.fail("GetRecords", &faults);
    let (_worker, gate) = gated_worker(&rig, 1).await;
    gate.add_permits(2);
    rig.await_concern("Reads from Kinesis keep failing").await;
    let lease =
        find("it has failed twice", async || Some(rig.lease(0).await).filter(|it| it.failures > 1))
            .await;
    assert!(lease.behind_ms > Some(3_599_000), "{lease:?}");
}
