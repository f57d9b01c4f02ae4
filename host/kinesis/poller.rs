//! Polling one shard, within the service's limits.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::error::KinesisError;
use super::page::Page;
use super::{Cursor, Reader, Stream};

/// A shard serves five reads and 2 MiB a second, to all its readers together.
pub(super) const SHORTEST_GAP: Duration = Duration::from_millis(200);
const BYTES_A_SECOND: f64 = 2.0 * 1024.0 * 1024.0;
/// How often an end must have been seen, if Kinesis says with it that the reader is behind.
const ENDS_WHILE_BEHIND: u32 = 5;

pub(super) struct Poller<'a> {
    reader: &'a Reader,
    stream: &'a Stream,
    shard: String,
    iterator: Option<String>,
    /// The iterator has yet to give a page.
    is_new: bool,
    /// How often Kinesis has given no iterator after the cursor, on a shard that is closed.
    ends_seen: u32,
    pub next_read: Instant,
}

impl<'a> Poller<'a> {
    pub fn new(reader: &'a Reader, stream: &'a Stream, shard: &str) -> Self {
        // The last holder may only just have read.
        let next_read = Instant::now() + SHORTEST_GAP;
        Self {
            reader,
            stream,
            shard: shard.into(),
            iterator: None,
            is_new: false,
            ends_seen: 0,
            next_read,
        }
    }

    /// The next read starts from the cursor that it is given.
    pub fn forget_position(&mut self) {
        (self.iterator, self.ends_seen) = (None, 0);
    }

    /// `cursor` is after the last record of the pages so far.
    pub async fn next(&mut self, cursor: &Cursor) -> Result<Page, KinesisError> {
        sleep_until(self.next_read).await;
        self.next_read = Instant::now() + SHORTEST_GAP;
        let client = &self.stream.client;
        if self.iterator.is_none() {
            self.iterator = client.seek(&self.shard, cursor).await?;
            self.is_new = true;
        }
        let Some(iterator) = &self.iterator else {
            return Err(KinesisError::bad_response(&self.stream.first.id.name, "no iterator"));
        };
        let reply = client.read(iterator, self.reader.max_records).await?;
        let behind_ms = reply.millis_behind_latest.unwrap_or_default();
        let mut page = Page::new(reply.records, behind_ms, reply.child_shards);
        if page.end.is_none() {
            let is_closed =
                reply.next_shard_iterator.is_none() && self.is_listed_as_closed().await?;
            page.end = self.confirms_end(&page, cursor, is_closed).then(Vec::new);
        }
        page.is_first = std::mem::take(&mut self.is_new);
        self.iterator = reply.next_shard_iterator;
        self.next_read = Instant::now() + self.gap_after(&page);
        Ok(page)
    }

    async fn is_listed_as_closed(&self) -> Result<bool, KinesisError> {
        let listing = self.stream.client.list(None).await?;
        Ok(listing.get(&self.shard).is_some_and(|shard| !shard.open))
    }

    /// Kinesis may omit the iterator by mistake, and emulators name no children. So an end without
    /// children counts only when a new iterator, on the closed shard, finds it again.
    fn confirms_end(&mut self, page: &Page, cursor: &Cursor, is_closed: bool) -> bool {
        if page.has_records_after(cursor) {
            self.ends_seen = 0;
        }
        let is_confirmed =
            self.ends_seen >= if page.behind.is_zero() { 1 } else { ENDS_WHILE_BEHIND };
        self.ends_seen += u32::from(is_closed);
        is_closed && is_confirmed
    }

    fn gap_after(&self, page: &Page) -> Duration {
        let is_full = page.records.len() >= self.reader.max_records.into();
        let is_caught_up = page.behind.is_zero() && !is_full;
        let gap = if is_caught_up { self.reader.poll_interval } else { SHORTEST_GAP };
        gap.max(Duration::from_secs_f64(page.bytes() as f64 / BYTES_A_SECOND))
    }
}
