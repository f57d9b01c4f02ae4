//! The stored count of the shards that texts are hashed to, and their keys.

use std::convert::Infallible;
use std::future::ready;
use std::num::NonZeroU32;

use super::{Admin, MAX_LEASES};
use crate::fleet::hints::notify_leader;
use crate::fleet::rows::{Settings, read_floor};
use crate::history::{EventItem, EventKind};
use crate::idle_check::{Heartbeats, watch};
use crate::lease::LeaseRow;
use crate::routing::{check_shard_count, shard_key};
use crate::store::Kind;
use crate::{Error, Result};

impl Admin {
    /// How many shards texts are [hashed to](crate::directory::shard_of), if a count is stored.
    pub async fn shards(&self) -> Result<Option<u32>> {
        Ok(self.read_settings().await?.shards.map(NonZeroU32::get))
    }

    /// Stores the count if none is stored, and makes sure that `shard-0` to `shard-(count - 1)`
    /// exist. It refuses a count other than the stored one.
    pub async fn add_shards(&self, count: u32) -> Result<()> {
        check_shard_count(self.store_first_count(count).await?, count)?;
        self.add_shard_keys(count).await
    }

    /// Adds the shards' keys and replaces the count, which sends most texts to another shard. No
    /// state moves with them, and no key is removed. Callers with the old count are then refused.
    ///
    /// A stored count cannot be changed while a worker runs. After a crash, it takes a lease duration
    /// to make sure that none does.
    pub async fn set_shards(&self, count: u32) -> Result<()> {
        let shards = Some(valid_count(count)?);
        if self.shards().await?.is_some_and(|stored| stored != count) {
            self.refuse_beside_workers().await?;
        }
        self.add_shard_keys(count).await?;
        let item = |old: &Settings| EventItem::of("shards").was(old.shards).now(shards);
        let set = |settings| ready(Ok(Settings { shards, ..settings }));
        self.edit_settings(EventKind::Resharded, item, set).await
    }

    /// A text's old shard would keep its state, while another shard served it.
    async fn refuse_beside_workers(&self) -> Result<()> {
        let client = self.client();
        let first = Heartbeats::read(client).await?.of_workers();
        let look = || async {
            Ok(((), Heartbeats::read(client).await?.of_workers().activity_since(&first)))
        };
        match watch(&client.env, first.longest_duration(), look).await? {
            ((), None) => Ok(()),
            ((), Some(evidence)) => Err(Error::Conflict(format!(
                "another count of shards would give a text two holders, since {evidence}; stop \
                 every worker first"
            ))),
        }
    }

    /// Adds shards, and adds them again whenever the store has lost them, as when it is emptied. One
    /// that an operator removes stays removed. This returns only if they cannot be added at first.
    pub(crate) async fn keep_shards(&self, count: u32) -> Result<Infallible> {
        let (env, timing) = (&self.client().env, self.shared.timing);
        let Some(last) = (0..count).map(shard_key).max() else {
            return std::future::pending().await;
        };
        // The version of the last key's row, once all have been added.
        let mut version = None;
        let mut were_added = false;
        loop {
            let outcome = match version {
                None => self.add_shards_under_any_count(count).await.map(|()| Some(1)),
                Some(seen) => self.version_unless_lost(&last, seen).await,
            };
            match outcome {
                Ok(found) => (version, were_added) = (found, true),
                Err(error) if !were_added && !matches!(error, Error::StoreUnavailable(_)) => {
                    return Err(error);
                }
                Err(error) if version.is_none() => {
                    tracing::warn!(%error, "cannot add the keys yet")
                }
                Err(error) => tracing::debug!(%error, "cannot check the keys"),
            }
            env.sleep(if version.is_some() { timing.lease * 2 } else { timing.beat() }).await;
        }
    }

    /// A fleet that hashes nothing may raise `--shards` freely, so another count is no error here.
    async fn add_shards_under_any_count(&self, count: u32) -> Result<()> {
        self.add_shard_keys(count).await?;
        match self.store_first_count(count).await {
            Ok(Some(stored)) if stored.get() != count => tracing::info!(
                "texts are still hashed to {stored} shards; to change that, stop the workers and run \
                 `leasehold shards set {count}`"
            ),
            // Settings that cannot be read stop no worker.
            Err(error @ Error::StoreUnusable(_)) => {
                tracing::warn!(%error, "cannot store the count of shards")
            }
            outcome => drop(outcome?),
        }
        Ok(())
    }

    async fn add_shard_keys(&self, count: u32) -> Result<()> {
        self.add_keys((0..count).map(shard_key)).await.map(drop)
    }

    /// Returns the count that is then stored.
    async fn store_first_count(&self, count: u32) -> Result<Option<NonZeroU32>> {
        let count = valid_count(count)?;
        self.shared.source.allows(EventKind::Resharded)?;
        let keep =
            |old: Settings| ready(Ok(Settings { shards: old.shards.or(Some(count)), ..old }));
        if self.write_settings(keep).await?.is_some() {
            notify_leader(self.client()).await;
        }
        Ok(self.read_settings().await?.shards)
    }

    /// A row that was removed and collected has raised the floor to its version. A lost one has not.
    async fn version_unless_lost(&self, key: &str, seen: u64) -> Result<Option<u64>> {
        Ok(match self.client().get(Kind::Leases, key).await? {
            Some(row) => Some(row.decode().map_or(seen, |row: LeaseRow| row.version)),
            None => (read_floor(self.client()).await? >= seen).then_some(seen),
        })
    }
}

fn valid_count(count: u32) -> Result<NonZeroU32> {
    NonZeroU32::new(count).filter(|_| count as usize <= MAX_LEASES).ok_or_else(|| {
        Error::Invalid(format!("{count} shards are out of range; give 1 to {MAX_LEASES}"))
    })
}
