//! Deciding which run of a lease is next, and what each start and end makes of its progress.
//!
//! A period is started only while the progress shows that it never was, and its start is stored
//! before its work begins. So no clock, however wrong, makes a period that has succeeded run again.

use std::cmp::Reverse;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::Schedule;
use super::calendar::Calendar;
use crate::lease::{Attempt, FinishedRun, ScheduleProgress, backoff, shortened_error};
use crate::member::Timing;
use crate::names::{Key, Token};
use crate::runtime::millis;

/// Clocks that differ by more than this are not both right.
const CLOCK_TOLERANCE_MS: u64 = 60_000;
/// The longest of the skipped spans are kept.
const MAX_SKIPPED: usize = 3;

/// A schedule, for one key. Times are in milliseconds since the Unix epoch.
pub(super) struct Plan<'a> {
    schedule: &'a Schedule,
    /// How long after a period begins its run is due.
    delay_ms: u64,
    /// For the wait before a retry.
    timing: Timing,
}

impl<'a> Plan<'a> {
    pub fn new(schedule: &'a Schedule, key: &Key, timing: Timing) -> Self {
        let spread_ms = match schedule.calendar {
            Calendar::Every(interval) => millis(schedule.spread).min(interval),
            Calendar::Cron(..) => millis(schedule.spread),
        };
        let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(key.as_bytes()).into();
        let share = u128::from(u32::from_be_bytes([a, b, c, d]));
        Self { schedule, timing, delay_ms: ((u128::from(spread_ms) * share) >> u32::BITS) as u64 }
    }

    /// The progress with which a holding begins.
    pub fn resume(&self, stored: Option<ScheduleProgress>, now: u64) -> ScheduleProgress {
        let (calendar, schedule) = (&self.schedule.calendar, self.schedule.calendar.to_string());
        let start_ms = match calendar {
            Calendar::Every(interval) => now.saturating_sub(*interval),
            Calendar::Cron(..) => self.delayed(now),
        };
        let mut progress = stored.unwrap_or_else(|| ScheduleProgress {
            schedule: schedule.clone(),
            through_ms: start_ms,
            skipped: vec![(0, start_ms)],
            served_request_ms: None,
            attempt: None,
            last_run: None,
            missed_from_ms: None,
            next_at_ms: None,
        });
        // The past periods of a new expression were not missed.
        let is_new_cron = progress.schedule != schedule && matches!(calendar, Calendar::Cron(..));
        if is_new_cron && progress.next_at_ms > Some(now) {
            skip_to(&mut progress, start_ms);
        }
        self.with_next(ScheduleProgress { schedule, ..progress }, now)
    }

    /// The progress once the run that is due has started. `None` if none is due.
    pub fn start(
        &self,
        progress: &ScheduleProgress,
        request_ms: Option<u64>,
        token: Token,
        now: u64,
    ) -> Option<(Attempt, ScheduleProgress)> {
        let mut progress = progress.clone();
        let (started_at_ms, token) = (now, Some(token));
        let first = |period_ms, is_extra| Attempt {
            period_ms,
            is_extra,
            number: 1,
            failures: 0,
            started_at_ms,
            token,
        };
        let (due, is_requested) =
            (self.due_period(&progress, now), request_ms > progress.served_request_ms);
        let gives_way =
            |it: &Attempt| it.token.is_none() && due.is_some() && !self.schedule.catches_up;
        let attempt = match (progress.attempt.filter(|it| !gives_way(it)), due) {
            (Some(_), _) if self.retry_at(&progress, now) > Some(now) && !is_requested => {
                return None;
            }
            (Some(last), _) => {
                Attempt { number: last.number.saturating_add(1), started_at_ms, token, ..last }
            }
            (None, Some(period)) => {
                self.claim(&mut progress, period);
                first(period, false)
            }
            (None, None) => first(request_ms.filter(|_| is_requested)?, true),
        };
        progress.served_request_ms = progress.served_request_ms.max(request_ms);
        progress.attempt = Some(attempt);
        Some((attempt, self.with_next(progress, now)))
    }

