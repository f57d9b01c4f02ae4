//! A lease's row.
//!
//! Java's renewals test the counter and not the owner, so every change of holder raises the counter.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use serde::{Deserialize, Serialize};

use super::item::{from_count, from_number, from_text, measurement, number};
use super::{Item, ItemUpdate, Malformed, RESERVED_KEYS, text};
use crate::kinesis::{Cursor, Position};
use crate::lease::{Failure, Lag};
use crate::names::{Key, Labels, WorkerName};
use crate::{Error, Result};

pub(crate) const LEASE_KEY: &str = "leaseKey";
pub(crate) const OWNER: &str = "leaseOwner";
pub(super) const COUNTER: &str = "leaseCounter";
const CHECKPOINT_OWNER: &str = "checkpointOwner";
const SWITCHES: &str = "ownerSwitchesSinceCheckpoint";
const CHECKPOINT: [&str; 2] = ["checkpoint", "checkpointSubSequenceNumber"];
const PENDING: [&str; 2] = ["pendingCheckpoint", "pendingCheckpointSubSequenceNumber"];
const PENDING_STATE: &str = "pendingCheckpointState";
const PARENTS: &str = "parentShardId";
const CHILDREN: &str = "childShardIds";
const HASH_RANGE: [&str; 2] = ["startingHashKey", "endingHashKey"];
const THROUGHPUT: &str = "throughputKBps";
const STREAM: &str = "streamName";
const SHARD_ID: &str = "shardId";
/// Ours alone, in milliseconds since the Unix epoch. Java keeps attributes that it does not know.
const LATEST_AT: &str = "leaseholdLatestAt";
/// Ours alone: a [`LeaseHealth`], as JSON.
const HEALTH: &str = "leaseholdTrouble";
/// Ours alone: the counter that was read when a leader of ours last began a handoff.
const HANDOFF_ID: &str = "leaseholdHandoff";
/// The year 10000, from which a time cannot be written as text.
const END_OF_TIME_MS: u64 = 253_402_300_800_000;

/// A shard, as its lease describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shard {
    /// Such as `shardId-000000000007`.
    pub id: String,
    /// `ACCOUNT:STREAM:CREATION_EPOCH` in a multi-stream table, and otherwise `None`.
    pub stream: Option<String>,
    /// The ids of the shards that it was split or merged from.
    pub parents: Vec<String>,
    /// The hash keys that it covers.
    pub hash_range: Option<RangeInclusive<u128>>,
}

/// A checkpoint that was prepared, and is not yet committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pending {
    /// Where it would be.
    pub position: Position,
    /// Whatever the application stored with it.
    pub state: Option<Vec<u8>>,
}

/// The position that `LATEST` meant when a reader first began there.
#[derive(Clone, Debug)]
pub(crate) enum ResolvedLatest {
    /// Only workers of ours read this.
    Time(SystemTime),
    /// It may be `TRIM_HORIZON`, which is before `LATEST` in KCL's order.
    Position(Position),
}

/// What a holder of ours says of a lease that does not progress, or has a backlog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LeaseHealth {
    /// Java never clears the attribute, so it counts only while this worker holds the lease.
    pub holder: WorkerName,
    pub failure: Option<Failure>,
    pub stalled: bool,
    /// Only while work waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<Lag>,
}

/// One row of a lease table, as it was read.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LeaseRecord {
    /// The shard's id, after its stream in a multi-stream table.
    pub key: Key,
    /// The shard.
    pub shard: Shard,
    /// The ids of its children, once it has ended.
    pub children: Vec<String>,
    /// Each renewal, checkpoint and change of holder raises it.
    pub counter: u64,
    /// The actual owner: in a handoff, the worker that is still giving it up.
    pub holder: Option<WorkerName>,
    /// In a handoff, the worker that is to have it.
    pub successor: Option<WorkerName>,
    /// How often it has changed hands since its last checkpoint.
    pub switches: u64,
    /// How far the work has come.
    pub checkpoint: Position,
    /// If the checkpoint is `LATEST`, when a reader of ours first began there.
    pub(crate) latest_at: Option<SystemTime>,
    pub(crate) health: Option<LeaseHealth>,
    pub(crate) handoff_id: Option<u64>,
    /// A prepared checkpoint.
    pub pending: Option<Pending>,
    /// Its smoothed throughput, in KiB a second.
    pub throughput: Option<f64>,
}

