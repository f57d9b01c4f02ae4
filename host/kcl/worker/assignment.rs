//! What a handler can know and do on a KCL table, beyond what every [`Lease`] offers.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::kcl::rows::ResolvedLatest;
use crate::kcl::{LeaseRecord, Pending, Position, Shard};
use crate::kinesis::HELD_SHARDS;
use crate::lease::{LeaseMap, LeaseUpdate, Mailbox};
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

/// A write that a handler or the shard reader asks for.
pub(super) enum KclUpdate {
    /// Through [`Lease`].
    Generic(LeaseUpdate),
    /// Through [`Assignment`].
    Public(Update),
    /// It changes no checkpoint but `LATEST`.
    ResolveLatest(ResolvedLatest),
}

pub(super) struct AssignmentState {
    /// As of the take, or the last update.
    pub(super) record: Mutex<LeaseRecord>,
    pub(super) requests: Mailbox<KclUpdate>,
}

static ASSIGNMENTS: LeaseMap<Arc<AssignmentState>> = LeaseMap::new();

impl AssignmentState {
    /// Makes the state available to [`Assignment::of`] and to the shard reader.
    pub(super) fn register(lease: &Lease, record: LeaseRecord) -> Arc<Self> {
        let state = Arc::new(Self { record: Mutex::new(record), requests: Mailbox::new() });
        ASSIGNMENTS.insert(lease, Arc::clone(&state));
        HELD_SHARDS.insert(lease, state.clone());
        state
    }

    pub fn record(&self) -> LeaseRecord {
        lock(&self.record).clone()
    }

    pub async fn update(&self, lease: &Lease, update: KclUpdate) -> Result<()> {
        lease.ask_through(&self.requests, Some(update)).await
    }
}

/// A held shard. The lease's token is its concurrency token: no update outlives the holding.
#[derive(Clone)]
pub struct Assignment {
    lease: Lease,
    state: Arc<AssignmentState>,
}

impl Assignment {
    /// `None` if the lease is not from a KCL table.
    pub fn of(lease: &Lease) -> Option<Self> {
        Some(Self { lease: lease.clone(), state: ASSIGNMENTS.get(lease)? })
    }

    /// The holding, with its key and token.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// The shard's id, stream and parents.
    pub fn shard(&self) -> Shard {
        self.state.record().shard
    }

    /// Where to resume.
    pub fn checkpoint(&self) -> Position {
        self.state.record().checkpoint
    }

    /// The checkpoint that this holder or an earlier one prepared, and did not commit.
    pub fn pending(&self) -> Option<Pending> {
        self.state.record().pending
    }

    /// The errors are those of [`Lease::checkpoint`], and
    /// [`Error::Invalid`](crate::Error::Invalid) for a position before the stored one.
    pub async fn update(&self, update: Update) -> Result<()> {
        self.state.update(&self.lease, KclUpdate::Public(update)).await
    }
}

impl fmt::Debug for Assignment {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Assignment").field(&self.lease).finish()
    }
}
