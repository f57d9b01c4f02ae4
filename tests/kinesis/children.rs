//! `leasehold run --kinesis-stream`, and what its children see.

use rustix::process::Signal;
use serde_json::json;

use super::flow::{consumer, deliveries};
use super::rig::{LOW, STREAM, leasehold};
use super::standin::{Kinesis, arn, shard_id};
use crate::support::process::Process;
use crate::support::site::{SQLITE_FILE, Site};
use crate::support::wait::wait_until;

pub fn one_shard() -> (Site, Kinesis) {
    let kinesis = Kinesis::start();
    kinesis.create(STREAM, 1);
    (Site::sqlite(), kinesis)
}

pub fn run(site: &Site, kinesis: &Kinesis, flags: &str, script: &str) -> Process {
    let arguments = format!("run --kinesis-stream {STREAM} {flags} -- sh -c");
    Process::start(leasehold(site, kinesis, &arguments).arg(script))
}

#[test]
fn a_record_is_one_line_of_json_however_large() {
    let (site, kinesis) = one_shard();
    let sequence = kinesis.put_aggregate(STREAM, "\"東京\"\n", &["first", "second\n"]);
    let large = "x".repeat(200_000);
    kinesis.put(STREAM, LOW, &large);
    let _worker = run(&site, &kinesis, "--records", "sed -u 's/^/w /' >records");
    wait_until("all are read", || deliveries(&site).len() == 3);

    let [_, mut second, third] = deliveries(&site).try_into().ok().unwrap();
    assert!(second.line["arrived_at_ms"].take().as_u64().unwrap() > 1_700_000_000_000);
    let wanted = json!({
        "checkpoint": format!("{sequence}:1"), "sequence_number": sequence, "subsequence_number": 1,
        "partition_key": "\"東京\"\n", "explicit_hash_key": null, "arrived_at_ms": null,
        "data": "c2Vjb25kCg==",
    });
    assert_eq!((second.line, third.data), (wanted, large));
}

#[test]
fn a_child_that_leaves_early_does_not_finish_its_shard() {
    let (site, kinesis) = one_shard();
    ["1", "2", "3"].iter().for_each(|data| drop(kinesis.put(STREAM, LOW, data)));
    kinesis.split(STREAM, 0);
    kinesis.put(STREAM, LOW, "4");
    // It swallows its input to the end, and works on only the first record.
    let script = r#"line=$(sed -n 1p); [ -n "$line" ] || exit 0; echo "w $line" >>records
                    "$LEASEHOLD" checkpoint "$(echo "$line" | cut -d'"' -f4)""#;
    let mut worker = run(&site, &kinesis, "--records", script);
    wait_until("the parent's three are read", || deliveries(&site).len() == 3);
    assert!(worker.stderr().contains("should checkpoint the last record"));
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));

    let _worker = consumer(&site, &kinesis, "w", "");
    wait_until("the child's is read", || deliveries(&site).len() == 4);
    assert_eq!(
        Vec::from_iter(deliveries(&site).into_iter().map(|it| it.data)),
        ["1", "2", "3", "4"]
    );
}

#[test]
fn a_child_that_reads_nothing_gets_sigterm_in_time_and_finishes_nothing() {
    let (site, kinesis) = one_shard();
    kinesis.put(STREAM, LOW, "x".repeat(200_000));
    kinesis.split(STREAM, 0);
    let script = "trap 'echo told to stop; exit 0' TERM; echo ready; sleep 600 & wait";
    let mut worker = run(&site, &kinesis, "--records --handoff-timeout 4s", script);
    worker.printed_after("ready");
    wait_until("it is fed", || !kinesis.calls("GetRecords").is_empty());
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert!(worker.stdout().contains("told to stop"));
    let leases = site.output("lease list --json");
    assert!(leases.contains("\"waiting\"") && !leases.contains("\"finished\""), "{leases}");
}

#[test]
fn children_appear_although_the_holder_dies_as_it_finishes() {
    let (site, kinesis) = one_shard();
    // It ignores the request to stop, so its worker never lets go of the finished lease.
    let script = r#"trap '' TERM
        echo "runs $LEASEHOLD_SHARD of $LEASEHOLD_STREAM, $LEASEHOLD_STREAM_ARN, from $LEASEHOLD_CHECKPOINT"
        until [ -e "end-$LEASEHOLD_SHARD" ]; do sleep 0.1; done
        "$LEASEHOLD" finish; echo finished; sleep 600"#;
    let runs = |shard| format!("runs {} of", shard_id(shard));
    let doomed = run(&site, &kinesis, "", script);
    assert_eq!(
        doomed.printed_after(&runs(0)),
        format!("orders, {}, from TRIM_HORIZON", arn(STREAM))
    );
    let heir = run(&site, &kinesis, "", script);
    heir.printed_after("joined the fleet");
    kinesis.split(STREAM, 0);
    std::fs::write(site.path(&format!("end-{}", shard_id(0))), "").unwrap();
    doomed.printed_after("finished");
    doomed.signal(Signal::KILL);
    heir.printed_after(&runs(1));
    heir.printed_after(&runs(2));
    assert!(!heir.stdout().contains(&runs(0)));
}

#[test]
fn mistakes_are_named_before_a_store_is_created() {
    let (site, kinesis) = one_shard();
    for (flags, code, words) in [
        ("--kinesis-stream odrers", 3, "did not find the stream \"odrers\""),
        ("--kinesis-stream 'my orders'", 2, "is not a valid Kinesis stream"),
        ("--kinesis-stream ' '", 2, "no stream is named"),
        ("--records", 2, "--records needs a stream"),
        ("--kinesis-start latest", 2, "--kinesis-start needs a stream"),
        ("--kinesis-stream orders --kinesis-start 2026-01-31T09:00", 2, "a time with its zone"),
        ("--kinesis-stream orders --kinesis-start 9000-01-01T00:00:00Z", 2, "yet to come"),
        ("--kinesis-stream orders --records --once", 2, "leave out --every, --cron and --once"),
        ("--kinesis-stream orders --records --shards 2", 2, "--shards"),
        (
            "--kinesis-stream orders --records --kinesis-poll-interval 1ms",
            2,
            "between 200ms and 4m",
        ),
        ("--kinesis-stream orders --kinesis-max-records 5", 2, "only --records reads"),
    ] {
        let mut process =
            Process::start(&mut leasehold(&site, &kinesis, &format!("run {flags} -- cat")));
        assert_eq!(process.exit_code(), Some(code), "{flags}");
        assert!(process.stderr().contains(words), "{flags}");
    }
    assert!(!site.path(SQLITE_FILE).exists());
}

#[test]
fn a_start_waits_for_kinesis_but_not_for_a_denied_call() {
    let (site, kinesis) = one_shard();
    let start = || run(&site, &kinesis, "", "echo working; sleep 600");
    kinesis.fail("DescribeStreamSummary", &["AccessDeniedException"]);
    assert_eq!(start().exit_code(), Some(1));

    kinesis.fail("DescribeStreamSummary", &["LimitExceededException"; 1000]);
    let (mut stopped, patient) = (start(), start());
    assert!(stopped.printed_after("waiting for Kinesis").contains("LimitExceededException"));
    stopped.signal(Signal::TERM);
    assert!(matches!(stopped.exit_code(), None | Some(0)));
    patient.printed_after("waiting for Kinesis");
    kinesis.fail("DescribeStreamSummary", &[]);
    patient.printed_after("working");
}
