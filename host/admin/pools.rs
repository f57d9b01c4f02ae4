//! Listing and resizing pools of permits.

use super::Admin;
use crate::history::{EventItem, EventKind};
use crate::permit::{self, Overlap, PoolInfo, PoolName};
use crate::{Error, Result};

impl Admin {
    /// Every pool of permits, with its holders and waiters, in the order of their names.
    pub async fn pools(&self) -> Result<Vec<PoolInfo>> {
        self.shared.pools.get(async { Ok(permit::list_pools(self.client()).await?) }).await
    }

    /// One pool of permits.
    pub async fn pool(&self, name: &str) -> Result<PoolInfo> {
        let found = self.pools().await?.into_iter().find(|pool| pool.name == name);
        found.ok_or_else(|| Error::NotFound(format!("there is no pool {name:?}; check the name")))
    }

    /// Changes the size of a pool, busy or not. Holders keep their ids, and no id is granted under
    /// the new size until they have all let go. New claimants must name the new size, or none.
    pub async fn resize_pool(&self, name: &str, size: u32) -> Result<()> {
        self.set_pool_size(name, size, Overlap::Forbidden).await
    }

    /// As [`resize_pool`](Self::resize_pool), but ids are granted under the new size at once, so it
    /// suits only a pool that limits concurrency.
    pub async fn resize_pool_with_overlap(&self, name: &str, size: u32) -> Result<()> {
        self.set_pool_size(name, size, Overlap::Allowed).await
    }

    async fn set_pool_size(&self, name: &str, size: u32, overlap: Overlap) -> Result<()> {
        let ends_a_wait =
            overlap == Overlap::Allowed && self.pool(name).await?.resizing_from.is_some();
        let old = permit::resize(self.client(), &PoolName::new(name)?, size, overlap).await?;
        self.shared.pools.invalidate().await;
        if old != size || ends_a_wait {
            let item = EventItem::of(name).was(Some(old)).now(Some(size));
            self.record(EventKind::Resized, 1, vec![item]).await;
        }
        Ok(())
    }
}
