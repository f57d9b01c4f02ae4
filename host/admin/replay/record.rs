//! A replay as it is stored, so that it can be continued and undone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::admin::LeaseFilter;
use crate::lease::LeaseRow;
use crate::names::{Checkpoint, Key, Labels};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ReplayRecord {
    pub goal: Goal,
    pub steps: BTreeMap<Key, Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Goal {
    Replay {
        /// These two are as they were asked for, and tell a repeat from another replay.
        filter: LeaseFilter,
        to: String,
        /// What the filter matched at first. A pause changes states and holders.
        matched: BTreeSet<Key>,
        /// `None` for the oldest record.
        time_ms: Option<u64>,
    },
    /// The old values of the replay to undo. `None` for a shard that had no lease.
    Undo(BTreeMap<Key, Option<LeaseValues>>),
}

/// What a replay does to one lease.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Step {
    /// `None` for a shard that has no lease.
    pub old: Option<LeaseValues>,
    pub new: LeaseValues,
    /// For a shard, whose lease the leader removes once it is finished.
    pub creation: Option<Creation>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LeaseValues {
    pub checkpoint: Option<Checkpoint>,
    pub finished: bool,
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Creation {
    pub parents: Vec<Key>,
    pub labels: Labels,
}

impl ReplayRecord {
    pub fn keys(&self) -> Vec<Key> {
        self.steps.keys().cloned().collect()
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.goal, Goal::Undo(_))
    }
}

impl LeaseValues {
    pub fn of(row: &LeaseRow) -> Self {
        Self { checkpoint: row.checkpoint.clone(), finished: row.finished, paused: row.paused }
    }
}
