//! Records, and the aggregated form in which the Kinesis Producer Library packs many into one.

use std::time::SystemTime;

use aws_sdk_kinesis::types;
use md5::{Digest, Md5};
use prost::Message;

use super::{Cursor, Position, SequenceNumber};
use crate::shard_model::HashRange;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_BYTES: usize = 16;
/// Kinesis allows 256 characters.
const MAX_KEY_BYTES: usize = 1024;

/// What a producer put into a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// Its payload.
    pub data: Vec<u8>,
    /// Empty if the producer gave none.
    pub partition_key: String,
    /// Kinesis keeps this only for the parts of an aggregated record.
    pub explicit_hash_key: Option<String>,
    /// The number that Kinesis gave it. The parts of an aggregated record share one.
    pub sequence_number: SequenceNumber,
    /// Its index inside an aggregated record, or 0.
    pub subsequence_number: u64,
    /// About when Kinesis received it.
    pub arrived_at: Option<SystemTime>,
    is_part: bool,
}

impl Record {
    /// The checkpoint that says that this record, and all before it, are done.
    pub fn cursor(&self) -> Cursor {
        Cursor::After {
            sequence: self.sequence_number.clone(),
            subsequence: self.subsequence_number,
        }
    }

    pub(crate) fn position(&self) -> Position {
        Position::Record {
            sequence: self.sequence_number.clone(),
            subsequence: self.subsequence_number,
        }
    }

    /// `None` if a sequence number is not a number. What only looks aggregated is given whole.
    pub(super) fn unpack_all(page: Vec<types::Record>) -> Option<Vec<Self>> {
        let mut records = Vec::with_capacity(page.len());
        for sent in page {
            let outer = Self {
                data: Vec::new(),
                partition_key: sent.partition_key.unwrap_or_default(),
                explicit_hash_key: None,
                sequence_number: SequenceNumber::new(sent.sequence_number).ok()?,
                subsequence_number: 0,
                arrived_at: sent.approximate_arrival_timestamp.and_then(|it| it.try_into().ok()),
                is_part: false,
            };
            let data = sent.data.into_inner();
            match parts(&data, &outer) {
                Some(parts) => records.extend(parts),
                None => records.push(Self { data, ..outer }),
            }
        }
        Some(records)
    }

    /// After a split or a merge, an aggregated record can reach a shard with parts that belong to
    /// another. The producer library then sends those again.
    pub(super) fn belongs_in(&self, shard: &HashRange) -> bool {
        let hash_key = || match &self.explicit_hash_key {
            Some(explicit) => explicit.parse().ok(),
            None => Some(u128::from_be_bytes(Md5::digest(&self.partition_key).into())),
        };
        !self.is_part || hash_key().is_none_or(|key| shard.contains(&key))
    }
}

pub(super) fn is_aggregated(sent: &types::Record) -> bool {
    sent.data.as_ref().starts_with(&MAGIC)
}

#[derive(Message)]
struct Aggregate {
    #[prost(string, repeated, tag = "1")]
    partition_keys: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    explicit_hash_keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    parts: Vec<Part>,
}

#[derive(Message)]
struct Part {
    #[prost(uint64, required, tag = "1")]
    partition_key: u64,
    #[prost(uint64, optional, tag = "2")]
    explicit_hash_key: Option<u64>,
    #[prost(bytes = "vec", required, tag = "3")]
    data: Vec<u8>,
}

fn parts(data: &[u8], outer: &Record) -> Option<Vec<Record>> {
    let (message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_BYTES>()?;
    let message = Some(message).filter(|it| Md5::digest(it)[..] == digest[..])?;
    let Aggregate { partition_keys, explicit_hash_keys, parts } =
        Aggregate::decode(message).ok()?;
    // Each part gets a copy, so a key beyond Kinesis's own limit could fill the memory.
    let look_up = |table: &[String], index: u64| {
        table.get(usize::try_from(index).ok()?).filter(|key| key.len() <= MAX_KEY_BYTES).cloned()
    };
    let record = |(part, subsequence_number): (Part, u64)| {
        Some(Record {
            data: part.data,
            partition_key: look_up(&partition_keys, part.partition_key)?,
            explicit_hash_key: match part.explicit_hash_key {
                Some(index) => Some(look_up(&explicit_hash_keys, index)?),
                None => None,
            },
            subsequence_number,
            sequence_number: outer.sequence_number.clone(),
            arrived_at: outer.arrived_at,
            is_part: true,
        })
    };
    let records: Vec<_> = parts.into_iter().zip(0..).map(record).collect::<Option<_>>()?;
    (!records.is_empty()).then_some(records)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The keys "a" and "b", the hash key "7", and the parts (b, "x") and (a, 7, "yz").
    const MESSAGE: &[u8] = b"\x0a\x01a\x0a\x01b\x12\x017\
                             \x1a\x05\x08\x01\x1a\x01x\x1a\x08\x08\x00\x10\x00\x1a\x02yz";

    fn sealed(message: &[u8]) -> Vec<u8> {
        [&MAGIC, message, &Md5::digest(message)].concat()
    }

    fn unpack(data: &[u8]) -> Vec<Record> {
        let sent = types::Record::builder().sequence_number("49").partition_key("outer");
        Record::unpack_all(vec![sent.data(data.to_vec().into()).build().unwrap()]).unwrap()
    }

    #[test]
    fn an_aggregated_record_gives_its_parts() {
        let parts = unpack(&sealed(MESSAGE)).into_iter().map(|it| {
            let data = String::from_utf8_lossy(&it.data);
            format!("{} {} {:?} {data}", it.cursor(), it.partition_key, it.explicit_hash_key)
        });
        assert_eq!(parts.collect::<Vec<_>>(), ["49 b None x", "49:1 a Some(\"7\") yz"]);
    }

    #[test]
    fn a_part_belongs_where_its_explicit_hash_key_or_else_its_partition_key_says() {
        let within = |data: &[u8], range| {
            Vec::from_iter(unpack(data).iter().map(|it| it.belongs_in(&range)))
        };
        assert_eq!(within(&sealed(MESSAGE), 7..=7), [false, true]);
        assert_eq!(within(&sealed(MESSAGE), 8..=u128::MAX), [true, false]);
        assert_eq!(within(b"not aggregated", 7..=7), [true]);
    }

    #[test]
    fn what_only_looks_aggregated_is_given_whole() {
        let mut wrong_digest = sealed(MESSAGE);
        *wrong_digest.last_mut().unwrap() ^= 1;
        let (no_keys, cut_short) = (sealed(&MESSAGE[6..]), sealed(&MESSAGE[..12]));
        for data in [Vec::new(), MAGIC.into(), sealed(b""), wrong_digest, no_keys, cut_short] {
            let [whole] = &unpack(&data)[..] else { panic!("{data:?} was split") };
            assert_eq!((&whole.data, whole.partition_key.as_str()), (&data, "outer"));
        }
    }
}
