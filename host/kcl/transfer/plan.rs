//! Planning one stream's writes, so that the target's fleet resumes where the source's stopped.
//!
//! It is the same in both directions. Each shard ends up at the later of its two positions, where
//! a shard that a side has passed counts as finished.

use std::cmp::Ordering;

use super::leases::{PositionOrder, ShardState, StreamLeases, UNKNOWN_TIME};
use super::shard_graph::{ShardGraph, ShardIds, WriteOrder};
use crate::kcl::Shard;
use crate::kinesis::{Cursor, ShardListing};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum ShardAction {
    Create(Cursor),
    Advance {
        from: Cursor,
        to: Cursor,
    },
    Same,
    /// The target is further on, at this position.
    Ahead(Cursor),
    Refuse(String),
}

#[derive(Clone, Debug)]
pub(super) struct PlannedShard {
    /// It names no stream.
    pub shard: Shard,
    /// Empty unless the stream lists them.
    pub children: Vec<String>,
    pub order: WriteOrder,
    pub action: ShardAction,
}

struct Planner<'a> {
    source: &'a StreamLeases,
    target: &'a StreamLeases,
    graph: ShardGraph<'a>,
    passed_by_source: ShardIds<'a>,
    passed_by_target: ShardIds<'a>,
    awaited: ShardIds<'a>,
}

impl ShardAction {
    /// The position to write, if any.
    pub fn written(&self) -> Option<&Cursor> {
        match self {
            Self::Create(to) | Self::Advance { to, .. } => Some(to),
            Self::Same | Self::Ahead(_) | Self::Refuse(_) => None,
        }
    }
}

/// `listing` is `None` if Kinesis could not list the stream, and `needs_a_time` is set if the target
/// cannot store [`UNKNOWN_TIME`]. An error says why nothing of the stream can be copied.
pub(super) fn plan(
    source: &StreamLeases,
    target: &StreamLeases,
    listing: Option<&ShardListing>,
    needs_a_time: bool,
) -> Result<Vec<PlannedShard>, String> {
    let planner = Planner::new(source, target, listing);
    match listing {
        Some(listing) => check_stream(source.iter().chain(target), listing)?,
        None => planner.check_related()?,
    }
    let (graph, orders) = (&planner.graph, planner.graph.write_orders());
    let (mut steps, mut created, mut blocked) = (Vec::new(), ShardIds::new(), ShardIds::new());
    for id in graph.shards() {
        // A lease whose ancestors have none would look like proof that they are finished.
        let parent_is_blocked = graph.parents_of(id).any(|parent| blocked.contains(parent));
        let action = planner.decide(id, &created).map(|action| match action.written() {
            Some(_) if parent_is_blocked => {
                ShardAction::Refuse("it descends from a shard that was left out".into())
            }
            Some(to) if needs_a_time && *to == UNKNOWN_TIME => ShardAction::Refuse(
                "it is at AT_TIMESTAMP, and the table does not hold the time; give the time that \
                 KCL is configured with as --kinesis-start"
                    .into(),
            ),
            _ => action,
        });
        if parent_is_blocked || matches!(action, Some(ShardAction::Refuse(_))) {
            blocked.insert(id);
        } else if matches!(action, Some(ShardAction::Create(_))) {
            created.insert(id);
        }
        let Some(action) = action else { continue };
        let listed = listing.and_then(|listing| Some(listing.get(id)?.hash_range.clone()));
        let shard = Shard {
            id: id.to_owned(),
            stream: None,
            parents: graph.parents_of(id).map(str::to_owned).collect(),
            hash_range: listed.or_else(|| source.get(id)?.hash_range.clone()),
        };
        let children = listing.iter().flat_map(|it| it.children_of(id)).map(|it| it.id.clone());
        steps.push(PlannedShard { shard, children: children.collect(), order: orders[id], action });
    }
    Ok(steps)
}

/// Every stream has the same shard ids, and another's sequence numbers could never be undone.
fn check_stream<'a>(
    mut leases: impl Iterator<Item = (&'a String, &'a ShardState)>,
    listing: &ShardListing,
) -> Result<(), String> {
    let mismatch = leases.find_map(|(id, entry)| match (listing.get(id), &entry.hash_range) {
        (None, _) if !listing.has_dropped(id) => Some(format!("it has no {id}")),
        (Some(listed), Some(range)) if listed.hash_range != *range => {
            Some(format!("its {id} covers other hash keys"))
        }
        _ => None,
    });
    mismatch.map_or(Ok(()), |how| Err(format!("the leases are those of another stream: {how}")))
}

impl<'a> Planner<'a> {
    fn new(
        source: &'a StreamLeases,
        target: &'a StreamLeases,
        listing: Option<&'a ShardListing>,
    ) -> Self {
        let graph = ShardGraph::new(listing, [source, target]);
        Self {
            source,
            target,
            passed_by_source: graph.passed_by(source),
            passed_by_target: graph.passed_by(target),
            awaited: &graph.ancestors_of_leases(source) | &graph.ancestors_of_leases(target),
            graph,
        }
    }

    /// A lease names only its parents, so rows two generations apart cannot show which side is
    /// ahead.
    fn check_related(&self) -> Result<(), String> {
        let in_source = |id: &str| self.source.contains_key(id);
        let related = &self.graph.ancestors_of_leases(self.source)
            | &self.graph.descendants(in_source, |_| true);
        match self.target.keys().find(|id| !in_source(id) && !related.contains(id.as_str())) {
            Some(id) => Err(format!(
                "only the stream can tell how the target's {id} is related to the source's shards"
            )),
            None => Ok(()),
        }
    }

    fn decide(&self, id: &str, created: &ShardIds) -> Option<ShardAction> {
        let [ours, theirs] = [self.source, self.target].map(|side| Some(&side.get(id)?.cursor));
        Some(match (ours, theirs) {
            (Some(Err(fault)), _) => ShardAction::Refuse(fault.clone()),
            (_, Some(Err(fault))) => ShardAction::Refuse(format!("in the target, {fault}")),
            (Some(Ok(wanted)), Some(Ok(present))) => compare(wanted, present),
            (Some(Ok(wanted)), None) if self.passed_by_target.contains(id) => {
                compare(wanted, &Cursor::End)
            }
            (Some(Ok(wanted)), None) => ShardAction::Create(wanted.clone()),
            (None, Some(Ok(from)))
                if self.passed_by_source.contains(id) && *from != Cursor::End =>
            {
                compare(&Cursor::End, from)
            }
            (None, Some(Ok(_))) => return None,
            (None, None) => ShardAction::Create(self.position_if_unleased(id, created)?),
        })
    }

    /// The position for a shard that has a lease on neither side, if it needs one.
    ///
    /// KCL gives a shard its lease only as its parent ends, and cleans that parent up only once all
    /// its children have leases.
    fn position_if_unleased(&self, id: &str, created: &ShardIds) -> Option<Cursor> {
        let parents = || self.graph.parents_of(id);
        if !self.graph.is_listed(id) || self.passed_by_target.contains(id) {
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
            || (self.graph.has_expired(id) && leases.clone().next().is_none())
            || leases.any(ShardState::is_finished)
    }
}

fn compare(wanted: &Cursor, present: &Cursor) -> ShardAction {
    match PositionOrder::of(wanted).cmp(&PositionOrder::of(present)) {
        Ordering::Greater => ShardAction::Advance { from: present.clone(), to: wanted.clone() },
        Ordering::Equal => ShardAction::Same,
        Ordering::Less => ShardAction::Ahead(present.clone()),
    }
}

#[cfg(test)]
mod tests;
