//! `permit` under an interactive shell, on a terminal.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::FromRawFd;
use std::ptr::{null, null_mut};

use rustix::process::{Pid, Signal, kill_process};

use super::path_with_leasehold;
use crate::support::process::{Process, children_of};
use crate::support::site::Site;
use crate::support::wait::wait_until;

const CTRL_C: &str = "\x03";
const CTRL_Z: &str = "\x1a";
const PERMIT: &str = "leasehold permit --pool lock --size 1 -- sh child.sh";
/// The first line of each child.
const NOTE_PID: &str = "echo $$ >>pid";
const READ_A_LINE: &str = "read line </dev/tty; echo $line >>read";

struct Terminal {
    site: Site,
    keyboard: File,
    shell: Process,
}

impl Terminal {
    fn with_child(site: Site, script: &str) -> Self {
        fs::write(site.path("child.sh"), format!("{NOTE_PID}; {script}")).unwrap();
        let (keyboard, device) = open_terminal();
        let mut bash = site.command("env");
        bash.args(["--default-signal", "setsid", "--ctty", "bash", "--norc", "--noediting", "-i"]);
        let shell = Process::start_with(bash.env("PATH", path_with_leasehold()), |bash| {
            let device = || device.try_clone().unwrap();
            bash.stdin(device()).stdout(device()).stderr(device());
        });
        let mut screen = keyboard.try_clone().unwrap();
        std::thread::spawn(move || std::io::copy(&mut screen, &mut std::io::sink()));
        Self { site, keyboard, shell }
    }

    /// Returns the child, once it has started.
    fn start(script: &str, line: &str) -> (Self, Pid) {
        let terminal = Self::with_child(Site::sqlite().with_default_timing(), script);
        terminal.enter(line);
        let child = terminal.site.await_pid("pid");
        (terminal, child)
    }

    fn press(&self, keys: &str) {
        (&self.keyboard).write_all(keys.as_bytes()).unwrap();
    }

    fn enter(&self, line: &str) {
        self.press(&format!("{line}\n"));
    }

    /// The shell runs a line only once it has the terminal, and no one else may take that line.
    #[track_caller]
    fn ask_shell(&self, words: &str) -> String {
        let asked = self.site.lines("answers").len();
        self.enter(&format!("echo {words} >>answers"));
        self.site.await_lines("answers", asked + 1).pop().unwrap()
    }

    #[track_caller]
    fn await_foreground(&self, group: Pid) {
        let has_it = || rustix::termios::tcgetpgrp(&self.keyboard) == Ok(group);
        wait_until("that group has the terminal", has_it);
    }

    #[track_caller]
    fn await_suspension(&self, child: Pid) {
        let job = children_of(self.shell.pid());
        wait_until("all have stopped", || {
            job.iter().chain([&child]).all(|&it| state(it) == Some('T'))
        });
        self.await_foreground(self.shell.pid());
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        children_of(self.shell.pid())
            .into_iter()
            .for_each(|job| _ = kill_process(job, Signal::KILL));
    }
}

fn open_terminal() -> (File, File) {
    let (mut ours, mut theirs) = (0, 0);
    // SAFETY: the call opens two descriptors, which nothing else owns.
    let ends = unsafe {
        assert_eq!(libc::openpty(&mut ours, &mut theirs, null_mut(), null(), null()), 0);
        [ours, theirs].map(|end| File::from_raw_fd(end))
    };
    // The copies are closed on exec.
    ends.map(|end| end.try_clone().unwrap()).into()
}

fn state(process: Pid) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_pid())).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|&state| state != 'Z')
}

#[test]
fn a_child_in_the_foreground_can_ask_for_a_password_also_in_a_pipeline_or_a_script() {
    let ask = format!("stty -echo </dev/tty; {READ_A_LINE}; stty echo </dev/tty");
    let in_a_script = format!("sh -c '{PERMIT}; read more; echo $more >>read'");
    for (line, expected) in [
        (PERMIT, &["secret"][..]),
        (&format!("echo | {PERMIT} | cat"), &["secret"]),
        (&in_a_script, &["secret", "more"]),
    ] {
        let (terminal, _) = Terminal::start(&ask, line);
        for (count, typed) in (1..).zip(expected) {
            terminal.enter(typed);
            assert_eq!(terminal.site.await_lines("read", count), expected[..count], "{line}");
        }
        assert_eq!(terminal.ask_shell("$?"), "0", "{line}");
    }
}

