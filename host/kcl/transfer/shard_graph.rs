//! The graph of a stream's parent and child shards, from its listing and both sides' leases.

use std::collections::{BTreeMap, BTreeSet};

use super::leases::StreamLeases;
use crate::kinesis::ShardListing;

pub(super) type ShardIds<'a> = BTreeSet<&'a str>;

/// Kinesis numbers shards as it makes them, so in the order of their ids parents come first.
pub(super) struct ShardGraph<'a> {
    parents: BTreeMap<&'a str, ShardIds<'a>>,
    listing: Option<&'a ShardListing>,
}

impl<'a> ShardGraph<'a> {
    pub fn new(listing: Option<&'a ShardListing>, sides: [&'a StreamLeases; 2]) -> Self {
        let listed =
            listing.into_iter().flat_map(ShardListing::shards).map(|it| (&it.id, &it.parents));
        let leased = sides.into_iter().flatten().map(|(id, entry)| (id, &entry.parents));
        let mut parents = BTreeMap::<_, ShardIds>::new();
        for (id, named) in listed.chain(leased) {
            parents.entry(id.as_str()).or_default().extend(named.iter().map(String::as_str));
            for parent in named {
                parents.entry(parent).or_default();
            }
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
    pub fn ancestors_of_leases(&self, side: &StreamLeases) -> ShardIds<'a> {
        let mut found = ShardIds::new();
        for id in self.shards().rev() {
            if side.contains_key(id) || found.contains(id) {
                found.extend(self.parents_of(id));
            }
        }
        found
    }

    /// The descendants of the `chosen` shards, following only paths through shards that `pass`.
    pub fn descendants(
        &self,
        chosen: impl Fn(&str) -> bool,
        pass: impl Fn(&str) -> bool,
    ) -> ShardIds<'a> {
        let mut found = ShardIds::new();
        for id in self.shards() {
            if self.parents_of(id).any(|it| chosen(it) || (found.contains(it) && pass(it))) {
                found.insert(id);
            }
        }
        found
    }

    /// The shards without a lease that this side is past: it has finished and deleted them, or it
    /// started after them.
    ///
    /// An interrupted copy must not seem to be past what it has yet to write. So it writes expired
    /// shards first, and then each generation before the next.
    pub fn passed_by(&self, side: &StreamLeases) -> ShardIds<'a> {
        let is_unfinished = |id: &str| side.get(id).is_some_and(|entry| !entry.is_finished());
        let to_come = self.descendants(is_unfinished, |id| !side.contains_key(id));
        let (ancestors, is_current) =
            (self.ancestors_of_leases(side), side.keys().any(|id| self.is_listed(id)));
        let is_behind = |id: &&str| ancestors.contains(id) || (is_current && self.has_expired(id));
        let absent = self.shards().filter(|&id| !side.contains_key(id) && !to_come.contains(id));
        absent.filter(is_behind).collect()
    }

    /// The order in which to write: each shard after all its ancestors.
    pub fn write_orders(&self) -> BTreeMap<&'a str, WriteOrder> {
        let mut orders = BTreeMap::<_, WriteOrder>::new();
        for id in self.shards() {
            let parents = self.parents_of(id).filter_map(|parent| orders.get(parent));
            let generation = parents.map(|order| order.generation + 1).max().unwrap_or_default();
            orders.insert(id, WriteOrder { is_current: !self.has_expired(id), generation });
        }
        orders
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WriteOrder {
    is_current: bool,
    generation: usize,
}
