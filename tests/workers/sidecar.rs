//! The sidecar's API, as a client in any language sees it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::assert_exits;
use super::open_files::with_file_limit;
use crate::support::http::{Http, Reply, more_than_sockets_buffer};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

/// Long enough that a test's other steps, between two polls, do not pass for a client's silence.
const PATIENT: &str = "--lease-duration 6s";

pub(super) fn start_sidecar(site: &Site, flags: &str) -> (Process, Http) {
    let sidecar =
        Process::start(&mut site.leasehold(&format!("sidecar --listen localhost:0 {flags}")));
    let http = Http::new(sidecar.printed_after("Sidecar:"));
    (sidecar, http)
}

struct Client<'a> {
    http: &'a Http,
    path: String,
    cursor: Value,
}

impl<'a> Client<'a> {
    fn attach(http: &'a Http, settings: Value) -> Self {
        let reply = http.post("/v1/clients", &settings);
        assert_eq!(reply.status, 201, "{}", reply.text);
        let attached: Value = serde_json::from_str(&reply.text).unwrap();
        let path = format!("/v1/clients/{}", attached["client"].as_str().unwrap());
        Self { http, path, cursor: json!(0) }
    }

    fn poll(&self) -> Reply {
        self.http.post(&format!("{}/poll", self.path), &json!({ "cursor": self.cursor }))
    }

    fn next_events(&mut self) -> Vec<Value> {
        let answer = self.poll().json();
        self.cursor = answer["cursor"].clone();
        answer["events"].as_array().unwrap().clone()
    }

    #[track_caller]
    fn await_event(&mut self, kind: &str) -> Value {
        let events = wait_for(kind, || Some(self.next_events()).filter(|it| !it.is_empty()));
        assert_eq!(events[0]["type"], kind, "{events:?}");
        events[0].clone()
    }

    fn tell(&self, grant: &Value, action: &str, body: &str) -> Reply {
        let holding = grant["holding"].as_str().unwrap();
        self.http.send("POST", &format!("/v1/holdings/{holding}/{action}"), &[], body)
    }
}

#[test]
fn a_client_that_detaches_stops_and_its_successor_resumes_from_its_checkpoint() {
    let site = Site::sqlite();
    site.output("lease add orders --label tier=gold");
    let (_sidecar, http) = start_sidecar(&site, PATIENT);
    let mut first = Client::attach(&http, json!({ "name": "first" }));
    let grant = first.await_event("granted");
    assert_eq!(
        [&grant["key"], &grant["labels"], &grant["checkpoint"]],
        [&json!("orders"), &json!({ "tier": "gold" }), &Value::Null]
    );

    assert_eq!(http.send("DELETE", &first.path, &[], "").status, 202);
    assert_eq!(first.await_event("stop-requested")["holding"], grant["holding"]);
    for (action, body) in
        [("load", "3"), ("backlog", "0"), ("checkpoint", "42"), ("release", ""), ("release", "")]
    {
        assert_eq!(first.tell(&grant, action, body).status, 204, "{action}");
    }
    wait_until("it has left", || first.poll().status == 409);
    first.tell(&grant, "checkpoint", "43").assert_problem(409, "has ended");

    let next = Client::attach(&http, json!({})).await_event("granted");
    assert_eq!(next["checkpoint"], "42");
    assert!(next["token"].as_u64() > grant["token"].as_u64());
}

#[test]
fn a_client_that_falls_silent_keeps_its_lease_for_the_stated_time_and_then_loses_it() {
    let site = Site::sqlite();
    let (_sidecar, http) = start_sidecar(&site, "--shards 1 --lease-duration 4s");
    let mut silent = Client::attach(&http, json!({}));
    let grant = silent.await_event("granted");
    let sent = std::time::Instant::now();
    let valid_for = silent.poll().json()["valid_for_ms"].as_u64().unwrap();
    assert!((1..4000).contains(&valid_for), "{valid_for}");
    // Even a request to leave does not shorten what was promised.
    http.send("DELETE", &silent.path, &[], "");

    Client::attach(&http, json!({})).await_event("granted");
    assert!(sent.elapsed().as_millis() > valid_for.into());
    silent.poll().assert_problem(409, "attach again");
    silent.tell(&grant, "checkpoint", "late").assert_problem(409, "has ended");
}

