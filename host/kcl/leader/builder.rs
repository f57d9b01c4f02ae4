//! A leader's settings, and its start.

use std::fmt;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{ElectionMode, Leader, LockCandidate};
use crate::coordinator::{Surroundings, given_or_real};
use crate::kcl::loops::follow_migration;
use crate::kcl::metadata_store::MetadataStore;
use crate::kcl::shards;
use crate::kcl::watcher::{WatcherRole, open_admin};
use crate::kcl::{LeaseTable, Mode, Timers};
use crate::kinesis::Streams;
use crate::member::default_name;
use crate::runtime::Executor;
use crate::{Error, Result, Store};

/// The settings of a [`Leader`]. They are checked by [`start`](Self::start).
#[must_use]
pub struct LeaderBuilder {
    table: LeaseTable,
    timers: Timers,
    store: Option<Store>,
    cap: Option<u32>,
    streams: Option<Streams>,
    pub(crate) surroundings: Option<Surroundings>,
}

impl LeaderBuilder {
    pub(super) fn new(table: LeaseTable) -> Self {
        Self {
            table,
            timers: Timers::default(),
            store: None,
            cap: None,
            streams: None,
            surroundings: None,
        }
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

    /// Makes this leader audit the shards of these streams, as the Java leader that it displaces did.
    pub fn streams(self, streams: &Streams) -> Self {
        Self { streams: Some(streams.clone()), ..self }
    }

    /// Reads the fleet, and then campaigns for the lock in the background.
    pub async fn start(self) -> Result<Leader> {
        let Self { table, timers, store, cap, streams, surroundings } = self;
        if cap == Some(0) {
            let fault =
                "a cap of 0 leases would keep every worker idle; give at least 1, or no cap";
            return Err(Error::Invalid(fault.into()));
        }
        let intervals = timers.check()?;
        let (env, sandbox) = given_or_real(surroundings)?;
        table.check_safe_to_write().await?;
        let migration = table.migration().await?;
        table.scan_with_workers(migration).await?;
        if let Some(streams) = &streams {
            shards::TableLeases::read(&table, None, streams).await?;
        }
        if migration.mode() == Mode::Taker {
            tracing::warn!("this fleet is in taker mode, and has no leader until it changes");
        }
        if cap.is_none() {
            tracing::info!(
                "no worker is capped; if Java sets maxLeasesForWorker, give it as --max-leases"
            );
        }
        let metadata = MetadataStore::open(store, &env, sandbox, intervals).await?;
        let (name, cap) = (default_name(), cap.unwrap_or(u32::MAX));
        let candidate =
            LockCandidate::new(&table, &metadata, &name, ElectionMode::Preempt, cap, streams)
                .await?;
        let (stop, gone) = (CancellationToken::new(), CancellationToken::new());
        let (stopped, guard) = (stop.clone(), gone.clone().drop_guard());
        let (own_table, own_env) = (candidate.table.clone(), env.clone());
        env.spawn_detached(Executor::Protocol, async move {
            let (_gone, migration) = (guard, watch::Sender::new(migration));
            tokio::select! {
                biased;
                () = candidate.run_elections(migration.subscribe(), stopped) => {}
                () = follow_migration(&own_table, &own_env, intervals, &migration) => {}
            }
        });
        Ok(Leader { admin: open_admin(table, metadata, WatcherRole::Leading), stop, gone })
    }
}

impl fmt::Debug for LeaderBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("kcl::LeaderBuilder").field("table", &self.table).finish_non_exhaustive()
    }
}
