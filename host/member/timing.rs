//! The lease duration, and the intervals that follow from it.

use std::ops::RangeInclusive;
use std::time::Duration;

use humantime::format_duration;

use crate::{Error, Result};

pub(crate) const DEFAULT_LEASE_DURATION: Duration = Duration::from_secs(10);
pub(crate) const LEASE_DURATIONS: RangeInclusive<Duration> =
    Duration::from_millis(200)..=Duration::from_secs(3600);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// How long others must see no beat from a member before they may declare it dead.
    pub lease: Duration,
    /// How long a handler has to stop once its lease is lost.
    pub stop_margin: Duration,
}

impl Timing {
    pub fn new(lease: Duration, stop_margin: Option<Duration>) -> Result<Self> {
        if !LEASE_DURATIONS.contains(&lease) {
            return Err(Error::Invalid(format!(
                "a lease duration of {} is out of range; choose between {} and {}",
                format_duration(lease),
                format_duration(*LEASE_DURATIONS.start()),
                format_duration(*LEASE_DURATIONS.end()),
            )));
        }
        // Rows state the duration in milliseconds, and others must never wait less than we count on.
        let lease = Duration::from_millis(crate::runtime::millis(lease));
        let stop_margin = stop_margin.unwrap_or(lease / 10);
        if !(lease / 100..=lease / 2).contains(&stop_margin) {
            return Err(Error::Invalid(format!(
                "a stopping margin of {} does not fit a lease duration of {}; choose a margin \
                 between {} and {}, or another duration",
                format_duration(stop_margin),
                format_duration(lease),
                format_duration(lease / 100),
                format_duration(lease / 2),
            )));
        }
        Ok(Self { lease, stop_margin })
    }

    pub fn beat(self) -> Duration {
        self.lease / 10
    }

    /// How often to look for something that is about to happen.
    pub fn fast_poll(self) -> Duration {
        self.beat() / 10
    }

    /// How soon to repeat a call that got no answer.
    pub fn retry(self) -> Duration {
        self.beat() / 4
    }

    /// Three beats can go unanswered in one term, and the fourth still saves it.
    pub fn call_timeout(self) -> Duration {
        self.lease / 4
    }

    /// How long leases are held after the sending of a beat that was applied.
    ///
    /// Two clocks that are each within 1% of true differ by just over 2%, so 2.5% is left for drift.
    pub fn term(self) -> Duration {
        self.lease - self.lease / 40 - self.stop_margin
    }
}
