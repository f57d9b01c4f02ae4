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

mod catalog;
mod client;
mod connections;
mod consumer;
mod error;
mod lag_meter;
mod latest;
mod loss_detector;
mod native_leases;
mod page;
mod plan;
mod poller;
mod reader;
mod record;
mod shard_leases;
mod shard_reader;
mod stream;
mod streams;
mod subscriber;
mod sync;
mod warnings;

pub(crate) use self::catalog::StreamsOnDemand;
pub(crate) use self::lag_meter::LagMeter;
pub(crate) use self::latest::{WHOLE_RECORD, position_at};
pub(crate) use self::plan::{ChildCreation, NewShardLease};
pub use self::reader::{Batch, Reader};
pub use self::record::Record;
pub(crate) use self::shard_leases::{HELD_SHARDS, HeldShard, ShardLeases, retry_write};
pub(crate) use self::shard_reader::ShardReader;
pub(crate) use self::stream::Stream;
pub use self::streams::{Builder, Shard, Streams};
pub(crate) use crate::shard_model::{
    ChildShard, ListedShard, ShardListing, hash_range_in, labels, split_key,
};
pub use crate::shard_model::{Cursor, Position, SequenceNumber, Start, StreamId};
