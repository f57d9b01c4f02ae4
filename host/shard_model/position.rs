//! Sequence numbers and positions in a shard, in KCL's notation and order.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

const MAX_DIGITS: usize = 129;
const SENTINELS: [(&str, Position); 4] = [
    ("AT_TIMESTAMP", Position::AtTimestamp),
    ("TRIM_HORIZON", Position::TrimHorizon),
    ("LATEST", Position::Latest),
    ("SHARD_END", Position::ShardEnd),
];

/// A position in a shard. Later ones are greater.
///
/// As text, which is what a [`Lease`](crate::Lease) takes and gives, it is a sentinel such as
/// `TRIM_HORIZON`, a sequence number, or `SEQUENCE:SUBSEQUENCE`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Position {
    /// The time that the application is configured with. The table does not hold it.
    AtTimestamp,
    /// The oldest record.
    TrimHorizon,
    /// The next record to arrive.
    Latest,
    /// The last record that was processed.
    Record {
        /// Its sequence number.
        sequence: SequenceNumber,
        /// Its index inside an aggregated record, or 0.
        subsequence: u64,
    },
    /// The shard is closed, and all of it was processed.
    ShardEnd,
}

impl Position {
    /// A sentinel has no subsequence number, so that is ignored.
    pub(crate) fn from_parts(text: &str, subsequence: u64) -> Result<Self> {
        match SENTINELS.into_iter().find(|(word, _)| *word == text) {
            Some((_, sentinel)) => Ok(sentinel),
            None => Ok(Self::Record { sequence: text.parse()?, subsequence }),
        }
    }

    pub(crate) fn parts(&self) -> (&str, u64) {
        match self {
            Self::Record { sequence, subsequence } => (&sequence.0, *subsequence),
            _ => (SENTINELS.iter().find(|(_, it)| it == self).map_or("", |(word, _)| word), 0),
        }
    }
}

impl FromStr for Position {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let Some((sequence, subsequence)) = text.trim().split_once(':') else {
            return Self::from_parts(&text.trim().to_uppercase(), 0);
        };
        // Java reads it as a signed number.
        let subsequence = subsequence.parse::<i64>().ok().and_then(|it| it.try_into().ok());
        let subsequence = subsequence.ok_or_else(|| no_position(text))?;
        Ok(Self::Record { sequence: sequence.parse()?, subsequence })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (text, 0) => out.write_str(text),
            (text, subsequence) => write!(out, "{text}:{subsequence}"),
        }
    }
}

/// The number that Kinesis gives a record: up to 129 digits. It is compared by value, and keeps its
/// digits as they were given.
#[derive(Clone, Debug)]
pub struct SequenceNumber(String);

impl SequenceNumber {
    pub(crate) fn new(text: String) -> Result<Self> {
        if !(1..=MAX_DIGITS).contains(&text.len()) || !text.bytes().all(|it| it.is_ascii_digit()) {
            return Err(no_position(&text));
        }
        Ok(Self(text))
    }

    fn value(&self) -> (usize, &str) {
        let digits = self.0.trim_start_matches('0');
        (digits.len(), digits)
    }
}

impl FromStr for SequenceNumber {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        Self::new(text.to_owned())
    }
}

impl PartialEq for SequenceNumber {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl Eq for SequenceNumber {}

impl Ord for SequenceNumber {
    fn cmp(&self, other: &Self) -> Ordering {
        self.value().cmp(&other.value())
    }
}

impl PartialOrd for SequenceNumber {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for SequenceNumber {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

fn no_position(text: &str) -> Error {
    let text: String = text.chars().take(MAX_DIGITS + 1).collect();
    Error::Invalid(format!(
        "{text:?} is not a valid KCL checkpoint; give a sequence number, SEQUENCE:SUBSEQUENCE or SHARD_END"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_in_kcls_order_and_survive_as_text() {
        let beyond_u128 = "4".repeat(56);
        let texts =
            ["AT_TIMESTAMP", "TRIM_HORIZON", "LATEST", "009", "9:2", "9:10", "10", &beyond_u128];
        let texts = [&texts[..], &["SHARD_END"]].concat();
        let positions: Vec<Position> = texts.iter().map(|text| text.parse().unwrap()).collect();
        assert!(positions.is_sorted_by(|one, next| one < next));
        assert_eq!(positions.iter().map(Position::to_string).collect::<Vec<_>>(), texts);
    }

    #[test]
    fn text_is_read_as_people_type_it_and_the_rest_is_refused() {
        for (typed, meant) in [(" 007\r\n", "007"), ("7:0", "7"), ("shard_end", "SHARD_END")] {
            assert_eq!(typed.parse::<Position>().unwrap().to_string(), meant);
        }
        let too_long = "1".repeat(130);
        for text in
            ["", "page 7", "-1", "7:", "7:-1", "LATEST:1", "7:9223372036854775808", &too_long]
        {
            assert!(text.parse::<Position>().is_err(), "{text}");
        }
    }
}
