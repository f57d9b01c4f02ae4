//! Following the history. A look costs one read, and one more for each ring that has new pages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::{COUNTS, Event, PAGES, Page, Ring, Sample};
use crate::store::{Client, Kind, StoreResult};

/// A number is drawn before its page is written. If its writer dies, the page never comes.
const LOOKS_FOR_A_PAGE: u32 = 30;

/// All that the history holds.
#[derive(Default)]
pub(crate) struct EventLog {
    /// Newest first, each under a text that sorts in the same way and never changes.
    pub events: Vec<(String, Arc<Event>)>,
    /// Oldest first.
    pub balance: Vec<Sample>,
}

pub(crate) struct Reader {
    fleet: Pages<Event>,
    operators: Pages<Event>,
    balance: Pages<Sample>,
    event_log: Arc<EventLog>,
}

struct Pages<T> {
    ring: Ring,
    count: u64,
    read: BTreeMap<u64, Vec<Arc<T>>>,
    /// With how many more times to look for each.
    awaited: BTreeMap<u64, u32>,
    /// Since the annals were last compiled.
    changed: bool,
}

impl Default for Reader {
    fn default() -> Self {
        Self {
            fleet: Pages::new(Ring::Fleet),
            operators: Pages::new(Ring::Operators),
            balance: Pages::new(Ring::Balance),
            event_log: Arc::default(),
        }
    }
}

impl Reader {
    pub async fn read(&mut self, client: &Client) -> StoreResult<Arc<EventLog>> {
        let counts = client.get(Kind::History, COUNTS).await?.unwrap_or_default();
        self.fleet.catch_up(client, Ring::Fleet.count_in(&counts)).await?;
        self.operators.catch_up(client, Ring::Operators.count_in(&counts)).await?;
        self.balance.catch_up(client, Ring::Balance.count_in(&counts)).await?;
        let flags =
            [&mut self.fleet.changed, &mut self.operators.changed, &mut self.balance.changed];
        if flags.map(std::mem::take).contains(&true) {
            self.event_log = Arc::new(self.compile());
        }
        Ok(Arc::clone(&self.event_log))
    }

    fn compile(&self) -> EventLog {
        // A new leader cannot know which joins and deaths its predecessor recorded.
        let mut told = BTreeSet::new();
        let events = self.fleet.numbered().chain(self.operators.numbered());
        let mut events: Vec<_> = events
            .filter(|(_, it)| it.worker_id.as_ref().is_none_or(|id| told.insert((it.kind, id))))
            .map(|(place, event)| (format!("{:020}/{place}", event.at_ms), Arc::clone(event)))
            .collect();
        events.sort_by(|one, other| other.0.cmp(&one.0));
        let mut balance: Vec<_> = self.balance.numbered().map(|(_, sample)| **sample).collect();
        balance.sort_by_key(|sample| sample.at_ms);
        EventLog { events, balance }
    }
}

impl<T: DeserializeOwned> Pages<T> {
    fn new(ring: Ring) -> Self {
        Self { ring, count: 0, read: BTreeMap::new(), awaited: BTreeMap::new(), changed: false }
    }

    fn numbered(&self) -> impl Iterator<Item = (String, &Arc<T>)> {
        self.read.iter().flat_map(move |(number, entries)| {
            let place = move |index| format!("{}/{number:020}/{index:05}", self.ring.name());
            entries.iter().enumerate().map(move |(index, entry)| (place(index), entry))
        })
    }

    async fn catch_up(&mut self, client: &Client, count: u64) -> StoreResult<()> {
        if count < self.count {
            *self = Self { changed: true, ..Self::new(self.ring) };
        }
        let gone = count.saturating_sub(PAGES);
        self.awaited.extend((self.count.max(gone)..count).map(|last| (last + 1, LOOKS_FOR_A_PAGE)));
        self.awaited.retain(|&number, looks| number > gone && *looks > 0);
        self.read.retain(|&number, _| number > gone);
        self.count = count;

        let keys: Vec<_> = self.awaited.keys().map(|&number| self.ring.key(number)).collect();
        let rows = client.get_many(Kind::History, keys).await?;
        self.awaited.values_mut().for_each(|looks| *looks -= 1);
        for page in rows.values().filter_map(|row| row.decode::<Page>().ok()) {
            if self.awaited.remove(&page.number).is_some() {
                let entries = page.entries().unwrap_or_default().into_iter().map(Arc::new);
                self.read.insert(page.number, entries.collect());
                self.changed = true;
            }
        }
        Ok(())
    }
}
