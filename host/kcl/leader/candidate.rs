//! Standing for leader whenever the fleet is in leader mode.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lock::{ElectionMode, HeldLock, PREEMPTING};
use super::round::Rounds;
use crate::kcl::LeaseTable;
use crate::kcl::loops::LoopMonitor;
use crate::kcl::metadata_store::MetadataStore;
use crate::kcl::observations::LockObservation;
use crate::kcl::rows::MigrationState;
use crate::kcl::shard_sync::{self, Keeper};
use crate::kcl::timers::Intervals;
use crate::runtime::Env;
use crate::{Error, Result};

/// As in KCL, a leader resigns after this many failed rounds in a row.
const FAILURES_TO_RESIGN: u32 = 3;
/// For how many lease durations one that lacks a right then leaves the lock to others.
const UNFIT_FOR: u32 = 30;

pub(crate) struct Candidate {
    pub(super) table: LeaseTable,
    pub(super) metadata: MetadataStore,
    pub(super) env: Env,
    pub(super) intervals: Intervals,
    /// What the lock calls it.
    pub(super) holder: String,
    pub(super) election_mode: ElectionMode,
    /// The most leases that it gives one worker.
    pub(super) cap: u32,
    pub(super) keeper: Option<Arc<dyn Keeper>>,
}

impl Candidate {
    pub(in crate::kcl) async fn new(
        table: &LeaseTable,
        metadata: &MetadataStore,
        name: &str,
        election_mode: ElectionMode,
        cap: u32,
        keeper: Option<Arc<dyn Keeper>>,
    ) -> Result<Self> {
        let (env, intervals) = (metadata.client.env.clone(), metadata.intervals);
        let holder = if election_mode == ElectionMode::Preempt {
            format!("{PREEMPTING}{name}")
        } else {
            name.into()
        };
        let (table, metadata) =
            (table.reconnect(intervals.timing.call_timeout()), metadata.reconnect().await?);
        Ok(Self { table, metadata, env, intervals, holder, election_mode, cap, keeper })
    }

    /// Returns once it is told to stop, and has resigned.
    pub async fn contend(
        self,
        mut migrations: watch::Receiver<MigrationState>,
        stop: CancellationToken,
    ) {
        while !stop.is_cancelled() {
            let (migration, over) = (*migrations.borrow_and_update(), stop.child_token());
            let change = async {
                let changed = migrations.wait_for(|it| it.lock_layout() != migration.lock_layout());
                over.run_until_cancelled(async { changed.await.is_ok() }).await;
                over.cancel();
            };
            let status = async {
                if migration.lock_layout().is_some() {
                    self.stand(migration, &over).await;
                }
            };
            tokio::join!(change, Box::pin(status));
        }
    }

    async fn stand(&self, migration: MigrationState, over: &CancellationToken) {
        let (mut seen, mut monitor) = (LockObservation::default(), LoopMonitor::of("election"));
        while !over.is_cancelled() {
            let mut pause = self.intervals.lease() / 2;
            if let Ok(Some((held, rounds))) = monitor.run(self.run_for(migration, &mut seen)).await
            {
                let outcome = tokio::select! {
                    biased;
                    () = held.keep() => Err(Error::Conflict("the lock has lapsed, or was taken".into())),
                    outcome = self.lead(&held, rounds, over) => outcome,
                    never = shard_sync::audit(self.keeper.as_ref(), &self.table, &self.env, self.intervals) => match never {},
                };
                held.resign().await;
                pause = self.pause_after(outcome);
            }
            over.run_until_cancelled(self.env.sleep(pause)).await;
        }
    }

    async fn run_for(
        &self,
        migration: MigrationState,
        seen: &mut LockObservation,
    ) -> Result<Option<(HeldLock<'_>, Rounds<'_>)>> {
        if self.look(migration.layout, seen).await?.is_none() {
            return Ok(None);
        }
        let rounds = Rounds::prepare(self, migration).await?;
        // On a large table, a live holder's heartbeats would always outdate the first look.
        let Some(wait) = self.look(migration.layout, seen).await? else { return Ok(None) };
        let held = self.take_lock(migration.layout, seen.lock(), wait).await?;
        if held.is_some() {
            let from = seen.lock().map(|lock| lock.holder.as_str());
            tracing::info!(from, waiting = ?wait, "took the leader's lock");
        }
        Ok(held.map(|held| (held, rounds)))
    }

    /// Writes that have been sent are awaited, so that none is in flight when the lock is released.
    async fn lead(
        &self,
        held: &HeldLock<'_>,
        mut rounds: Rounds<'_>,
        over: &CancellationToken,
    ) -> Result<()> {
        let (mut monitor, mut failures) = (LoopMonitor::of("round"), 0);
        while !over.is_cancelled() {
            let started = self.env.now();
            let waiting = started < held.acts_from;
            let round = async {
                match over.run_until_cancelled(rounds.plan(waiting)).await.transpose()? {
                    Some(steps) if !waiting => rounds.act(steps, &held.deadline).await,
                    _ => Ok(()),
                }
            };
            failures = match monitor.run(round).await {
                Ok(()) => 0,
                Err(error) if failures + 1 == FAILURES_TO_RESIGN => return Err(error),
                Err(_) => failures + 1,
            };
            over.run_until_cancelled(self.env.sleep_until(started + self.intervals.scan)).await;
        }
        Ok(())
    }

    fn pause_after(&self, outcome: Result<()>) -> Duration {
        match &outcome {
            Ok(()) => tracing::info!("resigned as leader"),
            Err(error) => tracing::warn!(%error, "no longer the leader"),
        }
        let unfit = matches!(outcome, Err(Error::StoreUnusable(_)));
        self.intervals.lease() * if unfit { UNFIT_FOR } else { 1 }
    }
}
