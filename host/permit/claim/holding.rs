//! Taking an id when its turn comes, holding it, and giving it back.

use std::sync::Arc;

use super::{Claim, Stop};
use crate::lease::{HeldLease, LeaseRef, LeaseRow, RowWrite};
use crate::member::Member;
use crate::metrics;
use crate::names::{Incarnation, Labels};
use crate::permit::error::Outcome;
use crate::permit::handle::Terms;
use crate::permit::lookout::Lookout;
use crate::permit::row::slot_key;
use crate::permit::standing::Standing;
use crate::store::{Kind, Written};

impl Claim {
    pub(super) async fn await_turn(
        &self,
        member: &Arc<Member>,
    ) -> Result<(HeldLease, Terms), Stop> {
        let mut lookout = self.lookout();
        loop {
            let attempt = match self.unless_dropped(self.find_turn(&mut lookout)).await {
                Ok((standing, id)) => self.take(member, standing, id).await,
                Err(Stop::Failed(error)) => Err(error),
                Err(Stop::Withdrawn) => return Err(Stop::Withdrawn),
            };
            match attempt {
                Ok(Some(won)) => return Ok(won),
                Ok(None) => {}
                Err(error) => self.ride_out(error).await?,
            }
        }
    }

    async fn find_turn(&self, lookout: &mut Lookout<'_>) -> Result<(Standing, u32), Stop> {
        let desk = &self.claimant.desk;
        loop {
            let standing = lookout.look().await?;
            if standing.pool.place_of(self.id).is_none() {
                return Err(desk.damaged("this waiter's place in its queue was removed").into());
            }
            let readable = desk.check_slots(&standing);
            if let Some(id) = standing.turn_of(self.id) {
                readable.unwrap_or_else(|error| tracing::warn!(%error, "an id is out of use"));
                return Ok((standing, id));
            }
            readable?;
            match self.will_wait {
                true => lookout.await_news(&standing, self.id).await?,
                false if lookout.has_doubts(&standing) => lookout.pause().await,
                false => return Err(Stop::Withdrawn),
            }
        }
    }

    /// `None` if it must look again.
    async fn take(
        &self,
        member: &Arc<Member>,
        mut standing: Standing,
        id: u32,
    ) -> Outcome<Option<(HeldLease, Terms)>> {
        let (desk, size) = (&self.claimant.desk, standing.pool.size);
        if let Some(resizing) = standing.pool.resizing {
            desk.end_resizing(resizing).await?;
        }
        let (client, key) = (desk.client.clone(), slot_key(&desk.pool, id));
        let slot = match standing.slots.remove(&id) {
            Some(slot) => slot,
            None => {
                let slot =
                    LeaseRow::new(Incarnation(self.env().random()), Vec::new(), Labels::new());
                let RowWrite { condition, change } = slot.creation();
                match client.write(Kind::Permits, &key, &condition, &change).await? {
                    Written::Applied(_) => slot,
                    Written::Refused(_) => return Ok(None),
                }
            }
        };
        let site = LeaseRef { member: Arc::clone(member), client, kind: Kind::Permits, key };
        let Some(mut held) = site.take_for(self.id, slot).await else { return Ok(None) };

        // The size is in another row, so the take could not be conditional on it.
        match desk.read().await {
            Ok(pool) if pool.grants_under(size) => {
                let (pool, deadline) = (desk.pool.clone(), member.deadline.clone());
                let terms = Terms { pool, id, size, token: held.token(), deadline };
                Ok(Some((held, terms)))
            }
            doubt => {
                if doubt.is_ok() {
                    tracing::debug!("a take was undone by a resizing");
                }
                self.release(&mut held).await;
                doubt.map(|_| None)
            }
        }
    }

    /// Returns once the holder has stopped, or has had its margin.
    pub(super) async fn hold(&self, member: &Member, mut held: HeldLease) {
        let holding = async {
            self.dropped.run_until_cancelled(self.patrol()).await;
            self.release(&mut held).await;
        };
        member.deadline.guard(async { tokio::join!(biased; holding, self.leave_queue()) }).await;
        metrics::permit_ended(!self.dropped.is_cancelled());
        if let Err(deadline) = member.deadline.check() {
            self.env().before(deadline + member.timing.stop_margin, self.dropped.cancelled()).await;
        }
    }

    async fn release(&self, held: &mut HeldLease) {
        held.release().await;
        self.claimant.desk.announce_release().await;
    }

    /// Frees dead holders' ids while no one waits. The more holders, the more seldom each looks.
    async fn patrol(&self) {
        let (env, lease, mut holders) = (self.env(), self.claimant.timing.lease, 1);
        loop {
            env.sleep(env.jitter(lease * 2 * holders)).await;
            match self.lookout().look_until(|_| false).await {
                Ok(standing) => holders = standing.held().count().max(1) as u32,
                Err(error) => tracing::debug!(%error, "could not patrol a pool"),
            }
        }
    }
}
