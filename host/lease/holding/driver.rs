//! One run of a handler, under any protocol: start it, store its updates, ask it to stop, and drop
//! it if it does not.

use std::any::Any;
use std::convert::Infallible;
use std::error::Error as StdError;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, OptionFuture};
use futures_util::{FutureExt, TryFutureExt};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Grant, HandlerResult, Lease, UpdateRequest};
use crate::error::{causes, panic_message};
use crate::lease::{FailedRun, Failure};
use crate::member::Timing;
use crate::metrics::{self, Outcome};
use crate::names::{MemberId, WorkerName};
use crate::runtime::{Env, Executor, Instant, Task, lock};
use crate::{Error, LossReason, Result};

/// The error is the text that operators see.
pub(crate) type Handler =
    Arc<dyn Fn(Lease) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// `None` if the handler had to be dropped.
type HandlerExit = Option<Result<(), String>>;

pub(crate) fn boxed<F>(handler: impl Fn(Lease) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = HandlerResult> + Send + 'static,
{
    Arc::new(move |lease| handler(lease).map_err(|error| with_causes(&*error)).boxed())
}

/// How a user's future ended, with an error or a panic as the text that operators see.
pub(crate) async fn outcome_of(work: impl Future<Output = HandlerResult>) -> Result<(), String> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(outcome) => outcome.map_err(|error| with_causes(&*error)),
        Err(panic) => Err(describe(&*panic)),
    }
}

/// The wait before a failed handler runs again. It doubles from one beat to three lease durations.
pub(crate) fn backoff(timing: Timing, earlier_failures: u32) -> Duration {
    (timing.beat() * (1 << earlier_failures.min(5))).min(timing.lease * 3)
}

/// How a protocol writes to the row of a lease whose handler is running.
pub(crate) trait LeaseWriter {
    type Update;
    /// Whether a handler can change the row behind this writer, by checkpointing in a transaction.
    const HAS_TRANSACTIONS: bool;

    /// Must be safe to cancel.
    async fn next_request(&mut self, grant: &Grant) -> UpdateRequest<Self::Update>;

    /// Stores the update, and then calls [`Grant::stored`]. Once the handler has had a success,
    /// this clears the record of failures too, or a busy handler would leave no turn for that.
    /// `is_awaited` tells whether the handler still waits for the outcome.
    async fn write(
        &mut self,
        update: Self::Update,
        grant: &Grant,
        is_awaited: impl Fn() -> bool,
    ) -> Result<()>;

    /// Calls [`Grant::stored`] with the checkpoint that the row has now.
    async fn reload(&mut self, grant: &Grant) -> Result<()>;

    /// The lease's record of failures.
    fn failure(&self) -> Option<Failure>;

    async fn clear_failure(&mut self, grant: &Grant) -> Result<()>;
}

/// How a run ended.
pub(crate) enum RunEnd {
    /// The handler stopped when it was asked to.
    Stopped,
    GivenBack,
    /// It should run again after a backoff. This is the lease's new record.
    Failed(Box<Failure>),
    /// It is still running after its stopping margin. The token is cancelled when it ends.
    Stuck(CancellationToken),
}

pub(crate) struct Driver<'a> {
    pub env: &'a Env,
    pub grant: &'a Grant,
    pub handler: &'a Handler,
    pub worker: &'a WorkerName,
    pub member: MemberId,
}

