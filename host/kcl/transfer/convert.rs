//! Each side's rows in one form, by stream and shard.

use std::collections::BTreeMap;
use std::time::SystemTime;

use super::report::Refusal;
use super::side::{Entry, SOME_TIME, Side};
use crate::kcl::{LeaseRecord, Scan};
use crate::kinesis::{Cursor, StreamId, hash_range_in, split_key};
use crate::lease::LeaseRow;
use crate::store::Unreadable;

#[derive(Debug, Default)]
pub(super) struct Rows {
    pub streams: BTreeMap<StreamId, Side>,
    /// Those whose keys are shard ids alone.
    pub bare: Side,
    /// Those whose keys name no shard.
    pub strays: Vec<Refusal>,
}

impl Rows {
    /// `time` is what `AT_TIMESTAMP` means there, if that is known.
    pub fn of_table(table: &Scan, time: Option<SystemTime>) -> Self {
        let mut rows = Self::default();
        for (key, lease) in &table.leases {
            rows.add(key, from_record(lease, time));
        }
        for (key, fault) in &table.malformed_leases {
            rows.add(key, Entry::faulty(format!("its row is malformed: {fault}")));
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
                    rows.add(key, Entry::faulty(format!("its row is unreadable: {fault}")))
                }
            }
        }
        rows.refuse_bare("its key names no stream");
        rows
    }

    pub fn refuse_bare(&mut self, reason: &str) {
        let keys = std::mem::take(&mut self.bare).into_keys();
        self.strays.extend(keys.map(|key| Refusal::new(key, reason)));
    }

    fn add(&mut self, key: &str, entry: Entry) {
        let (stream, id) = split_key(key);
        if !is_shard_id(id) {
            return self.strays.push(Refusal::new(key, "its key names no Kinesis shard"));
        }
        let misfit = entry.parents.iter().find(|it| !is_shard_id(it) || it.as_str() >= id);
        let misfit =
            misfit.map(|it| Entry::faulty(format!("its parent {it:?} is no earlier shard")));
        let side = stream.map_or(&mut self.bare, |stream| self.streams.entry(stream).or_default());
        side.insert(id.to_owned(), misfit.unwrap_or(entry));
    }
}

fn is_shard_id(text: &str) -> bool {
    let number = text.strip_prefix("shardId-").unwrap_or_default();
    (1..=12).contains(&number.len()) && number.bytes().all(|it| it.is_ascii_digit())
}

fn from_record(lease: &LeaseRecord, time: Option<SystemTime>) -> Entry {
    Entry {
        cursor: Ok(lease.cursor(time).unwrap_or(SOME_TIME)),
        parents: lease.shard.parents.clone(),
        hash_range: lease.shard.hash_range.clone(),
    }
}

fn from_row(key: &str, row: &LeaseRow) -> Entry {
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
    Entry { cursor, parents: parents.collect(), hash_range: hash_range_in(&row.labels) }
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
        assert_eq!(from_record(&record("AT_TIMESTAMP", 0), None).cursor, Ok(SOME_TIME));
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
            (&shard, row(Some("page 7"), &[]), r#"its checkpoint "page 7" is no place"#),
            (&shard, row(None, &[&later]), "is no earlier shard"),
            (&shard, row(None, &["shardId-1"]), "is no earlier shard"),
            (&shard, row(None, &["123456789012:other:1:shardId-1"]), "is no earlier shard"),
            ("shardId-2", row(None, &[]), "its key names no stream"),
            ("tenant-7", row(None, &[]), "its key names no Kinesis shard"),
            (&format!("{STREAM}:shard-2"), row(None, &[]), "its key names no Kinesis shard"),
        ] {
            let rows = Rows::of_store(&[(key.to_owned(), Ok(row))].into());
            let entries =
                rows.streams.into_values().flatten().map(|(_, Entry { cursor, parents, .. })| {
                    cursor.map_or_else(|fault| fault, |at| format!("{at} after {parents:?}"))
                });
            let found = entries.chain(rows.strays.into_iter().map(|it| it.reason)).next();
            let found = found.unwrap_or("nothing".into());
            assert!(found.contains(expected), "{key}: {found}");
        }
    }
}
