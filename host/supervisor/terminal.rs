//! Sharing the wrapper's terminal with its child, under a shell's job control.
//!
//! The child needs a process group of its own, so that it can be killed with its descendants and
//! without the rest of a pipeline. The shell knows only the wrapper's group. So the watchdog passes
//! the terminal between the two, and stops and continues each with the other.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::Duration;

use rustix::process::{
    Pid, RawPid, Signal, getpid, kill_process, kill_process_group, test_kill_process_group,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};
use serde::{Deserialize, Serialize};

use super::{kernel, process_scan};
use crate::runtime::Instant;

/// No signal tells of another process's stop, or of a new foreground group.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// A job that has not stopped by then never will: it ignores the signal, or has no shell.
const STOP_TIMEOUT: Duration = Duration::from_millis(200);

/// The wrapper, as a part of a shell's job.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct TerminalJob {
    wrapper: RawPid,
    group: RawPid,
    /// It is the whole job, so no other process needs the terminal.
    is_alone: bool,
}

impl TerminalJob {
    /// `None` if it has no controlling terminal.
    pub fn of_this_process() -> Option<Self> {
        open_terminal().ok()?;
        let (wrapper, group) = (getpid().as_raw_pid(), kernel::own_process_group()?.as_raw_pid());
        let is_alone = wrapper == group && io::stdin().is_terminal() && io::stdout().is_terminal();
        Some(Self { wrapper, group, is_alone })
    }
}

fn open_terminal() -> io::Result<File> {
    File::open("/dev/tty")
}

/// The watchdog's side. Dropping it gives the terminal back to the job.
pub(super) struct SharedTerminal {
    terminal: File,
    wrapper: Pid,
    job: Pid,
    is_alone: bool,
    child: Option<Pid>,
    state: ChildState,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum ChildState {
    Running,
    Stopped(Signal),
    /// Both it and the job have been told to stop.
    Suspended {
        since: Instant,
    },
}

/// Which process group has the terminal.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Foreground {
    Job,
    Child,
    Other,
}

#[derive(Debug, PartialEq)]
enum Step {
    StopChild,
    StopJob(Signal),
    ContinueChild { with_terminal: bool },
}

impl SharedTerminal {
    /// Has `command` start in a group of its own, and in the foreground if its job is there alone.
    /// `None` if the terminal has been closed.
    pub fn for_command(command: &mut Command, job: TerminalJob) -> Option<Self> {
        let shared = Self {
            terminal: open_terminal().ok()?,
            wrapper: Pid::from_raw(job.wrapper)?,
            job: Pid::from_raw(job.group)?,
            is_alone: job.is_alone,
            child: None,
            state: ChildState::Running,
        };
        command.process_group(0);
        if shared.is_alone && shared.foreground() == Foreground::Job {
            kernel::start_in_foreground(command, shared.terminal.try_clone().ok()?);
        }
        Some(shared)
    }

    pub fn child_started(&mut self, child: Pid) {
        self.child = Some(child);
    }

    /// SIGSTOP is a debugger's business, unless the child has the terminal and stops itself.
    pub fn child_stopped(&mut self, signal: Signal) {
        if self.state == ChildState::Running && signal != Signal::STOP {
            self.state = ChildState::Stopped(signal);
        } else if self.state == ChildState::Running && self.foreground() == Foreground::Child {
            self.state = ChildState::Stopped(Signal::TSTP);
        }
    }

    /// Ctrl-C reaches only the group that has the terminal, but is meant for a calling script too.
    pub fn child_exited(&self, status: ExitStatus) {
        let typed =
            [Signal::INT, Signal::QUIT].into_iter().find(|it| status.signal() == Some(it.as_raw()));
        if let Some(signal) =
            typed.filter(|_| !self.is_alone && self.foreground() == Foreground::Child)
        {
            self.signal_job(signal);
        }
    }

    pub fn tick(&mut self, now: Instant) {
        let Some(child) = self.child else { return };
        let (foreground, is_job_stopped) =
            (self.foreground(), process_scan::is_stopped(self.wrapper));
        let Some(step) = next_step(self.state, foreground, is_job_stopped, self.is_alone, now)
        else {
            return;
        };
        self.state = match step {
            Step::StopChild => {
                let _ = kill_process_group(child, Signal::TSTP);
                ChildState::Suspended { since: now }
            }
            Step::StopJob(signal) => {
                if foreground == Foreground::Child {
                    self.give_terminal_to(self.job);
                }
                self.signal_job(signal);
                ChildState::Suspended { since: now }
            }
            Step::ContinueChild { with_terminal } => {
                if with_terminal {
                    self.give_terminal_to(child);
                }
                let _ = kill_process_group(child, Signal::CONT);
                ChildState::Running
            }
        };
    }

    fn foreground(&self) -> Foreground {
        match tcgetpgrp(&self.terminal).ok() {
            Some(group) if group == self.job => Foreground::Job,
            Some(group) if Some(group) == self.child => Foreground::Child,
            _ => Foreground::Other,
        }
    }

    /// It fails only if the terminal or the group is gone.
    fn give_terminal_to(&self, group: Pid) {
        let _ = tcsetpgrp(&self.terminal, group);
    }

    /// A signal to group 1 would go to every process.
    fn signal_job(&self, signal: Signal) {
        let _ = match self.job.is_init() {
            true => kill_process(self.wrapper, signal),
            false => kill_process_group(self.job, signal),
        };
    }
}

impl Drop for SharedTerminal {
    /// A child that is a shell may have passed the terminal on to a group that is gone too.
    fn drop(&mut self) {
        let is_gone = |group| test_kill_process_group(group) == Err(rustix::io::Errno::SRCH);
        if tcgetpgrp(&self.terminal).is_ok_and(|group| Some(group) == self.child || is_gone(group))
        {
            self.give_terminal_to(self.job);
        }
    }
}

/// A child that shares its job with others gets the terminal only when it tries to use it.
fn next_step(
    child: ChildState,
    foreground: Foreground,
    is_job_stopped: bool,
    is_alone: bool,
    now: Instant,
) -> Option<Step> {
    let with_terminal = is_alone && foreground == Foreground::Job;
    match child {
        ChildState::Running if is_job_stopped => Some(Step::StopChild),
        ChildState::Running => with_terminal.then_some(Step::ContinueChild { with_terminal }),
        ChildState::Stopped(signal) => {
            let wants_terminal = signal == Signal::TTIN || signal == Signal::TTOU;
            Some(match wants_terminal && foreground != Foreground::Other && !is_job_stopped {
                true => Step::ContinueChild { with_terminal: true },
                false => Step::StopJob(signal),
            })
        }
        ChildState::Suspended { since } => (!is_job_stopped && now.since(since) >= STOP_TIMEOUT)
            .then_some(Step::ContinueChild { with_terminal }),
    }
}
