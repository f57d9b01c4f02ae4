//! Copying leases between a KCL table and Leasehold's store, while both fleets are stopped.
//!
//! Both sides are [watched](Ends::watch), their rows are [converted](convert) and
//! [paired](pairing) by stream, and each stream is [planned](plan). A dry run ends there.

mod convert;
mod lineage;
mod pairing;
mod plan;
mod report;
mod side;
mod watch;
mod writing;

use std::collections::BTreeMap;
use std::time::SystemTime;

use self::convert::Rows;
use self::pairing::{Pair, Sides};
use self::plan::{Question, Verdict};
pub(crate) use self::report::{Action, Report};
use self::report::{InitialPosition, Refusal};
use self::side::{SOME_TIME, Side};
pub(crate) use self::watch::{Ends, Look};
use self::writing::Item;
use crate::kinesis::{Cursor, ShardListing, Start, StreamId, Streams};
use crate::runtime::millis;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Direction {
    /// From the KCL table into the store.
    Import,
    Export,
}

pub(crate) struct Transfer {
    direction: Direction,
    /// The streams that the operator named.
    named: Option<Streams>,
    start: Start,
}

/// What to write, on condition that the target is still as it was in one [`Look`].
#[derive(Default)]
pub(crate) struct Plan {
    pub report: Report,
    items: Vec<Item>,
}

impl Transfer {
    /// `start` gives `AT_TIMESTAMP` its time in an import.
    pub async fn new(direction: Direction, streams: &[String], start: Start) -> Result<Self> {
        let named = match streams {
            [] => None,
            _ => Some(Streams::named(streams).start_at(start).connect().await?),
        };
        Ok(Self { direction, named, start })
    }

    /// Refuses what no watch could mend.
    pub fn check(&self, look: &Look) -> Result<()> {
        // One would pass for a lease that is not yet read, and whose ancestors are done with.
        if look.has_stand_ins() {
            let fault = "this application holds the pins and moves of a fleet on a KCL table, and \
                         cannot hold leases too; choose another --app";
            return Err(Error::Invalid(fault.into()));
        }
        let Sides { source, .. } = self.sides(look)?;
        let fault = match self.direction {
            _ if !source.streams.is_empty() || !source.strays.is_empty() => return Ok(()),
            Direction::Import => "the table has no leases; check --kcl-table",
            Direction::Export => {
                "the store has no leases to copy; check --app and --kinesis-stream"
            }
        };
        Err(Error::NotFound(fault.into()))
    }

    pub async fn plan(&self, look: &Look) -> Result<Plan> {
        let (mut sides, mut plan) = (self.sides(look)?, Plan::default());
        plan.report.refused.append(&mut sides.source.strays);
        while let Some(stream) = sides.source.streams.keys().next().cloned() {
            let found = self.find(&stream, &mut plan.report.notes).await?;
            let present = found.as_ref().map(|(present, _)| present);
            if let Some(pair) = sides.take(&stream, present, &mut plan.report.refused) {
                self.plan_stream(pair, found.as_ref().map(|(_, listing)| listing), &mut plan);
            }
        }
        plan.report.notes.append(&mut sides.notes);
        plan.report.notes.extend(self.what_stays_behind(look));
        Ok(plan)
    }

    /// A sign that the source's fleet has run since `earlier`.
    pub fn life_in_source(&self, earlier: &Look, later: &Look) -> Option<String> {
        match self.direction {
            Direction::Import => later.life_in_table_since(earlier),
            Direction::Export => later.life_in_store_since(earlier),
        }
    }

    fn sides(&self, look: &Look) -> Result<Sides> {
        let named = Vec::from_iter(self.named.iter().flat_map(Streams::ids).cloned());
        let (table, store) =
            (Rows::of_table(&look.table, self.start.time()), Rows::of_store(&look.leases));
        match self.direction {
            Direction::Import => Sides::for_import(table, store, &named),
            Direction::Export => Sides::for_export(store, table, &named),
        }
    }

