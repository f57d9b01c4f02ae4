//! Showing a KCL fleet through [`Admin`]. Nothing here writes to KCL's tables.

mod describe;
mod fleet_status;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::metadata_store::MetadataStore;
use super::observations::{LeaseObservation, LockObservation};
use super::rows::MigrationState;
use super::view::{KclView, Viewpoint};
use super::{LeaseTable, Timers};
use crate::admin::{FleetSource, LeaseInfo, RawSnapshot, no_such_lease};
use crate::history::EventKind;
use crate::names::Key;
use crate::placement::PlacementState;
use crate::policy::Sandbox;
use crate::runtime::Env;
use crate::{Admin, Error, Result, Store};

/// Shows the fleet on `table`, and previews policies against it. It needs only `DescribeTable`,
/// `GetItem` and `Scan`, and scans at most once an interval, and only when asked.
///
/// With a `store`, it also sets the policy, pins and drains that a [`Leader`](super::Leader) follows.
pub async fn watch(table: LeaseTable, store: Option<Store>, timers: Timers) -> Result<Admin> {
    open(table, store, timers, WatcherRole::Watching).await
}

/// For a command that looks once. Its first look lasts until each counter has moved or stopped.
pub(crate) async fn inspect(
    table: LeaseTable,
    store: Option<Store>,
    timers: Timers,
) -> Result<Admin> {
    open(table, store, timers, WatcherRole::Inspecting).await
}

async fn open(
    table: LeaseTable,
    store: Option<Store>,
    timers: Timers,
    role: WatcherRole,
) -> Result<Admin> {
    let (env, intervals) = (Env::on_current_runtime(), timers.check()?);
    let metadata = MetadataStore::open(store, &env, Sandbox::shared(), intervals).await?;
    Ok(open_admin(table, metadata, role))
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WatcherRole {
    Watching,
    Inspecting,
    /// A leader in this process reads the same metadata, even if it is only in memory.
    Leading,
}

pub(super) fn open_admin(table: LeaseTable, metadata: MetadataStore, role: WatcherRole) -> Admin {
    let (name, client, intervals) =
        (table.name().to_owned(), metadata.client.clone(), metadata.intervals);
    let view = KclView::new(intervals, client.env.now());
    let known =
        WatchedFleet { view, migration: None, lock: LockObservation::default(), lock_fault: None };
    let sandbox = Arc::clone(&metadata.sandbox);
    let watcher = Watcher { table, metadata, role, known: Mutex::new(known) };
    Admin::with_source(Arc::new(watcher), name, client, intervals.timing, sandbox)
}

struct Watcher {
    table: LeaseTable,
    metadata: MetadataStore,
    role: WatcherRole,
    known: Mutex<WatchedFleet>,
}

struct WatchedFleet {
    view: KclView,
    migration: Option<MigrationState>,
    lock: LockObservation,
    lock_fault: Option<String>,
}

impl Watcher {
    async fn look(&self, known: &mut WatchedFleet) -> Result<MigrationState> {
        let (env, migration) = (&self.metadata.client.env, self.table.migration().await?);
        self.metadata.read(&mut known.view.operator).await?;
        known.view.viewpoint = Viewpoint::Observer(migration.mode());
        known.view.absorb(self.table.scan_with_workers(migration).await?, env.now(), env.wall_ms());
        let lock = match migration.lock_layout() {
            Some(place) => self.table.lock(place).await,
            None => Ok(None),
        };
        known.lock_fault = match &lock {
            Err(Error::Conflict(fault)) => Some(fault.clone()),
            lock => lock.as_ref().map(|_| None).map_err(Clone::clone)?,
        };
        known.lock.observe(lock.unwrap_or_default(), env.now());
        known.migration = Some(migration);
        Ok(migration)
    }
}

#[async_trait]
impl FleetSource for Watcher {
    fn interval(&self) -> Duration {
        self.metadata.intervals.scan
    }

    async fn read_snapshot(&self) -> Result<RawSnapshot> {
        let (known, env) = (&mut *self.known.lock().await, &self.metadata.client.env);
        let is_thorough = self.role == WatcherRole::Inspecting && known.migration.is_none();
        let mut migration = self.look(known).await?;
        let intervals = self.metadata.intervals;
        let enough = known.view.now + intervals.lease();
        let in_doubt = |it: &KclView| it.leases().any(|(_, it)| it.holder.is_some() && !it.renewed);
        while is_thorough && known.view.now <= enough && in_doubt(&known.view) {
            env.sleep(intervals.scan.min(intervals.renew)).await;
            migration = self.look(known).await?;
        }
        Ok(known.raw_snapshot(migration))
    }

    async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>> {
        let known = self.known.lock().await;
        Ok(keys.iter().filter_map(|key| known.lease(key)).collect())
    }

    async fn placement(&self) -> Result<PlacementState> {
        Ok(self.known.lock().await.view.placement(u32::MAX, LeaseObservation::awaits_pickup))
    }

    fn allows(&self, change: EventKind) -> Result<()> {
        use EventKind::*;
        let without_a_store = match change {
            Activated | RolledBack | Shadowed | Frozen | Thawed => {
                self.role == WatcherRole::Leading
            }
            Pinned | Unpinned | MoveRequested | MoveWithdrawn | Drained | Undrained | Uploaded
            | Discarded => false,
            Required => {
                let message = "on a KCL table, workers have no labels, so none can be required";
                return Err(Error::Conflict(message.into()));
            }
            _ => {
                return Err(Error::Conflict(format!(
                    "on a KCL table, no lease can be {change}; its leases follow the stream's shards"
                )));
            }
        };
        if !self.metadata.durable && !without_a_store {
            return Err(Error::Conflict(format!(
                "KCL's tables have no place to record what is {change}; add --store, here and for the leader"
            )));
        }
        Ok(())
    }

    async fn admit(&self, change: EventKind, keys: &[Key]) -> Result<()> {
        self.allows(change)?;
        for key in keys {
            self.table.lease(key).await?.ok_or_else(|| no_such_lease(key))?;
            self.metadata.ensure_placeholder(key).await?;
        }
        Ok(())
    }
}
