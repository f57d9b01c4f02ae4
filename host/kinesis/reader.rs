//! [`Reader`]: it passes a shard's records to a batch handler, and checkpoints after each batch.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::poller::SHORTEST_GAP;
use super::shard_leases::held_shard;
use super::shard_reader::{Fetched, ShardReader};
use super::{Cursor, Record, Shard, Streams, consumer};
use crate::{Error, HandlerResult, Lease, Result};

pub(super) const MAX_RECORDS: u16 = 10_000;
/// An iterator lasts five minutes.
const LONGEST_POLL: Duration = Duration::from_secs(240);
const CHECKPOINT_RETRY: Duration = Duration::from_millis(100);

/// Some records of one shard, in order.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// There is at least one.
    pub records: Vec<Record>,
    /// How far the last of them is behind the shard's newest.
    pub behind: Duration,
    /// Where they come from.
    pub shard: Shard,
    /// The holding, with its fencing token. The reader finishes it, and by default checkpoints it.
    pub lease: Lease,
    /// The last record's, kept apart since a handler may take the records out.
    checkpoint: Cursor,
}

impl Batch {
    /// The checkpoint that says that all these records are done, for
    /// [a transaction](Reader::checkpoint_in_transactions). For only some of them, take the text of
    /// the last one's [`Record::cursor`].
    pub fn checkpoint(&self) -> String {
        self.checkpoint.to_string()
    }
}

/// Reads shards, for a worker of Leasehold's own fleet or of a KCL table. By default it polls.
///
/// After a crash, the records since the last checkpoint are given again. Across a handoff, each
/// is given once, provided that the batch in hand is done within the handoff timeout.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reader {
    pub(super) streams: Streams,
    pub(super) poll_interval: Duration,
    pub(super) max_records: u16,
    pub(super) consumer: Option<String>,
    checkpoint_interval: Duration,
    in_transactions: bool,
}

impl Reader {
    /// For the leases of these streams.
    pub fn new(streams: &Streams) -> Self {
        Self {
            streams: streams.clone(),
            poll_interval: Duration::from_secs(1),
            max_records: MAX_RECORDS,
            consumer: None,
            checkpoint_interval: Duration::ZERO,
            in_transactions: false,
        }
    }

    /// How long to wait between reads of a shard that has no more records, and after the first
    /// that is throttled. 1 s by default; from 200 ms to 4 minutes.
    pub fn poll_interval(self, poll_interval: Duration) -> Result<Self> {
        if !(SHORTEST_GAP..=LONGEST_POLL).contains(&poll_interval) {
            let error = "the poll interval is out of range; choose between 200ms and 4m";
            return Err(Error::Invalid(error.into()));
        }
        Ok(Self { poll_interval, ..self })
    }

    /// The most records to ask for in one read, where an aggregated one counts once. From 1 to
    /// 10,000, which is the default.
    pub fn max_records(self, max_records: u16) -> Result<Self> {
        if !(1..=MAX_RECORDS).contains(&max_records) {
            return Err(Error::Invalid(format!(
                "a read can bring from 1 to {MAX_RECORDS} records"
            )));
        }
        Ok(Self { max_records, ..self })
    }

    /// Has Kinesis push records by enhanced fan-out, through the consumer of this name. No other
    /// application may use that name on the same stream.
    ///
    /// The consumer is registered if it is missing, and is billed until it is
    /// [removed](Streams::deregister_consumer). While a shard has no subscription, it is polled.
    pub fn fan_out(self, consumer: impl Into<String>) -> Result<Self> {
        let consumer = consumer.into();
        consumer::check_name(&consumer)?;
        Ok(Self { consumer: Some(consumer), ..self })
    }

    /// The least time between checkpoints, but for the last before a handoff. A longer one saves
    /// writes, and repeats more after a crash. By default there is one after every batch.
    pub fn checkpoint_interval(self, checkpoint_interval: Duration) -> Self {
        Self { checkpoint_interval, ..self }
    }

    /// Leaves checkpoints to the handler, which commits [`Batch::checkpoint`] in the transaction that
    /// has the batch's effects, and fails if that does. Each record then takes effect exactly once.
    ///
    /// The reader stores no checkpoint for a batch, and still finishes a shard at its end. A KCL
    /// table has no such checkpoints, so there each lease fails before any record is read.
    pub fn checkpoint_in_transactions(self) -> Self {
        Self { in_transactions: true, ..self }
    }

    /// What to start a coordinator with. `handle` is called for each batch of each shard held, one
    /// batch of a shard at a time. If it fails, that batch is given again after a backoff.
    pub fn handler<H, F>(
        self,
        handle: H,
    ) -> impl Fn(Lease) -> BoxFuture<'static, HandlerResult> + Send + Sync + 'static
    where
        H: Fn(Batch) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let shared = Arc::new((self, handle));
        move |lease| {
            let shared = Arc::clone(&shared);
            async move { shared.0.read(&lease, &shared.1).await }.boxed()
        }
    }

    /// Reads one lease's shard until it ends or the lease is wanted elsewhere. Call it from a
    /// handler of your own that keeps something for each shard.
    pub async fn read<F>(&self, lease: &Lease, mut handle: impl FnMut(Batch) -> F) -> HandlerResult
    where
        F: Future<Output = HandlerResult>,
    {
        if self.in_transactions {
            held_shard(lease).check_transactions()?;
        }
        let mut source = ShardReader::new(self, lease)?;
        let mut done = Checkpointer { lease, unstored: None, stored_at: Instant::now() };
        let reading = async {
            loop {
                let Fetched { records, behind } = tokio::select! {
                    biased;
                    () = lease.stop_requested() => return Ok(false),
                    fetched = source.next() => match fetched? {
                        Some(fetched) => fetched,
                        None => return Ok(true),
                    },
                };
                let bytes: usize = records.iter().map(|record| record.data.len()).sum();
                if let Some(last) = records.last().map(Record::cursor) {
                    if !lease.is_held() {
                        return Ok(false);
                    }
                    let (shard, lease) = (source.shard.clone(), lease.clone());
                    handle(Batch { records, behind, shard, lease, checkpoint: last.clone() })
                        .await?;
                    done.unstored = (!self.in_transactions).then_some(last);
                }
                lease.record_load(bytes as f64);
                source.lag.set_unprocessed(0, None);
                if done.stored_at.elapsed() >= self.checkpoint_interval {
                    done.try_to_store().await?;
                }
            }
        };
        let ended: Result<bool, Box<dyn std::error::Error + Send + Sync>> = reading.await;
        let stored = done.store().await;
        let ended = ended?;
        stored?;
        if ended {
            source.finish().await?;
        }
        Ok(())
    }
}

/// How far the user's handler has come.
struct Checkpointer<'a> {
    lease: &'a Lease,
    unstored: Option<Cursor>,
    stored_at: Instant,
}

impl Checkpointer<'_> {
    /// A store that is only slow is no reason to stop reading.
    async fn try_to_store(&mut self) -> Result<()> {
        let Some(cursor) = &self.unstored else { return Ok(()) };
        match self.lease.checkpoint(cursor.to_string()).await {
            Ok(()) => (self.unstored, self.stored_at) = (None, Instant::now()),
            Err(Error::StoreUnavailable(error)) => {
                tracing::debug!(key = ?self.lease.key(), %error, "a checkpoint is postponed");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Tries for as long as the lease is held.
    async fn store(&mut self) -> Result<()> {
        self.try_to_store().await?;
        while self.unstored.is_some() {
            sleep(CHECKPOINT_RETRY).await;
            self.try_to_store().await?;
        }
        Ok(())
    }
}
