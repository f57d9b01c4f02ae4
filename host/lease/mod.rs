//! One lease: its row, the writes of its holder, and what its handler is given.

mod creation;
mod failure;
mod held;
#[cfg(feature = "fleet")]
mod holding;
mod row;

pub(crate) use self::failure::{FailedRun, Failure};
pub(crate) use self::held::{HeldLease, LeaseRef, WriteError};
#[cfg(feature = "fleet")]
pub use self::holding::*;
pub(crate) use self::row::{LeaseRow, MoveRequest, RowWrite};
