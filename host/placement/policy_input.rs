//! Translation between a board and the policy contract.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::state::{PlacementState, WorkerSlot, WorkerStatus};
use crate::names::{Key, Labels, MemberId};
use crate::policy::contract::{self, Decision, Snapshot};
use crate::policy::{InputLease, Policy, PolicyFailure};

/// What a policy is told besides the fleet.
#[derive(Default)]
pub(crate) struct PolicyContext {
    pub settings: String,
    pub seed: u64,
    pub now_ms: u64,
    pub state: Vec<u8>,
}

/// A snapshot, and what its indices stand for.
pub(crate) struct PolicyInput {
    /// Without its leases.
    fleet: Snapshot,
    leases: Vec<InputLease<Key>>,
    workers: Vec<MemberId>,
}

/// A policy's answer. It names keys and members, so it can be applied to a later board.
pub(crate) struct Proposal {
    pub(super) moves: Vec<ProposedMove>,
    pub(super) malformed: BTreeMap<&'static str, u32>,
    pub state: Vec<u8>,
    pub log: Vec<String>,
}

pub(super) struct ProposedMove {
    pub key: Key,
    pub from: Option<MemberId>,
    pub to: MemberId,
    pub reason: Arc<str>,
}

impl PlacementState {
    pub fn policy_input(&self, context: PolicyContext) -> PolicyInput {
        let in_service = |seat: &WorkerSlot| {
            !matches!(seat.status, WorkerStatus::Leaving | WorkerStatus::Draining)
        };
        let seats: Vec<_> = self.seats.iter().filter(|seat| in_service(seat)).collect();
        let workers: Vec<_> = seats.iter().map(|seat| seat.id).collect();
        let number_of =
            |seat: &WorkerSlot| workers.binary_search(&seat.id).ok().map(|it| it as u32);
        let numbers: Vec<_> = self.seats.iter().map(number_of).collect();
        let listed = self.slots.iter().filter_map(|slot| {
            let holder = match slot.seat {
                Some(seat) => Some(numbers[seat]?),
                None if slot.pin.is_some() => return None,
                None => None,
            };
            Some(InputLease {
                key: slot.key.clone(),
                label_set: slot.label_set,
                load: slot.load,
                holder,
                held_ms: if slot.seat == slot.origin { slot.held_ms } else { 0 },
                movable: self.is_movable(slot),
            })
        });
        let mut leases = Vec::with_capacity(self.slots.len());
        leases.extend(listed);
        let fleet = Snapshot {
            workers: seats.into_iter().map(describe).collect(),
            leases: Vec::new(),
            label_sets: self.label_sets.iter().map(labels).collect(),
            lease_metrics: Vec::new(),
            labels: Vec::new(),
            settings: context.settings,
            seed: context.seed,
            now_ms: context.now_ms,
            budget: self.allowance().try_into().unwrap_or(u32::MAX),
            state: context.state,
        };
        PolicyInput { fleet, leases, workers }
    }

    /// For the fallback: it asks where to put the leases that have no place, and moves no other.
    pub fn question_of_placing(&self) -> PolicyInput {
        let mut policy_input =
            self.policy_input(PolicyContext { settings: "{}".into(), ..PolicyContext::default() });
        policy_input.fleet.budget = 0;
        policy_input
    }

    /// Changes when anything that a policy sees does, apart from the time.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        for seat in &self.seats {
            (seat.id, seat.status as u8).hash(&mut hasher);
            seat.report.metrics.values().for_each(|value| value.to_bits().hash(&mut hasher));
        }
        for slot in &self.slots {
            let load = slot.load.map(f64::to_bits);
            (&slot.key, slot.label_set, slot.seat, load, self.is_movable(slot)).hash(&mut hasher);
        }
        (&self.label_sets, self.frozen).hash(&mut hasher);
        hasher.finish()
    }
}

fn describe(seat: &WorkerSlot) -> contract::Worker {
    let metrics = seat.report.metrics.iter().map(|(name, &value)| contract::Metric {
        name: name.clone(),
        value,
        age_ms: seat.report_age_ms,
    });
    contract::Worker {
        id: seat.id.to_string(),
        name: seat.name.to_string(),
        labels: labels(&seat.report.labels),
        capacity: seat.capacity,
        max_leases: if seat.status == WorkerStatus::Open { seat.cap } else { seat.count },
        metrics: metrics.collect(),
        age_ms: seat.age_ms,
    }
}

fn labels(labels: &Labels) -> Vec<contract::Label> {
    labels.clone().into_iter().map(|(name, value)| contract::Label { name, value }).collect()
}

impl PolicyInput {
    pub fn into_snapshot(self) -> Snapshot {
        Snapshot { leases: self.leases.iter().map(InputLease::owned).collect(), ..self.fleet }
    }

    /// This blocks while the policy runs.
    pub fn run(&self, policy: &Policy) -> Result<Proposal, PolicyFailure> {
        if self.workers.is_empty() {
            let (moves, reasons, state) = (Vec::new(), Vec::new(), self.fleet.state.clone());
            return Ok(self.interpret(Decision { moves, reasons, state }, Vec::new()));
        }
        let leases: Vec<_> = self.leases.iter().map(InputLease::borrowed).collect();
        let outcome = policy.plan_for(&self.fleet, &leases)?;
        Ok(self.interpret(outcome.value, outcome.log))
    }

    pub(super) fn interpret(&self, decision: Decision, log: Vec<String>) -> Proposal {
        let reasons: Vec<Arc<str>> = decision.reasons.into_iter().map(Arc::from).collect();
        let (mut moves, mut malformed) = (Vec::new(), BTreeMap::new());
        let mut named = vec![false; self.leases.len()];
        for step in decision.moves {
            let (lease, to) = (step.lease as usize, self.workers.get(step.to as usize).copied());
            let fault = match (self.leases.get(lease), to) {
                (None, _) => "there is no such lease",
                (_, None) => "there is no such worker",
                _ if std::mem::replace(&mut named[lease], true) => "the plan moves the lease twice",
                (Some(listed), _) if listed.holder == Some(step.to) => continue,
                (Some(listed), Some(to)) => {
                    let reason = reasons.get(step.reason as usize).cloned();
                    moves.push(ProposedMove {
                        key: listed.key.clone(),
                        from: listed.holder.map(|holder| self.workers[holder as usize]),
                        to,
                        reason: reason.unwrap_or_else(|| "the policy gave no reason".into()),
                    });
                    continue;
                }
            };
            *malformed.entry(fault).or_default() += 1;
        }
        Proposal { moves, malformed, state: decision.state, log }
    }
}
