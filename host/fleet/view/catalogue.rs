use std::collections::{BTreeMap, BTreeSet};

use crate::names::Key;
use crate::store::{Row, Unreadable};
use crate::tenancy::LeaseRow;

/// Every lease row, without its checkpoint.
#[derive(Default)]
pub(crate) struct Catalogue {
    entries: BTreeMap<Key, Entry>,
    /// Rows under a text that is no key.
    strays: BTreeSet<String>,
    sweeps: u64,
}

struct Entry {
    row: Result<LeaseRow, Unreadable>,
    last_sweep: u64,
}

impl Catalogue {
    /// False until every row has been read once.
    pub fn is_loaded(&self) -> bool {
        self.sweeps > 0
    }

    pub fn row(&self, key: &str) -> Option<&LeaseRow> {
        self.entries.get(key)?.row.as_ref().ok()
    }

    /// In the order of their keys, with tombstones.
    pub fn rows(&self) -> impl Iterator<Item = (&Key, &LeaseRow)> {
        self.entries.iter().filter_map(|(key, entry)| Some((key, entry.row.as_ref().ok()?)))
    }

    /// In the order of their keys, with the unreadable and without tombstones.
    pub fn listed(&self) -> impl Iterator<Item = (&Key, &Result<LeaseRow, Unreadable>)> {
        let entries = self.entries.iter().map(|(key, entry)| (key, &entry.row));
        entries.filter(|(_, row)| !row.as_ref().is_ok_and(|row| row.deleted))
    }

    pub fn strays(&self) -> usize {
        self.strays.len()
    }

    pub fn runnable(&self) -> impl Iterator<Item = (&Key, &LeaseRow)> {
        self.rows().filter(|(_, row)| row.is_open() && self.awaited_parent(row).is_none())
    }

    /// A parent that is gone holds up nothing. One that is unreadable may be unfinished, so it does.
    pub fn awaited_parent<'a>(&self, row: &'a LeaseRow) -> Option<&'a Key> {
        row.parents.iter().find(|&parent| match self.entries.get(parent) {
            Some(entry) => entry.row.as_ref().map_or(true, LeaseRow::blocks_children),
            None => false,
        })
    }

    /// Returns whether anything but its progress has changed.
    pub(super) fn store(&mut self, key: &Key, row: Option<&Row>) -> bool {
        let Some(row) = row else { return self.entries.remove(key).is_some() };
        let row = row.decode().map(LeaseRow::without_progress);
        let changed = self.entries.get(key).is_none_or(|known| known.row != row);
        if let (true, Err(fault)) = (changed, &row) {
            tracing::warn!(?key, %fault, "a lease's row is unreadable, and is left alone");
        }
        self.entries.insert(key.clone(), Entry { row, last_sweep: self.sweeps });
        changed
    }

    pub(super) fn note_stray(&mut self, text: String) {
        if !self.strays.contains(&text) {
            tracing::warn!(key = ?text, "a row among the leases has no valid key, and is left alone");
            self.strays.insert(text);
        }
    }

    /// Returns the keys that this sweep did not meet, which have probably been collected.
    pub(super) fn finish_sweep(&mut self) -> Vec<Key> {
        let missed = self.entries.iter().filter(|(_, entry)| entry.last_sweep != self.sweeps);
        let missed = missed.map(|(key, _)| key.clone()).collect();
        self.sweeps += 1;
        missed
    }
}
