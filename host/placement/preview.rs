//! What a policy would do, found by the steps of a real round without its writes.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::policy_input::{PolicyContext, Proposal};
use super::state::{LeaseSlot, PlacementState, WorkerStatus};
use crate::names::{Key, PolicyName, WorkerName};
use crate::policy::{Policy, PolicyFailure};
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

/// Plays one round on the board, as if it were not frozen. Returns its effect and the policy's next
/// state. This blocks.
pub(crate) fn dry_run(
    mut placement: PlacementState,
    context: PolicyContext,
    policy: &Policy,
    fallback: &Policy,
) -> Result<(Preview, Vec<u8>), PolicyFailure> {
    placement.frozen = false;
    let mut proposal = placement.policy_input(context).run(policy)?;
    let state = std::mem::take(&mut proposal.state);
    Ok((placement.conclude(proposal, fallback), state))
}

impl PlacementState {
    /// The rest of a round, once the policy has answered.
    pub(super) fn conclude(&mut self, mut proposal: Proposal, fallback: &Policy) -> Preview {
        let log = std::mem::take(&mut proposal.log);
        self.apply(proposal);
        let dropped = self.dropped.clone();
        if self.has_leases_to_place()
            && let Ok(places) = self.question_of_placing().run(fallback)
        {
            self.apply(places);
        }
        self.place_the_rest();
        let (before, after) = (self.balance(|slot| slot.origin), self.balance(|slot| slot.seat));
        Preview { moves: self.moves().collect(), dropped, before, after, log }
    }

    pub fn moves(&self) -> impl Iterator<Item = PlannedMove> {
        let name = |seat: Option<usize>| seat.map(|seat| self.seats[seat].name.clone());
        self.slots.iter().filter(|slot| slot.seat != slot.origin).map(move |slot| PlannedMove {
            key: slot.key.clone(),
            from: name(slot.origin),
            to: name(slot.seat),
            reason: Vec::from_iter(slot.displaced.into_iter().chain(slot.reason.as_deref()))
                .join("; "),
        })
    }

    /// As the board now stands.
    pub fn resulting_balance(&self) -> Balance {
        self.balance(|slot| slot.seat)
    }

    fn balance(&self, place: impl Fn(&LeaseSlot) -> Option<usize>) -> Balance {
        let empty = |name: &WorkerName| WorkerShare { name: name.clone(), leases: 0, load: 0.0 };
        let mut workers: Vec<_> = self.seats.iter().map(|seat| empty(&seat.name)).collect();
        for (seat, slot) in self.slots.iter().filter_map(|slot| Some((place(slot)?, slot))) {
            workers[seat].leases += 1;
            workers[seat].load = (workers[seat].load + slot.load.unwrap_or_default()).min(f64::MAX);
        }
        let ratio = |amount: fn(&WorkerShare) -> f64| {
            let serving = (self.seats.iter().zip(&workers)).filter(|(seat, _)| {
                !matches!(seat.status, WorkerStatus::Leaving | WorkerStatus::Draining)
            });
            let (mut busiest, mut total, mut capacity) = (0.0_f64, 0.0, 0.0);
            for (seat, share) in serving {
                busiest = busiest.max(amount(share) / seat.capacity);
                (total, capacity) = (total + amount(share), capacity + seat.capacity);
            }
            Some(busiest * capacity / total).filter(|ratio| ratio.is_finite())
        };
        let (count_ratio, load_ratio) = (ratio(|it| it.leases.into()), ratio(|it| it.load));
        workers.sort_by(|one, other| one.name.cmp(&other.name));
        Balance { count_ratio, load_ratio, workers }
    }
}
