//! Making the fleet's keys, and their labels, match a list.

use std::collections::BTreeMap;

use serde::Serialize;

use super::editing::distinct_keys;
use super::spelling::near_duplicates;
use super::{Admin, LabelEdit, LeaseState, ListedLease};
use crate::names::{Key, Labels, check_labels};
use crate::{Error, Result};

/// Keys, each with what the list says of its labels.
pub(crate) type KeyList = BTreeMap<Key, LabelEdit>;

/// What it takes to make the fleet's keys match a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SyncPlan {
    /// The keys that only the list has.
    pub add: Vec<Key>,
    /// The keys that only the fleet has. Their checkpoints go with them.
    pub remove: Vec<Key>,
    /// How many keys both have.
    pub keep: usize,
    /// The labels of those keys to add that have any. JSON leaves it out if there are none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "http", schema(required = false))]
    pub labels: BTreeMap<Key, Labels>,
    /// The keys that both have, with other labels. JSON leaves it out if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "http", schema(required = false))]
    pub relabel: Vec<Relabelling>,
}

/// A change of one lease's labels.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Relabelling {
    /// The lease.
    pub key: Key,
    /// All its labels now.
    pub from: Labels,
    /// All that it is to have.
    pub to: Labels,
}

impl Admin {
    /// Compares the fleet's keys with a list, and changes nothing.
    ///
    /// It refuses a list with a key that differs from an existing one only in letter case, spacing
    /// or Unicode form. That is usually a mistake, and would cost the lease its checkpoint.
    pub async fn plan_sync(
        &self,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<SyncPlan> {
        let list = keys.into_iter().map(|key| Ok((Key::new(key)?, LabelEdit::NONE)));
        self.plan_sync_to(list.collect::<Result<_>>()?).await
    }

    /// As [`plan_sync`](Self::plan_sync), but each lease is to have exactly the labels that are given.
    pub async fn plan_sync_with_labels(
        &self,
        leases: impl IntoIterator<Item = (impl AsRef<str>, Labels)>,
    ) -> Result<SyncPlan> {
        let entries = leases.into_iter().map(|(key, labels)| (key, LabelEdit::Replace(labels)));
        self.plan_sync_to(key_list(entries)?).await
    }

    pub(crate) async fn plan_sync_to(&self, list: KeyList) -> Result<SyncPlan> {
        self.invalidate_caches().await;
        plan(list, &self.fleet_snapshot().await?.leases)
    }

    /// Adds, relabels and then removes exactly the keys that the plan names.
    pub async fn sync(&self, plan: &SyncPlan) -> Result<()> {
        self.apply_sync(plan).await.map(drop)
    }

    /// Returns how many keys it added, and how many it removed.
    pub(super) async fn apply_sync(&self, plan: &SyncPlan) -> Result<(usize, usize)> {
        let added = self.add_missing(&distinct_keys(&plan.add)?, &[], &plan.labels).await?;
        let edits =
            plan.relabel.iter().map(|it| (it.key.clone(), LabelEdit::between(&it.from, &it.to)));
        self.label_many(&edits.collect()).await?;
        Ok((added, self.remove_keys(&plan.remove).await?))
    }
}

/// A key may be repeated only with the same labels.
pub(crate) fn key_list(
    entries: impl Iterator<Item = (impl AsRef<str>, LabelEdit)>,
) -> Result<KeyList> {
    let mut list = KeyList::new();
    for (key, edit) in entries {
        let key = Key::new(key)?;
        if *list.entry(key.clone()).or_insert_with(|| edit.clone()) != edit {
            return Err(Error::Invalid(format!("{key:?} is listed twice, with other labels")));
        }
    }
    Ok(list)
}

/// `present` is in the order of its keys.
fn plan(mut wanted: KeyList, present: &[ListedLease]) -> Result<SyncPlan> {
    let checked = |key: &Key, labels: Labels| match check_labels(&labels) {
        Ok(()) => Ok(labels),
        Err(fault) => Err(Error::Invalid(format!("for {key:?}, {fault}"))),
    };
    let (listed, mut remove, mut relabel) = (wanted.len(), Vec::new(), Vec::new());
    for lease in present {
        let (key, from) = (&lease.key, lease.labels());
        match wanted.remove(key).map(|edit| edit.applied_to(from)) {
            _ if lease.state == LeaseState::Unreadable => {}
            None => remove.push(key.clone()),
            Some(to) if to == *from => {}
            Some(to) => relabel.push(Relabelling {
                key: key.clone(),
                from: from.clone(),
                to: checked(key, to)?,
            }),
        }
    }
    let labels = wanted.iter().map(|(key, edit)| (key, edit.applied_to(&Labels::new())));
    let labels = labels.filter(|(_, labels)| !labels.is_empty());
    let labels =
        labels.map(|(key, it)| Ok((key.clone(), checked(key, it)?))).collect::<Result<_>>()?;
    let add = Vec::from_iter(wanted.into_keys());
    check_spelling(&add, &remove)?;
    Ok(SyncPlan { keep: listed - add.len(), add, remove, labels, relabel })
}

fn check_spelling(add: &[Key], remove: &[Key]) -> Result<()> {
    if let Some((new, old)) = near_duplicates(&Vec::from_iter(add), remove.iter()).first() {
        return Err(Error::Invalid(format!(
            "the list has {new:?} where the fleet has {old:?}, and they differ only in letter case, \
             spacing or Unicode form; spell it as the fleet does, or remove the old key first"
        )));
    }
    Ok(())
}
