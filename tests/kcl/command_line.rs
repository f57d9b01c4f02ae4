//! The binary, on a KCL table.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::rig::{Rig, until};
use crate::support::emulator::TABLE;
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::proxy::Fault;
use crate::support::site::Site;

/// `site` lends its folder and its dummy credentials.
pub fn leasehold(site: &Site, rig: &Rig, arguments: &str) -> Command {
    let mut command = site.leasehold(arguments);
    command.env_remove("LEASEHOLD_STORE").env("LEASEHOLD_KCL_TABLE", TABLE);
    command.env("AWS_ENDPOINT_URL", &rig.emulator.url);
    command
}

#[tokio::test]
async fn run_holds_the_leases_that_serve_and_status_show_and_frees_them_on_exit() {
    let (site, rig) = (Site::dynamodb(), Rig::new().await);
    rig.put_lease("good", json!({ "checkpoint": "41" })).await;
    rig.put_lease("bad", json!({ "checkpoint": "yesterday" })).await;
    let bad = rig.item(TABLE, "bad").await;
    let start = |arguments| Process::start(&mut leasehold(&site, &rig, arguments));
    let child = r#"echo "from $LEASEHOLD_CHECKPOINT"; "$0" checkpoint 42; exec sleep 600"#;
    let mut run = leasehold(&site, &rig, "run --name me --lease-duration 3s -- sh -c");
    let mut worker = Process::start(run.args([child, crate::support::site::LEASEHOLD]));
    assert_eq!(worker.printed_after("from "), "41");
    until("its checkpoint", async || rig.lease("good").await.checkpoint.to_string() == "42").await;

    let server = start("serve --listen 127.0.0.1:0");
    let http = Http::new(server.printed_after("Dashboard:"));
    until("its owner shows", async || {
        http.column("/api/v1/leases", "owner") == [Value::Null, "me".into()]
    })
    .await;
    let page = http.get("/").text;
    assert!(page.contains("read units every") && page.contains("no-edits no-orders no-settings"));
    assert_eq!(http.get("/api/v1/policy").json()["state"], "idle");
    assert!(http.get("/metrics").text.contains(r#"state="unreadable"} 1"#));
    let mut status = start("status --json");
    status.exit_code();
    let status: Value = serde_json::from_str(&status.stdout()).unwrap();
    assert_eq!((&status["app"], &status["leases"]["total"]), (&TABLE.into(), &2.into()));

    until("a second taker's pass", async || rig.lease("good").await.counter > 16).await;
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    assert_eq!(rig.holder("good").await, None);
    assert_eq!(rig.item(TABLE, "bad").await, bad);
    assert_eq!(worker.stderr().matches("a row is malformed").count(), 1);
    assert!(worker.stderr().contains("renew=975ms"));
}

#[tokio::test]
async fn mistakes_are_named() {
    let (site, rig) = (Site::dynamodb(), Rig::new().await);
    for (arguments, words) in [
        ("status --kcl-table flete", r#"table "flete" does not exist"#),
        ("serve --listen 127.0.0.1:0 --lead --kcl-table flete", r#"table "flete" does not exist"#),
        ("status --kcl-scan-interval 0s", "scan interval of 0s is out of range"),
        ("run --shards 3 -- true", "--shards does not apply"),
        ("lease add x", "no lease can be added"),
        ("worker drain w1 --yes", "add --store"),
    ] {
        let mut process = Process::start(&mut leasehold(&site, &rig, arguments));
        assert_ne!(process.exit_code(), Some(0), "{arguments}");
        assert!(process.stderr().contains(words), "{arguments} lacks {words:?}");
    }
}

#[tokio::test]
async fn a_leader_waits_for_its_table_but_not_for_a_denied_call() {
    let (site, rig) = (Site::dynamodb(), Rig::with_side_tables("3X").await);
    let start = || {
        let mut command = leasehold(&site, &rig, "serve --listen 127.0.0.1:0 --lead");
        Process::start(command.env("AWS_ENDPOINT_URL", rig.proxy.url()))
    };
    rig.proxy.inject(|_| Some(Fault::Deny));
    assert_eq!(start().exit_code(), Some(1));

    rig.proxy.inject(|_| Some(Fault::Throttle));
    let (mut stopped, patient) = (start(), start());
    stopped.printed_after("waiting for the store");
    stopped.signal(Signal::TERM);
    assert_eq!(stopped.exit_code(), Some(0));
    patient.printed_after("waiting for the store");
    rig.proxy.heal();
    patient.printed_after("Dashboard:");
}
