//! Which leases a replay changes, and to what. There is no I/O here.
//!
//! A key's records stay in order only if a shard is read after its parents, and again after any
//! of them is. So a replay spreads to a shard's children, and to those of its parents that have
//! records of that time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use super::record::{Creation, Goal, LeaseValues, Step};
use crate::Result;
use crate::admin::{StreamHistory, format_span};
use crate::lease::LeaseRow;
use crate::names::{Checkpoint, Key};
use crate::runtime::{millis, printable_time};
use crate::shard_model::{Cursor, ListedShard, ShardListing, StreamId, labels, shard_in};

pub(super) type Histories = BTreeMap<StreamId, StreamHistory>;

#[derive(Default)]
pub(super) struct Targets {
    leases: BTreeMap<Key, Target>,
    pub warnings: Vec<String>,
}

struct Target {
    place: Place,
    /// `None` leaves it as it was.
    paused: Option<bool>,
    creation: Option<Creation>,
}

enum Place {
    At(Option<Checkpoint>),
    FinishedAt(Option<Checkpoint>),
    /// With the checkpoint that it has.
    Finished,
}

impl Goal {
    /// The leases that it names. Their relatives may be affected too.
    pub fn keys(&self) -> Vec<&Key> {
        match self {
            Self::Replay { matched, .. } => matched.iter().collect(),
            Self::Undo(old) => old.keys().collect(),
        }
    }

    pub fn time(&self) -> Option<SystemTime> {
        if let Self::Replay { time_ms, .. } = self { time_ms.map(printable_time) } else { None }
    }
}

impl Targets {
    /// `histories` has every stream that the goal names.
    pub fn of(goal: &Goal, histories: &Histories) -> Result<Self> {
        let mut targets = Self::default();
        match goal {
            Goal::Replay { matched, .. } => {
                for key in matched.iter().filter(|key| shard_in(key).is_none()) {
                    let target =
                        Target { place: Place::At(None), paused: Some(false), creation: None };
                    targets.leases.insert(key.clone(), target);
                }
                for (stream, history) in histories {
                    targets.replay(stream, history, matched, goal.time())?;
                }
            }
            Goal::Undo(old) => {
                for (key, values) in old {
                    targets
                        .leases
                        .extend(values.as_ref().map(|it| (key.clone(), Target::back_to(it))));
                }
                for (stream, history) in histories {
                    targets.undo(stream, &history.listing, old)?;
                }
            }
        }
        Ok(targets)
    }

    fn replay(
        &mut self,
        stream: &StreamId,
        history: &StreamHistory,
        matched: &BTreeSet<Key>,
        time: Option<SystemTime>,
    ) -> Result<()> {
        let StreamHistory { listing, closed_before, now, retention } = history;
        let is_kept =
            |time: &SystemTime| !now.duration_since(*time).is_ok_and(|age| age > *retention);
        if time.is_some_and(|time| !is_kept(&time)) {
            self.warnings.push(format!(
                "The stream {} keeps records for {}, so it is replayed from its oldest",
                stream.name,
                format_span(millis(*retention))
            ));
        }
        let start =
            Checkpoint::new(time.filter(is_kept).map_or(Cursor::Oldest, Cursor::At).to_string())?;
        self.warn_of_unlisted(stream, listing, matched);
        let is_relevant = |parent: &ListedShard| !closed_before.contains(&parent.id);
        for shard in relatives(listing, shards_of(stream, matched), is_relevant) {
            let key = stream.key(&shard.id)?;
            let place =
                if is_relevant(shard) { Place::At(Some(start.clone())) } else { Place::Finished };
            let paused = matched.contains(&key).then_some(false);
            self.leases
                .insert(key, Target { place, paused, creation: Some(creation(stream, shard)?) });
        }
        Ok(())
    }

    /// Shards may have been split or merged since. Their children then start again too.
    fn undo(
        &mut self,
        stream: &StreamId,
        listing: &ShardListing,
        old: &BTreeMap<Key, Option<LeaseValues>>,
    ) -> Result<()> {
        let had_lease = old.iter().filter(|(_, values)| values.is_some()).map(|(key, _)| key);
        self.warn_of_unlisted(stream, listing, had_lease.clone());
        let ancestors = ancestors(listing, shards_of(stream, had_lease));
        for shard in relatives(listing, shards_of(stream, old.keys()), |_| false) {
            let (key, creation) = (stream.key(&shard.id)?, Some(creation(stream, shard)?));
            let place = match self.leases.get_mut(&key) {
                Some(target) => {
                    target.creation = creation;
                    continue;
                }
                // It had no lease while a descendant had one, so it had been read to its end.
                None if ancestors.contains(shard.id.as_str()) => Place::Finished,
                None => Place::At(Some(Checkpoint::new(Cursor::Oldest.to_string())?)),
            };
            let paused = old.contains_key(&key).then_some(false);
            self.leases.insert(key, Target { place, paused, creation });
        }
        Ok(())
    }

