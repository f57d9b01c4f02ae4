//! Keeping a table's leases in step with their streams: the first sync, the duties at a shard's
//! end, the clean-up and the leader's audit.

#[cfg(feature = "kinesis")]
mod streams;

use std::sync::Arc;

use async_trait::async_trait;

use super::pass::Passes;
use super::timers::Intervals;
use super::{LeaseTable, Position, Shard};
use crate::Result;
use crate::handle::backoff;
use crate::names::WorkerName;
use crate::runtime::Env;

/// Lease durations between passes. With KCL's defaults that is a minute, as for its clean-up.
const INTERVAL: u32 = 6;
const NO_AUDIT: &str = "This leader was given no stream, so no one audits the shards for missing \
                        leases; add --kinesis-stream";

/// What knows the streams. A build without the `kinesis` feature has none.
#[async_trait]
pub(crate) trait Keeper: Send + Sync {
    /// Makes the leases that are missing, and says whether all is well. As in KCL, a lease is
    /// deleted only by its holder, so only those of `holder` are.
    async fn sync(&self, table: &LeaseTable, holder: Option<&WorkerName>) -> Result<bool>;

    /// It fails for a shard that is still open.
    async fn children_of(&self, shard: &Shard) -> Result<Vec<Shard>>;

    fn warnings(&self) -> Vec<String>;
}

/// Makes a pass at each interval at which one `is_wanted`, and sooner after trouble.
pub(super) async fn keep(
    keeper: Option<&Arc<dyn Keeper>>,
    (table, holder): (&LeaseTable, Option<&WorkerName>),
    (env, intervals): (&Env, Intervals),
    is_wanted: impl Fn() -> bool,
) -> std::convert::Infallible {
    let Some(keeper) = keeper else { return std::future::pending().await };
    let (mut passes, mut failures) = (Passes::of("shard-sync"), 0);
    loop {
        let well = passes.run(keeper.sync(table, holder)).await.unwrap_or(false);
        if !well {
            env.sleep(backoff(intervals.timing, failures)).await;
            failures += 1;
            continue;
        }
        failures = 0;
        env.sleep(intervals.lease() * INTERVAL).await;
        while !is_wanted() {
            env.sleep(intervals.lease()).await;
        }
    }
}

/// What a leader has to say of the shards.
pub(super) fn warnings(keeper: Option<&Arc<dyn Keeper>>) -> Vec<String> {
    keeper.map_or_else(|| vec![NO_AUDIT.into()], |keeper| keeper.warnings())
}

/// Gives a shard's children their leases, and returns them all. If none are `known`, Kinesis is asked.
///
/// Java waits here until the other parent of a merge has a lease. This leaves such a child to
/// whoever ends that parent: the present lease is not deleted before the child has begun.
pub(super) async fn provide_children(
    keeper: &dyn Keeper,
    table: &LeaseTable,
    parent: &Shard,
    known: &[Shard],
) -> Result<Vec<Shard>> {
    let mut children = match known {
        [] => keeper.children_of(parent).await?,
        known => known.to_vec(),
    };
    'children: for child in &mut children {
        child.stream.clone_from(&parent.stream);
        child.parents.retain(|id| *id != parent.id);
        for other in &child.parents {
            if table.lease(&child.key_of(other)?).await?.is_none() {
                continue 'children;
            }
        }
        child.parents.push(parent.id.clone());
        table.create(child, &Position::TrimHorizon).await?;
    }
    Ok(children)
}
