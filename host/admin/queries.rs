//! Listing leases and workers. However many callers there are, the fleet is read once a beat.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;

use super::{
    Admin, FleetSnapshot, LeaseFilter, LeaseInfo, LeaseOrder, ListedLease, Listing, Status,
    WorkerInfo,
};
use crate::names::Key;
use crate::runtime::Executor;
use crate::{Error, Result};

const MAX_PAGE: usize = 1_000;
/// How old a snapshot may be for the first render of a page, in refresh intervals.
const RECENT: u32 = 5;

impl Admin {
    /// The verdict, the leader, the policy, and how many leases are in each state.
    pub async fn status(&self) -> Result<Status> {
        Ok(self.fleet_snapshot().await?.status.clone())
    }

    /// Every worker, in the order of their names.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>> {
        Ok(self.fleet_snapshot().await?.workers.clone())
    }

    /// The workers of one name: usually one, and never none.
    pub async fn workers_named(&self, name: &str) -> Result<Vec<WorkerInfo>> {
        let named: Vec<_> = self.fleet_snapshot().await?.workers_named(name).cloned().collect();
        let absent = || format!("no worker is named {name:?}; check the name, or start it");
        Some(named).filter(|it| !it.is_empty()).ok_or_else(|| Error::NotFound(absent()))
    }

    /// One lease, read from the store and not from the cache.
    pub async fn lease(&self, key: &str) -> Result<LeaseInfo> {
        let key = Key::new(key)?;
        self.read_leases(std::slice::from_ref(&key)).await?.pop().ok_or_else(|| no_such_lease(&key))
    }

    /// Up to `limit` leases (at most 1,000) in the filter's order, read from the store.
    /// `cursor` is the `next` of the page before.
    pub async fn leases(
        &self,
        filter: &LeaseFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Listing<LeaseInfo>> {
        let Listing { items, next } = {
            let fleet = self.fleet_snapshot().await?;
            let Listing { items, next } = fleet.page_of_leases(filter, limit, cursor)?;
            Listing { items: Vec::from_iter(items.into_iter().map(|it| it.key.clone())), next }
        };
        Ok(Listing { items: self.read_leases(&items).await?, next })
    }

    /// Every lease, in the order of their keys.
    pub async fn all_leases(&self) -> Result<Vec<LeaseInfo>> {
        self.all_leases_matching(&LeaseFilter::default()).await
    }

    pub(crate) async fn all_leases_matching(&self, filter: &LeaseFilter) -> Result<Vec<LeaseInfo>> {
        let keys = self.matching_keys(filter).await?;
        let mut all = Vec::with_capacity(keys.len());
        for page in keys.chunks(MAX_PAGE) {
            all.extend(self.read_leases(page).await?);
        }
        Ok(all)
    }

    /// The keys must be distinct.
    pub(crate) async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>> {
        self.fleet_snapshot().await?;
        self.shared.source.read_leases(keys).await
    }

    pub(crate) async fn fleet_snapshot(&self) -> Result<Arc<FleetSnapshot>> {
        let read = async {
            Ok(Arc::new(FleetSnapshot::new(self.app(), self.shared.source.read_snapshot().await?)))
        };
        self.shared.fleet_snapshot.get(read).await
    }

    /// Returns a recent snapshot at once, and refreshes it in the background, since reading a large
    /// fleet takes a second. For pages that show their data's age and update themselves.
    pub(crate) async fn recent_snapshot(&self) -> Result<Arc<FleetSnapshot>> {
        let max_age = self.refresh_interval() * RECENT;
        let Some(recent) = self.shared.fleet_snapshot.younger_than(max_age) else {
            return self.fleet_snapshot().await;
        };
        let admin = self.clone();
        let refresh = async move { drop(admin.fleet_snapshot().await) };
        self.client().env.spawn_detached(Executor::User, refresh);
        recent
    }
}

impl FleetSnapshot {
    pub fn page_of_leases(
        &self,
        filter: &LeaseFilter,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Listing<&ListedLease>> {
        let (after, matches) = (decode_cursor(cursor)?, filter.matcher());
        if filter.order != LeaseOrder::Key {
            let sort_key = |it: &&ListedLease| format!("{:020}{}", filter.order.rank(it), it.key);
            let leases = self.matching(filter);
            let start = leases.partition_point(|it| Some(sort_key(it)) <= after);
            return Listing::first(limit, leases.into_iter().skip(start), sort_key);
        }
        let start = self.leases.partition_point(|it| Some(it.key.as_str()) <= after.as_deref());
        let rest = self.leases[start..].iter().filter(|lease| matches(lease));
        Listing::first(limit, rest, |lease| lease.key.to_string())
    }

    pub fn page_of_workers(
        &self,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Listing<WorkerInfo>> {
        // No name has a line feed or anything below it, so these sort as the workers do.
        let sort_key = |worker: &WorkerInfo| format!("{}\n{}", worker.name, worker.id);
        let after = decode_cursor(cursor)?;
        let rest = self.workers.iter().skip_while(|worker| Some(sort_key(worker)) <= after);
        Listing::first(limit, rest.cloned(), sort_key)
    }
}

impl<T> Listing<T> {
    /// The cursor encodes the last item's sort key, so it stays valid when the list changes.
    pub(super) fn first(
        limit: usize,
        mut rest: impl Iterator<Item = T>,
        sort_key: impl Fn(&T) -> String,
    ) -> Result<Self> {
        if !(1..=MAX_PAGE).contains(&limit) {
            return Err(Error::Invalid(format!("the limit must be between 1 and {MAX_PAGE}")));
        }
        let items: Vec<_> = rest.by_ref().take(limit).collect();
        let next = rest.next().and(items.last()).map(|it| cursor_after(&sort_key(it)));
        Ok(Self { items, next })
    }
}

fn cursor_after(sort_key: &str) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(sort_key)
}

pub(super) fn decode_cursor(cursor: Option<&str>) -> Result<Option<String>> {
    let decode = |cursor| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
    let refusal = || Error::Invalid("the cursor is not the `next` of an earlier page".into());
    cursor.map(|cursor| decode(cursor).ok_or_else(refusal)).transpose()
}

pub(crate) fn no_such_lease(key: &str) -> Error {
    Error::NotFound(format!("there is no lease {key:?}; check the key, or add it"))
}
