//! What the proxy measures. No label holds a caller's text.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;

use super::Proxy;
use super::refusal::Reason;
use crate::metrics;

pub(super) struct ProxyMetrics {
    pub forwarded: Counter,
    pub repeated: Counter,
    refused: Family<[(&'static str, &'static str); 1], Counter>,
    waits: Histogram,
}

impl Default for ProxyMetrics {
    fn default() -> Self {
        let (forwarded, repeated, refused) = Default::default();
        Self { forwarded, repeated, refused, waits: metrics::seconds() }
    }
}

impl ProxyMetrics {
    pub fn refused(&self, reason: Reason) {
        self.refused.get_or_create(&[("reason", reason.as_str())]).inc();
    }

    pub fn waited(&self, span: Duration) {
        self.waits.observe(span.as_secs_f64());
    }
}

impl Proxy {
    /// With those of the process, in the OpenMetrics text format.
    pub fn metrics(&self) -> String {
        let ProxyMetrics { forwarded, repeated, refused, waits } = &self.metrics;
        let held = self.settings.max_held as usize - self.hold_slots.available_permits();
        let mut all = metrics::registry();
        let ours = all.sub_registry_with_prefix("route");
        ours.register("forwarded", "Requests that a worker answered", forwarded.clone());
        ours.register("refused", "Requests that the router answered", refused.clone());
        ours.register("repeated", "Attempts after a 421 or a failure to connect", repeated.clone());
        ours.register("wait_seconds", "Of the requests that were held", waits.clone());
        for (name, help, value) in [
            ("held", "Requests that are held", held as f64),
            ("held_bytes", "Bodies kept for a repeat", self.replay_limits.bytes_in_use() as f64),
            (
                "connections",
                "Callers' connections",
                self.connections.len().saturating_sub(1) as f64,
            ),
            (
                "directory_age_seconds",
                "Since the store confirmed the map",
                self.directory.age().as_secs_f64(),
            ),
        ] {
            ours.register(name, help, ConstGauge::new(value));
        }
        metrics::encode(&all)
    }
}
