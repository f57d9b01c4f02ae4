//! The leases that the source, or the target, has for one stream.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::SystemTime;

use crate::kcl::SequenceNumber;
use crate::kinesis::Cursor;

/// Stands for `AT_TIMESTAMP` in a KCL table, which does not hold the time.
pub(super) const SOME_TIME: Cursor = Cursor::At(SystemTime::UNIX_EPOCH);

/// By shard id.
pub(super) type Side = BTreeMap<String, Entry>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    /// Or what is wrong with the row. Such a lease counts as unfinished.
    pub cursor: Result<Cursor, String>,
    pub parents: Vec<String>,
    pub hash_range: Option<RangeInclusive<u128>>,
}

impl Entry {
    pub fn faulty(fault: impl ToString) -> Self {
        Self { cursor: Err(fault.to_string()), parents: Vec::new(), hash_range: None }
    }

    pub fn is_finished(&self) -> bool {
        self.cursor == Ok(Cursor::End)
    }
}

/// How far a shard has been read. Later is greater.
///
/// This is not KCL's order of sentinels. `LATEST` names no place, and to keep it over one that
/// does would skip the records in between.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Progress<'a> {
    Nowhere,
    Oldest,
    At(SystemTime),
    After(&'a SequenceNumber, u64),
    End,
}

impl<'a> Progress<'a> {
    pub fn of(cursor: &'a Cursor) -> Self {
        match cursor {
            Cursor::Latest => Self::Nowhere,
            Cursor::Oldest => Self::Oldest,
            Cursor::At(time) => Self::At(*time),
            Cursor::After { sequence, subsequence } => Self::After(sequence, *subsequence),
            Cursor::End => Self::End,
        }
    }
}
