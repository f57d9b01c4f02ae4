//! What `run` promises about the processes that it starts.

use std::fs::{self, File};
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use crate::support::journal::{Entry, Event, OBEDIENT};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::{wait_for, wait_until};

/// A child and a grandchild that only SIGKILL can end.
const STUBBORN: &str = "trap '' TERM; sleep 600 & note start; wait";
/// The child obeys, and leaves such a grandchild behind.
const CARELESS: &str = "trap '' TERM; sleep 600 & trap 'note stop; exit 0' TERM; note start; wait";

/// Two workers with one lease each. The first runs `work`.
struct Pair {
    first: Process,
    _second: Process,
    /// The start of the first one's child.
    child: Entry,
    site: Site,
}

impl Pair {
    fn start(work: &str, handoff_timeout: &str) -> Self {
        let site = Site::sqlite();
        let mut first = site.worker("first", 2, work);
        first.env("LEASEHOLD_MAX_LEASES", "1").env("LEASEHOLD_HANDOFF_TIMEOUT", handoff_timeout);
        let first = Process::start(&mut first);
        site.journal().await_even(1, &["first"]);
        let second = Process::start(&mut site.worker("second", 2, OBEDIENT));
        let running = site.journal().await_even(2, &["first", "second"]);
        let child = running.into_values().find(|start| start.worker == "first").unwrap();
        Self { first, _second: second, child, site }
    }

    #[track_caller]
    fn assert_the_group_is_gone_before_its_successor_starts(&self) {
        self.site.journal().await_even(2, &["second"]);
        self.site.journal().assert_one_holder_and_rising_tokens();
    }
}

#[test]
fn the_children_of_a_killed_supervisor_are_gone_before_their_successors_start() {
    for work in [STUBBORN, CARELESS] {
        let pair = Pair::start(work, "20s");
        pair.first.signal(Signal::KILL);
        pair.assert_the_group_is_gone_before_its_successor_starts();
    }
}

#[test]
fn the_children_of_a_frozen_supervisor_are_gone_in_time_and_it_rejoins_when_it_wakes() {
    for work in [STUBBORN, CARELESS] {
        let pair = Pair::start(work, "20s");
        pair.site.freeze_between_writes(&pair.first);
        pair.assert_the_group_is_gone_before_its_successor_starts();
        pair.first.signal(Signal::CONT);
        pair.site.journal().await_even(2, &["first", "second"]);
        pair.site.journal().assert_one_holder_and_rising_tokens();
    }
}

#[test]
fn a_supervisor_whose_watchdog_is_killed_kills_the_children_and_exits_with_1() {
    let mut pair = Pair::start(STUBBORN, "20s");
    kill_process(pair.child.watchdog, Signal::KILL).unwrap();
    pair.assert_the_group_is_gone_before_its_successor_starts();
    assert_eq!(pair.first.exit_code(), Some(1));
    assert!(pair.first.stderr().contains("error: the watchdog died"));
}

#[tokio::test]
async fn the_children_of_a_frozen_watchdog_are_gone_before_their_successors_start() {
    let pair = Pair::start(STUBBORN, "300ms");
    kill_process(pair.child.watchdog, Signal::STOP).unwrap();
    pair.site.admin().await.drain("first").await.unwrap();
    pair.site.journal().await_even(2, &["second"]);
    kill_process(pair.child.watchdog, Signal::CONT).unwrap();
    pair.site.journal().assert_one_holder_and_rising_tokens();
}

#[test]
fn a_child_that_ignores_sigterm_has_the_whole_handoff_timeout_and_is_then_killed() {
    let mut pair = Pair::start(STUBBORN, "2s");
    let asked = Instant::now();
    pair.first.signal(Signal::TERM);
    // As from `timeout`, which signals a process and then its group.
    pair.first.printed_after("signal again");
    pair.first.signal(Signal::TERM);
    pair.assert_the_group_is_gone_before_its_successor_starts();
    assert!(asked.elapsed() >= Duration::from_secs(2));
    assert_eq!(pair.first.exit_code(), Some(0));
    assert!(pair.first.stderr().contains("missed its handoff timeout"));
}

#[test]
fn a_second_signal_cuts_the_handover_short_and_leaves_no_child_behind() {
    let mut pair = Pair::start(STUBBORN, "10m");
    pair.first.signal(Signal::TERM);
    pair.first.printed_after("signal again");
    pair.first.signal(Signal::INT);
    assert_eq!(pair.first.exit_code(), Some(1));
    pair.assert_the_group_is_gone_before_its_successor_starts();
}

#[test]
fn what_a_child_leaves_behind_is_gone_before_it_is_run_again() {
    let site = Site::sqlite();
    let mut worker =
        Process::start(&mut site.worker("a", 1, "trap '' TERM; sleep 600 & note start"));
    wait_until("it has run thrice", || site.journal().all(Event::Start).len() >= 3);
    site.journal().assert_one_holder_and_rising_tokens();
    worker.signal(Signal::TERM);
    assert_eq!(worker.exit_code(), Some(0));
    let lock = File::open(site.path("shard-0.lock")).unwrap();
    wait_until("no process is left", || lock.try_lock().is_ok());
}

#[test]
fn a_failing_command_shows_in_status_and_in_its_lease_and_harms_no_other() {
    let site = Site::sqlite();
    let work = format!("[ $LEASEHOLD_KEY = shard-0 ] && exit 7; {OBEDIENT}");
    let _worker = Process::start(&mut site.worker("a", 2, &work));
    site.journal().await_even(1, &["a"]);
    let why = "its handler fails on a: the command ended with exit status: 7";
    wait_until("status says why", || site.output("status").contains(&format!("(shard-0): {why}")));
    let (_server, api) = site.serve();
    wait_until("the lease says why", || {
        api.column("/api/v1/leases", "why") == [why.into(), serde_json::Value::Null]
    });
}

#[tokio::test]
async fn a_child_gets_its_checkpoint_to_the_byte() {
    const CHECKPOINT: &str = "line one\n'two' $HOME 東京";
    let site = Site::sqlite();
    let admin = site.admin().await;
    admin.add_keys(["shard-0"]).await.unwrap();
    admin.pause("shard-0").await.unwrap();
    admin.rewind("shard-0", Some(CHECKPOINT)).await.unwrap();
    admin.resume("shard-0").await.unwrap();

    let work = format!(r#"printf %s "$LEASEHOLD_CHECKPOINT" >told; {OBEDIENT}"#);
    let _worker = Process::start(&mut site.worker("a", 1, &work));
    let start = wait_for("the child starts", || site.journal().running().remove("shard-0"));
    assert_eq!(fs::read_to_string(site.path("told")).unwrap(), CHECKPOINT);
    assert_eq!(admin.lease("shard-0").await.unwrap().token.unwrap().get(), start.token);
}
