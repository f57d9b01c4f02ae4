//! Many machines on one thread, in virtual time.
//!
//! Each lane of each machine has a core of its own. The CPU time that a task really takes is charged to
//! its core, so a slow round delays a failover here as it would anywhere.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use leasehold::unstable::{Executor, Instant, Runtime};

use crate::stopwatch::cpu_time;

/// A moment, and a number that keeps the order among equals.
type Place = (Duration, u64);

enum Due {
    Timer(Waker),
    Task(Arc<Task>),
}

thread_local! {
    static AGENDA: RefCell<BTreeMap<Place, Due>> = RefCell::default();
    static LAST_NUMBER: Cell<u64> = Cell::default();
    static TRUE_TIME: Cell<Duration> = Cell::default();
    /// When the running task began, in virtual time and by [`cpu_time`].
    static RUNNING: Cell<Option<(Duration, Duration)>> = Cell::default();
}

/// Nothing is due before this. A busy core may be ahead of it.
pub fn true_time() -> Duration {
    TRUE_TIME.get()
}

pub fn now() -> Duration {
    RUNNING.get().map_or_else(true_time, |(began, really)| began + (cpu_time() - really))
}

pub fn sleep(span: Duration) -> Sleep {
    Sleep { until: now() + span, timer: None }
}

pub fn run_for(span: Duration) {
    let end = true_time() + span;
    let next = |agenda: &mut BTreeMap<Place, Due>| {
        Some(agenda.first_entry().filter(|first| first.key().0 <= end)?.remove_entry())
    };
    while let Some(((at, _), due)) = AGENDA.with_borrow_mut(next) {
        TRUE_TIME.set(at.max(true_time()));
        match due {
            Due::Timer(waker) => waker.wake(),
            Due::Task(task) => task.run(),
        }
    }
    TRUE_TIME.set(end);
}

/// Stops every machine. Their tasks refer to each other, and are never freed.
pub fn abandon_all() {
    std::mem::forget(AGENDA.take());
}

fn place_at(moment: Duration) -> Place {
    LAST_NUMBER.set(LAST_NUMBER.get() + 1);
    (moment, LAST_NUMBER.get())
}

/// In nanoseconds.
#[derive(Default)]
struct Core {
    free_at: AtomicU64,
    worked: AtomicU64,
}

struct Task {
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    core: Arc<Core>,
    dead: Arc<AtomicBool>,
    is_due: AtomicBool,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        if !self.is_due.swap(true, Relaxed) {
            AGENDA.with_borrow_mut(|agenda| agenda.insert(place_at(now()), Due::Task(self)));
        }
    }
}

impl Task {
    fn run(self: Arc<Self>) {
        if self.dead.load(Relaxed) {
            // A killed process runs no destructors.
            return std::mem::forget(self);
        }
        self.is_due.store(false, Relaxed);
        let began = true_time().max(Duration::from_nanos(self.core.free_at.load(Relaxed)));
        RUNNING.set(Some((began, cpu_time())));
        let waker = Waker::from(Arc::clone(&self));
        let mut context = Context::from_waker(&waker);
        self.future.lock().unwrap().take_if(|it| it.as_mut().poll(&mut context).is_ready());
        let ended = now();
        self.core.free_at.store(ended.as_nanos() as u64, Relaxed);
        self.core.worked.fetch_add((ended - began).as_nanos() as u64, Relaxed);
        RUNNING.set(None);
    }
}

pub struct Sleep {
    until: Duration,
    timer: Option<Place>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if now() >= self.until {
            return Poll::Ready(());
        }
        let until = self.until;
        let place = *self.timer.get_or_insert_with(|| place_at(until));
        let timer = Due::Timer(context.waker().clone());
        AGENDA.with_borrow_mut(|agenda| agenda.insert(place, timer));
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(place) = self.timer {
            AGENDA.with_borrow_mut(|agenda| agenda.remove(&place));
        }
    }
}

#[derive(Default)]
pub struct Machine {
    executors: [Arc<Core>; 3],
    blocking: Arc<Core>,
    dead: Arc<AtomicBool>,
}

impl Machine {
    pub fn kill(&self) {
        self.dead.store(true, Relaxed);
    }

    pub fn cpu_time(&self) -> Duration {
        let cores = self.executors.iter().chain([&self.blocking]);
        Duration::from_nanos(cores.map(|core| core.worked.load(Relaxed)).sum())
    }

    fn start(&self, core: &Arc<Core>, future: BoxFuture<'static, ()>) {
        let (core, dead) = (Arc::clone(core), Arc::clone(&self.dead));
        Arc::new(Task { future: Mutex::new(Some(future)), core, dead, is_due: false.into() })
            .wake();
    }
}

impl Runtime for Machine {
    fn now(&self) -> Instant {
        Instant(now())
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000) + now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(Sleep { until: deadline.0, timer: None })
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn spawn(&self, executor: Executor, task: BoxFuture<'static, ()>) {
        self.start(&self.executors[executor as usize], task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.start(&self.blocking, Box::pin(async move { job() }));
    }

    fn cpu_percent(&self) -> Option<f64> {
        None
    }
}
