//! Reading an item's attributes, and describing a write of them.

use std::collections::HashMap;
use std::fmt::Display;
use std::str::FromStr;

use aws_sdk_dynamodb::types::{
    AttributeAction, AttributeValue, AttributeValueUpdate, ComparisonOperator,
    ExpectedAttributeValue,
};

/// Why KCL could not read a row either.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

#[derive(Clone, Debug, Default)]
pub struct Item(pub HashMap<String, AttributeValue>);

impl Item {
    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `None` if it is absent, and an error if `read` rejects it.
    pub fn optional<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a AttributeValue) -> Option<T>,
    ) -> Result<Option<T>, Malformed> {
        let invalid = || Malformed(format!("{name} has the wrong type or an impossible value"));
        self.0.get(name).map(|value| read(value).ok_or_else(invalid)).transpose()
    }

    pub fn required<'a, T>(
        &'a self,
        name: &str,
        read: impl FnOnce(&'a AttributeValue) -> Option<T>,
    ) -> Result<T, Malformed> {
        self.optional(name, read)?.ok_or_else(|| Malformed(format!("{name} is missing")))
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_s().ok().map(String::as_str)
    }
}

pub(super) fn from_text<T: FromStr>(value: &AttributeValue) -> Option<T> {
    value.as_s().ok()?.parse().ok()
}

pub(super) fn from_number<T: FromStr>(value: &AttributeValue) -> Option<T> {
    value.as_n().ok()?.parse().ok()
}

/// What Java holds in a `long`, and is never negative.
pub(super) fn from_count(value: &AttributeValue) -> Option<u64> {
    from_number::<i64>(value)?.try_into().ok()
}

pub(crate) fn text(value: impl Display) -> AttributeValue {
    AttributeValue::S(value.to_string())
}

pub(super) fn number(value: impl Display) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

/// With KCL's six decimals, and within DynamoDB's 38 digits.
pub(super) fn measurement(value: f64) -> AttributeValue {
    number(format_args!("{:.6}", value.min(1e15)))
}

/// A conditional change of named attributes. All others are kept.
#[derive(Clone, Debug, Default)]
pub struct ItemUpdate {
    pub expected: HashMap<String, ExpectedAttributeValue>,
    pub updates: HashMap<String, AttributeValueUpdate>,
}

impl ItemUpdate {
    /// `None` expects the attribute to be absent.
    pub fn expect(mut self, name: &str, value: impl Into<Option<AttributeValue>>) -> Self {
        let expected = match value.into() {
            Some(value) => ExpectedAttributeValue::builder().value(value),
            None => ExpectedAttributeValue::builder().exists(false),
        };
        self.expected.insert(name.to_owned(), expected.build());
        self
    }

    pub fn expect_prefix(mut self, name: &str, prefix: &str) -> Self {
        let test = ExpectedAttributeValue::builder().attribute_value_list(text(prefix));
        let test = test.comparison_operator(ComparisonOperator::BeginsWith);
        self.expected.insert(name.to_owned(), test.build());
        self
    }

    /// `None` removes the attribute.
    pub fn set(self, name: &str, value: impl Into<Option<AttributeValue>>) -> Self {
        match value.into() {
            None => self.update(name, AttributeAction::Delete, None),
            value => self.update(name, AttributeAction::Put, value),
        }
    }

    /// `None` leaves the attribute as it is.
    pub fn set_if_known(self, name: &str, value: Option<AttributeValue>) -> Self {
        if value.is_some() { self.set(name, value) } else { self }
    }

    pub fn increment(self, name: &str) -> Self {
        self.update(name, AttributeAction::Add, Some(number(1)))
    }

    fn update(mut self, name: &str, action: AttributeAction, to: Option<AttributeValue>) -> Self {
        let update = AttributeValueUpdate::builder().action(action).set_value(to);
        self.updates.insert(name.to_owned(), update.build());
        self
    }
}
