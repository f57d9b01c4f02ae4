//! Working on, leading and copying a KCL lease table.

mod leader_options;
pub(super) mod transfer;
mod worker_options;

pub(super) use self::leader_options::LeaderOptions;
pub(super) use self::worker_options::KclWorkerOptions;
