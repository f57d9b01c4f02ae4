//! The Prometheus metrics of this process. Every label takes its values from a short, fixed list.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

#[cfg(feature = "http")]
pub(crate) const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Label = (&'static str, &'static str);
type Counters<N> = Family<[Label; 1], Counter<N, AtomicU64>>;
type Latencies = Family<[Label; 2], Histogram, fn() -> Histogram>;

static OPERATIONS: LazyLock<Latencies> = LazyLock::new(latencies);
static STORE_CALLS: LazyLock<Latencies> = LazyLock::new(latencies);
static KINESIS_CALLS: LazyLock<Latencies> = LazyLock::new(latencies);
static HANDOFF_GAPS: LazyLock<Histogram> = LazyLock::new(seconds);
static LEASES_HELD: LazyLock<Gauge> = LazyLock::new(Gauge::default);
static LEASES_LOST: LazyLock<Counters<u64>> = LazyLock::new(Family::default);
static PERMITS_HELD: LazyLock<Gauge> = LazyLock::new(Gauge::default);
static PERMITS_LOST: LazyLock<Counter> = LazyLock::new(Counter::default);
static OUTPUT_DROPPED: LazyLock<Counter> = LazyLock::new(Counter::default);
static HANDLER_FAILURES: LazyLock<Counter> = LazyLock::new(Counter::default);
static PARTS_DROPPED: LazyLock<Counter> = LazyLock::new(Counter::default);
static CAPACITY: LazyLock<Counters<f64>> = LazyLock::new(Family::default);

fn latencies() -> Latencies {
    Latencies::new_with_constructor(seconds)
}

/// From 2 ms to 33 s.
pub(crate) fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.002, 2.0, 15))
}

/// The measurements of every worker in this process, in the OpenMetrics text format that
/// Prometheus reads. The router's `/metrics` gives the same, and adds those of the whole fleet.
pub fn metrics() -> String {
    encode(&registry())
}

pub(crate) fn registry() -> Registry {
    let mut all = Registry::with_prefix("leasehold");
    all.register("leases_held", "Leases that this process holds", LEASES_HELD.clone());
    all.register("leases_lost", "Holdings that ended against its will", LEASES_LOST.clone());
    all.register("handler_failures", "Runs that failed", HANDLER_FAILURES.clone());
    all.register("permits_held", "Permits that this process holds", PERMITS_HELD.clone());
    all.register("permits_lost", "Permits that it lost by a lapse", PERMITS_LOST.clone());
    all.register("output_lines_dropped", "Lines not read in time", OUTPUT_DROPPED.clone());
    all.register("operation_seconds", "Steps of the protocol", OPERATIONS.clone());
    all.register("handoff_gap_seconds", "From a handover to the take", HANDOFF_GAPS.clone());
    all.register("store_call_seconds", "Calls to the store", STORE_CALLS.clone());
    all.register("store_capacity_units", "Capacity that DynamoDB charged", CAPACITY.clone());
    all.register("kinesis_call_seconds", "Calls to Kinesis", KINESIS_CALLS.clone());
    all.register(
        "kinesis_parts_dropped",
        "Parts that belong to other shards",
        PARTS_DROPPED.clone(),
    );
    all
}

pub(crate) fn encode(registry: &Registry) -> String {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a String cannot fail");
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

    /// `applied` distinguishes a success from a refusal.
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

/// A beat, take, checkpoint, warm-up, round, policy call or acquisition.
pub(crate) fn operation(name: &'static str, outcome: Outcome, took: Duration) {
    let labels = [("operation", name), outcome.label()];
    OPERATIONS.get_or_create(&labels).observe(took.as_secs_f64());
}

pub(crate) fn store_call(name: &'static str, outcome: Outcome, took: Duration) {
    let labels = [("call", name), outcome.label()];
    STORE_CALLS.get_or_create(&labels).observe(took.as_secs_f64());
}

#[cfg(feature = "kinesis")]
pub(crate) fn kinesis_call(name: &'static str, outcome: Outcome, took: Duration) {
    let labels = [("call", name), outcome.label()];
    KINESIS_CALLS.get_or_create(&labels).observe(took.as_secs_f64());
}

#[cfg(feature = "kinesis")]
pub(crate) fn kinesis_parts_dropped(count: usize) {
    PARTS_DROPPED.inc_by(count as u64);
}

/// `kind` is `read` or `write`.
#[cfg(feature = "dynamodb")]
pub(crate) fn capacity_consumed(kind: &'static str, units: f64) {
    CAPACITY.get_or_create(&[("kind", kind)]).inc_by(units);
}

pub(crate) fn handoff_gap(gap: Duration) {
    HANDOFF_GAPS.observe(gap.as_secs_f64());
}

pub(crate) fn holding_began() {
    LEASES_HELD.inc();
}

/// `loss` is why the lease was lost, or `None` if it was released.
pub(crate) fn holding_ended(loss: Option<&'static str>) {
    LEASES_HELD.dec();
    if let Some(reason) = loss {
        LEASES_LOST.get_or_create(&[("reason", reason)]).inc();
    }
}

pub(crate) fn handler_failed() {
    HANDLER_FAILURES.inc();
}

#[allow(dead_code, reason = "only the binary uses it")]
pub(crate) fn output_dropped(lines: u64) {
    OUTPUT_DROPPED.inc_by(lines);
}

#[allow(dead_code, reason = "only the binary uses it")]
pub(crate) fn output_dropped_so_far() -> u64 {
    OUTPUT_DROPPED.get()
}

pub(crate) fn permit_granted() {
    PERMITS_HELD.inc();
}

pub(crate) fn permit_ended(lost: bool) {
    PERMITS_HELD.dec();
    PERMITS_LOST.inc_by(lost.into());
}
