//! The supervisor's unsafe and platform-specific system calls.

#![expect(unsafe_code, reason = "these calls have no safe form, or come between fork and exec")]

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "portable.rs")]
mod platform;
pub(super) mod signals;

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Pid, Resource, Rlimit, getpid, getrlimit, setrlimit, setsid};
use rustix::termios::tcsetpgrp;

pub(super) use self::platform::{
    ADOPTS_ORPHANS, KillOnClose, WakeTimer, adopt_orphans, own_executable, platform_signals,
};

/// That gives it a process group too, and puts it out of reach of a terminal's signals.
pub(super) fn start_in_own_session(command: &mut Command) {
    // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(setsid().map(drop)?)) };
}

/// The child must lead a group, and have SIGTTOU blocked until this has run.
pub(super) fn start_in_foreground(command: &mut Command, terminal: File) {
    let take_terminal = move || {
        // If it fails, the child gets the terminal when it first uses it.
        let _ = tcsetpgrp(&terminal, getpid());
        Ok(())
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(take_terminal) };
}

/// `None` if its leader is outside this PID namespace, which `rustix` does not allow for.
pub(super) fn own_process_group() -> Option<Pid> {
    // SAFETY: the call has no preconditions.
    Pid::from_raw(unsafe { libc::getpgrp() })
}

/// Takes over a descriptor that the parent left open for this process, and for no child of it.
pub(super) fn inherit(descriptor: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: the call only sets a flag, and fails if the descriptor is not open.
    check(unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) })?;
    // SAFETY: it is open, and since the parent opened it, nothing else in this process owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// The limit on open files that this process started with.
#[derive(Clone, Copy)]
pub(crate) struct FileLimit(Rlimit);

impl FileLimit {
    /// The watchdog keeps up to four files open for each child, and the usual limit is 1,024.
    pub fn raise() -> Self {
        let limit = getrlimit(Resource::Nofile);
        // If it is refused, only a start that exceeds the old limit fails, and that is reported.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self(limit)
    }

    /// Programs that use `select` rely on the low limit.
    pub fn restore_in(self, command: &mut Command) {
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, self.0)?)) };
    }
}

fn check(returned: libc::c_int) -> io::Result<()> {
    if returned == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// glibc gives each thread a heap of its own, which stays as large as it ever was. The blocking
/// threads take turns with a large fleet's policy calls, and would each keep megabytes.
pub(crate) fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call only sets a parameter of the allocator, under its lock.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}
