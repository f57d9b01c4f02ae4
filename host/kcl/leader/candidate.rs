//! Standing for leader whenever the fleet is in leader mode.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::lock::{INSISTENT, Manner, Tenure};
use super::round::Rounds;
use crate::kcl::LeaseTable;
use crate::kcl::books::Books;
use crate::kcl::pass::Passes;
use crate::kcl::rows::Regime;
use crate::kcl::shards::{self, Keeper};
use crate::kcl::sightings::LockSighting;
use crate::kcl::timers::Intervals;
use crate::runtime::Env;
use crate::{Error, Result};

/// As in KCL, a leader resigns after this many failed rounds in a row.
const FAILURES_TO_RESIGN: u32 = 3;
/// For how many lease durations one that lacks a right then leaves the lock to others.
const UNFIT_FOR: u32 = 30;

pub(crate) struct Candidate {
    pub(super) table: LeaseTable,
    pub(super) books: Books,
    pub(super) env: Env,
    pub(super) intervals: Intervals,
    /// What the lock calls it.
    pub(super) holder: String,
    pub(super) manner: Manner,
    /// The most leases that it gives one worker.
    pub(super) cap: u32,
    pub(super) keeper: Option<Arc<dyn Keeper>>,
}

impl Candidate {
    pub(in crate::kcl) async fn new(
        table: &LeaseTable,
        books: &Books,
        name: &str,
        manner: Manner,
        cap: u32,
        keeper: Option<Arc<dyn Keeper>>,
    ) -> Result<Self> {
        let (env, intervals) = (books.client.env.clone(), books.intervals);
        let holder =
            if manner == Manner::Insistent { format!("{INSISTENT}{name}") } else { name.into() };
        let (table, books) =
            (table.reconnect(intervals.timing.call_timeout()), books.reconnect().await?);
        Ok(Self { table, books, env, intervals, holder, manner, cap, keeper })
    }

    /// Returns once it is told to stop, and has resigned.
    pub async fn contend(self, mut regimes: watch::Receiver<Regime>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let (regime, over) = (*regimes.borrow_and_update(), stop.child_token());
            let change = async {
                let changed = regimes.wait_for(|it| it.lock_place() != regime.lock_place());
                over.run_until_cancelled(async { changed.await.is_ok() }).await;
                over.cancel();
            };
            let standing = async {
                if regime.lock_place().is_some() {
                    self.stand(regime, &over).await;
                }
            };
            tokio::join!(change, Box::pin(standing));
        }
    }

    async fn stand(&self, regime: Regime, over: &CancellationToken) {
        let (mut seen, mut passes) = (LockSighting::default(), Passes::of("election"));
        while !over.is_cancelled() {
            let mut pause = self.intervals.lease() / 2;
            if let Ok(Some((tenure, rounds))) = passes.run(self.run_for(regime, &mut seen)).await {
                let outcome = tokio::select! {
                    biased;
                    () = tenure.keep() => Err(Error::Conflict("the lock has lapsed, or was taken".into())),
                    outcome = self.lead(&tenure, rounds, over) => outcome,
                    never = shards::audit(self.keeper.as_ref(), &self.table, &self.env, self.intervals) => match never {},
                };
                tenure.resign().await;
                pause = self.pause_after(outcome);
            }
            over.run_until_cancelled(self.env.sleep(pause)).await;
        }
    }

    async fn run_for(
        &self,
        regime: Regime,
        seen: &mut LockSighting,
    ) -> Result<Option<(Tenure<'_>, Rounds<'_>)>> {
        if self.look(regime.layout, seen).await?.is_none() {
            return Ok(None);
        }
        let rounds = Rounds::prepare(self, regime).await?;
        // On a large table, a live holder's heartbeats would always outdate the first look.
        let Some(wait) = self.look(regime.layout, seen).await? else { return Ok(None) };
        let tenure = self.take_lock(regime.layout, seen.lock(), wait).await?;
        if tenure.is_some() {
            let from = seen.lock().map(|lock| lock.holder.as_str());
            tracing::info!(from, waiting = ?wait, "took the leader's lock");
        }
        Ok(tenure.map(|tenure| (tenure, rounds)))
    }

    /// Writes that have been sent are awaited, so that none is in flight when the lock is released.
    async fn lead(
        &self,
        tenure: &Tenure<'_>,
        mut rounds: Rounds<'_>,
        over: &CancellationToken,
    ) -> Result<()> {
        let (mut passes, mut failures) = (Passes::of("round"), 0);
        while !over.is_cancelled() {
            let started = self.env.now();
            let waiting = started < tenure.acts_from;
            let round = async {
                match over.run_until_cancelled(rounds.plan(waiting)).await.transpose()? {
                    Some(steps) if !waiting => rounds.act(steps, &tenure.validity).await,
                    _ => Ok(()),
                }
            };
            failures = match passes.run(round).await {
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
