//! An operator's change as data, so that it can be shown before it is made, and refused if what was
//! shown no longer holds.

mod fleet;
mod keys;
mod leases;
mod policies;
mod proposal;
mod typed;

use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

pub(crate) use self::proposal::{Outcome, Proposal, Shown};
pub(crate) use self::typed::{Keys, LabelChanges, ListedKey, Target, nonblank_lines, trimmed};
use super::{Admin, LeaseFilter};
use crate::history::EventKind;
use crate::names::{Key, WorkerName};
use crate::{Error, Result};

/// One change to a fleet.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(tag = "operation", rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Operation {
    /// Make sure that keys exist.
    Add { keys: Keys },
    /// Remove keys, with their checkpoints.
    Remove { keys: Vec<Key> },
    /// Make the keys, and their labels, match a list.
    Sync { keys: Keys },
    /// Stop leases until they are resumed.
    Pause { leases: Target },
    /// Let paused leases run again.
    Resume { leases: Target },
    /// Set or remove labels.
    Label { leases: Target, labels: LabelChanges },
    /// Set the checkpoint of a paused or finished lease. Null clears it.
    Rewind {
        key: Key,
        #[serde(deserialize_with = "Option::deserialize")]
        #[schema(required = true)]
        checkpoint: Option<String>,
    },
    /// Pause, rewind and resume leases.
    Replay { leases: Target, to: String },
    /// Give the leases of the latest replay their old checkpoints.
    UndoReplay {},
    /// Stop a lease's handler, and start it again.
    Restart { key: Key },
    /// Ask for one more run of a scheduled lease.
    Run { key: Key },
    /// Hand a lease over to another worker, once.
    Move { key: Key, worker: WorkerName },
    /// Let only the worker of this name hold a lease.
    Pin { key: Key, worker: WorkerName },
    /// Let the policy place a lease again.
    Unpin { key: Key },
    /// Move every lease off a worker, and give it no more.
    Drain { worker: WorkerName },
    /// Let a drained worker have leases again.
    Undrain { worker: WorkerName },
    /// Stop the policy from moving leases.
    Freeze {},
    /// Let the policy move leases again.
    Thaw {},
    /// Require these labels, and no others.
    Require { labels: Vec<String> },
    /// Change the size of a pool of permits.
    Resize {
        pool: String,
        size: u32,
        #[serde(default)]
        overlap: bool,
    },
    /// Put a policy in charge of the whole fleet.
    Activate {
        policy: String,
        #[schema(value_type = Option<Object>)]
        settings: Option<Value>,
    },
    /// Return to the policy that was active before. If that is named, this is safe to repeat.
    RollBack {
        policy: Option<String>,
        #[schema(value_type = Option<Object>)]
        settings: Option<Value>,
    },
    /// Run a candidate beside the active policy.
    Shadow {
        policy: String,
        #[schema(value_type = Option<Object>)]
        settings: Option<Value>,
    },
    /// Stop running the candidate.
    StopShadowing {},
    /// Remove one version of a policy or, given a name alone, all of them.
    RemovePolicy { policy: String },
}

impl Operation {
    fn kind(&self) -> EventKind {
        match self {
            Self::Add { .. } => EventKind::Added,
            Self::Remove { .. } | Self::Sync { .. } => EventKind::Removed,
            Self::Pause { .. } => EventKind::Paused,
            Self::Restart { .. } => EventKind::RestartRequested,
            Self::Resume { .. } => EventKind::Resumed,
            Self::Label { .. } => EventKind::Labelled,
            Self::Rewind { .. } | Self::Replay { .. } | Self::UndoReplay {} => EventKind::Rewound,
            Self::Run { .. } => EventKind::RunRequested,
            Self::Move { .. } => EventKind::MoveRequested,
            Self::Pin { .. } => EventKind::Pinned,
            Self::Unpin { .. } => EventKind::Unpinned,
            Self::Drain { .. } => EventKind::Drained,
            Self::Undrain { .. } => EventKind::Undrained,
            Self::Freeze {} => EventKind::Frozen,
            Self::Thaw {} => EventKind::Thawed,
            Self::Require { .. } => EventKind::Required,
            Self::Resize { .. } => EventKind::Resized,
            Self::Activate { .. } => EventKind::Activated,
            Self::RollBack { .. } => EventKind::RolledBack,
            Self::Shadow { .. } | Self::StopShadowing {} => EventKind::Shadowed,
            Self::RemovePolicy { .. } => EventKind::Discarded,
        }
    }
}

impl Admin {
    /// What the operation would do to the fleet as it is now. This changes nothing.
    pub(crate) async fn propose(&self, operation: Operation) -> Result<Proposal> {
        use Operation::*;
        self.shared.source.allows(operation.kind())?;
        self.invalidate_caches().await;
        match operation {
            Add { keys } => self.propose_add(keys.into_list()?).await,
            Remove { keys } => self.propose_remove(keys).await,
            Sync { keys } => self.propose_sync(self.plan_sync_to(keys.into_list()?).await?).await,
            Pause { leases: Target::One(key) } => self.propose_pause(key).await,
            Resume { leases: Target::One(key) } => self.propose_resume(key).await,
            Pause { leases: Target::Matching(filter) } => self.propose_pausing(&filter, true).await,
            Resume { leases: Target::Matching(filter) } => {
                self.propose_pausing(&filter, false).await
            }
            Label { leases, labels } => self.propose_label(leases, labels.into_map()?).await,
            Rewind { key, checkpoint } => self.propose_rewind(key, checkpoint).await,
            Replay { leases, to } => {
                let plan = self.plan_replay(&LeaseFilter::from(leases), &to).await?;
                Ok(Proposal::to_replay(plan, Some(&to)))
            }
            UndoReplay {} => Ok(Proposal::to_replay(self.plan_undo().await?, None)),
            Restart { key } => self.propose_restart(key).await,
            Run { key } => Ok(Proposal::to_run(key)),
            Move { key, worker } => Ok(Proposal::to_move(key, worker)),
            Pin { key, worker } => self.propose_pin(key, worker).await,
            Unpin { key } => Ok(Proposal::to_unpin(key)),
            Drain { worker } => self.propose_drain(worker).await,
            Undrain { worker } => Ok(Proposal::to_undrain(worker)),
            Freeze {} => Ok(Proposal::to_freeze()),
            Thaw {} => Ok(Proposal::to_thaw()),
            Require { labels } => {
                Ok(Proposal::to_require(self.preview_requirements(labels).await?))
            }
            Resize { pool, size, overlap } => self.propose_resize(pool, size, overlap).await,
            Activate { policy, settings } => self.propose_activate(&policy, settings).await,
            RollBack { policy, settings } => self.propose_rollback(policy, settings).await,
            Shadow { policy, settings } => self.propose_shadow(&policy, settings).await,
            StopShadowing {} => Ok(Proposal::to_stop_shadowing()),
            RemovePolicy { policy } => self.propose_policy_removal(&policy).await,
        }
    }

    /// Makes the change, whatever it does to the fleet as it is now.
    pub(crate) async fn perform(&self, operation: Operation) -> Result<()> {
        self.propose(operation).await?.carry_out(self, None).await.map(drop)
    }
}

pub(crate) fn outdated() -> Error {
    Error::Conflict(
        "nothing was changed, because this would no longer do what was shown; look at it again"
            .into(),
    )
}
