//! How far a lease's schedule has come, as its row stores it. Times are in milliseconds since the
//! Unix epoch, and a period is named by the time at which it begins.

use serde::{Deserialize, Serialize};

use crate::names::Token;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScheduleProgress {
    /// The schedule of the last holder that wrote this, as people read it.
    pub schedule: String,
    /// No period after this time has been started.
    pub through_ms: u64,
    /// Nor has any that lies strictly between one of these pairs of times.
    #[serde(default)]
    pub skipped: Vec<(u64, u64)>,
    /// A run has started since each of an operator's requests, up to this one.
    pub served_request_ms: Option<u64>,
    /// The latest attempt at a period that has neither succeeded nor been given up.
    pub attempt: Option<Attempt>,
    pub last_run: Option<FinishedRun>,
    /// The first of the periods that were last passed over.
    pub missed_from_ms: Option<u64>,
    /// When the next run is due.
    pub next_at_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub period_ms: u64,
    /// It belongs to no period of the schedule: an operator asked for it.
    pub is_extra: bool,
    /// From 1, for each period.
    pub number: u32,
    /// How many of those attempts failed. The others were cut short.
    pub failures: u32,
    pub started_at_ms: u64,
    /// The holding under which it runs, or was cut short. `None` once it has failed.
    pub token: Option<Token>,
}

/// A scheduled run that came to its end. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FinishedRun {
    /// The period that it ran for.
    pub period_ms: u64,
    /// When it started.
    pub started_at_ms: u64,
    /// How long it took.
    pub duration_ms: u64,
    /// Whether it did its work.
    pub succeeded: bool,
    /// If not, why not.
    pub error: Option<String>,
}

impl FinishedRun {
    pub(crate) fn ended_at_ms(&self) -> u64 {
        self.started_at_ms.saturating_add(self.duration_ms)
    }
}
