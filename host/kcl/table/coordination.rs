//! What KCL 3 keeps besides leases: the mode, the lock, the workers' rows and the index of owners.

use aws_sdk_dynamodb::types::{
    CreateGlobalSecondaryIndexAction, GlobalSecondaryIndexUpdate, Projection, ProjectionType,
    ProvisionedThroughput, TableDescription,
};

use super::client::{Place, if_it_exists};
use super::{LeaseTable, Written};
use crate::kcl::rows::{
    ENTITY_TYPE, Item, LEASE_KEY, Layout, Lock, Migration, OWNER, Regime, WorkerRow, Write, text,
};
use crate::names::{Key, WorkerName};
use crate::store::dynamodb::{COMPLETE, string_keys};
use crate::{Error, Result};

const OWNER_INDEX: &str = "LeaseOwnerToLeaseKeyIndex";

impl LeaseTable {
    pub(crate) async fn regime(&self) -> Result<Regime> {
        let layout = if_it_exists(self.client.get(&self.coordinator, Layout::KEY).await)?;
        let layout = layout.map_or(Layout::SingleTable, |row| Layout::read(row.as_ref()));
        let place = self.choose(layout, &self.coordinator);
        let migration = Migration::read(self.client.get(place, Migration::KEY).await?.as_ref());
        let migration = migration.map_err(|fault| {
            let (key, table) = (Migration::KEY, &place.name);
            Error::StoreUnusable(format!("the row {key:?} of {table:?} states no mode: {fault}"))
        })?;
        Ok(Regime { layout, migration })
    }

    /// Puts a fleet that has no migration row into leader mode, with the layout that every KCL 3 reads.
    pub(crate) async fn found_leader_mode(&self, by: &WorkerName, now_ms: u64) -> Result<()> {
        self.create_side_table(&self.coordinator).await?;
        let founding = Migration::founding(by, now_ms);
        self.client.write(&self.coordinator, Migration::KEY, founding).await?;
        Ok(())
    }

    pub(crate) async fn lock(&self, layout: Layout) -> Result<Option<Lock>> {
        let place = self.choose(layout, &self.coordinator);
        let item = self.client.get(place, Lock::KEY).await?;
        item.map(|item| self.read(place, &item, Lock::read)).transpose().map_err(|fault| {
            let table = &place.name;
            Error::Conflict(format!("the leader's lock in {table:?} is malformed: {fault}"))
        })
    }

    pub(crate) async fn write_lock(&self, layout: Layout, write: Write) -> Result<Written<Item>> {
        let (place, write) =
            (self.choose(layout, &self.coordinator), tag(write, layout, Lock::ENTITY));
        Ok(self.client.write(place, Lock::KEY, write).await?)
    }

    pub(crate) async fn delete_lock(&self, layout: Layout, condition: Write) -> Result<bool> {
        Ok(self.client.delete(self.choose(layout, &self.coordinator), Lock::KEY, condition).await?)
    }

    /// Creates the table of workers if it is missing.
    pub(crate) async fn report(&self, layout: Layout, name: &WorkerName, row: Write) -> Result<()> {
        let (place, row) =
            (self.choose(layout, &self.workers), tag(row, layout, WorkerRow::ENTITY));
        let mut written = self.client.write(place, name, row.clone()).await;
        if layout == Layout::SideTables && written.as_ref().is_err_and(|it| it.table_is_missing) {
            self.create_side_table(place).await?;
            written = self.client.write(place, name, row).await;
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
        condition: Write,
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
    pub(crate) async fn provide_index(&self) -> Result<()> {
        let (client, place) = (&self.client, &self.leases);
        let describe = Box::pin(client.sdk.describe_table().table_name(&place.name).send());
        let table = client.call("DescribeTable", place, describe).await?.table;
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
        let request = (client.sdk.update_table().table_name(&place.name))
            .set_attribute_definitions(Some(definitions))
            .global_secondary_index_updates(addition.build());
        client.call("UpdateTable", place, Box::pin(request.send())).await?;
        tracing::info!(table = place.name, "creating the index of lease owners");
        Ok(())
    }

    async fn create_side_table(&self, place: &Place) -> Result<()> {
        Box::pin(self.pattern.sibling(&place.name).open_as(place.schema)).await.map(drop)
    }

    fn choose<'a>(&'a self, layout: Layout, side_table: &'a Place) -> &'a Place {
        if layout == Layout::SingleTable { &self.leases } else { side_table }
    }
}

/// Among the leases, a row that does not say what it is would pass for one.
fn tag(write: Write, layout: Layout, entity: &str) -> Write {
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
