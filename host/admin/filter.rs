//! Choosing leases, and their order.

use serde::{Deserialize, Serialize};

use super::info::states;
use super::spelling::fold;
use super::{Admin, FleetSnapshot, LeaseState, ListedLease};
use crate::names::Key;
use crate::{Error, Result};

/// Which leases to list or to change. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct LeaseFilter {
    /// Their key, exactly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Text in the key or in a label's `name=value`, in any letter case, spacing or Unicode form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// One of their labels, exactly, as `name=value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Their state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<LeaseState>,
    /// The name of their holder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// Only those that are pinned.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
    /// The order of a list. A change ignores it.
    #[serde(skip)]
    pub order: LeaseOrder,
}

states! {
    /// The order of a list of leases. Ties go by key.
    #[derive(Default)]
    LeaseOrder {
        /// By key.
        #[default]
        Key = "key",
        /// The largest backlog first.
        Backlog = "backlog",
        /// The shard that is furthest behind first.
        Behind = "behind",
        /// The highest load first.
        Load = "load",
    }
}

impl LeaseFilter {
    pub(crate) fn matcher(&self) -> impl Fn(&ListedLease) -> bool {
        let search = self.search.as_deref().map(fold);
        move |lease| {
            let labels = || lease.labels().iter().map(|(name, value)| format!("{name}={value}"));
            let is_found = |search: &String| {
                let is_in = |text: &str| fold(text).contains(search);
                is_in(&lease.key) || labels().any(|label| is_in(&label))
            };
            let has_label = |label: &String| {
                label.split_once('=').is_some_and(|(name, value)| {
                    lease.labels().get(name.trim()).is_some_and(|it| it == value.trim())
                })
            };
            self.state.is_none_or(|state| lease.state == state)
                && (self.worker.is_none()
                    || lease.owner().map(|it| it.as_str()) == self.worker.as_deref())
                && (lease.pin().is_some() || !self.pinned)
                && self.key.as_ref().is_none_or(|key| *key == *lease.key)
                && self.label.as_ref().is_none_or(has_label)
                && search.as_ref().is_none_or(is_found)
        }
    }
}

impl LeaseOrder {
    /// Lower ranks come first. All are equal in the order of keys.
    pub(super) fn rank(self, lease: &ListedLease) -> u64 {
        let measure = match self {
            Self::Key => None,
            Self::Backlog => lease.lag().map(|it| it.backlog),
            Self::Behind => lease.lag().and_then(|it| it.behind_ms),
            // Numbers that are not negative are in the order of their bits.
            Self::Load => lease.load.map(|load| load.abs().to_bits()),
        };
        measure.map_or(u64::MAX, |it| (u64::MAX - 1).saturating_sub(it))
    }
}

impl FleetSnapshot {
    /// In the filter's order.
    pub(super) fn matching(&self, filter: &LeaseFilter) -> Vec<&ListedLease> {
        let matches = filter.matcher();
        let mut leases: Vec<_> = self.leases.iter().filter(|lease| matches(lease)).collect();
        leases.sort_by_key(|lease| filter.order.rank(lease));
        leases
    }
}

impl Admin {
    /// The leases that a change by this filter is for.
    pub(crate) async fn keys_to_change(&self, filter: &LeaseFilter) -> Result<Vec<Key>> {
        // An unset shell variable must not select every lease.
        if filter.search.as_ref().is_some_and(|it| fold(it).is_empty()) {
            return Err(Error::Invalid(
                "the text to search for is blank; give some, or leave it out".into(),
            ));
        } else if filter.label.as_ref().is_some_and(|it| !it.contains('=')) {
            return Err(Error::Invalid(
                "write the label as a name and a value, such as zone=a".into(),
            ));
        }
        self.matching_keys(filter).await
    }

    pub(super) async fn matching_keys(&self, filter: &LeaseFilter) -> Result<Vec<Key>> {
        let fleet = self.fleet_snapshot().await?;
        Ok(fleet.matching(filter).into_iter().map(|lease| lease.key.clone()).collect())
    }
}
