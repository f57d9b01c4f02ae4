//! Keeping a KCL table's leases in step with their streams: the first sync, the children at a
//! shard's end, the clean-up and the leader's audit.

mod leases;

use std::convert::Infallible;

pub(super) use self::leases::TableLeases;
use super::loops::LoopMonitor;
use super::timers::Intervals;
use super::{LeaseTable, Position, Shard};
use crate::kinesis::{Stream, StreamId, Streams, split_key};
use crate::lease::backoff;
use crate::names::WorkerName;
use crate::runtime::Env;
use crate::{Error, Result};

/// Lease durations between passes. With KCL's defaults that is a minute, as for its clean-up.
const INTERVAL: u32 = 6;
const NO_AUDIT: &str = "This leader was given no stream, so no one audits the shards for missing \
                        leases; add --kinesis-stream";

/// Creates the leases that are missing, and returns whether every stream is in sync. As in KCL, a
/// lease is deleted only by its holder, so only those of `holder` are.
pub(super) async fn sync(
    streams: &Streams,
    table: &LeaseTable,
    holder: Option<&WorkerName>,
) -> Result<bool> {
    Ok(streams.sync_shards(&mut TableLeases::read(table, holder, streams).await?).await)
}

/// The keys of a single-stream table do not name their stream.
pub(super) fn stream_of<'a>(streams: &'a Streams, key: &str) -> Result<&'a Stream> {
    match (split_key(key).0, streams.only()) {
        (None, Some(only)) => Ok(only),
        _ => streams.named_in(key),
    }
}

/// Even a possible creation time in a key may be made up, and Java workers may be using it.
pub(super) fn is_deleted(stream: &Stream, named: &StreamId, present: &StreamId) -> bool {
    named.was_replaced_by(present) && stream.has_existed_as(named)
}

/// The leader's duty, for as long as it holds the lock.
pub(super) async fn audit(
    streams: Option<&Streams>,
    table: &LeaseTable,
    env: &Env,
    intervals: Intervals,
) -> Infallible {
    let Some(streams) = streams else {
        tracing::warn!("{NO_AUDIT}");
        return std::future::pending().await;
    };
    repeat(|| sync(streams, table, None), || true, env, intervals).await
}

/// Makes a pass whenever one `is_wanted`, at most once an interval, and sooner after a failure.
pub(super) async fn repeat<F: Future<Output = Result<bool>>>(
    pass: impl Fn() -> F,
    is_wanted: impl Fn() -> bool,
    env: &Env,
    intervals: Intervals,
) -> Infallible {
    let (mut monitor, mut failures) = (LoopMonitor::of("shard-sync", env), 0);
    loop {
        while failures == 0 && !is_wanted() {
            env.sleep(intervals.lease()).await;
        }
        if monitor.run(pass()).await.unwrap_or(false) {
            failures = 0;
            env.sleep(intervals.lease() * INTERVAL).await;
        } else {
            env.sleep(backoff(intervals.timing, failures)).await;
            failures = failures.saturating_add(1);
        }
    }
}

/// A leader's warnings about the shards.
pub(super) fn warnings(streams: Option<&Streams>) -> Vec<String> {
    streams.map_or_else(|| vec![NO_AUDIT.into()], Streams::warnings)
}

/// Gives a shard's children their leases, and returns them all. If none are `known`, Kinesis is asked.
///
/// The child of a merge gets none until its other parent has one, or it would not wait for that
/// parent. With `streams`, such a child is left to whoever ends that parent, since the sync does not
/// delete the present lease before the child has begun. Without them, the caller must wait, as Java does.
pub(super) async fn create_children(
    streams: Option<&Streams>,
    table: &LeaseTable,
    parent: &Shard,
    known: &[Shard],
) -> Result<Vec<Shard>> {
    let mut children = match (streams, known) {
        (Some(streams), []) => list_children(streams, parent).await?,
        _ => known.to_vec(),
    };
    for child in &mut children {
        child.stream.clone_from(&parent.stream);
        child.parents.retain(|id| *id != parent.id);
        match parent_without_a_lease(table, child).await? {
            None => {
                child.parents.push(parent.id.clone());
                table.create(child, &Position::TrimHorizon).await?;
            }
            Some(other) if streams.is_none() && table.lease(&child.key()?).await?.is_none() => {
                return Err(Error::Conflict(format!(
                    "{:?} is merged from {other:?} too, which has no lease yet; try again later",
                    child.id
                )));
            }
            Some(_) => {}
        }
    }
    Ok(children)
}

/// Fails for a shard that is still open.
async fn list_children(streams: &Streams, parent: &Shard) -> Result<Vec<Shard>> {
    let listing = stream_of(streams, &parent.key()?)?.list_shards().await?;
    let children: Vec<_> =
        listing.children_of(&parent.id).map(|it| leases::shard(it, None)).collect();
    if children.is_empty() || listing.gap().is_some() {
        let id = &parent.id;
        return Err(Error::Conflict(format!(
            "Kinesis does not list all the children of {id}; finish its lease only once the \
             shard has ended"
        )));
    }
    Ok(children)
}

async fn parent_without_a_lease(table: &LeaseTable, shard: &Shard) -> Result<Option<String>> {
    for id in &shard.parents {
        if table.lease(&shard.key_of(id)?).await?.is_none() {
            return Ok(Some(id.clone()));
        }
    }
    Ok(None)
}
