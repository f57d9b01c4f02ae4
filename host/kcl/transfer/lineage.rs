//! A stream's shards as a family, from its listing and from what both sides' leases say.

use std::collections::{BTreeMap, BTreeSet};

use super::side::Side;
use crate::kinesis::ShardListing;

pub(super) type Ids<'a> = BTreeSet<&'a str>;

/// Kinesis numbers shards as it makes them, so in the order of their ids parents come first.
pub(super) struct Lineage<'a> {
    parents: BTreeMap<&'a str, Ids<'a>>,
    listing: Option<&'a ShardListing>,
}

impl<'a> Lineage<'a> {
    pub fn new(listing: Option<&'a ShardListing>, sides: [&'a Side; 2]) -> Self {
        let listed =
            listing.into_iter().flat_map(ShardListing::shards).map(|it| (&it.id, &it.parents));
        let leased = sides.into_iter().flatten().map(|(id, entry)| (id, &entry.parents));
        let mut parents = BTreeMap::<_, Ids>::new();
        for (id, named) in listed.chain(leased) {
            parents.entry(id.as_str()).or_default().extend(named.iter().map(String::as_str));
            named.iter().for_each(|parent| _ = parents.entry(parent).or_default());
        }
        Self { parents, listing }
    }

    /// Parents first.
    pub fn shards(&self) -> impl DoubleEndedIterator<Item = &'a str> {
        self.parents.keys().copied()
    }

    pub fn parents_of(&self, id: &str) -> impl Iterator<Item = &'a str> {
        self.parents.get(id).into_iter().flatten().copied()
    }

    pub fn is_listed(&self, id: &str) -> bool {
        self.listing.is_some_and(|listing| listing.get(id).is_some())
    }

    /// Its records are past the stream's retention.
    pub fn has_expired(&self, id: &str) -> bool {
        self.listing.is_some_and(|listing| listing.has_dropped(id))
    }

    /// The shards that have a descendant with a lease on this side.
    pub fn above(&self, side: &Side) -> Ids<'a> {
        let mut found = Ids::new();
        for id in self.shards().rev() {
            if side.contains_key(id) || found.contains(id) {
                found.extend(self.parents_of(id));
            }
        }
        found
    }

    /// The descendants of the shards that are `chosen`, through those that let it `pass`.
    pub fn below(&self, chosen: impl Fn(&str) -> bool, pass: impl Fn(&str) -> bool) -> Ids<'a> {
        let mut found = Ids::new();
        for id in self.shards() {
            if self.parents_of(id).any(|it| chosen(it) || (found.contains(it) && pass(it))) {
                found.insert(id);
            }
        }
        found
    }

    /// The shards without a lease that this side has left behind: it has finished them and cleaned
    /// them up, or it began after them.
    ///
    /// A copy that is cut short must not seem to have passed what it has yet to write. So it writes
    /// expired shards first, and then each generation before the next.
    pub fn passed_by(&self, side: &Side) -> Ids<'a> {
        let is_unfinished = |id: &str| side.get(id).is_some_and(|entry| !entry.is_finished());
        let to_come = self.below(is_unfinished, |id| !side.contains_key(id));
        let (above, is_current) = (self.above(side), side.keys().any(|id| self.is_listed(id)));
        let is_behind = |id: &&str| above.contains(id) || (is_current && self.has_expired(id));
        let absent = self.shards().filter(|&id| !side.contains_key(id) && !to_come.contains(id));
        absent.filter(is_behind).collect()
    }

    /// The order in which to write: a shard's turn comes after those of all its ancestors.
    pub fn turns(&self) -> BTreeMap<&'a str, Turn> {
        let mut turns = BTreeMap::<_, Turn>::new();
        for id in self.shards() {
            let parents = self.parents_of(id).filter_map(|parent| turns.get(parent));
            let generation = parents.map(|turn| turn.generation + 1).max().unwrap_or_default();
            turns.insert(id, Turn { is_current: !self.has_expired(id), generation });
        }
        turns
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    is_current: bool,
    generation: usize,
}
