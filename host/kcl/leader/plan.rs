//! From where a board wants each lease, to the writes that KCL's protocol allows now.

use crate::fleet::placement::Board;
use crate::history::EventItem;
use crate::kcl::LeaseRecord;
use crate::kcl::outlook::Outlook;
use crate::kcl::rows::Write;
use crate::names::{Key, WorkerName};

pub(super) struct Step {
    pub key: Key,
    pub write: Write,
    /// The lease has a new holder once this is written.
    pub is_immediate: bool,
    pub reason: String,
    pub item: EventItem,
}

pub(super) fn steps(outlook: &Outlook, board: &Board) -> Vec<Step> {
    let moves = board.moves().filter_map(|planned| {
        let (lease, to) = (outlook.survey.leases.get(&planned.key)?, planned.to?);
        let renewed = outlook.sightings.get(&lease.key).is_some_and(|it| it.renewed);
        // A finished shard has no processor that a handoff could ask to stop.
        if outlook.is_vacant(lease) || (lease.is_finished() && lease.successor.is_none()) {
            Some(step(lease, &to, lease.transfer(&to), true, planned.reason))
        } else if renewed && lease.successor.is_none() {
            Some(step(lease, &to, lease.handoff(&to), false, planned.reason))
        } else {
            None
        }
    });
    let stuck = outlook.leases().filter(|(lease, sighting)| {
        sighting.is_stuck_in_handoff(outlook.now, outlook.intervals) && !outlook.is_vacant(lease)
    });
    let stuck = stuck.filter_map(|(lease, _)| {
        let reason = "its handoff was stuck".to_owned();
        Some(step(lease, lease.successor.as_ref()?, lease.forced_finish(), true, reason))
    });
    moves.chain(stuck).collect()
}

fn step(
    lease: &LeaseRecord,
    to: &WorkerName,
    write: Write,
    is_immediate: bool,
    reason: String,
) -> Step {
    let item = EventItem::of(&lease.key).was(lease.holder.as_ref()).now(Some(to));
    Step { key: lease.key.clone(), write, is_immediate, reason, item }
}
