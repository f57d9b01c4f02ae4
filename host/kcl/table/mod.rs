//! The lease table, and the operations on its leases.

#[allow(missing_docs, reason = "it is public only through `unstable`")]
pub(crate) mod client;
mod coordination;
mod dynamodb;
mod scan;

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::client::Written;
use self::client::{TableClient, TableRef};
use self::dynamodb::DynamoDbClient;
pub(crate) use self::scan::Scan;
use super::rows::{ENTITY_TYPE, Item, ItemUpdate, LEASE_KEY, Malformed};
use super::{LeaseRecord, Mode, Position, Shard};
use crate::names::{Key, WorkerName};
use crate::runtime::lock;
use crate::store::dynamodb::Schema;
use crate::{DynamoDbTable, Error, Result};

/// For calls on which no lease depends.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(5);
static LEASES: Schema = Schema {
    keys: &[LEASE_KEY],
    remedy: "a KCL lease table has the one string key \"leaseKey\", so check its name",
};
static COORDINATOR: Schema = Schema {
    keys: &["key"],
    remedy: "KCL's coordinator table has the one string key \"key\", so check its name",
};
static WORKERS: Schema = Schema {
    keys: &["wid"],
    remedy: "KCL's table of worker metrics has the one string key \"wid\", so check its name",
};

/// A KCL lease table, with the two side tables that KCL 3 may keep. Clones reach the same rows.
#[derive(Clone)]
pub struct LeaseTable {
    client: Arc<dyn TableClient>,
    leases: TableRef,
    coordinator: TableRef,
    workers: TableRef,
    /// The malformed rows that have been logged, by table and key.
    reported: Arc<Mutex<BTreeSet<(String, String)>>>,
}

impl LeaseTable {
    /// Creates the table if it is missing and `table` allows that, and waits until it is ready.
    pub async fn open(table: DynamoDbTable) -> Result<Self> {
        let (sdk, name) = (table.open_as(&LEASES).await?, table.name().to_owned());
        let client = DynamoDbClient { sdk, template: Arc::new(table), timeout: CALL_TIMEOUT };
        Ok(Self::over(client.reconnect(CALL_TIMEOUT), &name))
    }

    pub(crate) fn over(client: Arc<dyn TableClient>, name: &str) -> Self {
        let table_ref = |suffix, schema| TableRef { name: format!("{name}{suffix}"), schema };
        Self {
            client,
            leases: table_ref("", &LEASES),
            coordinator: table_ref("-CoordinatorState", &COORDINATOR),
            workers: table_ref("-WorkerMetricStats", &WORKERS),
            reported: Arc::default(),
        }
    }

    pub(crate) async fn exists(table: &DynamoDbTable) -> Result<bool> {
        table.exists_as(&LEASES).await
    }

    /// Whoever is going to write calls this first. To watch a global table does no harm.
    pub(crate) async fn check_safe_to_write(&self) -> Result<()> {
        for table_ref in [&self.leases, &self.coordinator, &self.workers] {
            self.client.check_safe_to_write(table_ref).await?;
        }
        Ok(())
    }

    /// Names the table of the lock and the mode, if it is not `<table>-CoordinatorState`.
    #[must_use]
    pub fn coordinator_table(mut self, name: impl Into<String>) -> Self {
        self.coordinator.name = name.into();
        self
    }

    /// Names the table of worker metrics, if it is not `<table>-WorkerMetricStats`.
    #[must_use]
    pub fn worker_table(mut self, name: impl Into<String>) -> Self {
        self.workers.name = name.into();
        self
    }

    /// The lease table's name.
    pub fn name(&self) -> &str {
        &self.leases.name
    }

    /// The mode that the migration row states. Without that row, workers take.
    pub async fn mode(&self) -> Result<Mode> {
        Ok(self.migration().await?.mode())
    }

    /// Every lease, in the order of their keys. Malformed rows are logged once, and left out.
    pub async fn leases(&self) -> Result<Vec<LeaseRecord>> {
        Ok(self.scan().await?.leases.into_values().collect())
    }

    /// One lease, read consistently. A malformed row is an [`Error::Conflict`].
    pub async fn lease(&self, key: &str) -> Result<Option<LeaseRecord>> {
        let item = self.client.get(&self.leases, &Key::new(key)?).await?.filter(is_lease);
        let lease = item.map(|item| self.read(&self.leases, &item, LeaseRecord::read)).transpose();
        lease.map_err(|fault| Error::Conflict(format!("the lease {key:?} is malformed: {fault}")))
    }

    /// Gives a shard a lease without an owner, unless it has one. Says whether this call did so.
    pub async fn create(&self, shard: &Shard, start: &Position) -> Result<bool> {
        let written = self.write(&shard.key()?, shard.creation(start)?).await?;
        Ok(matches!(written, Written::Applied(_)))
    }

    /// Deletes a lease with its checkpoint, whoever holds it.
    pub async fn delete(&self, lease: &LeaseRecord) -> Result<()> {
        self.client.delete(&self.leases, &lease.key, ItemUpdate::default()).await?;
        Ok(())
    }

    /// Gives the lease to a worker at once, if its row is still `seen`. A holder gets no warning.
    pub async fn assign(
        &self,
        seen: &LeaseRecord,
        to: &WorkerName,
    ) -> Result<Written<LeaseRecord>> {
        self.write(&seen.key, seen.transfer(to)).await
    }

    /// Asks the holder to hand the lease to a worker, if its owners are still those `seen`.
    pub async fn begin_handoff(
        &self,
        seen: &LeaseRecord,
        to: &WorkerName,
    ) -> Result<Written<LeaseRecord>> {
        if seen.holder.as_ref().is_none_or(|holder| holder == to) {
            let key = &seen.key;
            return Err(Error::Invalid(format!(
                "no other worker holds {key:?}, so none can hand it to {to:?}; assign it instead"
            )));
        }
        self.write(&seen.key, seen.handoff(to)).await
    }

    /// Takes the lease from its holder, if its row is still `seen`. It goes to its successor, if any.
    pub async fn evict(&self, seen: &LeaseRecord) -> Result<Written<LeaseRecord>> {
        self.write(&seen.key, seen.release()).await
    }

    pub(crate) async fn write(&self, key: &Key, write: ItemUpdate) -> Result<Written<LeaseRecord>> {
        let read = |item| self.read(&self.leases, &item, LeaseRecord::read).ok();
        Ok(match self.client.write(&self.leases, key, write).await? {
            Written::Applied(item) => read(item).map_or(Written::Refused(None), Written::Applied),
            Written::Refused(item) => Written::Refused(item.and_then(read)),
        })
    }

    pub(super) fn reconnect(&self, timeout: Duration) -> Self {
        Self { client: self.client.reconnect(timeout), ..self.clone() }
    }

    fn read<T>(
        &self,
        from: &TableRef,
        item: &Item,
        parse: impl FnOnce(&Item) -> Result<T, Malformed>,
    ) -> Result<T, Malformed> {
        parse(item).inspect_err(|fault| {
            let (table, key) = (&from.name, item.text(from.key_attribute()).unwrap_or_default());
            if lock(&self.reported).insert((table.clone(), key.to_owned())) {
                tracing::warn!(table, key, %fault, "a row is malformed, and is left alone");
            }
        })
    }
}

impl fmt::Debug for LeaseTable {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("LeaseTable").field("name", &self.name()).finish_non_exhaustive()
    }
}

fn is_lease(item: &Item) -> bool {
    item.text(ENTITY_TYPE).is_none_or(|kind| kind == "LEASE")
}
