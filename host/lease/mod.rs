//! One lease: its row, the writes of its holder, and what its handler is given.

mod address;
#[cfg(all(feature = "dynamodb", feature = "fleet"))]
mod dynamodb;
mod failure;
mod held;
#[cfg(feature = "fleet")]
mod holding;
mod row;
mod schedule_progress;
mod send_edit;
mod transactions;

pub use self::address::Address;
#[cfg(all(feature = "dynamodb", feature = "fleet"))]
pub use self::dynamodb::DynamoDbCheckpoints;
pub(crate) use self::failure::{FailedRun, Failure, shortened_error};
pub(crate) use self::held::{HeldLease, LeaseRef, WriteError};
#[cfg(feature = "kinesis")]
pub(crate) use self::holding::LeaseMap;
#[cfg(feature = "kcl")]
pub(crate) use self::holding::Mailbox;
#[cfg(feature = "fleet")]
pub(crate) use self::holding::{
    BACKLOG, BEHIND, Driver, FAILURES, Grant, Handler, Lag, LeaseSpec, LeaseUpdate, LeaseWriter,
    LoadMeter, Prepare, RunEnd, STALL_AFTER, UpdateRequest, backoff, boxed, boxed_with_prepare,
    outcome_of,
};
#[cfg(feature = "fleet")]
pub use self::holding::{HandlerResult, Lease, WarmUp};
pub(crate) use self::row::{LeaseRow, MoveRequest, RowWrite};
pub use self::schedule_progress::FinishedRun;
pub(crate) use self::schedule_progress::{Attempt, ScheduleProgress};
