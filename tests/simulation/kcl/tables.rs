//! KCL's three tables in memory, with DynamoDB's rules for conditions and updates.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_sdk_dynamodb::types::{
    AttributeAction, AttributeValue, ComparisonOperator, ExpectedAttributeValue,
};
use leasehold::kcl::Written;
use leasehold::unstable::kcl::{Item, ItemUpdate};

pub const LEASES: &str = "app";
pub const COORDINATOR: &str = "app-CoordinatorState";
pub const WORKERS: &str = "app-WorkerMetricStats";

pub const OWNER: &str = "leaseOwner";
pub const CHECKPOINT_OWNER: &str = "checkpointOwner";
pub const COUNTER: &str = "leaseCounter";
pub const LOCK: &str = "Leader";

/// Each state of a row with its time, oldest first. `None` is a deletion.
type Versions = Vec<(Duration, Option<Item>)>;

#[derive(Default)]
pub struct Tables {
    tables: BTreeMap<String, BTreeMap<String, Versions>>,
    pub has_owner_index: bool,
    /// The most by which each row of an eventually consistent scan is out of date.
    pub scan_lag: Duration,
    pub index_lag: Duration,
}

impl Tables {
    pub fn create(&mut self, table: &str) {
        self.tables.entry(table.into()).or_default();
    }

    pub fn exists(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    pub fn get(&self, table: &str, key: &str) -> Option<&Item> {
        self.tables.get(table)?.get(key)?.last()?.1.as_ref()
    }

    /// Each row as it was at the time that `as_of` gives for it.
    pub fn scan(&self, table: &str, mut as_of: impl FnMut() -> Duration) -> Vec<&Item> {
        let rows = self.tables[table].values().filter_map(|versions| {
            let time = as_of();
            versions.iter().rfind(|(at, _)| *at <= time)?.1.as_ref()
        });
        rows.collect()
    }

    /// As `UpdateItem`, it creates a row that is missing.
    pub fn write(
        &mut self,
        table: &str,
        key: &str,
        write: &ItemUpdate,
        now: Duration,
    ) -> Written<Item> {
        let before = self.get(table, key).cloned();
        if !holds(write, before.as_ref()) {
            return Written::Refused(before);
        }
        let mut item = before.unwrap_or_default();
        item.0.insert(key_attribute(table).into(), text(key));
        for (name, update) in &write.updates {
            assert_ne!(name, key_attribute(table), "DynamoDB cannot update a key");
            match (update.action.as_ref(), update.value.clone()) {
                (Some(AttributeAction::Put), Some(value)) => item.0.insert(name.clone(), value),
                (Some(AttributeAction::Delete), None) => item.0.remove(name),
                (Some(AttributeAction::Add), Some(AttributeValue::N(step))) => {
                    let sum = count(&item, name) + step.parse::<u64>().unwrap();
                    item.0.insert(name.clone(), number(sum))
                }
                other => panic!("the simulated table cannot apply {other:?}"),
            };
        }
        self.store(table, key, Some(item.clone()), now);
        Written::Applied(item)
    }

    /// Returns whether the condition held.
    pub fn delete(&mut self, table: &str, key: &str, test: &ItemUpdate, now: Duration) -> bool {
        let is_allowed = holds(test, self.get(table, key));
        if is_allowed {
            self.store(table, key, None, now);
        }
        is_allowed
    }

    fn store(&mut self, table: &str, key: &str, item: Option<Item>, now: Duration) {
        let oldest_read = now.saturating_sub(self.scan_lag.max(self.index_lag));
        let versions = self.tables.get_mut(table).unwrap().entry(key.into()).or_default();
        versions.push((now, item));
        let first_needed = versions.iter().rposition(|(at, _)| *at <= oldest_read);
        versions.drain(..first_needed.unwrap_or_default());
    }
}

fn key_attribute(table: &str) -> &'static str {
    match table {
        LEASES => "leaseKey",
        COORDINATOR => "key",
        WORKERS => "wid",
        other => panic!("KCL has no table {other:?}"),
    }
}

fn holds(write: &ItemUpdate, item: Option<&Item>) -> bool {
    let stored = |name| item.and_then(|item| item.0.get(name));
    write.expected.iter().all(|(name, expected)| matches(expected, stored(name)))
}

fn matches(expected: &ExpectedAttributeValue, stored: Option<&AttributeValue>) -> bool {
    let ExpectedAttributeValue { value, exists, comparison_operator, .. } = expected;
    match (value, exists, comparison_operator, expected.attribute_value_list()) {
        (Some(value), None, None, []) => stored == Some(value),
        (None, Some(false), None, []) => stored.is_none(),
        (None, None, Some(ComparisonOperator::BeginsWith), [AttributeValue::S(prefix)]) => {
            stored.and_then(|it| it.as_s().ok()).is_some_and(|it| it.starts_with(prefix))
        }
        _ => panic!("the simulated table cannot test {expected:?}"),
    }
}

pub fn text(value: &str) -> AttributeValue {
    AttributeValue::S(value.into())
}

pub fn number(value: u64) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

/// 0 if it is absent.
pub fn count(item: &Item, name: &str) -> u64 {
    item.0.get(name).map_or(0, |it| it.as_n().unwrap().parse().unwrap())
}

pub fn strings<'a>(item: &'a Item, name: &str) -> &'a [String] {
    item.0.get(name).map_or(&[], |it| it.as_ss().unwrap())
}

/// In a handoff, the worker that is still giving the lease up.
pub fn holder(lease: &Item) -> Option<&str> {
    lease.text(CHECKPOINT_OWNER).or(lease.text(OWNER))
}

pub fn is_finished(lease: &Item) -> bool {
    lease.text("checkpoint") == Some("SHARD_END")
}
