//! Leading a KCL 3 fleet: holding its lock, and placing its leases by a policy.

mod builder;
mod candidate;
mod lock;
mod plan;
mod round;

use std::fmt;

use tokio_util::sync::CancellationToken;

pub use self::builder::LeaderBuilder;
pub(super) use self::candidate::LockCandidate;
pub(super) use self::lock::ElectionMode;
use super::LeaseTable;
use crate::Admin;

/// The leader of a KCL 3 fleet, which holds no lease itself.
///
/// It takes the lock from a live worker, and starts to act once that worker must have stopped:
/// after 133 s with KCL's defaults. While the fleet is in taker mode, it waits.
///
/// Dropping it starts to hand the lock back, but only [`shutdown`](Self::shutdown) waits for that.
#[must_use = "a leader resigns when it is dropped"]
pub struct Leader {
    admin: Admin,
    stop: CancellationToken,
    gone: CancellationToken,
}

impl Leader {
    /// Starts to describe a leader of the fleet on `table`.
    pub fn builder(table: LeaseTable) -> LeaderBuilder {
        LeaderBuilder::new(table)
    }

    /// Shows the fleet, and swaps policies, pins and drains.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// Deletes the lock, so that a Java worker takes it at its next look.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.gone.cancelled().await;
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl fmt::Debug for Leader {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("kcl::Leader").field("admin", &self.admin).finish_non_exhaustive()
    }
}
