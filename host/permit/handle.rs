//! What a holder is given.

use std::fmt;

use tokio_util::sync::{CancellationToken, DropGuard};

use super::PoolName;
use crate::LossReason;
use crate::member::Validity;
use crate::names::Token;

/// One holding of one id. Dropping it frees the id.
///
/// While [`is_held`](Self::is_held) is true here, it is true of no other permit with this id. That
/// says nothing of a moment later, since a process can be paused at any point. To protect a resource
/// against that too, send it the [`token`](Self::token) and have it refuse lower ones.
#[must_use = "a permit is released when it is dropped"]
pub struct Permit {
    pub(super) terms: Terms,
    pub(super) tether: Tether,
}

/// What is fixed about a holding.
pub(super) struct Terms {
    pub pool: PoolName,
    pub id: u32,
    pub size: u32,
    pub token: Token,
    pub validity: Validity,
}

/// The caller's end of a claim. Dropping it tells the claim's task to clear up.
pub(super) struct Tether {
    pub on_drop: DropGuard,
    pub cleared: CancellationToken,
}

impl Tether {
    pub async fn cut(self) {
        drop(self.on_drop);
        self.cleared.cancelled().await;
    }
}

impl Permit {
    /// A number below [`size`](Self::size) that no other holder has.
    pub fn id(&self) -> u32 {
        self.terms.id
    }

    /// The pool's size when the permit was granted. It is the size that was named, unless the pool
    /// was resized while the call waited.
    pub fn size(&self) -> u32 {
        self.terms.size
    }

    /// The pool's name.
    pub fn pool(&self) -> &PoolName {
        &self.terms.pool
    }

    /// The fencing token. It is above that of every earlier holding of this id.
    pub fn token(&self) -> Token {
        self.terms.token
    }

    /// Whether this process holds the permit at this moment, by its own clock. Once false, always
    /// false. It makes no call to the store.
    pub fn is_held(&self) -> bool {
        self.validity().is_valid()
    }

    /// Completes when the permit is no longer held, because no beat was applied in time. Stop at
    /// once: after the stopping margin another process may have the id.
    pub async fn lost(&self) -> LossReason {
        self.validity().lapsed().await;
        LossReason::Lapsed
    }

    /// Frees the id as dropping does, and waits until the store has it so. If the store is away, this
    /// returns after about one lease duration, when others may take the id anyway.
    pub async fn release(self) {
        self.tether.cut().await;
    }

    pub(crate) fn validity(&self) -> &Validity {
        &self.terms.validity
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
