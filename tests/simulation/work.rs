//! Handlers for simulated workers. Whatever they see goes to the checker.

use std::collections::BTreeMap;
use std::time::Duration;

use leasehold::kcl::Assignment;
use leasehold::{HandlerResult, Lease};

use super::checker::{Checker, Progress};
use super::scheduler::{ProcessId, Scheduler, Sleep};
use super::{BEAT, D, kcl};

/// Lasting reasons for handlers to fail, each with how long a run takes to do so.
#[derive(Default)]
pub struct Faults {
    pub broken_workers: BTreeMap<ProcessId, Duration>,
    pub poisoned_keys: BTreeMap<String, Duration>,
    /// How often each key has failed for one of these since its last checkpoint.
    pub failures: BTreeMap<String, u32>,
}

/// One run of a handler, which counts through numbered items.
pub struct Work {
    pub lease: Lease,
    pub done: u64,
    pub process: ProcessId,
    scheduler: Scheduler,
    checker: Checker,
}

impl Work {
    pub fn begin(
        lease: Lease,
        process: ProcessId,
        scheduler: &Scheduler,
        checker: &Checker,
    ) -> Self {
        match Assignment::of(&lease) {
            Some(_) => checker.kcl_handler_started(process, &lease),
            None => checker.handler_started(process, &lease),
        }
        let done =
            lease.last_checkpoint().and_then(|it| Progress::parse(&it)).unwrap_or_default().1;
        Self { lease, done, process, scheduler: scheduler.clone(), checker: checker.clone() }
    }

    pub fn now(&self) -> Duration {
        self.scheduler.now()
    }

    pub fn sleep(&self, span: Duration) -> Sleep {
        self.scheduler.sleep(span)
    }

    /// Waits, and returns false if it is asked to stop first.
    pub async fn goes_on_for(&self, span: Duration) -> bool {
        tokio::select! {
            biased;
            () = self.lease.stop_requested() => false,
            () = self.sleep(span) => true,
        }
    }

    /// Does one item, and checkpoints it.
    pub async fn advance(&mut self) -> leasehold::Result<()> {
        self.done += 1;
        self.lease.record_load(1.0);
        let progress = Progress(self.lease.token().get(), self.done);
        if let Some(assignment) = Assignment::of(&self.lease) {
            return kcl::checkpoint(&assignment, progress, &self.checker).await;
        }
        self.lease.checkpoint(format!("{}:{}", progress.0, progress.1)).await?;
        self.checker.checkpoint_acknowledged(self.lease.key(), progress);
        Ok(())
    }

    /// Checkpoints every few beats, whatever the errors, and once more when it is asked to stop.
    pub async fn steadily(mut self) -> HandlerResult {
        let mut goes_on = self.fault().is_none();
        while goes_on {
            goes_on = self.goes_on_for(BEAT * 7).await && self.fault().is_none();
            if goes_on {
                self.advance().await.ok();
            }
        }
        let Some(delay) = self.fault() else { return Ok(self.advance().await?) };
        if self.goes_on_for(delay).await {
            *self
                .checker
                .facts()
                .faults
                .failures
                .entry(self.lease.key().to_string())
                .or_default() += 1;
        }
        Err("it cannot work".into())
    }

    pub fn fault(&self) -> Option<Duration> {
        let faults = &self.checker.facts().faults;
        let poison = faults.poisoned_keys.get(self.lease.key().as_str());
        poison.or(faults.broken_workers.get(&self.process)).copied()
    }

    /// Leaves the lease to a handler of the library's, which the checker then watches.
    pub fn beside<F: Future>(
        self,
        handler: &dyn Fn(Lease) -> F,
    ) -> impl Future<Output = F::Output> + use<F> {
        let held = handler(self.lease.clone());
        async move { (held.await, self).0 }
    }

    /// It never returns, and heeds no signal.
    pub async fn hang(self) -> HandlerResult {
        std::future::pending().await
    }
}

impl Drop for Work {
    fn drop(&mut self) {
        self.checker.handler_ended(self.process, &self.lease);
    }
}

/// The ways in which a handler misbehaves.
#[derive(Clone, Copy, Debug)]
pub enum Mischief {
    Hang,
    Fail,
    Panic,
    ReturnEarly,
    CheckpointInATightLoop,
    /// It goes on checkpointing after it is told to stop, and after it has lost the lease.
    IgnoreSignals,
    Finish,
    GiveBack,
}

impl Mischief {
    pub const ALL: [Self; 8] = [
        Self::Hang,
        Self::Fail,
        Self::Panic,
        Self::ReturnEarly,
        Self::CheckpointInATightLoop,
        Self::IgnoreSignals,
        Self::Finish,
        Self::GiveBack,
    ];

    /// It strikes after `delay`, unless `is_calm` by then.
    pub async fn play(
        self,
        mut work: Work,
        delay: Duration,
        is_calm: impl Fn() -> bool,
    ) -> HandlerResult {
        if work.fault().is_none() && work.goes_on_for(delay).await && !is_calm() {
            match self {
                Self::Hang => {
                    // A lasting fault ends it, or no one could tell its worker from a sound one.
                    // On a KCL table the calm does too, since each lease must then checkpoint.
                    let ends_at_calm = Assignment::of(&work.lease).is_some();
                    while work.fault().is_none() && !(ends_at_calm && is_calm()) {
                        work.sleep(D).await;
                    }
                }
                Self::Fail => return Err("it failed on purpose".into()),
                Self::Panic => std::panic::resume_unwind(Box::new("on purpose")),
                Self::ReturnEarly => return Ok(()),
                Self::CheckpointInATightLoop => {
                    for _ in 0..40 {
                        work.advance().await.ok();
                    }
                }
                Self::IgnoreSignals => {
                    while !is_calm() {
                        work.advance().await.ok();
                        work.sleep(BEAT).await;
                    }
                }
                Self::Finish => match Assignment::of(&work.lease) {
                    Some(assignment) => kcl::finish(&assignment).await?,
                    None => work.lease.finish().await?,
                },
                Self::GiveBack => work.lease.give_back(),
            }
        }
        work.steadily().await
    }
}
