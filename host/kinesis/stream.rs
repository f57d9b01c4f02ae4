//! What one process knows of one stream. Its readers share that, since an account has few
//! descriptions a second.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use tokio::time::sleep;

use super::StreamId;
use super::client::{PACE, StreamClient, StreamDescription};
use super::consumer::Consumers;
use super::error::KinesisError;
use super::warnings::Warnings;
use crate::runtime::lock;
use crate::shard_model::{HashRange, ShardListing};
use crate::{Error, Result};

/// For how long readers rely on a description or a listing.
pub(super) const RECENT: Duration = Duration::from_secs(60);

pub(crate) struct Stream {
    pub(super) client: StreamClient,
    /// As it was when this process connected.
    pub(super) first: StreamDescription,
    pub(super) warnings: Warnings,
    pub(super) consumers: Consumers,
    /// The creation times that a stream of this name is known to have had.
    creation_times: Mutex<BTreeSet<u64>>,
    description: Mutex<StreamDescription>,
    is_doubted: AtomicBool,
    /// Held during a call to describe. It has the last one's failure, and when that came.
    describing: tokio::sync::Mutex<Option<(Instant, KinesisError)>>,
    listing: tokio::sync::Mutex<Option<CachedListing>>,
}

struct CachedListing {
    of: StreamId,
    asked_at: Instant,
    shards: ShardListing,
}

impl Stream {
    pub(super) fn new(client: StreamClient, first: StreamDescription) -> Self {
        Self {
            client,
            warnings: Warnings::default(),
            consumers: Consumers::default(),
            creation_times: Mutex::new([first.id.created].into()),
            description: Mutex::new(first.clone()),
            is_doubted: false.into(),
            describing: None.into(),
            listing: None.into(),
            first,
        }
    }

    pub fn note_creation_time(&self, id: &StreamId) {
        lock(&self.creation_times).insert(id.created);
    }

    /// Whether a stream of this name is known to have been created when `id` says.
    pub fn has_existed_as(&self, id: &StreamId) -> bool {
        lock(&self.creation_times).contains(&id.created)
    }

    /// The latest, however old.
    pub(super) fn description(&self) -> StreamDescription {
        lock(&self.description).clone()
    }

    /// Kinesis has not found something, so the stream may have been deleted.
    pub(super) fn doubt_description(&self) {
        self.is_doubted.store(true, Ordering::Relaxed);
    }

    /// One that is at most `max_age` old. Callers that wait share one call, and its failure.
    pub(super) async fn describe(
        &self,
        max_age: Duration,
    ) -> Result<StreamDescription, KinesisError> {
        let wanted_at = Instant::now();
        let known = || {
            let is_fresh =
                |it: &StreamDescription| wanted_at.duration_since(it.asked_at) <= max_age;
            Some(self.description())
                .filter(|it| is_fresh(it) && !self.is_doubted.load(Ordering::Relaxed))
        };
        if let Some(known) = known() {
            return Ok(known);
        }
        let mut last_failure = self.describing.lock().await;
        match (known(), &*last_failure) {
            (Some(known), _) => return Ok(known),
            (None, Some((at, error))) if *at >= wanted_at => return Err(error.clone()),
            _ => sleep(PACE.saturating_sub(self.description().asked_at.elapsed())).await,
        }
        let described = self.client.describe().await;
        *last_failure = described.as_ref().err().map(|error| (Instant::now(), error.clone()));
        described.inspect(|it| {
            *lock(&self.description) = it.clone();
            self.is_doubted.store(false, Ordering::Relaxed);
        })
    }

    /// With every page read.
    pub async fn list_shards(&self) -> Result<ShardListing> {
        Ok(self.client.list(None).await?)
    }

    /// Those of the listed shards that had closed before this time.
    pub(super) async fn closed_before(
        &self,
        listing: &ShardListing,
        time: SystemTime,
    ) -> Result<BTreeSet<String>> {
        let mut closed = listing.closed();
        if !closed.is_empty() {
            let since = self.client.list(Some(time)).await?;
            if since.gap().is_some() && listing.gap().is_none() {
                return Err(Error::Kinesis("Kinesis listed only some of its shards".into()));
            }
            closed.retain(|id| since.get(id).is_none());
        }
        Ok(closed)
    }

    /// The hash keys whose records belong in a shard. All do if it is not listed, or if keys do not
    /// decide. A lease's labels have them too, but operators can change those.
    pub(super) async fn hash_range(&self, shard: &str) -> Result<HashRange, KinesisError> {
        let (described, mut cached) = (self.description(), self.listing.lock().await);
        if !described.routes_by_key {
            return Ok(0..=u128::MAX);
        }
        let is_useful = |it: &CachedListing| {
            it.of == described.id
                && it.asked_at.elapsed() < RECENT
                && it.shards.get(shard).is_some()
        };
        if !cached.as_ref().is_some_and(is_useful) {
            let (asked_at, shards) = (Instant::now(), self.client.list(None).await?);
            *cached = Some(CachedListing { of: described.id, asked_at, shards });
        }
        let listed = cached.as_ref().and_then(|it| it.shards.get(shard));
        Ok(listed.map_or(0..=u128::MAX, |it| it.hash_range.clone()))
    }
}
