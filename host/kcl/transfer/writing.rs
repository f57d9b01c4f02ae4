//! Carrying out a plan. Each write holds only if its row is as it was during the watch.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::lineage::Turn;
use super::pairing::Spelling;
use super::plan::Step;
use super::{Look, Plan};
use crate::admin::Imported;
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
pub(super) struct Item {
    stream: StreamId,
    /// As the target names it.
    shard: Shard,
    children: Vec<String>,
    cursor: Cursor,
    turn: Turn,
}

impl Item {
    pub fn of(step: Step, to: &Spelling) -> Option<Self> {
        let cursor = step.verdict.written()?.clone();
        Some(Self {
            stream: to.stream.clone(),
            shard: Shard { stream: (!to.is_bare).then(|| to.stream.to_string()), ..step.shard },
            children: if cursor == Cursor::End { step.children } else { Vec::new() },
            cursor,
            turn: step.turn,
        })
    }

    fn imported(&self, look: &Look) -> Result<Imported> {
        let (shard, key) = (&self.shard, self.shard.key()?);
        Ok(Imported {
            seen: look.row(&key).cloned(),
            parents: shard.parents.iter().map(|id| shard.key_of(id)).collect::<Result<_>>()?,
            labels: labels(&self.stream, &shard.id, shard.hash_range.as_ref()),
            checkpoint: Checkpoint::new(self.cursor.to_string())?,
            finished: self.cursor == Cursor::End,
            key,
        })
    }

    async fn export(&self, table: &LeaseTable, look: &Look) -> Result<()> {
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
                Ok(Written::Refused(_)) => return Err(Imported::overtaken(&key)),
                Err(Error::StoreUnavailable(_)) if attempt < ATTEMPTS => {}
                Err(error) => return Err(error),
            }
            tokio::time::sleep(FIRST_WAIT * (1 << (attempt - 1))).await;
            attempt += 1;
        }
    }
}

impl Plan {
    pub fn writes(&self) -> usize {
        self.items.len()
    }

    /// `progress` is told how many more leases are written.
    pub async fn import(&self, admin: &Admin, look: &Look, progress: impl Fn(usize)) -> Result<()> {
        for batch in self.batches() {
            let leases = batch.iter().map(|item| item.imported(look));
            admin.import(leases.collect::<Result<_>>()?).await?;
            progress(batch.len());
        }
        Ok(())
    }

    pub async fn export(
        &self,
        to: &LeaseTable,
        look: &Look,
        progress: impl Fn(usize),
    ) -> Result<()> {
        to.check_safe_to_write().await?;
        for batch in self.batches() {
            let writes = stream::iter(&batch).map(|item| item.export(to, look));
            writes.buffer_unordered(FAN_OUT).try_collect::<()>().await?;
            progress(batch.len());
        }
        Ok(())
    }

    /// Each may begin only when the one before is whole.
    fn batches(&self) -> Vec<Vec<&Item>> {
        let mut items = Vec::from_iter(&self.items);
        items.sort_by_key(|item| item.turn);
        let turns = items.chunk_by(|one, next| one.turn == next.turn);
        turns.flat_map(|turn| turn.chunks(BATCH)).map(<[_]>::to_vec).collect()
    }
}
