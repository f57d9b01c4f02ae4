//! Streams as the source of a fleet's keys.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::plan::NewShardLease;
use super::sync::ShardLeases;
use super::{StreamId, Streams, labels};
use crate::Result;
use crate::leader::{KeySource, LeaseStage, Leases, Seed};
use crate::names::{Checkpoint, Key};

impl crate::Builder {
    /// While this worker leads, it keeps one lease for each shard of these streams.
    /// Any worker may come to lead, so give them all the same.
    pub fn streams(mut self, streams: &Streams) -> Self {
        self.source = Some(Arc::new(streams.clone()));
        self
    }
}

#[async_trait]
impl KeySource for Streams {
    async fn tend(&self, mut leases: Leases) -> bool {
        self.sync(&mut leases).await
    }

    fn warnings(&self) -> Vec<String> {
        self.all.iter().flat_map(|stream| stream.warnings.current()).collect()
    }

    fn resign(&self) {
        self.all.iter().for_each(|stream| stream.warnings.note_pass(None));
    }
}

#[async_trait]
impl ShardLeases for Leases {
    const IS_KCL: bool = false;

    fn leases(&self) -> &BTreeMap<Key, LeaseStage> {
        &self.known
    }

    fn is_single_stream(&self) -> bool {
        false
    }

    async fn reread(&mut self, keys: Vec<Key>) -> Result<()> {
        self.read(keys).await
    }

    async fn add(&self, stream: &StreamId, creations: &[NewShardLease<'_>]) -> Result<()> {
        let mut seeds = Vec::new();
        for NewShardLease { shard, start, .. } in creations {
            seeds.push(Seed {
                key: stream.key(&shard.id)?,
                parents: shard.parents.iter().map(|id| stream.key(id)).collect::<Result<_>>()?,
                labels: labels(stream, &shard.id, Some(&shard.hash_range)),
                checkpoint: Checkpoint::new(start.to_string())?,
            });
        }
        Leases::add(self, seeds, "the stream lists its shard").await
    }

    async fn remove(&self, keys: &[Key], reason: &str) -> Result<()> {
        Leases::remove(self, keys, reason).await
    }
}
