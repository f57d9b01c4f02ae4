//! What the fleet looks like from outside. REST and `--json` give these as they are.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::fleet::placement::Shadowing;
use crate::names::{Checkpoint, Key, Labels, Token, WorkerName};
use crate::policy::Activation;

/// The fleet at a glance.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Status {
    /// The application.
    pub app: String,
    /// The worker that leads, if a live one does.
    pub leader: Option<WorkerName>,
    /// The active policy.
    pub policy: PolicyStatus,
    /// How many workers are alive.
    pub workers: usize,
    /// How many leases are in each state.
    pub leases: LeaseCounts,
    /// The worker names that are being drained.
    pub drains: Vec<WorkerName>,
    /// What an operator should look into.
    pub warnings: Vec<String>,
}

/// The active policy, and how it fares under the leader.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PolicyStatus {
    /// Its name, version and settings.
    #[serde(flatten)]
    pub active: Activation,
    /// Whether its calls succeed.
    pub state: PolicyState,
    /// Why its latest call failed.
    pub error: Option<String>,
    /// The last lines that it logged in that call.
    pub log: Vec<String>,
    /// How many moves of its latest plan were dropped, by reason.
    pub dropped: BTreeMap<String, u32>,
    /// What a rollback would activate.
    pub previous: Option<Activation>,
    /// The candidate that runs beside it.
    pub shadow: Option<Shadowing>,
}

/// How many leases are in each [`LeaseState`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each field is named after a state")]
pub struct LeaseCounts {
    pub total: usize,
    pub held: usize,
    pub moving: usize,
    pub unheld: usize,
    pub paused: usize,
    pub waiting: usize,
    pub finished: usize,
    pub unreadable: usize,
}

impl LeaseCounts {
    pub(super) fn with(mut self, state: LeaseState) -> Self {
        self.total += 1;
        *match state {
            LeaseState::Held => &mut self.held,
            LeaseState::Moving => &mut self.moving,
            LeaseState::Unheld => &mut self.unheld,
            LeaseState::Paused => &mut self.paused,
            LeaseState::Waiting => &mut self.waiting,
            LeaseState::Finished => &mut self.finished,
            LeaseState::Unreadable => &mut self.unreadable,
        } += 1;
        self
    }
}

/// One lease.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LeaseInfo {
    /// The piece of work.
    pub key: Key,
    /// Whether it runs.
    pub state: LeaseState,
    /// The worker that holds it.
    pub owner: Option<WorkerName>,
    /// That worker's `id`, since names need not be unique.
    pub owner_id: Option<String>,
    /// The worker that is about to hold it.
    pub destination: Option<WorkerName>,
    /// Why it has no holder. Set whenever `owner` is not.
    pub why: Option<String>,
    /// The token of its latest holding.
    pub token: Option<Token>,
    /// Its latest checkpoint.
    pub checkpoint: Option<Checkpoint>,
    /// Its smoothed load, as last reported.
    pub load: Option<f64>,
    /// The only worker name that may hold it.
    pub pin: Option<WorkerName>,
    /// The leases that must finish first.
    pub parents: Vec<Key>,
    /// Its labels.
    pub labels: Labels,
}

/// One worker.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct WorkerInfo {
    /// Its name, which other workers may share.
    pub name: WorkerName,
    /// The id of its present life.
    pub id: String,
    /// Whether it takes leases.
    pub state: WorkerState,
    /// How many leases it holds.
    pub leases: usize,
    /// The sum of their loads.
    pub load: f64,
    /// Whether it leads.
    pub leader: bool,
    /// Whether it is ready to lead.
    pub standby: bool,
    /// Its size relative to the others.
    pub capacity: f64,
    /// Its cap.
    pub max_leases: Option<u32>,
    /// Its labels.
    pub labels: Labels,
    /// `cpu`, and whatever else it reports.
    pub metrics: BTreeMap<String, f64>,
}

/// One page of a list.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Listing<T> {
    /// The entries, in a stable order.
    pub items: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

macro_rules! states {
    ($(#[$doc:meta])* $name:ident { $($(#[$each:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$each])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.pad(match self { $(Self::$variant => $word,)* })
            }
        }
    };
}

states! {
    /// Whether a lease runs.
    LeaseState {
        /// A worker holds it.
        Held = "held",
        /// A worker holds it, and is handing it over.
        Moving = "moving",
        /// It could run, but has no holder.
        Unheld = "unheld",
        /// An operator has paused it.
        Paused = "paused",
        /// A parent has not finished.
        Waiting = "waiting",
        /// It is done for good.
        Finished = "finished",
        /// Its row makes no sense to this release.
        Unreadable = "unreadable",
    }
}

states! {
    /// Whether a worker takes leases.
    WorkerState {
        /// It does.
        Live = "live",
        /// It keeps what it has, and has stopped taking more.
        Closed = "closed",
        /// An operator is moving its leases away.
        Draining = "draining",
        /// It is shutting down.
        Leaving = "leaving",
        /// It has missed some beats.
        Silent = "silent",
        /// It has been silent for its lease duration, and no other worker has ended it yet.
        Dead = "dead",
    }
}

states! {
    /// Whether a policy's calls succeed.
    PolicyState {
        /// No failure is known.
        Healthy = "healthy",
        /// Its latest call failed.
        Failing = "failing",
        /// It keeps failing, so the fallback plans the fleet.
        SetAside = "set-aside",
    }
}
