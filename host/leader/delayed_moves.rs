//! The moves that wait for warm-ups. The history records each one only when it is made.

use std::collections::BTreeMap;

use crate::fleet::view::FleetView;
use crate::history::EventItem;
use crate::names::{Key, MemberId};
use crate::placement::{DelayedMove, PlacementState};

#[derive(Default)]
pub(super) struct DelayedMoves {
    waiting: BTreeMap<Key, DelayedMove>,
    /// As of the round before.
    earlier: BTreeMap<Key, DelayedMove>,
}

impl DelayedMoves {
    pub fn advance(&mut self, placement: &PlacementState) {
        self.earlier = std::mem::take(&mut self.waiting);
        for (key, mut delayed) in placement.delayed_moves() {
            // Only the round that plans a move has its reason.
            if delayed.reason.is_empty() {
                let earlier = self.earlier.get(&key).map(|it| it.reason.as_str());
                delayed.reason = earlier.unwrap_or("an earlier leader planned it").to_owned();
            }
            self.waiting.insert(key, delayed);
        }
    }

    pub fn includes(&self, key: &Key) -> bool {
        self.waiting.contains_key(key) || self.earlier.contains_key(key)
    }

    /// The leases that this round no longer leaves with their givers, each with the reason.
    pub fn made(&self, placement: &PlacementState) -> impl Iterator<Item = (String, EventItem)> {
        let ended = self.earlier.iter().filter(|(key, _)| !self.waiting.contains_key(*key));
        ended.filter_map(|(key, delayed)| {
            let (receiver, reason) = placement.planned_worker(key)?;
            let reason = if reason.is_empty() { delayed.reason.clone() } else { reason };
            let item = EventItem::of(key).was(Some(&delayed.giver.1)).now(Some(&receiver.name));
            (receiver.id != delayed.giver.0).then_some((reason, item))
        })
    }

    /// The warm-ups that this round finds to have failed, each with its error.
    pub fn failed(&self, view: &FleetView) -> impl Iterator<Item = (String, EventItem)> {
        let error = |key: &Key, receiver: MemberId| {
            view.workers().get(&receiver)?.report.as_ref()?.failed_warm_ups.get(key).cloned()
        };
        self.earlier.iter().filter_map(move |(key, DelayedMove { giver, receiver, .. })| {
            let item = EventItem::of(key).was(Some(&giver.1)).now(Some(&receiver.1));
            Some((error(key, receiver.0)?, item))
        })
    }
}
