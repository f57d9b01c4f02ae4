//! Copying leases between a KCL table and Leasehold's store, while both fleets are stopped.
//!
//! The *sides* are the source and the target. Both are [checked to be idle](idle_check), their rows
//! are [converted](leases) and [matched by stream](stream_matcher), and each stream is
//! [planned](plan). A dry run ends there; a real one [applies](apply) the plan.

mod apply;
mod idle_check;
mod leases;
mod plan;
mod report;
mod shard_graph;
mod stream_matcher;

use std::collections::BTreeMap;
use std::time::SystemTime;

use self::apply::LeaseWrite;
pub(crate) use self::idle_check::{Endpoints, TransferSnapshot};
use self::leases::{LeasesByStream, StreamLeases, UNKNOWN_TIME};
use self::plan::ShardAction;
pub(crate) use self::report::{Action, TransferReport};
use self::report::{SkippedRow, StreamStartTime};
use self::stream_matcher::{StreamMatcher, StreamPair};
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

/// What to write, on condition that the target is still as it was in one [`TransferSnapshot`].
#[derive(Default)]
pub(crate) struct TransferPlan {
    pub report: TransferReport,
    writes: Vec<LeaseWrite>,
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

    /// Reports the errors that need no watch to find.
    pub fn check(&self, look: &TransferSnapshot) -> Result<()> {
        // A placeholder would look like an unread lease whose ancestors are finished.
        if look.has_placeholders() {
            let fault = "this application holds the pins and moves of a fleet on a KCL table, and \
                         cannot hold leases too; choose another --app";
            return Err(Error::Invalid(fault.into()));
        }
        let StreamMatcher { source, .. } = self.matcher(look)?;
        let fault = match self.direction {
            _ if !source.streams.is_empty() || !source.skipped.is_empty() => return Ok(()),
            Direction::Import => "the table has no leases; check --kcl-table",
            Direction::Export => {
                "the store has no leases to copy; check --app and --kinesis-stream"
            }
        };
        Err(Error::NotFound(fault.into()))
    }

    pub async fn plan(&self, look: &TransferSnapshot) -> Result<TransferPlan> {
        let (mut matcher, mut plan) = (self.matcher(look)?, TransferPlan::default());
        plan.report.refused.append(&mut matcher.source.skipped);
        while let Some(stream) = matcher.source.streams.keys().next().cloned() {
            let found = self.find(&stream, &mut plan.report.notes).await?;
            let present = found.as_ref().map(|(present, _)| present);
            if let Some(pair) = matcher.take(&stream, present, &mut plan.report.refused) {
                self.plan_stream(pair, found.as_ref().map(|(_, listing)| listing), &mut plan);
            }
        }
        plan.report.notes.append(&mut matcher.notes);
        plan.report.notes.extend(self.uncopied_notes(look));
        Ok(plan)
    }

    /// Evidence that the source's fleet has run since `earlier`.
    pub fn source_activity(
        &self,
        earlier: &TransferSnapshot,
        later: &TransferSnapshot,
    ) -> Option<String> {
        match self.direction {
            Direction::Import => later.table_activity_since(earlier),
            Direction::Export => later.store_activity_since(earlier),
        }
    }

    fn matcher(&self, look: &TransferSnapshot) -> Result<StreamMatcher> {
        let named = Vec::from_iter(self.named.iter().flat_map(Streams::ids).cloned());
        let table = LeasesByStream::of_table(&look.table, self.start.time());
        let store = LeasesByStream::of_store(&look.leases);
        match self.direction {
            Direction::Import => StreamMatcher::for_import(table, store, &named),
            Direction::Export => StreamMatcher::for_export(store, table, &named),
        }
    }

    /// The stream as it is now. One that only the rows name may be deleted, or inaccessible.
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

    fn plan_stream(
        &self,
        mut pair: StreamPair,
        listing: Option<&ShardListing>,
        plan: &mut TransferPlan,
    ) {
        let is_export = self.direction == Direction::Export;
        let times = if is_export { take_times(&mut pair.source) } else { BTreeMap::new() };
        let StreamPair { source, target, from, to } = &pair;
        let needs_a_time = !is_export && self.start.time().is_none();
        let steps = match plan::plan(source, target, listing, needs_a_time) {
            Ok(steps) => steps,
            Err(fault) => {
                let skipped = source.keys().map(|id| SkippedRow::new(from.key(id), &fault));
                return plan.report.refused.extend(skipped);
            }
        };
        let mut start_times = Vec::new();
        for step in steps {
            plan.report.add([from, to].map(|it| it.key(&step.shard.id)), &step.action);
            if !matches!(step.action, ShardAction::Ahead(_) | ShardAction::Refuse(_)) {
                start_times.extend(times.get(&step.shard.id).copied());
            }
            plan.writes.extend(LeaseWrite::of(step, to));
        }
        // KCL takes one time for a stream, and any but the earliest would skip records.
        if let Some(time) = start_times.into_iter().min() {
            plan.report.initial_positions.push(StreamStartTime {
                stream: to.stream.name.clone(),
                time: humantime::format_rfc3339_millis(time).to_string(),
                at_ms: millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()),
            });
        }
    }

    fn uncopied_notes(&self, look: &TransferSnapshot) -> Vec<String> {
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
                    format!("{key} is paused, but KCL cannot pause leases, and will run it.")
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

/// Replaces each timestamp by [`UNKNOWN_TIME`], as in a KCL table, and returns the times by shard.
fn take_times(side: &mut StreamLeases) -> BTreeMap<String, SystemTime> {
    let mut times = BTreeMap::new();
    for (id, entry) in side {
        if let Ok(Cursor::At(time)) = entry.cursor {
            times.insert(id.clone(), time);
            entry.cursor = Ok(UNKNOWN_TIME);
        }
    }
    times
}
