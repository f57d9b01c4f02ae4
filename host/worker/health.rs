//! What a worker can tell of its own health, with no call to the store.

use super::Worker;
use crate::names::Key;

/// Whether one worker is doing its work. The most serious state that applies is given.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WorkerHealth {
    /// It beats, and none of its leases is failing or stalled.
    Good,
    /// These leases have work waiting, and their handlers do none, or their scheduled runs are overdue.
    Stalled(Vec<Key>),
    /// These leases have failed, and have made no progress since.
    Failing(Vec<Key>),
    /// It has failed leases that others could run, and is given no more until it passes a probe.
    SetAside,
    /// It is near its limit of open files. It keeps its leases, and takes no more meanwhile.
    ShortOfFiles,
    /// Its latest beat failed for this reason. It keeps its leases until their deadline.
    BeatsFailing(String),
    /// It has lost its leases and has yet to rejoin, with the reason if an attempt has failed.
    Lapsed(Option<String>),
    /// Its protocol thread has run nothing for a lease duration, as when a `tracing` subscriber
    /// blocks. It does not beat meanwhile.
    Stuck,
    /// It has shut down.
    Left,
}

impl Worker {
    pub fn health(&self) -> WorkerHealth {
        let state = self.state();
        let Some(member) = &state.member else { return WorkerHealth::Left };
        let failing: Vec<_> = state.failing().cloned().collect();
        let stalled: Vec<_> = state.stalled(self.client.env.now()).cloned().collect();
        if member.protocol.is_stuck() {
            WorkerHealth::Stuck
        } else if !member.deadline.is_in_future() {
            WorkerHealth::Lapsed(state.join_error.as_ref().map(ToString::to_string))
        } else if let Some(error) = member.beat_error() {
            WorkerHealth::BeatsFailing(error.to_string())
        } else if state.file_shortage.is_some() {
            WorkerHealth::ShortOfFiles
        } else if member.own_row().borrow().row.set_aside.is_some() {
            WorkerHealth::SetAside
        } else if !failing.is_empty() {
            WorkerHealth::Failing(failing)
        } else if !stalled.is_empty() {
            WorkerHealth::Stalled(stalled)
        } else {
            WorkerHealth::Good
        }
    }
}