    /// The progress once its attempt has succeeded, or has failed with this error.
    pub fn end(
        &self,
        progress: &ScheduleProgress,
        attempt: Attempt,
        error: Option<&str>,
        (lasted, now): (Duration, u64),
    ) -> ScheduleProgress {
        let Attempt { period_ms, started_at_ms, is_extra, failures, .. } = attempt;
        let may_retry = !is_extra && self.schedule.max_retries.is_none_or(|max| failures < max);
        let failed = Attempt { failures: failures.saturating_add(1), token: None, ..attempt };
        let progress = ScheduleProgress {
            attempt: (error.is_some() && may_retry).then_some(failed),
            last_run: Some(FinishedRun {
                period_ms,
                started_at_ms,
                duration_ms: millis(lasted),
                succeeded: error.is_none(),
                error: error.map(shortened_error),
            }),
            ..progress.clone()
        };
        self.with_next(progress, now)
    }

    /// Whether the periods around `now` were started by a clock far ahead of this one.
    pub fn is_behind(&self, progress: &ScheduleProgress, now: u64) -> bool {
        is_far_ahead(progress, now) && self.skipped_span(progress, now).is_none()
    }

    fn delayed(&self, now: u64) -> u64 {
        now.saturating_sub(self.delay_ms)
    }

    fn with_next(&self, progress: ScheduleProgress, now: u64) -> ScheduleProgress {
        ScheduleProgress { next_at_ms: self.next_at(&progress, now), ..progress }
    }

    /// When the next run is, or was, due: a retry, or the first period that was never started.
    pub fn next_at(&self, progress: &ScheduleProgress, now: u64) -> Option<u64> {
        let period = self.due_period(progress, now).or_else(|| self.first_open(progress, now));
        let period_at = period.map(|period| period.saturating_add(self.delay_ms));
        match self.retry_at(progress, now) {
            Some(retry_at) if self.schedule.catches_up => Some(retry_at),
            retry_at => retry_at.into_iter().chain(period_at).min(),
        }
    }

    /// `None` unless the attempt has failed. One that seems to have failed in the future does not wait.
    fn retry_at(&self, progress: &ScheduleProgress, now: u64) -> Option<u64> {
        let failures = progress.attempt.filter(|it| it.token.is_none())?.failures;
        let failed_at = progress.last_run.as_ref()?.ended_at_ms();
        let wait = millis(backoff(self.timing, failures.saturating_sub(1)));
        let retry_at = failed_at.saturating_add(wait);
        Some(if failed_at > now.saturating_add(wait) { now } else { retry_at })
    }

    fn due_period(&self, progress: &ScheduleProgress, now: u64) -> Option<u64> {
        let first = self.first_open(progress, now).filter(|&it| it <= self.delayed(now))?;
        if self.schedule.catches_up && first > progress.through_ms {
            return Some(first);
        }
        Some(self.schedule.calendar.last_from(first, self.delayed(now), progress.through_ms))
    }

    fn first_open(&self, progress: &ScheduleProgress, now: u64) -> Option<u64> {
        let after = |time| self.schedule.calendar.first_after(time, progress.through_ms);
        let skipped = self.skipped_span(progress, now);
        let in_span = skipped.and_then(|(from, to)| after(from).filter(|&period| period < to));
        in_span.or_else(|| after(progress.through_ms))
    }

    /// A worker whose clock is far ahead skips the periods up to its own time. The others still
    /// run those as they come.
    fn skipped_span(&self, progress: &ScheduleProgress, now: u64) -> Option<(u64, u64)> {
        let mut spans = progress.skipped.iter().filter(|_| is_far_ahead(progress, now));
        spans.find(|(from, to)| (*from..*to).contains(&self.delayed(now))).copied()
    }

    fn claim(&self, progress: &mut ScheduleProgress, period: u64) {
        let next = self.schedule.calendar.first_after(progress.through_ms, progress.through_ms);
        if next == Some(period) {
            progress.through_ms = period;
        } else if period > progress.through_ms {
            progress.missed_from_ms = next;
            skip_to(progress, period);
        } else {
            let spans = progress.skipped.iter_mut();
            spans
                .filter(|(from, to)| (*from..*to).contains(&period))
                .for_each(|span| span.0 = period);
        }
    }
}

fn is_far_ahead(progress: &ScheduleProgress, now: u64) -> bool {
    progress.through_ms > now.saturating_add(CLOCK_TOLERANCE_MS)
}

fn skip_to(progress: &mut ScheduleProgress, time: u64) {
    if time.saturating_sub(progress.through_ms) > CLOCK_TOLERANCE_MS {
        progress.skipped.push((progress.through_ms, time));
        progress.skipped.sort_by_key(|(from, to)| Reverse(to.saturating_sub(*from)));
        progress.skipped.truncate(MAX_SKIPPED);
    }
    progress.through_ms = progress.through_ms.max(time);
}

#[cfg(test)]
mod tests;
