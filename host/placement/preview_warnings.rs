//! What may keep a policy from doing what an operator expects of it.

use std::collections::BTreeSet;
use std::time::Duration;

use itertools::Itertools;
use serde_json::Value;

use super::metric_model::{CPU_SHARED_BY, own_readings};
use super::state::PlacementState;

impl PlacementState {
    /// Each is a sentence without its full stop.
    pub(super) fn warnings_for(&self, settings: &Value) -> Vec<String> {
        let has_loads = self.leases.iter().any(|lease| lease.load.is_some());
        let metric = settings["metric"].as_str();
        let general = [
            self.frozen.then(|| "Rebalancing is frozen, so held leases stay until a thaw".into()),
            self.roll_warning(settings),
            metric.filter(|&name| name != "load").and_then(|name| self.metric_warning(name)),
            (metric.is_some() && !has_loads).then(|| "No lease has recorded any load".into()),
        ];
        let settings = settings.as_object().into_iter().flatten();
        let labels = settings.filter_map(|(setting, it)| self.label_warning(setting, it.as_str()?));
        general.into_iter().flatten().chain(labels).collect()
    }

    fn roll_warning(&self, settings: &Value) -> Option<String> {
        let label = settings["version-label"].as_str()?;
        let serving = || self.workers.iter().filter(|worker| worker.is_in_service());
        let youngest_ms = serving().map(|worker| worker.age_ms).min()?;
        let left_ms = settings["roll-timeout-ms"].as_u64()?.checked_sub(youngest_ms)?;
        let left = humantime::format_duration(Duration::from_secs(left_ms.div_ceil(1000)));
        (!serving().map(|worker| worker.labels.get(label)).all_equal()).then(|| {
            format!(
                "Workers differ in their label {label:?}. That counts as a rolling deploy, which \
                 holds back balancing for up to {left} more"
            )
        })
    }

    fn metric_warning(&self, name: &str) -> Option<String> {
        let metrics = || self.workers.iter().filter(|it| it.is_in_service()).map(|it| &it.metrics);
        let (all, reporting) =
            (metrics().count(), metrics().filter(|it| it.contains_key(name)).count());
        let sharing = reporting - own_readings(name, metrics()).iter().flatten().count();
        if reporting == 0 {
            let known = metrics().flat_map(|it| it.keys()).filter(|&it| it != CPU_SHARED_BY);
            let known = BTreeSet::from_iter(known).into_iter().take(10).join(", ");
            let hint = if known.is_empty() { known } else { format!("; they report {known}") };
            Some(format!("No worker reports the metric {name:?}{hint}"))
        } else if sharing > 0 {
            Some(format!(
                "{sharing} of {all} workers share their {name} with others, so it says nothing of their own leases"
            ))
        } else {
            let silent = all - reporting;
            (silent > 0).then(|| format!("{silent} of {all} workers do not report {name}"))
        }
    }

    /// For the settings of the stock policies that name a label.
    fn label_warning(&self, setting: &str, label: &str) -> Option<String> {
        let on_workers = self.workers.iter().any(|worker| worker.labels.contains_key(label));
        let lacking = match setting {
            "prefer-label" | "spread-label" if !self.some_lease_has(label) => "lease",
            "prefer-label" | "spread-over" if !on_workers => "worker",
            _ => return None,
        };
        Some(format!("No {lacking} has the label {label:?}, which `{setting}` names"))
    }
}
