//! Where reading starts in a stream, and where it resumes in a shard.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use jiff::Timestamp;

use super::{Position, SequenceNumber};
use crate::{Error, Result};

const AT_TIMESTAMP: &str = "AT_TIMESTAMP:";
const SAMPLE_TIME: &str = "2026-01-31T09:00:00Z";

/// Where to begin in a stream that has no leases yet.
///
/// As text it is `oldest`, `latest`, or a time with its zone, such as `2026-01-31T09:00:00Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest record that the stream still has.
    #[default]
    Oldest,
    /// At the first record that arrives after the lease is made.
    Latest,
    /// At the first record that arrived at this time or later.
    At(SystemTime),
}

impl Start {
    pub(crate) fn time(self) -> Option<SystemTime> {
        if let Self::At(time) = self { Some(time) } else { None }
    }
}

impl FromStr for Start {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_uppercase().replace(['-', ' '], "_").as_str() {
            "OLDEST" | "TRIM_HORIZON" => Ok(Self::Oldest),
            "LATEST" => Ok(Self::Latest),
            _ => time(text).map(Self::At).ok_or_else(|| {
                let forms =
                    format!("oldest, latest, or a time with its zone, such as {SAMPLE_TIME}");
                Error::Invalid(format!("write {forms}"))
            }),
        }
    }
}

/// Where reading resumes in a shard. As text, it is the checkpoint of the shard's lease.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cursor {
    /// `TRIM_HORIZON`: at the shard's oldest record.
    Oldest,
    /// `LATEST`: at the next record to arrive. New leases have it only on a KCL table.
    Latest,
    /// `AT_TIMESTAMP:2026-01-31T09:00:00Z`: at the first record that arrived then or later.
    At(SystemTime),
    /// `SEQUENCE` or `SEQUENCE:SUBSEQUENCE`: after this record.
    After {
        /// The number that Kinesis gave it.
        sequence: SequenceNumber,
        /// Its index inside an aggregated record, or 0.
        subsequence: u64,
    },
    /// `SHARD_END`: nothing is left.
    End,
}

impl Cursor {
    /// `None` for `AT_TIMESTAMP` without a `time`.
    pub(crate) fn from_position(position: Position, time: Option<SystemTime>) -> Option<Self> {
        Some(match position {
            Position::AtTimestamp => Self::At(time?),
            Position::TrimHorizon => Self::Oldest,
            Position::Latest => Self::Latest,
            Position::Record { sequence, subsequence } => Self::After { sequence, subsequence },
            Position::ShardEnd => Self::End,
        })
    }

    /// A time is lost, since a [`Position`] has none.
    pub(crate) fn to_position(&self) -> Position {
        match self.clone() {
            Self::Oldest => Position::TrimHorizon,
            Self::Latest => Position::Latest,
            Self::At(_) => Position::AtTimestamp,
            Self::After { sequence, subsequence } => Position::Record { sequence, subsequence },
            Self::End => Position::ShardEnd,
        }
    }
}

impl FromStr for Cursor {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let cursor = match text.trim().to_uppercase().strip_prefix(AT_TIMESTAMP) {
            Some(rest) => time(rest).map(Self::At),
            None => text.parse().ok().and_then(|position| Self::from_position(position, None)),
        };
        cursor.ok_or_else(|| {
            let text: String = text.chars().take(160).collect();
            Error::Invalid(format!(
                "{text:?} is not a valid Kinesis position; give SEQUENCE, SEQUENCE:SUBSEQUENCE, \
                 TRIM_HORIZON or {AT_TIMESTAMP}{SAMPLE_TIME}"
            ))
        })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(time) => write!(out, "{AT_TIMESTAMP}{}", format_time(*time)),
            other => other.to_position().fmt(out),
        }
    }
}

/// A time without a zone is refused, since workers might each read it as their own.
fn time(text: &str) -> Option<SystemTime> {
    let text = text.trim().to_uppercase().replacen(' ', "T", 1).replace(' ', "");
    let time = text.replace("UTC", "Z").parse::<Timestamp>().ok()?;
    Some(time).filter(|&it| it >= Timestamp::UNIX_EPOCH)?.try_into().ok()
}

pub(crate) fn format_time(time: SystemTime) -> String {
    Timestamp::try_from(time).unwrap_or(Timestamp::MAX).to_string()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn cursors_survive_as_text() {
        let time = "AT_TIMESTAMP:2026-01-31T09:00:00.125Z";
        for text in ["TRIM_HORIZON", "LATEST", time, "49", "49:3", "SHARD_END"] {
            assert_eq!(text.parse::<Cursor>().unwrap().to_string(), text);
        }
        for text in ["", "page 7", "AT_TIMESTAMP", "AT_TIMESTAMP:noon"] {
            assert!(text.parse::<Cursor>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_start_is_read_as_people_type_it() {
        let day = Start::At(SystemTime::UNIX_EPOCH + Duration::from_secs(86_400));
        for (typed, meant) in [
            (" Oldest\r\n", Start::Oldest),
            ("trim-horizon", Start::Oldest),
            ("LATEST", Start::Latest),
            ("1970-01-02t00:00:00z", day),
            ("1970-01-02 01:00:00 +01:00", day),
            ("1970-01-02 00:00:00 UTC", day),
        ] {
            assert_eq!(typed.parse::<Start>().unwrap(), meant, "{typed}");
        }
        for text in ["", "1970-01-02", "1970-01-02T00:00:00", "1969-01-01T00:00:00Z", "86400"] {
            assert!(text.parse::<Start>().is_err(), "{text}");
        }
    }
}
