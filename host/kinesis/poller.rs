//! Fetching one shard's records, in order and each once, within the service's limits.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use tokio::time::{Instant, sleep_until};

use super::client::{StreamDescription, hash_range, jitter};
use super::error::{ErrorKind, KinesisError};
use super::shard_leases::held_shard;
use super::streams::Stream;
use super::{ChildShard, Cursor, HeldShard, Reader, Record, Shard, retry_write};
use crate::{Lease, Result};

/// A shard serves five reads and 2 MiB a second, to all its readers together.
pub(super) const SHORTEST_GAP: Duration = Duration::from_millis(200);
const BYTES_A_SECOND: f64 = 2.0 * 1024.0 * 1024.0;
const LONGEST_BACKOFF: Duration = Duration::from_secs(10);
/// After this many failures in a row, throttling apart, the handler fails so that operators see it.
const FAILURES: u32 = 5;

/// What one read brought. It may have no records.
pub(crate) struct Fetched {
    pub records: Vec<Record>,
    pub behind: Duration,
}

pub(crate) struct Poller<'a> {
    reader: &'a Reader,
    stream: &'a Stream,
    lease: &'a Lease,
    held: Arc<dyn HeldShard>,
    pub shard: Shard,
    /// After the last record that was given out.
    cursor: Cursor,
    iterator: Option<String>,
    /// The iterator was set on the cursor's record, and has not brought it yet.
    expects_cursor: bool,
    /// The shard is known to be closed, and Kinesis has given no iterator after the cursor.
    may_have_ended: bool,
    next_read: Instant,
    children: Vec<ChildShard>,
}

impl<'a> Poller<'a> {
    pub fn new(reader: &'a Reader, lease: &'a Lease) -> Result<Self> {
        let (stream, shard) = reader.streams.locate(lease)?;
        Ok(Self {
            reader,
            stream,
            lease,
            held: held_shard(lease),
            cursor: shard.start.clone(),
            shard,
            iterator: None,
            expects_cursor: false,
            may_have_ended: false,
            // The last holder may only just have read.
            next_read: Instant::now() + SHORTEST_GAP,
            children: Vec::new(),
        })
    }

    /// `None` at the shard's end. Cancelling this loses nothing.
    ///
    /// The records count as waiting until they are passed to [`delivered`](Self::delivered).
    pub async fn next(&mut self) -> Result<Option<Fetched>> {
        let (mut backoff, mut failures) = (self.reader.poll_interval, 0);
        self.resolve_latest().await?;
        while self.cursor != Cursor::End {
            let error = match Box::pin(self.fetch()).await {
                Ok(fetched) => return Ok(Some(fetched)),
                Err(error) => error,
            };
            tracing::debug!(key = ?self.lease.key(), %error, "a read failed");
            failures += u32::from(error.kind != ErrorKind::Throttled);
            match error.kind {
                ErrorKind::Missing | ErrorKind::Permanent => return Err(error.into()),
                _ if failures == FAILURES => return Err(error.into()),
                ErrorKind::Expired => self.iterator = None,
                ErrorKind::Throttled | ErrorKind::Transient | ErrorKind::ExpiredToken => {
                    // Records may be waiting, so throttling that lasts shows as a stall.
                    self.lease.report_backlog(u64::MAX);
                    self.next_read = Instant::now() + backoff + jitter(backoff) / 2;
                    backoff = (backoff * 2).min(LONGEST_BACKOFF);
                }
            }
        }
        Ok(None)
    }

    pub fn delivered(&self, bytes: usize, behind: Duration) {
        self.lease.record_load(bytes as f64);
        self.lease.report_backlog(crate::runtime::millis(behind));
    }

    /// Stores the place that `LATEST` means now. Any later iterator at `LATEST`, of this holder or
    /// the next, would skip what had arrived meanwhile.
    pub async fn resolve_latest(&mut self) -> Result<()> {
        if self.cursor != Cursor::Latest {
            return Ok(());
        }
        let time = self.stream.client.describe().await?.time;
        self.held.resolve_latest(self.lease, self.stream, time).await?;
        self.cursor = Cursor::At(time);
        self.next_read = Instant::now() + SHORTEST_GAP;
        Ok(())
    }

    async fn fetch(&mut self) -> Result<Fetched, KinesisError> {
        sleep_until(self.next_read).await;
        self.next_read = Instant::now() + SHORTEST_GAP;
        if self.iterator.is_none() {
            self.iterator = Some(self.seek().await?);
            self.expects_cursor = matches!(self.cursor, Cursor::After { .. });
        }
        let iterator = self.iterator.as_deref().unwrap_or_default();
        let reply = self.stream.client.read(iterator, self.reader.max_records).await?;
        let mut is_closed = false;
        if reply.next_shard_iterator.is_none() {
            is_closed = names_children(&reply) || self.is_listed_as_closed().await?;
            self.check_identity().await?;
        }
        self.absorb(reply, is_closed)
    }

