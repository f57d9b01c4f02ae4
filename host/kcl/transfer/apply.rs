//! Applying a plan. Each write is conditional on its row being as it was during the watch.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::plan::PlannedShard;
use super::shard_graph::WriteOrder;
use super::stream_matcher::KeyFormat;
use super::{TransferPlan, TransferSnapshot};
use crate::admin::ImportedLease;
use crate::kcl::{LeaseRecord, LeaseTable, Shard, Written};
use crate::kinesis::{Cursor, StreamId, labels};
use crate::names::Checkpoint;
use crate::store::FAN_OUT;
use crate::{Admin, Error, Result};

/// Between two reports of progress.
const BATCH: usize = 200;
/// A provisioned table may throttle for some seconds. The waits double, to 25 s in all.
const ATTEMPTS: u32 = 9;
const FIRST_WAIT: Duration = Duration::from_millis(100);

/// One lease to write.
pub(super) struct LeaseWrite {
    stream: StreamId,
    /// As the target names it.
    shard: Shard,
    children: Vec<String>,
    cursor: Cursor,
    order: WriteOrder,
}

impl LeaseWrite {
    pub fn of(step: PlannedShard, to: &KeyFormat) -> Option<Self> {
        let cursor = step.action.written()?.clone();
        Some(Self {
            stream: to.stream.clone(),
            shard: Shard { stream: (!to.is_bare).then(|| to.stream.to_string()), ..step.shard },
            children: if cursor == Cursor::End { step.children } else { Vec::new() },
            cursor,
            order: step.order,
        })
    }

    fn imported(&self, look: &TransferSnapshot) -> Result<ImportedLease> {
        let (shard, key) = (&self.shard, self.shard.key()?);
        Ok(ImportedLease {
            seen: look.row(&key).cloned(),
            parents: shard.parents.iter().map(|id| shard.key_of(id)).collect::<Result<_>>()?,
            labels: labels(&self.stream, &shard.id, shard.hash_range.as_ref()),
            checkpoint: Checkpoint::new(self.cursor.to_string())?,
            finished: self.cursor == Cursor::End,
            key,
        })
    }

    async fn export(&self, table: &LeaseTable, look: &TransferSnapshot) -> Result<()> {
        let (key, position) = (self.shard.key()?, self.cursor.to_position());
        let write = match look.record(&key) {
            Some(seen) => seen.advancing(&position),
            None => self.shard.clone().readable_by_java().creation(&position)?,
        };
        let write = LeaseRecord::with_children(write, &self.children);
        let mut attempt = 1;
        loop {
            match table.write(&key, write.clone()).await {
                Ok(Written::Applied(_)) => return Ok(()),
                // An earlier attempt had landed.
                Ok(Written::Refused(Some(row)))
                    if row.checkpoint == position && row.holder.is_none() =>
                {
                    return Ok(());
                }
                Ok(Written::Refused(_)) => return Err(ImportedLease::conflict(&key)),
                Err(Error::StoreUnavailable(_)) if attempt < ATTEMPTS => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(FIRST_WAIT * (1 << (attempt - 1))).await;
            attempt += 1;
        }
    }
}

impl TransferPlan {
    pub fn writes(&self) -> usize {
        self.writes.len()
    }

    /// `progress` is called with the size of each batch that is written.
    pub async fn import(
        &self,
        admin: &Admin,
        look: &TransferSnapshot,
        progress: impl Fn(usize),
    ) -> Result<()> {
        for batch in self.batches() {
            let leases = batch.iter().map(|write| write.imported(look));
            admin.import(leases.collect::<Result<_>>()?).await?;
            progress(batch.len());
        }
        Ok(())
    }

    pub async fn export(
        &self,
        to: &LeaseTable,
        look: &TransferSnapshot,
        progress: impl Fn(usize),
    ) -> Result<()> {
        to.check_safe_to_write().await?;
        for batch in self.batches() {
            let writes = stream::iter(&batch).map(|write| write.export(to, look));
            writes.buffer_unordered(FAN_OUT).try_collect::<()>().await?;
            progress(batch.len());
        }
        Ok(())
    }

    /// Each batch may start only when the one before is complete.
    fn batches(&self) -> Vec<Vec<&LeaseWrite>> {
        let mut writes = Vec::from_iter(&self.writes);
        writes.sort_by_key(|write| write.order);
        let orders = writes.chunk_by(|one, next| one.order == next.order);
        orders.flat_map(|order| order.chunks(BATCH)).map(<[_]>::to_vec).collect()
    }
}
