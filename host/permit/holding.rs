//! One claim's writes to one slot, from its take or reservation to its release.
//!
//! Each returns only when the store has answered. One that was given up could land later, and leave
//! the slot with a live occupant that does not know of it.

use super::floor::read_floor;
use super::pool_store::PoolStore;
use super::row::PoolRow;
use super::slot::{Occupant, Slot, slot_key};
use crate::lease::RowWrite;
use crate::member::{Member, TakeGuard, UnconfirmedTake};
use crate::names::{ClaimId, Incarnation, Token};
use crate::store::{Kind, StoreError, StoreResult, Written};

/// A slot, and the claim that writes to it.
pub(super) struct SlotRef<'a> {
    pub store: &'a PoolStore,
    pub member: &'a Member,
    pub claim: ClaimId,
    pub id: u32,
}

/// A claim's stay in a slot, as its holder or as its successor.
pub(super) struct Holding<'a> {
    slot: SlotRef<'a>,
    occupant: Occupant,
    pub token: Token,
    is_successor: bool,
    unconfirmed_take: Option<TakeGuard>,
}

impl<'a> SlotRef<'a> {
    /// Takes a slot that is missing, or has no live occupant. `None` if it lost a race.
    pub async fn take(self, seen: Option<Slot>) -> StoreResult<Option<Holding<'a>>> {
        let client = &self.store.client;
        let slot = match seen {
            Some(slot) => Some(slot),
            None => self.create().await?,
        };
        let Some(slot) = slot else { return Ok(None) };
        let floor = if slot.last_token().is_none() { read_floor(client).await? } else { 0 };
        let after = self.send(&slot.take(&self.occupant(), floor, client.env.wall_ms())).await;
        let mut holding = self.into_holding(after.and_then(|slot| slot.holder()), false);
        holding.iter_mut().for_each(Holding::confirm_later);
        Ok(holding)
    }

    /// Becomes the successor of the slot's holder. `None` if it lost a race.
    pub async fn reserve(self, seen: &Slot) -> Option<Holding<'a>> {
        let now_ms = self.store.client.env.wall_ms();
        let after = self.send(&seen.reservation(&self.occupant(), now_ms)).await;
        self.into_holding(after.and_then(|slot| slot.successor()), true)
    }

    /// Each attempt has an incarnation of its own, so none can restore one that was collected.
    async fn create(&self) -> StoreResult<Option<Slot>> {
        let client = &self.store.client;
        let RowWrite { condition, change } = Slot::creation(Incarnation(client.env.random()));
        Ok(match client.write(Kind::Permits, &self.key(), &condition, &change).await? {
            Written::Applied(row) => Slot::decode(&row).ok(),
            Written::Refused(_) => None,
        })
    }

    /// A refusal that shows this claim means that an earlier attempt landed.
    fn into_holding(self, shown: Option<Occupant>, is_successor: bool) -> Option<Holding<'a>> {
        let Some(occupant) = shown.filter(|it| it.claim == Some(self.claim)) else {
            tracing::debug!(key = self.key(), "a take lost a race");
            return None;
        };
        let token = occupant.token?;
        Some(Holding { slot: self, occupant, token, is_successor, unconfirmed_take: None })
    }

    /// The slot as the reply shows it, applied or not.
    async fn send(&self, write: &RowWrite) -> Option<Slot> {
        let (client, key) = (&self.store.client, self.key());
        let condition = write.condition.clone().in_epoch(self.member.epoch);
        loop {
            let attempt = client.write(Kind::Permits, &key, &condition, &write.change);
            match self.member.paced(attempt).await {
                Ok(Written::Applied(row)) => return Slot::decode(&row).ok(),
                Ok(Written::Refused(row)) => return Slot::decode(&row?).ok(),
                Err(error @ StoreError::Unavailable(_)) => {
                    tracing::debug!(key, %error, "a permit's write failed");
                }
                Err(error) => tracing::warn!(key, %error, "a permit's write failed"),
            }
            client.env.sleep(client.env.jitter(self.member.timing.retry())).await;
        }
    }

    fn occupant(&self) -> Occupant {
        let (member, duration) = (self.member.id, self.member.timing.lease);
        Occupant { member, duration, claim: Some(self.claim), token: None, taken_at_ms: None }
    }

    fn key(&self) -> String {
        slot_key(&self.store.pool, self.id)
    }
}

impl Holding<'_> {
    pub fn id(&self) -> u32 {
        self.slot.id
    }

    /// Records a successor that has been granted the id as its holder.
    pub async fn promote(&mut self) {
        if self.is_successor {
            let now_ms = self.slot.store.client.env.wall_ms();
            self.slot.send(&self.occupant.promotion(now_ms)).await;
            self.is_successor = false;
            self.confirm_later();
        }
    }

    /// Gives up the id, or the reservation.
    pub async fn release(self) {
        let Self { slot, occupant, is_successor, unconfirmed_take, .. } = self;
        drop(unconfirmed_take);
        let release = occupant.release(slot.store.client.env.wall_ms());
        let after = slot.send(&if is_successor { occupant.withdrawal() } else { release }).await;
        if after.as_ref().is_none_or(|after| !is_successor || after.holder().is_none()) {
            slot.store.announce_release(after.as_ref()).await;
        }
    }

    /// The member lapses if the slot turns out not to have this holder.
    fn confirm_later(&mut self) {
        let (client, key) = (self.slot.store.client.clone(), self.slot.key());
        let take =
            UnconfirmedTake { client, kind: Kind::Permits, key, shown: self.occupant.is_holder() };
        self.unconfirmed_take = Some(self.slot.member.watch_take(take));
    }
}

/// A lock's first waiter is the successor in its slot.
pub(super) struct Reservation<'a> {
    pub holding: Holding<'a>,
    /// The pool's row as it was read before the reservation.
    pub pool: PoolRow,
}

impl Reservation<'_> {
    /// Both rows must have been read after the reservation was written, in any order: the slot has
    /// counted as held since then, so no resizing can have ended.
    pub fn stands(&self, pool: &PoolRow, slot: Option<&Slot>) -> bool {
        let successor = slot.and_then(Slot::successor).map(|it| it.is_successor());
        pool.same_version() == self.pool.same_version()
            && successor == Some(self.holding.occupant.is_successor())
    }
}
