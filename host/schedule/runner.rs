//! The handler of a scheduled lease: wait, store the start, run, and store the end.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::plan::Plan;
use super::{Run, Schedule};
use crate::lease::{Attempt, ScheduleProgress, outcome_of};
use crate::names::Key;
use crate::runtime::{Env, Instant, lock};
use crate::{Error, HandlerResult, Lease, Result};

/// The time of day can be set, and the machine can sleep. Timers notice neither.
const MAX_SLEEP: Duration = Duration::from_secs(30);
const STORE_RETRY: Duration = Duration::from_millis(100);

/// What the scheduled leases of one worker share.
pub(crate) struct ScheduleRunner {
    schedule: Schedule,
    slots: Semaphore,
    /// The ends of runs that the store has yet to acknowledge. After an outage of the store a lease
    /// comes back to the same worker, which then need not repeat the run.
    unstored: Mutex<BTreeMap<Key, (Attempt, ScheduleProgress)>>,
}

struct ScheduledLease<'a> {
    runner: &'a ScheduleRunner,
    lease: &'a Lease,
    env: &'a Env,
    plan: Plan<'a>,
    progress: ScheduleProgress,
}

impl ScheduleRunner {
    pub fn new(schedule: Schedule) -> Self {
        let slots = Semaphore::new(schedule.max_runs.get() as usize);
        Self { schedule, slots, unstored: Mutex::default() }
    }

    /// `job` must end soon after its run has timed out. A run that fails ends the holding, so that
    /// the leader hears of it, and may try the lease on another worker.
    pub async fn hold<F>(&self, lease: &Lease, job: impl Fn(Run) -> F) -> HandlerResult
    where
        F: Future<Output = HandlerResult>,
    {
        // The steps are boxed, so that a lease that waits keeps no room for them.
        let mut scheduled = Box::pin(self.resume(lease)).await?;
        while !lease.is_stop_requested() {
            if scheduled.next_start().is_none() {
                scheduled.wait().await;
            } else if let Some(_slot) = scheduled.await_slot().await {
                Box::pin(scheduled.run(&job)).await?;
            }
        }
        Ok(())
    }

    async fn resume<'a>(&'a self, lease: &'a Lease) -> Result<ScheduledLease<'a>> {
        let (env, plan) =
            (lease.deadline().env(), Plan::new(&self.schedule, lease.key(), lease.timing()));
        let stored = lease.begin_schedule();
        let unstored = lock(&self.unstored).get(lease.key()).cloned();
        let ended = unstored
            .filter(|(attempt, _)| stored.as_ref().and_then(|it| it.attempt) == Some(*attempt));
        if ended.as_ref().and_then(|(_, it)| it.last_run.as_ref()).is_some_and(|it| it.succeeded) {
            lease.record_success();
        }
        let progress = plan.resume(ended.map(|(_, it)| it).or(stored.clone()), env.wall_ms());
        let scheduled = ScheduledLease { runner: self, lease, env, plan, progress };
        if stored.as_ref() != Some(&scheduled.progress) {
            scheduled.store().await?;
        }
        lock(&self.unstored).remove(lease.key());
        Ok(scheduled)
    }
}

impl<'a> ScheduledLease<'a> {
    fn next_start(&self) -> Option<(Attempt, ScheduleProgress)> {
        let (request_ms, token) = (self.lease.run_request_ms(), self.lease.token());
        self.plan.start(&self.progress, request_ms, token, self.env.wall_ms())
    }

    /// When the next run is, or was, due.
    fn next_at(&self) -> Option<Instant> {
        let now_ms = self.env.wall_ms();
        let (at_ms, now) = (self.plan.next_at(&self.progress, now_ms)?, self.env.now());
        let ahead = now + Duration::from_millis(at_ms.saturating_sub(now_ms));
        Some(Instant(ahead.0.saturating_sub(Duration::from_millis(now_ms.saturating_sub(at_ms)))))
    }

