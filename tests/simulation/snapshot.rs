//! Making the store go back in time.

use std::time::Duration;

use leasehold::store::{Change, Condition, Kind, Row};

use super::network::at_once;
use super::scheduler::NETWORK;
use super::world::{World, collection};

pub const KINDS: [Kind; 9] = [
    Kind::Members,
    Kind::Leases,
    Kind::Control,
    Kind::Policies,
    Kind::Blobs,
    Kind::Chunks,
    Kind::History,
    Kind::Pools,
    Kind::Permits,
];

/// Every row at one moment. The default is an empty store.
#[derive(Clone, Default)]
pub struct Snapshot(Vec<(Kind, String, Row)>);

impl World {
    pub fn snapshot(&self) -> Snapshot {
        let rows = |kind| self.rows(kind).into_iter().map(move |(key, row)| (kind, key, row));
        Snapshot(KINDS.into_iter().flat_map(rows).collect())
    }

    /// Two holders are allowed for `overlap`, and tokens must go on rising.
    pub fn restore(&self, snapshot: &Snapshot, overlap: Duration) {
        self.say(NETWORK, "GOES BACK IN TIME");
        KINDS.into_iter().for_each(|kind| self.erase(kind));
        for (kind, key, row) in &snapshot.0 {
            let (to, change) = (collection(*kind), Change::to(&row.0));
            at_once(self.store().write(&to, key, &Condition::default(), &change)).unwrap();
        }
        self.checker.store_went_back(overlap);
    }

    pub fn erase(&self, kind: Kind) {
        self.rows(kind).keys().for_each(|key| self.erase_row(kind, key));
    }

    pub fn erase_row(&self, kind: Kind, key: &str) {
        at_once(self.store().delete(&collection(kind), key, &Condition::default())).unwrap();
    }
}
