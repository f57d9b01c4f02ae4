//! What a copy does, or would do.

use serde::Serialize;

use super::plan::Verdict;
use super::side::SOME_TIME;
use crate::kinesis::Cursor;

#[derive(Debug, Default, Serialize)]
pub(crate) struct Report {
    /// Under the target's keys.
    pub leases: Vec<Outcome>,
    /// Under the source's keys.
    pub refused: Vec<Refusal>,
    /// What KCL must be configured with, since its table has no room for a time.
    pub initial_positions: Vec<InitialPosition>,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Outcome {
    pub key: String,
    pub action: Action,
    /// Where the target stood.
    pub old: Option<String>,
    /// Where it is put, unless it is left as it was.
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
pub(crate) struct Refusal {
    pub key: String,
    pub reason: String,
}

#[derive(Debug, Serialize)]
pub(crate) struct InitialPosition {
    pub stream: String,
    pub time: String,
    pub at_ms: u64,
}

impl Report {
    pub fn count(&self, action: Action) -> usize {
        self.leases.iter().filter(|lease| lease.action == action).count()
    }

    pub(super) fn add(&mut self, [source_key, key]: [String; 2], verdict: &Verdict) {
        let (action, old) = match verdict {
            Verdict::Create(_) => (Action::Create, None),
            Verdict::Advance { from, .. } => (Action::Advance, Some(from)),
            Verdict::Same => (Action::Same, None),
            Verdict::Ahead(at) => (Action::Ahead, Some(at)),
            Verdict::Refuse(reason) => return self.refused.push(Refusal::new(source_key, reason)),
        };
        let [old, new] = [old, verdict.written()].map(|cursor| cursor.map(in_words));
        self.leases.push(Outcome { key, action, old, new });
    }
}

impl Refusal {
    pub(super) fn new(key: impl Into<String>, reason: &str) -> Self {
        Self { key: key.into(), reason: reason.to_owned() }
    }
}

fn in_words(cursor: &Cursor) -> String {
    if *cursor == SOME_TIME { cursor.to_position().to_string() } else { cursor.to_string() }
}
