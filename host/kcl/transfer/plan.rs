//! What the target needs, so that its fleet goes on where the source's stopped.
//!
//! It is the same in both directions. Each shard ends up at the later of its two positions, where
//! a shard that a side has passed counts as finished.

use std::cmp::Ordering;

use super::lineage::{Ids, Lineage, Turn};
use super::side::{Entry, Progress, SOME_TIME, Side};
use crate::kcl::Shard;
use crate::kinesis::{Cursor, ShardListing};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Verdict {
    Create(Cursor),
    Advance {
        from: Cursor,
        to: Cursor,
    },
    Same,
    /// The target is further on, at this place.
    Ahead(Cursor),
    Refuse(String),
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    /// It names no stream.
    pub shard: Shard,
    /// Empty unless the stream lists them.
    pub children: Vec<String>,
    pub turn: Turn,
    pub verdict: Verdict,
}

pub(super) struct Question<'a> {
    pub source: &'a Side,
    pub target: &'a Side,
    /// `None` if Kinesis could not list the stream.
    pub listing: Option<&'a ShardListing>,
    /// [`SOME_TIME`] means nothing to the target.
    pub needs_a_time: bool,
}

struct Planner<'a> {
    source: &'a Side,
    target: &'a Side,
    lineage: Lineage<'a>,
    passed_by_source: Ids<'a>,
    passed_by_target: Ids<'a>,
    awaited: Ids<'a>,
}

impl Verdict {
    /// The position to write, if any.
    pub fn written(&self) -> Option<&Cursor> {
        match self {
            Self::Create(to) | Self::Advance { to, .. } => Some(to),
            Self::Same | Self::Ahead(_) | Self::Refuse(_) => None,
        }
    }
}

/// An error says why nothing of the stream can be copied.
pub(super) fn plan(question: &Question) -> Result<Vec<Step>, String> {
    let &Question { source, target, listing, needs_a_time } = question;
    let planner = Planner::new(question);
    match listing {
        Some(listing) => check_stream(source.iter().chain(target), listing)?,
        None => planner.check_kinship()?,
    }
    let (lineage, turns) = (&planner.lineage, planner.lineage.turns());
    let (mut steps, mut created, mut held_back) = (Vec::new(), Ids::new(), Ids::new());
    for id in lineage.shards() {
        // A lease with no lease above it would pass for proof that its ancestors are finished.
        let follows_a_fault = lineage.parents_of(id).any(|parent| held_back.contains(parent));
        let verdict = planner.judge(id, &created).map(|verdict| match verdict.written() {
            Some(_) if follows_a_fault => {
                Verdict::Refuse("it descends from a shard that was left out".into())
            }
            Some(to) if needs_a_time && *to == SOME_TIME => Verdict::Refuse(
                "it is at AT_TIMESTAMP, and the table does not hold the time; give the time that \
                 KCL is configured with as --kinesis-start"
                    .into(),
            ),
            _ => verdict,
        });
        if follows_a_fault || matches!(verdict, Some(Verdict::Refuse(_))) {
            held_back.insert(id);
        } else if matches!(verdict, Some(Verdict::Create(_))) {
            created.insert(id);
        }
        let Some(verdict) = verdict else { continue };
        let listed = listing.and_then(|listing| Some(listing.get(id)?.hash_range.clone()));
        let shard = Shard {
            id: id.to_owned(),
            stream: None,
            parents: lineage.parents_of(id).map(str::to_owned).collect(),
            hash_range: listed.or_else(|| source.get(id)?.hash_range.clone()),
        };
        let children = listing.iter().flat_map(|it| it.children_of(id)).map(|it| it.id.clone());
        steps.push(Step { shard, children: children.collect(), turn: turns[id], verdict });
    }
    Ok(steps)
}

