//! Noticing that records have aged out unread. Kinesis gives no error for that: it goes on from the
//! oldest record that it has.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::Cursor;
use super::client::StreamDescription;
use super::page::Page;

#[derive(Default)]
pub(super) struct LossDetector {
    /// Reading began at the cursor's record, and has not brought it yet.
    expects_cursor: bool,
    last_page: Option<PageEnd>,
}

#[derive(Clone, Copy)]
struct PageEnd {
    is_caught_up: bool,
    /// The records after it arrived at this time or later.
    time: Option<SystemTime>,
}

impl LossDetector {
    pub fn has_seen_a_page(&self) -> bool {
        self.last_page.is_some()
    }

    /// Whether records between the cursor and this page may be lost. It must be shown every page.
    pub fn observe(&mut self, cursor: &Cursor, page: &Page, stream: &StreamDescription) -> bool {
        let (misses_cursor, is_too_old) =
            (self.misses_cursor(cursor, page), self.is_too_old(cursor, stream));
        let is_caught_up = page.behind.is_zero();
        let arrival = || page.records.last()?.approximate_arrival_timestamp?.try_into().ok();
        let time = if is_caught_up { Some(stream.now()) } else { arrival() };
        self.last_page = Some(PageEnd { is_caught_up, time });
        misses_cursor || is_too_old
    }

    /// A reader that had caught up loses nothing with the cursor's record, as on a shard that has
    /// long been idle.
    fn misses_cursor(&mut self, cursor: &Cursor, page: &Page) -> bool {
        let Cursor::After { sequence, .. } = cursor else { return false };
        self.expects_cursor |= page.is_first && !self.last_page.is_some_and(|it| it.is_caught_up);
        (!page.records.is_empty() || page.end.is_some())
            && std::mem::take(&mut self.expects_cursor)
            && !page.starts_by(sequence)
    }

    /// Whether the time up to which the shard has been read is past the retention.
    fn is_too_old(&self, cursor: &Cursor, stream: &StreamDescription) -> bool {
        let created = UNIX_EPOCH + Duration::from_secs(stream.id.created);
        let read_until = match (self.last_page, cursor) {
            (Some(last_page), _) => last_page.time,
            // A time before the stream existed was never in it.
            (None, Cursor::At(time)) if *time >= created => Some(*time),
            _ => None,
        };
        let age = read_until.and_then(|time| stream.now().duration_since(time).ok());
        age.is_some_and(|age| age > stream.retention)
    }
}
