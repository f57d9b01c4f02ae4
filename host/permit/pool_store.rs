//! Reading a pool's rows, and changing its size and queue.

use std::fmt::Display;
use std::time::Duration;

use super::error::AcquireResult;
use super::pool_state::PoolState;
use super::row::{Overlap, PoolRow, Resizing, check_size, no_such_pool, slot_key};
use super::{AcquireError, PoolName};
use crate::Result;
use crate::lease::RowWrite;
use crate::store::{Change, Client, Condition, Kind, Written};

/// After losing a race, a writer waits up to this many times as long as its attempt took.
const MAX_BACKOFF_FACTOR: u32 = 64;
const LONGEST_BACKOFF: Duration = Duration::from_secs(2);

/// The rows of one pool.
#[derive(Clone)]
pub(super) struct PoolStore {
    pub client: Client,
    pub pool: PoolName,
}

impl PoolStore {
    pub async fn read(&self) -> AcquireResult<PoolRow> {
        let row = self.client.get(Kind::Pools, &self.pool).await?;
        row.as_ref().map_or(Ok(PoolRow::UNUSED), PoolRow::decode).map_err(|it| self.damaged(it))
    }

    pub async fn read_with_slots(&self) -> AcquireResult<PoolState> {
        loop {
            let pool = self.read().await?;
            let keys: Vec<_> = (0..pool.extent).map(|id| slot_key(&self.pool, id)).collect();
            let slots = self.client.get_many(Kind::Permits, keys).await?;
            let state = PoolState::new(&self.pool, pool, &slots);
            // If a resizing ended between the two reads, the holders may be under the new size.
            if !state.awaits_holders() || self.read().await?.resizing == state.pool.resizing {
                return Ok(state);
            }
        }
    }

    /// The caller must have read this resizing, and after that found no id held.
    ///
    /// A take that the caller missed is undone, since every take is followed by a read of the
    /// pool's row.
    pub async fn end_resizing(&self, resizing: Resizing) -> AcquireResult<()> {
        self.edit(|pool| _ = pool.resizing.take_if(|present| *present == resizing)).await.map(drop)
    }

    pub async fn edit(&self, change: impl Fn(&mut PoolRow)) -> AcquireResult<PoolRow> {
        self.try_edit(|pool| {
            change(pool);
            Ok(())
        })
        .await
    }

    /// Applies an idempotent change to the pool's row, and returns the row as it was before.
    ///
    /// After an error the write may yet land, but only on the version that it was made for. So a
    /// caller that repeats the change until it succeeds leaves nothing in flight.
    pub async fn try_edit(
        &self,
        change: impl Fn(&mut PoolRow) -> AcquireResult<()>,
    ) -> AcquireResult<PoolRow> {
        let (env, mut factor) = (&self.client.env, 1);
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
            factor = (factor * 2).min(MAX_BACKOFF_FACTOR);
            env.sleep(env.jitter((env.now().since(started) * factor).min(LONGEST_BACKOFF))).await;
        }
    }

    /// If this fails, the waiters at the front find the free id within a beat.
    pub async fn announce_release(&self) {
        let (condition, change) = (Condition::present(), Change::default().increment("releases"));
        let write = self.client.write_idempotent(Kind::Pools, &self.pool, &condition, &change);
        if let Err(error) = write.await {
            tracing::debug!(%error, "cannot announce a release");
        }
    }

    pub fn damaged(&self, fault: impl Display) -> AcquireError {
        let (row, fault) = (self.pool.to_string(), fault.to_string());
        AcquireError::Damaged { collection: "pools", row, fault }
    }

    /// An unreadable slot may or may not be held, so waiting for it could last for ever.
    pub fn check_slots(&self, state: &PoolState) -> AcquireResult<()> {
        let Some((&id, fault)) = state.unreadable.first_key_value() else { return Ok(()) };
        let (row, fault) = (slot_key(&self.pool, id), fault.to_string());
        Err(AcquireError::Damaged { collection: "permits", row, fault })
    }
}

/// Returns the previous size. See [`Pool::resize`](super::Pool::resize).
pub(crate) async fn resize(
    client: &Client,
    pool: &PoolName,
    size: u32,
    overlap: Overlap,
) -> Result<u32> {
    check_size(size)?;
    let store = PoolStore { client: client.clone(), pool: pool.clone() };
    let change = |row: &mut PoolRow| {
        if row.is_unused() {
            return Err(no_such_pool(pool));
        }
        row.resize(size, overlap);
        Ok(())
    };
    Ok(store.try_edit(change).await?.size)
}
