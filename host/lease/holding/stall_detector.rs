//! Detecting a stalled handler.

use std::time::Duration;

use super::lag::{Lag, TimeBehind};
use crate::runtime::Instant;

/// The time behind is judged by an estimate of the stream's clock, which moves by up to this much.
const CLOCK_ERROR: Duration = Duration::from_secs(1);

/// Tells a handler that is stuck from one that has nothing to do.
#[derive(Default)]
pub(crate) struct StallDetector {
    backlog: u64,
    has_reported: bool,
    /// Boxed, since only shards have it.
    pub(super) time_behind: Option<Box<TimeBehind>>,
    /// Since when work has waited and none has been done.
    waiting_since: Option<Instant>,
    /// When some work was last done that will not be repeated. Load and a smaller backlog do not
    /// count, since a handler that always fails at one record shows those in every run.
    pub last_success: Option<Instant>,
}

impl StallDetector {
    /// A backlog that shrinks is progress too.
    pub fn report_backlog(&mut self, backlog: u64, now: Instant) {
        self.has_reported = true;
        let shrank = backlog < std::mem::replace(&mut self.backlog, backlog);
        if shrank || self.waiting_since.is_none() {
            self.advance(now);
        }
    }

    /// A reader that comes closer to the present makes progress, also if it finds no records.
    pub(super) fn report_time_behind(&mut self, latest: TimeBehind) {
        let earlier = self.time_behind.replace(Box::new(latest));
        if earlier.is_some_and(|it| latest.behind + CLOCK_ERROR < it.behind) {
            self.advance(latest.measured_at);
        }
    }

    pub fn advance(&mut self, now: Instant) {
        self.waiting_since = (self.backlog > 0).then_some(now);
    }

    pub fn lag(&self, now: Instant) -> Option<Lag> {
        let plain = Lag { backlog: self.backlog, behind_ms: None, retention_ms: None };
        let lag = self.time_behind.as_ref().map_or(plain, |it| it.lag(self.backlog, now));
        self.has_reported.then_some(lag)
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    pub fn is_stalled(&self, now: Instant, patience: Duration) -> bool {
        self.waiting_since.is_some_and(|since| now.since(since) >= patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_waiting_work_that_does_not_shrink_is_a_stall() {
        let at = |seconds| Instant(Duration::from_secs(seconds));
        let stalled_after = |backlogs: &[(u64, u64)]| {
            let mut progress = StallDetector::default();
            backlogs.iter().for_each(|&(time, size)| progress.report_backlog(size, at(time)));
            progress.is_stalled(at(100), Duration::from_secs(30))
        };
        assert!(stalled_after(&[(0, 5), (90, 9)]));
        assert!(!stalled_after(&[]));
        assert!(!stalled_after(&[(0, 5), (1, 0)]));
        assert!(!stalled_after(&[(0, 5), (90, 4)]));
        assert!(!stalled_after(&[(0, 0), (90, 5)]));
    }

    #[test]
    fn a_time_behind_that_shrinks_by_more_than_the_clock_errs_is_progress() {
        let at = |seconds| Instant(Duration::from_secs(seconds));
        let stalled_after_gaining = |gain_ms: u64| {
            let mut progress = StallDetector::default();
            progress.report_backlog(1, at(0));
            for (time, behind_ms) in [(89, 60_000), (90, 60_000 - gain_ms)] {
                let (behind, retention) = (Duration::from_millis(behind_ms), Duration::MAX);
                let measured_at = at(time);
                progress.report_time_behind(TimeBehind { behind, retention, measured_at });
            }
            progress.is_stalled(at(100), Duration::from_secs(30))
        };
        assert!(stalled_after_gaining(900));
        assert!(!stalled_after_gaining(1_100));
    }
}
