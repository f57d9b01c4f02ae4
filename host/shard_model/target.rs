//! Where an operator asks for a shard to be read from, as they type it.

use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use super::{Cursor, Start, format_time};
use crate::{Error, Result};

/// The digits of a Unix time, in seconds up to nanoseconds. Kinesis's sequence numbers have more.
const UNIX_TIME_DIGITS: RangeInclusive<usize> = 9..=19;
const MOMENTS: &str =
    "oldest, latest, a span ago such as 10m, or a time with its zone such as 2026-01-31T09:00:00Z";

/// A place that every shard of a stream has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Moment {
    Start(Start),
    Ago(Duration),
}

impl Moment {
    /// Kinesis refuses a time that is yet to come.
    pub fn resolve(self, now: SystemTime) -> Result<Start> {
        match self {
            Self::Start(Start::At(time)) if time > now => Err(Error::Invalid(format!(
                "{} is yet to come; give an earlier time, or latest",
                format_time(time)
            ))),
            Self::Start(start) => Ok(start),
            Self::Ago(span) => {
                let time = now.checked_sub(span).filter(|&it| it >= SystemTime::UNIX_EPOCH);
                Ok(time.map_or(Start::Oldest, Start::At))
            }
        }
    }
}

impl FromStr for Moment {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        if let Ok(start) = text.parse() {
            return Ok(Self::Start(start));
        } else if let Ok(Cursor::At(time)) = text.parse() {
            return Ok(Self::Start(Start::At(time)));
        }
        let span = text.trim().to_lowercase().replace(' ', "");
        if span == "now" {
            return Ok(Self::Start(Start::Latest));
        }
        let span = span.trim_start_matches('-').trim_end_matches("ago");
        let has_unit = span.ends_with(char::is_alphabetic);
        let span = humantime::parse_duration(span).ok().filter(|_| has_unit);
        span.map(Self::Ago).ok_or_else(|| refusal(text, MOMENTS))
    }
}

/// Reads a [`Moment`], or a checkpoint.
pub(crate) fn rewind_target(text: &str, now: SystemTime) -> Result<Cursor> {
    match (text.parse::<Moment>(), text.parse::<Cursor>()) {
        (Ok(moment), _) => Ok(match moment.resolve(now)? {
            Start::Oldest => Cursor::Oldest,
            Start::Latest => Cursor::Latest,
            Start::At(time) => Cursor::At(time),
        }),
        (_, Ok(cursor)) if unix_time(text).is_none() => Ok(cursor),
        _ => Err(refusal(text, &format!("a record's checkpoint, {MOMENTS}"))),
    }
}

fn unix_time(text: &str) -> Option<SystemTime> {
    let whole = text.trim().split('.').next().filter(|it| UNIX_TIME_DIGITS.contains(&it.len()))?;
    let nanos_per_unit = match whole.len() {
        ..=11 => 1_000_000_000,
        12..=14 => 1_000_000,
        15..=17 => 1_000,
        _ => 1,
    };
    let nanos = whole.parse::<u64>().ok()?.saturating_mul(nanos_per_unit);
    Some(SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos))
}

fn refusal(text: &str, forms: &str) -> Error {
    let shown: String = text.trim().chars().take(160).collect();
    Error::Invalid(match unix_time(text) {
        Some(time) => format!("{shown} looks like a Unix time; write it as {}", format_time(time)),
        None => format!("{shown:?} is not a place in a stream; give {forms}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(text: &str) -> String {
        let now = SystemTime::UNIX_EPOCH + Duration::from_hours(24);
        rewind_target(text, now).map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    #[test]
    fn a_target_is_read_as_people_type_it() {
        let (earlier, sequence) = ("AT_TIMESTAMP:1970-01-01T23:50:00Z", "4".repeat(56));
        for typed in
            ["10m", " 10M\r\n", "10 minutes ago", "-600s", "1970-01-02 00:50:00 +01:00", earlier]
        {
            assert_eq!(target(typed), earlier, "{typed}");
        }
        for (typed, meant) in [
            ("Oldest", "TRIM_HORIZON"),
            ("99years", "TRIM_HORIZON"),
            ("latest", "LATEST"),
            (&sequence, &sequence),
        ] {
            assert_eq!(target(typed), meant);
        }
    }

    #[test]
    fn what_would_break_a_shard_is_refused_with_its_cause() {
        for unix in ["1769850000", "1769850000.5", "1769850000000", "1769850000000000000"] {
            assert!(
                target(unix).ends_with("a Unix time; write it as 2026-01-31T09:00:00Z"),
                "{unix}"
            );
        }
        for text in ["", "page 7", "1970-01-01T09:00:00", "1970-01-01", "AT_TIMESTAMP"] {
            assert!(target(text).contains("a time with its zone"), "{text}");
        }
        assert!(target("1970-01-03T00:00:00Z").contains("yet to come"));
    }
}
