//! A stream's shards, and whether a listing of them is complete.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

pub(crate) type HashRange = RangeInclusive<u128>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ListedShard {
    pub id: String,
    /// They may have expired, and are then not listed themselves.
    pub parents: Vec<String>,
    pub hash_range: HashRange,
    pub open: bool,
}

/// A shard as the last read of its parent describes it.
pub(crate) struct ChildShard {
    pub id: String,
    pub parents: Vec<String>,
    pub hash_range: Option<HashRange>,
}

#[derive(Debug, Default)]
pub(crate) struct ShardListing {
    shards: BTreeMap<String, ListedShard>,
    children: BTreeMap<String, Vec<String>>,
}

impl FromIterator<ListedShard> for ShardListing {
    fn from_iter<I: IntoIterator<Item = ListedShard>>(shards: I) -> Self {
        let shards: BTreeMap<_, _> = shards.into_iter().map(|it| (it.id.clone(), it)).collect();
        let mut children = BTreeMap::<_, Vec<_>>::new();
        for shard in shards.values() {
            for parent in &shard.parents {
                children.entry(parent.clone()).or_default().push(shard.id.clone());
            }
        }
        Self { shards, children }
    }
}

impl ShardListing {
    pub fn get(&self, id: &str) -> Option<&ListedShard> {
        self.shards.get(id)
    }

    /// In the order of their ids. Kinesis numbers shards as it makes them, so parents come first.
    pub fn shards(&self) -> impl DoubleEndedIterator<Item = &ListedShard> {
        self.shards.values()
    }

    pub fn closed(&self) -> BTreeSet<String> {
        self.shards().filter(|shard| !shard.open).map(|shard| shard.id.clone()).collect()
    }

    pub fn children_of(&self, id: &str) -> impl Iterator<Item = &ListedShard> {
        self.children.get(id).into_iter().flatten().map(|child| &self.shards[child])
    }

    /// A shard that is newer than the listing is not in it either.
    pub fn has_dropped(&self, id: &str) -> bool {
        self.get(id).is_none() && self.shards().next_back().is_some_and(|last| *id < *last.id)
    }

    /// Hash keys that no open shard covers, or that a closed one leaves to no child.
    /// A listing that has any is partial, or was read in the middle of a split or a merge.
    pub fn gap(&self) -> Option<HashRange> {
        let mut closed = self.shards().filter(|shard| !shard.open);
        first_gap(&(0..=u128::MAX), self.shards().filter(|shard| shard.open))
            .or_else(|| closed.find_map(|it| first_gap(&it.hash_range, self.children_of(&it.id))))
    }
}

/// The first part of `whole` that none of these shards covers.
fn first_gap<'a>(
    whole: &HashRange,
    shards: impl Iterator<Item = &'a ListedShard>,
) -> Option<HashRange> {
    let mut ranges: Vec<_> = shards.map(|shard| &shard.hash_range).collect();
    ranges.sort_by_key(|range| range.start());
    let mut next = *whole.start();
    for range in ranges {
        if *range.start() > next {
            return Some(next..=(range.start() - 1).min(*whole.end()));
        } else if range.end() >= whole.end() {
            return None;
        }
        next = next.max(range.end() + 1);
    }
    Some(next..=*whole.end())
}
