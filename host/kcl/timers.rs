//! The settings that a KCL fleet must agree on, and the intervals that follow from them.

use std::time::Duration;

use humantime::format_duration;

use crate::member::{DEFAULT_LEASE_DURATION, Timing};
use crate::runtime::drift;
use crate::{Error, Result};

const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// The table stores none of these, so give the values that the Java workers have.
/// The defaults are KCL's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Timers {
    pub(crate) lease_duration: Duration,
    pub(crate) epsilon: Duration,
    pub(crate) report_interval: Duration,
    pub(crate) handoff_timeout: Duration,
    pub(crate) stop_margin: Option<Duration>,
    pub(crate) scan_interval: Option<Duration>,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            lease_duration: DEFAULT_LEASE_DURATION,
            epsilon: Duration::from_millis(25),
            report_interval: Duration::from_secs(30),
            handoff_timeout: Duration::from_secs(30),
            stop_margin: None,
            scan_interval: None,
        }
    }
}

/// [`Timers`] that have been checked.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Intervals {
    pub timing: Timing,
    pub renew: Duration,
    pub take: Duration,
    pub discover: Duration,
    pub report: Duration,
    pub handoff: Duration,
    pub scan: Duration,
}

impl Timers {
    /// KCL's `failoverTimeMillis`: how long a counter stands still before its lease has expired.
    /// 10 s by default.
    pub fn lease_duration(self, lease_duration: Duration) -> Self {
        Self { lease_duration, ..self }
    }

    /// The slack in the intervals of the renewer, the taker and the discoverer. 25 ms by default.
    pub fn epsilon(self, epsilon: Duration) -> Self {
        Self { epsilon, ..self }
    }

    /// KCL's `workerMetricsReporterFreqInMillis`. 30 s by default.
    pub fn report_interval(self, report_interval: Duration) -> Self {
        Self { report_interval, ..self }
    }

    /// KCL's `gracefulLeaseHandoffTimeoutMillis`: how long a handler has to stop. 30 s by default.
    pub fn handoff_timeout(self, handoff_timeout: Duration) -> Self {
        Self { handoff_timeout, ..self }
    }

    /// How long a handler has to stop once its lease has lapsed. A tenth of the lease duration by
    /// default.
    pub fn stop_margin(self, margin: Duration) -> Self {
        Self { stop_margin: Some(margin), ..self }
    }

    /// How often a watcher or a leader scans the table. A fifth of the lease duration by default.
    pub fn scan_interval(self, interval: Duration) -> Self {
        Self { scan_interval: Some(interval), ..self }
    }

    pub(crate) fn check(self) -> Result<Intervals> {
        let timing = Timing::new(self.lease_duration, self.stop_margin)?;
        let (lease, scan) = (timing.lease, self.scan_interval.unwrap_or(timing.lease / 5));
        let millis = Duration::from_millis;
        for (name, value, allowed) in [
            ("epsilon", self.epsilon, Duration::ZERO..=lease / 6),
            ("report interval", self.report_interval, millis(1000)..=LONGEST),
            ("handoff timeout", self.handoff_timeout, millis(1)..=LONGEST),
            ("scan interval", scan, millis(20)..=LONGEST),
        ] {
            if !allowed.contains(&value) {
                let [value, least, most] =
                    [value, *allowed.start(), *allowed.end()].map(format_duration);
                return Err(Error::Invalid(format!(
                    "the {name} of {value} is out of range; choose between {least} and {most}"
                )));
            }
        }
        Ok(Intervals {
            timing,
            renew: millis(crate::runtime::millis(lease) / 3) - self.epsilon,
            take: (lease + self.epsilon) * 2,
            discover: lease - self.epsilon,
            report: self.report_interval,
            handoff: self.handoff_timeout,
            scan,
        })
    }
}

impl Intervals {
    pub fn lease(self) -> Duration {
        self.timing.lease
    }

    /// How long a worker has to discover a lease that it was given, and to renew it.
    pub fn pickup(self) -> Duration {
        self.lease() * 2
    }

    /// The handoff timeout by the holder's clock, less an allowance for drift.
    pub fn safe_handoff(self) -> Duration {
        self.handoff - drift(self.handoff)
    }

    /// A holder ends its own handoff at the timeout, so one that lasts longer than this is stuck.
    pub fn stuck_handoff(self) -> Duration {
        self.handoff + self.lease()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_intervals_are_kcls() {
        let it = Timers::default().check().unwrap();
        assert_eq!([it.renew, it.take, it.discover].map(|it| it.as_millis()), [3308, 20050, 9975]);
    }

    #[test]
    fn an_epsilon_that_would_swallow_the_renewals_is_refused() {
        let timers = Timers { epsilon: Duration::from_secs(4), ..Timers::default() };
        assert!(timers.check().unwrap_err().to_string().starts_with("the epsilon of 4s"));
    }
}