    fn warn_of_unlisted<'a>(
        &mut self,
        stream: &'a StreamId,
        listing: &ShardListing,
        keys: impl IntoIterator<Item = &'a Key>,
    ) {
        let unlisted = shards_of(stream, keys).filter(|id| listing.get(id).is_none());
        let warning = |id| {
            format!("{id} has aged out of the stream {}, and cannot be read again", stream.name)
        };
        self.warnings.extend(unlisted.map(warning));
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.leases.keys()
    }

    /// `earlier` are the steps whose leases this replay may have paused. Each of them is kept, so
    /// that its lease is resumed.
    pub fn steps(
        &self,
        rows: &BTreeMap<Key, LeaseRow>,
        earlier: &BTreeMap<Key, Step>,
    ) -> BTreeMap<Key, Step> {
        let old_values = |key: &Key| {
            let mut values = LeaseValues::of(rows.get(key)?);
            if let Some(step) = earlier.get(key) {
                values.paused = step.old.as_ref().is_some_and(|it| it.paused);
            }
            Some(values)
        };
        let mut steps = BTreeMap::new();
        for key in earlier.keys() {
            let unchanged =
                |old: LeaseValues| Step { old: Some(old.clone()), new: old, creation: None };
            steps.extend(old_values(key).map(|old| (key.clone(), unchanged(old))));
        }
        for (key, target) in &self.leases {
            steps.extend(target.step(old_values(key)).map(|step| (key.clone(), step)));
        }
        steps
    }
}

impl Target {
    fn back_to(old: &LeaseValues) -> Self {
        let place =
            if old.finished { Place::FinishedAt } else { Place::At }(old.checkpoint.clone());
        Self { place, paused: Some(old.paused), creation: None }
    }

    /// `None` if there is nothing to do.
    fn step(&self, old: Option<LeaseValues>) -> Option<Step> {
        let paused = self.paused.unwrap_or(old.as_ref().is_some_and(|it| it.paused));
        let new = match (&self.place, &old) {
            (Place::At(_), None) if self.creation.is_none() => return None,
            (Place::At(checkpoint), _) => {
                LeaseValues { checkpoint: checkpoint.clone(), finished: false, paused }
            }
            (Place::Finished, Some(old)) if !old.finished => {
                LeaseValues { checkpoint: old.checkpoint.clone(), finished: true, paused }
            }
            (Place::FinishedAt(checkpoint), Some(_)) => {
                LeaseValues { checkpoint: checkpoint.clone(), finished: true, paused }
            }
            (Place::Finished | Place::FinishedAt(_), _) => return None,
        };
        Some(Step { old, new, creation: self.creation.clone() })
    }
}

fn shards_of<'a>(
    stream: &'a StreamId,
    keys: impl IntoIterator<Item = &'a Key>,
) -> impl Iterator<Item = &'a str> {
    keys.into_iter()
        .filter_map(|key| shard_in(key))
        .filter(move |(of, _)| of == stream)
        .map(|(_, id)| id)
}

/// These shards, with all that can be reached through children and through the parents that count.
fn relatives<'a, 'b>(
    listing: &'a ShardListing,
    shards: impl Iterator<Item = &'b str>,
    parent_counts: impl Fn(&ListedShard) -> bool,
) -> Vec<&'a ListedShard> {
    let mut to_visit: Vec<_> = shards.filter_map(|id| listing.get(id)).collect();
    let mut found = BTreeMap::new();
    while let Some(shard) = to_visit.pop() {
        if found.insert(&shard.id, shard).is_none() {
            let parents = shard.parents.iter().filter_map(|id| listing.get(id));
            to_visit.extend(
                parents.filter(|it| parent_counts(it)).chain(listing.children_of(&shard.id)),
            );
        }
    }
    found.into_values().collect()
}

fn ancestors<'a>(
    listing: &'a ShardListing,
    shards: impl Iterator<Item = &'a str>,
) -> BTreeSet<&'a str> {
    let (mut to_visit, mut found) = (Vec::from_iter(shards), BTreeSet::new());
    while let Some(id) = to_visit.pop() {
        let parents = listing.get(id).into_iter().flat_map(|shard| &shard.parents);
        to_visit.extend(parents.map(String::as_str).filter(|parent| found.insert(*parent)));
    }
    found
}

fn creation(stream: &StreamId, shard: &ListedShard) -> Result<Creation> {
    Ok(Creation {
        parents: shard.parents.iter().map(|id| stream.key(id)).collect::<Result<_>>()?,
        labels: labels(stream, &shard.id, Some(&shard.hash_range)),
    })
}