#[test]
fn a_client_that_polls_but_acknowledges_no_grant_is_detached_and_its_lease_moves() {
    let site = Site::sqlite();
    let (sidecar, http) = start_sidecar(&site, "--shards 1 --lease-duration 4s");
    let stuck = Client::attach(&http, json!({}));
    let refusal = wait_for("it is refused", || Some(stuck.poll()).filter(|it| it.status != 200));
    refusal.assert_problem(409, "did not acknowledge");
    Client::attach(&http, json!({})).await_event("granted");
    sidecar.printed_after("a client did not acknowledge a grant");
}

#[test]
fn a_client_waits_to_attach_while_the_store_is_locked_and_then_gets_its_lease() {
    let site = Site::sqlite();
    site.output("lease add orders");
    let (sidecar, http) = start_sidecar(&site, "--lease-duration 4s");
    let lock = site.lock_sqlite();
    std::thread::scope(|scope| {
        scope.spawn(|| Client::attach(&http, json!({})).await_event("granted"));
        sidecar.printed_after("waiting for the store error=");
        std::thread::sleep(std::time::Duration::from_secs(4));
        drop(lock);
    });
}

#[test]
fn a_key_that_is_removed_and_added_again_waits_out_the_time_that_its_last_client_was_given() {
    let site = Site::sqlite();
    site.output("lease add orders");
    let (_sidecar, http) = start_sidecar(&site, PATIENT);
    let mut first = Client::attach(&http, json!({}));
    let grant = first.await_event("granted");
    for command in ["lease remove orders --yes", "lease add orders"] {
        site.output(command);
        first.poll();
    }
    let sent = std::time::Instant::now();
    let valid_for = first.poll().json()["valid_for_ms"].as_u64().unwrap();
    // It might have frozen before it read this answer.
    first.tell(&grant, "checkpoint", "stale").assert_problem(409, "added again");
    http.send("DELETE", &first.path, &[], "");

    Client::attach(&http, json!({})).await_event("granted");
    assert!(sent.elapsed().as_millis() > valid_for.into());
}

#[test]
fn a_client_that_does_not_stop_loses_the_lease_at_the_handoff_timeout() {
    let site = Site::sqlite();
    let (mut sidecar, http) =
        start_sidecar(&site, &format!("--shards 1 --handoff-timeout 3s {PATIENT}"));
    let mut client = Client::attach(&http, json!({}));
    let grant = client.await_event("granted");
    client.tell(&grant, "give-back", "");
    assert!(client.await_event("stop-requested")["within_ms"].as_u64() < Some(3000));
    assert!(client.await_event("lost")["reason"].as_str().unwrap().contains("handoff timeout"));
    client.tell(&grant, "checkpoint", "late").assert_problem(409, "has ended");
    sidecar.signal(Signal::TERM);
    assert_eq!(sidecar.exit_code(), Some(0));
}

#[test]
fn a_sidecar_that_is_asked_to_stop_waits_for_its_clients_and_takes_no_more() {
    let site = Site::sqlite();
    let (mut sidecar, http) = start_sidecar(&site, &format!("--shards 1 {PATIENT}"));
    let mut client = Client::attach(&http, json!({}));
    let grant = client.await_event("granted");
    sidecar.signal(Signal::TERM);
    client.await_event("stop-requested");
    http.post("/v1/clients", &json!({})).assert_problem(503, "shutting down");
    assert_eq!(client.tell(&grant, "finish", "").status, 204);
    client.tell(&grant, "release", "");
    assert_eq!(sidecar.exit_code(), Some(0));
    site.await_lease("shard-0", "is finished", |lease| lease["state"] == "finished");
}

#[test]
fn a_lease_that_is_released_with_an_error_says_so_and_is_granted_again() {
    let site = Site::sqlite();
    let (sidecar, http) = start_sidecar(&site, &format!("--shards 1 {PATIENT}"));
    let mut client = Client::attach(&http, json!({}));
    let grant = client.await_event("granted");
    client.tell(&grant, "release", "the disk is full\n");
    assert!(client.await_event("granted")["token"].as_u64() > grant["token"].as_u64());
    assert!(sidecar.printed_after("a handler failed").contains("the disk is full"));
}

#[test]
fn a_release_after_the_time_has_passed_does_not_give_the_lease_back() {
    let site = Site::sqlite();
    let flags = "--shards 1 --lease-duration 30s --handoff-timeout 2s";
    let (_sidecar, http) = start_sidecar(&site, flags);
    let mut client = Client::attach(&http, json!({}));
    let grant = client.await_event("granted");
    let valid_for = client.poll().json()["valid_for_ms"].as_u64().unwrap();
    std::thread::sleep(std::time::Duration::from_millis(valid_for));

    client.tell(&grant, "release", "");

    wait_until("it is granted again", || {
        let explanation = site.output("lease explain shard-0");
        assert!(!explanation.contains("gave it back"), "{explanation}");
        client.next_events().iter().any(|event| event["type"] == "granted")
    });
}

