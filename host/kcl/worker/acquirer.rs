//! Acquiring leases. One loop either takes or discovers, so a worker never does both.

use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::owned_lease::OwnedLease;
use super::take_rules::{LeaseCandidate, TakeChoice};
use super::{KclWorker, holding};
use crate::kcl::loops::LoopMonitor;
use crate::kcl::observations::LeaseObservations;
use crate::kcl::{LeaseRecord, Mode};
use crate::names::Key;
use crate::runtime::{Env, Executor, Instant, lock};
use crate::store::FAN_OUT;
use crate::{Error, Result};

/// Whoever has this is the only one to add to the worker's leases.
pub(super) struct Acquirer {
    observations: LeaseObservations,
    takes: LoopMonitor,
    discoveries: LoopMonitor,
    /// Until then, a lease may bear this worker's name while another process still runs it: the
    /// victim of a steal, or an earlier process of this name.
    adopt_after: Instant,
}

impl Acquirer {
    pub fn new(env: &Env, adopt_after: Instant) -> Self {
        let (takes, discoveries) = (LoopMonitor::of("take", env), LoopMonitor::of("discover", env));
        Self { observations: LeaseObservations::default(), takes, discoveries, adopt_after }
    }
}

/// When the handler of a lease that is being taken may start.
#[derive(Clone, Copy)]
enum HandlerStart {
    /// No other process runs the lease from then on.
    At(Instant),
    /// Another may be running it. That one gets no warning, so only the end of its term shows that
    /// it has stopped.
    AfterSteal,
}

impl KclWorker {
    /// A pass that has begun is never cut short, so that what it writes is adopted or freed.
    async fn keep_acquiring(self: &Arc<Self>) {
        let mut migration = self.migration.subscribe();
        while !self.closed.is_cancelled() {
            let (mode, started) = (migration.borrow_and_update().mode(), self.env.now());
            // A failure has been recorded, and the next pass tries again.
            let next = match mode {
                Mode::Taker => {
                    let _ = self.take_pass().await;
                    self.env.now() + self.intervals.take
                }
                Mode::Leader => {
                    let acquirer = &mut *self.acquirer.lock().await;
                    let _ = acquirer.discoveries.run(self.discover(acquirer.adopt_after)).await;
                    started + self.intervals.discover
                }
            };
            tokio::select! {
                biased;
                () = self.closed.cancelled() => {}
                _ = migration.wait_for(|it| it.mode() != mode) => {}
                () = self.env.sleep_until(next) => {}
            }
        }
    }

    /// Adopts the leases that bear this worker's name, and then goes on acquiring. Each counts as a
    /// steal: the last process of this name may have just stolen it, or may not have stopped yet.
    pub(super) async fn resume(self: Arc<Self>, leases: Vec<LeaseRecord>) {
        let ours = leases.into_iter().filter(|lease| lease.holder.as_ref() == Some(&self.name));
        let (handoffs, kept): (Vec<_>, _) = ours.partition(|lease| lease.successor.is_some());
        let adopted = self.steal_all(kept, &mut self.acquirer.lock().await.adopt_after).await;
        if let Err(error) = adopted {
            tracing::warn!(%error, "could not adopt the leases that bear this worker's name");
        }
        let ending = self.closed.run_until_cancelled(self.end_handoffs(handoffs));
        tokio::join!(ending, self.keep_acquiring());
    }

    /// A successor starts at once, so each row must first stand still for a lease duration.
    async fn end_handoffs(&self, handoffs: Vec<LeaseRecord>) {
        self.env.sleep(self.intervals.lease()).await;
        for lease in &handoffs {
            if let Err(error) = self.table.evict(lease).await {
                tracing::warn!(key = ?lease.key, %error, "could not end a handoff");
            }
        }
    }

    pub(super) async fn take_pass(self: &Arc<Self>) -> Result<Vec<Key>> {
        let Acquirer { observations, takes, adopt_after, .. } = &mut *self.acquirer.lock().await;
        if self.closed.is_cancelled() {
            return Err(Error::Conflict("this worker has stopped taking leases".into()));
        } else if self.mode() == Mode::Leader {
            return Err(Error::Conflict(
                "a leader assigns this fleet's leases, so none is taken".into(),
            ));
        }
        takes.run(self.take(observations, adopt_after)).await
    }

