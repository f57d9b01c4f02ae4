//! Handlers for simulated workers. Whatever they see goes to the checker.

use std::time::Duration;

use leasehold::{HandlerResult, Lease};

use super::BEAT;
use super::checker::{Checker, Progress};
use super::executor::{Executor, ProcessId, Sleep};

/// One run of a handler, which counts through numbered items.
pub struct Work {
    pub lease: Lease,
    pub done: u64,
    pub process: ProcessId,
    executor: Executor,
    checker: Checker,
}

impl Work {
    pub fn begin(lease: Lease, process: ProcessId, executor: &Executor, checker: &Checker) -> Self {
        checker.handler_started(process, &lease);
        let done =
            lease.last_checkpoint().and_then(|it| Progress::parse(&it)).unwrap_or_default().1;
        Self { lease, done, process, executor: executor.clone(), checker: checker.clone() }
    }

    pub fn now(&self) -> Duration {
        self.executor.now()
    }

    pub fn sleep(&self, span: Duration) -> Sleep {
        self.executor.sleep(span)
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
        self.lease.checkpoint(format!("{}:{}", progress.0, progress.1)).await?;
        self.checker.checkpoint_acknowledged(self.lease.key(), progress);
        Ok(())
    }

    /// Checkpoints every few beats, whatever the errors, and once more when it is asked to stop.
    pub async fn steadily(mut self) -> HandlerResult {
        while self.goes_on_for(BEAT * 7).await {
            self.advance().await.ok();
        }
        Ok(self.advance().await?)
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
        if work.goes_on_for(delay).await && !is_calm() {
            match self {
                Self::Hang => return work.hang().await,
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
                Self::Finish => work.lease.finish().await?,
                Self::GiveBack => work.lease.give_back(),
            }
        }
        work.steadily().await
    }
}
