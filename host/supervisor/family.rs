//! One child and its descendants, as the watchdog keeps them.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitStatus, kill_process, kill_process_group, test_kill_process_group,
};
use tokio_util::sync::CancellationToken;

use super::kernel::{self, FileLimit, Tripwire};
use super::orders::{ChildId, Ending, Launch};
use super::output::Relays;
use super::stdio::Stream;
use crate::runtime::Instant;

pub(super) struct Family {
    /// The child's process id, and so that of its group and its session.
    pub leader: Pid,
    deadline: Instant,
    grace: Duration,
    expired: bool,
    /// The last signal that the group was sent.
    signalled: Option<Signal>,
    /// The last signal that those outside the group were sent.
    swept: Option<Signal>,
    ending: Option<Ending>,
    /// Tells the relays of its output that the group has been signalled.
    stopping: CancellationToken,
    _tripwire: Tripwire,
}

/// What the watchdog's children have in common.
pub(super) struct Nursery {
    pub relays: Relays,
    pub file_limit: FileLimit,
}

impl Nursery {
    pub fn start(
        &self,
        id: ChildId,
        launch: &Launch,
        deadline: Instant,
        grace: Duration,
    ) -> io::Result<Family> {
        let (program, arguments) =
            launch.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(launch.variables.iter().cloned());
        command.env(ChildId::VARIABLE, id.0.to_string());
        if let Some(path) = &launch.input {
            command.stdin(super::input::claim(path)?);
        } else if !launch.reads_input {
            command.stdin(Stdio::null());
        }
        let stopping = CancellationToken::new();
        if let Some(prefix) = &launch.prefix {
            command.stdout(self.relays.open(prefix, Stream::Output, stopping.clone())?);
            command.stderr(self.relays.open(prefix, Stream::Error, stopping.clone())?);
        }
        kernel::start_in_own_session(&mut command);
        kernel::signals::start_with_default_signals(&mut command);
        self.file_limit.restore_in(&mut command);
        let tripwire = Tripwire::set_for(&mut command)?;
        Ok(Family {
            leader: Pid::from_child(&command.spawn()?),
            deadline,
            grace,
            expired: false,
            signalled: None,
            swept: None,
            ending: None,
            stopping,
            _tripwire: tripwire,
        })
    }
}

impl Family {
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

    /// Once the child has been reaped, its id may be another process's.
    pub fn pass_on(&self, signal: i32) {
        if self.ending.is_none() {
            let _ = kernel::signals::send(self.leader, signal);
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.stopping.cancel();
        self.signalled = Some(signal);
        // It fails only if the group is already empty.
        let _ = kill_process_group(self.leader, signal);
    }

    /// What a child leaves behind when it exits unasked has no claim to the lease.
    pub fn leader_exited(&mut self, status: WaitStatus, now: Instant) {
        let interrupted = self.signalled.is_some();
        self.ending = Some(Ending { wait_status: status.as_raw(), interrupted });
        if !interrupted {
            self.expire(now);
        }
    }

    /// Sends the group whatever signal is due, and returns when the next one is.
    pub fn enforce_deadline(&mut self, now: Instant) -> Option<Instant> {
        if now >= self.deadline + self.grace {
            self.expire(now);
            self.kill();
        } else if now >= self.deadline {
            self.expire(now);
            self.terminate();
        }
        [self.deadline, self.deadline + self.grace].into_iter().find(|&at| at > now)
    }

    pub fn is_stopping(&self) -> bool {
        self.signalled.is_some()
    }

    /// How the child ended, once no process of its group is left.
    pub fn ending(&self) -> Option<Ending> {
        self.ending.filter(|_| test_kill_process_group(self.leader) == Err(Errno::SRCH))
    }

    /// SIGTERM is sent once. SIGKILL is repeated, for whatever was forked during the last sweep.
    pub fn owes_signal(&self) -> bool {
        self.swept != self.signalled || self.signalled == Some(Signal::KILL)
    }

    /// Passes the group's signal on to the descendants that have left it.
    pub fn sweep(&mut self, leavers: &[Pid]) {
        if let Some(signal) = self.signalled.filter(|_| self.owes_signal()) {
            leavers.iter().for_each(|&pid| _ = kill_process(pid, signal));
        }
        self.swept = self.signalled;
    }
}
