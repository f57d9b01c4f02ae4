use crate::names::Key;

/// A result whose error is Leasehold's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong, sorted by what the caller should do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The holding has ended. Stop working on the lease: trying again cannot succeed.
    #[error("no longer the holder of {key:?}: {reason}")]
    #[non_exhaustive]
    NotHolder {
        /// The lease concerned.
        key: Key,
        /// How the holding ended.
        reason: LossReason,
    },

    /// The store did not answer in time. A write may or may not have happened, and can be repeated.
    #[error("the store is unavailable: {0}")]
    StoreUnavailable(String),

    /// The store cannot be used until someone mends it: credentials, rights, keys or format.
    #[error("{0}")]
    StoreUnusable(String),

    /// Kinesis did not answer, or refused a call.
    #[error("{0}")]
    Kinesis(String),

    /// An argument or a setting was refused. Nothing was changed.
    #[error("{0}")]
    Invalid(String),

    /// There is no such lease or policy.
    #[error("{0}")]
    NotFound(String),

    /// The request makes sense, but not in the present state.
    #[error("{0}")]
    Conflict(String),

    /// The operating system refused a thread or a process.
    #[error("{0}")]
    System(String),
}

impl Error {
    pub(crate) fn protocol_stopped() -> Self {
        Self::System("the protocol's thread has stopped".into())
    }
}

/// How a holding ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// No beat was applied in time: the store was out of reach, or this process was paused.
    #[error("this worker could not renew its leases in time")]
    Lapsed,
    /// The handler was asked to finish, and did not return within the handoff timeout.
    #[error("the handler did not finish within the handoff timeout")]
    HandoffTimedOut,
    /// The row shows another holder, or the key was removed and added again.
    #[error("the lease was taken over or made again")]
    Superseded,
    /// The handler returned, and the lease was freed.
    #[error("the handler returned")]
    Released,
}
