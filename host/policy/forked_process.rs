//! A forked process that runs one job under resource limits. A library has no binary to `exec`.
//!
//! Only the forking thread exists in the child, so a lock that another thread held stays locked.
//! The job may allocate, since allocators prepare for `fork`, but must take no other shared lock.
//! The caller's deadline ends a child that blocks all the same.
//!
//! Nothing here uses the exit status: a program that ignores SIGCHLD, or reaps every child, loses it.

#![expect(unsafe_code, reason = "fork, signals and raw descriptors have no safe form")]

use std::ffi::c_int;
use std::io::{self, Read};
use std::mem::zeroed;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::null_mut;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getpid, getrlimit, kill_process, nice, setrlimit,
    waitpid,
};

/// Half of a normal thread's share. At the lowest priority a busy machine would starve the job.
const NICENESS: i32 = 3;
/// The signals that a job's own faults raise. All others stay blocked, so none of the program's
/// handlers runs in the child.
const FAULTS: [c_int; 7] = [
    libc::SIGXCPU,
    libc::SIGABRT,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
];
/// What the child writes to its standard error when it reaches its CPU limit.
pub(super) const OUT_OF_CPU: &str = "CPU limit reached";

/// It is killed when this is dropped.
pub(super) struct ForkedProcess {
    pid: Pid,
    exited: bool,
    /// What the job writes.
    pub output: UnixStream,
    stderr: UnixStream,
}

impl ForkedProcess {
    /// `memory` is in bytes, beyond what the process has at the fork. Only Linux enforces it.
    /// The calling thread must outlive the child, because Linux ties the child to that thread.
    pub fn spawn(
        cpu: Duration,
        memory: usize,
        job: impl FnOnce(&UnixStream) -> io::Result<()>,
    ) -> io::Result<Self> {
        // A duplicate is numbered above the standard streams, which the child replaces.
        let (output, childs_output) =
            UnixStream::pair().and_then(|(ours, its)| Ok((ours, its.try_clone()?)))?;
        let (stderr, childs_stderr) = UnixStream::pair()?;
        stderr.set_nonblocking(true)?;
        childs_stderr.set_nonblocking(true)?;

        let parent = getpid();
        let Some(pid) = fork_with_signals_blocked()? else {
            let _ = catch_unwind(AssertUnwindSafe(|| {
                keep_only(&childs_output, &childs_stderr)?;
                exit_on_faults();
                limit(cpu, memory, parent)
                    .inspect_err(|error| write_to_stderr(&format!("cannot set limits: {error}")))?;
                job(&childs_output)
            }));
            // SAFETY: this runs none of the program's destructors and exit handlers.
            unsafe { libc::_exit(0) }
        };
        Ok(Self { pid, exited: false, output, stderr })
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw_pid().unsigned_abs()
    }

    pub fn has_exited(&mut self) -> bool {
        // An error means that something else has reaped it.
        self.exited =
            self.exited || !matches!(waitpid(Some(self.pid), WaitOptions::NOHANG), Ok(None));
        self.exited
    }

    /// The start of what it has written to its standard error.
    pub fn stderr(&self) -> String {
        let mut text = Vec::new();
        let _ = (&self.stderr).take(4096).read_to_end(&mut text);
        String::from_utf8_lossy(&text).into_owned()
    }
}

impl Drop for ForkedProcess {
    fn drop(&mut self) {
        // Once it is reaped, its id may belong to another process.
        if !self.has_exited() {
            let _ = kill_process(self.pid, Signal::KILL);
            let _ = retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        }
    }
}

/// `None` in the child, where the signals stay blocked.
fn fork_with_signals_blocked() -> io::Result<Option<Pid>> {
    // SAFETY: the sets are plain data. The child keeps to the rules at the top of this file, and
    // never returns from `spawn`.
    unsafe {
        let (mut all, mut before) = (zeroed(), zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let forked = match libc::fork() {
            0 => return Ok(None),
            ..0 => Err(io::Error::last_os_error()),
            pid => Ok(Pid::from_raw(pid)),
        };
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        forked
    }
}

/// An inherited descriptor would keep a socket, a pipe or a file lock alive after the parent had
/// closed it.
fn keep_only(output: &UnixStream, stderr: &UnixStream) -> io::Result<()> {
    // SAFETY: the owner of the descriptor that this replaces never runs in the child.
    if unsafe { libc::dup2(stderr.as_raw_fd(), libc::STDERR_FILENO) } < 0 {
        return Err(io::Error::last_os_error());
    }
    let output = output.as_raw_fd();
    for (first, last) in [(0, 1), (3, output - 1), (output + 1, c_int::MAX)] {
        close_range(first, last);
    }
    Ok(())
}

fn close_range(first: c_int, last: c_int) {
    // SAFETY: the owners of these descriptors never run in the child.
    unsafe {
        #[cfg(target_os = "linux")]
        if libc::syscall(libc::SYS_close_range, first, last, 0) == 0 {
            return;
        }
        let open_files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(1 << 20);
        for descriptor in first..=last.min(open_files as c_int) {
            libc::close(descriptor);
        }
    }
}

/// The default actions would dump the parent's memory to a core file.
fn exit_on_faults() {
    extern "C" fn exit(signal: c_int) {
        if signal == libc::SIGXCPU {
            write_to_stderr(OUT_OF_CPU);
        }
        // SAFETY: it is async-signal-safe.
        unsafe { libc::_exit(1) }
    }
    // SAFETY: the structures are plain data, and the handler makes only async-signal-safe calls.
    unsafe {
        let (mut action, mut faults) = (zeroed::<libc::sigaction>(), zeroed());
        action.sa_sigaction = exit as extern "C" fn(c_int) as usize;
        action.sa_flags = libc::SA_ONSTACK;
        libc::sigemptyset(&mut faults);
        for signal in FAULTS {
            libc::sigaction(signal, &action, null_mut());
            libc::sigaddset(&mut faults, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, null_mut());
    }
}

/// `std::io::stderr` takes a lock.
fn write_to_stderr(text: &str) {
    // SAFETY: the pointer and the length are those of one string.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
}

#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn limit(cpu: Duration, memory: usize, parent: Pid) -> io::Result<()> {
    let _ = nice(NICENESS);
    lower(Resource::Core, 0)?;
    lower(Resource::Cpu, cpu.as_secs().max(1))?;
    #[cfg(target_os = "linux")]
    {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::process::getppid() != Some(parent) {
            return Err(io::Error::other("the parent has exited"));
        }
        let at_fork = crate::runtime::memory::data_size()
            .ok_or_else(|| io::Error::other("/proc/self/status is unreadable"))?;
        lower(Resource::Data, at_fork.saturating_add(memory) as u64)?;
        // If memory runs out all the same, the kernel kills this process first.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        // SAFETY: the name is a C string.
        unsafe { libc::prctl(libc::PR_SET_NAME, c"policy-compiler".as_ptr()) };
    }
    Ok(())
}

fn lower(resource: Resource, to: u64) -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(resource);
    let current = Some(current.map_or(to, |current| current.min(to)));
    Ok(setrlimit(resource, Rlimit { current, maximum })?)
}
