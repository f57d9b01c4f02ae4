//! Sorting leases by backlog, and changing all that a filter matches.

use serde_json::{Value, json};

use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

fn keys(site: &Site, flags: &str) -> String {
    let leases: Vec<Value> =
        serde_json::from_str(&site.output(&format!("lease list --json {flags}"))).unwrap();
    String::from_iter(leases.iter().map(|lease| lease["key"].as_str().unwrap()))
}

fn labelled_keys() -> Site {
    let site = Site::sqlite();
    site.output("lease add a b --label stream=orders");
    site.output("lease add c --label stream=orders-dlq");
    site
}

#[test]
fn a_backlog_is_read_back_and_sorted_by_across_pages() {
    let site = labelled_keys();
    site.output("lease add d");
    let script = format!(
        "case $LEASEHOLD_KEY in a) n=5;; b) n=987654;; c) n=70;; *) exec sleep 600;; esac; {LEASEHOLD} backlog $n; exec sleep 600"
    );
    let _worker = Process::start(site.leasehold("run -- sh -c").arg(script));
    wait_until("all are reported", || site.status()["backlog"]["total"] == 987_729);

    assert_eq!(keys(&site, "--sort Backlog"), "bcad");
    assert!(site.output("lease explain b").contains("987654"));
    let (_server, api) = site.serve();
    let first = api.get("/api/v1/leases?sort=backlog&limit=2").json();
    assert_eq!(
        (&first["items"][0]["backlog"], &first["items"][0]["behind_ms"]),
        (&json!(987_654), &Value::Null)
    );
    let rest = format!("/api/v1/leases?sort=backlog&cursor={}", first["next"].as_str().unwrap());
    assert_eq!(api.column(&rest, "key"), ["a", "d"]);
    let page = api.get("/leases?sort=backlog").text;
    assert!(page.find("987,654").unwrap() < page.find("data-id=\"a\"").unwrap());
}

#[test]
fn the_commands_change_what_a_filter_matches_and_never_all_by_mistake() {
    let site = labelled_keys();
    for (command, words) in [
        ("pause", "no lease is named"),
        ("pause a --all", "not both"),
        ("pause --search ' ' --yes", "is blank"),
        ("pause --label stream=orders", "a\nb\nPause 2 leases?"),
        ("label --all --yes", "no label is named"),
        ("label --all --yes a", "is not a label"),
        ("replay --all --to 10m --yes", "not a Kinesis shard"),
    ] {
        let mut process = Process::start(&mut site.leasehold(&format!("lease {command}")));
        assert_eq!(process.exit_code(), Some(2), "{command}");
        assert!(process.stderr().contains(words), "{command}: {}", process.stderr());
    }
    assert_eq!(keys(&site, "--state paused"), "");

    assert_eq!(
        site.output("lease pause --label stream=orders --yes").trim(),
        "Changed 2 of the 2 that matched."
    );
    site.output("lease label --state paused tier=gold --remove stream --yes");
    assert_eq!([keys(&site, "--label tier=gold"), keys(&site, "--search stream")], ["ab", "c"]);
    assert_eq!(site.output("lease resume --all --yes").trim(), "Changed 2 of the 3 that matched.");
    assert_eq!(keys(&site, "--state paused"), "");
}

#[test]
fn the_api_changes_what_a_filter_matches_and_needs_that_filter() {
    let site = labelled_keys();
    let (_server, api) = site.serve();
    let post = |route: &str, body: Value| api.post(&format!("/api/v1/leases/{route}"), &body);
    post("pause", json!({})).assert_problem(400, "filter");
    post("pause", json!({ "filter": [] })).assert_problem(400, "filter");
    post("pause", json!({ "filter": { "lable": "stream=orders" } })).assert_problem(400, "lable");
    post("pause", json!({ "filter": { "label": "orders" } }))
        .assert_problem(400, "a name and a value");

    assert_eq!(
        post("pause", json!({ "filter": { "label": "stream=orders" } })).json()["changed"],
        2
    );
    post("label", json!({ "filter": { "state": "paused" }, "labels": { "tier": "gold" } })).json();
    assert_eq!(api.column("/api/v1/leases?label=tier%3Dgold", "state"), ["paused"; 2]);
    assert_eq!(post("resume", json!({ "filter": {} })).json()["changed"], 2);
}
