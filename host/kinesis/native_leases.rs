//! Shard leases in Leasehold's own store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use super::warnings::Fault;
use super::{
    ChildCreation, ChildShard, Cursor, HeldShard, NewShardLease, ShardLeases, Start, Stream,
    StreamId, Streams, labels, retry_write,
};
use crate::leader::{KeySource, LeaseStage, SourceKey, SourceLeases};
use crate::names::{Checkpoint, Key};
use crate::shard_model::shard_in;
use crate::{Lease, Result};

impl crate::Builder {
    /// While this worker leads, it keeps one lease for each shard of these streams.
    /// Any worker may come to lead, so give them all the same.
    pub fn streams(mut self, streams: &Streams) -> Self {
        self.key_source = Some(Arc::new(streams.clone()));
        self.stream_catalog = Some(Arc::new(streams.clone()));
        self
    }
}

#[async_trait]
impl KeySource for Streams {
    async fn sync(&self, mut leases: SourceLeases) -> bool {
        self.all.iter().for_each(|stream| warn_of_long_pause(stream, &leases.paused_since));
        self.sync_shards(&mut leases).await
    }

    fn warnings(&self) -> Vec<String> {
        Streams::warnings(self)
    }

    fn resign(&self) {
        for stream in self.all.iter() {
            stream.warnings.note_pass(None);
            warn_of_long_pause(stream, &BTreeMap::new());
        }
    }
}

/// No reader measures a paused lease's lag.
fn warn_of_long_pause(stream: &Stream, paused_since: &BTreeMap<Key, SystemTime>) {
    let (described, name) = (stream.description(), &stream.first.id.name);
    let is_ours = |key: &Key| shard_in(key).is_some_and(|it| it.0.has_same_name(&described.id));
    let is_long = |since: &SystemTime| since.elapsed().is_ok_and(|it| it > described.retention / 2);
    match paused_since.iter().find(|(key, since)| is_ours(key) && is_long(since)) {
        Some((key, _)) => {
            let text = format!(
                "{key} has been paused for over half of its stream's retention; resume it before \
                 its records age out"
            );
            stream.warnings.begin(Fault::LongPause, name, text);
        }
        None => stream.warnings.end(Fault::LongPause, name),
    }
}

#[async_trait]
impl ShardLeases for SourceLeases {
    fn child_creation(&self) -> ChildCreation {
        ChildCreation::Ahead
    }

    fn key_prefix(&self, stream: &StreamId) -> String {
        format!("{stream}:")
    }

    fn latest(&self, now: SystemTime) -> Cursor {
        Cursor::At(now)
    }

    fn is_deleted(&self, _: &Stream, named: &StreamId, present: &StreamId) -> bool {
        named.was_replaced_by(present)
    }

    fn leases(&self) -> &BTreeMap<Key, LeaseStage> {
        &self.known
    }

    async fn reread(&mut self, keys: Vec<Key>) -> Result<()> {
        self.read(keys).await
    }

    async fn add(&self, stream: &StreamId, creations: &[NewShardLease<'_>]) -> Result<()> {
        let mut new_keys = Vec::new();
        for NewShardLease { shard, start, .. } in creations {
            new_keys.push(SourceKey {
                key: stream.key(&shard.id)?,
                parents: shard.parents.iter().map(|id| stream.key(id)).collect::<Result<_>>()?,
                labels: labels(stream, &shard.id, Some(&shard.hash_range)),
                checkpoint: Checkpoint::new(start.to_string())?,
            });
        }
        SourceLeases::add(self, new_keys, "the stream lists its shard").await
    }

    async fn remove(&self, keys: &[Key], reason: &str) -> Result<()> {
        SourceLeases::remove(self, keys, reason).await
    }
}

pub(super) struct NativeShard;

#[async_trait]
impl HeldShard for NativeShard {
    fn stream<'a>(&self, lease: &Lease, streams: &'a Streams) -> Result<&'a Stream> {
        streams.named_in(lease.key())
    }

    fn is_deleted(&self, _: &Stream, named: &StreamId, present: &StreamId) -> bool {
        named.was_replaced_by(present)
    }

    fn check_transactions(&self) -> Result<()> {
        Ok(())
    }

    fn cursor(&self, lease: &Lease, _: Start) -> Result<Cursor> {
        lease.last_checkpoint().map_or(Ok(Cursor::Oldest), |checkpoint| checkpoint.parse())
    }

    async fn resolve_latest(&self, lease: &Lease, _: &Stream, time: SystemTime) -> Result<()> {
        retry_write(lease, || lease.checkpoint(Cursor::At(time).to_string())).await
    }

    /// The leader has already created the children's leases.
    async fn finish(&self, lease: &Lease, _: &[ChildShard]) -> Result<()> {
        lease.finish().await
    }
}
