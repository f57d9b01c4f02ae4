//! What replays and rewinds need to know of a stream. The `kinesis` module provides it.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use crate::Result;
use crate::shard_model::{Cursor, ShardListing, StreamId};

#[async_trait]
pub(crate) trait StreamCatalog: Send + Sync {
    /// Fails unless the listing is complete, and of this very stream.
    async fn history(&self, stream: &StreamId, since: Option<SystemTime>) -> Result<StreamHistory>;

    /// Whether Kinesis would read the shard from there.
    async fn has_position(&self, stream: &StreamId, shard: &str, at: &Cursor) -> Result<bool>;
}

pub(crate) struct StreamHistory {
    /// Every shard that the stream still has.
    pub listing: ShardListing,
    /// Those that had closed before the time that was asked about.
    pub closed_before: BTreeSet<String>,
    /// By a clock that is not ahead of Kinesis's.
    pub now: SystemTime,
    pub retention: Duration,
}
