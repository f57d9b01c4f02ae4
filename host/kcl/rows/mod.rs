//! What KCL stores, and each write that we make there. There is no I/O here.
//!
//! We add four attributes, which Java ignores. `leaseholdLatestAt` is the time that `LATEST` stands
//! for, `leaseholdTrouble` has a lease's failures, stall and backlog, `leaseholdHandoff` tells one
//! handoff from the next, and `leaseholdWorker` marks our workers' rows. Otherwise we change only
//! attributes that KCL defines, keep all others, and add no row that KCL would not.

#[allow(missing_docs, reason = "it is public only through `unstable`")]
mod item;
mod lease;
mod lock;
mod migration;
mod worker;

pub use self::item::{Item, ItemUpdate};
pub(crate) use self::item::{Malformed, text};
pub(super) use self::lease::{LEASE_KEY, OWNER};
pub(crate) use self::lease::{LeaseHealth, ResolvedLatest};
pub use self::lease::{LeaseRecord, Pending, Shard};
pub(super) use self::lock::{Lock, LockOwner, PREEMPTING, is_preempting};
pub use self::migration::Mode;
pub(super) use self::migration::{ClientVersion, Layout, MigrationState, TableMove};
pub(super) use self::worker::WorkerRow;

/// Since KCL 3.5, it tells the kinds of row in a lease table apart. A row without it is a lease.
pub(super) const ENTITY_TYPE: &str = "entityType";
/// In a single table, no lease and no worker may have one of these.
pub(super) const RESERVED_KEYS: [&str; 3] = [Lock::KEY, ClientVersion::KEY, TableMove::KEY];