    async fn is_listed_as_closed(&self) -> Result<bool, KinesisError> {
        let listing = self.stream.client.list(None).await?;
        Ok(listing.get(&self.shard.id).is_some_and(|shard| !shard.open))
    }

    async fn seek(&self) -> Result<String, KinesisError> {
        let iterator = self.stream.client.seek(&self.shard.id, &self.cursor).await;
        // Afterwards, so that the iterator cannot be of a stream that was made in between.
        let now = self.check_identity().await?;
        // A time before the stream existed was never in it.
        if let Cursor::At(time) = self.cursor
            && time >= UNIX_EPOCH + Duration::from_secs(now.id.created)
            && now.time.duration_since(time).is_ok_and(|age| age > now.retention)
        {
            self.report_aged_out();
        }
        iterator?.ok_or_else(|| KinesisError::bad_response(&self.shard.stream.name, "no iterator"))
    }

    async fn check_identity(&self) -> Result<StreamDescription, KinesisError> {
        let (named, now) = (&self.shard.stream, self.stream.client.describe().await?);
        if self.held.is_deleted(self.stream, named, &now.id) {
            let text = format!("the stream {:?} was deleted, and made again", named.name);
            return Err(KinesisError { kind: ErrorKind::Missing, cause: text.into() });
        }
        Ok(now)
    }

    /// `is_closed` says that the reply has no iterator, and that the shard is closed.
    fn absorb(
        &mut self,
        reply: GetRecordsOutput,
        is_closed: bool,
    ) -> Result<Fetched, KinesisError> {
        let names_children = names_children(&reply);
        let bytes: usize = reply.records.iter().map(|it| it.data.as_ref().len()).sum();
        let behind = reply.millis_behind_latest.and_then(|it| it.try_into().ok());
        let behind = Duration::from_millis(behind.unwrap_or_default());
        let is_full = reply.records.len() >= self.reader.max_records.into();
        let records = reply.records.into_iter().map(Record::unpack).collect::<Option<Vec<_>>>();
        let bad_response =
            || KinesisError::bad_response(&self.shard.stream.name, "a bad sequence number");
        let mut records: Vec<_> = records.ok_or_else(bad_response)?.into_iter().flatten().collect();

        // Whether the reply begins at the cursor's record. `None` if it is empty.
        let mut has_cursor = None;
        if let Cursor::After { sequence, subsequence } = &self.cursor {
            has_cursor = records.first().map(|first| first.sequence_number <= *sequence);
            records.retain(|it| {
                (&it.sequence_number, it.subsequence_number) > (sequence, *subsequence)
            });
        }
        // Kinesis may omit the iterator by mistake, and emulators name no children. So an end
        // without children counts only when a new iterator, on the closed shard, finds it again.
        let is_confirmed = self.may_have_ended && records.is_empty() && behind.is_zero();
        let ended = is_closed && (names_children || is_confirmed);
        self.may_have_ended = is_closed || (self.may_have_ended && records.is_empty());
        if (has_cursor.is_some() || ended)
            && std::mem::take(&mut self.expects_cursor)
            && has_cursor != Some(true)
        {
            self.report_aged_out();
        }
        if ended {
            self.children = reply.child_shards.into_iter().flatten().map(child).collect();
            self.cursor = Cursor::End;
        } else if let Some(last) = records.last() {
            self.cursor = last.cursor();
        }
        self.iterator = reply.next_shard_iterator;

        let is_caught_up = behind.is_zero() && !is_full;
        let gap = if is_caught_up { self.reader.poll_interval } else { SHORTEST_GAP };
        self.next_read =
            Instant::now() + gap.max(Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND));
        self.lease
            .report_backlog(crate::runtime::millis(behind).max(u64::from(!records.is_empty())));
        Ok(Fetched { records, behind })
    }

    /// Kinesis gives no error for this: it starts at the oldest record that it has.
    fn report_aged_out(&self) {
        let Shard { id, stream, .. } = &self.shard;
        self.stream.warnings.note(format!(
            "The checkpoint of {id}, {}, has aged out of the stream {}; reading goes on from the \
             oldest record, and any in between are lost",
            self.cursor, stream.name
        ));
    }

    /// Call this once every record is done. It tries until it succeeds, or is asked to stop.
    pub async fn finish(&self) -> Result<()> {
        retry_write(self.lease, || self.held.finish(self.lease, &self.children)).await
    }
}

pub(super) fn names_children(reply: &GetRecordsOutput) -> bool {
    !reply.child_shards().is_empty()
}

fn child(shard: aws_sdk_kinesis::types::ChildShard) -> ChildShard {
    let hash_range = shard.hash_key_range.as_ref().and_then(hash_range);
    ChildShard { id: shard.shard_id, parents: shard.parent_shards, hash_range }
}
