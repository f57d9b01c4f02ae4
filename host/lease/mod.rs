//! One lease: its row, the writes of its holder, and what its handler is given.

mod creation;
mod failure;
mod held;
#[cfg(feature = "fleet")]
mod holding;
mod row;

pub(crate) use self::failure::{FailedRun, Failure};
pub(crate) use self::held::{HeldLease, LeaseRef, WriteError};
#[cfg(feature = "kinesis")]
pub(crate) use self::holding::LeaseMap;
#[cfg(feature = "fleet")]
pub(crate) use self::holding::{
    Driver, Grant, Handler, LeaseSpec, LeaseUpdate, LeaseWriter, LoadMeter, RunEnd, UpdateRequest,
    backoff, boxed,
};
#[cfg(feature = "fleet")]
pub use self::holding::{HandlerResult, Lease};
pub(crate) use self::row::{LeaseRow, MoveRequest, RowWrite};
