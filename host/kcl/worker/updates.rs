//! Writing what a handler asks for.

use super::tenure::Tenure;
use super::{Update, Worker};
use crate::kcl::shards::provide_children;
use crate::kcl::{LeaseRecord, LeaseTable, Position, Shard};
use crate::{Error, Result};

/// Every renewal is charged for the whole row.
const MAX_STATE_BYTES: usize = 32 * 1024;

pub(super) async fn apply(worker: &Worker, tenure: &Tenure, update: &Update) -> Result<()> {
    let table = &worker.table;
    if let (Some(keeper), Some(known)) = (&worker.keeper, children_named(update)) {
        let children = provide_children(&**keeper, table, &tenure.record().shard, known).await?;
        return tenure.update(table, |row| Ok(row.finishing(&children))).await;
    }
    match update {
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
        Update::Finish(children) => {
            create_children(table, &tenure.record().shard, children).await?;
            tenure.update(table, |row| Ok(row.finishing(children))).await
        }
    }
}

/// `None` unless the update ends the shard.
fn children_named(update: &Update) -> Option<&[Shard]> {
    match update {
        Update::Finish(children) => Some(children),
        Update::Checkpoint(Position::ShardEnd) => Some(&[]),
        _ => None,
    }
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

async fn create_children(table: &LeaseTable, parent: &Shard, children: &[Shard]) -> Result<()> {
    for child in children {
        let mut child = Shard { stream: parent.stream.clone(), ..child.clone() };
        if !child.parents.contains(&parent.id) {
            child.parents.push(parent.id.clone());
        }
        if table.lease(&child.key()?).await?.is_some() {
            continue;
        }
        for other in child.parents.iter().filter(|&id| *id != parent.id) {
            if table.lease(&child.key_of(other)?).await?.is_none() {
                return Err(Error::Conflict(format!(
                    "{:?} is merged from {other:?} too, which has no lease yet; try again later",
                    child.id
                )));
            }
        }
        table.create(&child, &Position::TrimHorizon).await?;
    }
    Ok(())
}
