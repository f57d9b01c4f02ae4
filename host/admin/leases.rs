//! Adding, removing and steering leases.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Admin;
use super::reading::no_such_lease;
use crate::fleet::rows::note_changes;
use crate::member::Roster;
use crate::names::{Checkpoint, Incarnation, Key, Labels, WorkerName, check_labels};
use crate::store::{Change, FAN_OUT, Kind, Row, Written};
use crate::tenancy::{LeaseRow, Write};
use crate::{Error, Result};

const MAX_PARENTS: usize = 16;
/// Keys are announced in batches, so that work starts before a long list is stored.
const BATCH: usize = 1_000;
/// How long a rewind waits for a holder to let go, on top of that holder's lease duration.
const REWIND_PATIENCE: Duration = Duration::from_secs(30);
const MAX_RACES: usize = 100;

/// A lease with parents or labels.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewLease {
    key: String,
    parents: Vec<String>,
    labels: Labels,
}

impl NewLease {
    /// A lease for this key.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), parents: Vec::new(), labels: Labels::new() }
    }

    /// It will not run until this lease, which must exist, is finished or removed.
    pub fn parent(mut self, key: impl Into<String>) -> Self {
        self.parents.push(key.into());
        self
    }

    /// A label for policies and for its handler.
    pub fn label(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(name.into(), value.into());
        self
    }
}

