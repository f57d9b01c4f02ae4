//! Reading the history incrementally: one read, and one more for each ring that has new pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{BalanceSample, COUNTS, Event, HistoryPage, PAGES, Ring};
use crate::store::{Client, Kind, StoreResult, unpack};

/// A page's number is reserved before it is written. If its writer dies, the page never appears.
const READ_ATTEMPTS: u32 = 30;

/// All that the history holds.
#[derive(Default)]
pub(crate) struct EventLog {
    /// Newest first, each with a stable key that sorts by time.
    pub events: Vec<(String, Arc<Event>)>,
    /// Oldest first.
    pub balance: Vec<BalanceSample>,
}

pub(crate) struct HistoryReader {
    fleet: RingReader<Event>,
    operators: RingReader<Event>,
    balance: RingReader<BalanceSample>,
    event_log: Arc<EventLog>,
}

struct RingReader<T> {
    ring: Ring,
    count: u64,
    read: BTreeMap<u64, Vec<Arc<T>>>,
    /// Pages not yet found, with the attempts left for each.
    awaited: BTreeMap<u64, u32>,
    /// Since the event log was last built.
    changed: bool,
}

impl Default for HistoryReader {
    fn default() -> Self {
        Self {
            fleet: RingReader::new(Ring::Fleet),
            operators: RingReader::new(Ring::Operators),
            balance: RingReader::new(Ring::Balance),
            event_log: Arc::default(),
        }
    }
}

impl HistoryReader {
    pub async fn read(&mut self, client: &Client) -> StoreResult<Arc<EventLog>> {
        let counts = client.get(Kind::History, COUNTS).await?.unwrap_or_default();
        self.fleet.catch_up(client, Ring::Fleet.count_in(&counts)).await?;
        self.operators.catch_up(client, Ring::Operators.count_in(&counts)).await?;
        self.balance.catch_up(client, Ring::Balance.count_in(&counts)).await?;
        let flags =
            [&mut self.fleet.changed, &mut self.operators.changed, &mut self.balance.changed];
        if flags.map(std::mem::take).contains(&true) {
            self.event_log = Arc::new(self.build_event_log());
        }
        Ok(Arc::clone(&self.event_log))
    }

    fn build_event_log(&self) -> EventLog {
        // A new leader cannot know which joins and deaths its predecessor recorded.
        let mut seen = BTreeSet::new();
        let events = self.fleet.numbered().chain(self.operators.numbered());
        let mut events: Vec<_> = events
            .filter(|(_, it)| it.worker_id.as_ref().is_none_or(|id| seen.insert((it.kind, id))))
            .map(|(sort_key, event)| (format!("{:020}/{sort_key}", event.at_ms), Arc::clone(event)))
            .collect();
        events.sort_by(|one, other| other.0.cmp(&one.0));
        let mut balance: Vec<_> = self.balance.numbered().map(|(_, sample)| **sample).collect();
        balance.sort_by_key(|sample| sample.at_ms);
        EventLog { events, balance }
    }
}

impl<T: DeserializeOwned> RingReader<T> {
    fn new(ring: Ring) -> Self {
        Self { ring, count: 0, read: BTreeMap::new(), awaited: BTreeMap::new(), changed: false }
    }

    fn numbered(&self) -> impl Iterator<Item = (String, &Arc<T>)> {
        self.read.iter().flat_map(move |(number, entries)| {
            let sort_key = move |index| format!("{}/{number:020}/{index:05}", self.ring.name());
            entries.iter().enumerate().map(move |(index, entry)| (sort_key(index), entry))
        })
    }

    async fn catch_up(&mut self, client: &Client, count: u64) -> StoreResult<()> {
        if count < self.count {
            *self = Self { changed: true, ..Self::new(self.ring) };
        }
        let evicted = count.saturating_sub(PAGES);
        self.awaited.extend((self.count.max(evicted)..count).map(|last| (last + 1, READ_ATTEMPTS)));
        self.awaited.retain(|&number, attempts| number > evicted && *attempts > 0);
        self.read.retain(|&number, _| number > evicted);
        self.count = count;

        let keys: Vec<_> = self.awaited.keys().map(|&number| self.ring.key(number)).collect();
        let rows = client.get_many(Kind::History, keys).await?;
        self.awaited.values_mut().for_each(|attempts| *attempts -= 1);
        for page in rows.values().filter_map(|row| row.decode::<HistoryPage>().ok()) {
            if self.awaited.remove(&page.number).is_some() {
                let entries = page.entries.to_bytes().and_then(|bytes| unpack::<Vec<T>>(&bytes));
                let entries = entries.unwrap_or_default().into_iter().map(Arc::new);
                self.read.insert(page.number, entries.collect());
                self.changed = true;
            }
        }
        Ok(())
    }
}
