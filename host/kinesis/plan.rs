//! Which shards need a lease, and which leases can go. There is no I/O here.
//!
//! Nothing records that a lease once existed. Two rules make up for that: a shard gets its lease
//! only after its parents have theirs, and a lease goes only after its children have theirs. So a
//! shard that has no lease, while a descendant has one, has been read to its end.

use std::collections::{BTreeMap, BTreeSet};

use super::Cursor;
use crate::leader::LeaseStage;
use crate::shard_model::{HashRange, ListedShard, ShardListing};

/// When the children of a split or a merge get their leases. They wait for their parents either way.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChildCreation {
    /// As soon as they are listed.
    Ahead,
    /// Once a parent has ended, as KCL has it.
    AtShardEnd,
}

/// Where a shard is first read, if none of its ancestors has a lease.
#[derive(Clone)]
pub(super) struct InitialPosition {
    pub start: Cursor,
    /// The shards that had closed before then.
    pub closed_before: BTreeSet<String>,
}

impl InitialPosition {
    pub const OLDEST: Self = Self { start: Cursor::Oldest, closed_before: BTreeSet::new() };
}

#[derive(Debug, PartialEq)]
pub(crate) struct NewShardLease<'a> {
    pub shard: &'a ListedShard,
    pub start: Cursor,
    /// None of its ancestors has a lease.
    pub is_root: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct ShardPlan<'a> {
    /// Parents first. The rest of the plan holds only once all of these are made.
    pub creations: Vec<NewShardLease<'a>>,
    /// Finished, and no longer needed to show that.
    pub retired: Vec<String>,
    /// Unfinished, although their shards have left the stream.
    pub expired: Vec<String>,
    pub inconsistency: Option<Inconsistency>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Inconsistency {
    #[error("its list of shards leaves a gap in the hash space, from {} to {}", .0.start(), .0.end())]
    Gap(HashRange),
    #[error(
        "{0} has a lease, but is not among its shards, as when a stream is deleted and made again"
    )]
    Unlisted(String),
    #[error(
        "there is a gap in the hash space, since the lease of {0} is finished and the shard is \
         still open; rewind that lease, or use a new table if the stream was made again"
    )]
    FinishedEarly(String),
}

/// One stream's shards, and the leases that they have, by shard id.
pub(super) struct ShardLineage<'a> {
    listing: &'a ShardListing,
    leases: BTreeMap<String, LeaseStage>,
    /// The shards with an ancestor that has a lease.
    reached: BTreeSet<&'a str>,
    /// The shards that have no lease, and never will.
    done: BTreeSet<&'a str>,
}

impl<'a> ShardLineage<'a> {
    pub fn new(listing: &'a ShardListing, leases: BTreeMap<String, LeaseStage>) -> Self {
        let is_leased = |id: &str| leases.contains_key(id);
        let reached = descendants(listing, is_leased);
        let awaited = descendants(listing, |id| {
            listing.get(id).is_some()
                && leases.get(id).is_some_and(|it| *it != LeaseStage::Finished)
        });
        let mut done = BTreeSet::new();
        for shard in listing.shards().rev() {
            if is_leased(&shard.id) || done.contains(shard.id.as_str()) {
                done.extend(shard.parents.iter().map(String::as_str));
            }
        }
        done.retain(|id| !is_leased(id) && !awaited.contains(id));
        Self { listing, leases, reached, done }
    }

    pub fn has_begun(&self) -> bool {
        self.leases.values().any(|stage| *stage != LeaseStage::Unread)
    }

