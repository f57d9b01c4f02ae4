//! The streams that a fleet reads.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;

use super::client::{StreamClient, jitter};
use super::error::{ErrorKind, KinesisError};
use super::shard_leases::held_shard;
use super::{Cursor, Start, Stream, StreamId};
use crate::aws::{load_config, with_credentials};
use crate::shard_model::{ShardListing, StreamAddress, split_key};
use crate::{Error, Lease, Result};

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// One or more Kinesis streams that were found to exist. Clones share their connections.
#[derive(Clone)]
pub struct Streams {
    pub(super) all: Arc<[Stream]>,
    pub(super) start: Start,
}

/// What a lease stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shard {
    /// The stream.
    pub stream: StreamId,
    /// The stream's ARN.
    pub stream_arn: String,
    /// Such as `shardId-000000000007`.
    pub id: String,
    /// Where to start reading.
    pub start: Cursor,
}

impl Streams {
    /// Starts to describe the streams of these names or ARNs.
    pub fn named(streams: impl IntoIterator<Item = impl Into<String>>) -> Builder {
        let streams = streams.into_iter().map(Into::into).collect();
        Builder { streams, start: Start::default(), sdk_config: None }
    }

    /// Each stream as it was when it was found, in the order given and without repeats.
    pub fn ids(&self) -> impl Iterator<Item = &StreamId> {
        self.all.iter().map(|stream| &stream.first.id)
    }

    /// The stream and the shard of a lease, and where its last checkpoint says to start.
    ///
    /// # Errors
    /// [`Error::NotFound`] if the key is of none of these streams, and [`Error::Invalid`] if the
    /// checkpoint is not a valid [`Cursor`].
    pub fn shard_of(&self, lease: &Lease) -> Result<Shard> {
        self.locate(lease).map(|(_, shard)| shard)
    }

    pub(super) fn locate(&self, lease: &Lease) -> Result<(&Stream, Shard)> {
        let (stream, shard) = self.identify(lease)?;
        let start = held_shard(lease).cursor(lease, self.start)?;
        Ok((stream, Shard { start, ..shard }))
    }

    /// The shard from its beginning, for a handler that may keep checkpoints of its own kind.
    pub(crate) fn whole_shard_of(&self, lease: &Lease) -> Option<Shard> {
        self.identify(lease).ok().map(|(_, shard)| shard)
    }

    fn identify(&self, lease: &Lease) -> Result<(&Stream, Shard)> {
        let stream = held_shard(lease).stream(lease, self)?;
        let ((named, id), first) = (split_key(lease.key()), stream.first.clone());
        let (stream_id, start) = (named.unwrap_or(first.id), Cursor::Oldest);
        Ok((stream, Shard { stream: stream_id, stream_arn: first.arn, id: id.into(), start }))
    }

    /// The stream that a lease's key names.
    pub(crate) fn named_in(&self, key: &str) -> Result<&Stream> {
        split_key(key).0.and_then(|named| self.find(&named)).ok_or_else(|| {
            Error::NotFound(format!(
                "the lease {key:?} is not a shard of this worker's streams; give every worker the same streams"
            ))
        })
    }

    pub(super) fn find(&self, id: &StreamId) -> Option<&Stream> {
        self.all.iter().find(|it| it.first.id.has_same_name(id))
    }

    /// `None` if there are several.
    pub(crate) fn only(&self) -> Option<&Stream> {
        if let [only] = &*self.all { Some(only) } else { None }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        self.all.iter().flat_map(|stream| stream.warnings.current()).collect()
    }

    /// The shards of one of these streams, with every page read. `None` for any other stream.
    pub(crate) async fn list(&self, stream: &StreamId) -> Result<Option<ShardListing>> {
        match self.find(stream) {
            Some(stream) => stream.list_shards().await.map(Some),
            None => Ok(None),
        }
    }
}

impl fmt::Debug for Streams {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self.ids()).finish()
    }
}

/// The settings of [`Streams`]. They are checked by [`connect`](Self::connect).
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    streams: Vec<String>,
    start: Start,
    sdk_config: Option<SdkConfig>,
}

impl Builder {
    /// Where to begin in a stream that has no leases yet. At the oldest record by default.
    pub fn start_at(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Takes region, credentials and endpoint from here, and not from the standard AWS settings.
    /// Leasehold still sets its own timeouts, retries, HTTP client and cache of credentials.
    pub fn sdk_config(self, config: SdkConfig) -> Self {
        Self { sdk_config: Some(config), ..self }
    }

    /// Asks Kinesis for each stream. One that does not exist is an [`Error::NotFound`]. While
    /// Kinesis throttles that call, as when a large fleet starts, this logs a warning and waits.
    pub async fn connect(self) -> Result<Streams> {
        self.connect_with(false).await
    }

    /// As [`connect`](Self::connect), but it retries after every failure that may be temporary.
    pub(crate) async fn connect_when_available(self) -> Result<Streams> {
        self.connect_with(true).await
    }

    async fn connect_with(self, waits: bool) -> Result<Streams> {
        let addresses = self.check()?;
        let config = load_config(self.sdk_config).await.map_err(KinesisError::from)?;
        let shared = retry(waits, || async { Ok(with_credentials(&config).await?) }).await?;
        let mut all = Vec::<Stream>::new();
        for address in addresses {
            let client = StreamClient::new(address, &shared)?;
            let first = retry(waits, || client.describe()).await?;
            match all.iter().find(|it| it.first.id.has_same_name(&first.id)) {
                None => all.push(Stream::new(client, first)),
                Some(same) if same.first.arn == first.arn => {}
                Some(other) => {
                    return Err(Error::Invalid(format!(
                        "{} and {} differ only in their region, which a lease's key does not hold; \
                         read them with two applications",
                        other.first.arn, first.arn
                    )));
                }
            }
        }
        Ok(Streams { all: all.into(), start: self.start })
    }

    fn check(&self) -> Result<Vec<StreamAddress>> {
        let error = match self.start {
            _ if self.streams.is_empty() => "no stream is named; give at least one",
            Start::At(time) if !(SystemTime::UNIX_EPOCH..=SystemTime::now()).contains(&time) => {
                "Kinesis cannot start at a time that is yet to come, or before 1970; give another"
            }
            _ => return self.streams.iter().map(|text| text.parse()).collect(),
        };
        Err(Error::Invalid(error.into()))
    }
}

/// Throttling is always waited for, and other temporary failures only if it `waits`.
async fn retry<T, F>(waits: bool, call: impl Fn() -> F) -> Result<T, KinesisError>
where
    F: Future<Output = Result<T, KinesisError>>,
{
    let mut wait = FIRST_WAIT;
    loop {
        match call().await {
            Err(error)
                if error.kind == ErrorKind::Throttled
                    || (waits && error.kind == ErrorKind::Transient) =>
            {
                tracing::warn!(%error, "waiting for Kinesis");
            }
            outcome => return outcome,
        }
        tokio::time::sleep(jitter(wait)).await;
        wait = LONGEST_WAIT.min(wait * 2);
    }
}
