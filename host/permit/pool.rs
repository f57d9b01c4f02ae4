//! The front door: one process's way into one pool.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::claim::{Answer, Claim};
use super::desk::Desk;
use super::error::Outcome;
use super::handle::Tether;
use super::life::Claimant;
use super::survey::inspect;
use super::{AcquireError, Builder, Overlap, Permit, PoolInfo, PoolName, resize};
use crate::names::ClaimId;
use crate::runtime::{Executor, lock};
use crate::{Error, Result, Store, metrics};

/// The ids from 0 up to a size, each of which has one holder at a time.
///
/// Clones share one heartbeat, which runs only while a call waits or a permit is held. Permits
/// outlive the pool that gave them.
#[derive(Clone)]
pub struct Pool {
    claimant: Arc<Claimant>,
    /// For the caller's runtime.
    desk: Desk,
    claims: Arc<Mutex<Vec<Progress>>>,
}

struct Progress {
    dropped: CancellationToken,
    cleared: CancellationToken,
}

impl Pool {
    /// Starts to describe a claimant of the pool with this name, which it expects to have this size.
    pub fn builder(store: Store, pool: impl Into<String>, size: u32) -> Builder {
        Builder::new(store, pool.into(), Some(size))
    }

    /// As [`builder`](Self::builder), for a claimant that takes whichever size the pool has. Its
    /// calls fail with [`Error::NotFound`] until another has made the pool by naming a size.
    pub fn existing(store: Store, pool: impl Into<String>) -> Builder {
        Builder::new(store, pool.into(), None)
    }

    pub(super) fn new(claimant: Claimant, desk: Desk) -> Self {
        Self { claimant: Arc::new(claimant), desk, claims: Arc::default() }
    }

    /// The pool's name.
    pub fn name(&self) -> &PoolName {
        &self.desk.pool
    }

    /// Waits in the queue, and returns the lowest id that is free when its turn comes.
    ///
    /// The future may be dropped at any point. Its place, and any id that it has just won, are then
    /// given up in the background.
    pub async fn acquire(&self) -> Result<Permit, AcquireError> {
        self.claim(true).await?.ok_or_else(stopped)
    }

    /// As [`acquire`](Self::acquire), but fails with [`AcquireError::TimedOut`] after `timeout`.
    /// That includes the calls to the store, so to ask without waiting, use
    /// [`try_acquire`](Self::try_acquire) and not a timeout of zero.
    pub async fn acquire_within(&self, timeout: Duration) -> Result<Permit, AcquireError> {
        let outcome = self.desk.client.env.within(timeout, self.acquire()).await;
        outcome
            .unwrap_or_else(|| Err(AcquireError::TimedOut { pool: self.name().clone(), timeout }))
    }

    /// The lowest free id, or `None` if every id is held or is due to an earlier waiter, or a
    /// resizing waits for the holders.
    ///
    /// It waits for no living holder. But if one seems to have died unwatched, this takes one lease
    /// duration to make sure: otherwise a pool that is only ever tried would stay full for good.
    pub async fn try_acquire(&self) -> Result<Option<Permit>, AcquireError> {
        self.claim(false).await
    }

    /// Waits until the permits and calls that have been dropped, or have timed out, are gone from
    /// the store. A process that exits sooner leaves them to lapse.
    pub async fn flush(&self) {
        let pending: Vec<_> = (lock(&self.claims).iter())
            .filter(|claim| claim.dropped.is_cancelled())
            .map(|claim| claim.cleared.clone())
            .collect();
        for cleared in pending {
            cleared.cancelled().await;
        }
    }

    /// Gives the pool another size, busy or not, and returns the one that it had.
    ///
    /// No id is granted under the new size until every holder has let go. Holders keep their ids, and
    /// learn of it from [`Permit::resized`]. Waiters keep their places, and are served under the new
    /// size. While the pool is in use, later calls must name the new size or none.
    pub async fn resize(&self, size: u32) -> Result<u32> {
        resize(&self.desk.client, self.name(), size, Overlap::Forbidden).await
    }

    /// As [`resize`](Self::resize), but ids are granted under the new size at once, so it suits only
    /// a pool that limits concurrency. Holders above a smaller size count against it.
    pub async fn resize_with_overlap(&self, size: u32) -> Result<u32> {
        resize(&self.desk.client, self.name(), size, Overlap::Allowed).await
    }

    /// The pool's size, holders and waiters, or `None` if it has never had a claimant.
    pub async fn info(&self) -> Result<Option<PoolInfo>> {
        Ok(inspect(&self.desk).await?)
    }

    async fn claim(&self, will_wait: bool) -> Outcome<Option<Permit>> {
        let (env, (tether, answer)) = (&self.desk.client.env, self.start_claim(will_wait));
        let (started, answer) = (env.now(), answer.await.map_err(|_| stopped())?);
        let verdict = metrics::Outcome::of_write(&answer, Option::is_some);
        metrics::operation("acquire", verdict, env.now().since(started));
        let refusal = match answer {
            Ok(Some(terms)) if terms.deadline.is_in_future() => {
                let (desk, timing) = (self.desk.clone(), self.claimant.timing);
                return Ok(Some(Permit { terms, tether, desk, timing }));
            }
            Ok(Some(terms)) => return Err(AcquireError::Lapsed { pool: terms.pool }),
            // Clearing up would wait for the same store.
            Err(error @ (AcquireError::Lapsed { .. } | AcquireError::Store(_))) => {
                return Err(error);
            }
            refusal => refusal.map(|_| None),
        };
        tether.cut().await;
        refusal
    }

    fn start_claim(&self, will_wait: bool) -> (Tether, oneshot::Receiver<Answer>) {
        let env = &self.desk.client.env;
        let (dropped, cleared) = (CancellationToken::new(), CancellationToken::new());
        let mut claims = lock(&self.claims);
        claims.retain(|claim| !claim.cleared.is_cancelled());
        claims.push(Progress { dropped: dropped.clone(), cleared: cleared.clone() });

        let tether = Tether { on_drop: dropped.clone().drop_guard(), cleared: cleared.clone() };
        let claimant = Arc::clone(&self.claimant);
        let claim = Claim { claimant, id: ClaimId(env.random()), will_wait, dropped };
        let (cleared, (reply, answer)) = (cleared.drop_guard(), oneshot::channel());
        env.spawn_detached(Executor::Protocol, async move {
            let _cleared = cleared;
            claim.run(reply).await;
        });
        (tether, answer)
    }
}

fn stopped() -> AcquireError {
    Error::protocol_stopped().into()
}

impl fmt::Debug for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (out.debug_struct("Pool").field("name", self.name()).field("size", &self.claimant.size))
            .finish_non_exhaustive()
    }
}
