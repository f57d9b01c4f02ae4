//! The contract that each kind of store fulfils.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Change, Condition, Row, StoreResult};

/// A kind of row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// One for each life of a process.
    Members,
    /// One for each key.
    Leases,
    /// The few that concern the whole fleet: settings, leadership, change log, version floor.
    Control,
    /// One for each version of an uploaded policy.
    Policies,
    /// One for each assignment, report or component.
    Blobs,
    /// The pieces of the blobs that are too large for one row.
    Chunks,
    /// The bounded record of what has happened.
    History,
    /// One for each pool of permits, with its queue.
    Pools,
    /// One for each id of a pool that has ever been held.
    Permits,
}

/// One application's rows of one kind.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Collection {
    /// The application.
    pub app: Arc<str>,
    /// The kind of row.
    pub kind: Kind,
}

/// This text is part of the stored format.
impl fmt::Display for Collection {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = match self.kind {
            Kind::Members => "members",
            Kind::Leases => "leases",
            Kind::Control => "control",
            Kind::Policies => "policies",
            Kind::Blobs => "blobs",
            Kind::Chunks => "chunks",
            Kind::History => "history",
            Kind::Pools => "pools",
            Kind::Permits => "permits",
        };
        write!(out, "{}#{kind}", self.app)
    }
}

/// Some rows of a collection. It may be short or empty and still not be the last.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The rows, with their keys.
    pub rows: Vec<(String, Row)>,
    /// Where the next page starts; `None` on the last.
    pub next: Option<String>,
}

impl Page {
    /// For stores that list in the order of their keys.
    pub(super) fn in_key_order(rows: Vec<(String, Row)>, limit: usize) -> Self {
        let next = rows.last().filter(|_| rows.len() >= limit).map(|(key, _)| key.clone());
        Self { rows, next }
    }
}

/// The store's answer to a write.
#[derive(Clone, Debug, PartialEq)]
pub enum Written {
    /// It is durable, and this is the new row.
    Applied(Row),
    /// The condition failed on this row.
    Refused(Option<Row>),
}

/// The most keys that one call to [`Backend::get_many`] may name.
pub(crate) const BATCH_LIMIT: usize = 100;

/// A store. Every read is strongly consistent row by row, and no write is ever retried.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// Another way to the same rows, which shares no connection with this one.
    async fn connect(&self) -> StoreResult<Arc<dyn Backend>>;

    /// One row.
    async fn get(&self, from: &Collection, key: &str) -> StoreResult<Option<Row>>;

    /// The rows that exist, of up to 100 distinct keys.
    async fn get_many(
        &self,
        from: &Collection,
        keys: &[String],
    ) -> StoreResult<BTreeMap<String, Row>>;

    /// Up to `limit` rows, in no stated order. A listing shows each row that exists throughout it.
    async fn list(
        &self,
        from: &Collection,
        cursor: Option<&str>,
        limit: usize,
    ) -> StoreResult<Page>;

    /// Cursors that every listing passes, in order. The stretches between them can be read at once.
    fn waypoints(&self, _kind: Kind) -> Vec<String> {
        Vec::new()
    }

    /// Changes or creates a row, if the condition holds.
    async fn write(
        &self,
        to: &Collection,
        key: &str,
        condition: &Condition,
        change: &Change,
    ) -> StoreResult<Written>;

    /// Deletes a row if the condition holds, and says whether it held.
    async fn delete(
        &self,
        from: &Collection,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool>;

    /// What keeps everyone from writing although reads succeed, if the store can tell.
    async fn write_blocker(&self) -> Option<String> {
        None
    }
}