    /// `None` if the lease is to stop first.
    async fn await_slot(&self) -> Option<SemaphorePermit<'a>> {
        // A request, or a run that was cut short, is due from now.
        self.lease.note_run_due(self.next_at().into_iter().chain([self.env.now()]).min());
        tokio::select! {
            biased;
            () = self.lease.stop_requested() => None,
            slot = self.runner.slots.acquire() => slot.ok(),
        }
    }

    async fn wait(&self) {
        let (lease, next) = (self.lease, self.next_at());
        // A wrong clock holds the schedule up, so operators must see the lease as overdue.
        let is_behind = self.plan.is_behind(&self.progress, self.env.wall_ms());
        lease.note_run_due(is_behind.then_some(Instant(Duration::ZERO)));
        let wake = next.into_iter().fold(self.env.now() + MAX_SLEEP, Instant::min);
        tokio::select! {
            biased;
            () = lease.stop_requested() => {}
            () = lease.run_requested_after(self.progress.served_request_ms) => {}
            () = self.env.sleep_until(wake) => {}
        }
    }

    async fn run<F>(&mut self, job: impl Fn(Run) -> F) -> HandlerResult
    where
        F: Future<Output = HandlerResult>,
    {
        let lease = self.lease;
        let _handoffs_wait = lease.between_runs().await;
        // A later period may have come due during the wait.
        match self.next_start().filter(|_| !lease.is_stop_requested()) {
            Some((attempt, progress)) => {
                self.progress = progress;
                self.attempt(attempt, job).await
            }
            None => Ok(()),
        }
    }

    async fn attempt<F>(&mut self, attempt: Attempt, job: impl Fn(Run) -> F) -> HandlerResult
    where
        F: Future<Output = HandlerResult>,
    {
        let (lease, env) = (self.lease, self.env);
        // The reply also has any checkpoint that the last run stored in a transaction.
        self.store().await?;
        if lease.is_stop_requested() {
            return Ok(());
        }
        let started = env.now();
        lease.note_run_start(started);
        lease.note_run_due(self.next_at());
        let outcome = self.call(attempt, job).await;
        match &outcome {
            Ok(()) => lease.record_success(),
            Err(error) if lease.is_stop_requested() => {
                tracing::info!(key = ?lease.key(), error, "a run was cut short, and will be repeated");
                return Ok(());
            }
            Err(_) => {}
        }
        let (error, times) = (outcome.as_ref().err(), (env.now().since(started), env.wall_ms()));
        self.progress = self.plan.end(&self.progress, attempt, error.map(String::as_str), times);
        lock(&self.runner.unstored).insert(lease.key().clone(), (attempt, self.progress.clone()));
        let warn = |error: &Error| {
            tracing::warn!(key = ?lease.key(), %error, "the end of a run is not stored, so another worker may repeat it");
        };
        self.store().await.inspect_err(warn)?;
        lock(&self.runner.unstored).remove(lease.key());
        outcome.map_err(|error| match self.progress.attempt {
            Some(_) => error.into(),
            None => format!("{error}; this run is not tried again").into(),
        })
    }

    async fn call<F>(&self, attempt: Attempt, job: impl Fn(Run) -> F) -> Result<(), String>
    where
        F: Future<Output = HandlerResult>,
    {
        let (schedule, timed_out) = (&self.runner.schedule, CancellationToken::new());
        let run = Run {
            lease: self.lease.clone(),
            period_ms: attempt.period_ms,
            period_text: schedule.calendar.format(attempt.period_ms),
            attempt: attempt.number,
            timed_out: timed_out.clone(),
        };
        // Boxed, or each future around it would hold another copy.
        let mut work = Box::pin(outcome_of(async { Box::pin(job(run)).await }));
        let Some(limit) = schedule.time_limit else { return work.await };
        if let Some(outcome) = self.env.within(limit, &mut work).await {
            return outcome;
        }
        timed_out.cancel();
        let limit = humantime::format_duration(limit);
        work.await.map_err(|_| format!("the run was stopped at its time limit of {limit}"))
    }

    /// Tries for as long as the lease is held.
    async fn store(&self) -> Result<()> {
        loop {
            match self.lease.store_schedule(&self.progress).await {
                Err(Error::StoreUnavailable(_)) => self.env.sleep(STORE_RETRY).await,
                outcome => return outcome,
            }
        }
    }
}
