//! The view's leases, by key, with their assignees and loads.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use slab::Slab;
use smallvec::SmallVec;

use crate::lease::LeaseRow;
use crate::names::{Key, MemberId};
use crate::store::{Row, Unreadable};

/// What is known of each key, in one place, so that a round can walk it in order.
#[derive(Default)]
pub(crate) struct LeaseIndex {
    entries: BTreeMap<Key, IndexEntry>,
    /// A round finds each load from its entry, and a report from `load_slots`. Neither has to search
    /// the tree.
    loads: Slab<f64>,
    load_slots: HashMap<Key, usize, foldhash::fast::FixedState>,
    /// Rows under a text that is not a valid key, each with the last sweep that met it.
    invalid_keys: BTreeMap<String, u64>,
    /// The keys whose rows are marked as `edited`.
    edited: BTreeSet<Key>,
    sweeps: u64,
}

#[derive(Default)]
struct IndexEntry {
    /// Without its checkpoint. `None` while only an assignment or a report names the key.
    row: Option<Result<Box<LeaseRow>, Box<Unreadable>>>,
    summary: LeaseSummary,
    last_sweep: u64,
    assignees: SmallVec<[MemberId; 1]>,
    /// The same as in `load_slots`.
    load_slot: Option<usize>,
}

/// One lease, as a walk over the index gives it.
pub(crate) struct IndexedLease<'a, R> {
    pub key: &'a Key,
    pub row: R,
    pub summary: LeaseSummary,
    pub assignees: &'a [MemberId],
    pub load: Option<f64>,
}

/// As much of a row as a round needs of most. Rows are large, and reading each would double its cost.
#[derive(Clone, Copy, Default)]
pub(crate) struct LeaseSummary {
    pub holder: Option<MemberId>,
    pub is_runnable: bool,
    /// Its latest take was in this incarnation.
    pub was_taken: bool,
    /// It has no parents, labels, pin, request to move or record of failures.
    pub is_plain: bool,
}

impl LeaseSummary {
    pub fn of(row: &LeaseRow) -> Self {
        let is_directed = row.pin.is_some() || row.move_request.is_some();
        Self {
            holder: row.holder,
            is_runnable: row.is_runnable(),
            was_taken: row.taken_in == Some(row.incarnation),
            is_plain: row.parents.is_empty()
                && row.labels.is_empty()
                && !is_directed
                && row.failure.is_none(),
        }
    }
}

impl IndexEntry {
    fn read(&self) -> Option<Result<&LeaseRow, &Unreadable>> {
        Some(self.row.as_ref()?.as_deref().map_err(Box::as_ref))
    }

    fn readable(&self) -> Option<&LeaseRow> {
        self.read()?.ok()
    }
}

impl LeaseIndex {
    /// False until every row has been read once.
    pub fn is_loaded(&self) -> bool {
        self.sweeps > 0
    }

    pub fn row(&self, key: &str) -> Option<&LeaseRow> {
        self.entries.get(key)?.readable()
    }

    /// In the order of their ids. As a rule there is one.
    pub fn assignees(&self, key: &str) -> &[MemberId] {
        self.entries.get(key).map_or(&[], |entry| &entry.assignees)
    }

    /// The last that any holder reported, so that it follows a lease when it moves.
    pub fn load(&self, key: &Key) -> Option<f64> {
        self.load_slots.get(key).map(|&slot| self.loads[slot])
    }

    /// In the order of their keys, with tombstones.
    pub fn rows(&self) -> impl Iterator<Item = (&Key, &LeaseRow)> {
        self.entries.iter().filter_map(|(key, entry)| Some((key, entry.readable()?)))
    }

