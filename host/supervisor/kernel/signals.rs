//! Signal actions and masks, which a process inherits from its parent.

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::c_int;
use rustix::process::Pid;

use super::{check, platform};

/// Whether the parent asked for the signal to be ignored, as `nohup` does.
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeroes is a valid action, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes the signal do nothing here. Unlike ignoring it, that does not pass to a child.
pub fn discard(signal: c_int) {
    extern "C" fn nothing(_: c_int) {}
    // SAFETY: the handler does nothing.
    unsafe { libc::signal(signal, nothing as extern "C" fn(c_int) as libc::sighandler_t) };
}

pub fn restore_default(signal: c_int) {
    // SAFETY: no handler is installed. It fails only for a signal whose action cannot be changed.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// For the calling thread, and those that it starts.
pub fn unblock_all() {
    set_mask(libc::sigemptyset);
}

/// For the same. It lets a process in the background write to its terminal, and set its foreground.
pub fn block_terminal_output_stops() {
    // SAFETY: the set is initialised before it is used, and outlives the calls.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        libc::sigaddset(&mut set, libc::SIGTTOU);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}

/// For a copy of this program, which unblocks them once none can kill it by mistake.
pub fn start_with_signals_blocked(command: &mut Command) {
    let block = || {
        set_mask(libc::sigfillset);
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(block) };
}

/// No signal is blocked, and none is ignored but SIGHUP under `nohup`.
pub fn start_with_default_signals(command: &mut Command) {
    let last = platform::platform_signals().max().unwrap_or(0).max(libc::SIGUSR2);
    let reset = move || {
        (1..=last).filter(|&signal| signal != libc::SIGHUP).for_each(restore_default);
        unblock_all();
        Ok(())
    };
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe { command.pre_exec(reset) };
}

/// `rustix` has no safe way to name a real-time signal.
pub fn send(process: Pid, signal: c_int) -> std::io::Result<()> {
    // SAFETY: the call touches no memory.
    check(unsafe { libc::kill(process.as_raw_pid(), signal) })
}

fn set_mask(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) {
    // SAFETY: `fill` initialises the set, which outlives the calls.
    unsafe {
        let mut set = std::mem::zeroed();
        fill(&mut set);
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
    }
}