impl Admin {
    /// Makes sure that these keys exist, and returns how many did not. If one is invalid, none is added.
    pub async fn add_keys(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<usize> {
        let keys = distinct_keys(keys)?;
        self.edit_many(&keys, |_, row| Ok(self.addition(row, &[], &Labels::new()))).await
    }

    /// Adds a lease, and returns whether it is new. One that exists is left as it is.
    pub async fn add_lease(&self, lease: NewLease) -> Result<bool> {
        let (key, parents) = (Key::new(lease.key)?, distinct_keys(lease.parents)?);
        check_labels(&lease.labels)?;
        self.check_parents(&key, &parents).await?;
        let add = |_: &Key, row: Option<&LeaseRow>| Ok(self.addition(row, &parents, &lease.labels));
        Ok(self.edit_many(&[key], add).await? > 0)
    }

    /// Removes keys with their checkpoints, and returns how many existed. Their handlers are asked
    /// to finish. A key that is added again starts afresh, but its tokens go on rising.
    pub async fn remove_keys(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<usize> {
        let keys = distinct_keys(keys)?;
        self.edit_many(&keys, |_, row| {
            let present = row.filter(|row| !row.deleted);
            Ok(present.map(|row| row.operator_write(Change::default().set("deleted", true))))
        })
        .await
    }

    /// Asks a lease's handler to finish, and keeps the lease from running until it is resumed.
    pub async fn pause(&self, key: &str) -> Result<()> {
        self.set(key, |row| !row.paused, Change::default().set("paused", true)).await
    }

    /// Lets a paused lease run again.
    pub async fn resume(&self, key: &str) -> Result<()> {
        self.set(key, |row| row.paused, Change::default().remove("paused")).await
    }

    /// Lets only a worker of this name hold the lease. While there is none, the lease does not run.
    pub async fn pin(&self, key: &str, worker: &str) -> Result<()> {
        let pin = Some(WorkerName::new(worker)?);
        self.set(key, |row| row.pin != pin, Change::default().set("pin", &pin)).await
    }

    /// Lets the policy place the lease again.
    pub async fn unpin(&self, key: &str) -> Result<()> {
        self.set(key, |row| row.pin.is_some(), Change::default().remove("pin")).await
    }

    /// Sets or clears the checkpoint of a paused lease, and reopens it if it was finished.
    /// This waits for its holder to let go, so that no last checkpoint can undo the rewind.
    pub async fn rewind(&self, key: &str, checkpoint: Option<&str>) -> Result<()> {
        let (key, checkpoint) = (Key::new(key)?, checkpoint.map(Checkpoint::new).transpose()?);
        let departed = self.await_release(&key).await?.holder;
        let rewind = |key: &Key, row: Option<&LeaseRow>| {
            let row = paused(key, row)?;
            if row.holder.is_some() && row.holder != departed {
                return Err(still_held(key));
            }
            let done = row.checkpoint == checkpoint && row.holder.is_none() && !row.finished;
            Ok((!done).then(|| row.rewind(checkpoint.as_ref(), self.client().env.wall_ms())))
        };
        self.edit_many(&[key], rewind).await.map(drop)
    }

    /// Returns the row once it is free or its holder has ended.
    async fn await_release(&self, key: &Key) -> Result<LeaseRow> {
        let (client, timing) = (self.client(), self.0.timing);
        let (started, mut holders) = (client.env.now(), Roster::default());
        loop {
            let row = decode(key, client.get(Kind::Leases, key).await?.as_ref())?;
            let row = paused(key, row.as_ref())?;
            holders.probe(client, row.holder.into_iter().collect()).await?;
            holders.end_silent(client, timing.retry()).await;
            if row.holder.is_none_or(|holder| holders.has_ended(holder, row.holder_duration())) {
                return Ok(row.clone());
            } else if client.env.now() > started + row.holder_duration() + REWIND_PATIENCE {
                return Err(still_held(key));
            }
            client.env.sleep(timing.retry()).await;
        }
    }

    fn addition(&self, row: Option<&LeaseRow>, parents: &[Key], labels: &Labels) -> Option<Write> {
        let fresh = || {
            LeaseRow::new(Incarnation(self.client().env.random()), parents.to_vec(), labels.clone())
        };
        match row {
            None => Some(fresh().creation()),
            Some(row) => row.deleted.then(|| row.revival(&fresh())),
        }
    }

    async fn check_parents(&self, key: &Key, parents: &[Key]) -> Result<()> {
        if parents.len() > MAX_PARENTS {
            return Err(Error::Invalid(format!("a lease may have at most {MAX_PARENTS} parents")));
        }
        let (mut to_visit, mut seen) = (parents.to_vec(), BTreeSet::new());
        while let Some(ancestor) = to_visit.pop() {
            if ancestor == *key {
                return Err(Error::Invalid(format!(
                    "{key:?} would wait for itself; check its parents"
                )));
            } else if !seen.insert(ancestor.clone()) {
                continue;
            }
            match decode(&ancestor, self.client().get(Kind::Leases, &ancestor).await?.as_ref())? {
                Some(row) if row.blocks_children() => to_visit.extend(row.parents),
                Some(row) if !row.deleted => {}
                _ if parents.contains(&ancestor) => return Err(no_such_lease(&ancestor)),
                _ => {}
            }
        }
        Ok(())
    }

    async fn set(
        &self,
        key: &str,
        needed: impl Fn(&LeaseRow) -> bool + Sync,
        change: Change,
    ) -> Result<()> {
        let edit = |key: &Key, row: Option<&LeaseRow>| {
            let row = existing(key, row)?;
            Ok(needed(row).then(|| row.operator_write(change.clone())))
        };
        self.edit_many(&[Key::new(key)?], edit).await.map(drop)
    }

    /// Makes the write that `decide` asks for on each row. Returns how many rows needed one.
    async fn edit_many(&self, keys: &[Key], decide: impl Decide) -> Result<usize> {
        let mut edited = 0;
        for batch in keys.chunks(BATCH) {
            let rows = self.client().get_many(Kind::Leases, batch).await?;
            let (mut changed, mut edits) = (Vec::new(), Vec::new());
            for key in batch {
                let write = match decode(key, rows.get(key.as_str())) {
                    Ok(row) => decide(key, row.as_ref())?,
                    // One bad row must not keep a worker from adding its other keys, and starting.
                    Err(error) if keys.len() > 1 => {
                        tracing::warn!(%error, "skipped a lease");
                        None
                    }
                    Err(error) => return Err(error),
                };
                if let Some(write) = write {
                    changed.push(key.clone());
                    edits.push(self.edit(key, write, &decide));
                }
            }
            let outcome = stream::iter(edits).buffer_unordered(FAN_OUT).try_collect::<()>().await;
            note_changes(self.client(), &changed).await;
            self.forget_what_was_read().await;
            outcome?;
            edited += changed.len();
        }
        Ok(edited)
    }

    /// After a refusal it decides afresh, which also recognises a write that had landed.
    async fn edit(&self, key: &Key, mut write: Write, decide: &impl Decide) -> Result<()> {
        for _ in 0..MAX_RACES {
            let sent =
                self.client().write_repeatably(Kind::Leases, key, &write.condition, &write.change);
            let Written::Refused(present) = sent.await? else { return Ok(()) };
            let Some(next) = decide(key, decode(key, present.as_ref())?.as_ref())? else {
                return Ok(());
            };
            write = next;
        }
        Err(Error::Conflict(format!("others keep changing the lease {key:?}; try again")))
    }
}

/// The write that a row needs, if any.
trait Decide: Fn(&Key, Option<&LeaseRow>) -> Result<Option<Write>> + Sync {}
impl<F: Fn(&Key, Option<&LeaseRow>) -> Result<Option<Write>> + Sync> Decide for F {}

fn distinct_keys(keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Key>> {
    Ok(keys.into_iter().map(Key::new).collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
}

fn decode(key: &Key, row: Option<&Row>) -> Result<Option<LeaseRow>> {
    row.map(Row::decode).transpose().map_err(|fault| {
        Error::Conflict(format!(
            "the row of the lease {key:?} cannot be read ({fault}); mend or delete it in the store"
        ))
    })
}

fn existing<'a>(key: &Key, row: Option<&'a LeaseRow>) -> Result<&'a LeaseRow> {
    row.filter(|row| !row.deleted).ok_or_else(|| no_such_lease(key))
}

fn paused<'a>(key: &Key, row: Option<&'a LeaseRow>) -> Result<&'a LeaseRow> {
    Some(existing(key, row)?).filter(|row| row.paused).ok_or_else(|| {
        Error::Conflict(format!("the lease {key:?} is not paused; pause it before you rewind it"))
    })
}

fn still_held(key: &Key) -> Error {
    Error::Conflict(format!(
        "the lease {key:?} is still held; rewind it once its handler has finished"
    ))
}
