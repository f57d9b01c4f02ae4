//! Polling a pool for a free id, and evicting its dead holders and waiters.

use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::error::AcquireResult;
use super::pool_state::PoolState;
use super::pool_store::PoolStore;
use super::row::{PoolRow, Waiter, slot_key};
use crate::member::{FailureDetector, Timing, collect_member};
use crate::names::ClaimId;
use crate::runtime::Instant;
use crate::store::{Change, FAN_OUT, Kind};

/// This many waiters at the front read every member each beat. The rest read only the first
/// waiter's.
const ACTIVE_WATCHERS: usize = 3;
/// However long the lease duration, the first waiter reads the pool's row this often.
const SLOWEST_POLL: Duration = Duration::from_millis(250);

pub(super) struct PoolWatcher {
    store: PoolStore,
    timing: Timing,
    detector: FailureDetector,
}

impl PoolWatcher {
    pub fn new(store: PoolStore, timing: Timing) -> Self {
        Self { store, timing, detector: FailureDetector::default() }
    }

    /// Reads the whole pool, declares its silent members dead, and evicts them. It is cancel-safe.
    pub async fn refresh(&mut self) -> AcquireResult<PoolState> {
        let state = self.read().await?;
        if state.ended.is_empty() {
            return Ok(state);
        }
        self.evict(&state).await;
        let after = self.read().await?;
        // A dead member's row is kept while the pool names it, so that others need not wait for it.
        let unnamed = state.ended.difference(&after.ended);
        let deletions: Vec<_> = unnamed.map(|&id| collect_member(&self.store.client, id)).collect();
        stream::iter(deletions).buffered(FAN_OUT).count().await;
        Ok(after)
    }

    /// Refreshes until the pool is `good_enough`, or no member is suspected of being dead.
    pub async fn refresh_until(
        &mut self,
        good_enough: impl Fn(&PoolState) -> bool,
    ) -> AcquireResult<PoolState> {
        loop {
            let state = self.refresh().await?;
            if good_enough(&state) || !self.has_suspects(&state) {
                return Ok(state);
            }
            self.wait_for_next_refresh().await;
        }
    }

    /// Whether some member may have died while no one watched. The wall clock only raises the
    /// suspicion; the failure detector decides.
    pub fn has_suspects(&self, state: &PoolState) -> bool {
        let now_ms = self.store.client.env.wall_ms();
        let seems_alive = |id| {
            let Some(seen) = self.detector.get(id) else { return false };
            seen.row().is_some_and(|row| seen.was_seen_beating() || row.seems_alive(now_ms))
        };
        state.members().into_keys().any(|id| !state.ended.contains(&id) && !seems_alive(id))
    }

    pub async fn wait_for_next_refresh(&self) {
        let env = &self.store.client.env;
        env.sleep_until(self.next_refresh(env.now()).min(env.now() + SLOWEST_POLL * 4)).await;
    }

    /// Returns when a full refresh is worth its cost. Until then it reads one row at a time.
    pub async fn wait_for_change(
        &mut self,
        state: &PoolState,
        claim: ClaimId,
    ) -> AcquireResult<()> {
        let client = &self.store.client;
        let (env, refreshed) = (&client.env, client.env.now());
        let (mut pool, mut probed) = (state.pool.clone(), refreshed);
        while let Some(ahead) = pool.position_of(claim) {
            let first = &pool.queue[0];
            if ahead >= ACTIVE_WATCHERS && env.now() >= probed + self.timing.beat() {
                probed = env.now();
                self.detector.observe_some(client, [first.member].into()).await?;
            }
            let next_poll = env.now() + poll_interval(self.timing, ahead);
            let next_refresh = self.next_refresh(refreshed);
            if (ahead < ACTIVE_WATCHERS || self.is_failing(first)) && next_refresh <= next_poll {
                env.sleep_until(next_refresh).await;
                break;
            }
            env.sleep_until(next_poll).await;
            pool = self.store.read().await?;
            if state.is_outdated_for(claim, &pool) {
                break;
            }
        }
        Ok(())
    }

    fn next_refresh(&self, last: Instant) -> Instant {
        let next_beat = last + self.timing.beat();
        self.detector.next_due().map_or(next_beat, |due| due.min(next_beat))
    }

    /// If the first waiter has died, the other active watchers may have died with it.
    fn is_failing(&self, waiter: &Waiter) -> bool {
        let silence = self.detector.get(waiter.member).map(|observation| observation.silence());
        silence > Some(waiter.duration() / 2)
            || self.detector.has_ended(waiter.member, waiter.duration())
    }

    async fn read(&mut self) -> AcquireResult<PoolState> {
        let (client, mut state) = (&self.store.client, self.store.read_with_slots().await?);
        let named = state.members();
        self.detector.retain(|id| named.contains_key(&id));
        self.detector.observe_some(client, named.keys().copied().collect()).await?;
        self.detector.declare_silent_members_dead(client, self.timing.retry()).await;
        let ended = named.into_iter().filter(|&(id, lease)| self.detector.has_ended(id, lease));
        state.ended = ended.map(|(id, _)| id).collect();
        Ok(state)
    }

    /// Best effort: an ended member's id and place can be taken without this.
    async fn evict(&self, state: &PoolState) {
        let (store, ended) = (&self.store, &state.ended);
        let slots = state.slots.iter();
        let evictions: Vec<_> = slots
            .filter(|(_, slot)| slot.holder.is_some_and(|holder| ended.contains(&holder)))
            .map(|(&id, slot)| {
                let key = slot_key(&store.pool, id);
                let write = slot.holder_write(Change::default().remove("holder"));
                async move {
                    store.client.write(Kind::Permits, &key, &write.condition, &write.change).await
                }
            })
            .collect();
        if stream::iter(evictions).buffered(FAN_OUT).count().await > 0 {
            tracing::debug!("evicted an ended holder");
            store.announce_release().await;
        }
        let prune =
            |pool: &mut PoolRow| pool.queue.retain(|waiter| !ended.contains(&waiter.member));
        match store.edit(prune).await {
            Ok(before) if before.queue.iter().any(|waiter| ended.contains(&waiter.member)) => {
                tracing::debug!("evicted an ended waiter");
            }
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "cannot prune a queue"),
        }
    }
}

/// The further back, the slower, so that the reads of a long queue grow as its logarithm.
fn poll_interval(timing: Timing, ahead: usize) -> Duration {
    let at_the_front = timing.retry().min(SLOWEST_POLL);
    at_the_front.mul_f64(1.0 + ahead as f64 / 8.0).min(timing.lease / 2)
}
