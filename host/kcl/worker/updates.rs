//! Writing what a handler asks for.

use super::assignment::Change;
use super::tenure::Tenure;
use super::{Update, Worker};
use crate::kcl::shards::provide_children;
use crate::kcl::{LeaseRecord, Position, Shard};
use crate::{Error, Result};

/// Every renewal is charged for the whole row.
const MAX_STATE_BYTES: usize = 32 * 1024;

pub(super) async fn apply(worker: &Worker, tenure: &Tenure, change: &Change) -> Result<()> {
    let table = &worker.table;
    let update = match change {
        Change::Update(update) => update,
        Change::ResolveLatest(to) => {
            let write = |row: &LeaseRecord| match row.checkpoint {
                Position::Latest => Ok(row.resolving_latest(to)),
                // An unanswered attempt has landed.
                _ => Ok(row.renewal(None)),
            };
            return tenure.update(table, write).await;
        }
    };
    match update {
        Update::Finish(children) => finish(worker, tenure, children).await,
        Update::Checkpoint(Position::ShardEnd) => finish(worker, tenure, &[]).await,
        Update::Checkpoint(to) => {
            tenure.update(table, |row| onwards(row, to).map(|()| row.checkpointing(to))).await
        }
        Update::Prepare(pending) => {
            let bytes = pending.state.as_ref().map_or(0, Vec::len);
            if bytes > MAX_STATE_BYTES {
                return Err(Error::Invalid(format!(
                    "the pending state has {bytes} bytes; shorten it to {MAX_STATE_BYTES}"
                )));
            }
            let change = |row: &_| onwards(row, &pending.position).map(|()| row.preparing(pending));
            tenure.update(table, change).await
        }
    }
}

async fn finish(worker: &Worker, tenure: &Tenure, known: &[Shard]) -> Result<()> {
    let (keeper, table) = (worker.keeper.as_deref(), &worker.table);
    let children = provide_children(keeper, table, &tenure.record().shard, known).await?;
    tenure.update(table, |row| Ok(row.finishing(&children))).await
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
