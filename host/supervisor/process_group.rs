//! Spawns a child in its own process group, and signals that group and its escaped descendants.

use std::io;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{
    Pid, Signal, WaitStatus, kill_process, kill_process_group, test_kill_process_group,
};
use tokio_util::sync::CancellationToken;

use super::kernel::{self, FileLimit, KillOnClose};
use super::line_prefix::LinePrefixer;
use super::protocol::{ChildExit, ChildId, LaunchSpec};
use super::stdio::StdStream;
use super::terminal::{self, SharedTerminal};
use crate::runtime::Instant;

pub(super) struct ProcessGroup {
    /// The child's process id, and so that of its group. Unless it shares a terminal, of its session too.
    pub leader: Pid,
    deadline: Instant,
    grace: Duration,
    expired: bool,
    /// The last signal that the group was sent.
    signalled: Option<Signal>,
    /// The last signal that those outside the group were sent.
    swept: Option<Signal>,
    exit: Option<ChildExit>,
    /// Tells the threads that copy its output that the group has been signalled.
    stopping: CancellationToken,
    terminal: Option<SharedTerminal>,
    _kill_on_close: KillOnClose,
}

pub(super) struct Spawner {
    pub prefixer: LinePrefixer,
    pub file_limit: FileLimit,
}

impl Spawner {
    pub fn spawn(
        &self,
        id: ChildId,
        launch: &LaunchSpec,
        deadline: Instant,
        grace: Duration,
    ) -> io::Result<ProcessGroup> {
        let (program, arguments) =
            launch.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).envs(launch.variables.iter().cloned());
        command.env(ChildId::VARIABLE, id.0.to_string());
        if let Some(path) = &launch.input {
            command.stdin(super::input_pipe::claim(path)?);
        } else if !launch.reads_input {
            command.stdin(Stdio::null());
        }
        let stopping = CancellationToken::new();
        if let Some(prefix) = &launch.prefix {
            command.stdout(self.prefixer.open(prefix, StdStream::Output, stopping.clone())?);
            command.stderr(self.prefixer.open(prefix, StdStream::Error, stopping.clone())?);
        }
        let mut terminal =
            launch.terminal.and_then(|job| SharedTerminal::for_command(&mut command, job));
        if terminal.is_none() {
            kernel::start_in_own_session(&mut command);
        }
        kernel::signals::start_with_default_signals(&mut command);
        self.file_limit.restore_in(&mut command);
        let kill_on_close = KillOnClose::arm_for(&mut command)?;
        let leader = Pid::from_child(&command.spawn()?);
        terminal.iter_mut().for_each(|terminal| terminal.child_started(leader));
        Ok(ProcessGroup {
            leader,
            deadline,
            grace,
            expired: false,
            signalled: None,
            swept: None,
            exit: None,
            stopping,
            terminal,
            _kill_on_close: kill_on_close,
        })
    }
}

impl ProcessGroup {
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
            // After Ctrl-Z it could not act on that.
            if self.terminal.is_some() {
                let _ = kill_process_group(self.leader, Signal::CONT);
            }
        }
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
    }

    /// Once the child has been reaped, its id may be another process's.
    pub fn forward(&self, signal: i32) {
        if self.exit.is_none() {
            let _ = kernel::signals::send(self.leader, signal);
        }
    }

    fn signal(&mut self, signal: Signal) {
        self.stopping.cancel();
        self.signalled = Some(signal);
        // It fails only if the group is already empty.
        let _ = kill_process_group(self.leader, signal);
    }

    /// If the child exits by itself, its remaining descendants are stopped at once.
    pub fn leader_exited(&mut self, status: WaitStatus, now: Instant) {
        let interrupted = self.signalled.is_some();
        let exit = *self.exit.insert(ChildExit { wait_status: status.as_raw(), interrupted });
        if !interrupted {
            self.terminal.iter().for_each(|terminal| terminal.child_exited(exit.status()));
            self.expire(now);
        }
    }

    pub fn leader_stopped(&mut self, signal: i32) {
        if let Some((terminal, signal)) = self.terminal.as_mut().zip(Signal::from_named_raw(signal))
        {
            terminal.child_stopped(signal);
        }
    }

    /// Returns when to call it again. Past its deadline the group is left to end.
    pub fn follow_terminal(&mut self, now: Instant) -> Option<Instant> {
        self.terminal.as_mut().filter(|_| !self.expired && self.exit.is_none())?.tick(now);
        Some(now + terminal::POLL)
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
    pub fn exit(&self) -> Option<ChildExit> {
        self.exit.filter(|_| test_kill_process_group(self.leader) == Err(Errno::SRCH))
    }

    /// SIGTERM is sent once. SIGKILL is repeated, for whatever was forked during the last sweep.
    pub fn needs_sweep(&self) -> bool {
        self.swept != self.signalled || self.signalled == Some(Signal::KILL)
    }

    /// Passes the group's signal on to the descendants that have left it.
    pub fn sweep(&mut self, escaped: &[Pid]) {
        if let Some(signal) = self.signalled.filter(|_| self.needs_sweep()) {
            signal_all(escaped.iter().copied(), signal);
        }
        self.swept = self.signalled;
    }
}

pub(super) fn signal_all(pids: impl Iterator<Item = Pid>, signal: Signal) {
    for pid in pids {
        let _ = kill_process(pid, signal);
    }
}
