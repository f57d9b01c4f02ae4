//! Repairing a running fleet over REST.

use serde_json::{Value, json};

use super::{AWKWARD_KEY, about, start_fleet};
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

crate::processes::on_both_stores! {
    any_key_can_be_steered_and_the_history_says_who_changed_what,
}

#[track_caller]
fn await_field(api: &Http, key: &str, field: &str, value: impl Into<Value>) {
    let value = value.into();
    wait_until(&format!("its {field} is {value}"), || {
        api.get(&about("lease", key)).json()[field] == value
    });
}

fn any_key_can_be_steered_and_the_history_says_who_changed_what(site: Site) {
    let (server, api) = site.serve();
    let _workers = ["a", "b"].map(|name| {
        Process::start(&mut site.leasehold(&format!("run --name {name} -- sleep 600")))
    });
    wait_until("both have joined", || api.column("/api/v1/workers", "state") == ["live"; 2]);
    let key = AWKWARD_KEY;
    let order = |route, body: Value| {
        api.send(
            "POST",
            &about(route, key),
            &[("leasehold-operator", "on call")],
            &body.to_string(),
        )
    };
    api.post("/api/v1/leases", &json!({ "keys": [key], "labels": { "tier": "tin" } })).json();

    order("lease/pin", json!({ "worker": "a" })).json();
    await_field(&api, key, "owner", "a");
    order("lease/move", json!({ "worker": "b" })).assert_problem(409, "pinned to a");
    order("lease/unpin", json!({})).json();
    wait_until("it may be moved", || order("lease/move", json!({ "worker": "b" })).status == 200);
    await_field(&api, key, "owner", "b");

    order("lease/rewind", json!({ "checkpoint": "7" })).assert_problem(409, "pause it");
    order("lease/pause", json!({})).json();
    order("lease/rewind", json!({})).assert_problem(400, "checkpoint");
    order("lease/rewind", json!({ "checkpoint": "7" })).json();
    assert_eq!(order("lease/rewind", json!({ "checkpoint": "3" })).json()["checkpoint"], "3");
    assert_eq!(
        api.get(&about("lease/explain", key)).json()["summary"],
        "Not running: it is paused."
    );
    let labelled = order("lease/label", json!({ "labels": { "tier": null, "team": "red" } }));
    assert_eq!(labelled.json()["labels"], json!({ "team": "red" }));
    order("lease/resume", json!({})).json();
    await_field(&api, key, "state", "held");
    api.send("DELETE", &about("lease", key), &[], "").assert_done();
    api.get(&about("lease", key)).assert_problem(404, "there is no lease");

    drop(server);
    let history = site.serve().1.get(&about("history", key)).json();
    let events = history["items"].as_array().unwrap();
    let newest = |kind: &str| events.iter().find(|event| event["kind"] == kind).unwrap();
    assert_eq!(newest("rewound")["by"], "on call over HTTP from 127.0.0.1");
    assert_eq!(newest("rewound")["items"], json!([{ "subject": key, "old": "7", "new": "3" }]));
    assert_eq!(newest("removed")["items"][0]["old"], "3");
    assert_eq!(newest("unpinned")["items"][0]["old"], "a");
}

#[test]
fn a_drain_can_be_waited_for_and_stays_visible_until_it_is_cleared() {
    let site = Site::sqlite();
    let [_a, b] = start_fleet(&site, ["a", "b"], 4);
    let (_server, api) = site.serve();
    let drain = |name, seconds: u32| {
        api.post(&format!("/api/v1/worker/drain?name={name}"), &json!({ "wait_seconds": seconds }))
    };

    drain("b", 301).assert_problem(400, "300 s at most");
    assert_eq!(drain("b", 60).json()["leases_left"], 0);
    site.journal().await_even(4, &["a"]);
    drain("a", 1).assert_problem(409, "still has 4");
    api.post("/api/v1/worker/undrain?name=a", &json!({})).assert_done();

    drop(b);
    let drains = wait_for("b is gone", || {
        Some(api.get("/api/v1/status").json()["drains"].take())
            .filter(|it| it[0]["running"] == false)
    });
    assert_eq!((drains.as_array().unwrap().len(), &drains[0]["worker"]), (1, &json!("b")));
    api.post("/api/v1/worker/undrain?name=b", &json!({})).assert_done();
    assert_eq!(api.get("/api/v1/status").json()["drains"], json!([]));
}

#[test]
fn a_sync_removes_no_more_than_it_was_allowed_to() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    let (sync, keys) = (|body| api.post("/api/v1/leases/sync", &body), ["kept", "new"]);
    api.post("/api/v1/leases", &json!({ "keys": ["kept", "old", "older"] })).json();

    let plan = json!({ "add": ["new"], "remove": ["old", "older"], "keep": 1 });
    assert_eq!(sync(json!({ "keys": keys, "dry_run": true })).json(), plan);
    sync(json!({ "keys": keys, "max_removals": 1 })).assert_problem(409, "would remove 2");
    assert_eq!(api.column("/api/v1/leases", "key"), ["kept", "old", "older"]);
    assert_eq!(sync(json!({ "keys": keys, "max_removals": 2 })).json(), plan);
    assert_eq!(api.column("/api/v1/leases", "key"), keys);
}
