//! Showing a lease's schedule, and asking for a run outside it.

use serde::Serialize;

use super::Admin;
use crate::history::EventKind;
use crate::lease::{FinishedRun, LeaseRow, STALL_AFTER};
use crate::runtime::millis;
use crate::store::Change;
use crate::{Error, Result};

/// How a lease's schedule stands. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Such as `every 1h`, or `30 2 * * * in Europe/Berlin`.
    pub description: String,
    /// The run in progress.
    pub running: Option<CurrentRun>,
    /// The latest run that succeeded or failed.
    pub last_run: Option<FinishedRun>,
    /// The first of the periods that were last passed over, in an outage or behind a long run.
    pub missed_from_ms: Option<u64>,
    /// When the next run is due.
    pub next_at_ms: Option<u64>,
    /// Whether that is over three lease durations ago, though the lease is not paused or finished.
    pub overdue: bool,
    /// Whether an operator has asked for a run that has yet to start.
    pub requested: bool,
}

/// A scheduled run in progress. Times are in milliseconds since the Unix epoch.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct CurrentRun {
    /// The period that it runs for.
    pub period_ms: u64,
    /// When it started.
    pub started_at_ms: u64,
    /// From 1, for each period.
    pub attempt: u32,
}

impl ScheduleInfo {
    pub(super) fn of(row: &LeaseRow, is_held: bool, now_ms: u64) -> Option<Self> {
        let progress = row.schedule.as_deref()?;
        let running = progress.attempt.filter(|it| is_held && it.token == row.token);
        let late_ms = progress.next_at_ms.map_or(0, |at| now_ms.saturating_sub(at));
        Some(Self {
            description: progress.schedule.clone(),
            running: running.map(|it| CurrentRun {
                period_ms: it.period_ms,
                started_at_ms: it.started_at_ms,
                attempt: it.number,
            }),
            last_run: progress.last_run.clone(),
            next_at_ms: progress.next_at_ms,
            missed_from_ms: progress.missed_from_ms,
            overdue: row.is_runnable() && late_ms > millis(row.holder_duration() * STALL_AFTER),
            requested: row.run_request_ms > progress.served_request_ms,
        })
    }
}

impl Admin {
    /// Asks for a scheduled lease to run once more, as soon as no run of it is in progress. That
    /// uses up no period. If a run is due by then anyway, it serves for both.
    pub async fn run_now(&self, key: &str) -> Result<()> {
        self.refuse_beside_old_workers("would ignore a request for a run").await?;
        let asked_ms = self.client().env.wall_ms();
        let has_schedule = self.lease(key).await?.schedule.is_some();
        let earlier = self.read_row(&key.parse()?).await?.and_then(|row| row.run_request_ms);
        // It is fixed here, so that a write which landed unanswered is not made again.
        let request_ms = earlier.map_or(asked_ms, |it| asked_ms.max(it.saturating_add(1)));
        self.edit_one(EventKind::RunRequested, key, |row, item| {
            let obstacle = if !has_schedule {
                "no worker runs it on a schedule"
            } else if row.paused {
                "it is paused; resume it first"
            } else if row.finished {
                "it is finished"
            } else {
                let write =
                    row.announced_write(Change::default().set("run_request_ms", request_ms));
                return Ok((row.run_request_ms < Some(request_ms)).then_some((write, item)));
            };
            Err(Error::Conflict(format!("the lease {key:?} cannot run now: {obstacle}")))
        })
        .await
    }
}
