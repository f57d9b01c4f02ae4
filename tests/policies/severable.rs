//! A way to the store that can be cut, which to the rest of a fleet is a crash.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use leasehold::store::{
    Backend, Change, Collection, Condition, Page, Row, StoreError, StoreResult, Written,
};

#[derive(Clone)]
pub struct Severable {
    backend: Arc<dyn Backend>,
    severed: Arc<AtomicBool>,
}

impl Severable {
    pub fn new(backend: Arc<dyn Backend>) -> Self {
        Self { backend, severed: Arc::default() }
    }

    pub fn sever(&self) {
        self.severed.store(true, Ordering::Relaxed);
    }

    fn reach(&self) -> StoreResult<&dyn Backend> {
        match self.severed.load(Ordering::Relaxed) {
            true => Err(StoreError::Unavailable("severed".into())),
            false => Ok(&*self.backend),
        }
    }
}

#[async_trait]
impl Backend for Severable {
    async fn connect(&self) -> StoreResult<Arc<dyn Backend>> {
        Ok(Arc::new(Self { backend: self.reach()?.connect().await?, ..self.clone() }))
    }

    async fn get(&self, from: &Collection, key: &str) -> StoreResult<Option<Row>> {
        self.reach()?.get(from, key).await
    }

    async fn get_many(
        &self,
        from: &Collection,
        keys: &[String],
    ) -> StoreResult<BTreeMap<String, Row>> {
        self.reach()?.get_many(from, keys).await
    }

    async fn list(
        &self,
        from: &Collection,
        cursor: Option<&str>,
        limit: usize,
    ) -> StoreResult<Page> {
        self.reach()?.list(from, cursor, limit).await
    }

    async fn write(
        &self,
        to: &Collection,
        key: &str,
        condition: &Condition,
        change: &Change,
    ) -> StoreResult<Written> {
        self.reach()?.write(to, key, condition, change).await
    }

    async fn delete(
        &self,
        from: &Collection,
        key: &str,
        condition: &Condition,
    ) -> StoreResult<bool> {
        self.reach()?.delete(from, key, condition).await
    }
}
