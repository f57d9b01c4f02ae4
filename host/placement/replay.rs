//! A round on a fleet that exists only as a snapshot, under the rules of a real one.

use super::PolicyContext;
use super::state::{LeaseSlot, PlacementState, WorkerSlot};
use crate::names::{Key, Labels, MemberId, WorkerName};
use crate::policy::Preview;
use crate::policy::contract::{Decision, Snapshot};

/// Runs one round, whose moves complete at once. The snapshot's holders must be in range.
///
/// The preview names workers and leases by their index.
pub(crate) fn replay<E>(
    fleet: &mut Snapshot,
    plan: impl FnOnce(&Snapshot) -> Result<Decision, E>,
) -> Result<Preview, E> {
    let mut placement = PlacementState::from_snapshot(fleet);
    placement.write_holders_to(fleet);
    fleet.budget = placement.budget.try_into().unwrap_or(u32::MAX);
    let mut proposal =
        placement.policy_input(PolicyContext::default()).interpret(plan(fleet)?, Vec::new());
    fleet.state = std::mem::take(&mut proposal.state);
    let preview = placement.conclude(proposal);
    placement.write_holders_to(fleet);
    Ok(preview)
}

impl PlacementState {
    /// Every worker is open and no lease is pinned, so the policy's input has the snapshot's indices.
    fn from_snapshot(fleet: &Snapshot) -> Self {
        let workers = fleet.workers.iter().zip(0..).map(|(worker, index)| WorkerSlot {
            capacity: worker.capacity,
            cap: worker.max_leases,
            age_ms: worker.age_ms,
            ..WorkerSlot::named(
                MemberId(index),
                WorkerName::new(format!("{index:010}")).expect("it is digits"),
            )
        });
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
                Labels::new(),
            )
        });
        Self::with_workers(workers.collect(), false).filled(leases)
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