#[test]
fn a_child_in_the_background_gets_nothing_that_is_typed_until_it_is_brought_forward() {
    let (terminal, child) = Terminal::start("read line; echo $line >>read", &format!("{PERMIT} &"));
    terminal.await_suspension(child);
    assert_eq!(terminal.ask_shell("for the shell"), "for the shell");

    terminal.enter("fg");
    terminal.await_foreground(child);
    terminal.enter("for the child");
    assert_eq!(terminal.site.await_lines("read", 1), ["for the child"]);
    assert_eq!(terminal.ask_shell("$?"), "0");
}

#[test]
fn ctrl_z_stops_a_child_that_reads_and_fg_continues_it() {
    let (terminal, child) = Terminal::start(READ_A_LINE, PERMIT);
    terminal.await_foreground(child);
    terminal.press(CTRL_Z);
    terminal.await_suspension(child);
    assert_eq!(terminal.ask_shell("for the shell"), "for the shell");

    terminal.enter("fg");
    terminal.await_foreground(child);
    terminal.enter("for the child");
    assert_eq!(terminal.site.await_lines("read", 1), ["for the child"]);
}

#[test]
fn a_child_that_does_not_use_the_terminal_leaves_it_to_its_pipeline_and_stops_with_that() {
    let line = format!("{PERMIT} | sh -c '{READ_A_LINE}; exec cat'");
    let (terminal, child) = Terminal::start("exec sleep 600", &line);
    terminal.enter("for the pager");
    assert_eq!(terminal.site.await_lines("read", 1), ["for the pager"]);

    terminal.press(CTRL_Z);
    terminal.await_suspension(child);
    terminal.enter("bg");
    wait_until("it runs again", || state(child) == Some('S'));
}

#[test]
fn ctrl_c_interrupts_the_child_and_the_script_that_called_it() {
    let in_a_script = format!("sh -c '{PERMIT}; echo >>went-on'");
    for line in [PERMIT, &in_a_script] {
        let (terminal, child) = Terminal::start(READ_A_LINE, line);
        terminal.await_foreground(child);
        terminal.press(CTRL_C);
        terminal.await_foreground(terminal.shell.pid());
        assert_eq!(terminal.ask_shell("$?"), "130", "{line}");
        assert_eq!(terminal.site.lines("went-on").len(), 0);
    }
}

#[test]
fn no_descendant_of_a_suspended_job_outlives_its_permit() {
    let script = "exec 9>lock; flock 9; setsid sleep 600 & echo >>locked; trap '' TERM; read line";
    let terminal = Terminal::with_child(Site::sqlite(), script);
    terminal.enter(PERMIT);
    terminal.site.await_lines("locked", 1);
    terminal.press(CTRL_Z);
    terminal.await_suspension(terminal.site.await_pid("pid"));
    terminal.site.output("permit --pool lock -- flock --nonblock lock true");
}

#[test]
fn the_kernel_kills_a_child_on_a_terminal_when_wrapper_and_watchdog_are_killed() {
    let (terminal, _) = Terminal::start("trap '' HUP; sleep 600 & echo $! >>other; wait", PERMIT);
    let descendant = terminal.site.await_pid("other");
    let wrapper = children_of(terminal.shell.pid())[0];
    let watchdog = children_of(wrapper)[0];
    for (process, signal) in
        [(watchdog, Signal::STOP), (wrapper, Signal::KILL), (watchdog, Signal::KILL)]
    {
        // The watchdog's timer may have woken it, and it may have ended.
        let _ = kill_process(process, signal);
    }
    wait_until("it is gone", || state(descendant).is_none());
}

#[test]
fn one_ctrl_c_ends_a_loop_of_permits() {
    let each = format!("for turn in 1 2; do {PERMIT}; echo >>went-on; done");
    for line in [each.clone(), format!("bash -c '{each}'")] {
        let (terminal, child) = Terminal::start("exec sleep 600", &line);
        terminal.press(CTRL_C);
        wait_until("it ends", || state(child).is_none());
        assert_eq!(terminal.ask_shell("$?"), "130", "{line}");
        assert_eq!(terminal.site.lines("went-on").len(), 0);
    }
}
