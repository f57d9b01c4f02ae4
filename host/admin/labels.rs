//! Changing the labels of leases.

use std::collections::{BTreeMap, BTreeSet};

use super::{Admin, LeaseFilter};
use crate::Result;
use crate::fleet::editor::Edit;
use crate::history::{EventItem, EventKind};
use crate::lease::LeaseRow;
use crate::names::{Key, Labels, check_labels};
use crate::store::Change;

/// What to make of a lease's labels.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LabelEdit {
    /// Sets each that has a value, removes each that has none, and leaves the rest.
    Merge(BTreeMap<String, Option<String>>),
    Replace(Labels),
}

impl LabelEdit {
    pub const NONE: Self = Self::Merge(BTreeMap::new());

    /// The edit that makes `to` of `from`, and leaves whatever has been set since.
    pub(super) fn between(from: &Labels, to: &Labels) -> Self {
        let changed = from.keys().chain(to.keys()).filter(|&name| from.get(name) != to.get(name));
        Self::Merge(changed.map(|name| (name.clone(), to.get(name).cloned())).collect())
    }

    pub fn applied_to(&self, labels: &Labels) -> Labels {
        match self {
            Self::Replace(new) => new.clone(),
            Self::Merge(changes) => {
                let kept = labels.iter().filter(|&(name, _)| !changes.contains_key(name));
                let set = changes.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
                kept.chain(set).map(|(name, value)| (name.clone(), value.clone())).collect()
            }
        }
    }

    fn write(&self, row: &LeaseRow, item: EventItem) -> Result<Option<Edit>> {
        let labels = self.applied_to(&row.labels);
        check_labels(&labels)?;
        let write = row.announced_write(Change::default().set("labels", &labels));
        let item = item.was(format_labels(&row.labels)).now(format_labels(&labels));
        Ok((labels != row.labels).then_some((write, item)))
    }
}

impl Admin {
    /// Sets each label that has a value, and removes each that has none. Policies see the change
    /// at once, and a running handler [within a few beats](crate::Lease::labels_changed).
    pub async fn label(&self, key: &str, changes: BTreeMap<String, Option<String>>) -> Result<()> {
        let edit = LabelEdit::Merge(changes);
        self.edit_one(EventKind::Labelled, key, |row, item| edit.write(row, item)).await
    }

    /// Changes the [labels](Self::label) of every lease that the filter matches, and returns how many
    /// needed it.
    pub async fn label_matching(
        &self,
        filter: &LeaseFilter,
        changes: BTreeMap<String, Option<String>>,
    ) -> Result<usize> {
        self.label_keys(&self.keys_to_change(filter).await?, changes).await
    }

    pub(crate) async fn label_keys(
        &self,
        keys: &[Key],
        changes: BTreeMap<String, Option<String>>,
    ) -> Result<usize> {
        let edit = LabelEdit::Merge(changes);
        check_labels(&edit.applied_to(&Labels::new()))?;
        self.edit_existing(EventKind::Labelled, keys, |_, row, item| edit.write(row, item)).await
    }

    /// Returns how many leases it changed. Keys that do not exist are passed over.
    pub(super) async fn label_many(&self, edits: &BTreeMap<Key, LabelEdit>) -> Result<usize> {
        let keys = Vec::from_iter(edits.keys().cloned());
        let decide = |key: &Key, row: &LeaseRow, item| edits[key].write(row, item);
        self.edit_existing(EventKind::Labelled, &keys, decide).await
    }

    /// Those that some lease has, or that are required.
    pub(crate) async fn label_names(&self) -> Result<BTreeSet<String>> {
        let (fleet, settings) = (self.fleet_snapshot().await?, self.read_settings().await?);
        let used = BTreeSet::from_iter(fleet.leases.iter().flat_map(|it| it.labels().keys()));
        Ok(used.into_iter().cloned().chain(settings.requirements.to_vec()).collect())
    }
}

/// Such as `tier=gold, zone=a`. `None` if there are none. A value that would be misread is quoted.
pub(crate) fn format_labels(labels: &Labels) -> Option<String> {
    let pair = |(name, value): (&String, &String)| {
        if value.contains(',') || value.starts_with('"') || value.trim() != value {
            format!("{name}={}", serde_json::json!(value))
        } else {
            format!("{name}={value}")
        }
    };
    (!labels.is_empty()).then(|| Vec::from_iter(labels.iter().map(pair)).join(", "))
}
