//! The settings that both stock policies have.

use leasehold_policy::Snapshot;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct LabelSettings {
    /// A lease that has this label prefers the workers with the same value.
    pub prefer_label: Option<String>,
    /// Leases with the same value of this label are spread out.
    pub spread_label: Option<String>,
    /// They are spread over the values of this worker label, or else over workers.
    pub spread_over: Option<String>,
    /// How far above its share a preference may put a worker, as a fraction.
    pub tolerance: f64,
    /// The worker label that names its version. With it, a rolling deploy moves each lease once.
    pub version_label: Option<String>,
    /// How long after the last new worker joined a roll counts as stalled.
    pub roll_timeout_ms: u64,
}

impl Default for LabelSettings {
    fn default() -> Self {
        Self {
            prefer_label: None,
            spread_label: None,
            spread_over: None,
            tolerance: 0.2,
            version_label: Some("version".into()),
            roll_timeout_ms: 600_000,
        }
    }
}

impl LabelSettings {
    pub fn check(&self) -> Result<(), String> {
        let labels = [
            ("prefer-label", &self.prefer_label),
            ("spread-label", &self.spread_label),
            ("spread-over", &self.spread_over),
            ("version-label", &self.version_label),
        ];
        let is_name = |name: &str| !name.is_empty() && name.trim() == name;
        let invalid = labels.iter().find(|(_, label)| !label.as_deref().is_none_or(is_name));
        if let Some((setting, _)) = invalid {
            Err(format!("`{setting}` must be a label's name, or null"))
        } else if self.spread_over.is_some() && self.spread_label.is_none() {
            Err("`spread-over` needs `spread-label`, which says what to spread".into())
        } else if !(0.0..=10.0).contains(&self.tolerance) {
            Err("`tolerance` must be from 0 to 10: 0.2 means 20%".into())
        } else {
            Ok(())
        }
    }

    /// Whether it can matter which lease a worker has, and not only how many.
    pub fn tell_leases_apart(&self, fleet: &Snapshot) -> bool {
        self.has_preferences() || fleet.required_labels().next().is_some()
    }

    pub(crate) fn has_preferences(&self) -> bool {
        self.prefer_label.is_some() || self.spread_label.is_some()
    }
}
