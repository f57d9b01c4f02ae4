//! What an operator's replay or rewind asks of Kinesis.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::error::ErrorKind;
use super::{Cursor, Stream, StreamId, Streams};
use crate::admin::{StreamCatalog, StreamHistory};
use crate::{Admin, Error, Result};

impl Admin {
    /// A handle that can [replay](Self::plan_replay) the shards of these streams, and that has Kinesis
    /// check the sequence number of a [rewind](Self::rewind). That of a worker with streams has them.
    #[must_use]
    pub fn with_streams(&self, streams: &Streams) -> Self {
        self.with_catalog(Some(Arc::new(streams.clone())))
    }
}

impl Streams {
    fn catalogued(&self, id: &StreamId) -> Result<&Stream> {
        let missing = || {
            format!(
                "the stream {:?} of the account {} is not among those named",
                id.name, id.account
            )
        };
        self.find(id).ok_or_else(|| Error::NotFound(missing()))
    }
}

#[async_trait]
impl StreamCatalog for Streams {
    async fn history(&self, id: &StreamId, since: Option<SystemTime>) -> Result<StreamHistory> {
        let stream = self.catalogued(id)?;
        let listing = stream.list_shards().await?;
        let closed_before = match since {
            Some(time) => stream.closed_before(&listing, time).await?,
            None => Default::default(),
        };
        let described = stream.describe(Duration::ZERO).await?;
        if id.was_replaced_by(&described.id) {
            let name = &id.name;
            return Err(Error::Conflict(format!(
                "the stream {name:?} was deleted, and made again"
            )));
        } else if listing.gap().is_some() {
            return Err(Error::Conflict(format!(
                "Kinesis lists only some shards of {:?}, as during a split or a merge; try again",
                id.name
            )));
        }
        let (now, retention) = (described.now(), described.retention);
        Ok(StreamHistory { listing, closed_before, now, retention })
    }

    async fn has_position(&self, id: &StreamId, shard: &str, cursor: &Cursor) -> Result<bool> {
        match self.catalogued(id)?.client.seek(shard, cursor).await {
            Ok(_) => Ok(true),
            Err(error) if error.kind == ErrorKind::InvalidArgument => Ok(false),
            Err(error) => Err(error.into()),
        }
    }
}

/// Connects to a stream when it is first asked about, by the standard AWS settings.
pub(crate) struct StreamsOnDemand {
    /// Names or ARNs. If there are none, a stream is looked up by the name in its leases' keys.
    named: Vec<String>,
    connected: Mutex<BTreeMap<StreamId, Streams>>,
}

impl StreamsOnDemand {
    pub fn new(named: Vec<String>) -> Self {
        Self { named, connected: Mutex::default() }
    }

    async fn connect(&self, id: &StreamId) -> Result<Streams> {
        let mut connected = self.connected.lock().await;
        if let Some(streams) = connected.get(id) {
            return Ok(streams.clone());
        }
        let streams = match &self.named[..] {
            [] => find_by_name(id).await?,
            named => Streams::named(named).connect().await?,
        };
        Ok(connected.entry(id.clone()).or_insert(streams).clone())
    }
}

/// A key has no region, so only the creation time shows that this is the right stream.
async fn find_by_name(id: &StreamId) -> Result<Streams> {
    let streams = Streams::named([&id.name]).connect().await?;
    if streams.ids().any(|found| found == id) {
        return Ok(streams);
    }
    Err(Error::Conflict(format!(
        "the stream {:?} of this account and region is not the one that the leases are for; give \
         that one's ARN with --kinesis-stream",
        id.name
    )))
}

#[async_trait]
impl StreamCatalog for StreamsOnDemand {
    async fn history(&self, id: &StreamId, since: Option<SystemTime>) -> Result<StreamHistory> {
        self.connect(id).await?.history(id, since).await
    }

    async fn has_position(&self, id: &StreamId, shard: &str, cursor: &Cursor) -> Result<bool> {
        self.connect(id).await?.has_position(id, shard, cursor).await
    }
}
