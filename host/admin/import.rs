//! Importing leases, with their checkpoints, from another system.

use std::collections::BTreeMap;

use super::Admin;
use crate::history::{EventItem, EventKind};
use crate::lease::{LeaseRow, RowWrite};
use crate::names::{Checkpoint, Incarnation, Key, Labels};
use crate::{Error, Result};

pub(crate) struct ImportedLease {
    pub key: Key,
    /// The row that it replaces. Any holder that this names must have lapsed.
    pub seen: Option<LeaseRow>,
    /// A lease that exists keeps its own parents and labels.
    pub parents: Vec<Key>,
    pub labels: Labels,
    pub checkpoint: Checkpoint,
    pub finished: bool,
}

impl ImportedLease {
    pub fn conflict(key: &Key) -> Error {
        Error::Conflict(format!(
            "the lease {key:?} has changed since the watch, so a fleet may have started; stop it, \
             and copy again"
        ))
    }

    fn write(&self, incarnation: Incarnation, now_ms: u64) -> RowWrite {
        let new_row = || LeaseRow::new(incarnation, self.parents.clone(), self.labels.clone());
        let RowWrite { condition, change } = match &self.seen {
            Some(row) if !row.deleted => row.rewind(Some(&self.checkpoint), now_ms),
            tombstone => new_row().addition(tombstone.as_ref()),
        };
        let change = change.set("checkpoint", &self.checkpoint).set("checkpoint_at_ms", now_ms);
        RowWrite { condition, change: change.set("finished", self.finished) }
    }
}

impl Admin {
    /// Fails with [`Error::Conflict`] at a row that is no longer the one seen.
    pub(crate) async fn import(&self, leases: Vec<ImportedLease>) -> Result<()> {
        let leases = BTreeMap::from_iter(leases.into_iter().map(|it| (it.key.clone(), it)));
        let decide = |key: &Key, row: Option<&LeaseRow>| {
            let (lease, env) = (&leases[key], &self.client().env);
            let current = row.filter(|row| !row.deleted);
            if row == lease.seen.as_ref() {
                let item = EventItem::of(key).was(current.and_then(|row| row.checkpoint.as_ref()));
                let write = lease.write(Incarnation(env.random()), env.wall_ms());
                return Ok(Some((write, item.now(Some(&lease.checkpoint)))));
            }
            let has_landed = current.is_some_and(|row| {
                row.checkpoint.as_ref() == Some(&lease.checkpoint) && row.finished == lease.finished
            });
            if has_landed { Ok(None) } else { Err(ImportedLease::conflict(key)) }
        };
        let keys = Vec::from_iter(leases.keys().cloned());
        self.edit_many(EventKind::Imported, &keys, decide).await.map(drop)
    }
}
