//! The report of what a copy does, or would do.

use serde::Serialize;

use super::leases::UNKNOWN_TIME;
use super::plan::ShardAction;
use crate::kinesis::Cursor;

#[derive(Debug, Default, Serialize)]
pub(crate) struct TransferReport {
    /// Under the target's keys.
    pub leases: Vec<LeaseChange>,
    /// Under the source's keys.
    pub refused: Vec<SkippedRow>,
    /// What KCL must be configured with, since its table has no room for a time.
    pub initial_positions: Vec<StreamStartTime>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct LeaseChange {
    pub key: String,
    pub action: Action,
    /// The target's position before.
    pub old: Option<String>,
    /// Its new position, unless it is unchanged.
    pub new: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    Create,
    Advance,
    Same,
    /// The target is further on, and stays there.
    Ahead,
}

#[derive(Debug, Serialize)]
pub(crate) struct SkippedRow {
    pub key: String,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct StreamStartTime {
    pub stream: String,
    pub time: String,
    pub at_ms: u64,
}

impl TransferReport {
    pub fn count(&self, action: Action) -> usize {
        self.leases.iter().filter(|lease| lease.action == action).count()
    }

    pub(super) fn add(&mut self, [source_key, key]: [String; 2], planned: &ShardAction) {
        let (action, old) = match planned {
            ShardAction::Create(_) => (Action::Create, None),
            ShardAction::Advance { from, .. } => (Action::Advance, Some(from)),
            ShardAction::Same => (Action::Same, None),
            ShardAction::Ahead(at) => (Action::Ahead, Some(at)),
            ShardAction::Refuse(reason) => {
                return self.refused.push(SkippedRow::new(source_key, reason));
            }
        };
        let [old, new] = [old, planned.written()].map(|cursor| cursor.map(display_cursor));
        self.leases.push(LeaseChange { key, action, old, new });
    }
}

impl SkippedRow {
    pub(super) fn new(key: impl Into<String>, reason: &str) -> Self {
        Self { key: key.into(), reason: reason.to_owned() }
    }
}

fn display_cursor(cursor: &Cursor) -> String {
    if *cursor == UNKNOWN_TIME { cursor.to_position().to_string() } else { cursor.to_string() }
}
