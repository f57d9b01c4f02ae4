//! The record of a lease's failed runs, which is stored in its row.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::names::{MemberId, WorkerName};
use crate::runtime::millis;

const MAX_ERROR_CHARS: usize = 300;
/// A run that lasts this long counts as progress, whatever the runs before it did.
const LONGEST_PROBATION: Duration = Duration::from_secs(3600);
/// In lease durations. A first failure after a long run is more often an accident than a slow failure.
const LONGEST_FIRST_RUN: u32 = 3;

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
    /// How long a run may take to fail: the longest without progress since one failed quickly.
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

/// As much of an error as a row keeps.
pub(crate) fn shortened_error(error: &str) -> String {
    error.chars().take(MAX_ERROR_CHARS).collect()
}

impl Failure {
    pub const MAX_WORKERS: usize = 16;

    /// `earlier` is the record that the run began with, unless the run made progress.
    pub fn after(earlier: Option<&Self>, run: FailedRun<'_>, lease_duration: Duration) -> Self {
        let longest_run_ms = match earlier {
            _ if run.lasted < lease_duration => millis(run.lasted),
            None => millis(run.lasted.min(lease_duration * LONGEST_FIRST_RUN)),
            Some(earlier) => earlier.longest_run_ms.max(millis(run.lasted)),
        };
        // A run that outlasted its probation had recovered.
        let earlier = earlier.filter(|it| run.lasted < it.probation(lease_duration));
        let mut workers = earlier.map(|it| it.workers.clone()).unwrap_or_default();
        workers.retain(|name| name != run.worker);
        workers.push(run.worker.clone());
        workers.drain(..workers.len().saturating_sub(Self::MAX_WORKERS));
        Self {
            count: earlier.map_or(0, |it| it.count).saturating_add(1),
            error: shortened_error(run.error),
            workers,
            member: run.member,
            longest_run_ms,
        }
    }

    /// The latest failure alone, for a run that turns out to have made progress before it.
    pub fn as_first(&self, lease_duration: Duration) -> Self {
        Self {
            count: 1,
            workers: Vec::from_iter(self.workers.last().cloned()),
            longest_run_ms: self.longest_run_ms.min(millis(lease_duration * LONGEST_FIRST_RUN)),
            ..self.clone()
        }
    }

    /// How long a run that shows no other progress must last to count as a recovery.
    pub fn probation(&self, lease_duration: Duration) -> Duration {
        let twice = Duration::from_millis(self.longest_run_ms.saturating_mul(2));
        (twice + lease_duration).min(LONGEST_PROBATION)
    }
}
