//! One pass that makes leases match shards, in Leasehold's store or in a KCL table.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::fault::{Fault, Kind};
use super::listing::Listing;
use super::names::split_key;
use super::plan::{Birth, Births, Entry, Lineage, Plan};
use super::service::Description;
use super::streams::Stream;
use super::{Cursor, Start, StreamId, Streams};
use crate::fleet::source::Stage;
use crate::names::Key;
use crate::{Error, Result};

const SHARD_ID: &str = "shardId-";

/// Where the leases are kept.
#[async_trait]
pub(crate) trait Shelf: Send + Sync {
    const IS_KCL: bool;
    const BIRTHS: Births = if Self::IS_KCL { Births::AtShardEnd } else { Births::Ahead };

    /// As they were before the pass began.
    fn leases(&self) -> &BTreeMap<Key, Stage>;

    /// Whether keys are shard ids alone.
    fn is_single_stream(&self) -> bool;

    /// Adds to [`leases`](Self::leases) what the store now has under at least these keys. It drops
    /// none that has gone since, because the listing may be too old to show its heirs.
    async fn reread(&mut self, keys: Vec<Key>) -> Result<()>;

    /// Succeeds only if each of these shards has a lease.
    async fn add(&self, stream: &StreamId, births: &[Birth<'_>]) -> Result<()>;

    /// It may leave some for later, or for another worker.
    async fn remove(&self, keys: &[Key], reason: &str) -> Result<()>;
}

impl Streams {
    /// Says whether all is well. A stream in trouble holds up no other.
    pub(crate) async fn sync(&self, shelf: &mut impl Shelf) -> bool {
        let mut well = true;
        for stream in self.all.iter() {
            let outcome = Box::pin(sync(stream, self.start, shelf)).await;
            well &= outcome.is_ok();
            let name = &stream.first.id.name;
            let trouble = outcome.err().map(|it| format!("The stream {name} is not in sync: {it}"));
            stream.warnings.note_pass(trouble);
        }
        well
    }
}

async fn sync<S: Shelf>(stream: &Stream, start: Start, shelf: &mut S) -> Result<()> {
    let described = stream.service.describe().await?;
    let (stream_id, replaced) = identify::<S>(stream, &described.id, shelf.leases());
    let keys = Keys { stream: stream_id, bare: shelf.is_single_stream() };
    let listing = stream.service.list(None).await?;
    // A fleet that was reading the old stream should miss nothing of the new one.
    let start = if replaced.is_empty() { start } else { Start::Oldest };
    let entry = entry::<S>(stream, start, &described, &listing).await?;

    let lineage = |shelf: &S| Lineage::new(&listing, keys.leases_in(shelf.leases()));
    let draft = lineage(shelf).plan(&entry, S::BIRTHS);
    let to_remove = keys.of_all(draft.retired.iter().chain(&draft.expired))?;
    if draft.births.is_empty() && to_remove.is_empty() && replaced.is_empty() {
        return verdict(&draft);
    }
    // What was known was no snapshot, and may have missed both a parent and its children.
    let mut doubtful = keys.of_all(listing.shards().map(|shard| &shard.id))?;
    doubtful.retain(|key| !shelf.leases().contains_key(key));
    shelf.reread([doubtful, to_remove, replaced.clone()].concat()).await?;
    if stream.service.describe().await?.id != described.id {
        return Err(Error::Kinesis("it was made again while its shards were listed".into()));
    }
    let lineage = lineage(shelf);
    let plan = lineage.plan(&entry, S::BIRTHS);

    for generation in generations(&plan.births) {
        shelf.add(&keys.stream, generation).await?;
    }
    if lineage.has_begun() {
        plan.births.iter().filter(|it| it.enters).for_each(|it| report_gap(stream, it));
    }
    shelf.remove(&keys.of_all(&plan.retired)?, "its shard was read to the end").await?;
    let expired = keys.of_all(confirm_expiry(stream, &plan.expired).await?)?;
    shelf.remove(&expired, "its shard has aged out of the stream").await?;
    verdict(&plan)?;
    shelf.remove(&replaced, "its stream was deleted, and made again").await
}

fn verdict(plan: &Plan<'_>) -> Result<()> {
    plan.flaw.as_ref().map_or(Ok(()), |flaw| Err(Error::Kinesis(flaw.to_string())))
}

/// What the leases call the stream, and the keys of its earlier lives.
fn identify<S: Shelf>(
    stream: &Stream,
    present: &StreamId,
    leases: &BTreeMap<Key, Stage>,
) -> (StreamId, Vec<Key>) {
    let named = leases.keys().filter_map(|key| Some((split_key(key).0?, key)));
    let named: Vec<_> = named.filter(|(id, _)| id.is_namesake_of(present)).collect();
    stream.note_life(present);
    if named.iter().any(|(id, _)| id == present) {
        // Whoever made those saw the stream replaced.
        named.iter().for_each(|(id, _)| stream.note_life(id));
    }
    let (replaced, current): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|(id, _)| stream.was_replaced(id, present, S::IS_KCL));
    let in_use = present.in_use_among(current.into_iter().map(|(id, _)| id));
    let replaced = replaced.into_iter().map(|(_, key)| key.clone());
    (in_use.unwrap_or_else(|| present.clone()), replaced.collect())
}

struct Keys {
    stream: StreamId,
    bare: bool,
}

impl Keys {
    fn of_all<'a>(&self, shards: impl IntoIterator<Item = &'a String>) -> Result<Vec<Key>> {
        let key = |id: &String| if self.bare { Key::new(id) } else { self.stream.key(id) };
        shards.into_iter().map(key).collect()
    }

