//! Keys from Kinesis streams, and a reader for their shards.
//!
//! - A worker that is given [`Streams`] keeps one lease for each shard, through splits and merges.
//! - A [`Reader`] makes a lease's handler of one that takes batches of records.
//!
//! ```no_run
#![doc = include_str!("../../examples/kinesis.rs")]
//! ```
//!
//! With the `kcl` feature, both work on a KCL table too.

mod client;
mod cursor;
mod error;
mod latest;
mod listing;
mod names;
mod native_leases;
mod plan;
mod poller;
mod position;
mod reader;
mod record;
mod shard_leases;
mod streams;
mod sync;
mod warnings;

pub use self::cursor::{Cursor, Start};
pub(crate) use self::latest::{WHOLE_RECORD, position_at};
pub(crate) use self::listing::{ChildShard, ListedShard, ShardListing};
pub use self::names::StreamId;
pub(crate) use self::names::{hash_range_in, labels, split_key};
pub(crate) use self::plan::{ChildCreation, NewShardLease};
pub(crate) use self::poller::Poller;
pub use self::position::{Position, SequenceNumber};
pub use self::reader::{Batch, Reader};
pub use self::record::Record;
pub(crate) use self::shard_leases::{HELD_SHARDS, HeldShard, ShardLeases, retry_write};
pub(crate) use self::streams::Stream;
pub use self::streams::{Builder, Shard, Streams};
