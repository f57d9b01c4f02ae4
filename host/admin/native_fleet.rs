//! Reading a fleet that uses Leasehold's own protocol.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::describe::{CacheKey, Describer};
use super::{FleetSource, LeaseInfo, ListedLease, RawSnapshot};
use crate::Result;
use crate::fleet::view::Reflector;
use crate::lease::LeaseRow;
use crate::member::Timing;
use crate::names::Key;
use crate::placement::{Ages, PlacementState, PlacementTimers};
use crate::runtime::Instant;
use crate::store::{Client, Kind};

pub(super) struct NativeFleet {
    client: Client,
    timing: Timing,
    cache: Mutex<FleetCache>,
}

struct FleetCache {
    reflector: Reflector,
    read_at: Option<Instant>,
    /// Reused while nothing changes, so that an idle fleet's leases are not described again.
    described: Option<(CacheKey, Arc<Vec<ListedLease>>)>,
    write_blocker: Option<String>,
}

impl NativeFleet {
    pub fn new(client: Client, timing: Timing) -> Self {
        let reflector = Reflector::new(client.clone(), timing);
        let cache = FleetCache { reflector, read_at: None, described: None, write_blocker: None };
        Self { client, timing, cache: Mutex::new(cache) }
    }
}

#[async_trait]
impl FleetSource for NativeFleet {
    fn interval(&self) -> Duration {
        self.timing.beat()
    }

    fn has_directory(&self) -> bool {
        true
    }

    async fn read_snapshot(&self) -> Result<RawSnapshot> {
        let env = &self.client.env;
        let FleetCache { reflector, read_at, described, write_blocker } =
            &mut *self.cache.lock().await;
        if read_at.is_none_or(|at| env.now().since(at) >= self.timing.lease / 2) {
            // A counter that has moved since an old read may have stopped long ago.
            reflector.view.members.retain(|_| false);
        }
        let now_ms = env.wall_ms();
        reflector.read_members().await?;
        *read_at = Some(env.now());
        reflector.read_the_rest().await?;
        while !reflector.view.leases.is_loaded() {
            reflector.read_the_rest().await?;
        }
        let describer = Describer::new(&reflector.view, now_ms);
        *write_blocker =
            if describer.is_any_beating() { None } else { self.client.write_blocker().await };
        let describer = describer.with_locked_store(write_blocker.is_some());
        let cache_key = describer.cache_key();
        described.take_if(|(old, _)| *old != cache_key);
        let (_, leases) = described.get_or_insert_with(|| (cache_key, describer.leases()));
        let snapshot = describer.raw_snapshot(Arc::clone(leases));
        let has_only_pools = snapshot.leases.is_empty()
            && snapshot.workers.is_empty()
            && !self.client.list_all(Kind::Pools).await?.is_empty();
        Ok(RawSnapshot { write_blocker: write_blocker.clone(), has_only_pools, ..snapshot })
    }

    async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>> {
        let rows = self.client.get_many(Kind::Leases, keys).await?;
        let rows = keys.iter().filter_map(|key| Some((key, rows.get(key.as_str())?.decode())));
        let cache = self.cache.lock().await;
        let describer = Describer::new(&cache.reflector.view, self.client.env.wall_ms())
            .with_locked_store(cache.write_blocker.is_some());
        let listed = rows.filter(|(_, row)| !row.as_ref().is_ok_and(|row: &LeaseRow| row.deleted));
        let assignees = |key| cache.reflector.view.leases.assignees(key);
        Ok(listed.map(|(key, row)| describer.lease(key, row.as_ref(), assignees(key))).collect())
    }

    async fn placement(&self) -> Result<PlacementState> {
        let (cache, env) = (self.cache.lock().await, &self.client.env);
        let timers = PlacementTimers::new(self.timing.lease, Duration::ZERO);
        let ages = Ages::Stamped { now_ms: env.wall_ms() };
        Ok(PlacementState::new(&cache.reflector.view, &timers, env.now(), ages))
    }
}
