//! Surveying a fleet that speaks our own protocol.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Mutex;

use super::describe::{Basis, Describer};
use super::{Findings, LeaseInfo, Source};
use crate::Result;
use crate::fleet::placement::{Ages, Board, Memory};
use crate::fleet::view::Mirror;
use crate::member::Timing;
use crate::names::Key;
use crate::runtime::Instant;
use crate::store::{Client, Kind};
use crate::tenancy::LeaseRow;

pub(super) struct OwnFleet {
    client: Client,
    timing: Timing,
    known: Mutex<Known>,
}

struct Known {
    mirror: Mirror,
    read_at: Option<Instant>,
    /// So that a survey of a fleet at rest does not describe each lease again.
    described: Option<(Basis, Arc<[LeaseInfo]>)>,
    write_blocker: Option<String>,
}

impl OwnFleet {
    pub fn new(client: Client, timing: Timing) -> Self {
        let known = Known {
            mirror: Mirror::new(client.clone(), timing),
            read_at: None,
            described: None,
            write_blocker: None,
        };
        Self { client, timing, known: Mutex::new(known) }
    }
}

#[async_trait]
impl Source for OwnFleet {
    fn interval(&self) -> Duration {
        self.timing.beat()
    }

    async fn survey(&self) -> Result<Findings> {
        let env = &self.client.env;
        let Known { mirror, read_at, described, write_blocker } = &mut *self.known.lock().await;
        if read_at.is_none_or(|at| env.now().since(at) >= self.timing.lease / 2) {
            // That a counter has moved since a look long ago does not show that it still does.
            mirror.view.roster.retain(|_| false);
        }
        let now_ms = env.wall_ms();
        mirror.read_members().await?;
        *read_at = Some(env.now());
        mirror.read_the_rest().await?;
        while !mirror.view.leases.is_loaded() {
            mirror.read_the_rest().await?;
        }
        let describer = Describer::new(&mirror.view, now_ms);
        *write_blocker = match describer.is_any_beating() {
            true => None,
            false => self.client.write_blocker().await,
        };
        let describer = describer.with_write_blocker(write_blocker.clone());
        let basis = describer.basis();
        described.take_if(|(known, _)| *known != basis);
        let (_, leases) = described.get_or_insert_with(|| (basis, describer.leases()));
        Ok(describer.findings(Arc::clone(leases)))
    }

    async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>> {
        let rows = self.client.get_many(Kind::Leases, keys).await?;
        let rows = keys.iter().filter_map(|key| Some((key, rows.get(key.as_str())?.decode())));
        let known = self.known.lock().await;
        let describer = Describer::new(&known.mirror.view, self.client.env.wall_ms())
            .with_write_blocker(known.write_blocker.clone());
        let listed = rows.filter(|(_, row)| !row.as_ref().is_ok_and(|row: &LeaseRow| row.deleted));
        let mentions = |key| known.mirror.view.leases.mentions(key);
        Ok(listed.map(|(key, row)| describer.lease(key, row.as_ref(), mentions(key))).collect())
    }

    async fn board(&self) -> Result<Board> {
        let (known, env) = (self.known.lock().await, &self.client.env);
        let memory = Memory::new(self.timing.lease, Duration::ZERO);
        let ages = Ages::Stamped { now_ms: env.wall_ms() };
        Ok(Board::new(&known.mirror.view, &memory, env.now(), ages))
    }
}
