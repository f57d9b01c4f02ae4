//! Reading a whole fleet.

use std::collections::BTreeMap;

use super::client::{Scanned, TableRef, if_it_exists};
use super::{LeaseTable, is_lease};
use crate::Result;
use crate::kcl::LeaseRecord;
use crate::kcl::rows::{
    ENTITY_TYPE, Item, LEASE_KEY, Layout, Malformed, MigrationState, WorkerRow,
};
use crate::names::{Key, WorkerName};

/// What one scan found. It is not a snapshot: each row was read at its own moment.
#[derive(Default)]
pub(crate) struct Scan {
    pub leases: BTreeMap<Key, LeaseRecord>,
    pub malformed_leases: BTreeMap<String, Malformed>,
    pub workers: BTreeMap<WorkerName, WorkerRow>,
    pub malformed_workers: BTreeMap<String, Malformed>,
    /// The read units that DynamoDB charged for it.
    pub units: f64,
}

impl Scan {
    /// A parent that has no lease holds up nothing. One that is malformed may be unfinished.
    pub fn awaited_parent(&self, lease: &LeaseRecord) -> Option<Key> {
        lease.parent_keys().find(|parent| {
            self.leases.get(parent).is_some_and(|it| !it.is_finished())
                || self.malformed_leases.contains_key(parent.as_str())
        })
    }
}

impl LeaseTable {
    /// The lease table alone. The scan is eventually consistent, at half the price: whatever is
    /// decided from it is a conditional write.
    pub(crate) async fn scan(&self) -> Result<Scan> {
        Ok(self.parse_items(self.client.scan(&self.leases, false).await?))
    }

    /// It shows every write that was acknowledged before it began.
    pub(crate) async fn scan_consistently(&self) -> Result<Scan> {
        Ok(self.parse_items(self.client.scan(&self.leases, true).await?))
    }

    fn parse_items(&self, scanned: Scanned) -> Scan {
        let mut scan = Scan { units: scanned.units, ..Scan::default() };
        for item in scanned.items {
            if item.text(ENTITY_TYPE) == Some(WorkerRow::ENTITY) {
                self.add_worker(&mut scan, &self.leases, &item);
            } else if is_lease(&item) {
                match self.read(&self.leases, &item, LeaseRecord::read) {
                    Ok(lease) => drop(scan.leases.insert(lease.key.clone(), lease)),
                    Err(fault) => {
                        let key = item.text(LEASE_KEY).unwrap_or_default();
                        scan.malformed_leases.insert(key.to_owned(), fault);
                    }
                }
            }
        }
        scan
    }

    /// With the workers from both tables, since a fleet on its way to a single one uses both.
    pub(crate) async fn scan_with_workers(&self, migration: MigrationState) -> Result<Scan> {
        let mut scan = self.scan().await?;
        if migration.layout() == Layout::SideTables && migration.report_layout().is_some() {
            let scanned =
                if_it_exists(self.client.scan(&self.workers, false).await)?.unwrap_or_default();
            scanned.items.iter().for_each(|item| self.add_worker(&mut scan, &self.workers, item));
            scan.units += scanned.units;
        }
        Ok(scan)
    }

    fn add_worker(&self, scan: &mut Scan, from: &TableRef, item: &Item) {
        match self.read(from, item, |item| WorkerRow::read(item, from.key_attribute())) {
            Ok(row) if scan.workers.get(&row.name).is_some_and(|it| it.updated > row.updated) => {}
            Ok(row) => drop(scan.workers.insert(row.name.clone(), row)),
            Err(fault) => {
                let key = item.text(from.key_attribute()).unwrap_or_default();
                scan.malformed_workers.insert(key.to_owned(), fault);
            }
        }
    }
}