    /// The stream as it is now. One that only the rows name may be gone, or out of our reach.
    async fn find(
        &self,
        stream: &StreamId,
        notes: &mut Vec<String>,
    ) -> Result<Option<(StreamId, ShardListing)>> {
        if let Some(named) = &self.named
            && let Some(found) = list(named, stream).await?
        {
            return Ok(Some(found));
        }
        let by_name = Streams::named([&stream.name]).start_at(self.start).connect();
        let cause = match async { list(&by_name.await?, stream).await }.await {
            Ok(Some(found)) => return Ok(Some(found)),
            Ok(None) => "it is in another account; give its ARN as --kinesis-stream".to_owned(),
            Err(error @ Error::Invalid(_)) => return Err(error),
            Err(error) => error.to_string(),
        };
        notes.push(format!(
            "The leases of {stream} were not checked against the stream, so the children of a \
             finished shard may lack theirs: {cause}"
        ));
        Ok(None)
    }

    fn plan_stream(&self, mut pair: Pair, listing: Option<&ShardListing>, plan: &mut Plan) {
        let is_export = self.direction == Direction::Export;
        let times = if is_export { take_times(&mut pair.source) } else { BTreeMap::new() };
        let Pair { source, target, from, to } = &pair;
        let needs_a_time = !is_export && self.start.time().is_none();
        let steps = match plan::plan(&Question { source, target, listing, needs_a_time }) {
            Ok(steps) => steps,
            Err(fault) => {
                let refusals = source.keys().map(|id| Refusal::new(from.key(id), &fault));
                return plan.report.refused.extend(refusals);
            }
        };
        let mut in_force = Vec::new();
        for step in steps {
            plan.report.add([from, to].map(|it| it.key(&step.shard.id)), &step.verdict);
            if !matches!(step.verdict, Verdict::Ahead(_) | Verdict::Refuse(_)) {
                in_force.extend(times.get(&step.shard.id).copied());
            }
            plan.items.extend(Item::of(step, to));
        }
        // KCL takes one time for a stream, and any but the earliest would skip records.
        plan.report.initial_positions.extend(in_force.into_iter().min().map(|time| {
            InitialPosition {
                stream: to.stream.name.clone(),
                time: humantime::format_rfc3339_millis(time).to_string(),
                at_ms: millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            }
        }));
    }

    fn what_stays_behind(&self, look: &Look) -> Vec<String> {
        match self.direction {
            Direction::Import => (look.table.leases.values())
                .filter_map(|lease| Some((&lease.key, &lease.pending.as_ref()?.position)))
                .map(|(key, at)| {
                    format!("{key} has a prepared checkpoint, {at}, which is not copied.")
                })
                .collect(),
            Direction::Export => (look.leases.iter())
                .filter(|(_, row)| row.as_ref().is_ok_and(|it| it.paused && it.blocks_children()))
                .map(|(key, _)| {
                    format!("{key} is paused, but KCL knows no pause, and will run it.")
                })
                .collect(),
        }
    }
}

/// `None` if it is not among these streams.
async fn list(streams: &Streams, stream: &StreamId) -> Result<Option<(StreamId, ShardListing)>> {
    let present = streams.ids().find(|it| it.has_same_name(stream)).cloned();
    let listing = streams.list(stream).await?;
    if listing.as_ref().is_some_and(|it| it.gap().is_some()) {
        return Err(Error::Kinesis(format!(
            "the shards of the stream {:?} leave a gap; try again when no split or merge is under way",
            stream.name
        ).into()));
    }
    Ok(present.zip(listing))
}

/// Leaves each time position as a KCL table would have it, and returns the times by shard.
fn take_times(side: &mut Side) -> BTreeMap<String, SystemTime> {
    let mut times = BTreeMap::new();
    for (id, entry) in side {
        if let Ok(Cursor::At(time)) = entry.cursor {
            times.insert(id.clone(), time);
            entry.cursor = Ok(SOME_TIME);
        }
    }
    times
}
