//! Signals that are meant for a child, and the signal state that a wrapper inherits.

use std::os::unix::process::CommandExt;

use rustix::process::{Signal, kill_process};

use super::through_env;
use crate::support::process::Process;
use crate::support::site::Site;

const WRAPPERS: [&str; 2] = ["run --shards 1", "permit --pool lock --size 1"];

fn kill(site: &Site, signal: i32, target: i32) {
    let line = format!("kill -{signal} {target}");
    assert!(site.command("sh").args(["-c", &line]).status().unwrap().success());
}

#[test]
fn signals_to_a_wrapper_or_its_group_reach_the_child_once_and_kill_no_one() {
    let (first, last) = (libc::SIGRTMIN(), libc::SIGRTMAX());
    let signals = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGALRM, libc::SIGWINCH, first, last];
    let traps = signals.map(|it| format!("trap 'echo {it} >>got' {it};")).concat();
    // The grandchild would die of any of them.
    let work = format!(
        "{traps} (sleep 600; echo >>got) & echo $PPID >>watchdog; while kill -0 $!; do sleep 0.05; done"
    );
    for wrapper in WRAPPERS {
        let site = Site::sqlite().with_default_timing();
        let wrapper = Process::start(site.script(wrapper, &work).process_group(0));
        let (watchdog, pid) = (site.await_pid("watchdog").as_raw_pid(), wrapper.pid().as_raw_pid());
        for unheeded in [libc::SIGPIPE, libc::SIGXFSZ] {
            kill(&site, unheeded, pid);
        }
        let mut expected = Vec::new();
        for signal in signals {
            kill(&site, signal, watchdog);
            for target in [pid, -pid] {
                kill(&site, signal, target);
                expected.push(signal.to_string());
                assert_eq!(site.await_lines("got", expected.len()), expected);
            }
        }
        assert_eq!(site.lines("watchdog").len(), 1);
    }
}

#[test]
fn a_signal_for_a_child_that_has_yet_to_start_is_dropped() {
    let site = Site::sqlite().with_default_timing();
    let holder = Process::start(&mut site.script(WRAPPERS[1], "echo >>held; exec sleep 600"));
    site.await_lines("held", 1);
    let mut waiter = Process::start(&mut site.script(WRAPPERS[1], "sleep 0.3; exit 7"));
    site.await_pool("lock", "has a waiter", |pool| pool["waiters"][0].is_object());
    waiter.signal(Signal::USR1);
    holder.signal(Signal::TERM);
    assert_eq!(waiter.exit_code(), Some(7));
}

#[test]
fn a_wrapper_works_whichever_signals_it_inherits_ignored_or_blocked() {
    let work = "trap 'echo >>got' USR1; trap 'exit 9' TERM; echo $PPID >watchdog; \
                while :; do sleep 0.05; done";
    for flag in ["--ignore-signal", "--block-signal"] {
        for (wrapper, signal, code) in
            [(WRAPPERS[0], Signal::TERM, 0), (WRAPPERS[1], Signal::INT, 9)]
        {
            let site = Site::sqlite().with_default_timing();
            let command = site.script(&format!("{wrapper} --handoff-timeout 10m"), work);
            let mut wrapper = Process::start(&mut through_env(&site, flag, &command));
            kill_process(site.await_pid("watchdog"), Signal::TERM).unwrap();
            wrapper.signal(Signal::USR1);
            site.await_lines("got", 1);
            wrapper.signal(signal);
            assert_eq!(wrapper.exit_code(), Some(code), "{flag}");
        }
    }
}

#[test]
fn a_child_starts_with_nothing_blocked_and_nothing_ignored_but_a_hang_up() {
    /// The C library keeps signals 32 and 33 to itself.
    const RESERVED: u64 = 0b11 << 31;
    let site = Site::sqlite().with_default_timing();
    let command = site.leasehold(&format!("{} -- cat /proc/self/status", WRAPPERS[1]));
    let hang_up = 1 << (libc::SIGHUP - 1);
    for (flag, ignored) in [("--ignore-signal", hang_up), ("--block-signal", 0)] {
        let inner = through_env(&site, flag, &command);
        let mut permit = Process::start(&mut through_env(&site, "--default-signal", &inner));
        assert_eq!(permit.exit_code(), Some(0));
        let set = |name| u64::from_str_radix(&permit.printed_after(name), 16).unwrap() & !RESERVED;
        assert_eq!([set("SigBlk:"), set("SigIgn:")], [0, ignored], "{flag}");
    }
}