#[test]
fn web_pages_foreign_hosts_and_strangers_are_refused() {
    let site = Site::sqlite();
    std::fs::write(site.path("token"), "open sesame, please\r\n").unwrap();
    let (_sidecar, http) = start_sidecar(&site, "--token-file token");
    let attach = |header| {
        http.send(
            "POST",
            "/v1/clients",
            &[("authorization", "Bearer open sesame, please"), header],
            "",
        )
    };
    attach(("origin", "https://example.com")).assert_problem(403, "web page");
    attach(("origin", &http.url)).assert_problem(403, "web page");
    attach(("sec-fetch-site", "cross-site")).assert_problem(403, "web page");
    attach(("host", "example.com")).assert_problem(403, "localhost");
    assert_eq!(attach(("host", "localhost:7070")).status, 201);
    for headers in [&[][..], &[("authorization", "Bearer open sesame, pleasE")]] {
        http.send("POST", "/v1/clients", headers, "").assert_problem(401, "needs its token");
    }
    assert_exits(&mut site.leasehold("sidecar --listen 0.0.0.0:0"), 2, "listen on 127.0.0.1");
    for (token, cause) in
        [("", "LEASEHOLD_SIDECAR_TOKEN is set but empty"), ("short", "16 to 1,024")]
    {
        assert_exits(site.leasehold("sidecar").env("LEASEHOLD_SIDECAR_TOKEN", token), 2, cause);
    }
}

