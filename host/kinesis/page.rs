//! What Kinesis gives at a time, whether it is polled or pushes.

use std::time::Duration;

use aws_sdk_kinesis::types;

use super::client::hash_range;
use super::{ChildShard, Cursor, SequenceNumber};

/// A shard's next records. There may be none.
pub(super) struct Page {
    pub records: Vec<types::Record>,
    /// How far its end is behind the shard's newest record.
    pub behind: Duration,
    /// It is the first since Kinesis was given the reader's cursor.
    pub is_first: bool,
    /// At the shard's end, its children if Kinesis names them.
    pub end: Option<Vec<ChildShard>>,
}

impl Page {
    /// A shard that has children has ended.
    pub fn new(
        records: Vec<types::Record>,
        behind_ms: i64,
        children: Option<Vec<types::ChildShard>>,
    ) -> Self {
        let children = children.filter(|it| !it.is_empty());
        Self {
            records,
            behind: Duration::from_millis(behind_ms.try_into().unwrap_or_default()),
            is_first: false,
            end: children.map(|it| it.into_iter().map(child).collect()),
        }
    }

    pub fn append(&mut self, next: Self) {
        self.records.extend(next.records);
        (self.behind, self.end) = (next.behind, next.end);
    }

    /// Whether its first record is this one, or an earlier one.
    pub fn starts_by(&self, sequence: &SequenceNumber) -> bool {
        self.records.first().is_some_and(|it| is_at_most(it, sequence))
    }

    pub fn has_records_after(&self, cursor: &Cursor) -> bool {
        self.records.last().is_some_and(|last| match cursor {
            Cursor::After { sequence, .. } => !is_at_most(last, sequence),
            _ => true,
        })
    }

    pub fn bytes(&self) -> usize {
        self.records.iter().map(|it| it.data.as_ref().len()).sum()
    }
}

fn is_at_most(record: &types::Record, sequence: &SequenceNumber) -> bool {
    record.sequence_number.parse().is_ok_and(|own: SequenceNumber| own <= *sequence)
}

fn child(shard: types::ChildShard) -> ChildShard {
    let hash_range = shard.hash_key_range.as_ref().and_then(hash_range);
    ChildShard { id: shard.shard_id, parents: shard.parent_shards, hash_range }
}
