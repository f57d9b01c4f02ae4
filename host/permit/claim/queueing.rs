//! Into the queue, if the sizes agree, and out of it.

use super::{Claim, Stop};
use crate::member::Member;
use crate::permit::error::Outcome;
use crate::permit::life::Claimant;
use crate::permit::lookout::Lookout;
use crate::permit::row::{PoolRow, Waiter, no_such_pool};
use crate::permit::standing::Standing;
use crate::runtime::millis;

impl Claim {
    /// Turns away whom it can before a member joins. If the pool has another size but is idle,
    /// returns the version of its row at which it was.
    pub(super) async fn approach(&self) -> Result<Option<u64>, Stop> {
        let give_up = self.env().now() + self.claimant.timing.lease;
        let mut lookout = self.lookout();
        loop {
            match self.size_up(&mut lookout).await {
                Err(Stop::Failed(error)) if self.env().now() < give_up => {
                    self.ride_out(error).await?
                }
                outcome => return outcome,
            }
        }
    }

    async fn size_up(&self, lookout: &mut Lookout<'_>) -> Result<Option<u64>, Stop> {
        let Claimant { desk, size, .. } = &*self.claimant;
        let pool = desk.read().await?;
        let has_our_size = |pool: &PoolRow| size.is_none_or(|size| size == pool.size);
        if pool.is_unused() && size.is_none() {
            return Err(no_such_pool(&desk.pool).into());
        } else if pool.is_unused() || (has_our_size(&pool) && self.will_wait) {
            return Ok(None);
        }
        let admits = |it: &Standing| match has_our_size(&it.pool) {
            true => self.will_wait || it.turn_of(self.id).is_some(),
            false => it.is_idle() && it.unreadable.is_empty(),
        };
        let standing = lookout.look_until(admits).await?;
        let other_size = size.filter(|_| !has_our_size(&standing.pool));
        if admits(&standing) {
            return Ok(other_size.map(|_| standing.pool.version));
        }
        desk.check_slots(&standing)?;
        Err(other_size.map_or(Stop::Withdrawn, |it| standing.pool.mismatch(&desk.pool, it).into()))
    }

    /// It is not interrupted: a write that was given up could land later, and hold a place for no one.
    pub(super) async fn join_queue(&self, member: &Member, idle_at: Option<u64>) -> Outcome<()> {
        let Claimant { desk, size, timing, .. } = &*self.claimant;
        let (duration_ms, since_ms) = (millis(timing.lease), self.env().wall_ms());
        let waiter = Waiter { claim: self.id, member: member.id, duration_ms, since_ms };
        let admit = |pool: &mut PoolRow| pool.admit(&desk.pool, &waiter, *size, idle_at);
        loop {
            match desk.edit(admit).await {
                Ok(before) if idle_at == Some(before.version) => {
                    tracing::info!(pool = %desk.pool, size, "an idle pool took a new size");
                    return Ok(());
                }
                Ok(_) => return Ok(()),
                Err(error) => self.ride_out(error).await?,
            }
        }
    }

    pub(super) async fn leave_queue(&self) {
        let leave = |pool: &mut PoolRow| {
            pool.queue.retain(|waiter| waiter.claim != self.id);
            Ok(())
        };
        while let Err(error) = self.claimant.desk.edit(leave).await {
            if let Err(error) = self.ride_out(error).await {
                return tracing::debug!(%error, "could not leave a queue");
            }
        }
    }
}
