use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::names::{MemberId, WorkerName};
use crate::runtime::millis;

const MAX_ERROR_CHARS: usize = 300;
/// A run that lasts this long counts as progress, whatever the runs before it did.
const LONGEST_PROBATION: Duration = Duration::from_secs(3600);

/// A lease's failures since it last made progress. The record stays with the lease when it moves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub count: u32,
    /// The latest.
    pub error: String,
    /// Where it has failed, each name once, and the latest last.
    pub workers: Vec<WorkerName>,
    /// The member on which it last failed.
    pub member: MemberId,
    /// The longest that one of these runs lasted without progress.
    pub longest_run_ms: u64,
}

/// One run that failed.
pub(crate) struct FailedRun<'a> {
    pub error: &'a str,
    pub worker: &'a WorkerName,
    pub member: MemberId,
    /// From its start, or from its last progress.
    pub lasted: Duration,
}

impl Failure {
    pub const MAX_WORKERS: usize = 16;

    /// `earlier` is the record that the run began with, unless the run made progress.
    pub fn after(earlier: Option<&Self>, run: FailedRun<'_>) -> Self {
        let earlier = earlier.filter(|_| run.lasted < LONGEST_PROBATION);
        let mut workers = earlier.map(|it| it.workers.clone()).unwrap_or_default();
        workers.retain(|name| name != run.worker);
        workers.push(run.worker.clone());
        workers.drain(..workers.len().saturating_sub(Self::MAX_WORKERS));
        Self {
            count: earlier.map_or(0, |it| it.count).saturating_add(1),
            error: run.error.chars().take(MAX_ERROR_CHARS).collect(),
            workers,
            member: run.member,
            longest_run_ms: earlier.map_or(0, |it| it.longest_run_ms).max(millis(run.lasted)),
        }
    }

    /// How long a run that shows no other progress must last to count as a recovery.
    pub fn probation(&self, lease_duration: Duration) -> Duration {
        let twice = Duration::from_millis(self.longest_run_ms.saturating_mul(2));
        (twice + lease_duration).min(LONGEST_PROBATION)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after(earlier: Option<&Failure>, worker: &str, seconds: u32) -> Failure {
        let (worker, lasted) = (&WorkerName::new(worker).unwrap(), SECOND * seconds);
        Failure::after(earlier, FailedRun { error: "no", worker, member: MemberId(1), lasted })
    }

    #[test]
    fn the_record_keeps_the_longest_run_and_the_latest_workers() {
        let mut failure = after(None, "first", 50);
        for number in (0..20).chain([10]) {
            failure = after(Some(&failure), &number.to_string(), 1);
        }
        assert_eq!((failure.count, failure.probation(SECOND * 10)), (22, SECOND * 110));
        assert_eq!(failure.workers.join(" "), "4 5 6 7 8 9 11 12 13 14 15 16 17 18 19 10");
    }

    #[test]
    fn a_run_of_an_hour_starts_the_record_afresh() {
        let failure = after(Some(&after(None, "a", 1)), "b", 86_400);
        assert_eq!((failure.count, failure.workers.len()), (1, 1));
        assert_eq!(failure.probation(SECOND), SECOND * 3600);
    }
}
