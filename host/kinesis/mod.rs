//! Keys from Kinesis streams, and a reader for their shards.
//!
//! - A worker that is given [`Streams`] keeps one lease for each shard, through splits and merges.
//! - A [`Reader`] makes a lease's handler of one that takes batches of records.
//!
//! ```no_run
#![doc = include_str!("../../examples/kinesis.rs")]
//! ```
//!
//! Both work on a [KCL table](crate::kcl) too.

mod client;
mod cursor;
mod error;
mod latest;
pub(crate) mod listing;
mod names;
mod native_leases;
pub(crate) mod plan;
mod poller;
pub(crate) mod position;
mod reader;
mod record;
mod streams;
pub(crate) mod sync;
mod warnings;

pub use self::cursor::{Cursor, Start};
pub(crate) use self::latest::WHOLE_RECORD;
#[cfg(all(test, feature = "cli"))]
pub(crate) use self::listing::ListedShard;
pub(crate) use self::listing::ShardListing;
pub use self::names::StreamId;
pub(crate) use self::names::{hash_range_in, labels, split_key};
pub(crate) use self::poller::Poller;
pub use self::reader::{Batch, Reader};
pub use self::record::Record;
pub use self::streams::{Builder, Shard, Streams};
