//! Fetching one shard's records, in order and each once, by fan-out or by polling.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use tokio::time::{Instant, sleep_until};

use super::client::{StreamDescription, jitter};
use super::error::{ErrorKind, KinesisError};
use super::loss_detector::LossDetector;
use super::page::Page;
use super::poller::{Poller, SHORTEST_GAP};
use super::record::is_aggregated;
use super::shard_leases::held_shard;
use super::stream::RECENT;
use super::subscriber::Subscriber;
use super::warnings::Fault;
use super::{ChildShard, Cursor, HeldShard, LagMeter, Reader, Record, Shard, Stream, retry_write};
use crate::shard_model::{HashRange, format_time};
use crate::{Lease, Result, metrics};

const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// After this many failures in a row, throttling apart, the handler fails so that operators see it.
const FAILURES: u32 = 5;
/// After this many in a row of any kind, the status names the cause.
const FAILURES_TO_WARN: u32 = 3;
/// How often a reader that nears the retention asks whether an operator has raised it.
const RETENTION_CHECK: Duration = Duration::from_mins(5);

/// What one read brought. It may have no records.
pub(crate) struct Fetched {
    pub records: Vec<Record>,
    pub behind: Duration,
}

pub(crate) struct ShardReader<'a> {
    reader: &'a Reader,
    stream: &'a Stream,
    lease: &'a Lease,
    held: Arc<dyn HeldShard>,
    pub shard: Shard,
    /// Fetched records count as waiting until it is told otherwise.
    pub lag: Arc<LagMeter<'a>>,
    poller: Poller<'a>,
    subscriber: Option<Subscriber<'a>>,
    /// After the last record that was given out, or dropped.
    cursor: Cursor,
    losses: LossDetector,
    /// It is looked up at the first aggregated record.
    hash_range: Option<HashRange>,
    has_dropped_parts: bool,
    children: Vec<ChildShard>,
}

impl<'a> ShardReader<'a> {
    pub fn new(reader: &'a Reader, lease: &'a Lease) -> Result<Self> {
        let (stream, shard) = reader.streams.locate(lease)?;
        Ok(Self {
            reader,
            stream,
            lease,
            held: held_shard(lease),
            lag: Arc::new(LagMeter::new(lease, stream)),
            poller: Poller::new(reader, stream, &shard.id),
            subscriber: reader.consumer.as_deref().map(|it| Subscriber::new(stream, &shard.id, it)),
            cursor: shard.start.clone(),
            shard,
            losses: LossDetector::default(),
            hash_range: None,
            has_dropped_parts: false,
            children: Vec::new(),
        })
    }

