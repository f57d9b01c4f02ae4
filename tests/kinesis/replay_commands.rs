//! `leasehold lease replay`, and the same through REST.

use serde_json::{Value, json};

use super::children::one_shard;
use super::flow::{consumer, deliveries};
use super::rig::{LOW, STREAM, leasehold};
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::wait::wait_until;

#[test]
fn the_command_and_the_api_find_the_stream_by_the_leases_keys() {
    let (site, kinesis) = one_shard();
    kinesis.put(STREAM, LOW, "1");
    kinesis.split(STREAM, 0);
    kinesis.put(STREAM, LOW, "2");
    let _worker = consumer(&site, &kinesis, "w", "");
    let await_records = |wanted: &str| {
        wait_until(wanted, || {
            String::from_iter(deliveries(&site).into_iter().map(|it| it.data)) == wanted
        });
        wait_until("the parent's lease is gone", || site.status()["leases"]["total"] == 2);
    };
    let replay = |flags: &str| {
        let mut process =
            Process::start(&mut leasehold(&site, &kinesis, &format!("lease replay {flags}")));
        (process.exit_code().unwrap(), process.stdout() + &process.stderr())
    };
    await_records("12");

    for (flags, code, words) in [
        ("--to 10m", 2, "give a key, a filter"),
        ("--to 10m --search ''", 2, "is blank"),
        ("--to 10m --label stream=order", 3, "no lease matches"),
        ("--to 10m --all", 2, "add --yes"),
        ("--undo --all", 2, "leave out the filter"),
        ("--to 10m --label stream=orders --dry-run", 0, "its lease is added"),
    ] {
        let (found, output) = replay(flags);
        assert!(found == code && output.contains(words), "{flags}: {found}, {output}");
    }
    let (code, output) = replay("--to 10m --label stream=orders --yes --json");
    assert!(code == 0 && output.contains("\"continues\": false"), "{output}");
    await_records("1212");

    let server = Process::start(&mut leasehold(&site, &kinesis, "serve --listen 127.0.0.1:0"));
    let api = Http::new(server.printed_after("Dashboard:"));
    let post = |route: &str, body: Value| api.post(&format!("/api/v1/leases/{route}"), &body);
    post("replay", json!({ "filter": { "serach": "x" }, "to": "10m" }))
        .assert_problem(400, "serach");
    let plan = post("replay", json!({ "filter": {}, "to": "oldest" })).json();
    assert_eq!(plan["leases"].as_array().unwrap().len(), 3);
    await_records("121212");
    assert_eq!(
        post("replay/undo", json!({ "dry_run": true })).json()["leases"][0]["to"],
        plan["leases"][1]["from"]
    );
}
