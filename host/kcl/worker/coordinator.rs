//! The calls that a running worker offers.

use std::fmt;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::{Assignment, Builder, KclWorker, Update};
use crate::kcl::{LeaseRecord, LeaseTable, Mode};
use crate::names::{Key, Token, WorkerName};
use crate::runtime::Executor;
use crate::{Admin, Error, Lease, LossReason, Result};

/// One worker on a KCL lease table, alone or among Java workers. It runs a handler for each shard
/// that it holds, once the shard's parents have finished.
///
/// Dropping it starts a graceful shutdown, but only [`shutdown`](Self::shutdown) waits for one.
#[must_use = "a coordinator leaves the fleet when it is dropped"]
pub struct Coordinator {
    pub(super) worker: Arc<KclWorker>,
    pub(super) table: LeaseTable,
    pub(super) admin: Admin,
    pub(super) left: CancellationToken,
}

impl Coordinator {
    /// Starts to describe a worker on `table`.
    pub fn builder(table: LeaseTable) -> Builder {
        Builder::new(table)
    }

    /// This worker's id, as it stands in `leaseOwner`.
    pub fn name(&self) -> &WorkerName {
        &self.worker.name
    }

    /// The table's own operations.
    pub fn table(&self) -> &LeaseTable {
        &self.table
    }

    /// The whole fleet, as [`watch`](crate::kcl::watch) shows it.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// The mode that this worker last read, and follows.
    pub fn mode(&self) -> Mode {
        self.worker.mode()
    }

    /// False once a shutdown has begun.
    pub fn is_running(&self) -> bool {
        !self.worker.stopping.is_cancelled()
    }

    /// The leases whose handlers are running, in the order of their keys.
    pub fn held(&self) -> Vec<Lease> {
        self.worker.owned_leases().iter().filter_map(|owned| owned.held_lease()).collect()
    }

    /// The lease for this key, if its handler is running. [`Lease::record_load`] is its throughput
    /// recorder, and counts bytes.
    pub fn lease(&self, key: &str) -> Option<Lease> {
        self.worker.owned(key)?.held_lease()
    }

    /// The shard, stream, parents, checkpoint and token of each of [`held`](Self::held).
    pub fn assignments(&self) -> Vec<Assignment> {
        self.held().iter().filter_map(Assignment::of).collect()
    }

    /// Every row that this worker renews, also those that are finished or wait to run.
    pub fn owned(&self) -> Vec<LeaseRecord> {
        self.worker.owned_leases().iter().map(|owned| owned.record()).collect()
    }

    /// Every lease of the fleet, read afresh.
    pub async fn all_leases(&self) -> Result<Vec<LeaseRecord>> {
        self.table.leases().await
    }

    /// As [`Assignment::update`]. If the key is not held under this token, nothing is sent.
    pub async fn update(&self, key: &Key, token: Token, update: Update) -> Result<()> {
        let lease = self.lease(key).filter(|lease| lease.token() == token);
        match lease.as_ref().and_then(Assignment::of) {
            Some(assignment) => assignment.update(update).await,
            None => Err(Error::NotHolder { key: key.clone(), reason: LossReason::Superseded }),
        }
    }

    /// As [`Lease::give_back`], also for a lease that waits or is finished. It is left to the
    /// others for one taker's interval. Says whether this worker had it.
    pub fn give_back(&self, key: &str) -> bool {
        self.worker.owned(key).inspect(|owned| self.worker.give_up(owned)).is_some()
    }

    /// Renews every lease now, besides the regular passes.
    pub async fn renew_now(&self) -> Result<()> {
        let worker = Arc::clone(&self.worker);
        self.run_on(Executor::Heartbeat, async move { worker.renew_pass().await }).await
    }

    /// Makes a taker's pass now, and returns the keys that it took. The handler of a stolen one
    /// starts a lease duration later. In leader mode this is an [`Error::Conflict`].
    pub async fn take_now(&self) -> Result<Vec<Key>> {
        let worker = Arc::clone(&self.worker);
        self.run_on(Executor::Protocol, async move { worker.take_pass().await }).await
    }

    /// Halts taking, discovery and handoffs, and withdraws this worker's row. Renewals go on.
    pub fn stop_taking(&self) {
        self.worker.closed.cancel();
    }

    /// Waits up to 2 s for the passes under way, lets the handlers stop, and frees every lease.
    pub async fn shutdown(&self) {
        self.begin_shutdown();
        self.left.cancelled().await;
    }

    fn begin_shutdown(&self) {
        self.stop_taking();
        self.worker.stopping.cancel();
    }

    /// The pass goes on to its end even if the caller stops waiting.
    async fn run_on<T: Send + 'static>(
        &self,
        executor: Executor,
        pass: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, outcome) = tokio::sync::oneshot::channel();
        self.worker.env.spawn_detached(executor, async { drop(reply.send(pass.await)) });
        outcome.await.map_err(|_| Error::protocol_stopped())?
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.begin_shutdown();
    }
}

impl fmt::Debug for Coordinator {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("kcl::Coordinator").field("name", self.name()).finish_non_exhaustive()
    }
}
