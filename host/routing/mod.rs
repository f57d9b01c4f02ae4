//! What leaders, directories, proxies and servers agree on, so that a request finds its holder.

#[cfg(feature = "serve")]
pub(crate) mod headers;
mod route;
mod route_log;
mod shards;

pub use self::route::{Holder, Route};
pub(crate) use self::route_log::RouteLog;
pub use self::shards::shard_of;
pub(crate) use self::shards::{check_shard_count, shard_key};
