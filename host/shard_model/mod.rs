//! Kinesis's shards as leases know them: keys, lineage and positions. It needs no AWS SDK, so that
//! every build checks an operator's rewind.

mod cursor;
mod listing;
mod names;
mod position;
mod target;

pub(crate) use self::cursor::format_time;
pub use self::cursor::{Cursor, Start};
pub(crate) use self::listing::{ChildShard, HashRange, ListedShard, ShardListing};
pub use self::names::StreamId;
pub(crate) use self::names::{SHARD_ID, StreamAddress, hash_range_in, labels, shard_in, split_key};
pub use self::position::{Position, SequenceNumber};
pub(crate) use self::target::{Moment, rewind_target};
