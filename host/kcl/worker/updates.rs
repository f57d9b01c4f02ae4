//! Writing what a handler asks for.

use super::assignment::Change;
use super::owned_lease::OwnedLease;
use super::{Update, Worker};
use crate::kcl::shard_sync::create_children;
use crate::kcl::{LeaseRecord, Position, Shard};
use crate::{Error, Result};

/// Every renewal is charged for the whole row.
const MAX_STATE_BYTES: usize = 32 * 1024;

pub(super) async fn apply(worker: &Worker, owned: &OwnedLease, change: &Change) -> Result<()> {
    let table = &worker.table;
    let update = match change {
        Change::Update(update) => update,
        Change::ResolveLatest(to) => {
            let write = |row: &LeaseRecord| match row.checkpoint {
                Position::Latest => Ok(row.resolving_latest(to)),
                // An unanswered attempt has landed.
                _ => Ok(row.renewal(None)),
            };
            return owned.update(table, write).await;
        }
    };
    match update {
        Update::Finish(children) => finish(worker, owned, children).await,
        Update::Checkpoint(Position::ShardEnd) => finish(worker, owned, &[]).await,
        Update::Checkpoint(to) => {
            owned.update(table, |row| onwards(row, to).map(|()| row.checkpointing(to))).await
        }
        Update::Prepare(pending) => {
            let bytes = pending.state.as_ref().map_or(0, Vec::len);
            if bytes > MAX_STATE_BYTES {
                return Err(Error::Invalid(format!(
                    "the pending state has {bytes} bytes; shorten it to {MAX_STATE_BYTES}"
                )));
            }
            let change = |row: &_| onwards(row, &pending.position).map(|()| row.preparing(pending));
            owned.update(table, change).await
        }
    }
}

async fn finish(worker: &Worker, owned: &OwnedLease, known: &[Shard]) -> Result<()> {
    let (keeper, table) = (worker.keeper.as_deref(), &worker.table);
    let children = create_children(keeper, table, &owned.record().shard, known).await?;
    owned.update(table, |row| Ok(row.finishing(&children))).await
}

fn onwards(row: &LeaseRecord, to: &Position) -> Result<()> {
    if *to < row.checkpoint {
        let stored = &row.checkpoint;
        return Err(Error::Invalid(format!(
            "the checkpoint {to} is before the stored one, {stored}"
        )));
    }
    Ok(())
}
