//! The fleet as a whole: its leader, its mode, and what it costs to watch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::WatchedFleet;
use super::describe::present;
use crate::admin::{PolicyStatus, RawSnapshot};
use crate::kcl::Mode;
use crate::kcl::metadata_store::LeaderStatus;
use crate::kcl::rows::is_preempting;
use crate::kcl::rows::{ClientVersion, MigrationState, TableMove};
use crate::names::{Key, WorkerName};

/// On demand, in US East.
const DOLLARS_A_READ_UNIT: f64 = 0.125e-6;
const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

impl WatchedFleet {
    pub(super) fn raw_snapshot(&self, migration: MigrationState) -> RawSnapshot {
        let (view, scan) = (&self.view, &self.view.scan);
        let settings = &view.operator.settings;
        let malformed = scan.malformed_leases.keys().filter_map(|key| Key::new(key).ok());
        let keys: BTreeSet<_> = scan.leases.keys().cloned().chain(malformed).collect();
        let workers = view.workers.iter();
        let policy = match self.leader_status() {
            Some(leader_status) => PolicyStatus::new(settings, leader_status.policy.clone()),
            None => PolicyStatus::idle(settings),
        };
        RawSnapshot {
            read_at_ms: view.now_ms,
            leader: self.leader().and_then(|name| WorkerName::new(name).ok()),
            last_round_at_ms: None,
            policy,
            frozen: settings.frozen,
            requirements: Vec::new(),
            drains: settings.drains.clone(),
            workers: workers
                .map(|(name, it)| self.worker(name, it, self.leader() == Some(name)))
                .collect(),
            leases: Arc::new(
                keys.iter().filter_map(|key| self.lease(key)).map(Into::into).collect(),
            ),
            warnings: self.warnings(migration, keys.len()),
            write_blocker: None,
            has_only_pools: false,
            details: present([
                ("KCL mode", Some(mode_in_words(migration))),
                ("KCL tables", Some(self.layout_in_words(migration))),
                ("Placement", Some(self.placement(migration).into())),
                ("Cost of watching", Some(cost(self.units(migration), view.intervals.scan))),
            ]),
        }
    }

    fn leader(&self) -> Option<&str> {
        let lock =
            self.lock.lock().filter(|it| !it.released && !self.lock.has_expired(self.view.now));
        lock.map(|lock| lock.holder.as_str())
    }

    /// If the leader is ours, and shares our store.
    fn leader_status(&self) -> Option<&LeaderStatus> {
        self.view.operator.leader_status.as_ref().filter(|it| self.leader() == Some(&it.holder))
    }

    fn placement(&self, migration: MigrationState) -> &'static str {
        match (migration.mode(), self.leader_status(), self.leader()) {
            (Mode::Taker, ..) => "by each worker, by count; no policy, pin or drain is in force",
            (_, Some(_), _) => "by the active policy",
            (_, _, Some(leader)) if is_preempting(leader) => {
                "by a Leasehold leader with another store"
            }
            _ => "by the fleet's own leader; no policy, pin or drain shown here is in force",
        }
    }

    fn warnings(&self, migration: MigrationState, listed: usize) -> Vec<String> {
        let scan = &self.view.scan;
        let leaderless = migration.mode() == Mode::Leader && self.leader().is_none();
        let waiting = self.leader_status().filter(|it| it.waiting);
        let audit = self.leader_status().into_iter().flat_map(|it| it.warnings.clone());
        let unlisted = scan.leases.len() + scan.malformed_leases.len() - listed;
        let workers = scan.malformed_workers.iter();
        let warnings = [
            leaderless
                .then(|| "There is no leader, so no lease is assigned until one is elected".into()),
            self.lock_fault.as_ref().map(|fault| format!("No leader can be elected: {fault}")),
            waiting.map(|it| {
                format!(
                    "{} has the lock, and acts once the last leader must have stopped",
                    it.holder
                )
            }),
            (migration.table_move == TableMove::Pending && self.leader().is_some_and(is_preempting))
                .then(|| "The move to a single table waits for a Java leader; stop the process that has --lead".into()),
            (unlisted > 0).then(|| format!("Rows whose key cannot be read: {unlisted}")),
        ];
        let workers = workers
            .take(5)
            .map(|(name, fault)| format!("The row of the worker {name:?} is malformed: {fault}"));
        warnings.into_iter().flatten().chain(audit).chain(workers).collect()
    }

    fn layout_in_words(&self, migration: MigrationState) -> String {
        let leases = self.view.scan.leases.values();
        let streams: BTreeSet<_> = leases.filter_map(|it| it.shard.stream.as_ref()).collect();
        let tables = match migration.table_move {
            TableMove::NotBegun => "a lease table with side tables",
            TableMove::Deployed => {
                "a lease table with side tables, ready to move to a single table"
            }
            TableMove::Pending => "a lease table with side tables, moving to a single table",
            TableMove::Complete => "a single table",
        };
        match streams.len() {
            0 => format!("{tables}; single-stream"),
            count => format!("{tables}; multi-stream, with leases of {count}"),
        }
    }

    /// Besides the scans, a look reads the two migration rows, and the lock.
    fn units(&self, migration: MigrationState) -> f64 {
        self.view.scan.units + 2.0 + f64::from(migration.mode() == Mode::Leader)
    }
}

fn mode_in_words(migration: MigrationState) -> String {
    let state = match migration.client_version {
        ClientVersion::NotBegun => "KCL 2",
        ClientVersion::RolledBack => "rolled back to KCL 2",
        ClientVersion::Upgrading => "upgrading to KCL 3",
        ClientVersion::Upgraded => "KCL 3",
    };
    format!("{} ({state})", migration.mode())
}

fn cost(units: f64, interval: Duration) -> String {
    let dollars = units * MONTH.div_duration_f64(interval) * DOLLARS_A_READ_UNIT;
    let interval = humantime::format_duration(interval);
    format!(
        "{units} read units every {interval} while someone looks: ${dollars:.2} a month if nonstop"
    )
}
