//! What a policy does or would do to a fleet, as operators are shown it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::PolicyFailure;
use crate::names::{Key, PolicyName, WorkerName};
use crate::store::Digest;

/// The effect of one round under some policy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Preview {
    /// The moves that the host would make.
    pub moves: Vec<PlannedMove>,
    /// How many of the policy's moves the host would drop, by reason.
    pub dropped: BTreeMap<String, u32>,
    /// The fleet as it is.
    pub before: Balance,
    /// The fleet once the moves are done.
    pub after: Balance,
    /// The last lines that the policy logged.
    pub log: Vec<String>,
}

/// One lease that changes its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PlannedMove {
    /// The lease.
    pub key: Key,
    /// `None` if it had no place.
    pub from: Option<WorkerName>,
    /// `None` if it is left without one.
    pub to: Option<WorkerName>,
    /// The policy's words, or the host's.
    pub reason: String,
}

/// How evenly the work is spread. A ratio is the busiest worker against the mean of those in
/// service, both in proportion to capacity, so 1 is even.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Balance {
    /// By number of leases; `None` if there are none.
    pub count_ratio: Option<f64>,
    /// By recorded load; `None` if there is none.
    pub load_ratio: Option<f64>,
    /// Each worker, in the order of their names.
    pub workers: Vec<WorkerShare>,
}

/// What one worker has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct WorkerShare {
    /// The worker.
    pub name: WorkerName,
    /// How many leases.
    pub leases: u32,
    /// The sum of their loads.
    pub load: f64,
}

/// What a shadow policy would have done, since the present leader began to run it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Shadowing {
    /// The candidate.
    pub name: PolicyName,
    /// Its version.
    pub digest: Digest,
    /// How often it was called.
    pub calls: u64,
    /// How many of those calls failed.
    pub failures: u64,
    /// The latest failure.
    pub error: Option<String>,
    /// The last five plans that differed from the one before, newest first. Each lists at most 100
    /// moves, and in a fleet of over 100 workers only the workers that those moves concern.
    pub plans: Vec<Preview>,
}

impl Preview {
    /// A shadow's plans travel in the leader's report, which may be written at each beat.
    fn abridge(&mut self) {
        const MOST: usize = 100;
        self.moves.truncate(MOST);
        let concerned: BTreeSet<_> =
            self.moves.iter().flat_map(|step| [&step.from, &step.to]).flatten().collect();
        for Balance { workers, .. } in [&mut self.before, &mut self.after] {
            if workers.len() > MOST {
                workers.retain(|worker| concerned.contains(&worker.name));
            }
        }
    }
}

impl Shadowing {
    pub(crate) fn new(name: PolicyName, digest: Digest) -> Self {
        Self { name, digest, calls: 0, failures: 0, error: None, plans: Vec::new() }
    }

    pub(crate) fn record(&mut self, outcome: Result<Preview, PolicyFailure>) {
        self.calls += 1;
        match outcome {
            Ok(mut plan) => {
                plan.abridge();
                if self.plans.first().is_none_or(|last| last.moves != plan.moves) {
                    self.plans.insert(0, plan);
                    self.plans.truncate(5);
                }
            }
            Err(failure) => {
                self.failures += 1;
                self.error = Some(failure.cause);
            }
        }
    }
}
