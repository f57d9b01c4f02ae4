//! How a simulated handler checkpoints and finishes on a KCL table.

use leasehold::Result;
use leasehold::kcl::{Assignment, Pending, Position, Shard, Update};

use crate::simulation::checker::{Checker, Progress};

/// Uses each way to checkpoint in turn. The token is the sequence number.
pub async fn checkpoint(shard: &Assignment, progress: Progress, checker: &Checker) -> Result<()> {
    let Progress(token, done) = progress;
    let position: Position = format!("{token}:{done}").parse()?;
    if done % 3 == 0 {
        shard.update(Update::Prepare(Pending::new(position.clone(), None))).await?;
    }
    if done % 3 == 1 {
        shard.lease().checkpoint(position.to_string()).await?;
    } else {
        shard.update(Update::Checkpoint(position)).await?;
    }
    checker.kcl_checkpoint_acknowledged(shard.lease().key(), progress);
    Ok(())
}

/// The first two shards merge, the other first shards split, and children have no children.
pub async fn finish(assignment: &Assignment) -> Result<()> {
    let shard = assignment.shard();
    let children = match shard.id.as_str() {
        _ if !shard.parents.is_empty() => return assignment.lease().finish().await,
        "s0" | "s1" => vec![Shard::new("s0+s1").parent("s0").parent("s1")],
        id => vec![Shard::new(format!("{id}a")), Shard::new(format!("{id}b"))],
    };
    assignment.update(Update::Finish(children)).await
}
