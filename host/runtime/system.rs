//! The production runtime: the system clock, and tokio threads.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::cpu::CpuMeter;
use super::locks::{Locks, WorkRuns, system_locks};
use super::{Env, Executor, Instant, OpenFiles, Runtime, lock};
use crate::{Cause, Error, Result};

/// Timers do not count the time for which the machine sleeps, so an alarm looks at the clock this often.
const ALARM_STEP: Duration = Duration::from_millis(250);

/// A clock that runs on while the machine sleeps, and that all its processes share.
pub(crate) fn machine_now() -> Instant {
    #[cfg(target_os = "linux")]
    const CLOCK: ClockId = ClockId::Boottime;
    #[cfg(not(target_os = "linux"))]
    const CLOCK: ClockId = ClockId::Monotonic;
    Instant(Duration::try_from(clock_gettime(CLOCK)).unwrap_or_default())
}

impl Env {
    /// Everything runs on the caller's tokio runtime. For processes that hold no lease.
    pub fn on_current_runtime() -> Self {
        let here = Handle::current();
        Self::system([here.clone(), here], Vec::new(), None)
    }

    /// Handlers run on the caller's tokio runtime, and each other executor on its own thread.
    pub fn with_own_threads() -> Result<Self> {
        Self::for_work_that(WorkRuns::InProcess)
    }

    /// As [`Env::with_own_threads`], for work that may run in other processes.
    pub fn for_work_that(runs: WorkRuns) -> Result<Self> {
        let (renewer, renewer_alive) = start_thread("lease-renewer")?;
        let (protocol, protocol_alive) = start_thread("lease-protocol")?;
        Ok(Self::system(
            [renewer, protocol],
            vec![renewer_alive, protocol_alive],
            system_locks(runs),
        ))
    }

    fn system(
        [renewer, protocol]: [Handle; 2],
        threads: Vec<oneshot::Sender<()>>,
        locks: Option<Box<dyn Locks>>,
    ) -> Self {
        let (user, cpu) = (Handle::current(), Mutex::default());
        Self::new(Arc::new(SystemRuntime {
            renewer,
            protocol,
            user,
            cpu,
            locks,
            _threads: threads,
        }))
    }
}

async fn sleep_in_steps(deadline: Instant, longest: Duration) {
    while machine_now() < deadline {
        tokio::time::sleep(deadline.since(machine_now()).min(longest)).await;
    }
}

/// The thread ends when the sender is dropped.
pub(crate) fn start_thread(name: &str) -> Result<(Handle, oneshot::Sender<()>)> {
    let refused =
        |error| Error::System(Cause::of(format!("cannot start the {name} thread"), error));
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(refused)?;
    let handle = runtime.handle().clone();
    let (alive, dropped) = oneshot::channel();
    std::thread::Builder::new()
        .name(name.to_owned())
        .spawn(move || runtime.block_on(dropped))
        .map_err(refused)?;
    Ok((handle, alive))
}

struct SystemRuntime {
    renewer: Handle,
    protocol: Handle,
    user: Handle,
    cpu: Mutex<CpuMeter>,
    locks: Option<Box<dyn Locks>>,
    _threads: Vec<oneshot::Sender<()>>,
}

impl Runtime for SystemRuntime {
    fn now(&self) -> Instant {
        machine_now()
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        sleep_in_steps(deadline, Duration::MAX).boxed()
    }

    fn alarm_at(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        sleep_in_steps(deadline, ALARM_STEP).boxed()
    }

    fn random(&self) -> u64 {
        // Each half of a UUID has a few fixed bits, but not the same ones.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }

    fn spawn(&self, executor: Executor, task: BoxFuture<'static, ()>) {
        match executor {
            Executor::Heartbeat => self.renewer.spawn(task),
            Executor::Protocol => self.protocol.spawn(task),
            Executor::User => self.user.spawn(task),
        };
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.protocol.spawn_blocking(job);
    }

    fn cpu_percent(&self) -> Option<f64> {
        lock(&self.cpu).sample()
    }

    fn cpu_scope(&self) -> Option<u32> {
        lock(&self.cpu).scope
    }

    fn open_files(&self) -> Option<OpenFiles> {
        OpenFiles::of_this_process()
    }

    fn locks(&self) -> Option<&dyn Locks> {
        self.locks.as_deref()
    }
}
