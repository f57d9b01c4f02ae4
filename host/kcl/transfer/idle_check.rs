//! Reading both sides, and checking that neither has a running fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::idle_check::{Heartbeats, watch};
use crate::kcl::{LeaseRecord, LeaseTable, PLACEHOLDER, Scan};
use crate::lease::LeaseRow;
use crate::names::Key;
use crate::runtime::Env;
use crate::store::{Kind, Unreadable};
use crate::{Admin, Result};

/// Either may be missing, if it is a target that has yet to be created.
#[derive(Clone, Copy)]
pub(crate) struct Endpoints<'a> {
    pub table: Option<&'a LeaseTable>,
    pub admin: Option<&'a Admin>,
}

/// Both sides, read consistently.
#[derive(Default)]
pub(crate) struct TransferSnapshot {
    pub(super) table: Scan,
    /// With the tombstones.
    pub(super) leases: BTreeMap<String, Result<LeaseRow, Unreadable>>,
    workers: Heartbeats,
}

impl Endpoints<'_> {
    pub async fn look(self) -> Result<TransferSnapshot> {
        let mut look = TransferSnapshot::default();
        if let Some(table) = self.table {
            look.table = table.scan_consistently().await?;
        }
        if let Some(client) = self.admin.map(Admin::client) {
            let leases = client.list_all(Kind::Leases).await?.into_iter();
            look.leases = leases.map(|(key, row)| (key, row.decode())).collect();
            look.workers = Heartbeats::read(client).await?.of_workers();
        }
        Ok(look)
    }

    /// Reads both sides repeatedly for `span`, and stops early at any activity.
    pub async fn watch(
        self,
        first: &TransferSnapshot,
        span: Duration,
    ) -> Result<(TransferSnapshot, Option<String>)> {
        let look = || async {
            let look = self.look().await?;
            let evidence =
                look.table_activity_since(first).or_else(|| look.store_activity_since(first));
            Ok((look, evidence))
        };
        watch(&Env::on_current_runtime(), span, look).await
    }
}

impl TransferSnapshot {
    /// How long our own workers must be silent before all they hold has lapsed.
    pub fn longest_lease(&self) -> Duration {
        let held = self.leases.values().flatten().filter(|row| row.holder.is_some());
        held.map(LeaseRow::holder_duration).fold(self.workers.longest_duration(), Duration::max)
    }

    pub fn table_activity_since(&self, earlier: &Self) -> Option<String> {
        let (now, then) = (&self.table, &earlier.table);
        let lease = now.leases.values().find(|it| then.leases.get(&it.key) != Some(it));
        let worker = now.workers.values().find(|it| then.workers.get(&it.name) != Some(it));
        let evidence = match (lease.map(|it| (&it.key, &it.holder)), worker) {
            (Some((key, Some(holder))), _) => format!("the worker {holder:?} is holding {key:?}"),
            (Some((key, None)), _) => format!("the lease {key:?} has changed"),
            (None, worker) => format!("the worker {:?} is reporting", worker?.name),
        };
        Some(format!("the KCL fleet is running: {evidence}"))
    }

    pub fn store_activity_since(&self, earlier: &Self) -> Option<String> {
        let evidence = self.workers.activity_since(&earlier.workers).or_else(|| {
            let key = self.leases.keys().find(|key| self.row(key) != earlier.row(key))?;
            Some(format!("the lease {key:?} has changed"))
        })?;
        Some(format!("the Leasehold fleet is running: {evidence}"))
    }

    pub(super) fn has_placeholders(&self) -> bool {
        let mut rows = self.leases.values().flatten();
        rows.any(|row| !row.deleted && row.labels.contains_key(PLACEHOLDER))
    }

    pub(super) fn row(&self, key: &str) -> Option<&LeaseRow> {
        self.leases.get(key)?.as_ref().ok()
    }

    pub(super) fn record(&self, key: &Key) -> Option<&LeaseRecord> {
        self.table.leases.get(key)
    }
}
