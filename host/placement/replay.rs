//! A round on a fleet that exists only as a snapshot, under the rules of a real one.

use std::sync::Arc;

use super::state::{LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
use super::{PolicyContext, Preview};
use crate::names::{Key, Labels, MemberId, WorkerName};
use crate::policy::Policy;
use crate::policy::contract::{Decision, Snapshot};

/// Plays one round, whose moves complete at once. The snapshot's holders must be in range.
///
/// The preview names workers and leases by their index.
pub(crate) fn replay<E>(
    fleet: &mut Snapshot,
    plan: impl FnOnce(&Snapshot) -> Result<Decision, E>,
    fallback: &Policy,
) -> Result<Preview, E> {
    let mut placement = PlacementState::imagine(fleet);
    placement.write_places_to(fleet);
    fleet.budget = placement.budget.try_into().unwrap_or(u32::MAX);
    let mut proposal =
        placement.policy_input(PolicyContext::default()).interpret(plan(fleet)?, Vec::new());
    fleet.state = std::mem::take(&mut proposal.state);
    let preview = placement.conclude(proposal, fallback);
    placement.write_places_to(fleet);
    Ok(preview)
}

impl PlacementState {
    /// Every seat is open and no slot is pinned, so a question about it has the snapshot's indices.
    fn imagine(fleet: &Snapshot) -> Self {
        let seats = fleet.workers.iter().zip(0..).map(|(worker, index)| WorkerSlot {
            id: MemberId(index),
            name: WorkerName::new(format!("{index:010}")).expect("it is digits"),
            status: WorkerStatus::Open,
            capacity: worker.capacity,
            cap: worker.max_leases,
            count: 0,
            report: Arc::default(),
            age_ms: worker.age_ms,
            report_age_ms: 0,
        });
        let slots = fleet.leases.iter().enumerate().map(|(index, lease)| {
            let key = Key::new(format!("{index:010}")).expect("it is digits");
            let slot = LeaseSlot::at(key, lease.holder.map(|holder| holder as usize));
            (
                LeaseSlot {
                    load: lease.load,
                    held_ms: lease.held_ms,
                    fixed: !lease.movable,
                    ..slot
                },
                Labels::new(),
            )
        });
        Self::with_seats(seats.collect(), false).filled(slots)
    }

    fn write_places_to(&self, fleet: &mut Snapshot) {
        for (lease, slot) in fleet.leases.iter_mut().zip(&self.slots) {
            let holder = slot.seat.map(|seat| seat as u32);
            if lease.holder != holder {
                (lease.holder, lease.held_ms, lease.movable) = (holder, 0, true);
            }
        }
    }
}
