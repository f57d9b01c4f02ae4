//! Draining a worker, and waiting until it is empty.

use std::future::ready;
use std::time::Duration;

use super::{Admin, Drain, FleetSnapshot, ListedLease, WorkerState, format_labels};
use crate::fleet::rows::{Requirements, Settings};
use crate::history::{EventItem, EventKind};
use crate::names::WorkerName;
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
    let pinned = left.iter().find(|lease| lease.pin().is_some_and(|pin| **pin == *worker));
    let why = if fleet.drain_of(worker).is_none() {
        "it is not being drained".into()
    } else if let Some(lease) = pinned {
        format!("{:?} is pinned there", lease.key)
    } else if let Some((lease, needs)) = needed_nowhere_else(fleet, left) {
        format!("{:?} requires {needs}, and no worker in service has that", lease.key)
    } else if left.iter().any(|lease| lease.destination().is_some_and(|to| **to != *worker)) {
        "its handlers are still stopping".into()
    } else if fleet.status.leader.is_none() {
        "there is no leader".into()
    } else {
        "no other worker has been found for them".to_owned()
    };
    Error::Conflict(format!("{worker} still has {} of its leases: {why}", left.len()))
}

/// A lease whose required labels no worker has that takes leases, with those labels.
fn needed_nowhere_else<'a>(
    fleet: &FleetSnapshot,
    leases: &[&'a ListedLease],
) -> Option<(&'a ListedLease, String)> {
    let requirements = Requirements::new(&fleet.status.requirements).ok()?;
    leases.iter().find_map(|&lease| {
        let needs = format_labels(&requirements.among(lease.labels()))?;
        let mut open = fleet.workers.iter().filter(|worker| worker.state == WorkerState::Live);
        (!open.any(|it| requirements.are_met(lease.labels(), &it.labels))).then_some((lease, needs))
    })
}
