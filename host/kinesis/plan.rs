//! Which shards need a lease, and which leases can go. There is no I/O here.
//!
//! Nothing records that a lease once existed. Two rules make up for that: a shard gets its lease
//! only after its parents have theirs, and a lease goes only after its children have theirs. So a
//! shard that has no lease, while a descendant has one, is done with.

use std::collections::{BTreeMap, BTreeSet};

use super::Cursor;
use super::listing::{HashRange, Listed, Listing};
use crate::fleet::source::Stage;

/// When the children of a split or a merge get their leases. They wait for their parents either way.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Births {
    /// As soon as they are listed.
    Ahead,
    /// Once a parent has ended, as KCL has it.
    AtShardEnd,
}

/// Where a line of shards is entered, if none of its ancestors has a lease.
#[derive(Clone)]
pub(super) struct Entry {
    pub start: Cursor,
    /// The shards that had closed before then.
    pub bygone: BTreeSet<String>,
}

impl Entry {
    pub const OLDEST: Self = Self { start: Cursor::Oldest, bygone: BTreeSet::new() };
}

#[derive(Debug, PartialEq)]
pub(crate) struct Birth<'a> {
    pub shard: &'a Listed,
    pub start: Cursor,
    /// It follows no shard that has a lease.
    pub enters: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Plan<'a> {
    /// Parents first. The rest of the plan holds only once all of these are made.
    pub births: Vec<Birth<'a>>,
    /// Finished, and no longer needed to show that.
    pub retired: Vec<String>,
    /// Unfinished, although their shards have left the stream.
    pub expired: Vec<String>,
    pub flaw: Option<Flaw>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Flaw {
    #[error("its list of shards leaves a gap in the hash space, from {} to {}", .0.start(), .0.end())]
    Gap(HashRange),
    #[error("{0} has a lease, but is not among its shards")]
    Unlisted(String),
    #[error(
        "there is a gap in the hash space, since the lease of {0} is finished and the shard is \
         still open; rewind that lease"
    )]
    FinishedEarly(String),
}

/// One stream's shards, and the leases that they have, by shard id.
pub(super) struct Lineage<'a> {
    listing: &'a Listing,
    leases: BTreeMap<String, Stage>,
    /// The shards with an ancestor that has a lease.
    reached: BTreeSet<&'a str>,
    /// The shards that have no lease, and never will.
    done: BTreeSet<&'a str>,
}

impl<'a> Lineage<'a> {
    pub fn new(listing: &'a Listing, leases: BTreeMap<String, Stage>) -> Self {
        let is_leased = |id: &str| leases.contains_key(id);
        let reached = descendants(listing, is_leased);
        let awaited = descendants(listing, |id| {
            listing.get(id).is_some() && leases.get(id).is_some_and(|it| *it != Stage::Finished)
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
        self.leases.values().any(|stage| *stage != Stage::Unread)
    }

    pub fn plan(&self, entry: &Entry, when: Births) -> Plan<'a> {
        // Whole generations may have expired behind such a lease, and with them the way to its heirs.
        let has_fallen_behind = self.leases.keys().any(|id| self.listing.has_dropped(id));
        let mut births = match has_fallen_behind {
            true => self.births(&Entry::OLDEST, when),
            false => self.births(entry, when),
        };
        if let Some(flaw) = self.doubt() {
            // A shard that is missing may be the parent or the descendant of any other.
            let is_gap = matches!(flaw, Flaw::Gap(_));
            births.retain(|Birth { shard, enters, .. }| {
                let parents_are_known = shard.parents.iter().all(|id| self.leases.contains_key(id));
                shard.open && parents_are_known && (is_gap || !enters)
            });
            return Plan { births, flaw: Some(flaw), ..Plan::default() };
        }
        let (mut plan, born) =
            (Plan::default(), BTreeSet::from_iter(births.iter().map(|it| &it.shard.id)));
        for (id, &stage) in &self.leases {
            let mut heirs = (self.listing.children_of(id))
                .filter(|child| !self.done.contains(child.id.as_str()))
                .map(|child| (self.leases.get(&child.id), born.contains(&child.id)));
            match self.listing.get(id) {
                None if heirs.any(|(lease, born)| lease.is_none() && !born) => {}
                None if stage == Stage::Finished => plan.retired.push(id.clone()),
                None => plan.expired.push(id.clone()),
                Some(_) if stage != Stage::Finished => {}
                Some(shard) if shard.open => plan.flaw = Some(Flaw::FinishedEarly(id.clone())),
                Some(shard) if shard.parents.iter().any(|it| self.leases.contains_key(it)) => {}
                Some(_) if heirs.any(|(lease, _)| lease.is_none_or(|it| *it == Stage::Unread)) => {}
                Some(_) => plan.retired.push(id.clone()),
            }
        }
        Plan { births, ..plan }
    }

    /// Why the listing cannot be taken for the whole stream as it is now.
    fn doubt(&self) -> Option<Flaw> {
        let is_newer =
            |id: &&String| self.listing.get(id).is_none() && !self.listing.has_dropped(id);
        let newer = || self.leases.keys().find(is_newer).cloned().map(Flaw::Unlisted);
        self.listing.gap().map(Flaw::Gap).or_else(newer)
    }

    fn births(&self, entry: &Entry, when: Births) -> Vec<Birth<'a>> {
        let is_reached = |shard: &Listed| self.reached.contains(shard.id.as_str());
        let (mut births, mut due) = (Vec::new(), BTreeSet::new());
        for shard in self.listing.shards() {
            if self.leases.contains_key(&shard.id) || self.done.contains(shard.id.as_str()) {
                continue;
            }
            let follows_a_new_lease = shard.parents.iter().any(|parent| due.contains(parent));
            if follows_a_new_lease || is_reached(shard) {
                let has_ended = |id: &String| {
                    self.listing.get(id).is_none()
                        || self.leases.get(id).is_none_or(|it| *it == Stage::Finished)
                };
                let is_time = !follows_a_new_lease && shard.parents.iter().any(has_ended);
                if when == Births::Ahead || is_time {
                    births.push(Birth { shard, start: Cursor::Oldest, enters: false });
                }
            // A Java worker ends one parent of a merge only once the other has a lease too.
            } else if !entry.bygone.contains(&shard.id)
                || self.listing.children_of(&shard.id).any(is_reached)
            {
                births.push(Birth { shard, start: entry.start.clone(), enters: true });
            } else {
                continue;
            }
            due.insert(&shard.id);
        }
        births
    }
}

fn descendants(listing: &Listing, of: impl Fn(&str) -> bool) -> BTreeSet<&str> {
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
