//! An SQLite file that processes race for, or cannot write for a while.

use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::json;

use crate::support::http::Http;
use crate::support::journal::OBEDIENT;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

/// A limit on file size stands in for a full disk, once the signal that comes with it is ignored.
fn start_with_a_disk_that_can_fill(site: &Site, arguments: &str) -> Process {
    let script = format!(r#"trap '' XFSZ; exec "$0" {arguments}"#);
    Process::start(site.command("sh").args(["-c", &script, LEASEHOLD]))
}

fn limit_file_size(process: &Process, bytes: Option<u64>) {
    let usual = getrlimit(Resource::Fsize);
    let limit = Rlimit { current: bytes.or(usual.current), ..usual };
    prlimit(Some(process.pid()), Resource::Fsize, limit).unwrap();
}

#[test]
fn several_processes_can_create_one_file_at_once() {
    for _ in 0..5 {
        let site = Site::sqlite();
        let servers =
            [(); 6].map(|()| Process::start(&mut site.leasehold("serve --listen 127.0.0.1:0")));
        for (number, server) in servers.iter().enumerate() {
            let api = Http::new(server.printed_after("Dashboard:"));
            api.post("/api/v1/leases", &json!({ "keys": [number.to_string()] })).json();
        }
        assert_eq!(site.status()["leases"]["total"], servers.len());
    }
}

#[test]
fn a_full_disk_gives_errors_and_then_recovery_and_never_a_false_acknowledgement() {
    let site = Site::sqlite();
    let mut server = start_with_a_disk_that_can_fill(&site, "serve --listen 127.0.0.1:0");
    let api = Http::new(server.printed_after("Dashboard:"));
    let add = |key: &str| api.post("/api/v1/leases", &json!({ "keys": [key] }));

    // Not a whole number of pages, so the last write is torn.
    limit_file_size(&server, Some(150_001));
    let mut acknowledged = Vec::new();
    let refusal = (0..1_000).map(|number| format!("key-{number:03}")).find_map(|key| {
        let reply = add(&key);
        acknowledged.extend((reply.status == 200).then_some(key));
        (reply.status != 200).then_some(reply)
    });
    refusal.expect("the disk fills").assert_problem(503, "check that its disk has room");
    assert!(!acknowledged.is_empty());

    limit_file_size(&server, None);
    assert_eq!(add("later").json()["added"], 1);
    acknowledged.push("later".into());
    server.signal(Signal::KILL);
    server.exit_code();

    let (_server, api) = site.serve();
    assert_eq!(api.column("/api/v1/leases?limit=1000", "key"), acknowledged);
}

#[test]
fn a_worker_on_a_full_disk_gives_up_its_leases_and_takes_them_again_once_there_is_room() {
    let site = Site::sqlite();
    let worker = start_with_a_disk_that_can_fill(&site, "run --shards 2 -- sleep 600");
    worker.printed_after("joined the fleet");
    let held = || site.status()["leases"]["held"].clone();
    wait_until("both leases are held", || held() == 2);
    limit_file_size(&worker, Some(0));
    wait_until("neither is held", || held() == 0);
    limit_file_size(&worker, None);
    wait_until("both are held again", || held() == 2);
}

#[test]
fn children_stop_while_the_file_is_locked_and_run_again_once_it_is_not() {
    let site = Site::sqlite();
    let (journal, names) = (site.journal(), ["a", "b"]);
    let workers = names.map(|name| Process::start(&mut site.worker(name, 4, OBEDIENT)));
    journal.await_even(4, &names);

    let stranger = site.lock_sqlite();
    wait_until("every child has stopped", || journal.running().is_empty());
    let holder = format!("process {} holds its write lock", std::process::id());
    assert!(workers[0].printed_after("the store is locked:").contains(&holder));
    wait_until("the status says why", || site.status()["verdict"] == "The store is locked");
    assert!(site.output("status").contains(&holder));
    wait_until("a lease says so too", || {
        site.output("lease explain shard-0").contains("store is locked")
    });
    drop(stranger);
    journal.await_even(4, &names);
    journal.assert_one_holder_and_rising_tokens();
}
