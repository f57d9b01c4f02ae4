//! What KCL 3 keeps besides leases: the mode, the lock, the workers' rows and the index of owners.

use aws_sdk_dynamodb::types::{
    CreateGlobalSecondaryIndexAction, GlobalSecondaryIndexUpdate, Projection, ProjectionType,
    ProvisionedThroughput, TableDescription,
};

use super::client::{TableRef, if_it_exists};
use super::{LeaseTable, Written};
use crate::aws::COMPLETE;
use crate::kcl::rows::{
    ClientVersion, ENTITY_TYPE, Item, ItemUpdate, LEASE_KEY, Layout, Lock, MigrationState, OWNER,
    WorkerRow, text,
};
use crate::names::{Key, WorkerName};
use crate::store::dynamodb::string_keys;
use crate::{Error, Result};

const OWNER_INDEX: &str = "LeaseOwnerToLeaseKeyIndex";

impl LeaseTable {
    pub(crate) async fn migration(&self) -> Result<MigrationState> {
        let layout = if_it_exists(self.client.get(&self.coordinator, Layout::KEY).await)?;
        let layout = layout.map_or(Layout::SingleTable, |row| Layout::read(row.as_ref()));
        let table_ref = self.choose(layout, &self.coordinator);
        let client_version =
            ClientVersion::read(self.client.get(table_ref, ClientVersion::KEY).await?.as_ref());
        let client_version = client_version.map_err(|fault| {
            let (key, table) = (ClientVersion::KEY, &table_ref.name);
            Error::StoreUnusable(
                format!("the row {key:?} of {table:?} states no mode: {fault}").into(),
            )
        })?;
        Ok(MigrationState { layout, client_version })
    }

    /// Puts a fleet that has no migration row into leader mode, with the layout that every KCL 3 reads.
    pub(crate) async fn start_leader_mode(&self, by: &WorkerName, now_ms: u64) -> Result<()> {
        self.create_side_table(&self.coordinator).await?;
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
            self.create_side_table(table_ref).await?;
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
        let entries = self.client.query(&self.leases, OWNER_INDEX, OWNER, owner).await?;
        Ok(entries.iter().filter_map(|entry| Key::new(entry.text(LEASE_KEY)?).ok()).collect())
    }

    /// Starts to build the index of owners, unless the table has it.
    pub(crate) async fn ensure_owner_index(&self) -> Result<()> {
        let (client, table_ref) = (&self.client, &self.leases);
        let describe = Box::pin(client.sdk.describe_table().table_name(&table_ref.name).send());
        let table = client.call("DescribeTable", table_ref, describe).await?.table;
        let mut indexes = table.iter().flat_map(TableDescription::global_secondary_indexes);
        if indexes.any(|index| index.index_name() == Some(OWNER_INDEX)) {
            return Ok(());
        }
        let (keys, definitions) = string_keys(&[OWNER, LEASE_KEY]);
        let index = (CreateGlobalSecondaryIndexAction::builder().index_name(OWNER_INDEX))
            .set_key_schema(Some(keys))
            .projection(Projection::builder().projection_type(ProjectionType::KeysOnly).build())
            .set_provisioned_throughput(table.as_ref().and_then(capacity_of));
        let addition = GlobalSecondaryIndexUpdate::builder().create(index.build().expect(COMPLETE));
        let request = (client.sdk.update_table().table_name(&table_ref.name))
            .set_attribute_definitions(Some(definitions))
            .global_secondary_index_updates(addition.build());
        client.call("UpdateTable", table_ref, Box::pin(request.send())).await?;
        tracing::info!(table = table_ref.name, "creating the index of lease owners");
        Ok(())
    }

    async fn create_side_table(&self, table_ref: &TableRef) -> Result<()> {
        Box::pin(self.pattern.sibling(&table_ref.name).open_as(table_ref.schema)).await.map(drop)
    }

    fn choose<'a>(&'a self, layout: Layout, side_table: &'a TableRef) -> &'a TableRef {
        if layout == Layout::SingleTable { &self.leases } else { side_table }
    }
}

/// Among the leases, a row that does not say what it is would pass for one.
fn tag(write: ItemUpdate, layout: Layout, entity: &str) -> ItemUpdate {
    write.set_if_known(ENTITY_TYPE, (layout == Layout::SingleTable).then(|| text(entity)))
}

/// `None` for a table that is billed on demand.
fn capacity_of(table: &TableDescription) -> Option<ProvisionedThroughput> {
    let capacity = table.provisioned_throughput()?;
    let units = ProvisionedThroughput::builder()
        .set_read_capacity_units(capacity.read_capacity_units.filter(|&units| units > 0))
        .set_write_capacity_units(capacity.write_capacity_units);
    units.build().ok()
}
