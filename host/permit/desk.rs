//! Reading a pool's rows, and changing its size and queue.

use std::fmt::Display;
use std::time::Duration;

use super::error::Outcome;
use super::row::{Overlap, PoolRow, Resizing, check_size, no_such_pool, slot_key};
use super::standing::Standing;
use super::{AcquireError, PoolName};
use crate::Result;
use crate::lease::RowWrite;
use crate::store::{Client, Kind, Written};

/// The loser of a race for the pool's row waits up to this many times as long as its attempt took.
const WIDEST_BACKOFF: u32 = 64;
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

/// One pool in one store.
#[derive(Clone)]
pub(super) struct Desk {
    pub client: Client,
    pub pool: PoolName,
}

impl Desk {
    pub async fn read(&self) -> Outcome<PoolRow> {
        let row = self.client.get(Kind::Pools, &self.pool).await?;
        row.as_ref().map_or(Ok(PoolRow::UNUSED), PoolRow::decode).map_err(|it| self.damaged(it))
    }

    pub async fn read_with_slots(&self) -> Outcome<Standing> {
        loop {
            let pool = self.read().await?;
            let keys: Vec<_> = (0..pool.extent).map(|id| slot_key(&self.pool, id)).collect();
            let slots = self.client.get_many(Kind::Permits, keys).await?;
            let standing = Standing::new(&self.pool, pool, &slots);
            // If a resizing ended between the two reads, the holders may be under the new size.
            if !standing.awaits_holders() || self.read().await?.resizing == standing.pool.resizing {
                return Ok(standing);
            }
        }
    }

    /// The caller must have read this resizing, and after that found no id held.
    ///
    /// A take that it missed is undone, since the taker reads the pool's row after its take.
    pub async fn end_resizing(&self, resizing: Resizing) -> Outcome<()> {
        let end = |pool: &mut PoolRow| {
            pool.resizing.take_if(|present| *present == resizing);
            Ok(())
        };
        self.edit(end).await.map(drop)
    }

    /// Applies an idempotent change to the pool's row, and returns the row as it was before.
    ///
    /// After an error the write may yet land, but only on the version that it was made for. So a
    /// caller that repeats the change until it succeeds leaves nothing in flight.
    pub async fn edit(&self, change: impl Fn(&mut PoolRow) -> Outcome<()>) -> Outcome<PoolRow> {
        let (env, mut spread) = (&self.client.env, 1);
        loop {
            let (started, before) = (env.now(), self.read().await?);
            let mut after = before.clone();
            change(&mut after)?;
            if after == before {
                return Ok(before);
            }
            let RowWrite { condition, change } = after.replacement();
            match self.client.write(Kind::Pools, &self.pool, &condition, &change).await? {
                Written::Applied(_) => return Ok(before),
                Written::Refused(_) => tracing::debug!("a change of a queue lost a race"),
            }
            spread = (spread * 2).min(WIDEST_BACKOFF);
            env.sleep(env.jitter((env.now().since(started) * spread).min(LONGEST_BACKOFF))).await;
        }
    }

    /// If this fails, the waiters at the front find the free id within a beat.
    pub async fn announce_release(&self) {
        let RowWrite { condition, change } = PoolRow::note_of_release();
        let noted = self.client.write_idempotent(Kind::Pools, &self.pool, &condition, &change);
        if let Err(error) = noted.await {
            tracing::debug!(%error, "could not announce a release");
        }
    }

    pub fn damaged(&self, fault: impl Display) -> AcquireError {
        let (row, fault) = (self.pool.to_string(), fault.to_string());
        AcquireError::Damaged { collection: "pools", row, fault }
    }

    /// No one can tell whether an unreadable slot is held, so no one should wait for it.
    pub fn check_slots(&self, standing: &Standing) -> Outcome<()> {
        let Some((&id, fault)) = standing.unreadable.first_key_value() else { return Ok(()) };
        let (row, fault) = (slot_key(&self.pool, id), fault.to_string());
        Err(AcquireError::Damaged { collection: "permits", row, fault })
    }
}

/// Gives a pool another size, and returns the one that it had. See [`Pool::resize`](super::Pool::resize).
pub(crate) async fn resize(
    client: &Client,
    pool: &PoolName,
    size: u32,
    overlap: Overlap,
) -> Result<u32> {
    check_size(size)?;
    let desk = Desk { client: client.clone(), pool: pool.clone() };
    let change = |row: &mut PoolRow| {
        if row.is_unused() {
            return Err(no_such_pool(pool));
        }
        row.resize(size, overlap);
        Ok(())
    };
    Ok(desk.edit(change).await?.size)
}
