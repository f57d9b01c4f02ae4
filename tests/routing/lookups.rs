//! The directory through REST and the sidecar, and addresses and warm-ups under `run`.

use std::fs;
use std::net::TcpStream;

use axum::Router;
use serde_json::{Value, json};

use super::{RawConnection, Rig};
use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::{wait_for, wait_until};

const TOKEN: &str = "a-secret-of-some-length";

fn route_of(http: &Http, path: &str) -> Value {
    let mut route =
        http.send("GET", path, &[("authorization", &format!("Bearer {TOKEN}"))], "").json();
    assert!(route.as_object_mut().unwrap().remove("age_ms").unwrap().is_u64());
    route
}

#[test]
fn rest_and_the_sidecar_look_up_wait_and_stream_changes() {
    for (command, marker, base) in
        [("serve", "Dashboard:", "/api/v1"), ("sidecar", "Sidecar:", "/v1")]
    {
        let rig = Rig::new();
        rig.site.output("shards set 16");
        let mut command = rig.site.leasehold(&format!("{command} --listen 127.0.0.1:0"));
        let server = Process::start(
            command.envs([("LEASEHOLD_SIDECAR_TOKEN", TOKEN), ("LEASEHOLD_VIEWER_TOKEN", TOKEN)]),
        );
        let http = Http::new(server.printed_after(marker));
        let look_up = |query: &str| route_of(&http, &format!("{base}/route?{query}"));
        assert_eq!(http.get(&format!("{base}/route?key=room")).status, 401);
        assert_eq!(look_up("key=room&wait_seconds=0"), json!({ "key": "room", "state": "unheld" }));
        assert_eq!(look_up("key=abc")["state"], "unknown");
        assert_eq!(look_up("key=abc&shards=16")["key"], "shard-10");
        let mut stream =
            RawConnection::new(TcpStream::connect(http.url.trim_start_matches("http://")).unwrap());
        stream.write(&format!(
            "GET {base}/routes HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
        ));
        assert_eq!(stream.read_through("event: current").matches("event: route").count(), 17);

        let first = rig.worker_at("first:80", Default::default());
        let token = first.lease("room").unwrap().token();

        let held =
            json!({ "key": "room", "state": "held", "address": "http://first:80", "token": token });
        assert_eq!(look_up("key=room&wait_seconds=60"), held);
        stream.read_through(&format!(
            r#""key":"room","state":"held","address":"http://first:80","token":{token}"#
        ));
        drop(first);
        let _second = rig.worker_at("second:80", Default::default());
        assert_eq!(
            look_up(&format!("key=room&wait_seconds=60&after_token={token}"))["address"],
            "http://second:80"
        );
    }
}

#[test]
fn a_child_of_run_gives_its_address_by_one_command() {
    let rig = Rig::new();
    let (address, (_server, api)) =
        (rig.listen(Router::new().fallback(async || "hello")), rig.site.serve());
    assert_eq!(route_of(&api, "/api/v1/route?key=room")["state"], "unheld");
    let script =
        format!("{LEASEHOLD} address 0.0.0.0:80; {LEASEHOLD} address {address}; exec sleep 600");

    let worker = Process::start(rig.site.leasehold("run -- sh -c").arg(script));

    assert_eq!(rig.router("").http.get("/room").text, "hello");
    assert!(rig.site.output("lease explain room").contains(&format!("http://{address}\n")));
    worker.printed_after("callers need one to connect to");
    wait_until("the leader publishes it", || {
        route_of(&api, "/api/v1/route?key=room")["state"] == "held"
    });
}

fn await_text(site: &Site, file: &str) -> String {
    wait_for(file, || fs::read_to_string(site.path(file)).ok().filter(|it| it.ends_with('\n')))
}

/// A giver that checkpoints `early` at its start and `last` at its stop, and a receiver to which
/// the lease is asked to move.
fn moving_under_run(site: &Site, prepare: &str) -> [Process; 2] {
    site.output("lease add 'room; 1' --label tier=gold");
    let giver = format!(
        "trap '{LEASEHOLD} checkpoint last; exit' TERM; {LEASEHOLD} checkpoint early; echo > started; sleep 600 & wait"
    );
    let giver = Process::start(site.leasehold("run --name giver -- sh -c").arg(giver));
    await_text(site, "started");
    let mut receiver = site.leasehold("run --name receiver --prepare");
    let script = "echo $LEASEHOLD_CHECKPOINT > received; exec sleep 600";
    let receiver = Process::start(receiver.args([prepare, "--", "sh", "-c", script]));
    receiver.printed_after("joined the fleet");
    site.output("lease move 'room; 1' receiver");
    [giver, receiver]
}

#[test]
fn run_prepares_with_no_token_while_the_giver_works_and_then_starts_from_its_last_checkpoint() {
    let site = Site::sqlite();
    let prepare = r#"echo "$LEASEHOLD_KEY $LEASEHOLD_CHECKPOINT $LEASEHOLD_LABELS [$LEASEHOLD_TOKEN$LEASEHOLD_URL]" > preparing
        until [ -e ready ]; do sleep 0.05; done"#;

    let _workers = moving_under_run(&site, prepare);

    assert_eq!(await_text(&site, "preparing"), "room; 1 early {\"tier\":\"gold\"} []\n");
    assert!(
        site.output("lease show 'room; 1'").starts_with("Held by giver, while receiver warms up")
    );
    let map = site.serve().1.get("/").text;
    assert!(map.contains(", warming on receiver") && map.contains("warming up for 1"), "{map}");
    fs::write(site.path("ready"), "").unwrap();
    assert_eq!(await_text(&site, "received"), "last\n");
}

#[test]
fn a_prepare_command_that_fails_is_explained_and_one_that_is_cancelled_gets_sigterm() {
    let site = Site::sqlite();
    let workers = moving_under_run(&site, "exit 3");
    wait_until("the failure is shown", || {
        site.output("lease show 'room; 1'")
            .contains("failed on receiver: the command ended with exit status: 3")
    });
    drop(workers);

    let site = Site::sqlite();
    let _workers = moving_under_run(
        &site,
        "trap 'echo > stopped; exit' TERM; echo > preparing; sleep 600 & wait",
    );
    await_text(&site, "preparing");
    site.output("lease pin 'room; 1' giver --yes");
    await_text(&site, "stopped");
    assert!(!site.path("received").exists());
}
