use std::time::Duration;

use humantime::format_duration;

use super::{MAX_WAITERS, PoolName};
use crate::store::StoreError;
use crate::{Cause, Error};

/// Why a call got no permit. It has left the queue, and no holder was disturbed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AcquireError {
    /// The pool is in use under another size.
    #[error(
        "the pool {pool:?} is in use with size {actual}, not {named}; name that size or none, \
         resize the pool, or wait until it is idle"
    )]
    #[non_exhaustive]
    SizeMismatch {
        /// The pool concerned.
        pool: PoolName,
        /// The size that this claimant named.
        named: u32,
        /// The size that the pool has.
        actual: u32,
    },

    /// The caller's time ran out.
    #[error("got no permit of the pool {pool:?} within {}", format_duration(*.timeout))]
    #[non_exhaustive]
    TimedOut {
        /// The pool concerned.
        pool: PoolName,
        /// How long the caller would wait.
        timeout: Duration,
    },

    /// No beat was applied in time. Another call starts afresh, at the back of the queue.
    #[error(
        "lost its place in the queue of the pool {pool:?}: the store was out of reach, or this \
         process was paused"
    )]
    #[non_exhaustive]
    Lapsed {
        /// The pool concerned.
        pool: PoolName,
    },

    /// [`MAX_WAITERS`] are waiting already.
    #[error("the pool {pool:?} has {MAX_WAITERS} waiters, which is the most; try again later")]
    #[non_exhaustive]
    QueueFull {
        /// The pool concerned.
        pool: PoolName,
    },

    /// A row makes no sense. It is left as it is, for someone to mend or delete.
    #[error("the row {row:?} in {collection} makes no sense: {fault}; mend or delete it")]
    #[non_exhaustive]
    Damaged {
        /// `pools` or `permits`.
        collection: &'static str,
        /// The row's key: the pool's name, or that and an id, as in `crawlers/3`.
        row: String,
        /// What is wrong with it.
        fault: String,
    },

    /// The store, or the operating system, failed.
    #[error(transparent)]
    Store(#[from] Error),
}

impl AcquireError {
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Store(Error::StoreUnavailable(_)))
    }
}

impl From<StoreError> for AcquireError {
    fn from(error: StoreError) -> Self {
        Self::Store(error.into())
    }
}

impl From<AcquireError> for Error {
    fn from(error: AcquireError) -> Self {
        match error {
            AcquireError::Store(error) => error,
            AcquireError::Lapsed { .. } => {
                Self::StoreUnavailable(Cause::new(error.to_string(), error))
            }
            AcquireError::Damaged { .. } => {
                Self::StoreUnusable(Cause::new(error.to_string(), error))
            }
            AcquireError::SizeMismatch { .. }
            | AcquireError::TimedOut { .. }
            | AcquireError::QueueFull { .. } => Self::Conflict(error.to_string()),
        }
    }
}

pub(super) type Outcome<T> = Result<T, AcquireError>;