impl Pending {
    /// One at this position, with up to 32 KiB of state.
    pub fn new(position: Position, state: Option<Vec<u8>>) -> Self {
        Self { position, state }
    }
}

impl Shard {
    /// A shard of a single-stream table, with no parents.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), stream: None, parents: Vec::new(), hash_range: None }
    }

    /// Its stream in a multi-stream table, as `ACCOUNT:STREAM:CREATION_EPOCH`.
    #[must_use]
    pub fn stream(self, stream: impl Into<String>) -> Self {
        Self { stream: Some(stream.into()), ..self }
    }

    /// A shard that it was split or merged from.
    #[must_use]
    pub fn parent(mut self, id: impl Into<String>) -> Self {
        self.parents.push(id.into());
        self
    }

    /// The hash keys that it covers.
    #[must_use]
    pub fn hash_range(self, range: RangeInclusive<u128>) -> Self {
        Self { hash_range: Some(range), ..self }
    }

    /// Java cannot read a range of one hash key, and can do without.
    pub(crate) fn readable_by_java(self) -> Self {
        Self { hash_range: self.hash_range.filter(|it| it.start() < it.end()), ..self }
    }

    /// The key of this shard's lease.
    pub fn key(&self) -> Result<Key> {
        self.key_of(&self.id)
    }

    /// The key for another shard of the same stream.
    pub(crate) fn key_of(&self, id: &str) -> Result<Key> {
        Key::new(self.stream.as_ref().map_or(id.to_owned(), |stream| format!("{stream}:{id}")))
    }

    /// Refuses what Java would fail to read, since one such row stops its every scan.
    pub(crate) fn creation(&self, start: &Position) -> Result<ItemUpdate> {
        let is_stream = |name: &str| match name.split(':').collect::<Vec<_>>()[..] {
            [account, stream, epoch] => {
                account.len() == 12
                    && account.bytes().all(|it| it.is_ascii_digit())
                    && !stream.is_empty()
                    && epoch.parse::<i64>().is_ok_and(|epoch| epoch > 0)
            }
            _ => false,
        };
        let fault = if self.hash_range.as_ref().is_some_and(|it| it.start() >= it.end()) {
            "its hash range must end above its start"
        } else if self.stream.as_deref().is_some_and(|name| !is_stream(name)) {
            "its stream must be written ACCOUNT:STREAM:CREATION_EPOCH"
        } else if self.parents.iter().chain([&self.id]).any(|id| Key::new(id).is_err()) {
            "its id and those of its parents must each be one line of text"
        } else if RESERVED_KEYS.contains(&self.id.as_str()) {
            "KCL keeps a row of its own under that key"
        } else if self.parents.contains(&self.id) {
            "it would wait for itself"
        } else {
            let range = self.hash_range.as_ref();
            let write = ItemUpdate::default().expect(LEASE_KEY, None).set(COUNTER, number(0));
            return Ok(with_position(write, CHECKPOINT, Some(start))
                .set(SWITCHES, number(0))
                .set_if_known(PARENTS, string_set(&self.parents))
                .set_if_known(HASH_RANGE[0], range.map(|it| text(it.start())))
                .set_if_known(HASH_RANGE[1], range.map(|it| text(it.end())))
                .set_if_known(STREAM, self.stream.as_ref().map(text))
                .set_if_known(SHARD_ID, self.stream.as_ref().map(|_| text(&self.id))));
        };
        Err(Error::Invalid(format!("the shard {:?} cannot have a lease: {fault}", self.id)))
    }
}

