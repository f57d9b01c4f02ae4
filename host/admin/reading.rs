//! Reading the fleet. However many callers there are, the store is mirrored at most once a beat.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use tokio::sync::{MappedMutexGuard, MutexGuard};

use super::describe::Describer;
use super::{Admin, LeaseInfo, Listing, PolicyInfo, Status, WorkerInfo};
use crate::fleet::view::{Mirror, View};
use crate::member::Timing;
use crate::names::Key;
use crate::runtime::Instant;
use crate::store::{Client, Kind, StoreResult};
use crate::tenancy::LeaseRow;
use crate::{Error, Result};

const MAX_PAGE: usize = 1_000;

pub(super) struct Cache {
    mirror: Mirror,
    /// When the mirror was last refreshed, and how that went.
    refreshed: Option<(Instant, StoreResult<()>)>,
    pub policies: Option<(Instant, Vec<PolicyInfo>)>,
}

impl Cache {
    pub fn new(client: &Client, timing: Timing) -> Self {
        Self { mirror: Mirror::new(client.clone(), timing), refreshed: None, policies: None }
    }

    async fn refresh(&mut self) -> StoreResult<()> {
        self.mirror.read_members().await?;
        self.mirror.read_the_rest().await?;
        while !self.mirror.view.leases.is_loaded() {
            self.mirror.read_the_rest().await?;
        }
        Ok(())
    }
}

impl Admin {
    /// The leader, the policy, and how many leases are in each state.
    pub async fn status(&self) -> Result<Status> {
        self.describe(|fleet| fleet.status(self.app())).await
    }

    /// Every worker, in the order of their names.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        self.describe(|fleet| fleet.workers()).await
    }

    /// One lease, read afresh.
    pub async fn lease(&self, key: &str) -> Result<LeaseInfo> {
        let key = Key::new(key)?;
        self.read_leases(std::slice::from_ref(&key)).await?.pop().ok_or_else(|| no_such_lease(&key))
    }

    /// Up to `limit` leases (at most 1,000) in the order of their keys, read afresh.
    /// `cursor` is the `next` of the page before.
    pub async fn leases(&self, limit: usize, cursor: Option<&str>) -> Result<Listing<LeaseInfo>> {
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("the limit must be between 1 and {MAX_PAGE}")));
        }
        let after = cursor.map(decode_cursor).transpose()?;
        let view = self.view().await?;
        let listed = view.leases.listed_after(after.as_deref()).take(limit + 1);
        let mut keys: Vec<_> = listed.map(|(key, _)| key.clone()).collect();
        drop(view);
        let next =
            (keys.len() > limit).then(|| BASE64_URL_SAFE_NO_PAD.encode(keys[limit - 1].as_str()));
        keys.truncate(limit);
        Ok(Listing { items: self.read_leases(&keys).await?, next })
    }

    /// Every lease, in the order of their keys.
    pub async fn all_leases(&self) -> Result<Vec<LeaseInfo>> {
        let mut all = self.leases(MAX_PAGE, None).await?;
        while let Some(cursor) = all.next {
            let page = self.leases(MAX_PAGE, Some(&cursor)).await?;
            all.items.extend(page.items);
            all.next = page.next;
        }
        Ok(all.items)
    }

    async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>> {
        let rows = self.client().get_many(Kind::Leases, keys).await?;
        let rows = keys.iter().filter_map(|key| Some((key, rows.get(key.as_str())?.decode())));
        let rows: Vec<_> =
            rows.filter(|(_, row)| !row.as_ref().is_ok_and(|row: &LeaseRow| row.deleted)).collect();
        self.describe(|fleet| rows.iter().map(|(key, row)| fleet.lease(key, row)).collect()).await
    }

    pub(crate) fn app(&self) -> &str {
        &self.0.app
    }

    pub(crate) async fn describe<T>(&self, look: impl FnOnce(&Describer<'_>) -> T) -> Result<T> {
        let view = self.view().await?;
        Ok(look(&Describer::new(&view, self.client().env.wall_ms())))
    }

    pub(super) async fn view(&self) -> Result<MappedMutexGuard<'_, View>> {
        let (env, timing) = (&self.client().env, self.0.timing);
        let mut cache = self.0.cache.lock().await;
        let age = cache.refreshed.as_ref().map(|(at, _)| env.now().since(*at));
        if age.is_none_or(|age| age >= timing.beat()) {
            if age.is_none_or(|age| age >= timing.lease / 2) {
                // That a counter has moved since a look long ago does not show that it still does.
                cache.mirror.view.roster.retain(|_| false);
            }
            let outcome = cache.refresh().await;
            cache.refreshed = Some((env.now(), outcome));
        }
        cache.refreshed.iter().try_for_each(|(_, outcome)| outcome.clone())?;
        Ok(MutexGuard::map(cache, |cache| &mut cache.mirror.view))
    }

    /// So that whoever made a change sees it in their next read.
    pub(super) async fn forget_what_was_read(&self) {
        let mut cache = self.0.cache.lock().await;
        (cache.refreshed, cache.policies) = (None, None);
    }
}

pub(super) fn no_such_lease(key: &Key) -> Error {
    Error::NotFound(format!("there is no lease {key:?}; check the key, or add it"))
}

fn decode_cursor(cursor: &str) -> Result<String> {
    let text = BASE64_URL_SAFE_NO_PAD.decode(cursor).ok().and_then(|it| String::from_utf8(it).ok());
    text.ok_or_else(|| Error::Invalid("the cursor is not the `next` of an earlier page".into()))
}
