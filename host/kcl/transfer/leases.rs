//! The leases of a KCL table and of the store in one common form, by stream and shard.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use super::report::SkippedRow;
use crate::kcl::{LeaseRecord, Scan, SequenceNumber};
use crate::kinesis::{Cursor, StreamId, hash_range_in, split_key};
use crate::lease::LeaseRow;
use crate::store::Unreadable;

/// Stands for `AT_TIMESTAMP` in a KCL table, which does not hold the time.
pub(super) const UNKNOWN_TIME: Cursor = Cursor::At(SystemTime::UNIX_EPOCH);

/// By shard id.
pub(super) type StreamLeases = BTreeMap<String, ShardState>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct ShardState {
    /// Or what is wrong with the row. Such a lease counts as unfinished.
    pub cursor: Result<Cursor, String>,
    pub parents: Vec<String>,
    pub hash_range: Option<RangeInclusive<u128>>,
}

impl ShardState {
    pub fn faulty(fault: impl ToString) -> Self {
        Self { cursor: Err(fault.to_string()), parents: Vec::new(), hash_range: None }
    }

    pub fn is_finished(&self) -> bool {
        self.cursor == Ok(Cursor::End)
    }
}

/// How far a shard has been read. Later is greater.
///
/// This is not KCL's order of sentinels. `LATEST` is not a fixed position, and keeping it over one
/// that is would skip the records in between.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum PositionOrder<'a> {
    Latest,
    Oldest,
    At(SystemTime),
    After(&'a SequenceNumber, u64),
    End,
}

