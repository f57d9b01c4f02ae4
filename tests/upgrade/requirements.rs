//! A requirement, and a worker of 0.1.0 that is there before it, starts after it, or returns.

use std::process::Command;

use rustix::process::Signal;

use crate::fleet::Release::{New, Old};
use crate::fleet::{Worker, assert_no_checkpoint_was_lost};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

const REQUIRE: &str = "requirements set region --yes";
/// Three lease durations, in which any worker would have claimed a vacant leadership.
const BEATS_TO_LEAD: u64 = 30;

#[test]
fn on_sqlite() {
    keep_old_workers_away(&Site::sqlite());
}

#[test]
fn on_dynamodb() {
    keep_old_workers_away(&Site::dynamodb());
}

fn keep_old_workers_away(site: &Site) {
    let journal = site.journal();
    site.output("lease add orders --label region=eu");
    let old = Worker::start(site, Old, "old", "--label region=us");
    journal.await_even(1, &["old"]);
    for refused in [REQUIRE, "lease replay orders --to oldest --yes", "lease run orders"] {
        assert_fails(&mut site.leasehold(refused), 4, "it runs on old;");
    }

    site.freeze_between_writes(&old.process);
    let mut new = Worker::start(site, New, "new", "--label region=eu");
    journal.await_even(1, &["new"]);
    site.output(REQUIRE);
    let before = journal.entries().len();
    assert_fails(&mut Old.command(site, "run -- true"), 1, "upgrade Leasehold");

    old.process.signal(Signal::CONT);
    wait_until("the status names it", || site.output("status").contains("it runs on old;"));
    // It returns with its last assignment, and would take those leases if they were free.
    wait_until("the leader has given it a new assignment, and made it a standby", || {
        New.json(site, "worker show old").as_array().unwrap().iter().any(|it| it["standby"] == true)
    });
    new.process.signal(Signal::TERM);
    assert_eq!(new.process.exit_code(), Some(0));
    let alone_at = beats_of_the_only_worker(site);
    wait_until("it could have led", || beats_of_the_only_worker(site) > alone_at + BEATS_TO_LEAD);
    assert!(site.status()["leader"].is_null());
    let since = journal.entries().split_off(before);
    assert!(since.iter().all(|entry| entry.worker == "new"), "{since:?}");

    site.output("requirements clear --yes");
    journal.await_even(1, &["old"]);
    assert_eq!(Old.json(site, "status")["leader"], "old");
    journal.assert_one_holder_and_rising_tokens();
    assert_no_checkpoint_was_lost(site, "orders");
}

fn beats_of_the_only_worker(site: &Site) -> u64 {
    wait_for("one worker is left", || match &New.json(site, "worker list").as_array()?[..] {
        [only] => only["beats"].as_u64(),
        _ => None,
    })
}

#[track_caller]
fn assert_fails(command: &mut Command, code: i32, words: &str) {
    let mut process = Process::start(command);
    assert_eq!(process.exit_code(), Some(code), "{command:?}");
    assert!(process.stderr().contains(words), "{command:?}");
}
