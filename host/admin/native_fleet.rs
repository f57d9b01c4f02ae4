//! Surveying a fleet that speaks our own protocol.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::describe::{Basis, Describer};
use super::{LeaseInfo, RawSnapshot, Source};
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
    known: Mutex<Known>,
}

struct Known {
    reflector: Reflector,
    read_at: Option<Instant>,
    /// So that a survey of a fleet at rest does not describe each lease again.
    described: Option<(Basis, Arc<[LeaseInfo]>)>,
    write_blocker: Option<String>,
}

impl NativeFleet {
    pub fn new(client: Client, timing: Timing) -> Self {
        let known = Known {
            reflector: Reflector::new(client.clone(), timing),
            read_at: None,
            described: None,
            write_blocker: None,
        };
        Self { client, timing, known: Mutex::new(known) }
    }
}

#[async_trait]
impl Source for NativeFleet {
    fn interval(&self) -> Duration {
        self.timing.beat()
    }

    async fn survey(&self) -> Result<RawSnapshot> {
        let env = &self.client.env;
        let Known { reflector, read_at, described, write_blocker } = &mut *self.known.lock().await;
        if read_at.is_none_or(|at| env.now().since(at) >= self.timing.lease / 2) {
            // That a counter has moved since a look long ago does not show that it still does.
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
        *write_blocker = match describer.is_any_beating() {
            true => None,
            false => self.client.write_blocker().await,
        };
        let describer = describer.with_write_blocker(write_blocker.clone());
        let basis = describer.basis();
        described.take_if(|(known, _)| *known != basis);
        let (_, leases) = described.get_or_insert_with(|| (basis, describer.leases()));
        Ok(describer.raw_snapshot(Arc::clone(leases)))
    }

    async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>> {
        let rows = self.client.get_many(Kind::Leases, keys).await?;
        let rows = keys.iter().filter_map(|key| Some((key, rows.get(key.as_str())?.decode())));
        let known = self.known.lock().await;
        let describer = Describer::new(&known.reflector.view, self.client.env.wall_ms())
            .with_write_blocker(known.write_blocker.clone());
        let listed = rows.filter(|(_, row)| !row.as_ref().is_ok_and(|row: &LeaseRow| row.deleted));
        let assigned = |key| known.reflector.view.leases.assigned(key);
        Ok(listed.map(|(key, row)| describer.lease(key, row.as_ref(), assigned(key))).collect())
    }

    async fn placement(&self) -> Result<PlacementState> {
        let (known, env) = (self.known.lock().await, &self.client.env);
        let timers = PlacementTimers::new(self.timing.lease, Duration::ZERO);
        let ages = Ages::Stamped { now_ms: env.wall_ms() };
        Ok(PlacementState::new(&known.reflector.view, &timers, env.now(), ages))
    }
}
