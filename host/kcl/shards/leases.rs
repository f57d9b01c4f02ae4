//! A KCL table's leases, as the shard sync sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::kcl::{LeaseRecord, LeaseTable, Position, Shard};
use crate::kinesis::{
    ChildCreation, Cursor, ListedShard, NewShardLease, ShardLeases, Stream, StreamId, Streams,
    split_key,
};
use crate::leader::LeaseStage;
use crate::names::{Key, WorkerName};
use crate::store::FAN_OUT;
use crate::{Error, Result};

pub(in crate::kcl) struct TableLeases<'a> {
    table: &'a LeaseTable,
    holder: Option<&'a WorkerName>,
    stages: BTreeMap<Key, LeaseStage>,
    held: BTreeMap<Key, LeaseRecord>,
    single_stream: bool,
}

impl<'a> TableLeases<'a> {
    /// A table keeps the form that its rows have. An empty one is single-stream for one stream.
    pub async fn read(
        table: &'a LeaseTable,
        holder: Option<&'a WorkerName>,
        streams: &Streams,
    ) -> Result<Self> {
        let (stages, held) = (BTreeMap::new(), BTreeMap::new());
        let mut rows = Self { table, holder, stages, held, single_stream: false };
        rows.reread(Vec::new()).await?;
        let forms: BTreeSet<_> = rows.stages.keys().map(|key| split_key(key).0.is_some()).collect();
        let several = streams.ids().count() > 1;
        if several && forms == [false].into() {
            return Err(Error::Invalid(format!(
                "the table {:?} holds the leases of a single stream; name only that one",
                table.name()
            )));
        }
        Ok(Self { single_stream: !several && !forms.contains(&true), ..rows })
    }
}

#[async_trait]
impl ShardLeases for TableLeases<'_> {
    fn child_creation(&self) -> ChildCreation {
        ChildCreation::AtShardEnd
    }

    fn key_prefix(&self, stream: &StreamId) -> String {
        if self.single_stream { String::new() } else { format!("{stream}:") }
    }

    /// KCL's checkpoints cannot hold a time.
    fn latest(&self, _: SystemTime) -> Cursor {
        Cursor::Latest
    }

    fn is_deleted(&self, stream: &Stream, named: &StreamId, present: &StreamId) -> bool {
        super::is_deleted(stream, named, present)
    }

    fn leases(&self) -> &BTreeMap<Key, LeaseStage> {
        &self.stages
    }

    async fn reread(&mut self, _: Vec<Key>) -> Result<()> {
        let scan = self.table.scan().await?;
        let malformed = scan.malformed_leases.keys().filter_map(|key| Key::new(key).ok());
        self.stages.extend(malformed.map(|key| (key, LeaseStage::Unread)));
        self.stages.extend(scan.leases.iter().map(|(key, lease)| (key.clone(), stage(lease))));
        self.held = scan.leases;
        self.held.retain(|_, lease| self.holder.is_some() && lease.holder.as_ref() == self.holder);
        Ok(())
    }

    async fn add(&self, stream: &StreamId, creations: &[NewShardLease<'_>]) -> Result<()> {
        let stream = (!self.single_stream).then_some(stream);
        let mut writes = Vec::new();
        for creation in creations {
            let (shard, start) = (shard(creation.shard, stream), creation.start.to_position());
            writes.push(async move { self.table.create(&shard, &start).await });
        }
        let made: Vec<_> = stream::iter(writes).buffered(FAN_OUT).try_collect().await?;
        let count = made.into_iter().filter(|&new| new).count();
        tracing::info!(count, "added leases for shards that had none");
        Ok(())
    }

    async fn remove(&self, keys: &[Key], reason: &str) -> Result<()> {
        for key in keys {
            if let Some(lease) = self.held.get(key) {
                self.table.delete(lease).await?;
                tracing::info!(?key, checkpoint = %lease.checkpoint, reason, "deleted a lease");
            }
        }
        Ok(())
    }
}

fn stage(lease: &LeaseRecord) -> LeaseStage {
    match lease.checkpoint {
        Position::AtTimestamp | Position::TrimHorizon => LeaseStage::Unread,
        Position::Latest | Position::Record { .. } => LeaseStage::Begun,
        Position::ShardEnd => LeaseStage::Finished,
    }
}

pub(super) fn shard(listed: &ListedShard, stream: Option<&StreamId>) -> Shard {
    Shard {
        id: listed.id.clone(),
        stream: stream.map(StreamId::to_string),
        parents: listed.parents.clone(),
        hash_range: Some(listed.hash_range.clone()),
    }
    .readable_by_java()
}
