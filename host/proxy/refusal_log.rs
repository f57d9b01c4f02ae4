//! Warnings about refusals, few enough that an outage does not flood the log.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::refusal::{Reason, Refusal};
use crate::runtime::lock;

const INTERVAL: Duration = Duration::from_secs(10);

/// When each reason was last logged.
#[derive(Default)]
pub(super) struct RefusalLog(Mutex<HashMap<Reason, Instant>>);

impl RefusalLog {
    pub fn note(&self, Refusal(reason, detail): &Refusal) {
        if reason.is_fault() && self.is_due(*reason, Instant::now()) {
            tracing::warn!(reason = reason.as_str(), detail, "requests are being refused");
        }
    }

    fn is_due(&self, reason: Reason, now: Instant) -> bool {
        let mut logged = lock(&self.0);
        let is_due = logged.get(&reason).is_none_or(|&at| now >= at + INTERVAL);
        if is_due {
            logged.insert(reason, now);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reason_is_logged_once_in_an_interval() {
        let (log, start) = (RefusalLog::default(), Instant::now());
        let is_due = |reason, seconds| log.is_due(reason, start + Duration::from_secs(seconds));
        assert_eq!([0, 9, 10].map(|at| is_due(Reason::WaitRanOut, at)), [true, false, true]);
        assert!(is_due(Reason::WorkerFailed, 10));
    }
}
