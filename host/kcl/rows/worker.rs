//! The row by which a worker asks a leader for leases.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_dynamodb::types::AttributeValue;

use super::item::{from_count, from_number, from_text, measurement, number};
use super::lease::COUNTER;
use super::{Item, ItemUpdate, Malformed};
use crate::names::WorkerName;

const UPDATED: &str = "lut";
const SERIES: &str = "sts";
const RANGES: &str = "opr";
/// Ours alone. Java ignores it.
const OURS: &str = "leaseholdWorker";
const CPU: &str = "C";
const METRIC_NAMES: [(&str, &str); 4] =
    [(CPU, "cpu"), ("M", "memory"), ("NI", "network-in"), ("NO", "network-out")];
/// Stands for a period in which a metric could not be read.
const NO_SAMPLE: f64 = -1.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct WorkerRow {
    pub name: WorkerName,
    /// Seconds since the Unix epoch, by the worker's clock.
    pub updated: u64,
    pub is_ours: bool,
    /// Percentages, oldest first.
    series: BTreeMap<String, Vec<f64>>,
}

impl WorkerRow {
    pub const ENTITY: &str = "WORKER_METRIC_STATS";
    pub const SAMPLES: usize = 10;

    pub fn read(item: &Item, key_attribute: &str) -> Result<Self, Malformed> {
        let series = item.optional(SERIES, lists)?.unwrap_or_default();
        let ranges = item.optional(RANGES, lists)?.unwrap_or_default();
        let has_range =
            |name| ranges.get(name).and_then(|it| it.first()).is_some_and(|it| *it != 0.0);
        if let Some(name) = series.keys().find(|&name| !has_range(name)) {
            return Err(Malformed(format!("its metric {name:?} has no operating range")));
        }
        let name = item.required(key_attribute, from_text)?;
        Ok(Self {
            name,
            updated: item.required(UPDATED, from_count)?,
            is_ours: item.has(OURS),
            series,
        })
    }

    pub fn age(&self, now_ms: u64) -> Duration {
        Duration::from_secs((now_ms / 1000).saturating_sub(self.updated))
    }

    /// Whether a KCL leader would give it leases.
    pub fn is_active(&self, now_ms: u64, report_interval: Duration) -> bool {
        self.age(now_ms) <= report_interval * 2
            && self.series.values().all(|samples| samples.last() != Some(&NO_SAMPLE))
    }

    /// The newest value of each metric, under the name that policies know.
    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let newest = self.series.iter().filter_map(|(code, samples)| {
            let name = METRIC_NAMES.iter().find(|it| it.0 == code).map_or(code.as_str(), |it| it.1);
            Some((name.to_owned(), *samples.last().filter(|it| **it >= 0.0)?))
        });
        newest.collect()
    }

    /// With no samples, a leader judges the worker by its throughput.
    pub fn report(now_ms: u64, cpu: &[f64]) -> ItemUpdate {
        let of_cpu = |values| {
            let lists = (!cpu.is_empty()).then(|| (CPU.to_owned(), AttributeValue::L(values)));
            AttributeValue::M(lists.into_iter().collect())
        };
        // In a single table, a worker named like a shard must not write over its lease.
        (ItemUpdate::default().expect(COUNTER, None))
            .set(UPDATED, number(now_ms / 1000))
            .set(SERIES, of_cpu(cpu.iter().copied().map(measurement).collect()))
            .set(RANGES, of_cpu(vec![number(100)]))
            // Without these two, KCL 3.5 would not move to a single table while we own a lease.
            .set("sup", number(1))
            .set("slu", number(now_ms / 1000))
            .set(OURS, number(1))
    }

    /// The condition for a worker to delete its own row.
    pub fn is_no_lease() -> ItemUpdate {
        ItemUpdate::default().expect(COUNTER, None)
    }

    pub fn is_unchanged(&self) -> ItemUpdate {
        ItemUpdate::default().expect(UPDATED, number(self.updated))
    }
}

fn lists(value: &AttributeValue) -> Option<BTreeMap<String, Vec<f64>>> {
    let list = |values: &AttributeValue| {
        values.as_l().ok()?.iter().map(from_number).collect::<Option<Vec<f64>>>()
    };
    value.as_m().ok()?.iter().map(|(name, values)| Some((name.clone(), list(values)?))).collect()
}