impl LeaseRecord {
    pub(crate) fn read(item: &Item) -> Result<Self, Malformed> {
        let key: Key = item.required(LEASE_KEY, from_text)?;
        let owner = item.optional(OWNER, from_text)?;
        let (holder, successor) = match (item.optional(CHECKPOINT_OWNER, from_text)?, owner) {
            (None, owner) => (owner, None),
            (Some(_), None) => return Err(Malformed(format!("its handoff has no {OWNER}"))),
            handoff => handoff,
        };
        let [start, end] = HASH_RANGE.map(|name| item.optional(name, from_text::<u128>));
        let hash_range = start?.zip(end?).map(|(start, end)| start..=end);
        if hash_range.as_ref().is_some_and(|it| it.start() >= it.end()) {
            return Err(Malformed("its hash range does not end above its start".into()));
        }
        let ids = |name| item.optional(name, |it| it.as_ss().ok().cloned());
        let state = item.optional(PENDING_STATE, |it| Some(it.as_b().ok()?.as_ref().to_vec()))?;
        let checkpoint =
            position(item, CHECKPOINT)?.ok_or_else(|| Malformed("checkpoint is missing".into()))?;
        let latest_at = (item.0.get(LATEST_AT).and_then(from_count))
            .filter(|&ms| checkpoint == Position::Latest && ms < END_OF_TIME_MS)
            .map(|ms| SystemTime::UNIX_EPOCH + Duration::from_millis(ms));
        Ok(Self {
            shard: Shard {
                id: item.optional(SHARD_ID, from_text)?.unwrap_or_else(|| key.to_string()),
                stream: item.optional(STREAM, from_text)?,
                parents: ids(PARENTS)?.unwrap_or_default(),
                hash_range,
            },
            key,
            children: ids(CHILDREN)?.unwrap_or_default(),
            counter: item.required(COUNTER, from_count)?,
            holder,
            successor,
            switches: item.required(SWITCHES, from_count)?,
            checkpoint,
            latest_at,
            health: item.text(HEALTH).and_then(|json| serde_json::from_str(json).ok()),
            handoff_id: item.0.get(HANDOFF_ID).and_then(from_count),
            pending: position(item, PENDING)?.map(|position| Pending { position, state }),
            throughput: item.optional(THROUGHPUT, from_number::<f64>)?.filter(|it| *it >= 0.0),
        })
    }

    /// Whether the shard has ended, and all of it was processed.
    pub fn is_finished(&self) -> bool {
        self.checkpoint == Position::ShardEnd
    }

    /// `None` for `AT_TIMESTAMP` without a `time`, which the table does not hold.
    pub(crate) fn cursor(&self, time: Option<SystemTime>) -> Option<Cursor> {
        self.latest_at
            .map(Cursor::At)
            .or_else(|| Cursor::from_position(self.checkpoint.clone(), time))
    }

    /// What `leaseOwner` says: the worker that has the lease once any handoff is over.
    pub(crate) fn owner(&self) -> Option<&WorkerName> {
        self.successor.as_ref().or(self.holder.as_ref())
    }

    pub(crate) fn bytes_a_second(&self) -> Option<f64> {
        self.throughput.map(|kib| kib * 1024.0)
    }

    pub(crate) fn stream_label(&self) -> Labels {
        self.shard.stream.iter().map(|stream| ("stream".to_owned(), stream.clone())).collect()
    }

    pub(crate) fn parent_keys(&self) -> impl Iterator<Item = Key> {
        self.shard.parents.iter().filter_map(|id| self.shard.key_of(id).ok())
    }

    /// The row exists, with the same holder and successor.
    fn same_owners(&self) -> ItemUpdate {
        let giver = self.successor.as_ref().and(self.holder.as_ref());
        (ItemUpdate::default().expect(LEASE_KEY, text(&self.key)))
            .expect(OWNER, self.owner().map(text))
            .expect(CHECKPOINT_OWNER, giver.map(text))
    }

    /// Raises the counter of a row that has not changed.
    fn next(&self) -> ItemUpdate {
        self.same_owners().expect(COUNTER, number(self.counter)).increment(COUNTER)
    }

    pub(crate) fn renewal(&self, throughput: Option<f64>) -> ItemUpdate {
        self.next().set_if_known(THROUGHPUT, throughput.map(measurement))
    }

    pub(crate) fn with_health(
        &self,
        write: ItemUpdate,
        health: Option<&LeaseHealth>,
    ) -> ItemUpdate {
        if health == self.health.as_ref() {
            return write;
        }
        write.set(HEALTH, health.map(|it| text(serde_json::json!(it))))
    }

