//! What a worker is sent, and what the router answers by itself.

use std::net::TcpListener;

use axum::Router;
use axum::extract::Request;
use rustix::process::Signal;

use super::{ROUTE, Rig, RunningRouter};
use crate::support::http::more_than_sockets_buffer;
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::Site;
use crate::support::wait::wait_until;

/// Answers with the request's target and headers.
fn mirror() -> Router {
    Router::new().fallback(async |request: Request| {
        let headers = request
            .headers()
            .iter()
            .map(|(name, value)| format!("{name}: {}\n", value.to_str().unwrap()));
        format!("{}\n{}", request.uri(), String::from_iter(headers))
    })
}

#[test]
fn a_caller_can_neither_forge_leaseholds_headers_nor_choose_the_host() {
    let (rig, elsewhere) = (Rig::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (worker, router) = (rig.worker(mirror()), rig.router(""));
    let host = elsewhere.local_addr().unwrap();

    let request = format!(
        "GET http://{host}/room/a?b=c HTTP/1.1\r\nHost: {host}\r\nLeasehold-Key: other\r\n\
         LEASEHOLD-TOKEN: 1\r\nLeasehold_Key: other\r\nLeasehold-Operator: other\r\nX-Hop: other\r\n\
         Upgrade: h2c\r\nX-Forwarded-For: 10.0.0.1\r\nConnection: close, x-hop, leasehold-key\r\n\r\n"
    );
    let reply = router.send_raw(&request).read_to_end();

    let mut seen = Vec::from_iter(reply.split_once("\r\n\r\n").unwrap().1.lines());
    seen.sort_unstable();
    let token = format!("leasehold-token: {}", worker.lease("room").unwrap().token());
    let forwarded = "x-forwarded-for: 10.0.0.1, 127.0.0.1";
    assert_eq!(
        seen,
        ["/room/a?b=c", &format!("host: {host}"), "leasehold-key: room", &token, forwarded]
    );
    let tunnel = format!("CONNECT {host} HTTP/1.1\r\nHost: {host}\r\nX-Room: room\r\n\r\n");
    let by_header = RunningRouter::start(&rig.site, "--key header:x-room");
    assert!(by_header.send_raw(&tunnel).read_through("\r\n").contains("400"));
    elsewhere.set_nonblocking(true).unwrap();
    assert!(elsewhere.accept().is_err());
}

#[test]
fn a_request_that_has_passed_too_many_proxies_is_refused() {
    let rig = Rig::new();
    let (_worker, router) = (rig.worker(mirror()), rig.router(""));
    let status_after = |proxies| {
        let callers = vec!["10.0.0.1"; proxies].join(", ");
        router.http.send("GET", "/room", &[("x-forwarded-for", &callers)], "").status
    };
    assert_eq!([31, 32].map(status_after), [200, 503]);
}

#[test]
fn a_missing_unknown_paused_or_finished_key_gets_a_problem_that_says_so() {
    let rig = Rig::new();
    let (worker, router) = (rig.worker(mirror()), rig.router(""));
    router.http.get("/").assert_problem(400, "no key; put it in segment 0");
    router.http.get("/a%0Ab").assert_problem(400, "control characters");
    let unknown = router.http.send("POST", "/nowhere", &[], &more_than_sockets_buffer());
    unknown.assert_problem(404, r#"there is no lease "nowhere""#);
    assert_eq!(unknown.headers["leasehold-error"], "unknown-key");

    // Neither needs to wait until the directory has heard.
    rig.site.output("lease add 'é 1'");
    assert!(router.http.get("/%C3%A9%201").text.contains("leasehold-key: %C3%A9%201\n"));
    rig.runtime.block_on(worker.lease("é 1").unwrap().finish()).unwrap();
    router.http.get("/%C3%A9%201").assert_problem(410, "is finished");

    rig.site.output("lease pause room");
    wait_until("it stops", || worker.lease("room").is_none());
    router.http.get("/room").assert_problem(503, "is paused");
    rig.site.output("lease resume room");
    assert_eq!(router.http.get("/room").status, 200);
    assert_eq!(router.metric(r#"refused_total{reason="paused"}"#), Some(1.0));
    assert_eq!(router.metric("forwarded_total"), Some(2.0));
}

#[test]
fn a_key_that_the_map_does_not_have_yet_is_waited_for() {
    // With no leader, nothing tells the directory of the key.
    let rig = Rig::new();
    let router = rig.router("--max-wait 1s");
    rig.site.output("lease add late");

    router.http.get("/late").assert_problem(503, "no holder with an address was found");
}

#[test]
fn texts_are_hashed_to_the_stored_count_of_shards_and_another_count_is_refused() {
    let rig = Rig::new();
    let (worker, router) = (rig.worker(mirror()), rig.router("--shards 16"));
    router.http.get("/abc").assert_problem(503, "no count of shards yet");

    rig.site.output("shards set 16");
    wait_until("it is ready", || router.status.get("/readyz").status == 200);
    assert!(router.http.get("/abc").text.contains("leasehold-key: shard-10\n"));
    assert_eq!(rig.site.output("shards of abc"), "shard-10\n");
    let mut other = Process::start(
        &mut rig.site.leasehold("route --listen 127.0.0.1:0 --key path:0 --shards 8"),
    );
    assert_eq!(other.exit_code(), Some(4));
    assert!(other.stderr().contains("has 16 shards, and not 8"));

    let unasked = Process::start(&mut rig.site.leasehold("shards set 8")).exit_code();
    assert_eq!((unasked, rig.site.output("shards show").as_str()), (Some(2), "16\n"));
    let mut early = Process::start(&mut rig.site.leasehold("shards set 8 --yes"));
    assert_eq!((early.exit_code(), rig.site.output("shards show").as_str()), (Some(4), "16\n"));
    assert!(early.stderr().contains("stop every worker first"));

    rig.runtime.block_on(worker.shutdown());
    assert!(rig.site.output("shards set 8 --yes").contains("from shard-8 up get no more texts"));
    wait_until("it is not ready", || router.status.get("/readyz").status == 503);
    router.http.get("/abc").assert_problem(503, "has 8 shards, and not 16");
}

#[test]
fn it_goes_on_by_its_last_map_while_its_store_is_away() {
    let rig = Rig::on(Site::dynamodb());
    let (_worker, proxy) =
        (rig.worker(mirror()), Proxy::before(rig.site.emulator.as_ref().unwrap()));
    let mut command = rig.site.leasehold(&format!("{ROUTE} --key path:0"));
    let router = RunningRouter::of(command.env("AWS_ENDPOINT_URL", proxy.url()));
    assert_eq!(router.http.get("/room").status, 200);

    proxy.fail(&["GetItem", "BatchGetItem", "Query"], Fault::Throttle);
    router.process.printed_after("keeps its last map");

    assert_eq!([router.http.get("/room").status, router.status.get("/readyz").status], [200; 2]);
    router.http.get("/new").assert_problem(503, "the store cannot be read");
    assert!(router.metric("directory_age_seconds") > Some(1.0));
    assert_eq!(proxy.seen("UpdateItem"), [] as [serde_json::Value; 0]);
}

#[test]
fn a_signal_lets_the_open_requests_end_and_refuses_new_connections() {
    let rig = Rig::new();
    let mut router = rig.router("");
    let held = router.send_raw("GET /room HTTP/1.1\r\nHost: a\r\n\r\n");
    let _idle = router.send_raw("");
    router.await_held(1);

    router.process.signal(Signal::TERM);

    wait_until("it stops listening", || std::net::TcpStream::connect(router.address()).is_err());
    router.status.get("/readyz").assert_problem(503, "stopping");
    assert_eq!(router.status.get("/healthz").status, 200);
    let _worker = rig.worker(mirror());
    assert!(held.read_to_end().starts_with("HTTP/1.1 200"));
    assert_eq!(router.process.exit_code(), Some(0));
    assert!(!router.process.stderr().contains("still open"));
}

#[test]
fn it_creates_no_store_and_names_the_flag_of_a_port_that_is_taken() {
    let (site, taken) = (Site::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    let on_taken_port = format!("--status-listen {}", taken.local_addr().unwrap());
    for (flags, cause) in [("", "no such file"), (&on_taken_port, "another with --status-listen")] {
        let command = format!("route --listen 127.0.0.1:0 --key path:0 {flags}");
        let mut router = Process::start(&mut site.leasehold(&command));
        assert_ne!(router.exit_code(), Some(0));
        assert!(router.stderr().contains(cause), "{}", router.stderr());
    }
}
