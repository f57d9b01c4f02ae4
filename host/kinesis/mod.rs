//! Keys from a Kinesis stream, and a reader for its shards.

mod cursor;
mod fault;
mod listing;
mod names;
mod service;
mod streams;

pub use self::cursor::{Cursor, Start};
pub(crate) use self::listing::{Listed, Listing};
pub use self::names::StreamId;
pub(crate) use self::names::{hash_range_in, labels, split_key};
pub use self::streams::{Builder, Shard, Streams};
