//! Who worked on what and when, by the workers' own output. It owes nothing to the store.

use std::collections::BTreeMap;

use crate::kcl::peer::{Event, Kind};

/// One worker's time on one lease. Times are the machine's, in milliseconds.
pub struct Holding {
    pub worker: String,
    pub began: u64,
    pub ended: Option<u64>,
}

/// Each key's holdings, in the order in which they began.
#[derive(Default)]
pub struct Timeline(BTreeMap<String, Vec<Holding>>);

impl Timeline {
    /// Takes in one process's events. `death` ends whatever it still held.
    pub fn add(&mut self, events: Vec<Event>, death: Option<u64>) {
        let mut open = BTreeMap::new();
        for Event { ms, worker, kind, shard, .. } in events {
            match kind {
                Kind::Began => {
                    open.insert(shard, Holding { worker, began: ms, ended: death });
                }
                Kind::HandedOver | Kind::Lost => {
                    let holding = open.remove(&shard).expect("a holding begins before it ends");
                    self.insert(shard, Holding { ended: Some(ms), ..holding });
                }
                Kind::Checkpointed | Kind::Refused => {}
            }
        }
        open.into_iter().for_each(|(key, holding)| self.insert(key, holding));
    }

    fn insert(&mut self, key: String, holding: Holding) {
        let holdings = self.0.entry(key).or_default();
        holdings.insert(holdings.partition_point(|it| it.began <= holding.began), holding);
    }

    /// Each key whose latest holding has not ended.
    pub fn running(&self) -> impl Iterator<Item = (&String, &Holding)> {
        let latest = self.0.iter().filter_map(|(key, holdings)| Some((key, holdings.last()?)));
        latest.filter(|(_, holding)| holding.ended.is_none())
    }

    pub fn held_by<'a>(
        &'a self,
        worker: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a Holding)> {
        self.running().filter(move |(_, holding)| holding.worker == worker)
    }

    /// When this key first began after `ms`.
    pub fn resumed(&self, key: &str, ms: u64) -> Option<u64> {
        self.0.get(key)?.iter().map(|holding| holding.began).find(|&began| began >= ms)
    }

    /// For each holding that followed another since `ms`, the seconds between the two. It is
    /// negative if they overlapped.
    pub fn gaps(&self, since_ms: u64, now_ms: u64) -> Vec<f64> {
        let pairs = self.0.values().flat_map(|holdings| holdings.iter().zip(&holdings[1..]));
        let recent = pairs.filter(|(_, next)| next.began >= since_ms);
        recent.map(|(last, next)| seconds(last.ended.unwrap_or(now_ms), next.began)).collect()
    }
}

pub fn seconds(from_ms: u64, to_ms: u64) -> f64 {
    (to_ms as f64 - from_ms as f64) / 1000.0
}
