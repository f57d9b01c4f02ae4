//! The handle of a held permit.

use std::fmt;
use std::time::Duration;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::PoolName;
use super::pool_store::PoolStore;
use crate::LossReason;
use crate::member::{Deadline, Timing};
use crate::names::Token;

/// However long the lease duration, a holder that awaits a resizing reads the pool's row this often.
const SLOWEST_POLL: Duration = Duration::from_secs(5);

/// One holding of one id. Dropping it frees the id.
///
/// While [`is_held`](Self::is_held) is true here, it is true of no other permit with this id. That
/// says nothing of a moment later, since a process can be paused at any point. To protect a resource
/// against that too, send it the [`token`](Self::token) and have it refuse lower ones.
#[must_use = "a permit is released when it is dropped"]
pub struct Permit {
    pub(super) grant: PermitGrant,
    pub(super) guard: ReleaseGuard,
    /// For the caller's runtime.
    pub(super) store: PoolStore,
    pub(super) timing: Timing,
}

pub(super) struct PermitGrant {
    pub id: u32,
    pub size: u32,
    pub token: Token,
    pub deadline: Deadline,
}

/// Dropping this makes the claim's task release its id or leave the queue.
pub(super) struct ReleaseGuard {
    pub on_drop: DropGuard,
    pub cleaned_up: CancellationToken,
}

impl ReleaseGuard {
    pub async fn release(self) {
        drop(self.on_drop);
        self.cleaned_up.cancelled().await;
    }
}

impl Permit {
    /// A number below [`size`](Self::size) that no other holder has.
    pub fn id(&self) -> u32 {
        self.grant.id
    }

    /// The pool's size when the permit was granted. It is the size that was named, unless the pool
    /// was resized while the call waited.
    pub fn size(&self) -> u32 {
        self.grant.size
    }

    /// The pool's name.
    pub fn pool(&self) -> &PoolName {
        &self.store.pool
    }

    /// The fencing token. It is above that of every earlier holding of this id.
    pub fn token(&self) -> Token {
        self.grant.token
    }

    /// Whether this process holds the permit at this moment, by its own clock. Once false, always
    /// false. It makes no call to the store.
    pub fn is_held(&self) -> bool {
        self.deadline().is_in_future()
    }

    /// Completes when the permit is no longer held, because no beat was applied in time. Stop at
    /// once: after the stopping margin another process may have the id.
    pub async fn lost(&self) -> LossReason {
        self.deadline().lapsed().await;
        LossReason::Lapsed
    }

    /// Completes with the pool's new size once it has been resized. The permit is still held, and
    /// unless the resizing allows overlap, no one gets an id until it is released.
    ///
    /// While it is awaited, it reads one row at once and then each beat.
    pub async fn resized(&self) -> u32 {
        loop {
            match self.store.read().await {
                Ok(pool) if !pool.is_unused() && !pool.grants_under(self.size()) => {
                    return pool.size;
                }
                Ok(_) => {}
                Err(error) => tracing::debug!(%error, "cannot read a pool's size"),
            }
            self.store.client.env.sleep(self.timing.beat().min(SLOWEST_POLL)).await;
        }
    }

    /// Frees the id as dropping does, and waits until the store has recorded that. If the store is
    /// unavailable, this returns after about one lease duration, when others may take the id
    /// anyway.
    pub async fn release(self) {
        self.guard.release().await;
    }

    pub(crate) fn deadline(&self) -> &Deadline {
        &self.grant.deadline
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (out.debug_struct("Permit").field("pool", self.pool()).field("id", &self.id()))
            .field("token", &self.token().get())
            .field("held", &self.is_held())
            .finish_non_exhaustive()
    }
}