    /// A take, a steal or an assignment. Unlike Java's assignment, it loses to a renewal.
    pub(crate) fn transfer(&self, to: &WorkerName) -> ItemUpdate {
        let write = self.next().set(OWNER, text(to)).set(CHECKPOINT_OWNER, None);
        if self.owner().is_some_and(|owner| owner != to) {
            write.increment(SWITCHES)
        } else {
            write
        }
    }

    /// It leaves the counter alone, so that the holder goes on renewing.
    pub(crate) fn handoff(&self, to: &WorkerName) -> ItemUpdate {
        let giver = self.holder.as_ref().map(text);
        let write = self.same_owners().set(OWNER, text(to)).set(CHECKPOINT_OWNER, giver);
        write.set(HANDOFF_ID, number(self.counter))
    }

    /// Completes a handoff although its holder is still renewing. It cannot test the counter, so it
    /// tests the id, or it could land in a later handoff between the same two workers.
    pub(crate) fn forced_handoff(&self) -> ItemUpdate {
        let write = self.same_owners().increment(COUNTER).set(CHECKPOINT_OWNER, None);
        write.expect(HANDOFF_ID, self.handoff_id.map(number))
    }

    /// Leaves the lease to its successor, or else free.
    pub(crate) fn release(&self) -> ItemUpdate {
        let successor = self.successor.as_ref().filter(|_| self.successor != self.holder);
        self.next().set(CHECKPOINT_OWNER, None).set(OWNER, successor.map(text))
    }

    pub(crate) fn checkpointing(&self, position: &Position) -> ItemUpdate {
        let write = with_position(self.next(), CHECKPOINT, Some(position));
        let write = if *position == Position::Latest { write } else { write.set(LATEST_AT, None) };
        with_position(write, PENDING, None).set(PENDING_STATE, None).set(SWITCHES, number(0))
    }

    pub(crate) fn resolving_latest(&self, to: &ResolvedLatest) -> ItemUpdate {
        match to {
            ResolvedLatest::Time(time) => {
                let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
                self.next().set(LATEST_AT, number(since.as_millis()))
            }
            ResolvedLatest::Position(position) => {
                with_position(self.next(), CHECKPOINT, Some(position)).set(LATEST_AT, None)
            }
        }
    }

    pub(crate) fn preparing(&self, pending: &Pending) -> ItemUpdate {
        let state = pending.state.clone().map(|bytes| AttributeValue::B(Blob::new(bytes)));
        with_position(self.next(), PENDING, Some(&pending.position)).set(PENDING_STATE, state)
    }

    pub(crate) fn finishing(&self, children: &[Shard]) -> ItemUpdate {
        let ids: Vec<_> = children.iter().map(|child| child.id.clone()).collect();
        Self::with_children(self.checkpointing(&Position::ShardEnd), &ids)
    }

    /// A checkpoint from outside the fleet. It frees the lease: a Java holder that woke to find its
    /// own name, and the counter one higher, would take that for its own renewal.
    pub(crate) fn advancing(&self, position: &Position) -> ItemUpdate {
        self.checkpointing(position).set(OWNER, None).set(CHECKPOINT_OWNER, None)
    }

    pub(crate) fn with_children(write: ItemUpdate, ids: &[String]) -> ItemUpdate {
        write.set_if_known(CHILDREN, string_set(ids))
    }
}

fn position(item: &Item, [name, subsequence]: [&str; 2]) -> Result<Option<Position>, Malformed> {
    if item.text(name) == Some("") {
        return Ok(None);
    }
    let subsequence = item.optional(subsequence, from_count)?.unwrap_or_default();
    item.optional(name, |it| Position::from_parts(it.as_s().ok()?, subsequence).ok())
}

fn with_position(
    write: ItemUpdate,
    [name, subsequence]: [&str; 2],
    to: Option<&Position>,
) -> ItemUpdate {
    let parts = to.map(Position::parts);
    write.set(name, parts.map(|it| text(it.0))).set(subsequence, parts.map(|it| number(it.1)))
}

/// DynamoDB takes no set that is empty or has repeats.
fn string_set(members: &[String]) -> Option<AttributeValue> {
    let distinct = std::collections::BTreeSet::from_iter(members.iter().cloned());
    (!distinct.is_empty()).then(|| AttributeValue::Ss(distinct.into_iter().collect()))
}
