//! A leader's settings, and its start.

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{Candidate, Leader, Manner};
use crate::kcl::books::Books;
use crate::kcl::pass::follow_regime;
use crate::kcl::shards::Keeper;
use crate::kcl::watcher::{Role, console};
use crate::kcl::{LeaseTable, Mode, Timers};
use crate::member::default_name;
use crate::runtime::{Env, Lane};
use crate::{Error, Result, Store};

/// The settings of a [`Leader`]. They are checked by [`start`](Self::start).
#[must_use]
pub struct LeaderBuilder {
    table: LeaseTable,
    timers: Timers,
    store: Option<Store>,
    cap: Option<u32>,
    pub(crate) keeper: Option<Arc<dyn Keeper>>,
}

impl LeaderBuilder {
    pub(super) fn new(table: LeaseTable) -> Self {
        Self { table, timers: Timers::default(), store: None, cap: None, keeper: None }
    }

    /// The fleet's lease duration and other timers.
    pub fn timers(self, timers: Timers) -> Self {
        Self { timers, ..self }
    }

    /// Where policies, pins, drains and history live. Without one, it can swap between the stock
    /// policies, and forgets that choice when it exits.
    pub fn store(self, store: Store) -> Self {
        Self { store: Some(store), ..self }
    }

    /// The most leases that it gives one worker. This is KCL's `maxLeasesForWorker`, which only a
    /// leader applies and no table holds. No limit by default.
    pub fn max_leases(self, cap: u32) -> Self {
        Self { cap: Some(cap), ..self }
    }

    /// Reads the fleet, and then stands for leader in the background.
    pub async fn start(self) -> Result<Leader> {
        let Self { table, timers, store, cap, keeper } = self;
        if cap == Some(0) {
            let fault =
                "a cap of 0 leases would keep every worker idle; give at least 1, or no cap";
            return Err(Error::Invalid(fault.into()));
        }
        let (intervals, env) = (timers.check()?, Env::with_own_threads()?);
        table.check_safe_to_write().await?;
        let regime = table.regime().await?;
        table.survey(regime).await?;
        if let Some(keeper) = &keeper {
            keeper.check(&table).await?;
        }
        if regime.mode() == Mode::Taker {
            tracing::warn!("this fleet is in taker mode, and has no leader until it changes");
        }
        if cap.is_none() {
            tracing::info!(
                "no worker is capped; if Java sets maxLeasesForWorker, give it as --max-leases"
            );
        }
        let books = Books::open(store, &env, intervals).await?;
        let (name, cap) = (default_name(), cap.unwrap_or(u32::MAX));
        let candidate =
            Candidate::new(&table, &books, &name, Manner::Insistent, cap, keeper).await?;
        let (stop, gone) = (CancellationToken::new(), CancellationToken::new());
        let (stopped, guard) = (stop.clone(), gone.clone().drop_guard());
        let (own_table, own_env) = (candidate.table.clone(), env.clone());
        env.spawn_detached(Lane::Protocol, async move {
            let (_gone, regime) = (guard, watch::Sender::new(regime));
            tokio::select! {
                () = candidate.contend(regime.subscribe(), stopped) => {}
                () = follow_regime(&own_table, &own_env, intervals.lease(), &regime) => {}
            }
        });
        Ok(Leader { admin: console(table, books, Role::Leading), stop, gone })
    }
}

impl fmt::Debug for LeaderBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("kcl::LeaderBuilder").field("table", &self.table).finish_non_exhaustive()
    }
}