    fn leases_in(&self, all: &BTreeMap<Key, Stage>) -> BTreeMap<String, Stage> {
        let prefix = if self.bare { String::new() } else { format!("{}:", self.stream) };
        let id = |key: &Key| {
            Some(key.strip_prefix(&prefix).filter(|it| it.starts_with(SHARD_ID))?.into())
        };
        all.iter().filter_map(|(key, &stage)| Some((id(key)?, stage))).collect()
    }
}

async fn entry<S: Shelf>(
    stream: &Stream,
    start: Start,
    described: &Description,
    listing: &Listing,
) -> Result<Entry> {
    let closed = listing.shards().filter(|shard| !shard.open).map(|shard| shard.id.clone());
    let mut bygone: BTreeSet<_> = closed.collect();
    let start = match start {
        Start::Oldest => return Ok(Entry::OLDEST),
        // A KCL table has no room for a time.
        Start::Latest if S::IS_KCL => Cursor::Latest,
        Start::Latest => Cursor::At(described.time),
        Start::At(time) if bygone.is_empty() => Cursor::At(time),
        Start::At(time) => {
            let since = stream.service.list(Some(time)).await?;
            if since.gap().is_some() && listing.gap().is_none() {
                return Err(Error::Kinesis("Kinesis listed only some of its shards".into()));
            }
            bygone.retain(|id| since.get(id).is_none());
            Cursor::At(time)
        }
    };
    Ok(Entry { start, bygone })
}

/// Runs of births that can be written together, since none is the parent of another.
fn generations<'a, 'b>(mut births: &'a [Birth<'b>]) -> Vec<&'a [Birth<'b>]> {
    let mut generations = Vec::new();
    while !births.is_empty() {
        let mut seen = BTreeSet::new();
        let peers = births.iter().take_while(|Birth { shard, .. }| {
            !shard.parents.iter().any(|parent| seen.contains(parent)) && seen.insert(&shard.id)
        });
        let (generation, rest) = births.split_at(peers.count());
        generations.push(generation);
        births = rest;
    }
    generations
}

fn report_gap(stream: &Stream, Birth { shard, start, .. }: &Birth<'_>) {
    let (name, range) = (&stream.first.id.name, &shard.hash_range);
    stream.warnings.note(format!(
        "The leases of the stream {name} left a gap in the hash space, from {} to {}; {} now has \
         one, at {start}",
        range.start(),
        range.end(),
        shard.id
    ));
}

/// A checkpoint is not given up on the word of a listing alone.
async fn confirm_expiry<'a>(stream: &Stream, unlisted: &'a [String]) -> Result<Vec<&'a String>> {
    let (name, mut gone) = (&stream.first.id.name, Vec::new());
    for id in unlisted {
        match stream.service.seek(id, &Cursor::Oldest).await {
            Err(Fault { kind: Kind::Missing, .. }) => gone.push(id),
            Err(fault) => return Err(fault.into()),
            Ok(_) => continue,
        }
        stream.warnings.note(format!(
            "{id} has aged out of the stream {name} before it was read to the end; any records \
             after its checkpoint are lost"
        ));
    }
    Ok(gone)
}
