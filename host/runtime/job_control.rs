//! Deferring SIGTSTP, SIGTTIN and SIGTTOU while this process holds a lock that others need.
//!
//! A handler sends the signal on to a thread that blocks it, where it stays pending. Once no guard
//! is left, that thread unblocks it under the default action. So the process stops by the same
//! signal, and the kernel itself discards it if SIGCONT comes first.

#![expect(unsafe_code, reason = "signal actions and masks have no safe form")]

use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, Once, OnceLock, mpsc};

use libc::{SIG_DFL, c_int, sighandler_t};

use super::lock;

const STOP_SIGNALS: [c_int; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

static STATE: Mutex<GuardState> = Mutex::new(GuardState { guards: 0, stopping: false });
static CHANGED: Condvar = Condvar::new();
static STOPPER: OnceLock<Stopper> = OnceLock::new();

struct GuardState {
    guards: usize,
    /// New guards wait meanwhile, or overlapping ones could defer the stop for ever.
    stopping: bool,
}

/// The thread that stops the process.
struct Stopper {
    thread: usize,
    wake: PipeWriter,
    /// Keeps the pipe from filling, since a handler must not block.
    woken: AtomicBool,
}

/// While one exists, job control does not stop the process.
#[must_use]
pub(crate) struct StopGuard(());

/// Blocks while a stop is due, so a thread must not call it while it has a guard.
///
/// The first call handles those of the three signals that have their default action. One that the
/// program ignores or handles, then or later, is left to the program.
pub(crate) fn defer_stops() -> StopGuard {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        if let Err(error) = install() {
            tracing::warn!(%error, "cannot defer Ctrl-Z during writes");
        }
    });
    let state = CHANGED.wait_while(lock(&STATE), |state| state.stopping);
    state.unwrap_or_else(|poisoned| poisoned.into_inner()).guards += 1;
    StopGuard(())
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        lock(&STATE).guards -= 1;
        CHANGED.notify_all();
    }
}

fn install() -> io::Result<()> {
    let ((wakes, wake), (started, thread)) = (io::pipe()?, mpsc::channel());
    std::thread::Builder::new().name("lease-job-control".into()).spawn(move || {
        mask(libc::SIG_BLOCK);
        // SAFETY: the call has no preconditions.
        let _ = started.send(unsafe { libc::pthread_self() } as usize);
        stop_when_woken(wakes);
    })?;
    let thread = thread.recv().map_err(io::Error::other)?;
    STOPPER.get_or_init(|| Stopper { thread, wake, woken: AtomicBool::new(false) });
    for signal in STOP_SIGNALS {
        replace_action(signal, SIG_DFL, handler());
    }
    Ok(())
}

fn handler() -> sighandler_t {
    on_signal as extern "C" fn(c_int) as sighandler_t
}

extern "C" fn on_signal(signal: c_int) {
    // A handler that the program installs later may call the one that it replaced, as tokio's does.
    let Some(stopper) = STOPPER.get().filter(|_| action(signal) == handler()) else { return };
    // SAFETY: the thread never ends, and the call is async-signal-safe.
    unsafe { libc::pthread_kill(stopper.thread as libc::pthread_t, signal) };
    if !stopper.woken.swap(true, Ordering::SeqCst) {
        let _ = rustix::io::write(&stopper.wake, &[0]);
    }
}

fn stop_when_woken(mut wakes: PipeReader) {
    while wakes.read_exact(&mut [0]).is_ok() {
        STOPPER.wait().woken.store(false, Ordering::SeqCst);
        let mut state = lock(&STATE);
        state.stopping = true;
        let state = CHANGED.wait_while(state, |state| state.guards > 0);

        let ours = STOP_SIGNALS.map(|it| replace_action(it, handler(), SIG_DFL).then_some(it));
        // The process stops in this call, and goes on from here after SIGCONT.
        mask(libc::SIG_UNBLOCK);
        mask(libc::SIG_BLOCK);
        for signal in ours.into_iter().flatten() {
            replace_action(signal, SIG_DFL, handler());
        }

        state.unwrap_or_else(|poisoned| poisoned.into_inner()).stopping = false;
        CHANGED.notify_all();
    }
}

fn action(signal: c_int) -> sighandler_t {
    // SAFETY: all zeroes is a valid action, and with no new action the call only reads the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction
    }
}

/// Whether the action was `old`, and is now `new`.
fn replace_action(signal: c_int, old: sighandler_t, new: sighandler_t) -> bool {
    // SAFETY: `new` is the default or `on_signal`, which makes only async-signal-safe calls.
    action(signal) == old && unsafe { libc::signal(signal, new) } != libc::SIG_ERR
}

/// For the calling thread.
fn mask(how: c_int) {
    // SAFETY: the set is initialised before it is used, and outlives the calls.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for signal in STOP_SIGNALS {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, std::ptr::null_mut());
    }
}
