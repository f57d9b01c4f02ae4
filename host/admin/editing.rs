//! Making an operator's change to lease rows, announcing it, and recording it.

use std::collections::BTreeSet;

use futures_util::{StreamExt, stream};

use super::Admin;
use super::queries::no_such_lease;
use crate::fleet::rows::note_changes;
use crate::history::{EventItem, EventKind};
use crate::lease::{LeaseRow, RowWrite};
use crate::names::Key;
use crate::store::{FAN_OUT, Kind, Row, Written};
use crate::{Error, Result};

/// Keys are announced in batches, so that work starts before a long list is stored.
const BATCH: usize = 1_000;
const MAX_RACES: usize = 100;

/// A write, and how the history tells of it.
pub(super) type Edit = (RowWrite, EventItem);

/// The edit that a row needs, if any.
pub(super) trait Decide: Fn(&Key, Option<&LeaseRow>) -> Result<Option<Edit>> + Sync {}
impl<F: Fn(&Key, Option<&LeaseRow>) -> Result<Option<Edit>> + Sync> Decide for F {}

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
            items.extend(made.into_iter().take(BATCH - items.len()));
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
        let (mut changed, mut edits) = (Vec::new(), Vec::new());
        for key in keys {
            let edit = match decode(key, rows.get(key.as_str())) {
                Ok(row) => decide(key, row.as_ref())?,
                // One bad row must not keep a worker from adding its other keys, and starting.
                Err(error) if skip_unreadable => {
                    tracing::warn!(%error, "skipped a lease");
                    None
                }
                Err(error) => return Err(error),
            };
            if let Some(edit) = edit {
                changed.push(key.clone());
                edits.push(self.edit(key, edit, decide));
            }
        }
        let (mut edits, mut outcome) = (stream::iter(edits).buffered(FAN_OUT), Ok(()));
        while outcome.is_ok()
            && let Some(edit) = edits.next().await
        {
            outcome = edit.map(|item| made.push(item));
        }
        drop(edits);
        note_changes(self.client(), &changed).await;
        self.invalidate_caches().await;
        outcome
    }

    /// After a refusal it decides afresh, which also recognises a write that had landed.
    async fn edit(&self, key: &Key, mut edit: Edit, decide: &impl Decide) -> Result<EventItem> {
        for _ in 0..MAX_RACES {
            let (write, item) = edit;
            let sent = write.send_edit(self.client(), key);
            let Written::Refused(present) = sent.await? else { return Ok(item) };
            let Some(next) = decide(key, decode(key, present.as_ref())?.as_ref())? else {
                return Ok(item);
            };
            edit = next;
        }
        Err(Error::Conflict(format!("others keep changing the lease {key:?}; try again")))
    }

    pub(super) async fn read_row(&self, key: &Key) -> Result<Option<LeaseRow>> {
        decode(key, self.client().get(Kind::Leases, key).await?.as_ref())
    }
}

pub(super) fn distinct_keys(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Key>> {
    Ok(keys.into_iter().map(Key::new).collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
}

fn decode(key: &Key, row: Option<&Row>) -> Result<Option<LeaseRow>> {
    row.map(Row::decode).transpose().map_err(|fault| {
        Error::Conflict(format!(
            "the row of the lease {key:?} cannot be read ({fault}); mend or delete it in the store"
        ))
    })
}

pub(super) fn existing<'a>(key: &Key, row: Option<&'a LeaseRow>) -> Result<&'a LeaseRow> {
    row.filter(|row| !row.deleted).ok_or_else(|| no_such_lease(key))
}