impl Driver<'_> {
    /// Returns once the handler has ended, or has had its stopping margin, and revokes the grant.
    /// The handler is asked to stop when `handoff` completes.
    pub async fn run(
        &self,
        writer: &mut impl LeaseWriter,
        handoff: Pin<&mut impl Future<Output = ()>>,
    ) -> RunEnd {
        let (started, earlier, lease) =
            (self.env.now(), writer.failure().map(Box::new), self.grant.lease());
        let ended = CancellationToken::new();
        let exit = tokio::select! {
            biased;
            exit = self.supervise(self.spawn(ended.clone().drop_guard()), handoff) => exit,
            never = self.serve(writer) => match never {},
        };
        let asked_to_stop = lease.is_stop_requested();
        self.grant.revoke(LossReason::Released);
        self.await_client_term().await;

        if asked_to_stop {
            if let Some(Err(error)) = exit {
                tracing::info!(key = ?lease.key(), error, "a handler failed as it stopped");
            }
            return match lease.state().was_given_back() {
                _ if !ended.is_cancelled() => RunEnd::Stuck(ended),
                true => RunEnd::GivenBack,
                false => RunEnd::Stopped,
            };
        }
        let error = match exit {
            Some(Err(error)) => error,
            Some(Ok(())) => "the handler returned without being asked".to_owned(),
            None => "the handler's runtime has shut down".to_owned(),
        };
        metrics::handler_failed();
        let message = if lease.is_scheduled() {
            "a scheduled run failed"
        } else {
            "a handler failed, and will be tried again"
        };
        tracing::warn!(key = ?lease.key(), error, "{message}");
        let success = self.grant.last_success();
        let lasted = self.env.now().since(success.max(lease.last_run_start()).unwrap_or(started));
        let run = FailedRun { error: &error, worker: self.worker, member: self.member, lasted };
        let earlier = earlier.filter(|_| success.is_none());
        RunEnd::Failed(Box::new(Failure::after(earlier.as_deref(), run, self.timing().lease)))
    }

    fn timing(&self) -> Timing {
        self.grant.lease().timing()
    }

    /// `running` is dropped when the handler's future is.
    fn spawn(&self, running: DropGuard) -> Task<HandlerExit> {
        let (env, lease) = (self.env.clone(), self.grant.lease().clone());
        // The last quarter of the margin is for the future's own clean-up.
        let (handler, grace) = (Arc::clone(self.handler), self.timing().stop_margin * 3 / 4);
        self.env.spawn(Executor::User, async move {
            let _running = running;
            // A busy runtime may get here late.
            if !lease.is_held() {
                return None;
            }
            let handler = AssertUnwindSafe(async { handler(lease.clone()).await }).catch_unwind();
            let cutoff = async { env.sleep_until(lease.await_loss().await.1 + grace).await };
            tokio::select! {
                biased;
                exit = handler => Some(exit.unwrap_or_else(|panic| Err(describe(&*panic)))),
                () = cutoff => None,
            }
        })
    }

    /// Asks the handler to stop when it is time, and revokes the lease if it does not.
    async fn supervise(
        &self,
        mut handler: Task<HandlerExit>,
        handoff: Pin<&mut impl Future<Output = ()>>,
    ) -> HandlerExit {
        let (env, lease) = (self.env, self.grant.lease());
        let out_of_time = async {
            tokio::select! {
                biased;
                () = lease.stop_requested() => {}
                () = handoff => self.grant.request_stop(),
            }
            // Boxed, so that a holding at rest keeps no room for it.
            if Box::pin(env.within(lease.handoff_timeout(), lease.lost())).await.is_none() {
                tracing::warn!(key = ?lease.key(), "a handler missed its handoff timeout");
                self.grant.revoke(LossReason::HandoffTimedOut);
            }
            env.sleep_until(lease.await_loss().await.1 + self.timing().stop_margin).await;
        };
        tokio::select! {
            biased;
            exit = &mut handler => exit.flatten(),
            () = out_of_time => {
                tracing::warn!(key = ?lease.key(), "a handler is stuck; its key is declined until it ends");
                None
            }
        }
    }

    /// Writes nothing once the lease is lost.
    async fn serve(&self, writer: &mut impl LeaseWriter) -> Infallible {
        tokio::select! {
            biased;
            _ = self.grant.lease().lost() => {}
            () = self.write_updates(writer) => {}
        }
        pending().await
    }

    /// Writes the handler's updates one at a time. It also clears the record of failures at the
    /// handler's first success, or when its probation ends.
    async fn write_updates<W: LeaseWriter>(&self, writer: &mut W) {
        let (env, lease) = (self.env, self.grant.lease());
        let probation = writer.failure().map(|it| it.probation(self.timing().lease));
        let mut probation_end = probation.map(|probation| env.now() + probation);
        let mut reloaded_at = env.now();
        loop {
            let recovered = probation_end.map(|end| Box::pin(self.await_recovery(end)));
            // Writes are boxed, so that a holding at rest keeps no room for them.
            let written = tokio::select! {
                biased;
                request = writer.next_request(self.grant) => Box::pin(self.write(writer, request)).await,
                Some(()) = OptionFuture::from(recovered) => Box::pin(writer.clear_failure(self.grant)).await,
                () = self.reload_is_due(reloaded_at, probation_end), if W::HAS_TRANSACTIONS => {
                    reloaded_at = env.now();
                    Box::pin(writer.reload(self.grant)).await
                }
            };
            if probation_end.take_if(|_| writer.failure().is_none()).is_some() {
                tracing::info!(key = ?lease.key(), "a failing lease has recovered");
            }
            match written {
                Err(Error::StoreUnavailable(_) | Error::StoreUnusable(_)) => {
                    env.sleep(self.timing().fast_poll()).await;
                }
                Err(Error::NotHolder { reason: LossReason::Superseded, .. }) => {
                    self.grant.revoke(LossReason::Superseded);
                    return tracing::warn!(key = ?lease.key(), "a holding was superseded");
                }
                _ => {}
            }
        }
    }

    /// Time alone shows nothing of a handler that is idle between scheduled runs.
    async fn await_recovery(&self, probation_end: Instant) {
        let lease = self.grant.lease();
        let succeeded = || lease.0.succeeded.wait_until(|&succeeded| succeeded);
        self.env.before(probation_end, succeeded()).await;
        if lease.is_scheduled() {
            succeeded().await;
        }
    }

    /// Only the row shows a checkpoint from a transaction. So it is read while the lack of one
    /// matters: while work waits with no progress, and while a long probation runs.
    async fn reload_is_due(&self, reloaded_at: Instant, probation_end: Option<Instant>) {
        let (env, holding) = (self.env, &self.grant.lease().0);
        // Just under a lease duration, so that a read comes shortly before a stall would show.
        let interval = self.timing().lease - self.timing().beat();
        let on_probation = probation_end.is_some_and(|end| end > reloaded_at + interval * 2);
        loop {
            let waiting_since = lock(&holding.progress).waiting_since();
            let since = if on_probation { Some(reloaded_at) } else { waiting_since };
            let due = since.map(|since| since.max(reloaded_at) + interval);
            if due.is_some_and(|due| env.now() >= due) {
                return;
            }
            tokio::select! {
                biased;
                () = holding.work_waits.notified() => {}
                () = env.sleep_until_some(due) => {}
            }
        }
    }

    async fn write<W: LeaseWriter>(
        &self,
        writer: &mut W,
        request: UpdateRequest<W::Update>,
    ) -> Result<()> {
        let (started, UpdateRequest { update, reply }) = (self.env.now(), request);
        let is_write = update.is_some();
        let written = match update {
            Some(update) => writer.write(update, self.grant, || !reply.is_closed()).await,
            None => writer.reload(self.grant).await,
        };
        let is_refused = matches!(written, Err(Error::NotHolder { .. }));
        if is_write {
            let outcome = if is_refused { Outcome::Refused } else { Outcome::of(&written) };
            metrics::operation("checkpoint", outcome, self.env.now().since(started));
        }
        // A refusal reaches the handler as the loss of its lease, so `is_held` is false by then.
        if !is_refused {
            let _ = reply.send(written.clone());
        }
        written
    }

    async fn await_client_term(&self) {
        let lease = self.grant.lease();
        let term = *lock(&lease.0.client_term);
        if let (Some(term), Some((LossReason::Superseded, _))) = (term, lease.state().loss()) {
            lease.deadline().guard(self.env.sleep(term)).await;
        }
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    format!("the handler panicked: {}", panic_message(panic).unwrap_or("no message"))
}

/// Leasehold's own messages already include their causes.
pub(super) fn with_causes(error: &(dyn StdError + 'static)) -> String {
    let mut messages = Vec::new();
    for cause in causes(error) {
        messages.push(cause.to_string());
        if cause.is::<Error>() {
            break;
        }
    }
    messages.join(": ")
}