    async fn take(
        self: &Arc<Self>,
        observations: &mut LeaseObservations,
        adopt_after: &mut Instant,
    ) -> Result<Vec<Key>> {
        let (scan, now) = (self.table.scan().await?, self.env.now());
        observations.observe(&scan, now);
        let mut leases: Vec<_> = observations.of(&scan).collect();
        fastrand::Rng::with_seed(self.env.random()).shuffle(&mut leases);
        let candidates = leases.iter().map(|(lease, observation)| LeaseCandidate {
            holder: lease.holder.as_deref(),
            still_for: observation.still_for(now),
            declined: self.declines(&lease.key),
        });
        let candidates: Vec<_> = candidates.collect();
        let rows = |chosen: Vec<usize>| chosen.into_iter().map(|it| leases[it].0.clone()).collect();
        match self.rules.choose(&self.name, &candidates, self.intervals.lease()) {
            TakeChoice::Take(chosen) => self.take_all(rows(chosen), HandlerStart::At(now)).await,
            TakeChoice::Steal(chosen) => self.steal_all(rows(chosen), adopt_after).await,
        }
    }

    /// Unlike Java, it renews a lease before working on it, so that its deadline rests on a write.
    async fn discover(self: &Arc<Self>, adopt_after: Instant) -> Result<()> {
        let mut keys = match self.table.keys_of(&self.name).await {
            Err(unusable @ Error::StoreUnusable(_)) => {
                if !self.table.ensure_owner_index().await? {
                    return Err(unusable);
                }
                // An index cannot be queried while it is built, and a leader assigns meanwhile.
                let leases = self.table.leases().await?.into_iter();
                leases.filter(|it| it.owner() == Some(&self.name)).map(|it| it.key).collect()
            }
            keys => keys?,
        };
        keys.retain(|key| !self.declines(key));
        let adoptions = keys.into_iter().map(|key| async move {
            match self.table.lease(&key).await {
                Ok(Some(it))
                    if it.successor.is_none() && it.holder.as_ref() == Some(&self.name) =>
                {
                    self.take_one(it, HandlerStart::At(adopt_after)).await
                }
                Ok(_) | Err(Error::Conflict(_)) => Ok(None),
                Err(error) => Err(error),
            }
        });
        gather(adoptions.collect()).await.map(drop)
    }

    /// A steal that seems to fail may have landed, and its lease may be discovered later.
    async fn steal_all(
        self: &Arc<Self>,
        leases: Vec<LeaseRecord>,
        adopt_after: &mut Instant,
    ) -> Result<Vec<Key>> {
        if leases.is_empty() {
            return Ok(Vec::new());
        }
        let stolen = self.take_all(leases, HandlerStart::AfterSteal).await;
        *adopt_after = self.env.now() + self.intervals.lease();
        stolen
    }

    async fn take_all(
        self: &Arc<Self>,
        leases: Vec<LeaseRecord>,
        start: HandlerStart,
    ) -> Result<Vec<Key>> {
        gather(leases.into_iter().map(|lease| self.take_one(lease, start)).collect()).await
    }

    async fn take_one(
        self: &Arc<Self>,
        seen: LeaseRecord,
        start: HandlerStart,
    ) -> Result<Option<Key>> {
        if self.closed.is_cancelled() {
            return Ok(None);
        }
        let steal = matches!(start, HandlerStart::AfterSteal);
        let Some(owned) = OwnedLease::take(self, seen, steal).await? else { return Ok(None) };
        let start = match start {
            HandlerStart::At(start) => start,
            HandlerStart::AfterSteal => self.env.now() + self.intervals.lease(),
        };
        if self.closed.is_cancelled() {
            if self.env.now() >= start {
                owned.release(&self.table).await;
            }
            return Ok(None);
        }
        let key = owned.key.clone();
        lock(&self.owned_leases).insert(key.clone(), Arc::clone(&owned));
        let holding = self.holdings.track_future(holding::hold(Arc::clone(self), owned, start));
        self.env.spawn_detached(Executor::Protocol, holding);
        Ok(Some(key))
    }
}

/// One failure stops no other take, and counts only if nothing was taken.
async fn gather(takes: Vec<impl Future<Output = Result<Option<Key>>>>) -> Result<Vec<Key>> {
    let outcomes: Vec<_> = stream::iter(takes).buffer_unordered(FAN_OUT).collect().await;
    let mut taken: Vec<_> = outcomes.iter().flatten().flatten().cloned().collect();
    taken.sort();
    match outcomes.into_iter().find_map(Result::err) {
        Some(error) if taken.is_empty() => Err(error),
        _ => Ok(taken),
    }
}
