//! Which workers may run which leases, and what other requirements would change.

use std::collections::BTreeMap;

use serde::Serialize;

use super::state::{LeaseSlot, PlacementState, WorkerSlot};
use crate::fleet::rows::Requirements;
use crate::names::{Key, Labels, WorkerName};

/// What a set of required labels does to the fleet as it is now.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct RequirementsEffect {
    /// The names of those labels.
    pub labels: Vec<String>,
    /// The names that are required now, and would no longer be.
    pub lifted: Vec<String>,
    /// The leases that must leave their worker, and that another can run.
    pub moved: Vec<AffectedLease>,
    /// The leases that no worker can take. They stop, and wait for one.
    pub stranded: Vec<AffectedLease>,
    /// Signs of a mistake, such as a label that no lease has.
    pub warnings: Vec<String>,
}

/// One lease of a [`RequirementsEffect`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct AffectedLease {
    /// The lease.
    pub key: Key,
    /// The worker that it is with now.
    pub worker: Option<WorkerName>,
    /// The labels that a worker must have to run it.
    pub needs: Labels,
}

/// The workers that have each value of a required label.
pub(super) struct WorkersByLabel(BTreeMap<(String, String), Vec<usize>>);

impl PlacementState {
    pub(super) fn labels_of(&self, lease: &LeaseSlot) -> &Labels {
        &self.label_sets[lease.label_set as usize]
    }

    pub(super) fn needs_of(&self, lease: &LeaseSlot) -> Labels {
        self.requirements.among(self.labels_of(lease))
    }

    pub(super) fn may_run(&self, lease: &LeaseSlot, worker: &WorkerSlot) -> bool {
        self.requirements.are_met(self.labels_of(lease), &worker.labels)
    }

    /// Whether it may run the lease, and has not declined it.
    pub(super) fn accepts(&self, worker: &WorkerSlot, lease: &LeaseSlot) -> bool {
        self.may_run(lease, worker) && !worker.declines(&lease.key)
    }

    pub(super) fn workers_by_label(&self) -> WorkersByLabel {
        let mut index = BTreeMap::<_, Vec<_>>::new();
        for (number, worker) in self.workers.iter().enumerate() {
            for label in self.requirements.among(&worker.labels) {
                index.entry(label).or_default().push(number);
            }
        }
        WorkersByLabel(index)
    }

    /// The workers that have all these labels.
    pub(super) fn eligible(&self, index: &WorkersByLabel, needs: &Labels) -> Vec<usize> {
        let Some((name, value)) = needs.first_key_value() else {
            return (0..self.workers.len()).collect();
        };
        let with_first = index.0.get(&(name.clone(), value.clone())).into_iter().flatten().copied();
        with_first
            .filter(|&it| self.requirements.are_met(needs, &self.workers[it].labels))
            .collect()
    }

    /// The fallback stands in for the policy here, so no destination is named.
    pub fn effect_of(mut self, requirements: Requirements) -> RequirementsEffect {
        let mut lifted = std::mem::replace(&mut self.requirements, requirements).to_vec();
        lifted.retain(|old| self.requirements.names().all(|name| name != old));
        self.enforce_rules();
        self.place_unassigned();

        let (mut moved, mut stranded) = (Vec::new(), Vec::new());
        for lease in &self.leases {
            let (origin, needs) = (lease.origin.map(|it| &self.workers[it]), self.needs_of(lease));
            let list = match lease.worker {
                None if !needs.is_empty() => &mut stranded,
                Some(_) if origin.is_some_and(|origin| !self.may_run(lease, origin)) => &mut moved,
                _ => continue,
            };
            let worker = origin.map(|origin| origin.name.clone());
            list.push(AffectedLease { key: lease.key.clone(), worker, needs });
        }
        let unused = self.requirements.names().filter(|&name| !self.some_lease_has(name));
        let warnings = unused.map(|name| format!("No lease that can run has the label {name:?}"));
        let (labels, warnings) = (self.requirements.to_vec(), warnings.collect());
        RequirementsEffect { labels, lifted, moved, stranded, warnings }
    }

    pub(super) fn some_lease_has(&self, label: &str) -> bool {
        self.label_sets.iter().any(|labels| labels.contains_key(label))
    }
}
