//! Signal handling for long-running commands: stop, forward to the children, or ignore.

use std::task::Poll;
use std::time::{Duration, Instant};

use libc::{SIGHUP, c_int};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::kernel;
use crate::{Cause, Error, Result};

/// `timeout` signals a process and then its group, and a launcher may pass on a terminal's Ctrl-C.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

/// These mean nothing to this program, so whoever sends one means it for a child.
fn for_children() -> impl Iterator<Item = c_int> {
    use libc::{SIGALRM, SIGIO, SIGPROF, SIGUSR1, SIGUSR2, SIGVTALRM, SIGWINCH};
    [SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGWINCH]
        .into_iter()
        .chain(kernel::platform_signals())
}

/// Undoes the signal state that was inherited. Threads inherit the mask, so none may exist yet.
pub(crate) fn prepare_signals() {
    // SIGXFSZ comes when a log reaches the limit on file size. The write then fails instead.
    for_children().chain([libc::SIGXFSZ]).for_each(kernel::signals::discard);
    // If it is ignored, the kernel reaps children and their exit statuses are lost.
    kernel::signals::restore_default(libc::SIGCHLD);
    kernel::signals::unblock_all();
}

/// A shell leaves a loop or a script after Ctrl-C only if its command was killed by the signal.
pub(crate) fn die_of_interrupt() {
    drop(super::stdio::FlushOnExit);
    kernel::signals::restore_default(libc::SIGINT);
    let _ = kernel::signals::send(rustix::process::getpid(), libc::SIGINT);
}

/// Signals that are caught from the moment that this is made, and for the life of the process.
pub(crate) struct Signals {
    streams: Vec<(c_int, Signal)>,
    first: Option<(c_int, Instant)>,
}

impl Signals {
    pub fn catch(signals: impl IntoIterator<Item = c_int>) -> Result<Self> {
        let caught: std::io::Result<_> = signals.into_iter().map(stream).collect();
        let failed = |error| Error::System(Cause::of("cannot catch signals", error));
        Ok(Self { streams: caught.map_err(failed)?, first: None })
    }

    /// Those that ask a holder to stop. Under `nohup`, a hang-up does not.
    pub fn to_stop() -> Result<Self> {
        let hang_up = Some(SIGHUP).filter(|&it| !kernel::signals::is_ignored(it));
        Self::catch([libc::SIGTERM, libc::SIGINT, libc::SIGQUIT].into_iter().chain(hang_up))
    }

    /// An emulator may keep some real-time signals for itself, and those are left out.
    pub(super) fn to_forward() -> Self {
        Self { streams: for_children().flat_map(stream).collect(), first: None }
    }

    pub async fn next(&mut self) -> c_int {
        let signal = std::future::poll_fn(|context| {
            let mut streams = self.streams.iter_mut();
            let caught = streams
                .find_map(|(it, stream)| stream.poll_recv(context).is_ready().then_some(*it));
            caught.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        self.first.get_or_insert((signal, Instant::now()));
        signal
    }

    /// The first signal, at once if it has already come.
    pub async fn first(&mut self) -> c_int {
        match self.first {
            Some((signal, _)) => signal,
            None => self.next().await,
        }
    }

    pub fn was_interrupted(&self) -> bool {
        self.first.is_some_and(|(signal, _)| signal == libc::SIGINT)
    }

    pub fn has_received(&self) -> bool {
        self.first.is_some()
    }

    /// Completes on a deliberate second signal. A closing terminal may repeat SIGHUP by itself.
    pub async fn again(&mut self) {
        let first = self.first;
        let is_duplicate =
            |signal| first.is_some_and(|(it, at)| it == signal && at.elapsed() < DUPLICATE_WINDOW);
        loop {
            let signal = self.next().await;
            if signal != SIGHUP && !is_duplicate(signal) {
                return;
            }
        }
    }
}

fn stream(number: c_int) -> std::io::Result<(c_int, Signal)> {
    Ok((number, signal(SignalKind::from_raw(number))?))
}
