//! Keeping the routes current, by one read of the [`RouteLog`] each beat and on each hint.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::table::{RouteTable, route_in, shards_in};
use crate::Result;
use crate::names::Key;
use crate::routing::RouteLog;
use crate::runtime::Instant;
use crate::store::{Client, Digest, FULL_PAGE, Kind, SETTINGS, StoreResult, refuse_newer_format};

/// Until a leader has stated its own.
const DEFAULT_BEAT: Duration = Duration::from_secs(1);
/// Where reads are free, all leases are read again at this average rate, and at most once in ten
/// beats. That finds what changed while no worker led.
const RELOADED_PER_BEAT: usize = 100;

pub(super) struct Follower {
    client: Client,
    table: Arc<RouteTable>,
    /// The table has every change that this lists.
    log: Option<RouteLog>,
    loaded_at: Instant,
}

impl Follower {
    pub async fn load(client: Client, table: Arc<RouteTable>) -> Result<Self> {
        let (loaded_at, log) = (client.env.now(), read_log(&client).await?);
        let mut follower = Self { client, table, log, loaded_at };
        follower.reload().await?;
        follower.table.confirm(loaded_at);
        Ok(follower)
    }

    pub async fn run(mut self) {
        let (env, mut hints) = (self.client.env.clone(), self.client.watch(RouteLog::TOPIC));
        let (mut started, mut is_failing) = (env.now(), false);
        loop {
            env.before(started + self.beat(), hints.next()).await;
            hints.clear();
            started = env.now();
            let outcome = self.follow().await;
            match &outcome {
                Ok(()) if is_failing => tracing::info!("the directory is current again"),
                Err(error) if !is_failing => {
                    tracing::warn!(%error, "the directory cannot be read, and keeps its last map");
                }
                _ => {}
            }
            is_failing = outcome.is_err();
            if !is_failing {
                self.table.confirm(started);
            }
        }
    }

    fn beat(&self) -> Duration {
        self.log.as_ref().map_or(DEFAULT_BEAT, RouteLog::beat)
    }

    async fn follow(&mut self) -> Result<()> {
        let log = read_log(&self.client).await?;
        let missed = match (&self.log, &log) {
            _ if self.is_reload_due() => None,
            (Some(seen), Some(log)) => log.pages_since(seen.count),
            (None, None) => Some(&[][..]),
            _ => None,
        };
        match self.keys_in(missed).await? {
            Some(keys) => self.table.read_keys(&self.client, &keys).await?,
            None => self.reload().await?,
        }
        self.log = log;
        Ok(())
    }

    fn is_reload_due(&self) -> bool {
        let beats = (self.table.len() / RELOADED_PER_BEAT).max(10) as u32;
        !self.client.limits().bills_reads
            && self.client.env.now().since(self.loaded_at) >= self.beat() * beats
    }

    /// `None` if the pages are not known, or one has been collected.
    async fn keys_in(&self, pages: Option<&[Digest]>) -> StoreResult<Option<Vec<Key>>> {
        let Some(pages) = pages else { return Ok(None) };
        let mut keys = BTreeSet::new();
        for &page in pages {
            match self.client.get_document::<Vec<Key>>(page).await? {
                Some(listed) => keys.extend(listed),
                None => return Ok(None),
            }
        }
        Ok(Some(Vec::from_iter(keys)))
    }

    async fn reload(&mut self) -> Result<()> {
        tracing::debug!("the directory reads every lease");
        let (client, started) = (&self.client, self.client.env.now());
        let settings = client.get(Kind::Control, SETTINGS).await?;
        refuse_newer_format(settings.as_ref())?;
        self.table.set_shards(shards_in(settings.as_ref()), started);
        let mut cursor = None;
        loop {
            let sent = client.env.now();
            let page = client.list(Kind::Leases, cursor.as_deref(), FULL_PAGE).await?;
            let routes = (page.rows.iter())
                .filter_map(|(key, row)| Some((Key::new(key).ok()?, route_in(Some(row)))));
            self.table.update(client, routes.collect(), sent).await?;
            cursor = page.next;
            if cursor.is_none() {
                break;
            }
        }
        self.table.forget_older_than(started);
        self.loaded_at = started;
        Ok(())
    }
}

async fn read_log(client: &Client) -> StoreResult<Option<RouteLog>> {
    Ok(RouteLog::from_row(client.get(Kind::Control, RouteLog::KEY).await?.as_ref()))
}