/// Every stream has the same shard ids, and another's sequence numbers could never be undone.
fn check_stream<'a>(
    mut leases: impl Iterator<Item = (&'a String, &'a Entry)>,
    listing: &ShardListing,
) -> Result<(), String> {
    let misfit = leases.find_map(|(id, entry)| match (listing.get(id), &entry.hash_range) {
        (None, _) if !listing.has_dropped(id) => Some(format!("it has no {id}")),
        (Some(listed), Some(range)) if listed.hash_range != *range => {
            Some(format!("its {id} covers other hash keys"))
        }
        _ => None,
    });
    misfit.map_or(Ok(()), |how| Err(format!("the leases are those of another stream: {how}")))
}

impl<'a> Planner<'a> {
    fn new(&Question { source, target, listing, .. }: &Question<'a>) -> Self {
        let lineage = Lineage::new(listing, [source, target]);
        Self {
            source,
            target,
            passed_by_source: lineage.passed_by(source),
            passed_by_target: lineage.passed_by(target),
            awaited: &lineage.above(source) | &lineage.above(target),
            lineage,
        }
    }

    /// A lease names only its parents, so two generations apart the rows cannot tell who is ahead.
    fn check_kinship(&self) -> Result<(), String> {
        let in_source = |id: &str| self.source.contains_key(id);
        let kin = &self.lineage.above(self.source) | &self.lineage.below(in_source, |_| true);
        match self.target.keys().find(|id| !in_source(id) && !kin.contains(id.as_str())) {
            Some(id) => Err(format!(
                "only the stream can tell how the target's {id} is related to the source's shards"
            )),
            None => Ok(()),
        }
    }

    fn judge(&self, id: &str, created: &Ids) -> Option<Verdict> {
        let [ours, theirs] = [self.source, self.target].map(|side| Some(&side.get(id)?.cursor));
        Some(match (ours, theirs) {
            (Some(Err(fault)), _) => Verdict::Refuse(fault.clone()),
            (_, Some(Err(fault))) => Verdict::Refuse(format!("in the target, {fault}")),
            (Some(Ok(wanted)), Some(Ok(present))) => compare(wanted, present),
            (Some(Ok(wanted)), None) if self.passed_by_target.contains(id) => {
                compare(wanted, &Cursor::End)
            }
            (Some(Ok(wanted)), None) => Verdict::Create(wanted.clone()),
            (None, Some(Ok(from)))
                if self.passed_by_source.contains(id) && *from != Cursor::End =>
            {
                compare(&Cursor::End, from)
            }
            (None, Some(Ok(_))) => return None,
            (None, None) => Verdict::Create(self.missing_link(id, created)?),
        })
    }

    /// Where a shard stands that has a lease on neither side, if it needs one.
    ///
    /// KCL gives a shard its lease only as its parent ends, and cleans that parent up only once all
    /// its children have leases.
    fn missing_link(&self, id: &str, created: &Ids) -> Option<Cursor> {
        let parents = || self.lineage.parents_of(id);
        if !self.lineage.is_listed(id) || self.passed_by_target.contains(id) {
            None
        } else if self.passed_by_source.contains(id) {
            let has_a_lease = |parent| self.target.contains_key(parent) || created.contains(parent);
            parents().any(has_a_lease).then_some(Cursor::End)
        } else {
            let is_due = parents().next().is_some() && parents().all(|parent| self.is_done(parent));
            (is_due || self.awaited.contains(id)).then_some(Cursor::Oldest)
        }
    }

    fn is_done(&self, id: &str) -> bool {
        let mut leases = [self.source, self.target].into_iter().filter_map(|side| side.get(id));
        self.passed_by_source.contains(id)
            || self.passed_by_target.contains(id)
            || (self.lineage.has_expired(id) && leases.clone().next().is_none())
            || leases.any(Entry::is_finished)
    }
}

fn compare(wanted: &Cursor, present: &Cursor) -> Verdict {
    match Progress::of(wanted).cmp(&Progress::of(present)) {
        Ordering::Greater => Verdict::Advance { from: present.clone(), to: wanted.clone() },
        Ordering::Equal => Verdict::Same,
        Ordering::Less => Verdict::Ahead(present.clone()),
    }
}

#[cfg(test)]
mod tests;
