//! The work that waits in a whole fleet, and when that is a concern.

use std::cmp::Reverse;
use std::time::Duration;

use serde::Serialize;

use super::health::MAX_EXAMPLES;
use super::wording::counted;
use super::{Concern, Health, ListedLease, RawSnapshot};
use crate::lease::Lag;
use crate::member::DEFAULT_LEASE_DURATION;
use crate::names::Key;
use crate::runtime::millis;

/// A shard is behind once its records have waited this many lease durations. A failover takes less.
const BEHIND_AFTER: u64 = 6;
/// The shares of a stream's retention from which a shard's lag is a warning, and is bad.
const RETENTION_WARNING: f64 = 0.5;
const RETENTION_BAD: f64 = 0.9;

/// The backlogs that holders have reported.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FleetBacklog {
    /// Their sum.
    pub total: u64,
    /// The largest.
    pub worst: u64,
    /// The lease that has it.
    pub worst_key: Key,
    /// The longest time that a shard is behind.
    pub behind_ms: Option<u64>,
    /// The lease of that shard.
    pub behind_key: Option<Key>,
    /// The largest share of its stream's retention that a shard is behind. At 1, records age out unread.
    pub retention_used: Option<f64>,
}

impl FleetBacklog {
    /// `None` if no lease has reported one.
    pub(super) fn of(leases: &[ListedLease]) -> Option<Self> {
        let lags = lags(leases);
        let &(worst_key, worst) = lags.iter().min_by_key(|(_, lag)| Reverse(lag.backlog))?;
        let shards = lags.iter().filter_map(|&(key, lag)| Some((key.clone(), lag.behind_ms?)));
        let (behind_key, behind_ms) = shards.min_by_key(|&(_, behind)| Reverse(behind)).unzip();
        Some(Self {
            total: lags.iter().fold(0, |total, (_, lag)| lag.backlog.saturating_add(total)),
            worst: worst.backlog,
            worst_key: worst_key.clone(),
            behind_ms,
            behind_key,
            retention_used: lags
                .iter()
                .filter_map(|(_, lag)| lag.retention_used())
                .reduce(f64::max),
        })
    }
}

fn lags(leases: &[ListedLease]) -> Vec<(&Key, Lag)> {
    leases.iter().filter_map(|lease| Some((&lease.key, lease.lag()?))).collect()
}

/// A plain backlog has no unit, so only shards are judged.
pub(super) fn concerns(raw: &RawSnapshot) -> Vec<Concern> {
    let longest = raw.workers.iter().filter_map(|worker| worker.lease_duration_ms).max();
    let limit = longest.unwrap_or(millis(DEFAULT_LEASE_DURATION)).saturating_mul(BEHIND_AFTER);
    let used = |lag: &Lag| lag.retention_used().unwrap_or_default();
    let (mut at_risk, mut behind): (Vec<_>, Vec<_>) =
        lags(&raw.leases).into_iter().partition(|(_, lag)| used(lag) >= RETENTION_WARNING);
    at_risk.sort_by(|one, other| used(&other.1).total_cmp(&used(&one.1)));
    behind.retain(|(_, lag)| lag.behind_ms > Some(limit));
    behind.sort_by_key(|(_, lag)| Reverse(lag.behind_ms));

    let span = |ms: Option<u64>| format_span(ms.unwrap_or_default());
    let at_risk = at_risk.first().map(|(_, worst)| {
        let health = if used(worst) >= RETENTION_BAD { Health::Bad } else { Health::Warning };
        let cause = format!(
            "the worst is {} behind, and its stream keeps records for {}; raise that retention, or \
             speed up the handler",
            span(worst.behind_ms),
            span(worst.retention_ms)
        );
        concern(health, &at_risk, "at risk of losing records", cause)
    });
    let behind = behind.first().map(|(_, worst)| {
        concern(Health::Warning, &behind, "behind", format!("by up to {}", span(worst.behind_ms)))
    });
    at_risk.into_iter().chain(behind).collect()
}

fn concern(health: Health, shards: &[(&Key, Lag)], condition: &str, cause: String) -> Concern {
    let summary = format!("{} {condition}", counted(shards.len(), "shard is", "shards are"));
    Concern {
        cause: Some(cause),
        keys: shards.iter().take(MAX_EXAMPLES).map(|&(key, _)| key.clone()).collect(),
        ..Concern::new(health, summary)
    }
}

/// Its two largest units, in whole seconds.
pub(crate) fn format_span(ms: u64) -> String {
    let span = humantime::format_duration(Duration::from_secs(ms / 1000)).to_string();
    Vec::from_iter(span.split(' ').take(2)).join(" ")
}
