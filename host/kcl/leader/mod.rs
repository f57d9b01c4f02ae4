//! Leading a KCL 3 fleet: holding its lock, and placing its leases by a policy.

mod candidate;
mod lock;
mod plan;
mod round;

use std::fmt;
use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(super) use self::candidate::Candidate;
pub(super) use self::lock::{Manner, is_insistent};
use super::books::Books;
use super::pass::follow_regime;
use super::shards::Keeper;
use super::watcher::{Role, console};
use super::{LeaseTable, Mode, Timers};
use crate::member::default_name;
use crate::runtime::{Env, Lane};
use crate::{Admin, Result, Store};

/// The leader of a KCL 3 fleet, which holds no lease itself.
///
/// It takes the lock from a live worker, and starts to act once that worker must have stopped:
/// after 133 s with KCL's defaults. While the fleet is in taker mode, it waits.
///
/// Dropping it starts to hand the lock back, but only [`shutdown`](Self::shutdown) waits for that.
#[must_use = "a leader resigns when it is dropped"]
pub struct Leader {
    admin: Admin,
    stop: CancellationToken,
    gone: CancellationToken,
}

impl Leader {
    /// Policies, pins, drains and history live in `store`. Without one, it can swap between the
    /// stock policies, and forgets that choice when it exits.
    pub async fn start(table: LeaseTable, store: Option<Store>, timers: Timers) -> Result<Self> {
        Self::start_with(table, store, timers, None).await
    }

    pub(super) async fn start_with(
        table: LeaseTable,
        store: Option<Store>,
        timers: Timers,
        keeper: Option<Arc<dyn Keeper>>,
    ) -> Result<Self> {
        let (intervals, env) = (timers.check()?, Env::with_own_threads()?);
        table.check_safe_to_write().await?;
        let regime = table.regime().await?;
        table.survey(regime).await?;
        if regime.mode() == Mode::Taker {
            tracing::warn!("this fleet is in taker mode, and has no leader until it changes");
        }
        let books = Books::open(store, &env, intervals).await?;
        let name = default_name();
        let candidate = Candidate::new(&table, &books, &name, Manner::Insistent, u32::MAX).await?;
        let candidate = candidate.auditing(keeper);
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
        Ok(Self { admin: console(table, books, Role::Leading), stop, gone })
    }

    /// Shows the fleet, and swaps policies, pins and drains.
    pub fn admin(&self) -> &Admin {
        &self.admin
    }

    /// Deletes the lock, so that a Java worker takes it at its next look.
    pub async fn shutdown(&self) {
        self.stop.cancel();
        self.gone.cancelled().await;
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl fmt::Debug for Leader {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("kcl::Leader").field("admin", &self.admin).finish_non_exhaustive()
    }
}
