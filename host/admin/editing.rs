//! Applying an operator's change to lease rows in batches, and recording it in the history.

use std::collections::{BTreeMap, BTreeSet};

use super::Admin;
use super::queries::no_such_lease;
use crate::Result;
use crate::fleet::editor::{Decide, Edit, decode, edit_leases};
use crate::history::{EventItem, EventKind, MAX_ITEMS};
use crate::lease::LeaseRow;
use crate::names::Key;
use crate::store::Kind;

/// Keys are announced in batches, so that work starts before a long list is stored.
pub(super) const BATCH: usize = 1_000;

impl Admin {
    /// Edits one lease, which must exist.
    pub(super) async fn edit_one(
        &self,
        kind: EventKind,
        key: &str,
        decide: impl Fn(&LeaseRow, EventItem) -> Result<Option<Edit>> + Sync,
    ) -> Result<()> {
        let decide =
            |key: &Key, row: Option<&LeaseRow>| decide(existing(key, row)?, EventItem::of(key));
        self.edit_many(kind, &[Key::new(key)?], decide).await.map(drop)
    }

    /// Edits those of these leases that exist, and returns how many needed it.
    pub(super) async fn edit_existing(
        &self,
        kind: EventKind,
        keys: &[Key],
        decide: impl Fn(&Key, &LeaseRow, EventItem) -> Result<Option<Edit>> + Sync,
    ) -> Result<usize> {
        let decide = |key: &Key, row: Option<&LeaseRow>| match row.filter(|row| !row.deleted) {
            Some(row) => decide(key, row, EventItem::of(key)),
            None => Ok(None),
        };
        self.edit_many(kind, keys, decide).await
    }

    /// Returns how many rows needed an edit. What was done before a failure is still recorded.
    pub(super) async fn edit_many(
        &self,
        kind: EventKind,
        keys: &[Key],
        decide: impl Decide,
    ) -> Result<usize> {
        self.shared.source.admit(kind, keys).await?;
        let (mut count, mut items, mut outcome) = (0, Vec::new(), Ok(()));
        for batch in keys.chunks(BATCH) {
            let mut made = Vec::new();
            outcome = self.edit_batch(batch, keys.len() > 1, &decide, &mut made).await;
            count += made.len();
            items.extend(made.into_iter().take(MAX_ITEMS - items.len()));
            if outcome.is_err() {
                break;
            }
            self.progress.iter().for_each(|progress| progress(batch.len()));
        }
        if count > 0 {
            self.record(kind, count, items).await;
        }
        outcome.map(|()| count)
    }

    async fn edit_batch(
        &self,
        keys: &[Key],
        skip_unreadable: bool,
        decide: &impl Decide,
        made: &mut Vec<EventItem>,
    ) -> Result<()> {
        let rows = self.client().get_many(Kind::Leases, keys).await?;
        let mut readable = Vec::new();
        for key in keys {
            match decode(key, rows.get(key.as_str())) {
                Ok(row) => readable.push((key, row)),
                // One bad row must not keep a worker from adding its other keys, and starting.
                Err(error) if skip_unreadable => tracing::warn!(%error, "skipped a lease"),
                Err(error) => return Err(error),
            }
        }
        let outcome = edit_leases(self.client(), readable, decide, made).await;
        self.invalidate_caches().await;
        outcome
    }

    /// Those of these leases that exist. One that cannot be read is an error.
    pub(super) async fn read_rows(&self, keys: &[Key]) -> Result<BTreeMap<Key, LeaseRow>> {
        let (stored, mut rows) =
            (self.client().get_many(Kind::Leases, keys).await?, BTreeMap::new());
        for key in keys {
            let row = decode(key, stored.get(key.as_str()))?.filter(|row| !row.deleted);
            rows.extend(row.map(|row| (key.clone(), row)));
        }
        Ok(rows)
    }

    pub(super) async fn read_row(&self, key: &Key) -> Result<Option<LeaseRow>> {
        decode(key, self.client().get(Kind::Leases, key).await?.as_ref())
    }
}

pub(super) fn distinct_keys(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Key>> {
    Ok(keys.into_iter().map(Key::new).collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
}

pub(super) fn existing<'a>(key: &Key, row: Option<&'a LeaseRow>) -> Result<&'a LeaseRow> {
    row.filter(|row| !row.deleted).ok_or_else(|| no_such_lease(key))
}
