//! Translating between a [`PlacementState`] and the policy contract.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use super::state::{PlacementState, WorkerSlot, WorkerStatus};
use crate::lease::{BACKLOG, FAILURES};
use crate::names::{Key, MemberId};
use crate::policy::contract::{self, Decision, Snapshot};
use crate::policy::{InputLease, Policy, PolicyFailure, fleet_labels, label_list};

/// Each takes 8 bytes for every lease of the fleet, so later names are left out.
const MAX_LEASE_METRICS: usize = 16;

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

/// A policy's answer. It names keys and members, so it can be applied in a later round.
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
        let listed_workers: Vec<_> = self.workers.iter().filter(|it| it.is_in_service()).collect();
        let workers: Vec<_> = listed_workers.iter().map(|worker| worker.id).collect();
        let number_of =
            |worker: &WorkerSlot| workers.binary_search(&worker.id).ok().map(|it| it as u32);
        let numbers: Vec<_> = self.workers.iter().map(number_of).collect();
        let mut failures = Vec::with_capacity(self.leases.len());
        let listed = self.leases.iter().filter_map(|lease| {
            let holder = match lease.worker {
                Some(worker) => Some(numbers[worker]?),
                None if lease.pin.is_some() => return None,
                None => None,
            };
            failures.push(f64::from(lease.failures));
            Some(InputLease {
                key: lease.key.clone(),
                label_set: lease.label_set,
                load: lease.load,
                holder,
                held_ms: if lease.worker == lease.origin { lease.held_ms } else { 0 },
                movable: self.is_movable(lease),
            })
        });
        let mut leases = Vec::with_capacity(self.leases.len());
        leases.extend(listed);
        let fleet = Snapshot {
            workers: listed_workers.into_iter().map(describe).collect(),
            leases: Vec::new(),
            label_sets: self.label_sets.iter().map(label_list).collect(),
            lease_metrics: self.lease_metrics(&leases, &numbers, failures),
            labels: fleet_labels(self.lease_duration, self.requirements.names()),
            settings: context.settings,
            seed: context.seed,
            now_ms: context.now_ms,
            budget: self.allowance().try_into().unwrap_or(u32::MAX),
            state: context.state,
        };
        PolicyInput { fleet, leases, workers }
    }

    /// `numbers` gives each worker's index in the snapshot. During a move two may report a lease, and
    /// then the one that is to have it counts.
    fn lease_metrics(
        &self,
        leases: &[InputLease<Key>],
        numbers: &[Option<u32>],
        failures: Vec<f64>,
    ) -> Vec<contract::LeaseMetric> {
        let unknown = || vec![f64::NAN; leases.len()];
        let mut columns = BTreeMap::from([(BACKLOG, unknown())]);
        for (worker, &number) in self.workers.iter().zip(numbers) {
            for (name, values) in worker.lease_metrics.iter() {
                if columns.len() > MAX_LEASE_METRICS && !columns.contains_key(name) {
                    continue;
                }
                let column = columns.entry(name).or_insert_with(unknown);
                for (key, &value) in values {
                    let found = leases.binary_search_by(|lease| lease.key.cmp(key)).ok();
                    let counts = |&it: &usize| column[it].is_nan() || leases[it].holder == number;
                    if let Some(index) = found.filter(counts) {
                        column[index] = value;
                    }
                }
            }
        }
        columns.insert(FAILURES, failures);
        let metric =
            |(name, values): (&str, _)| contract::LeaseMetric { name: name.into(), values };
        columns.into_iter().map(metric).collect()
    }

    /// Changes when anything that a policy sees does, apart from the time.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = foldhash::quality::FixedState::default().build_hasher();
        for worker in &self.workers {
            (worker.id, worker.status as u8).hash(&mut hasher);
            let of_leases = worker.lease_metrics.iter().flat_map(|(_, values)| values.values());
            worker.metrics.values().chain(of_leases).for_each(|it| it.to_bits().hash(&mut hasher));
        }
        for lease in &self.leases {
            let load = lease.load.map(f64::to_bits);
            (
                &lease.key,
                lease.label_set,
                lease.worker,
                load,
                lease.failures,
                self.is_movable(lease),
            )
                .hash(&mut hasher);
        }
        (&self.label_sets, self.frozen, self.requirements.to_vec()).hash(&mut hasher);
        hasher.finish()
    }
}

fn describe(worker: &WorkerSlot) -> contract::Worker {
    let metrics = worker.metrics.iter().map(|(name, &value)| contract::Metric {
        name: name.clone(),
        value,
        age_ms: worker.metrics_age_ms,
    });
    contract::Worker {
        id: worker.id.to_string(),
        name: worker.name.to_string(),
        labels: label_list(&worker.labels),
        capacity: worker.capacity,
        max_leases: if worker.status == WorkerStatus::Open { worker.cap } else { worker.count },
        metrics: metrics.collect(),
        age_ms: worker.age_ms,
    }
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
