//! Watching a pool: for a turn to come, and for occupants that have died.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::desk::Desk;
use super::error::Outcome;
use super::row::{PoolRow, Waiter, slot_key};
use super::standing::Standing;
use crate::member::{FailureDetector, Timing, collect_member};
use crate::names::ClaimId;
use crate::runtime::Instant;
use crate::store::{Change, FAN_OUT, Kind};

/// This many waiters at the front read every occupant each beat. The rest watch only the first.
const SENTRIES: usize = 3;
/// However long the lease duration, the first waiter reads the pool's row this often.
const SLOWEST_POLL: Duration = Duration::from_millis(250);

pub(super) struct Lookout<'a> {
    desk: &'a Desk,
    timing: Timing,
    detector: FailureDetector,
}

impl<'a> Lookout<'a> {
    pub fn new(desk: &'a Desk, timing: Timing) -> Self {
        Self { desk, timing, detector: FailureDetector::default() }
    }

    /// Reads the whole pool, ends the occupants that have been silent for long enough, and clears
    /// them away. It may be cancelled at any point.
    pub async fn look(&mut self) -> Outcome<Standing> {
        let standing = self.read().await?;
        if standing.ended.is_empty() {
            return Ok(standing);
        }
        self.evict(&standing).await;
        let after = self.read().await?;
        // While a row names a member, its own row saves the next claimant from waiting for it.
        let unnamed = standing.ended.difference(&after.ended);
        let deletions: Vec<_> = unnamed.map(|&id| collect_member(&self.desk.client, id)).collect();
        stream::iter(deletions).buffered(FAN_OUT).count().await;
        Ok(after)
    }

    /// Looks until the pool is `good_enough`, or no occupant is left that may be dead.
    pub async fn look_until(
        &mut self,
        good_enough: impl Fn(&Standing) -> bool,
    ) -> Outcome<Standing> {
        loop {
            let standing = self.look().await?;
            if good_enough(&standing) || !self.has_doubts(&standing) {
                return Ok(standing);
            }
            self.pause().await;
        }
    }

    /// Whether some occupant seems to have died unwatched. The time of day only says that it is
    /// worth watching, until it beats or can be ended.
    pub fn has_doubts(&self, standing: &Standing) -> bool {
        let now_ms = self.desk.client.env.wall_ms();
        let seems_alive = |id| {
            let Some(sighting) = self.detector.get(id) else { return false };
            sighting.row().is_some_and(|row| sighting.was_seen_beating() || row.seems_alive(now_ms))
        };
        standing.occupants().into_keys().any(|id| !standing.ended.contains(&id) && !seems_alive(id))
    }

    /// The wait between looks for one that has doubts.
    pub async fn pause(&self) {
        let env = &self.desk.client.env;
        env.sleep_until(self.next_look(env.now()).min(env.now() + SLOWEST_POLL * 4)).await;
    }

    /// Returns when another look is worth its cost. Until then it reads one row at a time.
    pub async fn await_news(&mut self, standing: &Standing, claim: ClaimId) -> Outcome<()> {
        let client = &self.desk.client;
        let (env, looked) = (&client.env, client.env.now());
        let (mut pool, mut probed) = (standing.pool.clone(), looked);
        while let Some(ahead) = pool.place_of(claim) {
            let first = &pool.queue[0];
            if ahead >= SENTRIES && env.now() >= probed + self.timing.beat() {
                probed = env.now();
                self.detector.observe_some(client, [first.member].into()).await?;
            }
            let next_poll = env.now() + poll_interval(self.timing, ahead);
            let next_look = self.next_look(looked);
            if (ahead < SENTRIES || self.is_failing(first)) && next_look <= next_poll {
                env.sleep_until(next_look).await;
                break;
            }
            env.sleep_until(next_poll).await;
            pool = self.desk.read().await?;
            if standing.is_outdated_for(claim, &pool) {
                break;
            }
        }
        Ok(())
    }

    fn next_look(&self, last: Instant) -> Instant {
        let next_beat = last + self.timing.beat();
        self.detector.next_due().map_or(next_beat, |due| due.min(next_beat))
    }

    /// If the first waiter has died, the other sentries may have died with it.
    fn is_failing(&self, waiter: &Waiter) -> bool {
        let silence = self.detector.get(waiter.member).map(|sighting| sighting.silence());
        silence > Some(waiter.duration() / 2)
            || self.detector.has_ended(waiter.member, waiter.duration())
    }

    async fn read(&mut self) -> Outcome<Standing> {
        let (client, mut standing) = (&self.desk.client, self.desk.read_with_slots().await?);
        let occupants = standing.occupants();
        self.detector.retain(|id| occupants.contains_key(&id));
        self.detector.observe_some(client, occupants.keys().copied().collect()).await?;
        self.detector.end_silent_members(client, self.timing.retry()).await;
        let ended = occupants.into_iter().filter(|&(id, lease)| self.detector.has_ended(id, lease));
        standing.ended = ended.map(|(id, _)| id).collect();
        Ok(standing)
    }

    /// Nothing depends on this: an ended member's id and place can be taken as they are.
    async fn evict(&self, standing: &Standing) {
        let (desk, ended) = (self.desk, &standing.ended);
        let slots = standing.slots.iter();
        let vacancies: Vec<_> = slots
            .filter(|(_, slot)| slot.holder.is_some_and(|holder| ended.contains(&holder)))
            .map(|(&id, slot)| {
                let key = slot_key(&desk.pool, id);
                let write = slot.holder_write(Change::default().remove("holder"));
                async move {
                    desk.client.write(Kind::Permits, &key, &write.condition, &write.change).await
                }
            })
            .collect();
        if stream::iter(vacancies).buffered(FAN_OUT).count().await > 0 {
            tracing::debug!("evicted an ended holder");
            desk.announce_release().await;
        }
        let prune = |pool: &mut PoolRow| {
            pool.queue.retain(|waiter| !ended.contains(&waiter.member));
            Ok(())
        };
        match desk.edit(prune).await {
            Ok(before) if before.queue.iter().any(|waiter| ended.contains(&waiter.member)) => {
                tracing::debug!("evicted an ended waiter");
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "could not prune a queue"),
        }
    }
}

/// The further back, the slower, so that the reads of a long queue grow as its logarithm.
fn poll_interval(timing: Timing, ahead: usize) -> Duration {
    let at_the_front = timing.retry().min(SLOWEST_POLL);
    at_the_front.mul_f64(1.0 + ahead as f64 / 8.0).min(timing.lease / 2)
}
