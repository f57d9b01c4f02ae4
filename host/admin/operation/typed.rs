//! Arguments that a program gives as JSON, and a person as typed text.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, de};
use serde_json::Value;
use utoipa::ToSchema;

use crate::admin::{KeyList, LabelEdit, LeaseFilter, key_list};
use crate::names::{Key, Labels};
use crate::{Error, Result};

/// One key, or a filter. `{}` is every lease.
#[derive(Clone, ToSchema, serde::Serialize)]
#[serde(untagged)]
pub(crate) enum Target {
    One(Key),
    Matching(LeaseFilter),
}

/// Serde's own would take a list for a filter's fields, and an empty one would match every lease.
impl<'de> Deserialize<'de> for Target {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(key) => Key::new(key).map(Self::One).map_err(de::Error::custom),
            Value::Object(fields) => {
                LeaseFilter::deserialize(fields).map(Self::Matching).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom("`leases` must be a key or a filter")),
        }
    }
}

impl From<Target> for LeaseFilter {
    fn from(target: Target) -> Self {
        match target {
            Target::One(key) => Self { key: Some(key.to_string()), ..Self::default() },
            Target::Matching(filter) => filter,
        }
    }
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(untagged, expecting = "a list of keys, or text with one key a line")]
pub(crate) enum Keys {
    /// One key a line.
    Lines(String),
    List(Vec<ListedKey>),
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(untagged, deny_unknown_fields, expecting = "a key, or an object with `key` and `labels`")]
pub(crate) enum ListedKey {
    /// Its labels stay as they are.
    Plain(String),
    /// It is to have exactly these labels.
    Labelled { key: String, labels: Labels },
}

impl Keys {
    pub fn into_list(self) -> Result<KeyList> {
        match self {
            Self::Lines(text) => {
                let at_line = |line, fault| Error::Invalid(format!("line {line}: {fault}"));
                let keys = nonblank_lines(&text).map(|(line, key)| {
                    Ok((Key::new(key).map_err(|it| at_line(line, it))?, LabelEdit::NONE))
                });
                keys.collect()
            }
            Self::List(keys) => key_list(keys.into_iter().map(|listed| match listed {
                ListedKey::Plain(key) => (key, LabelEdit::NONE),
                ListedKey::Labelled { key, labels } => (key, LabelEdit::Replace(labels)),
            })),
        }
    }
}

/// The lines that are not blank, trimmed, each with its number.
pub(crate) fn nonblank_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines =
        text.lines().flat_map(|line| line.split(['\r', '\u{2028}', '\u{2029}'])).map(trimmed);
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// Concatenated files keep their byte order marks.
pub(crate) fn trimmed(text: &str) -> &str {
    text.trim_matches(|it: char| it.is_whitespace() || it == '\u{feff}')
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(untagged, expecting = "an object of labels, or text such as `zone=a, team=b`")]
pub(crate) enum LabelChanges {
    /// Such as `zone=a, team=b`. An empty value removes that label.
    Text(String),
    /// A value of null removes that label.
    Map(BTreeMap<String, Option<String>>),
}

impl LabelChanges {
    pub fn into_map(self) -> Result<BTreeMap<String, Option<String>>> {
        match self {
            Self::Text(text) => parse_labels(&text),
            Self::Map(changes) => Ok(changes),
        }
    }
}

/// Reads what [`format_labels`](crate::admin::format_labels) writes.
fn parse_labels(text: &str) -> Result<BTreeMap<String, Option<String>>> {
    let (mut rest, mut labels) = (text.trim(), BTreeMap::new());
    while !rest.is_empty() {
        let invalid = || {
            Error::Invalid(format!(
                "{rest:?} is not a label; write zone=a, team=b, and put a value that has a comma in \
                 double quotes"
            ))
        };
        let (name, after) =
            rest.split_once('=').filter(|(name, _)| !name.contains(',')).ok_or_else(invalid)?;
        let (value, after) = split_value(after.trim_start()).ok_or_else(invalid)?;
        if labels.insert(name.trim().to_owned(), Some(value).filter(|it| !it.is_empty())).is_some()
        {
            return Err(Error::Invalid(format!("the label {:?} is given twice", name.trim())));
        }
        rest = after.trim_start();
    }
    Ok(labels)
}

/// A label's value, and what follows its comma.
fn split_value(text: &str) -> Option<(String, &str)> {
    if !text.starts_with('"') {
        let (value, rest) = text.split_once(',').unwrap_or((text, ""));
        return Some((value.trim().to_owned(), rest));
    }
    let mut quoted = serde_json::Deserializer::from_str(text).into_iter::<String>();
    let value = quoted.next()?.ok()?;
    match text[quoted.byte_offset()..].trim_start() {
        "" => Some((value, "")),
        rest => Some((value, rest.strip_prefix(',')?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::admin::format_labels;

    #[test]
    fn labels_are_read_as_they_are_shown() {
        let values = ["plain", "a, team=b", "\"quoted\"", "x=y", "back\\slash,", " spaced "];
        let labels =
            Labels::from_iter((0..).zip(values).map(|(n, it)| (format!("l{n}"), it.into())));
        let read = parse_labels(&format_labels(&labels).unwrap()).unwrap();
        assert_eq!(read, labels.into_iter().map(|(name, value)| (name, Some(value))).collect());
    }

    #[test]
    fn an_empty_value_removes_a_label_and_what_is_ambiguous_is_refused() {
        let read = parse_labels(" zone = a ,tier=, ").unwrap();
        assert_eq!(read, [("tier".into(), None), ("zone".into(), Some("a".into()))].into());
        for text in ["zone", "zone=a, b", "zone=a, b, c=d", "zone=\"a", "zone=\"a\"b", "a=1, a=2"] {
            assert!(parse_labels(text).is_err(), "{text}");
        }
    }
}
