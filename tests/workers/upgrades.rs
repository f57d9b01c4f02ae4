//! Replacing the binary on disk breaks no process that runs it.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::http::Http;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, Site};
use crate::support::wait::wait_until;

const INSTALLED: &str = "installed";

/// Another process copies it, because a file that a fork of this one has open cannot be run.
fn installed(site: &Site, command: &Command) -> Command {
    assert!(site.command("cp").args([LEASEHOLD, INSTALLED]).status().unwrap().success());
    let mut installed = site.command(site.path(INSTALLED).to_str().unwrap());
    installed.args(command.get_args());
    installed
}

fn replace(site: &Site) {
    fs::write(site.path("new"), "not a program").unwrap();
    fs::rename(site.path("new"), site.path(INSTALLED)).unwrap();
}

#[test]
fn a_standby_runs_its_command_under_a_watchdog_of_the_usual_name() {
    let (site, lock) = (Site::sqlite().with_default_timing(), "permit --pool lock --size 1");
    let holder = Process::start(&mut site.script(lock, "echo >>held; exec sleep 600"));
    site.await_lines("held", 1);
    let standby = site.script(lock, "cat /proc/$PPID/comm");
    let mut standby = Process::start(&mut installed(&site, &standby));
    site.await_pool("lock", "has a waiter", |pool| pool["waiters"][0].is_object());
    replace(&site);
    holder.signal(Signal::TERM);
    assert_eq!(standby.exit_code(), Some(0));
    assert_eq!(standby.stdout(), "lease-watchdog\n");
}

#[test]
fn the_demo_adds_a_worker() {
    let site = Site::sqlite();
    let demo = site.leasehold("demo --listen 127.0.0.1:0 --workers 0 --leases 1");
    let demo = Process::start(&mut installed(&site, &demo));
    let http = Http::new(demo.printed_after("Dashboard:"));
    replace(&site);
    assert_eq!(http.post("/demo/add", &json!({})).json()["changed"], true);
    wait_until("it has joined", || http.get("/api/v1/status").json()["workers"] == 1);
}
