//! A process that a test starts, and that does not outlive it.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tempfile::NamedTempFile;

use super::wait::wait_for;

pub struct Process {
    child: Child,
    /// Files, because a pipe that no one reads would in the end block the process.
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        Self::start_with(command, |_| {})
    }

    /// `redirect` may send its output elsewhere.
    pub fn start_with(command: &mut Command, redirect: impl FnOnce(&mut Command)) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        redirect(command);
        // SAFETY: the closure makes only system calls.
        unsafe { command.pre_exec(leave_terminal) };
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, stdout, stderr }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Returns once every thread has stopped.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        self.await_stop();
    }

    /// As when its machine is lost: nothing is left to prove that it is dead.
    pub fn kill_with_its_watchdog(&self) {
        self.freeze();
        children_of(self.pid())
            .into_iter()
            .for_each(|child| kill_process(child, Signal::KILL).unwrap());
        self.signal(Signal::KILL);
        waitid(WaitId::Pid(self.pid()), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT).unwrap();
    }

    /// Returns the signal that stopped it.
    pub fn await_stop(&self) -> i32 {
        let stopped = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        let status =
            wait_for("the process stops", || waitid(WaitId::Pid(self.pid()), stopped).unwrap());
        status.stopping_signal().unwrap()
    }

    /// Waits for the exit. `None` if a signal caused it.
    #[track_caller]
    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("the process exits", || self.child.try_wait().unwrap()).code()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Waits until the process prints `marker`, and returns the rest of that line.
    #[track_caller]
    pub fn printed_after(&self, marker: &str) -> String {
        wait_for(&format!("the process prints {marker:?}"), || {
            let output = self.stdout() + &self.stderr();
            Some(output.split_once(marker)?.1.split_once('\n')?.0.trim().to_owned())
        })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- process {} ---\n{}{}", self.child.id(), self.stdout(), self.stderr());
        }
    }
}

/// `permit` would share the terminal from which the tests are run.
fn leave_terminal() -> std::io::Result<()> {
    if let Ok(terminal) = rustix::fs::open(c"/dev/tty", OFlags::RDONLY, Mode::empty()) {
        // SAFETY: the call takes no argument, and touches no memory.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY as _) };
    }
    Ok(())
}

/// The children of a process, zombies included.
pub fn children_of(parent: Pid) -> Vec<Pid> {
    let line = format!("\nPPid:\t{}\n", parent.as_raw_pid());
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter(|it| {
            fs::read_to_string(it.path().join("status")).is_ok_and(|it| it.contains(&line))
        })
        .filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?))
        .collect()
}
