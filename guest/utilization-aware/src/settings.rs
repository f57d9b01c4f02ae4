//! What an operator can tune.

use balancer::LabelSettings;
use leasehold_policy::Snapshot;
use serde::{Deserialize, Serialize};

/// In lease durations: one to measure, three until the next report, and two to spare.
const SETTLE: u64 = 6;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    /// The worker metric to even out, or `load` to go by lease load alone.
    pub metric: String,
    /// How far a worker may be above its share before leases move, as a fraction.
    pub threshold: f64,
    /// The fraction of a reading's distance from the mean that one correction removes.
    pub dampening: f64,
    /// While every reading is below this, their differences are noise.
    pub idle_below: f64,
    /// How long a move takes to show in loads and metrics. `None` follows the lease duration.
    pub settle_ms: Option<u64>,
    #[serde(flatten)]
    pub labels: LabelSettings,
}

impl Settings {
    pub(crate) fn worker_metric(&self) -> Option<&str> {
        (self.metric != "load").then_some(&self.metric)
    }

    pub(crate) fn settle_ms(&self, fleet: &Snapshot) -> u64 {
        self.settle_ms.unwrap_or_else(|| fleet.lease_duration_ms().saturating_mul(SETTLE))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            metric: "cpu".into(),
            threshold: 0.05,
            dampening: 0.8,
            idle_below: 20.0,
            settle_ms: None,
            labels: LabelSettings::default(),
        }
    }
}

impl leasehold_policy::Settings for Settings {
    fn check(&self) -> Result<(), String> {
        let problem = if self.metric.is_empty() {
            "`metric` must name a worker metric, such as \"cpu\", or be \"load\""
        } else if self.threshold <= 0.0 || self.threshold >= 1.0 {
            "`threshold` must be above 0 and below 1: 0.05 means 5%"
        } else if self.dampening <= 0.0 || self.dampening > 1.0 {
            "`dampening` must be above 0 and at most 1: 0.8 means 80%"
        } else if self.idle_below < 0.0 {
            "`idle-below` must be 0 or more"
        } else {
            return self.labels.check();
        };
        Err(problem.into())
    }
}
