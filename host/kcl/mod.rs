//! Working on the lease table of a fleet that runs the Kinesis Client Library (KCL), 2.x or 3.x.
//!
//! - [`watch`] shows the fleet, and writes nothing to its tables.
//! - A [`Coordinator`] joins it as one more worker, or runs a fleet with no Java in it.
//! - A [`Leader`] places the leases of an unchanged Java fleet by a Leasehold policy.
//!
//! ```no_run
#![doc = include_str!("../../examples/kcl.rs")]
//! ```
//!
//! KCL's protocol promises less than Leasehold's own. Above all, a Java worker that steals a lease
//! starts at once, while its victim learns of that only at its next write.

mod leader;
mod loops;
mod metadata_store;
mod observations;
pub(crate) mod rows;
mod shards;
pub(crate) mod table;
mod timers;
pub(crate) mod transfer;
mod view;
mod watcher;
mod worker;

pub use self::leader::{Leader, LeaderBuilder};
pub(crate) use self::metadata_store::PLACEHOLDER;
pub use self::rows::{LeaseRecord, Mode, Pending, Shard};
pub(crate) use self::table::Scan;
pub use self::table::{LeaseTable, Written};
pub use self::timers::Timers;
pub(crate) use self::watcher::inspect;
pub use self::watcher::watch;
pub use self::worker::{Assignment, Builder, Coordinator, Update};
pub use crate::kinesis::{Position, SequenceNumber};
