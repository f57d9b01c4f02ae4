//! One call for a permit: queueing, taking an id, holding it and releasing it.
//!
//! A claim runs as its own task, so a caller that cancels interrupts no write. The task is only
//! notified, and undoes whatever it has done.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::claimant::Claimant;
use super::error::{AcquireError, AcquireResult};
use super::handle::PermitGrant;
use super::pool_state::PoolState;
use super::pool_watcher::PoolWatcher;
use super::row::{PoolRow, Waiter, no_such_pool, slot_key};
use crate::lease::{HeldLease, LeaseRef, LeaseRow, RowWrite};
use crate::member::Member;
use crate::metrics;
use crate::names::{ClaimId, Incarnation, Labels};
use crate::runtime::{Env, millis};
use crate::store::{Kind, Written};

/// `Ok(None)` if no id was free and the claim would not wait.
pub(super) type ClaimResult = AcquireResult<Option<PermitGrant>>;

pub(super) struct Claim {
    pub claimant: Arc<Claimant>,
    pub id: ClaimId,
    pub will_wait: bool,
    /// The caller has dropped its future, or its permit.
    pub dropped: CancellationToken,
}

/// Why a claim got no permit.
enum ClaimError {
    /// The caller cancelled, or would not wait.
    Withdrawn,
    Failed(AcquireError),
}

impl<E: Into<AcquireError>> From<E> for ClaimError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

impl Claim {
    /// Returns once nothing of the claim is left in the store, or its member has lapsed.
    pub async fn run(self, reply: oneshot::Sender<ClaimResult>) {
        let admission = async {
            // A claim that will not wait may watch the pool for a while, and must not block others.
            let enqueue_lock =
                if self.will_wait { Some(self.claimant.enqueue_lock.lock().await) } else { None };
            Ok((enqueue_lock, self.check_admission().await?))
        };
        let (enqueue_lock, idle_at) = match self.unless_dropped(admission).await {
            Ok(admitted) => admitted,
            Err(error) => return reply_without_permit(reply, error),
        };
        let membership = match self.claimant.membership(&self.dropped).await {
            Ok(membership) => membership,
            Err(error) => return reply_without_permit(reply, error.into()),
        };
        let (member, deadline) = (&membership.member, &membership.member.deadline);
        let attempt = async {
            self.join_queue(member, idle_at).await?;
            drop(enqueue_lock);
            self.await_turn(member).await
        };
        match deadline.guard(attempt).await.filter(|_| deadline.is_in_future()) {
            Some(Ok((held, grant))) => {
                metrics::permit_granted();
                // If the caller has gone, `dropped` is set.
                let _ = reply.send(Ok(Some(grant)));
                self.hold(member, held).await;
            }
            Some(Err(error)) => {
                reply_without_permit(reply, error);
                deadline.guard(self.leave_queue()).await;
            }
            None => {
                tracing::debug!("a waiter lapsed");
                let pool = self.claimant.store.pool.clone();
                reply_without_permit(reply, AcquireError::Lapsed { pool }.into());
            }
        }
        self.claimant.leave(membership).await;
    }

