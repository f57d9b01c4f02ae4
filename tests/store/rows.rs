//! One collection of a store, in JSON, so that a test reads as what it claims.

use std::sync::Arc;

use leasehold::Store;
use leasehold::store::{Backend, Change, Collection, Condition, Kind, Row, StoreResult, Written};
use leasehold::unstable::backend_of;
use serde_json::Value;

#[derive(Clone)]
pub struct Rows {
    pub backend: Arc<dyn Backend>,
    pub collection: Collection,
}

pub fn row(attributes: Value) -> Row {
    Row(serde_json::from_value(attributes).unwrap())
}

impl Rows {
    pub fn of(store: &Store) -> Self {
        let collection = Collection { app: "shop".into(), kind: Kind::Leases };
        Self { backend: backend_of(store), collection }
    }

    pub fn beside(&self, app: &str, kind: Kind) -> Self {
        Self { collection: Collection { app: app.into(), kind }, ..self.clone() }
    }

    pub async fn reconnected(&self) -> Self {
        Self { backend: self.backend.connect().await.unwrap(), ..self.clone() }
    }

    pub async fn get(&self, key: &str) -> Option<Row> {
        self.backend.get(&self.collection, key).await.unwrap()
    }

    pub async fn write(&self, key: &str, when: &Condition, change: &Change) -> Written {
        self.backend.write(&self.collection, key, when, change).await.unwrap()
    }

    pub async fn put(&self, key: &str, attributes: Value) {
        let written = self.write(key, &Condition::default(), &Change::to(&attributes)).await;
        assert!(matches!(written, Written::Applied(_)));
    }

    /// Adds 1 to the attribute `count`.
    pub async fn count(&self, key: &str) -> StoreResult<Written> {
        let change = Change::default().increment("count");
        self.backend.write(&self.collection, key, &Condition::default(), &change).await
    }

    /// Every key that a listing shows, sorted, with any repeats.
    pub async fn keys(&self, limit: usize) -> Vec<String> {
        let (mut keys, mut cursor) = (Vec::new(), None);
        loop {
            let page = self.backend.list(&self.collection, cursor.as_deref(), limit).await.unwrap();
            assert!(page.rows.len() <= limit);
            keys.extend(page.rows.into_iter().map(|(key, _)| key));
            cursor = page.next;
            if cursor.is_none() {
                keys.sort();
                return keys;
            }
        }
    }
}