    /// In the order of their keys, with the unreadable and without tombstones.
    pub fn listed(&self) -> impl Iterator<Item = IndexedLease<'_, Result<&LeaseRow, &Unreadable>>> {
        let is_removed = |entry: &IndexEntry| {
            !entry.summary.is_runnable && entry.readable().is_some_and(|row| row.deleted)
        };
        (self.entries.iter())
            .filter(move |(_, entry)| !is_removed(entry))
            .filter_map(|(key, entry)| Some(self.indexed(key, entry, entry.read()?)))
    }

    fn indexed<'a, R>(&self, key: &'a Key, entry: &'a IndexEntry, row: R) -> IndexedLease<'a, R> {
        let load = entry.load_slot.map(|slot| self.loads[slot]);
        IndexedLease { key, row, summary: entry.summary, assignees: &entry.assignees, load }
    }

    /// The leases that an operator has changed since their latest takes.
    pub fn edited(&self) -> impl Iterator<Item = (&Key, &LeaseRow)> {
        self.edited.iter().filter_map(|key| Some((key, self.row(key)?)))
    }

    pub fn invalid_keys(&self) -> usize {
        self.invalid_keys.len()
    }

    /// With tombstones, and keys that have no row.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub(super) fn runnable(&self) -> impl Iterator<Item = IndexedLease<'_, &LeaseRow>> {
        (self.entries.iter())
            .filter_map(|(key, entry)| Some(self.indexed(key, entry, entry.readable()?)))
            .filter(|IndexedLease { row, summary, .. }| {
                summary.is_runnable && (summary.is_plain || self.awaited_parent(row).is_none())
            })
    }

    /// A parent that is gone holds up nothing. One that is unreadable may be unfinished, so it does.
    pub fn awaited_parent<'a>(&self, row: &'a LeaseRow) -> Option<&'a Key> {
        row.parents.iter().find(|&parent| {
            let row = self.entries.get(parent).and_then(IndexEntry::read);
            row.is_some_and(|row| row.map_or(true, LeaseRow::blocks_children))
        })
    }

    /// Returns whether anything but its progress has changed.
    pub(super) fn store(&mut self, key: &Key, row: Option<&Row>) -> bool {
        let row = row.map(|row| row.decode().map(LeaseRow::without_progress));
        let entry = self.entries.entry(key.clone()).or_default();
        let changed = entry.read() != row.as_ref().map(Result::as_ref);
        if let (true, Some(Err(fault))) = (changed, &row) {
            tracing::warn!(?key, %fault, "a lease's row is unreadable, and is left alone");
        }
        if changed {
            entry.row = row.map(|row| row.map(Box::new).map_err(Box::new));
            entry.summary = entry.readable().map(LeaseSummary::of).unwrap_or_default();
            if entry.readable().is_some_and(|row| row.edited) {
                self.edited.insert(key.clone());
            } else {
                self.edited.remove(key);
            }
        }
        entry.last_sweep = self.sweeps;
        if entry.readable().is_none_or(|row| row.deleted)
            && let Some(slot) = entry.load_slot.take()
        {
            self.load_slots.remove(key);
            self.loads.remove(slot);
        }
        if entry.row.is_none() && entry.assignees.is_empty() {
            self.entries.remove(key);
        }
        changed
    }

    /// The member must not be among the key's assignees yet.
    pub(super) fn assign(&mut self, key: &Key, member: MemberId) {
        let assignees = &mut self.entries.entry(key.clone()).or_default().assignees;
        let place = assignees.partition_point(|&id| id < member);
        assignees.insert(place, member);
    }

    pub(super) fn unassign(&mut self, key: &Key, member: MemberId) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.assignees.retain(|id| *id != member);
            entry.assignees.shrink_to_fit();
        }
    }

    pub(super) fn note_load(&mut self, key: &Key, load: f64) {
        if let Some(&slot) = self.load_slots.get(key) {
            self.loads[slot] = load;
        } else {
            let slot = self.loads.insert(load);
            self.load_slots.insert(key.clone(), slot);
            // A key with no row gets an entry too, so that a sweep forgets its load.
            self.entries.entry(key.clone()).or_default().load_slot = Some(slot);
        }
    }

    pub(super) fn note_invalid_key(&mut self, text: String) {
        if self.invalid_keys.insert(text.clone(), self.sweeps).is_none() {
            tracing::warn!(key = ?text, "a row among the leases has no valid key, and is left alone");
        }
    }

    /// Returns the keys that this sweep did not meet, which have probably been collected.
    pub(super) fn end_sweep(&mut self) -> Vec<Key> {
        let missed = self.entries.iter().filter(|(_, entry)| entry.last_sweep != self.sweeps);
        let missed = missed.map(|(key, _)| key.clone()).collect();
        self.invalid_keys.retain(|_, last_sweep| *last_sweep == self.sweeps);
        self.sweeps += 1;
        missed
    }
}
