//! One call for a permit, from the back of the queue to the release.
//!
//! It runs as a task of its own, so a caller that goes away interrupts no write: the task is only
//! told, and undoes whatever it has done.

mod holding;
mod queueing;

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::AcquireError;
use super::error::Outcome;
use super::handle::Terms;
use super::life::Claimant;
use super::lookout::Lookout;
use crate::metrics;
use crate::names::ClaimId;
use crate::runtime::Env;

/// `Ok(None)` if the claim would not wait, and would have had to.
pub(super) type Answer = Outcome<Option<Terms>>;

pub(super) struct Claim {
    pub claimant: Arc<Claimant>,
    pub id: ClaimId,
    pub will_wait: bool,
    /// The caller has dropped its future, or its permit.
    pub dropped: CancellationToken,
}

/// How a claim stops short of a permit.
enum Stop {
    /// Its caller has gone, or would not wait.
    Withdrawn,
    Failed(AcquireError),
}

impl<E: Into<AcquireError>> From<E> for Stop {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Claim {
    /// Returns once nothing of the claim is left in the store, or its member has lapsed.
    pub async fn run(self, reply: oneshot::Sender<Answer>) {
        let arrival = async {
            // One that will not wait may watch the pool for a while, and must hold up no other.
            let door = if self.will_wait { Some(self.claimant.door.lock().await) } else { None };
            Ok((door, self.approach().await?))
        };
        let (door, idle_at) = match self.unless_dropped(arrival).await {
            Ok(arrived) => arrived,
            Err(stop) => return refuse(reply, stop),
        };
        let life = match self.claimant.enter(&self.dropped).await {
            Ok(life) => life,
            Err(error) => return refuse(reply, error.into()),
        };
        let (member, deadline) = (&life.member, &life.member.deadline);
        let attempt = async {
            self.join_queue(member, idle_at).await?;
            drop(door);
            self.await_turn(member).await
        };
        match deadline.guard(attempt).await.filter(|_| deadline.is_in_future()) {
            Some(Ok((held, terms))) => {
                metrics::permit_granted();
                // If the caller has gone, `dropped` says so.
                let _ = reply.send(Ok(Some(terms)));
                self.hold(member, held).await;
            }
            Some(Err(stop)) => {
                refuse(reply, stop);
                deadline.guard(self.leave_queue()).await;
            }
            None => {
                tracing::debug!("a waiter lapsed");
                refuse(
                    reply,
                    AcquireError::Lapsed { pool: self.claimant.desk.pool.clone() }.into(),
                );
            }
        }
        self.claimant.exit(life).await;
    }

    /// Pauses after an error that may pass, and hands back any other.
    async fn ride_out(&self, error: AcquireError) -> Outcome<()> {
        if !error.may_pass() {
            return Err(error);
        }
        self.env().sleep(self.env().jitter(self.claimant.timing.retry())).await;
        Ok(())
    }

    async fn unless_dropped<T>(
        &self,
        work: impl Future<Output = Result<T, Stop>>,
    ) -> Result<T, Stop> {
        self.dropped.run_until_cancelled(work).await.unwrap_or(Err(Stop::Withdrawn))
    }

    fn lookout(&self) -> Lookout<'_> {
        Lookout::new(&self.claimant.desk, self.claimant.timing)
    }

    fn env(&self) -> &Env {
        &self.claimant.desk.client.env
    }
}

fn refuse(reply: oneshot::Sender<Answer>, stop: Stop) {
    // The caller may have gone.
    let _ = reply.send(match stop {
        Stop::Withdrawn => Ok(None),
        Stop::Failed(error) => Err(error),
    });
}
