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

mod cursor;
mod fault;
mod keeper;
mod latest;
mod listing;
mod names;
mod plan;
mod poller;
mod reader;
mod record;
mod service;
mod source;
mod streams;
mod sync;
mod warnings;

pub use self::cursor::{Cursor, Start};
pub(crate) use self::latest::WHOLE_RECORD;
#[cfg(all(test, feature = "cli"))]
pub(crate) use self::listing::Listed;
pub(crate) use self::listing::Listing;
pub use self::names::StreamId;
pub(crate) use self::names::{hash_range_in, labels, split_key};
pub(crate) use self::poller::Poller;
pub use self::reader::{Batch, Reader};
pub use self::record::Record;
pub use self::streams::{Builder, Shard, Streams};
