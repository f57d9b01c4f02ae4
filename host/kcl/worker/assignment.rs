//! What a handler can know and do on a KCL table, beyond what every [`Lease`] offers.

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::{mpsc, oneshot};

use crate::kcl::rows::ResolvedLatest;
use crate::kcl::{LeaseRecord, Pending, Position, Shard};
use crate::runtime::lock;
use crate::{Lease, Result};

/// A change that only the holder of a lease may make.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Update {
    /// Stores how far the work has come, and clears a pending checkpoint. It cannot go backwards.
    Checkpoint(Position),
    /// Stores a pending checkpoint, which the next holder sees if it is never committed.
    Prepare(Pending),
    /// Gives each of the shard's children a lease at `TRIM_HORIZON`, and then checkpoints
    /// `SHARD_END`. The children are in the shard's own stream, whatever they say.
    ///
    /// It is an [`Error::Conflict`](crate::Error::Conflict) while the other parent of a merge has
    /// no lease yet, since the child would not wait for that parent. Try again later.
    Finish(Vec<Shard>),
}

/// A write that a handler or its reader asks for.
pub(super) enum Change {
    Update(Update),
    ResolveLatest(ResolvedLatest),
}

pub(super) type Order = (Change, oneshot::Sender<Result<()>>);

/// It travels with the [`Lease`].
pub(super) struct Desk {
    /// As of the take, or the last update.
    pub record: Mutex<LeaseRecord>,
    pub orders: mpsc::Sender<Order>,
}

/// A held shard. The lease's token is its concurrency token: no update outlives the holding.
#[derive(Clone)]
pub struct Assignment {
    lease: Lease,
    desk: Arc<Desk>,
}

impl Assignment {
    /// `None` if the lease is not from a KCL table.
    pub fn of(lease: &Lease) -> Option<Self> {
        Some(Self { lease: lease.clone(), desk: lease.attachment()? })
    }

    /// The holding, with its key and token.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// The shard's id, stream and parents.
    pub fn shard(&self) -> Shard {
        lock(&self.desk.record).shard.clone()
    }

    /// Where to resume.
    pub fn checkpoint(&self) -> Position {
        lock(&self.desk.record).checkpoint.clone()
    }

    /// The checkpoint that this holder or an earlier one prepared, and did not commit.
    pub fn pending(&self) -> Option<Pending> {
        lock(&self.desk.record).pending.clone()
    }

    /// The errors are those of [`Lease::checkpoint`], and
    /// [`Error::Invalid`](crate::Error::Invalid) for a position before the stored one.
    pub async fn update(&self, update: Update) -> Result<()> {
        self.lease.ask_through(&self.desk.orders, |reply| (Change::Update(update), reply)).await
    }

    /// It changes no checkpoint but `LATEST`.
    pub(crate) async fn resolve_latest(&self, to: ResolvedLatest) -> Result<()> {
        self.lease.ask_through(&self.desk.orders, |reply| (Change::ResolveLatest(to), reply)).await
    }

    pub(crate) fn record(&self) -> LeaseRecord {
        lock(&self.desk.record).clone()
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Assignment").field(&self.lease).finish()
    }
}
