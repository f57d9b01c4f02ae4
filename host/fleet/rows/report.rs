//! A worker's report, and when it is worth writing again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};

use super::held_leases::HeldLeases;
use super::lease_metrics::LeaseMetrics;
use crate::lease::Address;
use crate::names::{Key, Labels, Token};
use crate::policy::{Activation, PolicyFailure, Shadowing};
use crate::store::Digest;

/// A change of less than this share is not worth a write.
const MATERIAL_SHARE: f64 = 0.1;
const MATERIAL_CPU_POINTS: f64 = 3.0;
/// A change of a worker's total load by this share should not wait for the next regular report.
const SHARP_SHARE: f64 = 0.1;

/// What a member says of itself. It is stored as a document, whose digest the next beat carries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Report {
    pub at_ms: u64,
    pub labels: Labels,
    pub metrics: BTreeMap<String, f64>,
    /// Workers with the same number measure the `cpu` of one machine or container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_scope: Option<u32>,
    pub held: HeldLeases,
    #[serde(skip_serializing_if = "LeaseMetrics::is_empty")]
    pub lease_metrics: Arc<LeaseMetrics>,
    /// The latest error of each lease here that is failing.
    pub failing: BTreeMap<Key, String>,
    pub declined: BTreeSet<Key>,
    /// Work waits there, and none is being done.
    pub stalled: BTreeSet<Key>,
    /// It has warmed up for these, which others still hold.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub warm: BTreeSet<Key>,
    /// The error of each warm-up that has failed here lately.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_warm_ups: BTreeMap<Key, String>,
    /// Those that holdings have given after their takes. A change makes the leader read the row.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<Key, Address>,
    /// It declines every key that it does not hold.
    pub closed: bool,
    /// Its handlers run on a schedule, so its time of day matters.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_schedules: bool,
    /// It could not find this assignment.
    pub missing_assignment: Option<Digest>,
    /// From its source of keys, or of a shortage of open files.
    pub warnings: Vec<String>,
    /// From the leader alone.
    pub policy: PolicyHealth,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PolicyHealth {
    /// The activation that this describes.
    pub of: Option<Activation>,
    pub failure: Option<PolicyFailure>,
    pub set_aside: bool,
    /// How many moves of the latest plan were dropped, by reason.
    pub dropped: BTreeMap<String, u32>,
    pub shadow: Option<Shadowing>,
}

impl Report {
    /// The keys that only one of the two lists as failing, under that token, or at that address.
    pub fn changed_claims<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a Key> {
        let held = symmetric_difference(earlier.tokens(), self.tokens()).map(|(key, _)| key);
        let addresses = symmetric_difference(earlier.addresses.iter(), self.addresses.iter());
        let failing = symmetric_difference(earlier.failing.keys(), self.failing.keys());
        held.chain(failing).chain(addresses.map(|(key, _)| key))
    }

    fn tokens(&self) -> impl Iterator<Item = (&Key, Token)> {
        self.held.iter().map(|(key, holding)| (key, holding.0))
    }

    /// Whether anything but measurements has changed. Such news is written at the next beat.
    pub fn has_news_since(&self, earlier: &Self) -> bool {
        !self.tokens().eq(earlier.tokens())
            || self.failing != earlier.failing
            || self.declined != earlier.declined
            || self.stalled != earlier.stalled
            || self.warm != earlier.warm
            || self.failed_warm_ups != earlier.failed_warm_ups
            || self.addresses != earlier.addresses
            || self.closed != earlier.closed
            || self.has_schedules != earlier.has_schedules
            || self.missing_assignment != earlier.missing_assignment
            || self.warnings != earlier.warnings
            || self.policy != earlier.policy
    }

