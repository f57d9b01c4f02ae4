//! Translation between rows and DynamoDB's items and expressions.

use std::collections::HashMap;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use serde::Deserialize;
use serde_json::Value;

use crate::store::row::{Edit, Test, attribute};
use crate::store::{Binary, Change, Collection, Condition, Kind, Row};

pub(super) const PARTITION_KEY: &str = "pk";
pub(super) const SORT_KEY: &str = "sk";

type Item = HashMap<String, AttributeValue>;

/// Part of the stored format. Each partition adds 1,000 writes a second, and a query to a listing.
pub fn partitions(kind: Kind) -> u32 {
    match kind {
        Kind::Control | Kind::Policies | Kind::History => 1,
        Kind::Members | Kind::Pools | Kind::Permits => 4,
        Kind::Leases | Kind::Blobs | Kind::Chunks => 16,
    }
}

pub(super) fn partition(collection: &Collection, part: u32) -> String {
    format!("{collection}#{part}")
}

/// Which of its kind's partitions a row lies in. Part of the stored format.
pub fn part_of(kind: Kind, key: &str) -> u32 {
    crc32fast::hash(key.as_bytes()) % partitions(kind)
}

pub(super) fn primary_key(collection: &Collection, key: &str) -> Item {
    let part = part_of(collection.kind, key);
    Item::from([
        (PARTITION_KEY.to_owned(), AttributeValue::S(partition(collection, part))),
        (SORT_KEY.to_owned(), AttributeValue::S(key.to_owned())),
    ])
}

/// An item's key, and its other attributes.
pub(super) fn split(mut item: Item) -> (String, Row) {
    item.remove(PARTITION_KEY);
    let key = item.remove(SORT_KEY).and_then(|key| key.as_s().ok().cloned()).unwrap_or_default();
    (key, Row(item.into_iter().map(|(name, value)| (name, to_json(value))).collect()))
}

/// Types that we never write read as null. They are never written back, so they are kept.
fn to_json(value: AttributeValue) -> Value {
    match value {
        AttributeValue::S(text) => text.into(),
        AttributeValue::N(digits) => digits.parse().map_or(Value::Null, Value::Number),
        AttributeValue::Bool(flag) => flag.into(),
        AttributeValue::B(bytes) => attribute(Binary::new(bytes.as_ref())),
        AttributeValue::L(items) => items.into_iter().map(to_json).collect(),
        AttributeValue::M(fields) => {
            fields.into_iter().map(|(name, value)| (name, to_json(value))).collect()
        }
        _ => Value::Null,
    }
}

fn from_json(value: &Value) -> AttributeValue {
    match value {
        Value::Null => AttributeValue::Null(true),
        Value::Bool(flag) => AttributeValue::Bool(*flag),
        Value::Number(number) => AttributeValue::N(number.to_string()),
        Value::String(text) => AttributeValue::S(text.clone()),
        Value::Array(items) => AttributeValue::L(items.iter().map(from_json).collect()),
        Value::Object(fields) => match Binary::deserialize(value).ok().and_then(|it| it.to_bytes())
        {
            Some(bytes) => AttributeValue::B(Blob::new(bytes)),
            None => AttributeValue::M(
                fields.iter().map(|(name, value)| (name.clone(), from_json(value))).collect(),
            ),
        },
    }
}

/// Every name and value goes through a placeholder, so no user's text enters an expression.
#[derive(Default)]
pub(super) struct Expressions {
    pub names: Option<HashMap<String, String>>,
    pub values: Option<Item>,
}

impl Expressions {
    pub fn condition(&mut self, condition: &Condition) -> Option<String> {
        let tests: Vec<_> = condition.0.iter().map(|test| self.test(test)).collect();
        (!tests.is_empty()).then(|| tests.join(" AND "))
    }

    fn test(&mut self, test: &Test) -> String {
        match test {
            Test::Absent => format!("attribute_not_exists({PARTITION_KEY})"),
            Test::Present => format!("attribute_exists({PARTITION_KEY})"),
            Test::Equals(name, value) => format!("{} = {}", self.name(name), self.value(value)),
            Test::Differs(name, value) => {
                format!("NOT {} = {}", self.name(name), self.value(value))
            }
            Test::AtLeast(name, bound) => {
                let (name, number) = (self.name(name), self.value(&"N".into()));
                let bound = self.value(&(*bound).into());
                format!("attribute_type({name}, {number}) AND {name} >= {bound}")
            }
            Test::NotAtLeast(name, bound) => {
                format!("NOT ({})", self.test(&Test::AtLeast(name, *bound)))
            }
        }
    }

    pub fn update(&mut self, change: &Change) -> Option<String> {
        let (mut set, mut remove, mut add) = (Vec::new(), Vec::new(), Vec::new());
        for (name, edit) in &change.0 {
            let name = self.name(name);
            match edit {
                Edit::Set(value) => set.push(format!("{name} = {}", self.value(value))),
                Edit::Remove => remove.push(name),
                Edit::Increment => add.push(format!("{name} {}", self.value(&1.into()))),
            }
        }
        let clauses: Vec<_> = [("SET", set), ("REMOVE", remove), ("ADD", add)]
            .into_iter()
            .filter(|(_, parts)| !parts.is_empty())
            .map(|(verb, parts)| format!("{verb} {}", parts.join(", ")))
            .collect();
        (!clauses.is_empty()).then(|| clauses.join(" "))
    }

    fn name(&mut self, name: &str) -> String {
        let names = self.names.get_or_insert_default();
        let placeholder = format!("#n{}", names.len());
        names.insert(placeholder.clone(), name.to_owned());
        placeholder
    }

    fn value(&mut self, value: &Value) -> String {
        let values = self.values.get_or_insert_default();
        let placeholder = format!(":v{}", values.len());
        values.insert(placeholder.clone(), from_json(value));
        placeholder
    }
}
