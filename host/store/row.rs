//! Rows of attributes, and the conditions and changes that every store understands.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{StoreError, StoreResult};

/// The latest stored format. A row that names a later one is left alone.
pub(crate) const FORMAT: u64 = 2;

/// The attributes of one row.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row(pub Map<String, Value>);

/// Why this release cannot decode a row.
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

/// Bytes in an attribute, as `{"$binary": BASE64}`. A store may keep them as that JSON, or as bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binary {
    #[serde(rename = "$binary")]
    base64: String,
}

impl Binary {
    /// Encodes the bytes.
    pub fn new(bytes: &[u8]) -> Self {
        Self { base64: BASE64_STANDARD.encode(bytes) }
    }

    /// `None` if the base64 is not valid.
    pub fn to_bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(&self.base64).ok()
    }
}

/// One test in a [`Condition`].
///
/// Later releases may add variants. A store that meets one that it does not know must fail the call
/// with [`StoreError::Unusable`]: skipping it could give a lease two holders.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Predicate {
    /// The row does not exist.
    Absent,
    /// The row exists.
    Present,
    /// The attribute has this value, of this type.
    Equals(&'static str, Value),
    /// The opposite of `Equals`, so it holds if the row or the attribute is missing.
    Differs(&'static str, Value),
    /// The attribute is a number, and at least this.
    AtLeast(&'static str, u64),
    /// The opposite of `AtLeast`, so it holds if the row or the attribute is missing.
    NotAtLeast(&'static str, u64),
    /// The contract suite sends this in place of a later release's variant.
    #[doc(hidden)]
    Unknown,
}

/// What must be true of a row for a write to apply. The default always holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Condition {
    predicates: Vec<Predicate>,
    epoch: Option<u64>,
}

impl Condition {
    /// The row does not exist.
    pub fn absent() -> Self {
        Self::default().and(Predicate::Absent)
    }

    /// The row exists.
    pub fn present() -> Self {
        Self::default().and(Predicate::Present)
    }

    /// And the attribute has this value.
    pub fn equals(self, name: &'static str, value: impl Serialize) -> Self {
        self.and(Predicate::Equals(name, attribute(value)))
    }

    /// And the attribute is missing, or has another value.
    pub fn differs(self, name: &'static str, value: impl Serialize) -> Self {
        self.and(Predicate::Differs(name, attribute(value)))
    }

    /// And the attribute is a number of at least `bound`.
    pub fn at_least(self, name: &'static str, bound: u64) -> Self {
        self.and(Predicate::AtLeast(name, bound))
    }

    /// And the attribute is anything but a number of at least `bound`.
    pub fn not_at_least(self, name: &'static str, bound: u64) -> Self {
        self.and(Predicate::NotAtLeast(name, bound))
    }

    /// And the store is still in this epoch, if it has epochs.
    pub(crate) fn in_epoch(self, epoch: Option<u64>) -> Self {
        Self { epoch, ..self }
    }

    pub(super) fn and(mut self, predicate: Predicate) -> Self {
        self.predicates.push(predicate);
        self
    }

    /// The tests, all of which must hold.
    pub fn predicates(&self) -> &[Predicate] {
        &self.predicates
    }

    /// An id that [`Backend::epoch`](super::Backend::epoch) gave. In any other epoch the condition
    /// fails, and a write is refused as if its row were missing.
    pub fn epoch(&self) -> Option<u64> {
        self.epoch
    }

    /// Whether the predicates hold for a row, or for its absence.
    pub fn evaluate(&self, row: Option<&Row>) -> StoreResult<bool> {
        let value_of = |name: &str| row.and_then(|row| row.0.get(name));
        let number = |name: &str| value_of(name).and_then(Value::as_u64);
        let mut holds = true;
        for predicate in &self.predicates {
            holds &= match predicate {
                Predicate::Absent => row.is_none(),
                Predicate::Present => row.is_some(),
                Predicate::Equals(name, value) => value_of(name) == Some(value),
                Predicate::Differs(name, value) => value_of(name) != Some(value),
                Predicate::AtLeast(name, bound) => number(name) >= Some(*bound),
                Predicate::NotAtLeast(name, bound) => number(name) < Some(*bound),
                Predicate::Unknown => return Err(StoreError::unsupported(predicate)),
            };
        }
        Ok(holds)
    }

    pub(crate) fn holds_for(&self, row: Option<&Row>) -> bool {
        matches!(self.evaluate(row), Ok(true))
    }
}

/// What a [`Change`] does to one attribute. As with [`Predicate`], an unknown one must fail the call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Mutation {
    /// Replaces the whole value. This is never `null`, but may contain it.
    Set(Value),
    /// Removes the attribute, if it is there.
    Remove,
    /// Adds 1. A missing attribute counts as 0, and a non-number is [`StoreError::Unusable`].
    Increment,
    /// The contract suite sends this in place of a later release's variant.
    #[doc(hidden)]
    Unknown,
}

/// What a write does to a row, which it creates if it is missing. Other attributes are kept.
#[derive(Clone, Debug, Default)]
pub struct Change(pub(super) BTreeMap<String, Mutation>);

impl Change {
    /// Sets one attribute for each field of a struct or map. Panics on any other type.
    pub fn to(fields: &impl Serialize) -> Self {
        let Value::Object(fields) = attribute(fields) else { unreachable!("rows are structs") };
        fields.into_iter().fold(Self::default(), |change, (name, value)| change.set(&name, value))
    }

    /// Sets an attribute, or removes it if the value is `None`.
    pub fn set(mut self, name: &str, value: impl Serialize) -> Self {
        let mutation = match attribute(value) {
            Value::Null => Mutation::Remove,
            value => Mutation::Set(value),
        };
        self.0.insert(name.to_owned(), mutation);
        self
    }

    /// Removes an attribute.
    pub fn remove(self, name: &str) -> Self {
        self.set(name, Value::Null)
    }

    /// Adds 1 to a number.
    pub fn increment(mut self, name: &str) -> Self {
        self.0.insert(name.to_owned(), Mutation::Increment);
        self
    }

    /// Each attribute that changes, once.
    pub fn mutations(&self) -> impl Iterator<Item = (&str, &Mutation)> {
        self.0.iter().map(|(name, mutation)| (name.as_str(), mutation))
    }

    /// Whether this attribute is among them.
    pub fn touches(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// The row after the change. Pass an empty row for one that is missing.
    pub fn applied_to(&self, mut row: Row) -> StoreResult<Row> {
        for (name, mutation) in &self.0 {
            match mutation {
                Mutation::Set(value) => row.0.insert(name.clone(), value.clone()),
                Mutation::Remove => row.0.remove(name),
                Mutation::Increment => {
                    let count = row.0.get(name).map_or(Some(0), Value::as_u64);
                    let count = count.and_then(|count| count.checked_add(1)).ok_or_else(|| {
                        StoreError::unusable(format!("attribute {name:?} is not a counter"))
                    })?;
                    row.0.insert(name.clone(), count.into())
                }
                Mutation::Unknown => return Err(StoreError::unsupported(mutation)),
            };
        }
        Ok(row)
    }
}

fn attribute(value: impl Serialize) -> Value {
    serde_json::to_value(value).expect("attributes are plain data, with text for map keys")
}
