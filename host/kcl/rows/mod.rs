//! What KCL stores, and each write that we make there. There is no I/O here.

mod item;
mod lease;
mod lock;
mod regime;
mod worker;

pub(crate) use self::item::{Item, Malformed, Write, text};
pub(super) use self::lease::{LEASE_KEY, OWNER};
pub use self::lease::{LeaseRecord, Pending, Shard};
pub(crate) use self::lease::{ResolvedLatest, Trouble};
pub(super) use self::lock::{Claim, Lock};
pub use self::regime::Mode;
pub(super) use self::regime::{Layout, Migration, Regime};
pub(super) use self::worker::WorkerRow;

/// Since KCL 3.5, it tells the kinds of row in a lease table apart. A row without it is a lease.
pub(super) const ENTITY_TYPE: &str = "entityType";
/// In a single table, no lease and no worker may have one of these.
pub(super) const RESERVED_KEYS: [&str; 3] = [Lock::KEY, Migration::KEY, Layout::KEY];
