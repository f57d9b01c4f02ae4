//! Writing a handler's checkpoints and other updates to a KCL table.

use std::sync::Arc;

use super::owned_lease::OwnedLease;
use super::{AssignmentState, KclUpdate, KclWorker, Update};
use crate::kcl::shards::create_children;
use crate::kcl::{LeaseRecord, Position, Shard};
use crate::lease::{Failure, Grant, LeaseUpdate, LeaseWriter, UpdateRequest};
use crate::names::Checkpoint;
use crate::runtime::lock;
use crate::{Error, Result};

/// Every renewal is charged for the whole row.
const MAX_STATE_BYTES: usize = 32 * 1024;

pub(super) struct TableWriter<'a> {
    pub worker: &'a KclWorker,
    pub owned: &'a OwnedLease,
    pub assignment: Arc<AssignmentState>,
}

impl LeaseWriter for TableWriter<'_> {
    type Update = KclUpdate;
    const HAS_TRANSACTIONS: bool = false;

    async fn next_request(&mut self, grant: &Grant) -> UpdateRequest<KclUpdate> {
        tokio::select! {
            biased;
            request = self.assignment.requests.receive() => request,
            UpdateRequest { update, reply } = grant.next_request() => {
                UpdateRequest { update: update.map(KclUpdate::Generic), reply }
            }
        }
    }

    async fn write(
        &mut self,
        update: KclUpdate,
        grant: &Grant,
        _: impl Fn() -> bool,
    ) -> Result<()> {
        apply(self.worker, self.owned, update).await?;
        let row = self.owned.record();
        *lock(&self.assignment.record) = row.clone();
        grant.stored(LeaseUpdate::Checkpoint(Checkpoint::new(row.checkpoint.to_string())?));
        if row.is_finished() {
            grant.stored(LeaseUpdate::Finish);
        }
        if grant.last_success().is_some() {
            self.clear_failure(grant).await?;
        }
        Ok(())
    }

    async fn reload(&mut self, _: &Grant) -> Result<()> {
        Ok(())
    }

    fn failure(&self) -> Option<Failure> {
        lock(&self.owned.failure).clone()
    }

    /// The next renewal removes it from the row.
    async fn clear_failure(&mut self, _: &Grant) -> Result<()> {
        *lock(&self.owned.failure) = None;
        Ok(())
    }
}

async fn apply(worker: &KclWorker, owned: &OwnedLease, update: KclUpdate) -> Result<()> {
    let table = &worker.table;
    let update = match update {
        KclUpdate::Public(update) => update,
        KclUpdate::Generic(LeaseUpdate::Checkpoint(text)) => Update::Checkpoint(text.parse()?),
        KclUpdate::Generic(LeaseUpdate::Finish) => Update::Finish(Vec::new()),
        KclUpdate::Generic(LeaseUpdate::Address(_)) => {
            return Err(Error::Invalid("a KCL table has no place for an address".into()));
        }
        // Java workers share the row, so a schedule's progress lasts only as long as the holding.
        KclUpdate::Generic(LeaseUpdate::Schedule(_)) => return Ok(()),
        KclUpdate::ResolveLatest(to) => {
            let write = |row: &LeaseRecord| match row.checkpoint {
                Position::Latest => Ok(row.resolving_latest(&to)),
                // An unanswered attempt has landed.
                _ => Ok(row.renewal(None)),
            };
            return owned.update(table, write).await;
        }
    };
    match &update {
        Update::Finish(children) => finish(worker, owned, children).await,
        Update::Checkpoint(Position::ShardEnd) => finish(worker, owned, &[]).await,
        Update::Checkpoint(to) => {
            owned
                .update(table, |row| check_not_backwards(row, to).map(|()| row.checkpointing(to)))
                .await
        }
        Update::Prepare(pending) => {
            let bytes = pending.state.as_ref().map_or(0, Vec::len);
            if bytes > MAX_STATE_BYTES {
                return Err(Error::Invalid(format!(
                    "the pending state has {bytes} bytes; shorten it to {MAX_STATE_BYTES}"
                )));
            }
            let change = |row: &_| {
                check_not_backwards(row, &pending.position).map(|()| row.preparing(pending))
            };
            owned.update(table, change).await
        }
    }
}

async fn finish(worker: &KclWorker, owned: &OwnedLease, known: &[Shard]) -> Result<()> {
    let (streams, table) = (worker.streams.as_ref(), &worker.table);
    let children = create_children(streams, table, &owned.record().shard, known).await?;
    owned.update(table, |row| Ok(row.finishing(&children))).await
}

fn check_not_backwards(row: &LeaseRecord, to: &Position) -> Result<()> {
    if *to < row.checkpoint {
        let stored = &row.checkpoint;
        return Err(Error::Invalid(format!(
            "the checkpoint {to} is before the stored one, {stored}"
        )));
    }
    Ok(())
}
