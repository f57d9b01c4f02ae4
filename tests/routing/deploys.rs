//! Replacing and killing workers under load.

#[path = "../../examples/rooms.rs"]
#[allow(dead_code, reason = "its `main` uses a store of its own")]
mod example;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use super::{Rig, RunningRouter};
use crate::postgres::Cluster;
use crate::support::http::{Http, Reply};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_until;

const ROOMS: usize = 9;
const CALLERS: usize = 6;
/// So that a loaded machine lapses no lease.
const PATIENT: &str = "--lease-duration 6s";

struct Answer {
    room: usize,
    sent: Instant,
    reply: Reply,
}

/// Callers that each ask for the rooms in turn, without pause.
struct Load {
    stop: Arc<AtomicBool>,
    answered: Arc<AtomicUsize>,
    callers: Vec<JoinHandle<Vec<Answer>>>,
}

impl Load {
    fn start(router: &RunningRouter, method: &'static str, prefix: &'static str) -> Self {
        let (stop, answered) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let caller = |first: usize| {
            let (http, stop, answered) =
                (Http::new(router.http.url.clone()), Arc::clone(&stop), Arc::clone(&answered));
            let ask = move |room| {
                let (sent, reply) =
                    (Instant::now(), http.send(method, &format!("/{prefix}/room-{room}"), &[], ""));
                answered.fetch_add(1, Ordering::SeqCst);
                std::thread::sleep(Duration::from_millis(10));
                Answer { room, sent, reply }
            };
            let rooms =
                (0..ROOMS).cycle().skip(first).take_while(move |_| !stop.load(Ordering::SeqCst));
            std::thread::spawn(move || rooms.map(ask).collect())
        };
        let callers = (0..CALLERS).map(caller).collect();
        let load = Self { stop, answered, callers };
        load.await_more();
        load
    }

    fn await_more(&self) {
        let wanted = self.answered.load(Ordering::SeqCst) + ROOMS * CALLERS * 2;
        wait_until("requests are answered", || self.answered.load(Ordering::SeqCst) >= wanted);
    }

    fn finish(mut self) -> Vec<Answer> {
        self.await_more();
        self.stop.store(true, Ordering::SeqCst);
        self.callers.drain(..).flat_map(|caller| caller.join().unwrap()).collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::SeqCst);
    }
}

/// Each answer has its room's count, so a request that was lost or carried out twice leaves a
/// repeat or a gap. Returns each room's total.
fn assert_counted_exactly(answers: &[Answer]) -> Vec<usize> {
    let mut counts = BTreeMap::<usize, Vec<usize>>::new();
    for Answer { room, reply, .. } in answers {
        assert_eq!(reply.status, 200, "{}", reply.text);
        counts
            .entry(*room)
            .or_default()
            .push(reply.text.split(' ').nth(3).unwrap().parse().unwrap());
    }
    for (room, seen) in &mut counts {
        seen.sort_unstable();
        assert!(seen.iter().copied().eq(1..=seen.len()), "room-{room} counted {seen:?}");
    }
    counts.values().map(Vec::len).collect()
}

fn add_rooms(site: &Site) {
    site.output(&format!(
        "lease add {}",
        Vec::from_iter((0..ROOMS).map(|it| format!("room-{it}"))).join(" ")
    ));
}

fn rooms(site: &Site) -> Vec<Value> {
    let leases: Value = serde_json::from_str(&site.output("lease list --json")).unwrap();
    leases.as_array().unwrap().iter().filter(|it| it["key"] != "room").cloned().collect()
}

fn stored_counts(site: &Site) -> Vec<usize> {
    rooms(site).iter().map(|it| it["checkpoint"].as_str().unwrap().parse().unwrap()).collect()
}

/// The demo's worker counts in memory, so its handoffs must wait for the requests in flight.
fn start_worker(site: &Site, name: &str) -> Process {
    let worker =
        Process::start(&mut site.leasehold(&format!("demo --join --name {name} {PATIENT}")));
    worker.printed_after("has joined");
    worker
}

fn stop(mut worker: Process) {
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
}

fn replace_every_worker(site: &Site, router: &RunningRouter) {
    let old = ["a", "b", "c"].map(|name| start_worker(site, name));
    let load = Load::start(router, "GET", "tenants");

    let new = old.map(|old| {
        let new = start_worker(site, &format!("after-{}", old.pid().as_raw_pid()));
        stop(old);
        new
    });

    let counts = assert_counted_exactly(&load.finish());
    assert!(router.metric("repeated_total") > Some(0.0));
    new.iter().for_each(|worker| worker.signal(Signal::TERM));
    new.into_iter().for_each(|mut worker| assert_eq!(worker.exit_code(), Some(0)));
    assert_eq!(stored_counts(site), counts);
}

