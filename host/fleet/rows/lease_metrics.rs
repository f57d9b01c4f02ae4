//! The measurements that a worker's handlers have named, as its report lists them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::lease::{BACKLOG, BEHIND, Lag};
use crate::names::Key;

/// A total that changes by this factor should not wait for the next regular report.
const SHARP_FACTOR: f64 = 2.0;
/// Smaller changes of the total are noise.
const SHARP_STEPS: [(&str, f64); 2] = [(BACKLOG, 100.0), (BEHIND, 5_000.0)];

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

    pub fn has_backlogs(&self) -> bool {
        self.0.contains_key(BACKLOG)
    }

    pub fn lag(&self, key: &Key) -> Option<Lag> {
        Lag::from_metrics(|name| self.0.get(name)?.get(key).copied())
    }

    /// Whether the total backlog or time behind has doubled or halved.
    pub fn has_lag_changed_sharply_from(&self, earlier: &Self) -> bool {
        SHARP_STEPS.into_iter().any(|(name, step)| {
            let [now, then]: [f64; 2] =
                [self, earlier].map(|it| it.0.get(name).map_or(0.0, |all| all.values().sum()));
            now.max(then) >= now.min(then) * SHARP_FACTOR + step
        })
    }

    /// Whether a value is new, or has changed by more than this share of itself and of the mean.
    /// Any change of a backlog to or from zero counts, so that none is shown for good.
    pub fn has_drifted_from(&self, earlier: &Self, share: f64) -> bool {
        self.0.iter().any(|(name, values)| {
            let mean = values.values().map(|value| value.abs() / values.len() as f64).sum();
            values.iter().any(|(key, now)| {
                let then = earlier.0.get(name).and_then(|values| values.get(key));
                then.is_none_or(|then| {
                    (now - then).abs() > share * then.abs().max(mean)
                        || (name == BACKLOG && (*now == 0.0) != (*then == 0.0))
                })
            })
        })
    }
}
