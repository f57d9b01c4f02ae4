//! How far one shard's work is behind: in the records that are fetched, and in those that are not.

use std::sync::Mutex;
use std::time::SystemTime;

use super::Stream;
use crate::Lease;
use crate::runtime::lock;

/// Each change is reported to the lease. Times are by Kinesis's clock.
pub(crate) struct LagMeter<'a> {
    lease: &'a Lease,
    stream: &'a Stream,
    waiting: Mutex<Waiting>,
}

#[derive(Default)]
struct Waiting {
    unprocessed: usize,
    oldest_unprocessed: Option<SystemTime>,
    unfetched_since: Option<SystemTime>,
    /// Until a read has been tried, the backlog is unknown.
    is_known: bool,
}

impl<'a> LagMeter<'a> {
    pub(super) fn new(lease: &'a Lease, stream: &'a Stream) -> Self {
        Self { lease, stream, waiting: Mutex::default() }
    }

    /// This many records are fetched and not processed, and the oldest arrived then.
    pub fn set_unprocessed(&self, count: usize, oldest: Option<SystemTime>) {
        self.update(|it| (it.unprocessed, it.oldest_unprocessed) = (count, oldest));
    }

    /// A read has brought this many records, and Kinesis has more from `unfetched_since` on.
    pub(super) fn add_fetched(
        &self,
        count: usize,
        oldest: Option<SystemTime>,
        unfetched_since: Option<SystemTime>,
    ) {
        self.update(|it| {
            it.unprocessed += count;
            it.oldest_unprocessed = it.oldest_unprocessed.or(oldest);
            (it.unfetched_since, it.is_known) = (unfetched_since, true);
        });
    }

    /// Records may be waiting, so reads that keep failing show as a stall.
    pub(super) fn note_failed_read(&self) {
        let now = self.stream.description().now();
        let since = self.lease.time_behind().and_then(|behind| now.checked_sub(behind));
        self.update(|it| {
            let inherited = since.filter(|_| !it.is_known);
            (it.unfetched_since, it.is_known) =
                (it.unfetched_since.or(inherited).or(Some(now)), true);
        });
    }

    /// Kinesis does not say how many records it has yet to give, so they count as one.
    fn update(&self, change: impl FnOnce(&mut Waiting)) {
        let (mut waiting, described) = (lock(&self.waiting), self.stream.description());
        change(&mut waiting);
        if !waiting.is_known {
            return;
        }
        let backlog = waiting.unprocessed + usize::from(waiting.unfetched_since.is_some());
        let oldest = waiting.oldest_unprocessed.into_iter().chain(waiting.unfetched_since).min();
        let behind = oldest.and_then(|time| described.now().duration_since(time).ok());
        self.lease.report_lag(backlog as u64, behind.unwrap_or_default(), described.retention);
    }
}
