//! Services that start while their store is unavailable.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;

use super::{assert_exits, await_server, free_address};
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::Site;
use crate::support::wait::wait_until;

const LOCK: &str = "permit --pool lock --size 1";
const WORK: &str = "echo >>ran; exec sleep 600";
/// What is logged once an attempt has failed.
const WAITING: &str = "waiting for the store error=";

/// A store that drops every connection, until it is healed.
fn away() -> (Site, Proxy) {
    let site = Site::dynamodb();
    site.output("lease add orders");
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    proxy.inject(|_| Some(Fault::DropReply));
    (site, proxy)
}

fn start(site: &Site, proxy: &Proxy, arguments: &str) -> Process {
    Process::start(site.leasehold(arguments).env("AWS_ENDPOINT_URL", proxy.url()))
}

#[test]
fn wrappers_outwait_a_locked_file() {
    let site = Site::sqlite();
    site.output("lease add orders");
    let lock = site.lock_sqlite();
    let wrappers = ["run", LOCK].map(|it| Process::start(&mut site.script(it, WORK)));
    // The second time is the command's own, after a whole attempt has failed.
    wait_until("both say that they wait", || {
        wrappers[0].stderr().contains(WAITING) && wrappers[1].stderr().matches(WAITING).count() > 1
    });
    drop(lock);
    site.await_lines("ran", 2);
}

#[test]
fn services_are_alive_and_not_ready_until_the_store_is_back() {
    let ((site, proxy), addresses) = (away(), [(); 3].map(|()| free_address()));
    let services = [
        format!("serve --listen {}", addresses[0]),
        format!("run --listen {} -- sh -c '{WORK}'", addresses[1]),
        format!("run --listen {} --kcl-table leases-of-kcl -- true", addresses[2]),
    ];
    let services = services.map(|arguments| start(&site, &proxy, &arguments));
    let consoles = addresses.map(await_server);
    for (service, http) in services.iter().zip(&consoles) {
        service.printed_after(WAITING);
        assert_eq!(http.get("/healthz").status, 200);
        http.get("/readyz").assert_problem(503, "waiting for its store");
    }
    proxy.heal();
    wait_until("all are ready", || consoles.iter().all(|it| it.get("/readyz").status == 200));
    site.await_lines("ran", 1);
}

#[test]
fn a_sidecar_is_alive_and_its_client_attaches_once_the_store_is_back() {
    let ((site, proxy), address) = (away(), free_address());
    let sidecar = start(&site, &proxy, &format!("sidecar --listen {address}"));
    let http = await_server(address);
    let attach = std::thread::scope(|scope| {
        let attach = scope.spawn(|| http.post("/v1/clients", &json!({})));
        sidecar.printed_after(WAITING);
        assert_eq!(http.get("/healthz").status, 200);
        proxy.heal();
        attach.join().unwrap()
    });
    assert_eq!(attach.status, 201, "{}", attach.text);
}

#[test]
fn a_signal_ends_the_wait_cleanly() {
    let (site, proxy) = away();
    let services = [
        ("run -- true", 0),
        ("run --kcl-table leases-of-kcl -- true", 0),
        ("serve --listen 127.0.0.1:0", 0),
        ("sidecar --listen 127.0.0.1:0", 0),
        ("permit --pool lock --size 1 -- true", 128 + Signal::TERM.as_raw()),
    ];
    for (mut service, code) in services.map(|(it, code)| (start(&site, &proxy, it), code)) {
        service.printed_after(WAITING);
        service.signal(Signal::TERM);
        assert_eq!(service.exit_code(), Some(code));
        assert!(!service.stderr().contains("error: "), "{}", service.stderr());
    }
}

#[test]
fn permit_waits_for_the_store_only_within_its_timeout() {
    let (site, proxy) = away();
    for seconds in [0, 2] {
        let mut permit = site.script(&format!("{LOCK} --timeout {seconds}s"), WORK);
        let started = Instant::now();
        assert_exits(permit.env("AWS_ENDPOINT_URL", proxy.url()), 5, "the store is unavailable");
        assert!(started.elapsed() >= Duration::from_secs(seconds));
    }
}
