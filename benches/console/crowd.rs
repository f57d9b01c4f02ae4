//! Threads that many workers share, because two cores cannot carry two for each.

use std::sync::Arc;
use std::time::SystemTime;

use futures_util::future::BoxFuture;
use leasehold::Builder;
use leasehold::unstable::{Executor, Instant, Runtime, Sandbox, builder_on};
use tokio::runtime::Handle;

pub struct Crowd {
    began: tokio::time::Instant,
    renewer: Handle,
    others: Handle,
    sandbox: Arc<Sandbox>,
}

impl Crowd {
    pub fn new() -> Arc<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let renewer = runtime.handle().clone();
        std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
        let (began, others) = (tokio::time::Instant::now(), Handle::current());
        Arc::new(Self { began, renewer, others, sandbox: Sandbox::with_fuel(u64::MAX) })
    }

    pub fn admit(self: &Arc<Self>, builder: Builder) -> Builder {
        builder_on(builder, Arc::clone(self) as _, Arc::clone(&self.sandbox))
    }
}

impl Runtime for Crowd {
    fn now(&self) -> Instant {
        Instant(self.began.elapsed())
    }

    fn wall_time(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(self.began + deadline.0))
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn spawn(&self, executor: Executor, task: BoxFuture<'static, ()>) {
        if executor == Executor::Heartbeat { &self.renewer } else { &self.others }.spawn(task);
    }

    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        self.others.spawn_blocking(job);
    }

    fn cpu_percent(&self) -> Option<f64> {
        None
    }
}
