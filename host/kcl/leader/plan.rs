//! Turning a placement into the writes that KCL's protocol allows now.

use crate::history::EventItem;
use crate::kcl::LeaseRecord;
use crate::kcl::rows::ItemUpdate;
use crate::kcl::view::KclView;
use crate::names::{Key, WorkerName};
use crate::placement::PlacementState;

pub(super) struct PlannedWrite {
    pub key: Key,
    pub write: ItemUpdate,
    /// The lease has a new holder once this is written.
    pub is_immediate: bool,
    pub reason: String,
    pub item: EventItem,
}

pub(super) fn steps(view: &KclView, placement: &PlacementState) -> Vec<PlannedWrite> {
    let moves = placement.moves().filter_map(|planned| {
        let (lease, to) = (view.scan.leases.get(&planned.key)?, planned.to?);
        let renewed = view.observations.get(&lease.key).is_some_and(|it| it.renewed);
        // A finished shard has no processor that a handoff could ask to stop.
        if view.is_vacant(lease) || (lease.is_finished() && lease.successor.is_none()) {
            Some(step(lease, &to, lease.transfer(&to), true, planned.reason))
        } else if renewed && lease.successor.is_none() {
            Some(step(lease, &to, lease.handoff(&to), false, planned.reason))
        } else {
            None
        }
    });
    let stuck = view.leases().filter(|(lease, observation)| {
        observation.is_stuck_in_handoff(view.now, view.intervals) && !view.is_vacant(lease)
    });
    let stuck = stuck.filter_map(|(lease, _)| {
        let reason = "its handoff was stuck".to_owned();
        Some(step(lease, lease.successor.as_ref()?, lease.forced_handoff(), true, reason))
    });
    moves.chain(stuck).collect()
}

fn step(
    lease: &LeaseRecord,
    to: &WorkerName,
    write: ItemUpdate,
    is_immediate: bool,
    reason: String,
) -> PlannedWrite {
    let item = EventItem::of(&lease.key).was(lease.holder.as_ref()).now(Some(to));
    PlannedWrite { key: lease.key.clone(), write, is_immediate, reason, item }
}
