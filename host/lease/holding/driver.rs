//! Running a handler under a grant: asking it to finish, and dropping it if it does not.

use std::any::Any;
use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};

use super::{Grant, HandlerResult, Lease};
use crate::member::Timing;
use crate::runtime::{Env, Executor, Task, lock};
use crate::{LossReason, metrics};

/// The error is the text that operators see.
pub(crate) type Handler =
    Box<dyn Fn(Lease) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// How a handler ended, or `None` if it had to be dropped.
type Ending = Option<Result<(), String>>;

pub(crate) fn boxed<F>(handler: impl Fn(Lease) -> F + Send + Sync + 'static) -> Handler
where
    F: Future<Output = HandlerResult> + Send + 'static,
{
    Box::new(move |lease| handler(lease).map_err(|error| with_causes(&*error)).boxed())
}

/// The wait before a failed handler runs again. It doubles from one beat to three lease durations.
pub(crate) fn backoff(timing: Timing, earlier_failures: u32) -> Duration {
    (timing.beat() * (1 << earlier_failures.min(5))).min(timing.lease * 3)
}

pub(crate) struct Runner<'a> {
    pub env: &'a Env,
    pub grant: &'a Grant,
    pub stop_margin: Duration,
    pub handoff_timeout: Duration,
}

impl Runner<'_> {
    /// Returns once the handler has ended, or has had its stopping margin, and revokes the grant.
    /// It gives the failure of a handler that should be tried again.
    ///
    /// `handler` is dropped only when it has really stopped, which a stuck one does later.
    pub async fn run(
        self,
        handler: impl Future<Output = Result<(), String>> + Send + 'static,
        handover: impl Future<Output = ()>,
    ) -> Option<String> {
        let ending = self.oversee(self.start(handler), handover).await;
        let (key, asked_to_stop) =
            (self.grant.lease().key(), self.grant.lease().is_stop_requested());
        self.grant.revoke(LossReason::Released);
        self.outwait_loan().await;
        let error = match ending {
            Some(Err(error)) if asked_to_stop => {
                tracing::info!(?key, error, "a handler failed as it stopped");
                return None;
            }
            _ if asked_to_stop => return None,
            Some(Err(error)) => error,
            Some(Ok(())) => "the handler returned without being asked".to_owned(),
            None => "the handler's runtime has shut down".to_owned(),
        };
        metrics::handler_failed();
        tracing::warn!(?key, error, "a handler failed, and will be tried again");
        Some(error)
    }

    async fn outwait_loan(&self) {
        let lease = self.grant.lease();
        let loan = *lock(&lease.0.lent_for);
        if let (Some(term), Some((LossReason::Superseded, _))) = (loan, lease.0.loss.get()) {
            lease.deadline().guard(self.env.sleep(term)).await;
        }
    }

    fn start(
        &self,
        handler: impl Future<Output = Result<(), String>> + Send + 'static,
    ) -> Task<Ending> {
        // The last quarter of the margin is for the future's own clean-up.
        let (env, lease, grace) =
            (self.env.clone(), self.grant.lease().clone(), self.stop_margin * 3 / 4);
        self.env.spawn(Executor::User, async move {
            // A busy runtime may get here late.
            if !lease.is_held() {
                return None;
            }
            let handler = AssertUnwindSafe(handler).catch_unwind();
            let cutoff = async { env.sleep_until(lease.await_loss().await.1 + grace).await };
            tokio::select! {
                biased;
                ending = handler => Some(ending.unwrap_or_else(|panic| Err(describe(&*panic)))),
                () = cutoff => None,
            }
        })
    }

    /// Asks the handler to finish when it is time, and revokes the lease if it does not.
    async fn oversee(
        &self,
        mut handler: Task<Ending>,
        handover: impl Future<Output = ()>,
    ) -> Ending {
        let (env, lease) = (self.env, self.grant.lease());
        let out_of_time = async {
            tokio::select! {
                biased;
                () = lease.stop_requested() => {}
                () = handover => self.grant.request_stop(),
            }
            if env.within(self.handoff_timeout, lease.lost()).await.is_none() {
                tracing::warn!(key = ?lease.key(), "a handler missed its handoff timeout");
                self.grant.revoke(LossReason::HandoffTimedOut);
            }
            env.sleep_until(lease.await_loss().await.1 + self.stop_margin).await;
        };
        tokio::select! {
            biased;
            ending = &mut handler => ending.flatten(),
            () = out_of_time => {
                tracing::warn!(key = ?lease.key(), "a handler is stuck; its key is declined until it ends");
                None
            }
        }
    }
}

fn describe(panic: &(dyn Any + Send)) -> String {
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or_else(|| panic.downcast_ref::<&str>().copied());
    format!("the handler panicked: {}", message.unwrap_or("no message"))
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
