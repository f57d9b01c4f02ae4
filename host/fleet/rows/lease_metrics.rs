//! The measurements that a worker's handlers have named, as its report lists them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::names::Key;

/// For each name, the value of each lease that has one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct LeaseMetrics(BTreeMap<String, BTreeMap<Key, f64>>);

impl LeaseMetrics {
    pub fn insert(&mut self, name: String, key: &Key, value: f64) {
        self.0.entry(name).or_default().insert(key.clone(), value);
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &BTreeMap<Key, f64>)> {
        self.0.iter().map(|(name, values)| (name.as_str(), values))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a value is new, or has changed by more than this share of itself and of the mean.
    pub fn has_drifted_from(&self, earlier: &Self, share: f64) -> bool {
        self.0.iter().any(|(name, values)| {
            let mean = values.values().map(|value| value.abs() / values.len() as f64).sum();
            values.iter().any(|(key, now)| {
                let then = earlier.0.get(name).and_then(|values| values.get(key));
                then.is_none_or(|then| (now - then).abs() > share * then.abs().max(mean))
            })
        })
    }
}
