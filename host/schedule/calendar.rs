//! When the periods of a schedule begin. Times are in milliseconds since the Unix epoch.

use std::fmt;
use std::time::Duration;

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::{Error, Result};

#[derive(Clone)]
pub(super) enum Calendar {
    /// In milliseconds, and above zero.
    Every(u64),
    Cron(Box<Cron>, TimeZone),
}

impl Calendar {
    pub fn cron(expression: &str, time_zone: &str) -> Result<Self> {
        let zone = TimeZone::get(time_zone.trim()).map_err(|_| {
            Error::Invalid(format!(
                "{time_zone:?} is not a time zone; give an IANA name, such as Europe/Berlin or UTC"
            ))
        })?;
        let invalid = |fault: &dyn fmt::Display| {
            Error::Invalid(format!(
                "the cron expression {expression:?} is not valid: {}; write minute, hour, day, month \
                 and weekday, such as \"30 2 * * MON-FRI\"",
                fault.to_string().trim_end_matches('.')
            ))
        };
        let parser =
            CronParser::builder().year(Year::Disallowed).fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(expression).map_err(|fault| invalid(&fault))?;
        let calendar = Self::Cron(Box::new(cron), zone);
        calendar.first_after(0, 0).ok_or_else(|| invalid(&"it names no day that exists"))?;
        Ok(calendar)
    }

    /// An interval counts in both directions from `anchor`. A cron expression needs none.
    pub fn first_after(&self, time: u64, anchor: u64) -> Option<u64> {
        match self {
            Self::Every(interval) => {
                let elapsed =
                    (i128::from(time) - i128::from(anchor)).rem_euclid((*interval).into());
                time.checked_add(interval - u64::try_from(elapsed).ok()?)
            }
            Self::Cron(cron, zone) => {
                let second = Timestamp::from_second((time / 1000).try_into().ok()?).ok()?;
                let next = cron
                    .find_next_occurrence(&second.to_zoned_datetime(zone.clone()), false)
                    .ok()?;
                next.timestamp().as_millisecond().try_into().ok().filter(|&next| next > time)
            }
        }
    }

    /// The last period from `first` up to `time`. It bisects the forward search, so the two agree
    /// also where clocks change.
    pub fn last_from(&self, first: u64, time: u64, anchor: u64) -> u64 {
        let after = |from| self.first_after(from, anchor).filter(|&next| next <= time);
        // `found` is a period, and none begins after `limit`.
        let (mut found, mut limit) = (first, time);
        while let Some(next) = after(found) {
            let middle = next.midpoint(limit);
            match after(middle) {
                Some(later) => found = later,
                None => (found, limit) = (next, middle),
            }
        }
        found
    }

    /// As RFC 3339, in the schedule's time zone.
    pub fn format(&self, time: u64) -> String {
        let time = time.try_into().ok().and_then(|it| Timestamp::from_millisecond(it).ok());
        let time = time.unwrap_or(Timestamp::MAX);
        match self {
            Self::Cron(_, zone) if zone.iana_name() != Some("UTC") => {
                time.display_with_offset(zone.to_offset(time)).to_string()
            }
            _ => time.to_string(),
        }
    }
}

impl fmt::Display for Calendar {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Every(interval) => {
                write!(
                    out,
                    "every {}",
                    humantime::format_duration(Duration::from_millis(*interval))
                )
            }
            Self::Cron(cron, zone) => {
                write!(out, "{} in {}", cron.as_str(), zone.iana_name().unwrap_or("UTC"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;

    fn at(time: &str) -> u64 {
        time.parse::<Timestamp>().unwrap().as_millisecond() as u64
    }

    fn in_berlin(expression: &str, from: &str, count: usize) -> Vec<String> {
        let calendar = Calendar::cron(expression, "Europe/Berlin").unwrap();
        let periods = successors(Some(at(from)), |&last| calendar.first_after(last, 0));
        periods.skip(1).take(count).map(|period| calendar.format(period)[8..].into()).collect()
    }

    #[test]
    fn a_time_that_summer_skips_runs_as_the_clocks_change() {
        let from = "2027-03-27T12:00:00Z";
        assert_eq!(in_berlin("30 2 * * *", from, 2), ["28T03:00:00+02:00", "29T02:30:00+02:00"]);
        assert_eq!(in_berlin("30 2,14 * * *", from, 2)[1], "28T03:00:00+02:00");
        let hourly = in_berlin("30 * * * *", "2027-03-28T00:00:00Z", 2);
        assert_eq!(hourly, ["28T01:30:00+01:00", "28T03:30:00+02:00"]);
    }

    #[test]
    fn a_time_that_autumn_repeats_runs_once_and_an_hourly_job_in_both_hours() {
        let from = "2027-10-31T00:00:00Z";
        assert_eq!(in_berlin("30 2 * * *", from, 2), ["31T02:30:00+02:00", "01T02:30:00+01:00"]);
        assert_eq!(in_berlin("30 2 * * *", "2027-10-31T01:10:00Z", 1), ["01T02:30:00+01:00"]);
        assert_eq!(in_berlin("30 * * * *", from, 2), ["31T02:30:00+02:00", "31T02:30:00+01:00"]);
    }

    #[test]
    fn the_last_period_is_the_one_that_counting_forward_reaches() {
        let mut rng = fastrand::Rng::with_seed(1);
        let crons = ["30 2 * * *", "*/20 * * * *", "15 1-3 * * *"];
        let crons = crons.map(|it| Calendar::cron(it, "Europe/Berlin").unwrap());
        for calendar in crons.into_iter().chain([Calendar::Every(1_234_567)]) {
            for from in ["2027-03-26T00:00:00Z", "2027-10-29T00:00:00Z"].map(at) {
                let next = |&last: &u64| calendar.first_after(last, from);
                let periods = Vec::from_iter(successors(next(&from), next).take(300));
                for _ in 0..100 {
                    let time = periods[0] + rng.u64(..4 * 86_400_000);
                    let expected = periods[periods.partition_point(|&it| it <= time) - 1];
                    assert_eq!(calendar.last_from(periods[0], time, from), expected, "{calendar}");
                }
            }
        }
    }

    #[test]
    fn what_is_no_schedule_is_refused_with_its_cause() {
        for (expression, zone, cause) in [
            ("0 3 * *", "UTC", "is not valid"),
            ("0 25 * * *", "UTC", "is not valid"),
            ("0 3 31 2 *", "UTC", "no day that exists"),
            ("0 3 * * *", "Berlin", "give an IANA name"),
        ] {
            let error = Calendar::cron(expression, zone).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
