//! What a holding knows of the runs of its schedule, if its handler has one.

use std::sync::Mutex;
use std::time::Duration;

use super::{Grant, Lease, LeaseUpdate};
use crate::Result;
use crate::lease::ScheduleProgress;
use crate::runtime::{Instant, lock};

#[derive(Default)]
pub(super) struct ScheduledRuns {
    state: Mutex<RunState>,
    /// Held for the length of a run. It is fair, so a handoff that waits comes before the next run.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct RunState {
    /// From the take, until the handler asks for it.
    stored: Option<Box<ScheduleProgress>>,
    is_scheduled: bool,
    last_start: Option<Instant>,
    /// When the first run that has yet to start is, or was, due.
    due_at: Option<Instant>,
}

impl Lease {
    /// Marks the handler as one that is idle between runs, and returns the progress at the take.
    pub(crate) fn begin_schedule(&self) -> Option<ScheduleProgress> {
        let mut state = lock(&self.0.runs.state);
        state.is_scheduled = true;
        state.stored.take().map(|progress| *progress)
    }

    pub(crate) fn is_scheduled(&self) -> bool {
        lock(&self.0.runs.state).is_scheduled
    }

    /// The errors are those of [`checkpoint`](Self::checkpoint).
    pub(crate) async fn store_schedule(&self, progress: &ScheduleProgress) -> Result<()> {
        self.ask(LeaseUpdate::Schedule(Box::new(progress.clone()))).await
    }

    /// No run starts or is in progress while the guard exists, other than the caller's own.
    pub(crate) async fn between_runs(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.0.runs.turn.lock().await
    }

    pub(crate) fn note_run_start(&self, at: Instant) {
        lock(&self.0.runs.state).last_start = Some(at);
    }

    pub(crate) fn last_run_start(&self) -> Option<Instant> {
        lock(&self.0.runs.state).last_start
    }

    pub(crate) fn note_run_due(&self, at: Option<Instant>) {
        lock(&self.0.runs.state).due_at = at;
    }

    pub(super) fn is_overdue(&self, now: Instant, patience: Duration) -> bool {
        lock(&self.0.runs.state).due_at.is_some_and(|at| now.since(at) >= patience)
    }
}

impl Grant {
    pub fn resume_schedule(&self, stored: Option<Box<ScheduleProgress>>) {
        lock(&self.lease().0.runs.state).stored = stored;
    }
}
