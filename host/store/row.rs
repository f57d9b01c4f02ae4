//! Rows of attributes, and the conditions and changes that every store understands.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The version of the stored format. A row that names a later one is left alone.
pub(crate) const FORMAT: u64 = 1;

/// The attributes of one row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(pub Map<String, Value>);

/// Why a row makes no sense to this release.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unreadable {
    #[error("it is in format {0} and this release reads format {FORMAT}; upgrade Leasehold")]
    Newer(u64),
    #[error("{0}")]
    Malformed(String),
}

impl Row {
    /// Attributes that `T` does not know are ignored, and stay in the store.
    pub(crate) fn decode<T: DeserializeOwned>(&self) -> Result<T, Unreadable> {
        match self.0.get("format").and_then(Value::as_u64) {
            Some(format) if format > FORMAT => Err(Unreadable::Newer(format)),
            _ => T::deserialize(&self.0).map_err(|error| Unreadable::Malformed(error.to_string())),
        }
    }
}

/// An attribute that DynamoDB stores as binary, and JSON as base64.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Binary {
    #[serde(rename = "$binary")]
    base64: String,
}

impl Binary {
    pub fn new(bytes: &[u8]) -> Self {
        Self { base64: BASE64_STANDARD.encode(bytes) }
    }

    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.base64).ok()
    }
}

/// One requirement of a write.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Test {
    Absent,
    Present,
    Equals(&'static str, Value),
    /// Also passes if the row or the attribute is missing.
    Differs(&'static str, Value),
    /// Passes only if the attribute is a number, and at least this.
    AtLeast(&'static str, u64),
    /// Fails only if the attribute is a number, and at least this.
    NotAtLeast(&'static str, u64),
}

/// What must be true of a row for a write to apply. The default always holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition(pub(crate) Vec<Test>);

impl Condition {
    /// The row does not exist.
    pub fn absent() -> Self {
        Self(vec![Test::Absent])
    }

    /// The row exists.
    pub fn present() -> Self {
        Self(vec![Test::Present])
    }

    /// And the attribute has this value.
    pub fn equals(self, name: &'static str, value: impl Serialize) -> Self {
        self.and(Test::Equals(name, attribute(value)))
    }

    /// And the attribute is missing, or has another value.
    pub fn differs(self, name: &'static str, value: impl Serialize) -> Self {
        self.and(Test::Differs(name, attribute(value)))
    }

    /// And the attribute is a number of at least `bound`.
    pub fn at_least(self, name: &'static str, bound: u64) -> Self {
        self.and(Test::AtLeast(name, bound))
    }

    /// And the attribute is anything but a number of at least `bound`.
    pub fn not_at_least(self, name: &'static str, bound: u64) -> Self {
        self.and(Test::NotAtLeast(name, bound))
    }

    fn and(mut self, test: Test) -> Self {
        self.0.push(test);
        self
    }

    pub(crate) fn holds_for(&self, row: Option<&Row>) -> bool {
        let value_of = |name: &str| row.and_then(|row| row.0.get(name));
        self.0.iter().all(|test| match test {
            Test::Absent => row.is_none(),
            Test::Present => row.is_some(),
            Test::Equals(name, value) => value_of(name) == Some(value),
            Test::Differs(name, value) => value_of(name) != Some(value),
            Test::AtLeast(name, bound) => value_of(name).and_then(Value::as_u64) >= Some(*bound),
            Test::NotAtLeast(name, bound) => value_of(name).and_then(Value::as_u64) < Some(*bound),
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Edit {
    Set(Value),
    Remove,
    /// A missing attribute counts as 0.
    Increment,
}

/// What a write does to a row, which it creates if need be. Other attributes are kept.
#[derive(Clone, Debug, Default)]
pub struct Change(pub(crate) std::collections::BTreeMap<String, Edit>);

impl Change {
    /// Sets one attribute for each field of a struct.
    pub fn to(fields: &impl Serialize) -> Self {
        let Value::Object(fields) = attribute(fields) else { unreachable!("rows are structs") };
        fields.into_iter().fold(Self::default(), |change, (name, value)| change.set(&name, value))
    }

    /// Sets an attribute, or removes it if the value is `None`.
    pub fn set(mut self, name: &str, value: impl Serialize) -> Self {
        let edit = match attribute(value) {
            Value::Null => Edit::Remove,
            value => Edit::Set(value),
        };
        self.0.insert(name.to_owned(), edit);
        self
    }

    /// Removes an attribute.
    pub fn remove(self, name: &str) -> Self {
        self.set(name, Value::Null)
    }

    /// Adds 1 to a number.
    pub fn increment(mut self, name: &str) -> Self {
        self.0.insert(name.to_owned(), Edit::Increment);
        self
    }

    pub(crate) fn applied_to(&self, mut row: Row) -> Result<Row, super::StoreError> {
        for (name, edit) in &self.0 {
            match edit {
                Edit::Set(value) => row.0.insert(name.clone(), value.clone()),
                Edit::Remove => row.0.remove(name),
                Edit::Increment => {
                    let count = row.0.get(name).map_or(Some(0), Value::as_u64);
                    let count = count.and_then(|count| count.checked_add(1)).ok_or_else(|| {
                        super::StoreError::Unusable(
                            format!("attribute {name:?} is not a counter").into(),
                        )
                    })?;
                    row.0.insert(name.clone(), count.into())
                }
            };
        }
        Ok(row)
    }
}

pub(super) fn attribute(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("attributes are plain data, with text for map keys")
}
