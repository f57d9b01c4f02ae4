//! When a child's exit with 0 finishes its shard, and when it does not.

use rustix::process::Signal;

use super::children::{one_shard, run};
use super::rig::{LOW, STREAM};
use super::standin::{Kinesis, shard_id};
use crate::support::site::Site;

const SHORT: &str = "should checkpoint the last record";
const EARLY: &str = "exited before its input ended";

fn closed_shard(records: usize) -> (Site, Kinesis) {
    let (site, kinesis) = one_shard();
    (0..records).for_each(|number| drop(kinesis.put(STREAM, LOW, number.to_string())));
    kinesis.split(STREAM, 0);
    (site, kinesis)
}

/// Runs `script` until it has failed with these words, and checks that the first shard is unfinished.
fn assert_fails(site: &Site, kinesis: &Kinesis, script: &str, words: &str) {
    let mut worker = run(site, kinesis, "--records", script);
    worker.printed_after(words);
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    let leases = site.output("lease list --json");
    assert!(leases.contains(&shard_id(0)) && !leases.contains("\"finished\""), "{leases}");
}

#[test]
fn a_checkpoint_of_an_earlier_holder_must_reach_the_last_part_of_the_last_record() {
    let (site, kinesis) = one_shard();
    let sequence = kinesis.put_aggregate(STREAM, LOW, &["done", "done", "not done"]);
    kinesis.split(STREAM, 0);
    let first = format!(r#"cat >/dev/null; "$LEASEHOLD" checkpoint {sequence}:1"#);
    assert_fails(&site, &kinesis, &first, SHORT);
    assert_fails(&site, &kinesis, "cat >/dev/null", SHORT);
}

#[test]
fn a_child_that_reads_ahead_and_leaves_before_any_checkpoint_finishes_nothing() {
    let (site, kinesis) = closed_shard(10);
    let script = "sleep 1; dd bs=65536 count=1 of=/dev/null 2>/dev/null; exec <&-; sleep 2";
    assert_fails(&site, &kinesis, script, EARLY);
}

#[test]
fn a_child_that_leaves_at_the_last_record_finishes_nothing() {
    let (site, kinesis) = closed_shard(1);
    assert_fails(&site, &kinesis, "read -r line; sleep 0.1", EARLY);
}

#[test]
fn a_command_that_checkpointed_on_one_shard_must_do_so_on_the_next() {
    let (site, kinesis) = closed_shard(1);
    kinesis.put(STREAM, LOW, "in the second shard");
    kinesis.split(STREAM, 1);
    let script = format!(
        r#"line=$(cat); [ "$LEASEHOLD_SHARD" = {} ] || exit 0
           "$LEASEHOLD" checkpoint "$(echo "$line" | cut -d'"' -f4)""#,
        shard_id(0)
    );
    run(&site, &kinesis, "--records", &script).printed_after("at the checkpoint TRIM_HORIZON");
}

#[test]
fn a_child_that_never_checkpoints_finishes_its_shards() {
    let (site, kinesis) = closed_shard(3);
    let worker = run(&site, &kinesis, "--records", r#"echo "runs $LEASEHOLD_SHARD"; cat >>got"#);
    worker.printed_after(&format!("runs {}", shard_id(1)));
    assert_eq!(std::fs::read_to_string(site.path("got")).unwrap().lines().count(), 3);
}
