//! Campaigning for the lock, and leading, whenever the fleet is in leader mode.

use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lock::{ElectionMode, HeldLock};
use super::round::Rounds;
use crate::kcl::LeaseTable;
use crate::kcl::loops::LoopMonitor;
use crate::kcl::metadata_store::MetadataStore;
use crate::kcl::observations::LockObservation;
use crate::kcl::rows::{Layout, MigrationState, PREEMPTING};
use crate::kcl::shards;
use crate::kcl::timers::Intervals;
use crate::kinesis::Streams;
use crate::runtime::Env;
use crate::{Error, Result};

/// As in KCL, a leader resigns after this many failed rounds in a row.
const FAILURES_TO_RESIGN: u32 = 3;
/// For how many lease durations one that lacks a permission then leaves the lock to others.
const UNFIT_FOR: u32 = 30;

pub(crate) struct LockCandidate {
    pub(super) table: LeaseTable,
    pub(super) metadata: MetadataStore,
    pub(super) env: Env,
    pub(super) intervals: Intervals,
    /// What the lock calls it.
    pub(super) holder: String,
    pub(super) election_mode: ElectionMode,
    /// The most leases that it gives one worker.
    pub(super) cap: u32,
    pub(super) streams: Option<Streams>,
}

impl LockCandidate {
    pub(in crate::kcl) async fn new(
        table: &LeaseTable,
        metadata: &MetadataStore,
        name: &str,
        election_mode: ElectionMode,
        cap: u32,
        streams: Option<Streams>,
    ) -> Result<Self> {
        let (env, intervals) = (metadata.client.env.clone(), metadata.intervals);
        let holder = if election_mode == ElectionMode::Preempt {
            format!("{PREEMPTING}{name}")
        } else {
            name.into()
        };
        let (table, metadata) =
            (table.reconnect(intervals.timing.call_timeout()), metadata.reconnect().await?);
        Ok(Self { table, metadata, env, intervals, holder, election_mode, cap, streams })
    }

    /// Returns once it is told to stop, and has resigned.
    pub async fn run_elections(
        self,
        mut migrations: watch::Receiver<MigrationState>,
        stop: CancellationToken,
    ) {
        while !stop.is_cancelled() {
            let (migration, over) = (*migrations.borrow_and_update(), stop.child_token());
            let change = async {
                let changed = migrations
                    .wait_for(|&it| self.lock_to_seek(it) != self.lock_to_seek(migration));
                over.run_until_cancelled(async { changed.await.is_ok() }).await;
                over.cancel();
            };
            let campaign = async {
                if self.lock_to_seek(migration).is_some() {
                    self.campaign(migration, &over).await;
                }
            };
            tokio::join!(change, Box::pin(campaign));
        }
    }

    /// Only a Java leader carries out the move to a single table, so a worker leaves it the lock.
    fn lock_to_seek(&self, migration: MigrationState) -> Option<Layout> {
        let yields = migration.java_is_moving && self.election_mode == ElectionMode::Wait;
        migration.lock_layout().filter(|_| !yields)
    }

    async fn campaign(&self, migration: MigrationState, over: &CancellationToken) {
        let (mut seen, mut monitor) =
            (LockObservation::default(), LoopMonitor::of("election", &self.env));
        while !over.is_cancelled() {
            let mut pause = self.intervals.lease() / 2;
            if let Ok(Some((held, rounds))) =
                monitor.run(self.try_to_acquire(migration, &mut seen)).await
            {
                let outcome = tokio::select! {
                    biased;
                    () = held.keep() => Err(Error::Conflict("the lock has lapsed, or was taken".into())),
                    outcome = self.lead(&held, rounds, over) => outcome,
                    never = shards::audit(self.streams.as_ref(), &self.table, &self.env, self.intervals) => match never {},
                };
                held.resign().await;
                pause = self.pause_after(outcome);
            }
            over.run_until_cancelled(self.env.sleep(pause)).await;
        }
    }

    async fn try_to_acquire(
        &self,
        migration: MigrationState,
        seen: &mut LockObservation,
    ) -> Result<Option<(HeldLock<'_>, Rounds<'_>)>> {
        if self.look(migration.layout(), seen).await?.is_none() {
            return Ok(None);
        }
        let rounds = Rounds::prepare(self, migration).await?;
        // On a large table, a live holder's heartbeats would always outdate the first look.
        let Some(wait) = self.look(migration.layout(), seen).await? else { return Ok(None) };
        let held = self.take_lock(migration.layout(), seen.lock(), wait).await?;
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
        let (mut monitor, mut failures) = (LoopMonitor::of("round", &self.env), 0);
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
