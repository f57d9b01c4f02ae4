//! Keeping a table's leases in step with their streams: the first sync, the duties at a shard's
//! end, the clean-up and the leader's audit.

use std::convert::Infallible;
use std::sync::Arc;

use async_trait::async_trait;

use super::loops::LoopMonitor;
use super::timers::Intervals;
use super::{LeaseTable, Position, Shard};
use crate::lease::backoff;
use crate::names::WorkerName;
use crate::runtime::Env;
use crate::{Error, Result};

/// Lease durations between passes. With KCL's defaults that is a minute, as for its clean-up.
const INTERVAL: u32 = 6;
const NO_AUDIT: &str = "This leader was given no stream, so no one audits the shards for missing \
                        leases; add --kinesis-stream";

/// What knows the streams. A build without the `kinesis` feature has none.
#[async_trait]
pub(crate) trait Keeper: Send + Sync {
    /// Refuses a table that cannot hold these streams.
    async fn check(&self, table: &LeaseTable) -> Result<()>;

    /// Makes the leases that are missing, and says whether all is well. As in KCL, a lease is
    /// deleted only by its holder, so only those of `holder` are.
    async fn sync(&self, table: &LeaseTable, holder: Option<&WorkerName>) -> Result<bool>;

    /// It fails for a shard that is still open.
    async fn children_of(&self, shard: &Shard) -> Result<Vec<Shard>>;

    fn warnings(&self) -> Vec<String>;
}

/// The leader's duty, for as long as it holds the lock.
pub(super) async fn audit(
    keeper: Option<&Arc<dyn Keeper>>,
    table: &LeaseTable,
    env: &Env,
    intervals: Intervals,
) -> Infallible {
    let Some(keeper) = keeper else {
        tracing::warn!("{NO_AUDIT}");
        return std::future::pending().await;
    };
    repeat(|| keeper.sync(table, None), || true, env, intervals).await
}

/// Makes a pass whenever one `is_wanted`, at most once an interval, and sooner after trouble.
pub(super) async fn repeat<F: Future<Output = Result<bool>>>(
    pass: impl Fn() -> F,
    is_wanted: impl Fn() -> bool,
    env: &Env,
    intervals: Intervals,
) -> Infallible {
    let (mut monitor, mut failures) = (LoopMonitor::of("shard-sync"), 0);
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

/// What a leader has to say of the shards.
pub(super) fn warnings(keeper: Option<&Arc<dyn Keeper>>) -> Vec<String> {
    keeper.map_or_else(|| vec![NO_AUDIT.into()], |keeper| keeper.warnings())
}

/// Gives a shard's children their leases, and returns them all. If none are `known`, Kinesis is asked.
///
/// The child of a merge gets none until its other parent has one, or it would not wait for that
/// parent. A keeper leaves such a child to whoever ends that parent, since it does not delete the
/// present lease before the child has begun. Without one, the caller must wait, as Java does.
pub(super) async fn create_children(
    keeper: Option<&dyn Keeper>,
    table: &LeaseTable,
    parent: &Shard,
    known: &[Shard],
) -> Result<Vec<Shard>> {
    let mut children = match (keeper, known) {
        (Some(keeper), []) => keeper.children_of(parent).await?,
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
            Some(other) if keeper.is_none() && table.lease(&child.key()?).await?.is_none() => {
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

async fn parent_without_a_lease(table: &LeaseTable, shard: &Shard) -> Result<Option<String>> {
    for id in &shard.parents {
        if table.lease(&shard.key_of(id)?).await?.is_none() {
            return Ok(Some(id.clone()));
        }
    }
    Ok(None)
}
