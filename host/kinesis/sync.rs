//! The shard sync: one pass that makes leases match shards, under any protocol.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::error::{ErrorKind, KinesisError};
use super::plan::{InitialPosition, NewShardLease, ShardLineage, ShardPlan};
use super::{Cursor, ShardLeases, Start, Stream, StreamId, Streams};
use crate::leader::LeaseStage;
use crate::names::Key;
use crate::shard_model::{SHARD_ID, ShardListing, split_key};
use crate::{Error, Result};

impl Streams {
    /// Returns whether every stream is in sync. One that fails does not hold up the others.
    pub(crate) async fn sync_shards(&self, store: &mut impl ShardLeases) -> bool {
        let mut in_sync = true;
        for stream in self.all.iter() {
            let outcome = Box::pin(sync(stream, self.start, store)).await;
            in_sync &= outcome.is_ok();
            let name = &stream.first.id.name;
            let failure = outcome.err().map(|it| format!("The stream {name} is not in sync: {it}"));
            stream.warnings.note_pass(failure);
        }
        in_sync
    }
}

async fn sync<S: ShardLeases>(stream: &Stream, start: Start, store: &mut S) -> Result<()> {
    let described = stream.describe(Duration::ZERO).await?;
    let latest = store.latest(described.now());
    let (stream_id, replaced) = identify(stream, &described.id, store);
    let keys = KeyPrefix(store.key_prefix(&stream_id));
    let listing = stream.client.list(None).await?;
    // A fleet that was reading the old stream should miss nothing of the new one.
    let start = if replaced.is_empty() { start } else { Start::Oldest };
    let initial = initial_position(stream, start, latest, &listing).await?;

    let lineage = |store: &S| ShardLineage::new(&listing, keys.leases_in(store.leases()));
    let draft = lineage(store).plan(&initial, store.child_creation());
    let to_remove = keys.of_all(draft.retired.iter().chain(&draft.expired))?;
    if draft.creations.is_empty() && to_remove.is_empty() && replaced.is_empty() {
        return check_consistency(&draft);
    }
    // What was known was no snapshot, and may have missed both a parent and its children.
    let mut doubtful = keys.of_all(listing.shards().map(|shard| &shard.id))?;
    doubtful.retain(|key| !store.leases().contains_key(key));
    store.reread([doubtful, to_remove, replaced.clone()].concat()).await?;
    if stream.describe(Duration::ZERO).await?.id != described.id {
        return Err(Error::Kinesis("it was made again while its shards were listed".into()));
    }
    let lineage = lineage(store);
    let plan = lineage.plan(&initial, store.child_creation());

    for generation in generations(&plan.creations) {
        store.add(&stream_id, generation).await?;
    }
    if lineage.has_begun() {
        plan.creations.iter().filter(|it| it.is_root).for_each(|it| report_gap(stream, it));
    }
    store.remove(&keys.of_all(&plan.retired)?, "its shard was read to the end").await?;
    let expired = keys.of_all(confirm_expiry(stream, &plan.expired).await?)?;
    store.remove(&expired, "its shard has aged out of the stream").await?;
    check_consistency(&plan)?;
    store.remove(&replaced, "its stream was deleted, and made again").await
}

fn check_consistency(plan: &ShardPlan<'_>) -> Result<()> {
    plan.inconsistency
        .as_ref()
        .map_or(Ok(()), |inconsistency| Err(Error::Kinesis(inconsistency.to_string().into())))
}

/// What the leases call the stream, and the keys of deleted streams of the same name.
fn identify(stream: &Stream, present: &StreamId, store: &impl ShardLeases) -> (StreamId, Vec<Key>) {
    let named = store.leases().keys().filter_map(|key| Some((split_key(key).0?, key)));
    let named: Vec<_> = named.filter(|(id, _)| id.has_same_name(present)).collect();
    stream.note_creation_time(present);
    if named.iter().any(|(id, _)| id == present) {
        // Whoever made those saw the stream replaced.
        named.iter().for_each(|(id, _)| stream.note_creation_time(id));
    }
    let (replaced, current): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|(id, _)| store.is_deleted(stream, id, present));
    let in_use = present.in_use_among(current.into_iter().map(|(id, _)| id));
    let replaced = replaced.into_iter().map(|(_, key)| key.clone());
    (in_use.unwrap_or_else(|| present.clone()), replaced.collect())
}

struct KeyPrefix(String);

impl KeyPrefix {
    fn of_all<'a>(&self, shards: impl IntoIterator<Item = &'a String>) -> Result<Vec<Key>> {
        shards.into_iter().map(|id| Key::new(format!("{}{id}", self.0))).collect()
    }

    fn leases_in(&self, all: &BTreeMap<Key, LeaseStage>) -> BTreeMap<String, LeaseStage> {
        let id = |key: &Key| {
            Some(key.strip_prefix(&self.0).filter(|it| it.starts_with(SHARD_ID))?.into())
        };
        all.iter().filter_map(|(key, &stage)| Some((id(key)?, stage))).collect()
    }
}

async fn initial_position(
    stream: &Stream,
    start: Start,
    latest: Cursor,
    listing: &ShardListing,
) -> Result<InitialPosition> {
    Ok(match start {
        Start::Oldest => InitialPosition::OLDEST,
        Start::Latest => InitialPosition { start: latest, closed_before: listing.closed() },
        Start::At(time) => {
            let closed_before = stream.closed_before(listing, time).await?;
            InitialPosition { start: Cursor::At(time), closed_before }
        }
    })
}

/// Runs of new leases that can be written together, since none is the parent of another.
fn generations<'a, 'b>(mut creations: &'a [NewShardLease<'b>]) -> Vec<&'a [NewShardLease<'b>]> {
    let mut generations = Vec::new();
    while !creations.is_empty() {
        let mut seen = BTreeSet::new();
        let peers = creations.iter().take_while(|NewShardLease { shard, .. }| {
            !shard.parents.iter().any(|parent| seen.contains(parent)) && seen.insert(&shard.id)
        });
        let (generation, rest) = creations.split_at(peers.count());
        generations.push(generation);
        creations = rest;
    }
    generations
}

fn report_gap(stream: &Stream, NewShardLease { shard, start, .. }: &NewShardLease<'_>) {
    let (name, range) = (&stream.first.id.name, &shard.hash_range);
    stream.warnings.note(format!(
        "The leases of the stream {name} left a gap in the hash space, from {} to {}; {} now has \
         one, at {start}",
        range.start(),
        range.end(),
        shard.id
    ));
}

/// A listing alone is not enough evidence to delete a checkpoint.
async fn confirm_expiry<'a>(stream: &Stream, unlisted: &'a [String]) -> Result<Vec<&'a String>> {
    let (name, mut gone) = (&stream.first.id.name, Vec::new());
    for id in unlisted {
        match stream.client.seek(id, &Cursor::Oldest).await {
            Err(KinesisError { kind: ErrorKind::Missing, .. }) => gone.push(id),
            Err(error) => return Err(error.into()),
            Ok(_) => continue,
        }
        stream.warnings.note(format!(
            "{id} has aged out of the stream {name} before it was read to the end; any records \
             after its checkpoint are lost"
        ));
    }
    Ok(gone)
}
