//! Who holds what in a pool, and whose turn it is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::row::{PoolRow, Waiter, decode_slot, slot_key};
use crate::lease::LeaseRow;
use crate::names::{ClaimId, MemberId};
use crate::store::{Row, Unreadable};

/// A pool's row, and its slots as read after that. A claim moves from the queue to a slot, so in
/// that order none is missed.
pub(super) struct PoolState {
    pub pool: PoolRow,
    pub slots: BTreeMap<u32, LeaseRow>,
    pub unreadable: BTreeMap<u32, Unreadable>,
    /// The members whose ids and places may be taken.
    pub ended: BTreeSet<MemberId>,
}

impl PoolState {
    /// `rows` may include the slots of other pools.
    pub fn new(name: &str, pool: PoolRow, rows: &BTreeMap<String, Row>) -> Self {
        let (mut slots, mut unreadable) = (BTreeMap::new(), BTreeMap::new());
        for id in 0..pool.extent {
            match rows.get(&slot_key(name, id)).map(decode_slot) {
                Some(Ok(slot)) => drop(slots.insert(id, slot)),
                Some(Err(fault)) => drop(unreadable.insert(id, fault)),
                None => {}
            }
        }
        Self { pool, slots, unreadable, ended: BTreeSet::new() }
    }

    /// Every member that the rows name, with its lease duration.
    pub fn members(&self) -> BTreeMap<MemberId, Duration> {
        let holders = self.slots.values().filter_map(|it| Some((it.holder?, it.holder_duration())));
        self.pool.queue.iter().map(|it| (it.member, it.duration())).chain(holders).collect()
    }

    pub fn held(&self) -> impl Iterator<Item = (u32, &LeaseRow)> {
        let slots = self.slots.iter().map(|(&id, slot)| (id, slot));
        slots.filter(|(_, slot)| slot.holder.is_some_and(|holder| !self.ended.contains(&holder)))
    }

    /// The queue, without those that have ended or have just been served.
    pub fn waiting(&self) -> impl Iterator<Item = &Waiter> {
        let served: BTreeSet<_> = self.held().filter_map(|(_, slot)| slot.claim).collect();
        let waits =
            move |it: &&Waiter| !served.contains(&it.claim) && !self.ended.contains(&it.member);
        self.pool.queue.iter().filter(waits)
    }

    pub fn is_idle(&self) -> bool {
        self.held().next().is_none() && self.waiting().next().is_none()
    }

    /// Whether a resizing has holders to wait for. An unreadable slot may be held.
    pub fn awaits_holders(&self) -> bool {
        self.pool.resizing.is_some()
            && (self.held().next().is_some() || !self.unreadable.is_empty())
    }

    /// The ids to give out, lowest first. Holders from before a shrinking count against the size.
    pub fn free_ids(&self) -> impl Iterator<Item = u32> {
        let held: BTreeSet<_> = self.held().map(|(id, _)| id).collect();
        let size = if self.awaits_holders() { 0 } else { self.pool.size as usize };
        let room = size.saturating_sub(held.len());
        let is_free = move |id: &u32| !held.contains(id) && !self.unreadable.contains_key(id);
        (0..self.pool.size).filter(is_free).take(room)
    }

    /// The id that this claim would get if those ahead went first. So waiters are served in
    /// parallel, and race only when they have read the pool at different moments.
    ///
    /// A claim that is not in the queue counts as the last.
    pub fn id_for(&self, claim: ClaimId) -> Option<u32> {
        let ahead = self.waiting().take_while(|waiter| waiter.claim != claim).count();
        self.free_ids().nth(ahead)
    }

    /// Whether a later copy of the pool's row suggests that it is now this claim's turn.
    pub fn is_outdated_for(&self, claim: ClaimId, later: &PoolRow) -> bool {
        let released = later.releases.abs_diff(self.pool.releases);
        let most_free = released.saturating_add(self.free_ids().count() as u64);
        (later.size, later.resizing) != (self.pool.size, self.pool.resizing)
            || later.position_of(claim).is_none_or(|ahead| (ahead as u64) < most_free)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::{Incarnation, Labels};

    /// Claim `n` belongs to member `n`. `held` pairs ids with claims.
    fn state(size: u32, held: &[(u32, u64)], queue: &[u64]) -> PoolState {
        let waiter = |&n: &u64| Waiter {
            claim: ClaimId(n),
            member: MemberId(n),
            duration_ms: 0,
            since_ms: 0,
        };
        let slot = |n| LeaseRow {
            holder: Some(MemberId(n)),
            claim: Some(ClaimId(n)),
            ..LeaseRow::new(Incarnation(0), Vec::new(), Labels::new())
        };
        let pool = PoolRow { size, queue: queue.iter().map(waiter).collect(), ..PoolRow::UNUSED };
        let slots = held.iter().map(|&(id, n)| (id, slot(n))).collect();
        PoolState { slots, ..PoolState::new("pool", pool, &BTreeMap::new()) }
    }

    fn turns<const N: usize>(state: &PoolState, claims: [u64; N]) -> [Option<u32>; N] {
        claims.map(|n| state.id_for(ClaimId(n)))
    }

    #[test]
    fn the_free_ids_go_to_the_waiters_in_order() {
        let pool = state(4, &[(0, 10), (2, 11)], &[1, 2, 3]);
        assert_eq!(turns(&pool, [1, 2, 3, 99]), [Some(1), Some(3), None, None]);
    }

    #[test]
    fn a_waiter_that_was_just_served_is_counted_once() {
        assert_eq!(turns(&state(3, &[(0, 1)], &[1, 2]), [2, 99]), [Some(1), Some(2)]);
    }

    #[test]
    fn those_that_have_ended_hold_neither_an_id_nor_a_place() {
        let mut pool = state(1, &[(0, 10)], &[1, 2]);
        pool.ended = [MemberId(10), MemberId(1)].into();
        assert_eq!(turns(&pool, [2]), [Some(0)]);
        assert!(!pool.is_idle());
        pool.ended.insert(MemberId(2));
        assert!(pool.is_idle());
    }

    #[test]
    fn holders_beyond_a_smaller_size_count_against_it() {
        assert_eq!(turns(&state(2, &[(2, 10), (3, 11)], &[1]), [1]), [None]);
        assert_eq!(turns(&state(2, &[(3, 11)], &[1, 2]), [1, 2]), [Some(0), None]);
    }

    #[test]
    fn a_release_concerns_only_the_waiter_that_it_serves() {
        let pool = state(1, &[(0, 10)], &[1, 2]);
        let concerned = |later: &PoolRow| [1, 2].map(|n| pool.is_outdated_for(ClaimId(n), later));
        assert_eq!(concerned(&pool.pool), [false, false]);
        assert_eq!(concerned(&PoolRow { releases: 1, ..pool.pool.clone() }), [true, false]);
        assert_eq!(concerned(&PoolRow { size: 3, ..pool.pool.clone() }), [true, true]);
    }
}