    pub fn plan(&self, initial: &InitialPosition, when: ChildCreation) -> ShardPlan<'a> {
        // Whole generations may have expired after such a lease, so its descendants cannot be traced.
        let has_fallen_behind = self.leases.keys().any(|id| self.listing.has_dropped(id));
        let oldest = InitialPosition::OLDEST;
        let mut creations = self.creations(if has_fallen_behind { &oldest } else { initial }, when);
        if let Some(inconsistency) = self.find_inconsistency() {
            // A shard that is missing may be the parent or the descendant of any other.
            let is_gap = matches!(inconsistency, Inconsistency::Gap(_));
            creations.retain(|NewShardLease { shard, is_root, .. }| {
                let parents_are_known = shard.parents.iter().all(|id| self.leases.contains_key(id));
                shard.open && parents_are_known && (is_gap || !is_root)
            });
            return ShardPlan {
                creations,
                inconsistency: Some(inconsistency),
                ..ShardPlan::default()
            };
        }
        let (mut plan, created) =
            (ShardPlan::default(), BTreeSet::from_iter(creations.iter().map(|it| &it.shard.id)));
        for (id, &stage) in &self.leases {
            let mut children = (self.listing.children_of(id))
                .filter(|child| !self.done.contains(child.id.as_str()))
                .map(|child| (self.leases.get(&child.id), created.contains(&child.id)));
            match self.listing.get(id) {
                None if children.any(|(lease, created)| lease.is_none() && !created) => {}
                None if stage == LeaseStage::Finished => plan.retired.push(id.clone()),
                None => plan.expired.push(id.clone()),
                Some(_) if stage != LeaseStage::Finished => {}
                Some(shard) if shard.open => {
                    plan.inconsistency = Some(Inconsistency::FinishedEarly(id.clone()))
                }
                Some(shard) if shard.parents.iter().any(|it| self.leases.contains_key(it)) => {}
                Some(_)
                    if children
                        .any(|(lease, _)| lease.is_none_or(|it| *it == LeaseStage::Unread)) => {}
                Some(_) => plan.retired.push(id.clone()),
            }
        }
        ShardPlan { creations, ..plan }
    }

    /// Why the listing cannot be taken for the whole stream as it is now.
    fn find_inconsistency(&self) -> Option<Inconsistency> {
        let is_newer =
            |id: &&String| self.listing.get(id).is_none() && !self.listing.has_dropped(id);
        let newer = || self.leases.keys().find(is_newer).cloned().map(Inconsistency::Unlisted);
        self.listing.gap().map(Inconsistency::Gap).or_else(newer)
    }

    fn creations(&self, initial: &InitialPosition, when: ChildCreation) -> Vec<NewShardLease<'a>> {
        let is_reached = |shard: &ListedShard| self.reached.contains(shard.id.as_str());
        let (mut creations, mut due) = (Vec::new(), BTreeSet::new());
        for shard in self.listing.shards() {
            if self.leases.contains_key(&shard.id) || self.done.contains(shard.id.as_str()) {
                continue;
            }
            let follows_a_new_lease = shard.parents.iter().any(|parent| due.contains(parent));
            if follows_a_new_lease || is_reached(shard) {
                let has_ended = |id: &String| {
                    self.listing.get(id).is_none()
                        || self.leases.get(id).is_none_or(|it| *it == LeaseStage::Finished)
                };
                let is_time = !follows_a_new_lease && shard.parents.iter().any(has_ended);
                if when == ChildCreation::Ahead || is_time {
                    creations.push(NewShardLease { shard, start: Cursor::Oldest, is_root: false });
                }
            // A Java worker ends one parent of a merge only once the other has a lease too.
            } else if !initial.closed_before.contains(&shard.id)
                || self.listing.children_of(&shard.id).any(is_reached)
            {
                creations.push(NewShardLease {
                    shard,
                    start: initial.start.clone(),
                    is_root: true,
                });
            } else {
                continue;
            }
            due.insert(&shard.id);
        }
        creations
    }
}

fn descendants(listing: &ShardListing, of: impl Fn(&str) -> bool) -> BTreeSet<&str> {
    let mut found = BTreeSet::new();
    for shard in listing.shards() {
        if shard.parents.iter().any(|parent| of(parent) || found.contains(parent.as_str())) {
            found.insert(shard.id.as_str());
        }
    }
    found
}

#[cfg(test)]
mod tests;