impl<'a> PositionOrder<'a> {
    pub fn of(cursor: &'a Cursor) -> Self {
        match cursor {
            Cursor::Latest => Self::Latest,
            Cursor::Oldest => Self::Oldest,
            Cursor::At(time) => Self::At(*time),
            Cursor::After { sequence, subsequence } => Self::After(sequence, *subsequence),
            Cursor::End => Self::End,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct LeasesByStream {
    pub streams: BTreeMap<StreamId, StreamLeases>,
    /// Those whose keys are shard ids alone.
    pub bare: StreamLeases,
    /// Those whose keys name no shard.
    pub skipped: Vec<SkippedRow>,
}

impl LeasesByStream {
    /// `time` is what `AT_TIMESTAMP` means there, if that is known.
    pub fn of_table(table: &Scan, time: Option<SystemTime>) -> Self {
        let mut rows = Self::default();
        for (key, lease) in &table.leases {
            rows.add(key, from_record(lease, time));
        }
        for (key, fault) in &table.malformed_leases {
            rows.add(key, ShardState::faulty(format!("its row is malformed: {fault}")));
        }
        rows
    }

    pub fn of_store(leases: &BTreeMap<String, Result<LeaseRow, Unreadable>>) -> Self {
        let mut rows = Self::default();
        for (key, row) in leases {
            match row {
                Ok(row) if row.deleted => {}
                Ok(row) => rows.add(key, from_row(key, row)),
                Err(fault) => {
                    rows.add(key, ShardState::faulty(format!("its row is unreadable: {fault}")))
                }
            }
        }
        rows.refuse_bare("its key names no stream");
        rows
    }

    pub fn refuse_bare(&mut self, reason: &str) {
        let keys = std::mem::take(&mut self.bare).into_keys();
        self.skipped.extend(keys.map(|key| SkippedRow::new(key, reason)));
    }

    fn add(&mut self, key: &str, entry: ShardState) {
        let (stream, id) = split_key(key);
        if !is_shard_id(id) {
            return self.skipped.push(SkippedRow::new(key, "its key names no Kinesis shard"));
        }
        let mismatch = entry.parents.iter().find(|it| !is_shard_id(it) || it.as_str() >= id);
        let mismatch = mismatch
            .map(|it| ShardState::faulty(format!("its parent {it:?} is not an earlier shard")));
        let side = stream.map_or(&mut self.bare, |stream| self.streams.entry(stream).or_default());
        side.insert(id.to_owned(), mismatch.unwrap_or(entry));
    }
}

fn is_shard_id(text: &str) -> bool {
    let number = text.strip_prefix("shardId-").unwrap_or_default();
    (1..=12).contains(&number.len()) && number.bytes().all(|it| it.is_ascii_digit())
}

fn from_record(lease: &LeaseRecord, time: Option<SystemTime>) -> ShardState {
    ShardState {
        cursor: Ok(lease.cursor(time).unwrap_or(UNKNOWN_TIME)),
        parents: lease.shard.parents.clone(),
        hash_range: lease.shard.hash_range.clone(),
    }
}

fn from_row(key: &str, row: &LeaseRow) -> ShardState {
    let cursor = match &row.checkpoint {
        _ if row.finished => Ok(Cursor::End),
        Some(checkpoint) => checkpoint.parse().map_err(|fault| format!("its checkpoint {fault}")),
        None => Ok(Cursor::Oldest),
    };
    // A parent from outside the stream keeps its whole key, and is refused by that.
    let parents = row.parents.iter().map(|parent| match split_key(parent) {
        (stream @ Some(_), id) if stream == split_key(key).0 => id.to_owned(),
        _ => format!("the lease {parent}"),
    });
    ShardState { cursor, parents: parents.collect(), hash_range: hash_range_in(&row.labels) }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use aws_sdk_dynamodb::types::AttributeValue;

    use super::*;
    use crate::kcl::rows::{Item, text};
    use crate::names::{Checkpoint, Incarnation, Key, Labels};

    const STREAM: &str = "123456789012:orders:1";

    fn record(checkpoint: &str, subsequence: u64) -> LeaseRecord {
        let number = |value: u64| AttributeValue::N(value.to_string());
        let attributes = [
            ("leaseKey", text("shardId-1")),
            ("leaseCounter", number(0)),
            ("ownerSwitchesSinceCheckpoint", number(0)),
            ("checkpoint", text(checkpoint)),
            ("checkpointSubSequenceNumber", number(subsequence)),
        ];
        LeaseRecord::read(&Item(attributes.map(|(name, it)| (name.to_owned(), it)).into())).unwrap()
    }

    fn row(checkpoint: Option<&str>, parents: &[&str]) -> LeaseRow {
        let parents = parents.iter().map(|key| Key::new(key).unwrap()).collect();
        let checkpoint = checkpoint.map(|text| Checkpoint::new(text).unwrap());
        LeaseRow { checkpoint, ..LeaseRow::new(Incarnation(1), parents, Labels::new()) }
    }

    #[test]
    fn a_checkpoint_comes_back_as_it_went() {
        let (day, long) = (SystemTime::UNIX_EPOCH + Duration::from_secs(86_400), "4".repeat(56));
        for (checkpoint, subsequence, ours) in [
            ("TRIM_HORIZON", 0, "TRIM_HORIZON"),
            ("LATEST", 0, "LATEST"),
            ("AT_TIMESTAMP", 0, "AT_TIMESTAMP:1970-01-02T00:00:00Z"),
            ("SHARD_END", 0, "SHARD_END"),
            ("49", 3, "49:3"),
            (&long, 0, &long),
        ] {
            let theirs = record(checkpoint, subsequence);
            assert_eq!(from_record(&theirs, Some(day)).cursor.unwrap().to_string(), ours);
            let back = from_row("key", &row(Some(ours), &[])).cursor.unwrap();
            assert_eq!(back.to_position(), theirs.checkpoint);
        }
        assert_eq!(from_record(&record("AT_TIMESTAMP", 0), None).cursor, Ok(UNKNOWN_TIME));
    }

    #[test]
    fn latest_is_imported_as_the_time_at_which_a_reader_began() {
        let latest_at = Some(SystemTime::UNIX_EPOCH + Duration::from_secs(86_400));
        let entry = from_record(&LeaseRecord { latest_at, ..record("LATEST", 0) }, None);
        assert_eq!(entry.cursor.unwrap().to_string(), "AT_TIMESTAMP:1970-01-02T00:00:00Z");
    }

    #[test]
    fn each_of_our_rows_is_a_shard_or_says_why_not() {
        let shard = format!("{STREAM}:shardId-2");
        let [earlier, later] = [1, 3].map(|number| format!("{STREAM}:shardId-{number}"));
        let finished = LeaseRow { finished: true, ..row(Some("page 7"), &[]) };
        for (key, row, expected) in [
            (&*shard, row(None, &[]), "TRIM_HORIZON after []"),
            (&shard, row(Some(" 7:1\r\n"), &[&earlier]), r#"7:1 after ["shardId-1"]"#),
            (&shard, finished, "SHARD_END after []"),
            (&shard, LeaseRow { deleted: true, ..row(None, &[]) }, "nothing"),
            (
                &shard,
                row(Some("page 7"), &[]),
                r#"its checkpoint "page 7" is not a valid Kinesis position"#,
            ),
            (&shard, row(None, &[&later]), "is not an earlier shard"),
            (&shard, row(None, &["shardId-1"]), "is not an earlier shard"),
            (&shard, row(None, &["123456789012:other:1:shardId-1"]), "is not an earlier shard"),
            ("shardId-2", row(None, &[]), "its key names no stream"),
            ("tenant-7", row(None, &[]), "its key names no Kinesis shard"),
            (&format!("{STREAM}:shard-2"), row(None, &[]), "its key names no Kinesis shard"),
        ] {
            let rows = LeasesByStream::of_store(&[(key.to_owned(), Ok(row))].into());
            let entries = rows.streams.into_values().flatten().map(
                |(_, ShardState { cursor, parents, .. })| {
                    cursor.map_or_else(|fault| fault, |at| format!("{at} after {parents:?}"))
                },
            );
            let found = entries.chain(rows.skipped.into_iter().map(|it| it.reason)).next();
            let found = found.unwrap_or("nothing".into());
            assert!(found.contains(expected), "{key}: {found}");
        }
    }
}
