//! Rows in one process's memory.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;

use super::{Backend, Change, Collection, Condition, Page, Row, StoreResult, Written};
use crate::runtime::lock;

type Rows = BTreeMap<String, Row>;

#[derive(Clone, Default)]
pub(super) struct Memory(Arc<Mutex<BTreeMap<Collection, Rows>>>);

impl Memory {
    fn with<T>(&self, collection: &Collection, visit: impl FnOnce(&mut Rows) -> T) -> T {
        visit(lock(&self.0).entry(collection.clone()).or_default())
    }
}

#[async_trait]
impl Backend for Memory {
    async fn connect(&self) -> StoreResult<Arc<dyn Backend>> {
        Ok(Arc::new(self.clone()))
    }

    async fn get(&self, from: &Collection, key: &str) -> StoreResult<Option<Row>> {
        Ok(self.with(from, |rows| rows.get(key).cloned()))
    }

    async fn get_many(&self, from: &Collection, keys: &[String]) -> StoreResult<Rows> {
        Ok(self.with(from, |rows| {
            keys.iter().filter_map(|key| Some((key.clone(), rows.get(key)?.clone()))).collect()
        }))
    }

    async fn list(
        &self,
        from: &Collection,
        cursor: Option<&str>,
        limit: usize,
    ) -> StoreResult<Page> {
        let rest = (cursor.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let rows = self.with(from, |rows| {
            let page = rows.range::<str, _>(rest).take(limit);
            page.map(|(key, row)| (key.clone(), row.clone())).collect()
        });
        Ok(Page::in_key_order(rows, limit))
    }

    async fn write(
        &self,
        to: &Collection,
        key: &str,
        condition: &Condition,
        change: &Change,
    ) -> StoreResult<Written> {
        self.with(to, |rows| {
            let present = rows.get(key).cloned();
            if !condition.holds_for(present.as_ref()) {
                return Ok(Written::Refused(present));
            }
            let row = change.applied_to(present.unwrap_or_default())?;
            rows.insert(key.to_owned(), row.clone());
            Ok(Written::Applied(row))
        })
    }

    async fn delete(
        &self,
        from: &Collection,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        Ok(self.with(from, |rows| {
            let holds = condition.holds_for(rows.get(key));
            if holds {
                rows.remove(key);
            }
            holds
        }))
    }
}