    /// Rejects the claim early if it can, before a member row is written. If the pool has another
    /// size but is idle, returns the version of its row at which it was idle.
    async fn check_admission(&self) -> Result<Option<u64>, ClaimError> {
        let give_up = self.env().now() + self.claimant.timing.lease;
        let mut watcher = self.watcher();
        loop {
            match self.try_admission(&mut watcher).await {
                Err(ClaimError::Failed(error)) if self.env().now() < give_up => {
                    self.back_off(error).await?
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_admission(&self, watcher: &mut PoolWatcher) -> Result<Option<u64>, ClaimError> {
        let Claimant { store, size, .. } = &*self.claimant;
        let pool = store.read().await?;
        let has_our_size = |pool: &PoolRow| size.is_none_or(|size| size == pool.size);
        if pool.is_unused() && size.is_none() {
            return Err(no_such_pool(&store.pool).into());
        } else if pool.is_unused() || (has_our_size(&pool) && self.will_wait) {
            return Ok(None);
        }
        let admits = |it: &PoolState| {
            if has_our_size(&it.pool) {
                self.will_wait || it.id_for(self.id).is_some()
            } else {
                it.is_idle() && it.unreadable.is_empty()
            }
        };
        let state = watcher.refresh_until(admits).await?;
        let other_size = size.filter(|_| !has_our_size(&state.pool));
        if admits(&state) {
            return Ok(other_size.map(|_| state.pool.version));
        }
        store.check_slots(&state)?;
        let Some(size) = other_size else { return Err(ClaimError::Withdrawn) };
        Err(state.pool.mismatch(&store.pool, size).into())
    }

    /// Must not be cancelled: an abandoned write could land later, and orphan a queue entry.
    async fn join_queue(&self, member: &Member, idle_at: Option<u64>) -> AcquireResult<()> {
        let Claimant { store, size, timing, .. } = &*self.claimant;
        let (duration_ms, since_ms) = (millis(timing.lease), self.env().wall_ms());
        let waiter = Waiter { claim: self.id, member: member.id, duration_ms, since_ms };
        let admit = |pool: &mut PoolRow| pool.admit(&store.pool, &waiter, *size, idle_at);
        loop {
            match store.try_edit(admit).await {
                Ok(before) if idle_at == Some(before.version) => {
                    tracing::info!(pool = %store.pool, size, "an idle pool took a new size");
                    return Ok(());
                }
                Ok(_) => return Ok(()),
                Err(error) => self.back_off(error).await?,
            }
        }
    }

    async fn leave_queue(&self) {
        let leave = |pool: &mut PoolRow| pool.queue.retain(|waiter| waiter.claim != self.id);
        while let Err(error) = self.claimant.store.edit(leave).await {
            if let Err(error) = self.back_off(error).await {
                return tracing::debug!(%error, "cannot leave a queue");
            }
        }
    }

    async fn await_turn(
        &self,
        member: &Arc<Member>,
    ) -> Result<(HeldLease, PermitGrant), ClaimError> {
        let mut watcher = self.watcher();
        loop {
            let attempt = match self.unless_dropped(self.find_turn(&mut watcher)).await {
                Ok((state, id)) => self.take(member, state, id).await,
                Err(ClaimError::Failed(error)) => Err(error),
                Err(ClaimError::Withdrawn) => return Err(ClaimError::Withdrawn),
            };
            match attempt {
                Ok(Some(won)) => return Ok(won),
                Ok(None) => {}
                Err(error) => self.back_off(error).await?,
            }
        }
    }

    async fn find_turn(&self, watcher: &mut PoolWatcher) -> Result<(PoolState, u32), ClaimError> {
        let store = &self.claimant.store;
        loop {
            let state = watcher.refresh().await?;
            if state.pool.position_of(self.id).is_none() {
                return Err(store.damaged("this waiter's place in its queue was removed").into());
            }
            let readable = store.check_slots(&state);
            if let Some(id) = state.id_for(self.id) {
                if let Err(error) = readable {
                    tracing::warn!(%error, "skipped an id whose row is unreadable");
                }
                return Ok((state, id));
            }
            readable?;
            if self.will_wait {
                watcher.wait_for_change(&state, self.id).await?;
            } else if watcher.has_suspects(&state) {
                watcher.wait_for_next_refresh().await;
            } else {
                return Err(ClaimError::Withdrawn);
            }
        }
    }

    /// `None` if it lost a race, and must read the pool again.
    async fn take(
        &self,
        member: &Arc<Member>,
        mut state: PoolState,
        id: u32,
    ) -> AcquireResult<Option<(HeldLease, PermitGrant)>> {
        let (store, size) = (&self.claimant.store, state.pool.size);
        if let Some(resizing) = state.pool.resizing {
            store.end_resizing(resizing).await?;
        }
        let (client, key) = (store.client.clone(), slot_key(&store.pool, id));
        let slot = match state.slots.remove(&id) {
            Some(slot) => slot,
            None => {
                let slot =
                    LeaseRow::new(Incarnation(self.env().random()), Vec::new(), Labels::new());
                let RowWrite { condition, change } = slot.creation();
                match client.write(Kind::Permits, &key, &condition, &change).await? {
                    Written::Applied(_) => slot,
                    Written::Refused(_) => return Ok(None),
                }
            }
        };
        let slot_ref = LeaseRef { member: Arc::clone(member), client, kind: Kind::Permits, key };
        let Some(mut held) = slot_ref.take_for(self.id, slot).await else { return Ok(None) };

        // The size is in another row, so the take could not be conditional on it.
        match store.read().await {
            Ok(pool) if pool.grants_under(size) => {
                let (token, deadline) = (held.token(), member.deadline.clone());
                Ok(Some((held, PermitGrant { id, size, token, deadline })))
            }
            resized_or_failed => {
                if resized_or_failed.is_ok() {
                    tracing::debug!("a take was undone by a resizing");
                }
                self.release(&mut held).await;
                resized_or_failed.map(|_| None)
            }
        }
    }

    /// Returns once the holder has stopped, or has had its margin.
    async fn hold(&self, member: &Member, mut held: HeldLease) {
        let holding = async {
            self.dropped.run_until_cancelled(self.evict_dead_holders()).await;
            self.release(&mut held).await;
        };
        member.deadline.guard(async { tokio::join!(biased; holding, self.leave_queue()) }).await;
        metrics::permit_ended(!self.dropped.is_cancelled());
        if let Err(deadline) = member.deadline.check() {
            self.env().before(deadline + member.timing.stop_margin, self.dropped.cancelled()).await;
        }
    }

    async fn release(&self, held: &mut HeldLease) {
        held.release().await;
        self.claimant.store.announce_release().await;
    }

    /// Frees the ids of dead holders even while no one waits. The interval grows with the number of
    /// holders, so that their total cost stays the same.
    async fn evict_dead_holders(&self) {
        let (env, lease, mut holders) = (self.env(), self.claimant.timing.lease, 1);
        loop {
            env.sleep(env.jitter(lease * 2 * holders)).await;
            match self.watcher().refresh_until(|_| false).await {
                Ok(state) => holders = state.held().count().max(1) as u32,
                Err(error) => tracing::debug!(%error, "cannot check a pool for dead holders"),
            }
        }
    }

    /// Sleeps after a transient error, and returns any other.
    async fn back_off(&self, error: AcquireError) -> AcquireResult<()> {
        if !error.is_transient() {
            return Err(error);
        }
        self.env().sleep(self.env().jitter(self.claimant.timing.retry())).await;
        Ok(())
    }

    async fn unless_dropped<T>(
        &self,
        work: impl Future<Output = Result<T, ClaimError>>,
    ) -> Result<T, ClaimError> {
        self.dropped.run_until_cancelled(work).await.unwrap_or(Err(ClaimError::Withdrawn))
    }

    fn watcher(&self) -> PoolWatcher {
        PoolWatcher::new(self.claimant.store.clone(), self.claimant.timing)
    }

    fn env(&self) -> &Env {
        &self.claimant.store.client.env
    }
}

fn reply_without_permit(reply: oneshot::Sender<ClaimResult>, error: ClaimError) {
    // The caller may have gone.
    let _ = reply.send(match error {
        ClaimError::Withdrawn => Ok(None),
        ClaimError::Failed(error) => Err(error),
    });
}
