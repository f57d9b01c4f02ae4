//! Adding and removing leases.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::editing::distinct_keys;
use super::queries::no_such_lease;
use super::{Admin, LabelEdit};
use crate::fleet::rows::ChangeLog;
use crate::history::{EventItem, EventKind};
use crate::lease::LeaseRow;
use crate::names::{Incarnation, Key, Labels, check_labels};
use crate::store::Kind;
use crate::{Error, Result};

const MAX_PARENTS: usize = 16;
/// The largest fleet that has been run.
pub(crate) const MAX_LEASES: usize = 1_000_000;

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

/// What an addition of keys has changed.
#[derive(Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
pub(crate) struct Added {
    pub added: usize,
    /// How many existed already, and were given new labels.
    pub relabelled: usize,
}

impl Admin {
    /// Makes sure that these keys exist, and returns how many did not. If one is invalid, or
    /// the fleet would have more than 1,000,000 leases, none is added.
    pub async fn add_keys(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Result<usize> {
        self.add_missing(&distinct_keys(keys)?, &[], &BTreeMap::new()).await
    }

    /// Adds a lease, and returns whether it is new. One that exists is left as it is.
    pub async fn add_lease(&self, lease: NewLease) -> Result<bool> {
        let key = Key::new(lease.key)?;
        let labels = BTreeMap::from([(key.clone(), lease.labels)]);
        Ok(self.add_missing(&[key], &lease.parents, &labels).await? > 0)
    }

    /// Makes sure that these keys exist, and have at least these labels. Only new ones get the parents.
    pub(crate) async fn add_labelled(
        &self,
        leases: &BTreeMap<Key, Labels>,
        parents: &[String],
    ) -> Result<Added> {
        let added =
            self.add_missing(&Vec::from_iter(leases.keys().cloned()), parents, leases).await?;
        let labelled =
            leases.iter().filter(|(_, labels)| added < leases.len() && !labels.is_empty());
        let edits =
            labelled.map(|(key, labels)| (key.clone(), LabelEdit::between(&Labels::new(), labels)));
        Ok(Added { added, relabelled: self.label_many(&edits.collect()).await? })
    }

    /// `keys` must be sorted and distinct.
    pub(super) async fn add_missing(
        &self,
        keys: &[Key],
        parents: &[String],
        labels: &BTreeMap<Key, Labels>,
    ) -> Result<usize> {
        let parents = distinct_keys(parents)?;
        labels.values().try_for_each(check_labels)?;
        self.check_parents(keys, &parents).await?;
        self.check_room(keys).await?;
        let add = |key: &Key, row: Option<&LeaseRow>| {
            if row.is_some_and(|row| !row.deleted) {
                return Ok(None);
            }
            let incarnation = Incarnation(self.client().env.random());
            let labels = labels.get(key).cloned().unwrap_or_default();
            let new_row = LeaseRow::new(incarnation, parents.clone(), labels);
            Ok(Some((new_row.addition(row), EventItem::of(key))))
        };
        self.edit_many(EventKind::Added, keys, add).await
    }

    /// Removes keys with their checkpoints, and returns how many existed. Their handlers are asked
    /// to stop. A key that is added again starts from scratch, but its tokens go on rising.
    pub async fn remove_keys(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<usize> {
        let remove = |key: &Key, row: Option<&LeaseRow>| {
            let Some(row) = row.filter(|row| !row.deleted) else { return Ok(None) };
            Ok(Some((row.removal(), EventItem::of(key).was(row.checkpoint.as_ref()))))
        };
        self.edit_many(EventKind::Removed, &distinct_keys(keys)?, remove).await
    }

    async fn check_room(&self, keys: &[Key]) -> Result<()> {
        // A fleet has no more leases than it has had changes, which spares most fleets a count.
        let log = self.client().get(Kind::Control, ChangeLog::KEY).await?;
        let changes = ChangeLog::from_row(log.as_ref()).count;
        if changes.saturating_add(keys.len() as u64) <= MAX_LEASES as u64 {
            return Ok(());
        }
        let fleet = self.fleet_snapshot().await?;
        let present = fleet.leases.len();
        let new = keys.iter().filter(|key| fleet.lease(key).is_none()).count();
        if new > 0 && present + new > MAX_LEASES {
            return Err(Error::Invalid(format!(
                "the fleet has {present} leases, and {new} more would pass the limit of \
                 {MAX_LEASES}; remove some, or split the work among several applications"
            )));
        }
        Ok(())
    }

    async fn check_parents(&self, keys: &[Key], parents: &[Key]) -> Result<()> {
        if parents.len() > MAX_PARENTS {
            return Err(Error::Invalid(format!("a lease may have at most {MAX_PARENTS} parents")));
        }
        let (mut to_visit, mut seen) = (parents.to_vec(), BTreeSet::new());
        while let Some(ancestor) = to_visit.pop() {
            if keys.binary_search(&ancestor).is_ok() {
                return Err(Error::Invalid(format!(
                    "{ancestor:?} would wait for itself; check its parents"
                )));
            } else if !seen.insert(ancestor.clone()) {
                continue;
            }
            match self.read_row(&ancestor).await? {
                Some(row) if row.blocks_children() => to_visit.extend(row.parents),
                Some(row) if !row.deleted => {}
                _ if parents.contains(&ancestor) => return Err(no_such_lease(&ancestor)),
                _ => {}
            }
        }
        Ok(())
    }
}