fn kill_a_worker(site: &Site, router: &RunningRouter) {
    let [mut victim, _survivor] = ["victim", "survivor"].map(|name| start_worker(site, name));
    wait_until("they share the rooms", || {
        let rooms = rooms(site);
        rooms.iter().all(|it| it["state"] == "held")
            && rooms.iter().filter(|it| it["owner"] == "victim").count().abs_diff(ROOMS / 2) <= 1
    });
    let (owners, load) = (rooms(site), Load::start(router, "GET", "tenants"));

    // Frozen first, so that some requests are certainly in flight on it.
    site.freeze_between_writes(&victim);
    std::thread::sleep(Duration::from_millis(300));
    victim.signal(Signal::KILL);
    assert_eq!(victim.exit_code(), None);
    let died = Instant::now();

    let failed = Vec::from_iter(load.finish().into_iter().filter(|it| it.reply.status != 200));
    assert!((1..=CALLERS).contains(&failed.len()), "{} failed", failed.len());
    for Answer { room, sent, reply } in failed {
        reply.assert_problem(502, "may or may not have been carried out");
        assert!(sent < died && owners[room]["owner"] == "victim");
    }
}

fn on_sqlite(story: fn(&Site, &RunningRouter)) {
    let site = Site::sqlite();
    add_rooms(&site);
    story(&site, &RunningRouter::start(&site, "--key path:1"));
}

/// The router has a viewer's grants.
fn on_postgres(story: fn(&Site, &RunningRouter)) {
    let cluster = Cluster::start();
    let site = cluster.site();
    add_rooms(&site);
    story(
        &site,
        &RunningRouter::start(
            &site,
            &format!("--key path:1 --store {}", cluster.url_for("viewer")),
        ),
    );
}

#[test]
fn a_rolling_deploy_on_sqlite_fails_and_repeats_no_request() {
    on_sqlite(replace_every_worker);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_deploy_on_postgres_fails_and_repeats_no_request() {
    on_postgres(replace_every_worker);
}

#[test]
fn a_killed_worker_on_sqlite_fails_only_the_requests_in_flight_on_it() {
    on_sqlite(kill_a_worker);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_worker_on_postgres_fails_only_the_requests_in_flight_on_it() {
    on_postgres(kill_a_worker);
}

#[test]
fn the_rust_example_is_replaced_and_loses_no_visit() {
    let rig = Rig::new();
    add_rooms(&rig.site);
    let start =
        || rig.runtime.block_on(async { example::start(rig.site.store().await).await.unwrap() });
    let (old, router) = (start(), RunningRouter::start(&rig.site, "--key path:1"));
    let load = Load::start(&router, "POST", "rooms");

    let _new = start();
    rig.runtime.block_on(old.shutdown());

    assert_eq!(assert_counted_exactly(&load.finish()), stored_counts(&rig.site));
}

#[test]
#[ignore = "needs Python 3"]
fn the_python_example_is_replaced_and_loses_no_visit() {
    const CLIENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/clients/python");
    let site = Site::sqlite();
    add_rooms(&site);
    let sidecar =
        Process::start(&mut site.leasehold(&format!("sidecar --listen 127.0.0.1:0 {PATIENT}")));
    let python = |arguments: &[&str]| {
        let mut python = site.command("python3");
        python.arg("-B").args(arguments).env("PYTHONPATH", CLIENT);
        Process::start(python.env("LEASEHOLD_SIDECAR_URL", sidecar.printed_after("Sidecar:")))
    };
    let rooms = format!("{CLIENT}/rooms.py");
    let (old, router) = (python(&[&rooms]), RunningRouter::start(&site, "--key path:1"));
    let load = Load::start(&router, "POST", "rooms");

    let _new = python(&[&rooms]);
    wait_until("a room is warming", || site.status()["leases"]["warming"] != 0);
    stop(old);

    assert_eq!(assert_counted_exactly(&load.finish()), stored_counts(&site));
    let mut lookup =
        python(&["-c", "import leasehold; print(leasehold.Directory().lookup('room-0', wait=9))"]);
    assert_eq!(lookup.exit_code(), Some(0));
    assert!(
        lookup.stdout().contains("state='held', address='http://127.0.0.1:"),
        "{}",
        lookup.stdout()
    );
}
