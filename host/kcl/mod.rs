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

mod books;
mod leader;
mod outlook;
mod pass;
mod position;
pub(crate) mod rows;
mod shards;
mod sightings;
mod table;
mod timers;
mod watcher;
mod worker;

#[cfg(all(feature = "cli", feature = "kinesis"))]
pub(crate) use self::books::STAND_IN;
pub use self::leader::{Leader, LeaderBuilder};
pub use self::position::{Position, SequenceNumber};
pub use self::rows::{LeaseRecord, Mode, Pending, Shard};
#[cfg(feature = "kinesis")]
pub(crate) use self::shards::Keeper;
#[cfg(all(feature = "cli", feature = "kinesis"))]
pub(crate) use self::table::Survey;
pub use self::table::{LeaseTable, Written};
pub use self::timers::Timers;
pub(crate) use self::watcher::inspect;
pub use self::watcher::watch;
pub use self::worker::{Assignment, Builder, Coordinator, Update};
