//! One child's process group, as the watchdog keeps it.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitStatus, kill_process_group, test_kill_process_group};

use super::orders::Launch;
use crate::runtime::Instant;

/// How often to check whether the processes that outlived a child are gone.
const STRAGGLER_POLL: Duration = Duration::from_millis(10);

pub(super) struct Group {
    /// The child's process id, and so the group's.
    pub leader: Pid,
    deadline: Instant,
    grace: Duration,
    expired: bool,
    signalled: Option<Signal>,
    status: Option<ExitStatus>,
}

impl Group {
    pub fn start(launch: Launch, deadline: Instant, now: Instant) -> Result<Self, String> {
        let (program, arguments) = launch.command.split_first().ok_or("there is no command")?;
        if now >= deadline {
            return Err("the lease ran out before the command could start".into());
        }
        let mut command = Command::new(program);
        command.args(arguments).envs(launch.variables).stdin(Stdio::null()).process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);
        let child = command.spawn().map_err(|error| format!("cannot run {program:?}: {error}"))?;
        let (leader, grace) = (Pid::from_child(&child), launch.grace);
        Ok(Self { leader, deadline, grace, expired: false, signalled: None, status: None })
    }

    pub fn set_deadline(&mut self, deadline: Instant) {
        if !self.expired {
            self.deadline = deadline;
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.set_deadline(self.deadline.min(now));
        self.expired = true;
    }

    pub fn terminate(&mut self) {
        if self.signalled.is_none() {
            self.signal(Signal::TERM);
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    fn signal(&mut self, signal: Signal) {
        self.signalled = Some(signal);
        // It fails only if the group is already empty.
        let _ = kill_process_group(self.leader, signal);
    }

    /// What a child leaves behind when it exits unasked has no claim to the lease.
    pub fn leader_exited(&mut self, status: WaitStatus, now: Instant) {
        self.status = Some(ExitStatus::from_raw(status.as_raw()));
        if self.signalled.is_none() {
            self.expire(now);
        }
    }

    /// How the child ended, once no process of its group is left.
    pub fn outcome(&self) -> Option<Result<(), String>> {
        let status =
            self.status.filter(|_| test_kill_process_group(self.leader) == Err(Errno::SRCH))?;
        let as_asked =
            !self.expired && (status.success() || status.signal() == Some(Signal::TERM.as_raw()));
        Some(if as_asked { Ok(()) } else { Err(format!("the command ended with {status}")) })
    }

    /// Sends whatever signal is due, and returns when to look again.
    pub fn enforce_deadline(&mut self, now: Instant) -> Instant {
        if now >= self.deadline + self.grace {
            self.expire(now);
            self.kill();
        } else if now >= self.deadline {
            self.expire(now);
            self.terminate();
        }
        let next_signal =
            [self.deadline, self.deadline + self.grace].into_iter().find(|&at| at > now);
        let next_poll = now + STRAGGLER_POLL;
        match next_signal {
            Some(at) if self.status.is_none() => at,
            next_signal => next_signal.map_or(next_poll, |at| at.min(next_poll)),
        }
    }
}

/// A last defence, for when the supervisor and the watchdog are killed together.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "only the child can ask for this, between fork and exec")]
fn die_with_parent(command: &mut Command) {
    let ask = || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(ask) };
}
