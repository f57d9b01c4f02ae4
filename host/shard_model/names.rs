//! How streams are named, and how a shard's lease is keyed and labelled.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::names::{Key, Labels};
use crate::{Error, Result};

/// In seconds since the Unix epoch. No stream is older than the service.
const KINESIS_LAUNCH: u64 = 1_384_000_000;
const HASH_KEYS: &str = "hash-keys";
/// Every shard's id starts with this.
pub(crate) const SHARD_ID: &str = "shardId-";

/// A stream, told apart from deleted ones of the same name. As text it is `ACCOUNT:NAME:CREATED`, as in KCL's multi-stream tables.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct StreamId {
    /// The twelve digits of the account that owns it.
    pub account: String,
    /// Its name.
    pub name: String,
    /// When it was created, in seconds since the Unix epoch.
    pub created: u64,
}

impl StreamId {
    /// The key of the lease for one of its shards.
    pub fn key(&self, shard: &str) -> Result<Key> {
        Key::new(format!("{self}:{shard}"))
    }

    pub(crate) fn has_same_name(&self, other: &Self) -> bool {
        (&self.account, &self.name) == (&other.account, &other.name)
    }

    /// KCL never checks the creation time that it is configured with, and many applications give
    /// it a number such as 1. So only a possible, earlier time names a stream that was deleted.
    pub(crate) fn was_replaced_by(&self, present: &Self) -> bool {
        self.has_same_name(present) && (KINESIS_LAUNCH..present.created).contains(&self.created)
    }

    /// What leases call this stream, of the names that they have for any that was not replaced.
    pub(crate) fn in_use_among(&self, names: impl Iterator<Item = Self>) -> Option<Self> {
        let current = names.filter(|it| it.has_same_name(self));
        current.max_by_key(|it| (it == self, it.created))
    }
}

impl FromStr for StreamId {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        if let [account, name, created] = text.split(':').collect::<Vec<_>>()[..]
            && let Ok(seconds @ 1..) = created.parse::<u64>()
            && seconds.to_string() == created
            && is_account(account)
            && is_name(name)
        {
            return Ok(Self { account: account.into(), name: name.into(), created: seconds });
        }
        Err(Error::Invalid(format!("{text:?} is not of the form ACCOUNT:STREAM:CREATION_EPOCH")))
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}:{}", self.account, self.name, self.created)
    }
}

/// A key's stream and shard id. A single-stream KCL table's keys are shard ids alone.
pub(crate) fn split_key(key: &str) -> (Option<StreamId>, &str) {
    let split = key.rsplit_once(':').and_then(|(stream, id)| Some((stream.parse().ok()?, id)));
    split.map_or((None, key), |(stream, id)| (Some(stream), id))
}

/// `None` unless the key names a stream and one of its shards.
pub(crate) fn shard_in(key: &str) -> Option<(StreamId, &str)> {
    let (stream, id) = split_key(key);
    id.starts_with(SHARD_ID).then_some((stream?, id))
}

/// They are for people, policies and handlers. The sync goes by keys alone.
pub(crate) fn labels(
    stream: &StreamId,
    shard: &str,
    hash_range: Option<&RangeInclusive<u128>>,
) -> Labels {
    let range = hash_range.map(|it| (HASH_KEYS, format!("{}-{}", it.start(), it.end())));
    let labels = [("stream", stream.name.clone()), ("shard", shard.to_owned())];
    labels.into_iter().chain(range).map(|(name, value)| (name.to_owned(), value)).collect()
}

pub(crate) fn hash_range_in(labels: &Labels) -> Option<RangeInclusive<u128>> {
    let (start, end) = labels.get(HASH_KEYS)?.split_once('-')?;
    Some(start.parse().ok()?..=end.parse().ok()?)
}

/// A stream as its user names it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StreamAddress {
    Name(String),
    Arn { arn: String, region: String, account: String, name: String },
}

impl StreamAddress {
    pub fn name(&self) -> &str {
        match self {
            Self::Name(name) | Self::Arn { name, .. } => name,
        }
    }
}

impl FromStr for StreamAddress {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if is_name(text) {
            return Ok(Self::Name(text.into()));
        } else if let ["arn", _, "kinesis", region, account, resource] =
            text.split(':').collect::<Vec<_>>()[..]
            && let Some(name) = resource.strip_prefix("stream/")
            && is_name(region)
            && is_account(account)
            && is_name(name)
        {
            let [arn, region, account, name] = [text, region, account, name].map(String::from);
            return Ok(Self::Arn { arn, region, account, name });
        }
        let text: String = text.chars().take(256).collect();
        Err(Error::Invalid(format!(
            "{text:?} is not a valid Kinesis stream; give a name of up to 128 letters, digits, '-', '_' \
             and '.', or arn:aws:kinesis:REGION:ACCOUNT:stream/NAME"
        )))
    }
}

fn is_account(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|it| it.is_ascii_digit())
}

fn is_name(text: &str) -> bool {
    (1..=128).contains(&text.len())
        && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn created_at(created: u64) -> StreamId {
        format!("123456789012:orders:{created}").parse().unwrap()
    }

    #[test]
    fn a_key_and_its_labels_give_back_what_they_were_made_of() {
        let stream = created_at(1_700_000_000);
        let key = stream.key("shardId-7").unwrap();
        assert_eq!(key.as_str(), "123456789012:orders:1700000000:shardId-7");
        assert_eq!(split_key(&key), (Some(stream.clone()), "shardId-7"));
        for other in ["shardId-7", "tenant:7", "123456789012:orders:01:shardId-7"] {
            assert_eq!(split_key(other), (None, other));
        }
        let all = 0..=u128::MAX;
        assert_eq!(hash_range_in(&labels(&stream, "shardId-7", Some(&all))), Some(all));
    }

    #[test]
    fn only_a_possible_earlier_time_names_a_deleted_stream() {
        let replaced = |created| created_at(created).was_replaced_by(&created_at(1_700_000_000));
        assert!(replaced(1_699_999_999));
        assert!(![1, 12_345, 1_700_000_000, 1_700_000_000_000].into_iter().any(replaced));
    }

    #[test]
    fn a_stream_is_named_by_its_name_or_its_arn() {
        let arn = "arn:aws:kinesis:eu-west-1:123456789012:stream/Orders";
        for text in [" Orders\r\n", arn] {
            assert_eq!(text.parse::<StreamAddress>().unwrap().name(), "Orders");
        }
        let (consumer, queue) = (format!("{arn}/consumer/app:1"), arn.replace("kinesis", "sqs"));
        for text in ["", "my orders", &"o".repeat(129), &consumer, &queue] {
            assert!(text.parse::<StreamAddress>().is_err(), "{text}");
        }
    }
}
