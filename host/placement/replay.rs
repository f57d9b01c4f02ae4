//! A round on a fleet that exists only as a snapshot, under the rules of a real one.

use std::collections::BTreeMap;

use super::PolicyContext;
use super::state::{LeaseSlot, PlacementState, WorkerSlot};
use crate::fleet::rows::Requirements;
use crate::names::{Key, MemberId, WorkerName};
use crate::policy::contract::{Decision, Snapshot};
use crate::policy::{Balance, label_map};

pub(crate) struct ReplayedRound {
    /// How many of the policy's moves were dropped, by reason.
    pub dropped: BTreeMap<String, u32>,
    /// It names workers by their index.
    pub after: Balance,
}

/// Runs one round, whose moves complete at once. The snapshot's holders and label sets must be in
/// range, and its requirements valid.
pub(crate) fn replay<E>(
    fleet: &mut Snapshot,
    plan: impl FnOnce(&Snapshot) -> Result<Decision, E>,
) -> Result<ReplayedRound, E> {
    let mut placement = PlacementState::from_snapshot(fleet);
    placement.write_holders_to(fleet);
    fleet.budget = placement.budget.try_into().unwrap_or(u32::MAX);
    let mut proposal =
        placement.policy_input(PolicyContext::default()).interpret(plan(fleet)?, Vec::new());
    fleet.state = std::mem::take(&mut proposal.state);
    placement.apply(proposal);
    placement.place_unassigned();
    placement.write_holders_to(fleet);
    Ok(ReplayedRound { after: placement.resulting_balance(), dropped: placement.dropped })
}

impl PlacementState {
    /// Every worker is open and no lease is pinned, so the policy's input has the snapshot's indices.
    fn from_snapshot(fleet: &Snapshot) -> Self {
        let workers = fleet.workers.iter().zip(0..).map(|(worker, index)| WorkerSlot {
            capacity: worker.capacity,
            cap: worker.max_leases,
            age_ms: worker.age_ms,
            labels: label_map(&worker.labels),
            ..WorkerSlot::named(
                MemberId(index),
                WorkerName::new(format!("{index:010}")).expect("it is digits"),
            )
        });
        let label_sets = Vec::from_iter(fleet.label_sets.iter().map(|labels| label_map(labels)));
        let leases = fleet.leases.iter().enumerate().map(|(index, lease)| {
            let key = Key::new(format!("{index:010}")).expect("it is digits");
            let plain = LeaseSlot::at(key, lease.holder.map(|holder| holder as usize));
            (
                LeaseSlot {
                    load: lease.load,
                    held_ms: lease.held_ms,
                    fixed: !lease.movable,
                    ..plain
                },
                &label_sets[lease.label_set as usize],
            )
        });
        let mut placement = Self::with_workers(workers.collect(), false);
        placement.requirements = Requirements::new(fleet.required_labels()).unwrap_or_default();
        placement.filled(leases)
    }

    fn write_holders_to(&self, fleet: &mut Snapshot) {
        for (lease, placed) in fleet.leases.iter_mut().zip(&self.leases) {
            let holder = placed.worker.map(|worker| worker as u32);
            if lease.holder != holder {
                (lease.holder, lease.held_ms, lease.movable) = (holder, 0, true);
            }
        }
    }
}
