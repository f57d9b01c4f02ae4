//! What this process measures of itself. Every label takes its values from a fixed, short list.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Label = (&'static str, &'static str);
type Latencies = Family<[Label; 2], Histogram, fn() -> Histogram>;

struct Metrics {
    operations: Latencies,
    store_calls: Latencies,
    kinesis_calls: Latencies,
    handoff_gaps: Histogram,
    held: Gauge,
    permits_held: Gauge,
    permits_lost: Counter,
    output_dropped: Counter,
    handler_failures: Counter,
    lost: Family<[Label; 1], Counter>,
    capacity: Family<[Label; 1], Counter<f64, AtomicU64>>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| Metrics {
    operations: Latencies::new_with_constructor(seconds),
    store_calls: Latencies::new_with_constructor(seconds),
    kinesis_calls: Latencies::new_with_constructor(seconds),
    handoff_gaps: seconds(),
    held: Gauge::default(),
    permits_held: Gauge::default(),
    permits_lost: Counter::default(),
    output_dropped: Counter::default(),
    handler_failures: Counter::default(),
    lost: Family::default(),
    capacity: Family::default(),
});

/// From 2 ms to 33 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.002, 2.0, 15))
}

/// The measurements of every worker in this process, in the OpenMetrics text format that
/// Prometheus reads. The router's `/metrics` gives the same, and adds those of the whole fleet.
pub fn metrics() -> String {
    encode(&registry())
}

pub(crate) fn registry() -> Registry {
    let (mut all, it) = (Registry::with_prefix("leasehold"), &*METRICS);
    all.register("leases_held", "Leases that this process holds", it.held.clone());
    all.register("leases_lost", "Holdings that ended against its will", it.lost.clone());
    all.register("handler_failures", "Runs that failed", it.handler_failures.clone());
    all.register("permits_held", "Permits that this process holds", it.permits_held.clone());
    all.register("permits_lost", "Permits that it lost by a lapse", it.permits_lost.clone());
    all.register("output_lines_dropped", "Lines not read in time", it.output_dropped.clone());
    all.register("operation_seconds", "Steps of the protocol", it.operations.clone());
    all.register("handoff_gap_seconds", "From a handover to the take", it.handoff_gaps.clone());
    all.register("store_call_seconds", "Calls to the store", it.store_calls.clone());
    all.register("store_capacity_units", "Capacity that DynamoDB charged", it.capacity.clone());
    all.register("kinesis_call_seconds", "Calls to Kinesis", it.kinesis_calls.clone());
    all
}

pub(crate) fn encode(registry: &Registry) -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a string takes it all");
    text
}

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Ok,
    /// The store answered that a condition did not hold.
    Refused,
    Failed,
}

impl Outcome {
    pub fn of<T, E>(result: &Result<T, E>) -> Self {
        if result.is_ok() { Self::Ok } else { Self::Failed }
    }

    /// `applied` tells a success from a refusal.
    pub fn of_write<T, E>(result: &Result<T, E>, applied: impl FnOnce(&T) -> bool) -> Self {
        match result.as_ref().map(applied) {
            Ok(true) => Self::Ok,
            Ok(false) => Self::Refused,
            Err(_) => Self::Failed,
        }
    }

    fn label(self) -> Label {
        let word = match self {
            Self::Ok => "ok",
            Self::Refused => "refused",
            Self::Failed => "failed",
        };
        ("outcome", word)
    }
}

/// A beat, take, checkpoint, round, policy call or acquisition.
pub(crate) fn operation(name: &'static str, outcome: Outcome, took: Duration) {
    let labels = [("operation", name), outcome.label()];
    METRICS.operations.get_or_create(&labels).observe(took.as_secs_f64());
}

pub(crate) fn store_call(name: &'static str, outcome: Outcome, took: Duration) {
    let labels = [("call", name), outcome.label()];
    METRICS.store_calls.get_or_create(&labels).observe(took.as_secs_f64());
}

#[cfg(feature = "kinesis")]
pub(crate) fn kinesis_call(name: &'static str, outcome: Outcome, took: Duration) {
    let labels = [("call", name), outcome.label()];
    METRICS.kinesis_calls.get_or_create(&labels).observe(took.as_secs_f64());
}

/// `kind` is `read` or `write`.
pub(crate) fn capacity_consumed(kind: &'static str, units: f64) {
    METRICS.capacity.get_or_create(&[("kind", kind)]).inc_by(units);
}

pub(crate) fn handoff_gap(gap: Duration) {
    METRICS.handoff_gaps.observe(gap.as_secs_f64());
}

pub(crate) fn holding_began() {
    METRICS.held.inc();
}

/// `loss` is the reason, unless the holder let go.
pub(crate) fn holding_ended(loss: Option<&'static str>) {
    METRICS.held.dec();
    if let Some(reason) = loss {
        METRICS.lost.get_or_create(&[("reason", reason)]).inc();
    }
}

pub(crate) fn handler_failed() {
    METRICS.handler_failures.inc();
}

pub(crate) fn output_dropped(lines: u64) {
    METRICS.output_dropped.inc_by(lines);
}

pub(crate) fn output_dropped_so_far() -> u64 {
    METRICS.output_dropped.get()
}

pub(crate) fn permit_granted() {
    METRICS.permits_held.inc();
}

pub(crate) fn permit_ended(lost: bool) {
    METRICS.permits_held.dec();
    METRICS.permits_lost.inc_by(lost.into());
}
