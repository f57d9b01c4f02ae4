//! One thread, virtual time, and a seed that picks which ready task runs next.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use leasehold::unstable::Executor;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProcessId(pub usize);

/// The store and the wires to it. It is never paused.
pub const NETWORK: ProcessId = ProcessId(0);
pub const EXECUTORS: [Executor; 3] = [Executor::Heartbeat, Executor::Protocol, Executor::User];

type TaskId = u64;
type TimerId = (Duration, u64);

#[derive(Clone)]
pub struct Scheduler(Arc<Mutex<State>>);

struct State {
    now: Duration,
    rng: fastrand::Rng,
    next_id: u64,
    tasks: BTreeMap<TaskId, Task>,
    /// Sorted, so that the order in which a library wakes its waiters cannot matter.
    ready: BTreeSet<TaskId>,
    parked: BTreeSet<TaskId>,
    timers: BTreeMap<TimerId, Waker>,
    stalled: BTreeSet<(ProcessId, usize)>,
    crashed: BTreeSet<ProcessId>,
    trace: u64,
}

struct Task {
    thread: (ProcessId, usize),
    /// `None` while it is polled.
    future: Option<BoxFuture<'static, ()>>,
    waker: Waker,
}

struct Alarm(Weak<Mutex<State>>, TaskId);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if let Some(state) = self.0.upgrade() {
            state.lock().unwrap().ready.insert(self.1);
        }
    }
}

impl Scheduler {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            now: Duration::ZERO,
            rng: fastrand::Rng::with_seed(seed),
            next_id: 0,
            tasks: BTreeMap::new(),
            ready: BTreeSet::new(),
            parked: BTreeSet::new(),
            timers: BTreeMap::new(),
            stalled: BTreeSet::new(),
            crashed: BTreeSet::new(),
            trace: 0,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// True time, which no process can read.
    pub fn now(&self) -> Duration {
        self.state().now
    }

    /// A generator of its own for the caller.
    pub fn rng(&self) -> fastrand::Rng {
        self.state().rng.fork()
    }

    /// A digest of which task ran when, over the whole run.
    pub fn trace(&self) -> u64 {
        self.state().trace
    }

    pub fn spawn(
        &self,
        process: ProcessId,
        executor: Executor,
        task: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut state = self.state();
        if !state.crashed.contains(&process) {
            state.next_id += 1;
            let id = state.next_id;
            let waker = Arc::new(Alarm(Arc::downgrade(&self.0), id)).into();
            state.tasks.insert(
                id,
                Task { thread: (process, executor as usize), future: Some(Box::pin(task)), waker },
            );
            state.ready.insert(id);
        }
    }

    pub fn sleep_until(&self, at: Duration) -> Sleep {
        Sleep { scheduler: self.clone(), at, timer: None }
    }

    pub fn sleep(&self, span: Duration) -> Sleep {
        self.sleep_until(self.now() + span)
    }

    /// Polls one task, and returns its process. Time moves only when no task is ready, and never
    /// past `limit`; there the answer is `None`.
    pub fn step(&self, limit: Duration) -> Option<ProcessId> {
        loop {
            if let Some(process) = self.poll_one() {
                return Some(process);
            }
            let mut state = self.state();
            let next = state.timers.first_key_value().map(|((at, _), _)| *at);
            let Some(at) = next.filter(|&at| at <= limit) else {
                state.now = state.now.max(limit);
                return None;
            };
            state.now = at;
            let mut due = Vec::new();
            while let Some(timer) = state.timers.first_entry().filter(|timer| timer.key().0 == at) {
                due.push(timer.remove());
            }
            drop(state);
            due.into_iter().for_each(Waker::wake);
        }
    }

    fn poll_one(&self) -> Option<ProcessId> {
        let (id, process, mut future, waker) = self.state().pick()?;
        let finished = future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready();
        let mut state = self.state();
        match state.tasks.get_mut(&id) {
            Some(task) if !finished => task.future = Some(future),
            _ => {
                state.tasks.remove(&id);
                drop(state);
            }
        }
        Some(process)
    }

    pub fn stall(&self, process: ProcessId, executors: &[Executor]) {
        self.state().stalled.extend(executors.iter().map(|&executor| (process, executor as usize)));
    }

    pub fn resume(&self, process: ProcessId) {
        let state = &mut *self.state();
        state.stalled.retain(|(stalled, _)| *stalled != process);
        state.ready.append(&mut state.parked);
    }

    pub fn crash(&self, process: ProcessId) {
        let mut state = self.state();
        state.crashed.insert(process);
        let doomed: Vec<_> =
            state.tasks.extract_if(.., |_, task| task.thread.0 == process).collect();
        // Destructors wake tasks and cancel timers, which needs the lock.
        drop(state);
        drop(doomed);
    }

    pub fn has_crashed(&self, process: ProcessId) -> bool {
        self.state().crashed.contains(&process)
    }

    /// Tasks refer to the executor, so it must be emptied before it can be freed.
    pub fn clear(&self) {
        let tasks = std::mem::take(&mut self.state().tasks);
        drop(tasks);
    }
}

impl State {
    fn pick(&mut self) -> Option<(TaskId, ProcessId, BoxFuture<'static, ()>, Waker)> {
        while !self.ready.is_empty() {
            let id = *self.ready.iter().nth(self.rng.usize(..self.ready.len()))?;
            self.ready.remove(&id);
            let Some(task) = self.tasks.get_mut(&id) else { continue };
            if self.stalled.contains(&task.thread) {
                self.parked.insert(id);
                continue;
            }
            self.trace =
                (self.trace ^ id ^ self.now.as_nanos() as u64).wrapping_mul(0x100_0000_01b3);
            return Some((id, task.thread.0, task.future.take()?, task.waker.clone()));
        }
        None
    }
}

pub struct Sleep {
    scheduler: Scheduler,
    at: Duration,
    timer: Option<TimerId>,
}

impl Future for Sleep {
    type Output = ();

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let state = &mut *this.scheduler.state();
        if state.now >= this.at {
            return Poll::Ready(());
        }
        let timer = this.timer.get_or_insert_with(|| {
            state.next_id += 1;
            (this.at, state.next_id)
        });
        state.timers.insert(*timer, context.waker().clone());
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if let Some(timer) = self.timer {
            self.scheduler.state().timers.remove(&timer);
        }
    }
}
