//! What a policy does or would do to a fleet, as operators are shown it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Activation, PolicyFailure};
use crate::names::{Key, PolicyName, WorkerName};
use crate::store::Digest;

/// What some policy would do. A preview plays rounds until the fleet settles; a shadow's plan is
/// its next round alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Preview {
    /// The policy and its settings.
    pub policy: Option<Activation>,
    /// When the fleet was as `before` shows it, in milliseconds since the Unix epoch.
    pub at_ms: u64,
    /// `leases`, `load` or the name of a worker metric. `None` if the policy does not say.
    pub evens_out: Option<String>,
    /// How far ahead it was played. It is 0 for a single round.
    pub played_ms: u64,
    /// When the last move would be made. `None` unless the fleet was then seen to stay at rest.
    pub settles_after_ms: Option<u64>,
    /// What may keep the policy from doing what is expected of it.
    pub warnings: Vec<String>,
    /// Each lease that would end in another place, with the reason for its last move.
    pub moves: Vec<PlannedMove>,
    /// How many moves that would take. A lease may move more than once.
    pub total_moves: usize,
    /// How many of the policy's moves the host would drop, by reason, in the worst round.
    pub dropped: BTreeMap<String, u32>,
    /// The fleet as it is.
    pub before: Balance,
    /// The fleet once the moves are done.
    pub after: Balance,
    /// The last lines that the policy logged in its first round.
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
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Balance {
    /// By number of leases; `None` if there are none.
    pub count_ratio: Option<f64>,
    /// By recorded load; `None` if there is none.
    pub load_ratio: Option<f64>,
    /// By the worker metric that the policy evens out, whatever the capacities.
    pub metric_ratio: Option<f64>,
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
    /// The worker metric that the policy evens out. After a move it is estimated from the load.
    pub metric: Option<f64>,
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
    /// The settings that it runs with.
    #[serde(default)]
    pub settings: serde_json::Value,
    /// How often it was called.
    pub calls: u64,
    /// How many of those calls failed.
    pub failures: u64,
    /// The latest failure.
    pub error: Option<String>,
    /// Its latest plan, and up to four earlier ones that had other moves. Each lists at most 100
    /// moves, and in a fleet of over 100 workers only the workers that those moves concern.
    pub plans: Vec<Preview>,
}

impl Preview {
    /// What it evens out, if that is a metric of workers.
    pub(crate) fn worker_metric(&self) -> Option<&str> {
        self.evens_out.as_deref().filter(|name| !["leases", "load"].contains(name))
    }

    /// Such as "12 leases would move, and the fleet would settle after 2m".
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub(crate) fn headline(&self) -> String {
        let leases = if self.played_ms == 0 { self.total_moves } else { self.moves.len() };
        let mut text = match leases {
            0 if self.total_moves == 0 => "No lease would move".to_owned(),
            1 => "1 lease would move".to_owned(),
            _ => format!("{leases} leases would move"),
        };
        if self.total_moves > leases {
            text += &format!(", in {} moves", self.total_moves);
        }
        let span = |ms: u64| humantime::format_duration(Duration::from_secs(ms.div_ceil(1000)));
        text + &match self.settles_after_ms {
            Some(0) if leases == 0 => String::new(),
            Some(0) => ", at once".to_owned(),
            Some(ms) => format!(", and the fleet would settle after {}", span(ms)),
            None if self.played_ms == 0 => " in the next round".to_owned(),
            None => format!(" in the first {}, and more may follow", span(self.played_ms)),
        }
    }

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
    pub(crate) fn new(Activation { name, digest, settings }: Activation) -> Self {
        Self { name, digest, settings, calls: 0, failures: 0, error: None, plans: Vec::new() }
    }

    pub(crate) fn record(&mut self, outcome: Result<Preview, PolicyFailure>) {
        self.calls += 1;
        match outcome {
            Ok(mut plan) => {
                plan.abridge();
                match self.plans.first_mut() {
                    Some(latest) if latest.moves == plan.moves => *latest = plan,
                    _ => self.plans.insert(0, plan),
                }
                self.plans.truncate(5);
            }
            Err(failure) => {
                self.failures += 1;
                self.error = Some(failure.cause);
            }
        }
    }
}
