//! The work that waits on a lease, as its holder reports it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::runtime::{Instant, millis};

/// The names of a [`Lag`]'s fields among a lease's metrics.
pub(crate) const BACKLOG: &str = "backlog";
pub(crate) const BEHIND: &str = "behind-ms";
pub(crate) const RETENTION: &str = "retention-ms";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lag {
    pub backlog: u64,
    /// For a shard, the age of the oldest record that waits.
    pub behind_ms: Option<u64>,
    /// For a shard, the age at which its stream drops a record.
    pub retention_ms: Option<u64>,
}

impl Lag {
    pub fn from_metrics(metric: impl Fn(&str) -> Option<f64>) -> Option<Self> {
        let [backlog, behind_ms, retention_ms] =
            [BACKLOG, BEHIND, RETENTION].map(|name| metric(name).map(|value| value as u64));
        Some(Self { backlog: backlog?, behind_ms, retention_ms })
    }

    pub fn to_metrics(self) -> impl Iterator<Item = (String, f64)> {
        [(BACKLOG, Some(self.backlog)), (BEHIND, self.behind_ms), (RETENTION, self.retention_ms)]
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value? as f64)))
    }

    /// At 1, records age out unread.
    pub fn retention_used(self) -> Option<f64> {
        Some(self.behind_ms? as f64 / self.retention_ms?.max(1) as f64)
    }
}

/// How far a shard's reader was behind, and when.
#[derive(Clone, Copy)]
pub(super) struct TimeBehind {
    pub behind: Duration,
    pub retention: Duration,
    pub measured_at: Instant,
}

impl TimeBehind {
    /// Records that wait grow older, also while their reader is stuck.
    pub fn at(self, now: Instant) -> Duration {
        self.behind + now.since(self.measured_at)
    }

    pub fn lag(self, backlog: u64, now: Instant) -> Lag {
        let behind_ms = Some(millis(if backlog > 0 { self.at(now) } else { self.behind }));
        Lag { backlog, behind_ms, retention_ms: Some(millis(self.retention)) }
    }
}