#[test]
fn bad_requests_are_refused_with_their_cause() {
    let site = Site::sqlite();
    assert_exits(&mut site.leasehold("sidecar --handoff-timeout 5ms"), 2, "at least 200ms");
    let (_sidecar, http) = start_sidecar(&site, "--lease-duration 1m --stop-margin 1s");
    let send = |route: &str, body: &str| http.send("POST", route, &[], body);
    send("/v1/clients", "{").assert_problem(400, "JSON");
    send("/v1/clients", r#"{"nmae": "a"}"#).assert_problem(400, "unknown field `nmae`");
    send("/v1/clients", r#"{"max_leases": 0}"#).assert_problem(400, "a cap of 0");
    send("/v1/clients", &" ".repeat(65 * 1024)).assert_problem(413, "limit");
    send("/v1/clients", &more_than_sockets_buffer()).assert_problem(413, "limit");
    send("/v1/nothing", &more_than_sockets_buffer()).assert_problem(404, "no such route");
    send("/v1/nothing", "").assert_problem(404, "no such route");
    send("/v1/clients/nobody/poll", r#"{"cursor": 0}"#).assert_problem(409, "attach again");
    let poll = format!("{}/poll", Client::attach(&http, json!({})).path);
    send(&poll, "").assert_problem(400, "missing field `cursor`");
    send(&poll, r#"{"cursor": 99}"#).assert_problem(400, "no answer had that cursor");
    assert_eq!(http.get("/healthz").status, 200);
}

#[test]
fn clients_that_are_given_no_name_do_not_share_one() {
    let site = Site::sqlite();
    let (_sidecar, http) = start_sidecar(&site, PATIENT);
    let attach = || serde_json::from_str::<Value>(&http.post("/v1/clients", &json!({})).text);
    assert_ne!(attach().unwrap()["name"], attach().unwrap()["name"]);
}

#[test]
fn the_thirty_third_client_is_refused() {
    let site = Site::sqlite();
    let (_sidecar, http) =
        start_sidecar(&site, "--lease-duration 5m --stop-margin 5s --handoff-timeout 5m");
    (0..32).for_each(|_| drop(Client::attach(&http, json!({}))));
    http.post("/v1/clients", &json!({})).assert_problem(503, "32 clients");
}

#[test]
fn a_client_that_prepares_is_told_of_each_warm_up_its_cancellation_and_its_grant() {
    let site = Site::sqlite();
    site.output("lease add orders --label tier=gold");
    let _giver = Process::start(&mut site.leasehold("run --name giver -- sleep 600"));
    site.await_lease("orders", "is held", |it| it["state"] == "held");
    let (_sidecar, http) = start_sidecar(&site, PATIENT);
    http.post("/v1/clients", &json!({ "address": "8080" })).assert_problem(400, "no host");
    let mut client =
        Client::attach(&http, json!({ "name": "client", "prepare": true, "address": "client:80" }));
    let path = client.path.clone();
    let finish = |event: &Value, error| {
        let route = format!("{path}/warm-ups/{}", event["warm_up"].as_str().unwrap());
        http.send("POST", &route, &[], error).assert_done();
    };

    site.output("lease pin orders client --yes");
    let first = client.await_event("prepare");
    assert_eq!(
        [&first["key"], &first["labels"]["tier"], &first["token"]],
        [&json!("orders"), &json!("gold"), &Value::Null]
    );
    site.output("lease pin orders giver --yes");
    let cancelled = wait_for("it is cancelled", || {
        client.next_events().into_iter().find(|it| it["type"] == "prepare-cancelled")
    });
    assert_eq!(cancelled["warm_up"], first["warm_up"]);
    finish(&first, "too late");
    site.await_lease("orders", "stays", |it| it["state"] == "held");
    client.next_events();
    client.next_events();

    site.output("lease pin orders client --yes");
    let second = client.await_event("prepare");
    finish(&second, "");
    assert_eq!(client.await_event("granted")["warm_up"], second["warm_up"]);
    assert_eq!(
        http.get("/v1/route?key=orders&wait_seconds=60").json()["address"],
        "http://client:80"
    );
}

#[test]
fn a_client_hears_of_new_labels_until_it_acknowledges_them() {
    let site = Site::sqlite();
    site.output("lease add orders --label tier=gold");
    let (_sidecar, http) = start_sidecar(&site, PATIENT);
    let mut client = Client::attach(&http, json!({}));
    let holding = client.await_event("granted")["holding"].clone();
    for tier in ["free", "gold"] {
        site.output(&format!("lease label orders tier={tier}"));
        let expected =
            json!([{ "type": "labels", "holding": holding, "labels": { "tier": tier } }]);
        wait_until("it is told", || client.poll().json()["events"] == expected);
        assert_eq!(json!(client.next_events()), expected);
        assert_eq!(client.next_events(), [(); 0].map(|()| Value::Null));
    }
}

/// It has room for 150 connections, and 50 requests for holdings.
fn start_small_sidecar(site: &Site) -> (Process, Http) {
    let command = site.leasehold("sidecar --listen localhost:0 --shards 1");
    let sidecar = Process::start(&mut with_file_limit(site, 300, &command));
    let http = Http::new(sidecar.printed_after("Sidecar:"));
    (sidecar, http)
}

fn connect(http: &Http) -> TcpStream {
    TcpStream::connect(http.url.trim_start_matches("http://")).unwrap()
}

#[test]
fn idle_connections_cost_a_client_no_lease() {
    let site = Site::sqlite().with_default_timing();
    let (_sidecar, http) = start_small_sidecar(&site);
    let mut client = Client::attach(&http, json!({}));
    let grant = client.await_event("granted");
    let _idle = Vec::from_iter((0..520).map(|_| connect(&http)));

    assert_eq!(client.next_events().len(), 0);
    client.tell(&grant, "checkpoint", "1").assert_done();
}

#[test]
fn a_poll_does_not_wait_behind_requests_that_are_in_progress() {
    let site = Site::sqlite().with_default_timing();
    let (_sidecar, http) = start_small_sidecar(&site);
    let mut client = Client::attach(&http, json!({}));
    let holding = client.await_event("granted")["holding"].as_str().unwrap().to_owned();
    // Each waits for a store that is locked.
    let lock = site.lock_sqlite();
    let request = format!(
        "POST /v1/holdings/{holding}/checkpoint HTTP/1.1\r\nhost: localhost\r\ncontent-length: 1\r\n\r\n1"
    );
    let mut sent = Vec::from_iter((0..200).map(|_| {
        let mut connection = connect(&http);
        connection.write_all(request.as_bytes()).unwrap();
        connection
    }));

    assert_eq!(client.next_events().len(), 0);
    drop(lock);
    let mut answer = String::new();
    sent[199].read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 503") && answer.contains("send it again"), "{answer}");
}

#[test]
fn a_sidecar_for_a_parent_prints_its_address_and_ends_with_its_input() {
    let site = Site::sqlite();
    let (input, parent) = std::io::pipe().unwrap();
    let mut command = site.leasehold("sidecar --listen 127.0.0.1:0 --for-parent");
    let mut sidecar = Process::start_with(&mut command, |it| _ = it.stdin(Stdio::from(input)));
    let http = Http::new(format!("http://{}", sidecar.printed_after("http://")));
    assert_eq!(http.get("/healthz").status, 200);
    drop(parent);
    assert_eq!(sidecar.exit_code(), Some(0));
    assert_eq!(sidecar.stdout(), format!("{}\n", http.url));
}
