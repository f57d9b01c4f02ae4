//! Standard output and error, for processes that must not wait for whoever reads them.
//!
//! Writes are direct until [`start_queueing`]. From then on each stream has a bounded queue and a
//! thread that writes it out, and a line that does not fit is dropped and counted.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::metrics;
use crate::runtime::lock;

const CAPACITY: usize = 1 << 20;
/// A writer that can wait does so while more than this is queued.
const BACKLOG: usize = 16 * 1024;
/// A reader that keeps one write waiting for this long has stalled.
const STALL: Duration = Duration::from_secs(1);
/// How long a slow reader may delay the exit.
pub(super) const FLUSH_TIMEOUT: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

static QUEUES: OnceLock<[Arc<OutputQueue>; 2]> = OnceLock::new();

/// Each write must be of whole lines.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StdStream {
    Output,
    Error,
}

impl StdStream {
    /// Waits for a slow reader. For one that has stalled, it waits only while `must_wait`.
    pub(super) fn await_room(self, must_wait: impl Fn() -> bool) {
        if let Some(queue) = self.queue() {
            queue.wait_while(|state| state.bytes > BACKLOG && (must_wait() || !state.is_stalled()));
        }
    }

    fn queue(self) -> Option<&'static OutputQueue> {
        QUEUES.get().map(|queues| &*queues[self as usize])
    }
}

impl Write for StdStream {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match (self.queue(), *self) {
            (Some(queue), _) => queue.push(lines)?,
            (None, Self::Output) => io::stdout().write_all(lines)?,
            (None, Self::Error) => io::stderr().write_all(lines)?,
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// `on_drained` is called with how many lines a stream has dropped, once its reader has caught up.
pub(crate) fn start_queueing(on_drained: impl Fn(u64) + Clone + Send + 'static) -> io::Result<()> {
    let start = |stream: BorrowedFd<'_>| {
        let (queue, on_drained) = (Arc::new(OutputQueue::default()), on_drained.clone());
        let (writer, sink) = (Arc::clone(&queue), File::from(stream.try_clone_to_owned()?));
        let thread = std::thread::Builder::new().name("lease-output".into());
        thread.spawn(move || writer.write_out(sink, on_drained)).map(|_| queue)
    };
    let queues = [start(io::stdout().as_fd())?, start(io::stderr().as_fd())?];
    QUEUES.get_or_init(|| queues);
    std::panic::set_hook(Box::new(|panic| {
        let (thread, trace) = (std::thread::current(), Backtrace::capture());
        let mut text = format!("thread '{}' {panic}\n", thread.name().unwrap_or("<unnamed>"));
        if trace.status() == BacktraceStatus::Captured {
            text += &trace.to_string();
        }
        let _ = StdStream::Error.write_all(text.as_bytes());
    }));
    Ok(())
}

pub(crate) fn log_dropped(lines: u64) {
    tracing::warn!(lines, "output was dropped, because it was not read in time");
}

/// When dropped, waits until what is queued has been written, unless its reader has stalled.
pub(crate) struct FlushOnExit;

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        for queue in QUEUES.get().into_iter().flatten() {
            queue.wait_while(|it| it.bytes > 0 && !it.is_stalled() && Instant::now() < deadline);
        }
    }
}

#[derive(Default)]
struct OutputQueue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

#[derive(Default)]
struct QueueState {
    lines: VecDeque<Vec<u8>>,
    /// Includes the line that is being written.
    bytes: usize,
    writing_since: Option<Instant>,
    /// How the last write failed.
    failure: Option<ErrorKind>,
    /// Since the queue was last empty.
    dropped: u64,
}

impl QueueState {
    fn is_stalled(&self) -> bool {
        self.writing_since.is_some_and(|since| since.elapsed() >= STALL)
    }

    fn count_dropped(&mut self) {
        self.dropped += 1;
        metrics::output_dropped(1);
    }
}

impl OutputQueue {
    /// Fails if the last write did. The line is still tried, since a named pipe can be opened again.
    fn push(&self, line: &[u8]) -> io::Result<()> {
        let mut state = lock(&self.state);
        if state.bytes >= CAPACITY {
            state.count_dropped();
        } else {
            state.bytes += line.len();
            state.lines.push_back(line.to_vec());
            self.changed.notify_all();
        }
        state.failure.map_or(Ok(()), |kind| Err(kind.into()))
    }

    fn wait_while(&self, waits: impl Fn(&QueueState) -> bool) {
        let mut state = lock(&self.state);
        while waits(&state) {
            state = self.changed.wait_timeout(state, POLL).unwrap_or_else(|it| it.into_inner()).0;
        }
    }

    fn write_out(&self, mut sink: File, on_drained: impl Fn(u64)) {
        loop {
            let line = self.next_line();
            let failure = write_whole(&mut sink, &line).err().map(|error| error.kind());
            let mut state = lock(&self.state);
            (state.writing_since, state.failure) = (None, failure);
            if failure.is_some() {
                state.count_dropped();
            } else if state.lines.is_empty() && state.dropped > 0 {
                let dropped = std::mem::take(&mut state.dropped);
                // It may log, and so push to this queue.
                drop(state);
                on_drained(dropped);
                state = lock(&self.state);
            }
            state.bytes -= line.len();
            self.changed.notify_all();
        }
    }

    fn next_line(&self) -> Vec<u8> {
        let state = self.changed.wait_while(lock(&self.state), |state| state.lines.is_empty());
        let mut state = state.unwrap_or_else(|poisoned| poisoned.into_inner());
        state.writing_since = Some(Instant::now());
        state.lines.pop_front().unwrap_or_default()
    }
}

/// Another process that shares the stream may have made it non-blocking.
fn write_whole(sink: &mut File, mut rest: &[u8]) -> io::Result<()> {
    while !rest.is_empty() {
        match sink.write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => rest = &rest[written..],
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(POLL),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
