//! A bounded log of events, for people to read. No decision depends on it.
//!
//! It is three ring buffers of pages, so that a flood of moves cannot evict what operators did. A
//! writer increments a ring's counter, and overwrites the page at that position.

mod event;
mod reader;
mod writer;

use serde::{Deserialize, Serialize};

pub(crate) use self::event::{BalanceSample, Subject};
pub use self::event::{Event, EventItem, EventKind};
pub(crate) use self::reader::{EventLog, HistoryReader};
pub(crate) use self::writer::HistoryWriter;
use crate::store::{Binary, Change, Client, Condition, Kind, Row, StoreResult, Written};

/// Part of the stored format.
pub(crate) const PAGES: u64 = 500;
/// The row that counts the pages of each ring.
pub(crate) const COUNTS: &str = "counts";
/// A page holds at most this much of its events' text.
const PAGE_BYTES: usize = 96 * 1024;
/// One change takes at most this many pages, so that it cannot evict many others.
const PAGES_PER_CHANGE: usize = 25;
/// No more items than this fit in those pages.
pub(crate) const MAX_ITEMS: usize = PAGES_PER_CHANGE * PAGE_BYTES / event::ITEM_OVERHEAD;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ring {
    /// What the leader saw and did.
    Fleet,
    Operators,
    Balance,
}

impl Ring {
    fn name(self) -> &'static str {
        match self {
            Self::Fleet => "fleet",
            Self::Operators => "operators",
            Self::Balance => "balance",
        }
    }

    fn key(self, number: u64) -> String {
        format!("{}/{}", self.name(), number % PAGES)
    }

    fn count_in(self, counts: &Row) -> u64 {
        counts.0.get(self.name()).and_then(serde_json::Value::as_u64).unwrap_or_default()
    }
}

#[derive(Serialize, Deserialize)]
struct HistoryPage {
    number: u64,
    /// A list, as LZ4-compressed JSON.
    entries: Binary,
}

/// A page that has yet to be written. Repeating [`write`](Self::write) records nothing twice.
pub(crate) struct PendingPage {
    ring: Ring,
    number: Option<u64>,
    entries: Binary,
}

impl PendingPage {
    /// Items that do not fit are left out, and their events still count them.
    pub fn of_events(ring: Ring, mut events: Vec<Event>) -> Self {
        let mut room = PAGE_BYTES;
        for event in &mut events {
            event.items.retain(|item| room.checked_sub(item.bytes()).map(|it| room = it).is_some());
        }
        Self::new(ring, &events)
    }

    /// An operator's change. One that needs several pages is an event on each, and the last of those
    /// counts the items that did not fit.
    pub fn of_change(mut event: Event) -> Vec<Self> {
        let (mut rest, mut pages) = (std::mem::take(&mut event.items), Vec::new());
        while pages.len() + 1 < PAGES_PER_CHANGE {
            let sizes = rest.iter().scan(0, |total, item| {
                *total += item.bytes();
                Some(*total)
            });
            let count = sizes.take_while(|&total| total <= PAGE_BYTES).count().max(1);
            if count >= rest.len() {
                break;
            }
            let part = Event { count, items: rest.drain(..count).collect(), ..event.clone() };
            pages.push(Self::of_events(Ring::Operators, vec![part]));
            event.count -= count;
        }
        pages.push(Self::of_events(Ring::Operators, vec![Event { items: rest, ..event }]));
        pages
    }

    pub fn of_sample(sample: BalanceSample) -> Self {
        Self::new(Ring::Balance, &[sample])
    }

    fn new(ring: Ring, entries: &[impl Serialize]) -> Self {
        Self { ring, number: None, entries: Binary::new(&crate::store::pack(&entries)) }
    }

    pub async fn write(&mut self, client: &Client) -> StoreResult<()> {
        let always = Condition::default();
        let number = match self.number {
            Some(number) => number,
            None => {
                let next = Change::default().increment(self.ring.name());
                let reserved =
                    client.write_idempotent(Kind::History, COUNTS, &always, &next).await?;
                let Written::Applied(counts) = reserved else { return Ok(()) };
                *self.number.insert(self.ring.count_in(&counts))
            }
        };
        let page = Change::to(&HistoryPage { number, entries: self.entries.clone() });
        let key = self.ring.key(number);
        client.write_idempotent(Kind::History, &key, &always, &page).await.map(drop)
    }
}
