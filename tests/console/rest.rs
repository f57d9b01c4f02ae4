//! Listing and adding over REST, and its errors.

use serde_json::{Value, json};

use crate::support::http::Http;
use crate::support::journal::OBEDIENT;
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::Site;
use crate::support::wait::wait_until;

const LEASES: &str = "/api/v1/leases";

crate::processes::on_both_stores! {
    keys_are_added_once_and_listed_in_order_page_by_page,
}

fn keys_are_added_once_and_listed_in_order_page_by_page(site: Site) {
    let (_server, api) = site.serve();
    let keys: Vec<_> = (0..25).map(|number| format!("a&b=東京/{number:02}")).collect();
    assert_eq!(api.post(LEASES, &json!({ "keys": keys[..10] })).json()["added"], 10);
    assert_eq!(api.post(LEASES, &json!({ "keys": keys })).json()["added"], 15);

    let (mut pages, mut cursor) = (Vec::new(), Some(String::new()));
    while let Some(from) = cursor {
        let route = format!("{LEASES}?limit=10&cursor={from}");
        pages.push(api.column(&route, "key"));
        cursor = api.get(&route).json()["next"].as_str().map(str::to_owned);
    }
    assert_eq!(pages, keys.chunks(10).collect::<Vec<_>>());
    assert_eq!(api.get(&format!("{LEASES}?limit=25")).json()["next"], Value::Null);
    assert_eq!(api.column(&format!("{LEASES}?limit=1"), "why"), ["no worker is running"]);
}

fn timeless(mut status: Value) -> Value {
    status.as_object_mut().unwrap().retain(|name, _| !name.ends_with("_at_ms"));
    status
}

#[test]
fn status_leases_and_workers_show_what_the_children_run() {
    let site = Site::sqlite();
    let mut command = site.worker("a", 2, OBEDIENT);
    command.envs([("LEASEHOLD_LISTEN", "127.0.0.1:0"), ("LEASEHOLD_LABEL", "zone=north")]);
    let worker = Process::start(&mut command);
    let api = Http::new(worker.printed_after("the dashboard is at"));
    assert_eq!(api.post(LEASES, &json!({ "keys": ["posted"] })).json()["added"], 1);

    wait_until("the API agrees with the children", || {
        let running = site.journal().await_even(3, &["a"]);
        api.column(LEASES, "token") == Vec::from_iter(running.values().map(|start| start.token))
            && api.column(LEASES, "owner") == ["a"; 3]
            && api.column(LEASES, "state") == ["held"; 3]
            && api.column("/api/v1/workers", "leases") == [3]
            && api.column("/api/v1/workers", "state") == ["live"]
            && timeless(api.get("/api/v1/status").json()) == timeless(site.status())
    });
    assert_eq!(api.column("/api/v1/workers", "labels"), [json!({ "zone": "north" })]);
    let status = api.get("/api/v1/status").json();
    assert_eq!(status["leader"], "a");
    assert_eq!(status["policy"]["name"], "count-based");
    assert_eq!(status["policy"]["digest"].as_str().unwrap().len(), 64);
}

#[test]
fn each_bad_request_gets_a_problem_document_and_adds_nothing() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();
    for (query, words) in [
        ("limit=0", "between 1 and 1000"),
        ("limit=1001", "between 1 and 1000"),
        ("limit=many", "between 1 and 1000"),
        ("limit=1&limit=2", "limit"),
        ("cursor=!", "an earlier page"),
    ] {
        api.get(&format!("{LEASES}?{query}")).assert_problem(400, words);
    }
    for (body, status, words) in [
        (json!({ "keys": ["good", ""] }), 400, "the key is empty"),
        (json!({ "keys": ["good", "k".repeat(1025)] }), 400, "shorten it to 1024"),
        (json!({ "keys": ["good", "a\nb"] }), 400, "control characters"),
        (json!({ "key": "good" }), 400, "unknown field `key`"),
        (json!({ "keys": vec!["good"; 10_001] }), 413, "send several"),
    ] {
        api.post(LEASES, &body).assert_problem(status, words);
    }
    api.send("POST", LEASES, &[], "{").assert_problem(400, "not the JSON expected");
    api.get("/api/v2/status").assert_problem(404, "/api/v1");
    let wrong_method = api.post("/api/v1/status", &json!({}));
    wrong_method.assert_problem(405, "method");
    assert_eq!(wrong_method.headers["allow"], "GET,HEAD");
    assert_eq!(api.get(LEASES).json()["items"], json!([]));
}

#[test]
fn while_the_store_is_away_the_server_is_healthy_but_not_ready() {
    let site = Site::dynamodb();
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    let mut command = site.leasehold("serve --listen 127.0.0.1:0");
    let server = Process::start(command.env("AWS_ENDPOINT_URL", proxy.url()));
    let api = Http::new(server.printed_after("Dashboard:"));
    assert_eq!(api.get("/readyz").status, 200);

    proxy.inject(|_| Some(Fault::Deny));
    wait_until("it is not ready", || api.get("/readyz").status == 503);
    assert_eq!(api.get("/healthz").status, 200);
    api.get("/api/v1/status").assert_problem(503, "DynamoDB denied");
    assert!(api.get("/").text.contains("DynamoDB denied"));

    proxy.heal();
    wait_until("it is ready again", || api.get("/readyz").status == 200);
}

#[test]
fn a_body_saved_with_a_byte_order_mark_and_crlf_reads_like_a_clean_one() {
    let site = Site::sqlite();
    let (_server, api) = site.serve();

    api.send("POST", LEASES, &[], "\u{feff}{\r\n  \"keys\": [\"café\"]\r\n}\r\n");

    assert_eq!(api.column(LEASES, "key"), ["café"]);
}
