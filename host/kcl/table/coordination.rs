//! What KCL 3 keeps besides leases: the mode, the lock, the workers' rows and the index of owners.

use super::client::{TableRef, if_it_exists};
use super::{LeaseTable, Written};
use crate::kcl::rows::{
    ClientVersion, ENTITY_TYPE, Item, ItemUpdate, LEASE_KEY, Layout, Lock, MigrationState,
    TableMove, WorkerRow, text,
};
use crate::names::{Key, WorkerName};
use crate::{Error, Result};

impl LeaseTable {
    pub(crate) async fn migration(&self) -> Result<MigrationState> {
        let row = if_it_exists(self.client.get(&self.coordinator, TableMove::KEY).await)?;
        let table_move = row.map_or(TableMove::Complete, |row| TableMove::read(row.as_ref()));
        let mut client_version = ClientVersion::NotBegun;
        if table_move != TableMove::Complete {
            client_version = self.client_version(&self.coordinator).await?;
        }
        // The move takes the row to the lease table long before it is complete, and a rollback leaves
        // it there.
        if client_version == ClientVersion::NotBegun {
            client_version = self.client_version(&self.leases).await?;
        }
        Ok(MigrationState { client_version, table_move, java_is_moving: false })
    }

    async fn client_version(&self, table_ref: &TableRef) -> Result<ClientVersion> {
        let row = self.client.get(table_ref, ClientVersion::KEY).await?;
        ClientVersion::read(row.as_ref()).map_err(|fault| {
            let (key, table) = (ClientVersion::KEY, &table_ref.name);
            Error::StoreUnusable(
                format!("the row {key:?} of {table:?} has no valid mode: {fault}").into(),
            )
        })
    }

    /// Puts a fleet that has no migration row into leader mode, with the layout that every KCL 3 reads.
    pub(crate) async fn start_leader_mode(&self, by: &WorkerName, now_ms: u64) -> Result<()> {
        self.client.ensure_table(&self.coordinator).await?;
        let first_row = ClientVersion::first_row(by, now_ms);
        self.client.write(&self.coordinator, ClientVersion::KEY, first_row).await?;
        Ok(())
    }

    pub(crate) async fn lock(&self, layout: Layout) -> Result<Option<Lock>> {
        let table_ref = self.choose(layout, &self.coordinator);
        let item = self.client.get(table_ref, Lock::KEY).await?;
        item.map(|item| self.read(table_ref, &item, Lock::read)).transpose().map_err(|fault| {
            let table = &table_ref.name;
            Error::Conflict(format!("the leader's lock in {table:?} is malformed: {fault}"))
        })
    }

    pub(crate) async fn write_lock(
        &self,
        layout: Layout,
        write: ItemUpdate,
    ) -> Result<Written<Item>> {
        let (table_ref, write) =
            (self.choose(layout, &self.coordinator), tag(write, layout, Lock::ENTITY));
        Ok(self.client.write(table_ref, Lock::KEY, write).await?)
    }

    pub(crate) async fn delete_lock(&self, layout: Layout, condition: ItemUpdate) -> Result<bool> {
        Ok(self.client.delete(self.choose(layout, &self.coordinator), Lock::KEY, condition).await?)
    }

    /// Creates the table of workers if it is missing.
    pub(crate) async fn report(
        &self,
        layout: Layout,
        name: &WorkerName,
        row: ItemUpdate,
    ) -> Result<()> {
        let (table_ref, row) =
            (self.choose(layout, &self.workers), tag(row, layout, WorkerRow::ENTITY));
        let mut written = self.client.write(table_ref, name, row.clone()).await;
        if layout == Layout::SideTables && written.as_ref().is_err_and(|it| it.table_is_missing) {
            self.client.ensure_table(table_ref).await?;
            written = self.client.write(table_ref, name, row).await;
        }
        match written? {
            Written::Applied(_) => Ok(()),
            Written::Refused(_) => Err(Error::Conflict(format!(
                "a lease has the key {name:?}, so no worker of a single table can; choose another name"
            ))),
        }
    }

    pub(crate) async fn delete_worker(
        &self,
        layout: Layout,
        name: &WorkerName,
        condition: ItemUpdate,
    ) -> Result<bool> {
        let deleted = self.client.delete(self.choose(layout, &self.workers), name, condition).await;
        Ok(if_it_exists(deleted)?.unwrap_or_default())
    }

    /// The keys whose `leaseOwner` is this worker, by an index that may lag.
    pub(crate) async fn keys_of(&self, owner: &WorkerName) -> Result<Vec<Key>> {
        let entries = self.client.owned_by(&self.leases, owner).await?;
        Ok(entries.iter().filter_map(|entry| Key::new(entry.text(LEASE_KEY)?).ok()).collect())
    }

    /// Starts to build the index of owners, unless the table has it. Says whether it is being built.
    pub(crate) async fn ensure_owner_index(&self) -> Result<bool> {
        Ok(self.client.ensure_owner_index(&self.leases).await?)
    }

    fn choose<'a>(&'a self, layout: Layout, side_table: &'a TableRef) -> &'a TableRef {
        if layout == Layout::SingleTable { &self.leases } else { side_table }
    }
}

/// Among the leases, a row that does not say what it is would pass for one.
fn tag(write: ItemUpdate, layout: Layout, entity: &str) -> ItemUpdate {
    write.set_if_known(ENTITY_TYPE, (layout == Layout::SingleTable).then(|| text(entity)))
}