    /// Whether a load or a metric has changed enough to matter. Both must hold the same leases.
    pub fn has_drifted_from(&self, earlier: &Self) -> bool {
        let mean = self.loads().flatten().sum::<f64>() / self.held.iter().len().max(1) as f64;
        let load_drifted = self.loads().zip(earlier.loads()).any(|pair| match pair {
            (Some(now), Some(then)) => (now - then).abs() > MATERIAL_SHARE * then.max(mean),
            (now, then) => now.is_some() != then.is_some(),
        });
        let metric_drifted = self.metrics.iter().any(|(name, now)| {
            earlier.metrics.get(name).is_none_or(|then| match name.as_str() {
                "cpu" => (now - then).abs() > MATERIAL_CPU_POINTS,
                _ => (now - then).abs() > MATERIAL_SHARE / 2.0 * then.abs(),
            })
        });
        let has_other_metrics =
            self.metrics.len() != earlier.metrics.len() || self.cpu_scope != earlier.cpu_scope;
        load_drifted
            || metric_drifted
            || has_other_metrics
            || self.lease_metrics.has_drifted_from(&earlier.lease_metrics, MATERIAL_SHARE)
    }

    /// Whether the total load has changed so much that leases may have to move. Both must hold the
    /// same leases.
    pub fn has_changed_sharply_from(&self, earlier: &Self) -> bool {
        let known = self.loads().zip(earlier.loads()).filter_map(|(now, then)| now.zip(then));
        let (now, then) = known.fold((0.0, 0.0), |sums, it| (sums.0 + it.0, sums.1 + it.1));
        (now - then).abs() > SHARP_SHARE * then
    }

    fn loads(&self) -> impl Iterator<Item = Option<f64>> {
        self.held.iter().map(|(_, holding)| holding.1)
    }
}

/// Both must be sorted.
fn symmetric_difference<T: Ord>(
    old: impl Iterator<Item = T>,
    new: impl Iterator<Item = T>,
) -> impl Iterator<Item = T> {
    old.merge_join_by(new, T::cmp).filter_map(|pair| match pair {
        EitherOrBoth::Left(lost) => Some(lost),
        EitherOrBoth::Right(gained) => Some(gained),
        EitherOrBoth::Both(..) => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::rows::ReportedLease;

    fn report(cpu: f64, loads: [f64; 2]) -> Report {
        let held = ["a", "b"].into_iter().zip(loads);
        let held =
            held.map(|(key, load)| (Key::new(key).unwrap(), ReportedLease(Token(2), Some(load))));
        Report { metrics: [("cpu".into(), cpu)].into(), held: held.collect(), ..Report::default() }
    }

    #[test]
    fn the_lag_of_a_shard_takes_no_more_room_than_the_cost_formula_says() {
        const SHARDS: usize = 100;
        let (mut random, mut metrics) = (fastrand::Rng::with_seed(1), LeaseMetrics::default());
        let key = |shard| format!("123456789012:orders:1750000000:shardId-{:012}", shard * 7);
        let keys = Vec::from_iter((0..SHARDS).map(|shard| Key::new(key(shard)).unwrap()));
        for key in &keys {
            let (backlog, behind_ms) = (random.u64(..10_000), Some(random.u64(..3_600_000)));
            let lag = crate::lease::Lag { backlog, behind_ms, retention_ms: Some(86_400_000) };
            lag.to_metrics().for_each(|(name, value)| metrics.insert(name, key, value));
        }
        let held = keys.iter().map(|key| (key.clone(), ReportedLease(Token(2), None))).collect();
        let without = Report { held, ..Report::default() };
        let with = Report { lease_metrics: metrics.into(), ..without.clone() };
        let bytes = |report| crate::store::blob::pack(report).len();
        let each = (bytes(&with) - bytes(&without)) / SHARDS;
        assert!(each <= 3 * 12, "{each} bytes");
    }

    #[test]
    fn only_a_material_change_is_worth_a_write() {
        let before = report(2.0, [1000.0, 1.0]);
        assert!(!report(4.0, [1050.0, 3.0]).has_drifted_from(&before));
        assert!(report(9.0, [1000.0, 1.0]).has_drifted_from(&before));
        assert!(report(2.0, [1200.0, 1.0]).has_drifted_from(&before));
        assert!(!report(9.0, [1200.0, 1.0]).has_news_since(&before));
    }
}
