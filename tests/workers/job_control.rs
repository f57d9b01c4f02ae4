//! Ctrl-Z stops a process, but never while it has SQLite's write lock.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::through_env;
use crate::support::process::Process;
use crate::support::site::{LEASEHOLD, SQLITE_FILE, Site};

const STOPS: [Signal; 3] = [Signal::TSTP, Signal::TTIN, Signal::TTOU];

/// As a shell starts a job. The kernel discards these signals in an orphaned process group.
fn start_job(site: &Site, command: &Command) -> Process {
    Process::start(through_env(site, "--default-signal", command).process_group(0))
}

#[test]
fn a_busy_writer_stops_by_the_signal_that_it_got_and_never_with_the_lock() {
    let site = Site::sqlite().with_default_timing();
    let work = format!("echo >>started; while :; do '{LEASEHOLD}' checkpoint 1; done");
    let job = start_job(&site, &site.script("run --shards 3", &work));
    site.await_lines("started", 3);
    let database = rusqlite::Connection::open(site.path(SQLITE_FILE)).unwrap();
    database.busy_timeout(Duration::ZERO).unwrap();
    let is_locked = || database.execute_batch("BEGIN IMMEDIATE; ROLLBACK").is_err();

    for stop in STOPS.repeat(10) {
        let give_up = std::time::Instant::now() + Duration::from_secs(60);
        while !is_locked() {
            assert!(std::time::Instant::now() < give_up, "it never writes");
            std::thread::sleep(Duration::from_micros(100));
        }
        job.signal(stop);
        assert_eq!(job.await_stop(), stop.as_raw());
        assert!(!is_locked());
        job.signal(Signal::CONT);
    }
}

#[test]
fn a_worker_that_waits_for_the_lock_stops_and_sigcont_calls_off_a_stop_that_was_put_off() {
    let site = Site::sqlite();
    let mut job = start_job(&site, &site.script("run --shards 1", "echo >>runs; exec sleep 600"));
    site.await_lines("runs", 1);
    let lock = site.lock_sqlite();
    job.printed_after("lapsed");
    job.signal(Signal::TSTP);
    assert_eq!(job.await_stop(), Signal::TSTP.as_raw());

    for signal in [Signal::CONT, Signal::TSTP, Signal::CONT] {
        job.signal(signal);
        std::thread::sleep(Duration::from_millis(500));
    }
    drop(lock);
    site.await_lines("runs", site.lines("runs").len() + 1);
    job.signal(Signal::TERM);
    assert_eq!(job.exit_code(), Some(0));
}

/// Signal actions belong to a whole process, so this runs itself again in one of its own.
#[tokio::test]
async fn the_library_leaves_a_signal_to_a_program_that_handles_it_before_or_after_a_write() {
    const INNER: &str = "LEASEHOLD_TEST_INNER";
    let site = Site::sqlite();
    if std::env::var_os(INNER).is_none() {
        let mut again = site.command("env");
        again.arg(format!("{INNER}=1")).arg(std::env::current_exe().unwrap());
        let mut job =
            start_job(&site, again.args(["--exact", std::thread::current().name().unwrap()]));
        assert_eq!(job.exit_code(), Some(0));
        assert!(job.stdout().contains("1 passed"));
        return;
    }
    let handle = |it: Signal| (it, signal(SignalKind::from_raw(it.as_raw())).unwrap());
    let before = handle(Signal::TSTP);
    let admin = site.admin().await;
    for (stop, mut handled) in [before, handle(Signal::TTIN)] {
        kill_process(getpid(), stop).unwrap();
        handled.recv().await;
        admin.add_keys([format!("after-{}", stop.as_raw())]).await.unwrap();
    }
    // The library has taken the one signal that the program left alone, and has put off no other.
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let caught = status.lines().find_map(|line| line.strip_prefix("SigCgt:\t")).unwrap();
    assert_ne!(u64::from_str_radix(caught, 16).unwrap() & 1 << (libc::SIGTTOU - 1), 0);
    let tasks = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    for status in tasks.flat_map(|task| std::fs::read_to_string(task.path().join("status"))) {
        assert!(status.contains("SigPnd:\t0000000000000000"), "a stop is pending: {status}");
    }
}
