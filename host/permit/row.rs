//! A pool's rows: one with its size and queue, and a lease row, or *slot*, for each id.
//!
//! Slots are never deleted, so an id's tokens rise for ever.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::AcquireResult;
use super::{AcquireError, MAX_SIZE, MAX_WAITERS, PoolName};
use crate::lease::{LeaseRow, RowWrite};
use crate::member::stated_duration;
use crate::names::{ClaimId, MemberId};
use crate::store::{Change, Condition, FORMAT, Row, Unreadable};
use crate::{Error, Result};

/// A version this high cannot come from counting, and would soon overflow.
const MAX_VERSION: u64 = 1 << 62;

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct PoolRow {
    /// Raised by every change of size or queue, each of which is conditional on it.
    pub version: u64,
    pub size: u32,
    /// The largest size since the pool last took one while idle. No id from here on is held.
    pub extent: u32,
    /// While this is set no id is granted, so every holder is from before it.
    pub resizing: Option<Resizing>,
    pub queue: Vec<Waiter>,
    /// A hint, which tells waiters when the slots are worth reading.
    #[serde(default)]
    pub releases: u64,
}

/// A change of size that waits for the holders. The first claimant to find none left ends it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Resizing {
    /// The size under which ids were last granted.
    pub from: u32,
    /// The row's version before it began, which distinguishes it from a later one.
    pub after: u64,
}

/// Whether ids may be granted under a new size while some are held under the old.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Overlap {
    Forbidden,
    Allowed,
}

/// A claim stays in the queue until after its take, so a reader always finds it in one or the
/// other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Waiter {
    pub claim: ClaimId,
    pub member: MemberId,
    pub duration_ms: u64,
    pub since_ms: u64,
}

impl Waiter {
    pub fn duration(&self) -> Duration {
        stated_duration(self.duration_ms)
    }
}

pub(super) fn check_size(size: u32) -> Result<()> {
    if (1..=MAX_SIZE).contains(&size) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "a pool size of {size} is out of range; choose between 1 and {MAX_SIZE}"
    )))
}

pub(super) fn no_such_pool(pool: &PoolName) -> AcquireError {
    let advice = "a pool is made by the first claimant that names its size";
    Error::NotFound(format!("there is no pool {pool:?}; {advice}")).into()
}

impl PoolRow {
    /// Stands for a row that does not exist.
    pub const UNUSED: Self =
        Self { version: 0, size: 0, extent: 0, resizing: None, queue: Vec::new(), releases: 0 };

    pub fn decode(row: &Row) -> Result<Self, Unreadable> {
        let pool: Self = row.decode()?;
        let Self { size, extent, .. } = pool;
        if !(1..=extent).contains(&size) || extent > MAX_SIZE {
            return Err(Unreadable::Malformed(format!(
                "its size is {size} and its extent {extent}, where 1 <= size <= extent <= {MAX_SIZE}"
            )));
        }
        check_version(pool.version).map(|()| pool)
    }

    pub fn is_unused(&self) -> bool {
        self.version == 0
    }

    /// How many are ahead of this claim.
    pub fn position_of(&self, claim: ClaimId) -> Option<usize> {
        self.queue.iter().position(|waiter| waiter.claim == claim)
    }

    /// Adds a waiter. One that names another size is refused, unless the pool is still at the
    /// version at which it was seen idle: anyone who has joined since has raised that.
    pub fn admit(
        &mut self,
        pool: &PoolName,
        waiter: &Waiter,
        named: Option<u32>,
        idle_at: Option<u64>,
    ) -> AcquireResult<()> {
        let size = named.unwrap_or(self.size);
        if self.position_of(waiter.claim).is_some() {
            return Ok(());
        } else if self.is_unused() && named.is_none() {
            return Err(no_such_pool(pool));
        } else if self.is_unused() || idle_at == Some(self.version) {
            (self.size, self.extent, self.resizing, self.queue) = (size, size, None, Vec::new());
        } else if self.size != size {
            return Err(self.mismatch(pool, size));
        } else if self.queue.len() >= MAX_WAITERS {
            return Err(AcquireError::QueueFull { pool: pool.clone() });
        }
        self.queue.push(waiter.clone());
        Ok(())
    }

    pub fn mismatch(&self, pool: &PoolName, named: u32) -> AcquireError {
        AcquireError::SizeMismatch { pool: pool.clone(), named, actual: self.size }
    }

    /// Returning to the size that a resizing started from cancels that resizing.
    pub fn resize(&mut self, size: u32, overlap: Overlap) {
        let resizing = self.resizing.unwrap_or(Resizing { from: self.size, after: self.version });
        self.resizing =
            Some(resizing).filter(|it| overlap == Overlap::Forbidden && it.from != size);
        (self.size, self.extent) = (size, self.extent.max(size));
    }

    pub fn grants_under(&self, size: u32) -> bool {
        self.size == size && self.resizing.is_none()
    }

    /// Stores this size and queue, if the row is still at the version that was read.
    pub fn replacement(&self) -> RowWrite {
        let condition = if self.is_unused() {
            Condition::absent()
        } else {
            Condition::present().equals("version", self.version)
        };
        let change = (Change::default().set("format", FORMAT).set("version", self.version + 1))
            .set("size", self.size)
            .set("extent", self.extent)
            .set("resizing", self.resizing)
            .set("queue", &self.queue);
        RowWrite { condition, change }
    }
}

pub(super) fn slot_key(pool: &str, id: u32) -> String {
    format!("{pool}/{id}")
}

pub(super) fn decode_slot(row: &Row) -> Result<LeaseRow, Unreadable> {
    let slot: LeaseRow = row.decode()?;
    check_version(slot.version).map(|()| slot)
}

fn check_version(version: u64) -> Result<(), Unreadable> {
    if (1..MAX_VERSION).contains(&version) {
        return Ok(());
    }
    Err(Unreadable::Malformed(format!("its version, {version}, is out of range")))
}
