//! Draining a worker, and waiting until it is empty.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use super::health::MAX_EXAMPLES;
use super::wording::counted;
use super::{
    Admin, Concern, Drain, FleetSnapshot, Health, ListedLease, WorkerInfo, WorkerState,
    format_labels,
};
use crate::fleet::rows::{Requirements, Settings};
use crate::history::{EventItem, EventKind};
use crate::names::{Labels, WorkerName};
use crate::{Error, Result};

const MAX_DRAINS: usize = 1_000;

impl Admin {
    /// Moves every lease off the workers of this name, now and after they restart. A lease stays
    /// if it is pinned there, or if no other worker has room and its required labels.
    pub async fn drain(&self, worker: &str) -> Result<()> {
        let worker = WorkerName::new(worker)?;
        let held = self.fleet_snapshot().await?.workers_named(&worker).map(|it| it.leases).sum();
        let drain = |mut settings: Settings| {
            settings.drains.entry(worker.clone()).or_insert(held);
            if settings.drains.len() > MAX_DRAINS {
                let full = format!("{MAX_DRAINS} names are drained; undrain some first");
                return ready(Err(Error::Conflict(full)));
            }
            ready(Ok(settings))
        };
        self.edit_settings(EventKind::Drained, |_| EventItem::of(&worker), drain).await
    }

    /// Waits until the workers of this name hold nothing. If they still do at the timeout, the
    /// error says why. An unknown name is refused, so that a typo cannot look like success.
    pub async fn await_drained(&self, worker: &str, timeout: Duration) -> Result<()> {
        self.workers_named(worker).await?;
        self.await_empty(worker, timeout).await
    }

    async fn await_empty(&self, worker: &str, timeout: Duration) -> Result<()> {
        let env = &self.client().env;
        let (give_up, mut previous) = (env.now() + timeout, 0);
        loop {
            let fleet = self.fleet_snapshot().await?;
            let left: Vec<_> = fleet.leases.iter().filter(|it| is_on_worker(it, worker)).collect();
            if let Some(progress) = &self.progress {
                progress(usize::saturating_sub(previous, left.len()));
            }
            previous = left.len();
            if left.is_empty() {
                return Ok(());
            } else if env.now() >= give_up {
                return Err(not_drained(&fleet, worker, &left));
            }
            env.sleep_until(give_up.min(env.now() + self.refresh_interval())).await;
        }
    }

    /// Returns how far the drain has come.
    pub(crate) async fn drain_and_wait(
        &self,
        worker: &str,
        wait: Option<Duration>,
    ) -> Result<Drain> {
        if wait.is_some() {
            self.workers_named(worker).await?;
        }
        self.drain(worker).await?;
        self.drain_progress(worker, wait).await
    }

    pub(crate) async fn drain_progress(
        &self,
        worker: &str,
        wait: Option<Duration>,
    ) -> Result<Drain> {
        if let Some(timeout) = wait {
            self.await_empty(worker, timeout).await?;
        }
        let drain = self.fleet_snapshot().await?.drain_of(worker).cloned();
        drain.ok_or_else(|| Error::Conflict(format!("someone has undrained {worker} meanwhile")))
    }

    /// Lets the workers of this name have leases again.
    pub async fn undrain(&self, worker: &str) -> Result<()> {
        let worker = &WorkerName::new(worker)?;
        let undrain = |mut settings: Settings| {
            settings.drains.remove(worker);
            ready(Ok(settings))
        };
        self.edit_settings(EventKind::Undrained, |_| EventItem::of(worker), undrain).await
    }
}

fn is_on_worker(lease: &ListedLease, worker: &str) -> bool {
    [lease.owner(), lease.destination()].into_iter().flatten().any(|name| **name == *worker)
}

