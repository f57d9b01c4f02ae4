//! Each role on Leasehold's own table does its work under its policy, and uses all of it.

use rustix::process::Signal;

use super::identity::{Identity, STREAM, prepare};
use crate::kinesis::standin::{Kinesis, arn};
use crate::support::component::policy_that;
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

/// A store that exists, with one key.
fn site() -> Site {
    let site = Site::dynamodb();
    prepare(&site, "lease add red");
    site
}

#[track_caller]
pub fn stop(mut process: Process) {
    process.signal(Signal::TERM);
    assert_eq!(process.exit_code(), Some(0));
}

#[test]
fn a_worker_leads_holds_and_leaves_and_can_touch_no_other_application() {
    let site = site();
    let worker = Identity::new(&site, &["worker"]);
    let child = r#""$0" checkpoint 1 && echo "saved $LEASEHOLD_KEY"; exec sleep 600"#;
    let run = Process::start(worker.command("run --shards 1 -- sh -c").args([child, LEASEHOLD]));
    run.printed_after("saved red");
    run.printed_after("saved shard-0");
    stop(run);
    worker.assert_an_exact_fit();
    worker.assert_denied("status --app other", "GetItem");
}

#[test]
fn a_claimant_queues_for_a_permit_and_can_read_no_lease() {
    let site = site();
    let claimant = Identity::new(&site, &["claimant"]);
    let holder = claimant.start("permit --pool lock --size 1 -- sh -c 'echo held; exec sleep 600'");
    holder.printed_after("held");
    let mut late = claimant.start("permit --pool lock --size 1 --timeout 500ms -- true");
    assert_eq!(late.exit_code(), Some(4));
    drop(holder);
    claimant.output("permit --pool lock --size 1 -- true");
    claimant.assert_an_exact_fit();
    claimant.assert_denied("lease list", "GetItem");
}

#[test]
fn a_viewer_sees_every_page_and_can_change_nothing() {
    let site = site();
    let viewer = Identity::new(&site, &["viewer"]);
    let server = viewer.start("serve --listen 127.0.0.1:0");
    let http = Http::new(server.printed_after("Dashboard:"));
    for page in ["/", "/leases", "/policies", "/permits", "/history", "/metrics", "/readyz"] {
        assert_eq!(http.get(page).status, 200, "{page}");
    }
    for command in ["status", "lease explain red", "policy preview count-based"] {
        viewer.output(command);
    }
    viewer.assert_an_exact_fit();
    viewer.assert_denied("lease pause red", "UpdateItem");
}

#[test]
fn an_operator_makes_every_kind_of_change_and_cannot_be_a_worker() {
    let site = site();
    prepare(&site, "permit --pool ids --size 1 -- true");
    std::fs::write(site.path("idle.wasm"), policy_that("")).unwrap();
    let operator = Identity::new(&site, &["operator"]);
    for command in [
        "lease add blue",
        "lease pause red",
        "lease rewind red 5 --yes",
        "lease pin red someone --yes",
        "lease remove blue --yes",
        "worker drain someone --yes",
        "freeze",
        "pool resize ids 2",
        "policy upload idle idle.wasm",
        "policy activate count-based",
        "policy remove idle --yes",
    ] {
        operator.output(command);
    }
    operator.assert_an_exact_fit();
    operator.assert_denied("run -- true", "DeleteItem");
}

#[test]
fn a_missing_table_takes_one_more_right() {
    let site = Site::dynamodb();
    Identity::new(&site, &["worker"]).assert_denied("run -- true", "CreateTable");
    let founder = Identity::new(&site, &["worker", "create-table"]);
    let run = founder.start("run --shards 1 -- sh -c 'echo running; exec sleep 600'");
    run.printed_after("running");
    stop(run);
    founder.assert_an_exact_fit();
}

#[test]
fn a_stream_gives_keys_under_one_policy_and_records_under_another() {
    let (site, kinesis) = (site(), Kinesis::start());
    kinesis.create(STREAM, 1);
    kinesis.put(STREAM, "the-record", "data");
    for (policy, work, sign) in [
        ("kinesis-shards", "-- sh -c 'echo $LEASEHOLD_SHARD; exec sleep 600'", "shardId-"),
        ("kinesis-reader", "--records -- cat", "the-record"),
    ] {
        let worker = Identity::new(&site, &["worker", policy]).with_kinesis(&kinesis);
        let run = worker.start(&format!("run --kinesis-stream {} {work}", arn(STREAM)));
        wait_until(sign, || run.stdout().contains(sign));
        stop(run);
        worker.assert_an_exact_fit();
    }
}

#[test]
fn fan_out_needs_one_more_policy() {
    let (site, kinesis) = (site(), Kinesis::start());
    kinesis.create(STREAM, 1);
    let run = format!("run --kinesis-stream {} --records --kinesis-fan-out -- cat", arn(STREAM));
    let poller = Identity::new(&site, &["worker", "kinesis-reader"]).with_kinesis(&kinesis);
    poller.assert_denied(&run, "DescribeStreamConsumer");

    let worker = Identity::new(&site, &["worker", "kinesis-reader", "kinesis-fan-out"])
        .with_kinesis(&kinesis);
    // The proxy that checks the calls cannot pass a stream of events on.
    kinesis.fail("SubscribeToShard", &["ResourceInUseException"; 1_000]);
    let running = worker.start(&run);
    worker.await_use("SubscribeToShard", "consumer/leasehold-billing:*");
    stop(running);
    worker.output(&format!("kinesis deregister --kinesis-stream {STREAM}"));
    worker.assert_nothing_was_denied();
}
