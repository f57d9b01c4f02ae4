//! The one row that directories read at rest. In it the leader lists the keys whose routes changed.
//!
//! It names keys only, and a reader takes their routes from the leases' rows. A reader that has
//! missed more than the row lists reads every lease.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::member::{Timing, stated_duration};
use crate::names::Key;
use crate::runtime::millis;
use crate::store::{
    Change, Client, Condition, Digest, Kind, Row, StoreError, StoreResult, Written,
};

/// More than a leader writes in a beat. It keeps the row near 1 KB.
const MAX_PAGES: usize = 16;
/// A count must stay exact as a JSON number, whatever the clock says.
const LATEST_CLOCK_MS: u64 = 1 << 52;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct RouteLog {
    /// It rises by one for each page, and by more than `pages` accounts for at a restart.
    pub count: u64,
    /// The latest pages, oldest first. Each is a document that lists keys.
    pages: Vec<Digest>,
    /// The leader's lease duration.
    duration_ms: u64,
}

impl RouteLog {
    pub const KEY: &str = "routes";
    pub const TOPIC: &str = "routes";

    /// An unreadable log counts as missing, and the next restart replaces it.
    pub fn from_row(row: Option<&Row>) -> Option<Self> {
        row?.decode().ok()
    }

    pub fn beat(&self) -> Duration {
        stated_duration(self.duration_ms) / 10
    }

    /// `None` if some are no longer listed.
    pub fn pages_since(&self, count: u64) -> Option<&[Digest]> {
        let missed = self.count.checked_sub(count)?.try_into().ok()?;
        Some(&self.pages[self.pages.len().checked_sub(missed)?..])
    }

    /// Has every directory read all leases again. The time of day is a floor under the count, so
    /// that a store which has lost the row repeats no count that a directory has seen.
    pub async fn restart(client: &Client, timing: Timing) -> StoreResult<Self> {
        let row = client.get(Kind::Control, Self::KEY).await?;
        let last = row.and_then(|row| row.0.get("count")?.as_u64()).unwrap_or_default();
        let count = last.saturating_add(1).max(client.env.wall_ms().min(LATEST_CLOCK_MS));
        let log = Self { count, pages: Vec::new(), duration_ms: millis(timing.lease) };
        let stored = log.store(client, Condition::default().not_at_least("count", count)).await?;
        stored.ok_or_else(|| StoreError::unavailable("another leader is writing the routes"))
    }

    /// `None` if another leader has written the row. After an error, call it again with the same keys.
    pub async fn append(&self, client: &Client, keys: &BTreeSet<Key>) -> StoreResult<Option<Self>> {
        let next = self.with(client.put_document(keys).await?);
        next.store(client, Condition::present().equals("count", self.count)).await
    }

    fn with(&self, page: Digest) -> Self {
        let kept = &self.pages[self.pages.len().saturating_sub(MAX_PAGES - 1)..];
        Self { count: self.count.saturating_add(1), pages: [kept, &[page]].concat(), ..*self }
    }

    async fn store(self, client: &Client, condition: Condition) -> StoreResult<Option<Self>> {
        let change = Change::to(&self);
        let is_stored =
            match client.write_idempotent(Kind::Control, Self::KEY, &condition, &change).await? {
                Written::Applied(_) => true,
                Written::Refused(row) => Self::from_row(row.as_ref()).as_ref() == Some(&self),
            };
        client.notify(Self::TOPIC, "changed").await;
        Ok(is_stored.then_some(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_gets_the_pages_that_it_missed_or_learns_that_it_is_too_late() {
        let page = |number: u8| Digest::of(&[number]);
        let restarted = RouteLog { count: 100, pages: Vec::new(), duration_ms: 10_000 };
        assert_eq!(restarted.pages_since(99), None);
        let log = (1..=20).fold(restarted, |log, number| log.with(page(number)));
        assert_eq!(log.pages_since(120), Some(&[][..]));
        assert_eq!(log.pages_since(118), Some(&[page(19), page(20)][..]));
        assert_eq!(log.pages_since(104).map(<[_]>::len), Some(MAX_PAGES));
        assert_eq!([log.pages_since(103), log.pages_since(121)], [None, None]);
    }
}
