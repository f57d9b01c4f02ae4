//! The calls that KCL's protocol makes on its tables. The simulation implements them in memory.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::Error;
use crate::kcl::rows::{Item, ItemUpdate};
use crate::names::WorkerName;
use crate::store::StoreError;
use crate::store::dynamodb::Schema;

/// One of the fleet's three tables.
#[derive(Clone, Debug)]
pub struct TableRef {
    pub name: String,
    pub(super) schema: &'static Schema,
}

impl TableRef {
    pub fn key_attribute(&self) -> &'static str {
        self.schema.keys[0]
    }
}

pub struct TableError {
    pub error: StoreError,
    pub table_is_missing: bool,
}

impl From<TableError> for Error {
    fn from(failure: TableError) -> Self {
        failure.error.into()
    }
}

pub type TableResult<T> = Result<T, TableError>;

/// `None` if the table does not exist.
pub(super) fn if_it_exists<T>(outcome: TableResult<T>) -> TableResult<Option<T>> {
    match outcome {
        Err(failure) if failure.table_is_missing => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The answer to a conditional write.
#[derive(Clone, Debug, PartialEq)]
pub enum Written<T> {
    /// It is durable, and this is the new row.
    Applied(T),
    /// The row had changed. This is what it now says, unless it is gone or malformed.
    Refused(Option<T>),
}

/// A table's items, with the read units that they cost.
#[derive(Default)]
pub struct Scanned {
    pub items: Vec<Item>,
    pub units: f64,
}

/// Each call has a timeout, and no write is ever retried.
#[async_trait]
pub trait TableClient: Send + Sync {
    /// The same tables, over connections of its own. They live on the runtime that first uses them.
    fn reconnect(&self, timeout: Duration) -> Arc<dyn TableClient>;

    /// It is strongly consistent.
    async fn get(&self, from: &TableRef, key: &str) -> TableResult<Option<Item>>;

    async fn scan(&self, from: &TableRef, consistent: bool) -> TableResult<Scanned>;

    /// The entries for this `leaseOwner` in the index of owners, which may lag.
    async fn owned_by(&self, from: &TableRef, owner: &WorkerName) -> TableResult<Vec<Item>>;

    async fn write(
        &self,
        to: &TableRef,
        key: &str,
        write: ItemUpdate,
    ) -> TableResult<Written<Item>>;

    /// Returns whether the condition held.
    async fn delete(&self, from: &TableRef, key: &str, condition: ItemUpdate) -> TableResult<bool>;

    /// Creates the table if it is missing, and waits until it is ready.
    async fn ensure_table(&self, table: &TableRef) -> crate::Result<()>;

    /// Starts to build the index of owners, unless the table has it. Says whether it is being built.
    async fn ensure_owner_index(&self, table: &TableRef) -> TableResult<bool>;

    /// Fails for a table on which two regions could each win the same conditional write.
    async fn check_safe_to_write(&self, table: &TableRef) -> crate::Result<()>;
}
