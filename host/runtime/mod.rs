//! Clocks, randomness and tasks. The protocol gets them only from here, so that a simulation can
//! run it unchanged.

mod cgroup;
mod cpu;
#[cfg(feature = "fleet")]
mod ecs;
#[cfg(feature = "sqlite")]
pub(crate) mod job_control;
mod locks;
pub(crate) mod memory;
mod open_files;
mod protocol_monitor;
mod system;
mod watched;

use std::ops::Add;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

#[allow(unused_imports, reason = "only the binary uses it")]
pub(crate) use self::locks::WorkRuns;
pub use self::locks::{LockIdentity, LockState, Locks, NamedLock, OwnLock, PeerLock};
pub use self::open_files::OpenFiles;
pub(crate) use self::protocol_monitor::ProtocolMonitor;
#[allow(unused_imports, reason = "only the binary uses it")]
pub(crate) use self::system::start_thread;
pub(crate) use self::watched::Watched;
#[allow(unused_imports, reason = "it depends on the cargo features")]
pub(crate) use system::machine_now;

/// A reading of one process's monotonic clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instant(pub Duration);

impl Instant {
    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span))
    }
}

/// Where a task runs. No executor can starve another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Executor {
    /// Heartbeats, and the timer of a member's deadline.
    Heartbeat,
    /// The rest of the protocol.
    Protocol,
    /// Handlers, which may block.
    User,
}

/// What the protocol needs from the operating system.
pub trait Runtime: Send + Sync + 'static {
    /// The monotonic clock.
    fn now(&self) -> Instant;
    /// The time of day. It is for schedules and display, and a floor under tokens. No deadline depends on it.
    fn wall_time(&self) -> SystemTime;
    /// Completes once [`Runtime::now`] has reached `deadline`. It may be late by as long as the
    /// machine is suspended.
    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;
    /// The same, but on time after a suspension. It costs several wake-ups a second.
    fn alarm_at(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.sleep_until(deadline)
    }
    /// Sixty-four random bits.
    fn random(&self) -> u64;
    /// Runs a task to its end.
    fn spawn(&self, executor: Executor, task: BoxFuture<'static, ()>);
    /// Runs a long computation where it holds up no task.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);
    /// The percentage of its CPU allowance that the worker has used since the last call.
    fn cpu_percent(&self) -> Option<f64>;
    /// Tells apart the machines and containers whose CPU [`Runtime::cpu_percent`] measures.
    fn cpu_scope(&self) -> Option<u32> {
        None
    }
    /// The files that this process has open, if they can be counted.
    fn open_files(&self) -> Option<OpenFiles> {
        None
    }
    /// The locks that prove deaths on this machine, if it has any.
    fn locks(&self) -> Option<&dyn Locks> {
        None
    }
}

/// A [`Runtime`], with the conveniences that the protocol builds on it.
#[derive(Clone)]
pub(crate) struct Env(Arc<dyn Runtime>);

impl Env {
    pub fn new(runtime: Arc<dyn Runtime>) -> Self {
        Self(runtime)
    }

    pub fn now(&self) -> Instant {
        self.0.now()
    }

    /// Milliseconds since the Unix epoch.
    pub fn wall_ms(&self) -> u64 {
        millis(self.0.wall_time().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
    }

    pub fn random(&self) -> u64 {
        self.0.random()
    }

    pub fn cpu_percent(&self) -> Option<f64> {
        self.0.cpu_percent()
    }

    pub fn cpu_scope(&self) -> Option<u32> {
        self.0.cpu_scope()
    }

    pub fn open_files(&self) -> Option<OpenFiles> {
        self.0.open_files()
    }

    pub fn locks(&self) -> Option<&dyn Locks> {
        self.0.locks()
    }

    /// Between half of `span` and all of it, so that retries do not synchronize.
    pub fn jitter(&self, span: Duration) -> Duration {
        span.mul_f64(0.5 + (self.random() % 1024) as f64 / 2048.0)
    }

    pub fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.0.sleep_until(deadline)
    }

    pub fn alarm_at(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        self.0.alarm_at(deadline)
    }

    /// Never completes if there is no deadline.
    pub async fn sleep_until_some(&self, deadline: Option<Instant>) {
        match deadline {
            Some(deadline) => self.sleep_until(deadline).await,
            None => std::future::pending().await,
        }
    }

    pub fn sleep(&self, span: Duration) -> BoxFuture<'static, ()> {
        self.sleep_until(self.now() + span)
    }

    pub async fn before<F: Future>(&self, deadline: Instant, work: F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = work => Some(output),
            () = self.sleep_until(deadline) => None,
        }
    }

    pub async fn within<F: Future>(&self, span: Duration, work: F) -> Option<F::Output> {
        self.before(self.now() + span, work).await
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        executor: Executor,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let (sender, output) = oneshot::channel();
        let (work, abort) = abortable(work.map(|output| sender.send(output).is_ok()));
        self.spawn_detached(executor, work.map(drop));
        Task { output, abort }
    }

    pub fn spawn_detached(
        &self,
        executor: Executor,
        work: impl Future<Output = ()> + Send + 'static,
    ) {
        self.0.spawn(executor, work.boxed());
    }

    /// Logs from another thread: the renewer executor must not wait for a subscriber that blocks.
    pub fn log(&self, write: impl FnOnce() + Send + 'static) {
        self.0.spawn_blocking(Box::new(write));
    }

    /// `None` if the job panicked.
    pub async fn blocking<T: Send + 'static>(
        &self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (sender, output) = oneshot::channel();
        self.0.spawn_blocking(Box::new(move || drop(sender.send(job()))));
        output.await.ok()
    }
}

/// A spawned task, which stops when this is dropped. It yields `None` if the task panicked.
pub(crate) struct Task<T> {
    output: oneshot::Receiver<T>,
    abort: AbortHandle,
}

impl<T> Future for Task<T> {
    type Output = Option<T>;
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.output.poll_unpin(context).map(Result::ok)
    }
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.abort.abort();
    }
}

/// The most that two clocks may drift apart over `span`: 2.5%, since each is within 1% of true
/// speed.
pub(crate) fn drift(span: Duration) -> Duration {
    span / 40
}

pub(crate) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The time of day, for `humantime` to print. That stops at the year 9999, so this does too.
pub(crate) fn printable_time(wall_ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(wall_ms.min(253_402_300_799_000))
}

/// Ignores poisoning: no lock is held while user code runs, so the data is still consistent.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
