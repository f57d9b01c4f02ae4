//! Streams as the keeper of a KCL table's leases: the same sync, in KCL's format.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::kcl::{Builder, Keeper, LeaderBuilder, LeaseRecord, LeaseTable, Position, Shard};
use crate::kinesis::listing::ListedShard;
use crate::kinesis::plan::NewShardLease;
use crate::kinesis::sync::ShardLeases;
use crate::kinesis::{StreamId, Streams, split_key};
use crate::leader::{KeySource, LeaseStage};
use crate::names::{Key, WorkerName};
use crate::store::FAN_OUT;
use crate::{Error, Result};

impl Builder {
    /// Makes this worker do for these streams what a Java worker does: the first shard sync, the
    /// children's leases when a lease is finished, the clean-up, and the audit while it leads.
    pub fn streams(mut self, streams: &Streams) -> Self {
        self.keeper = Some(Arc::new(streams.clone()));
        self
    }
}

impl LeaderBuilder {
    /// Makes this leader audit the shards of these streams, as the Java leader that it displaces did.
    pub fn streams(mut self, streams: &Streams) -> Self {
        self.keeper = Some(Arc::new(streams.clone()));
        self
    }
}

#[async_trait]
impl Keeper for Streams {
    async fn check(&self, table: &LeaseTable) -> Result<()> {
        Rows::read(table, None, self).await.map(drop)
    }

    async fn sync(&self, table: &LeaseTable, holder: Option<&WorkerName>) -> Result<bool> {
        Ok(Streams::sync(self, &mut Rows::read(table, holder, self).await?).await)
    }

    async fn children_of(&self, parent: &Shard) -> Result<Vec<Shard>> {
        let listing = self.list_beside(&parent.key()?).await?;
        let children: Vec<_> = listing.children_of(&parent.id).map(|it| shard(it, None)).collect();
        if children.is_empty() || listing.gap().is_some() {
            let id = &parent.id;
            return Err(Error::Conflict(format!(
                "Kinesis does not list all the children of {id}; finish its lease only once the \
                 shard has ended"
            )));
        }
        Ok(children)
    }

    fn warnings(&self) -> Vec<String> {
        KeySource::warnings(self)
    }
}

struct Rows<'a> {
    table: &'a LeaseTable,
    holder: Option<&'a WorkerName>,
    stages: BTreeMap<Key, LeaseStage>,
    held: BTreeMap<Key, LeaseRecord>,
    single_stream: bool,
}

impl<'a> Rows<'a> {
    /// A table keeps the form that its rows have. An empty one is single-stream for one stream.
    async fn read(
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
impl ShardLeases for Rows<'_> {
    const IS_KCL: bool = true;

    fn leases(&self) -> &BTreeMap<Key, LeaseStage> {
        &self.stages
    }

    fn is_single_stream(&self) -> bool {
        self.single_stream
    }

    async fn reread(&mut self, _: Vec<Key>) -> Result<()> {
        let survey = self.table.scan().await?;
        let malformed = survey.malformed_leases.keys().filter_map(|key| Key::new(key).ok());
        self.stages.extend(malformed.map(|key| (key, LeaseStage::Unread)));
        self.stages.extend(survey.leases.iter().map(|(key, lease)| (key.clone(), stage(lease))));
        self.held = survey.leases;
        self.held.retain(|_, lease| self.holder.is_some() && lease.holder.as_ref() == self.holder);
        Ok(())
    }

    async fn add(&self, stream: &StreamId, creations: &[NewShardLease<'_>]) -> Result<()> {
        let stream = (!self.single_stream).then_some(stream);
        let mut writes = Vec::new();
        for creation in creations {
            let (shard, start) = (shard(creation.shard, stream), creation.start.to_kcl());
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

fn shard(listed: &ListedShard, stream: Option<&StreamId>) -> Shard {
    Shard {
        id: listed.id.clone(),
        stream: stream.map(StreamId::to_string),
        parents: listed.parents.clone(),
        hash_range: Some(listed.hash_range.clone()),
    }
    .readable_by_java()
}