    /// `None` at the shard's end. Do not call it again once it has been cancelled.
    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        let (mut backoff, mut attempts, mut failures) = (self.reader.poll_interval, 0, 0);
        self.resolve_latest().await?;
        while self.cursor != Cursor::End {
            let error = match Box::pin(self.fetch()).await {
                Ok(fetched) => {
                    self.stream.warnings.end(Fault::Reads, &self.shard.id);
                    return Ok(Some(fetched));
                }
                Err(error) => error,
            };
            tracing::debug!(key = ?self.lease.key(), %error, "a read failed");
            failures += u32::from(error.kind != ErrorKind::Throttled);
            attempts += 1;
            if attempts == FAILURES_TO_WARN {
                let text = format!("Reads from Kinesis keep failing: {error}");
                self.stream.warnings.begin(Fault::Reads, &self.shard.id, text);
            }
            match error.kind {
                ErrorKind::Missing | ErrorKind::InvalidArgument => {
                    return Err(Box::pin(self.explain(error)).await.into());
                }
                _ if error.is_permanent() || failures == FAILURES => return Err(error.into()),
                ErrorKind::Expired => self.poller.forget_position(),
                _ => {
                    self.lag.note_failed_read();
                    self.poller.next_read = Instant::now() + backoff + jitter(backoff) / 2;
                    backoff = (backoff * 2).min(LONGEST_BACKOFF);
                }
            }
        }
        Ok(None)
    }

    /// Stores the place that `LATEST` means now. Any later iterator at `LATEST`, of this holder or
    /// the next, would skip what had arrived meanwhile.
    pub async fn resolve_latest(&mut self) -> Result<()> {
        if self.cursor != Cursor::Latest {
            return Ok(());
        }
        let time = self.stream.describe(RECENT).await?.now();
        self.held.resolve_latest(self.lease, self.stream, time).await?;
        self.cursor = Cursor::At(time);
        self.poller.next_read = Instant::now() + SHORTEST_GAP;
        Ok(())
    }

    /// Call this once every record is done. It tries until it succeeds, or is asked to stop.
    pub async fn finish(&self) -> Result<()> {
        retry_write(self.lease, || self.held.finish(self.lease, &self.children)).await
    }

    async fn fetch(&mut self) -> Result<Fetched, KinesisError> {
        let page = self.next_page().await?;
        let fetched = self.absorb(page).await;
        if fetched.is_err() {
            // The page is lost, so both ways of reading go back to the cursor.
            self.poller.forget_position();
            self.subscriber.iter_mut().for_each(Subscriber::forget_position);
        }
        fetched
    }

    /// It polls whenever there is no subscription, as in the 5 s after the last holder's.
    async fn next_page(&mut self) -> Result<Page, KinesisError> {
        while let Some(subscriber) = &mut self.subscriber {
            if let Some(page) = subscriber.next(&self.cursor).await {
                self.poller.forget_position();
                return Ok(page);
            } else if self.poller.next_read.max(Instant::now()) < subscriber.next_attempt {
                break;
            }
            sleep_until(subscriber.next_attempt).await;
        }
        self.poller.next(&self.cursor).await
    }

    async fn absorb(&mut self, page: Page) -> Result<Fetched, KinesisError> {
        // Kinesis refuses another stream's sequence number, but no other position. This check comes
        // after the read, so that the page cannot be of a stream that was made in between.
        let is_after_record = matches!(self.cursor, Cursor::After { .. });
        let is_unproven = (page.is_first && !is_after_record) || page.end.is_some();
        self.check_identity(if is_unproven { RECENT } else { Duration::MAX }).await?;
        if page.behind > self.stream.description().retention / 2 {
            let _ = self.stream.describe(RETENTION_CHECK).await;
        }
        if self.hash_range.is_none() && page.records.iter().any(is_aggregated) {
            self.hash_range = Some(self.stream.hash_range(&self.shard.id).await?);
        }
        let described = self.stream.description();
        if self.losses.observe(&self.cursor, &page, &described) {
            self.report_aged_out();
        }
        let Page { records, behind, end, .. } = page;
        let mut records = Record::unpack_all(records).ok_or_else(|| {
            KinesisError::bad_response(&self.shard.stream.name, "a bad sequence number")
        })?;
        self.advance(&mut records);
        let has_more = !behind.is_zero() && end.is_none();
        let unfetched_since = described.now().checked_sub(behind).filter(|_| has_more);
        let oldest = records.first().and_then(|it| it.arrived_at);
        self.lag.add_fetched(records.len(), oldest, unfetched_since);
        if let Some(children) = end {
            (self.cursor, self.children) = (Cursor::End, children);
        }
        Ok(Fetched { records, behind })
    }

    /// Moves the cursor past these records, and keeps those that are to be delivered.
    fn advance(&mut self, records: &mut Vec<Record>) {
        if let Cursor::After { sequence, subsequence } = &self.cursor {
            let is_done = |it: &Record| {
                (&it.sequence_number, it.subsequence_number) <= (sequence, *subsequence)
            };
            records.drain(..records.partition_point(is_done));
        }
        if let Some(last) = records.last() {
            self.cursor = last.cursor();
        }
        let (Some(range), count) = (&self.hash_range, records.len()) else { return };
        records.retain(|record| record.belongs_in(range));
        if records.len() < count {
            metrics::kinesis_parts_dropped(count - records.len());
            if !std::mem::replace(&mut self.has_dropped_parts, true) {
                tracing::warn!(
                    key = ?self.lease.key(),
                    "dropping parts of aggregated records whose hash keys belong to other shards"
                );
            }
        }
    }

    fn report_aged_out(&self) {
        let Shard { id, stream, .. } = &self.shard;
        self.stream.warnings.note_once_for(id, format!(
            "The checkpoint of {id}, {}, has aged out of the stream {}; reading goes on from the \
             oldest record, and any in between are lost",
            self.cursor, stream.name
        ));
    }

    async fn check_identity(&self, max_age: Duration) -> Result<StreamDescription, KinesisError> {
        let (named, now) = (&self.shard.stream, self.stream.describe(max_age).await?);
        if self.held.is_deleted(self.stream, named, &now.id) {
            let text = format!("the stream {:?} was deleted, and made again", named.name);
            return Err(KinesisError { kind: ErrorKind::Missing, cause: text.into() });
        }
        Ok(now)
    }

    /// Names the likely cause when Kinesis does not know the shard or the checkpoint. A KCL table's
    /// keys may not say which stream they are of, so that is not always certain.
    async fn explain(&self, error: KinesisError) -> KinesisError {
        self.stream.doubt_description();
        match self.check_identity(Duration::ZERO).await {
            Err(deleted @ KinesisError { kind: ErrorKind::Missing, .. }) => deleted,
            Ok(now) if !self.losses.has_seen_a_page() => {
                let created = format_time(UNIX_EPOCH + Duration::from_secs(now.id.created));
                let text = format!(
                    "the stream {:?}, which was created at {created}, has no position {} in {}; if \
                     the stream was deleted and made again, its old leases no longer apply ({error})",
                    now.id.name, self.cursor, self.shard.id
                );
                KinesisError { cause: text.into(), ..error }
            }
            _ => error,
        }
    }
}

impl Drop for ShardReader<'_> {
    fn drop(&mut self) {
        self.stream.warnings.end(Fault::Reads, &self.shard.id);
    }
}