fn not_drained(fleet: &FleetSnapshot, worker: &str, left: &[&ListedLease]) -> Error {
    let why = if fleet.drain_of(worker).is_none() {
        "it is not being drained".into()
    } else if let Some(obstacle) = fleet.drain_obstacle(worker, left) {
        obstacle
    } else if left.iter().any(|lease| is_leaving(lease, worker)) {
        "its handlers are still stopping".into()
    } else if fleet.status.leader.is_none() {
        "there is no leader".into()
    } else {
        "no other worker has been found for them".to_owned()
    };
    Error::Conflict(format!("{worker} still has {} of its leases: {why}", left.len()))
}

fn is_leaving(lease: &ListedLease, worker: &str) -> bool {
    lease.destination().is_some_and(|to| **to != *worker)
}

impl FleetSnapshot {
    /// Gives each drain that cannot finish its obstacle, and makes that a concern.
    pub(super) fn note_blocked_drains(&mut self) {
        let unfinished = self.status.drains.iter().filter(|drain| drain.leases_left > 0);
        let mut held = BTreeMap::from_iter(unfinished.map(|it| (it.worker.clone(), Vec::new())));
        if held.is_empty() {
            return;
        }
        for lease in self.leases.iter() {
            if let Some(leases) = lease.owner().and_then(|owner| held.get_mut(owner)) {
                leases.push(lease);
            }
        }
        let obstacle = |it: &Drain| self.drain_obstacle(&it.worker, held.get(&it.worker)?);
        let obstacles = Vec::from_iter(self.status.drains.iter().map(obstacle));
        for (drain, obstacle) in self.status.drains.iter_mut().zip(obstacles) {
            drain.obstacle = obstacle;
        }
        let blocked = self.status.drains.iter().filter(|drain| drain.obstacle.is_some());
        let blocked = Vec::from_iter(blocked);
        self.status.concerns.extend(blocked.first().map(|first| Concern {
            cause: first.obstacle.clone(),
            workers: blocked.iter().take(MAX_EXAMPLES).map(|it| it.worker.clone()).collect(),
            ..Concern::new(
                Health::Warning,
                counted(blocked.len(), "drain", "drains") + " cannot finish",
            )
        }));
    }

    /// What keeps some of these leases on their worker, however long its drain lasts.
    pub(super) fn drain_obstacle(&self, worker: &str, left: &[&ListedLease]) -> Option<String> {
        let mut staying = left.iter().filter(|lease| !is_leaving(lease, worker)).peekable();
        staying.peek()?;
        let is_pinned = |lease: &&&ListedLease| lease.pin().is_some_and(|pin| **pin == *worker);
        if let Some(lease) = staying.clone().find(is_pinned) {
            return Some(format!("{:?} is pinned there", lease.key));
        }
        let others = || self.workers_in_service().filter(|it| *it.name != *worker);
        let requirements = self.requirements();
        let unmet = staying.find_map(|lease| {
            Some((&lease.key, unmet_needs(&requirements, lease.labels(), others())?))
        });
        if let Some((key, needs)) = unmet {
            Some(format!("{key:?} requires {needs}, and no worker in service has that"))
        } else if others().next().is_none() {
            Some("no other worker is in service".into())
        } else if others().all(|it| it.max_leases.is_some_and(|cap| it.leases >= cap as usize)) {
            Some("every other worker is at its cap".into())
        } else {
            None
        }
    }

    pub(super) fn workers_in_service(&self) -> impl Iterator<Item = &WorkerInfo> {
        self.workers.iter().filter(|worker| worker.state == WorkerState::Live)
    }

    pub(super) fn requirements(&self) -> Requirements {
        Requirements::new(&self.status.requirements).unwrap_or_default()
    }
}

/// The required labels among `labels`, if none of these workers has them all.
pub(super) fn unmet_needs<'a>(
    requirements: &Requirements,
    labels: &Labels,
    mut workers: impl Iterator<Item = &'a WorkerInfo>,
) -> Option<String> {
    let needs = format_labels(&requirements.among(labels))?;
    (!workers.any(|worker| requirements.are_met(labels, &worker.labels))).then_some(needs)
}
