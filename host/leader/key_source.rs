//! Keys that the leader takes from outside, such as the shards of a stream.
//!
//! A pass runs beside the rounds, so a source that is slow or out of reach delays no failover.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{FutureExt, StreamExt, stream};

use crate::fleet::rows::note_changes;
use crate::fleet::view::FleetView;
use crate::history::{Draft, Event, EventItem, EventKind, Ring};
use crate::lease::{LeaseRow, RowWrite};
use crate::member::{Deadline, Timing};
use crate::names::{Checkpoint, Incarnation, Key, Labels};
use crate::runtime::{Executor, Instant, Task};
use crate::store::{Change, Client, FAN_OUT, Kind, Written};
use crate::worker::Membership;
use crate::{Error, Result};

/// Lease durations between passes, while no lease finishes.
const INTERVAL: u32 = 3;

#[async_trait]
pub(crate) trait KeySource: Send + Sync {
    /// Adds and removes leases. Says whether all is well; if not, it is soon called again.
    async fn tend(&self, leases: Leases) -> bool;

    /// For the fleet's status. Every worker is asked, whether or not it leads.
    fn warnings(&self) -> Vec<String>;

    /// This worker no longer leads, so what its last pass found is no longer its to report.
    fn resign(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LeaseStage {
    /// No work on it is known. A row that cannot be read counts as this.
    Unread,
    Begun,
    Finished,
}

impl LeaseStage {
    fn of(row: Option<&LeaseRow>) -> Self {
        match row {
            Some(row) if row.finished => Self::Finished,
            Some(row) if row.taken_in == Some(row.incarnation) => Self::Begun,
            _ => Self::Unread,
        }
    }
}

/// Makes a source's passes, for as long as one leader leads.
pub(super) struct Tending {
    source: Arc<dyn KeySource>,
    client: Client,
    deadline: Deadline,
    timing: Timing,
    pass: Option<Task<bool>>,
    next_pass: Instant,
    failures: u32,
    /// The leases that were finished at a revision of the view.
    finished: (u64, BTreeSet<Key>),
}

impl Tending {
    pub fn of(life: &Membership) -> Option<Self> {
        Some(Self {
            source: life.config.source.clone()?,
            client: life.client.clone(),
            deadline: life.member.deadline.clone(),
            timing: life.member.timing,
            pass: None,
            next_pass: life.client.env.now(),
            failures: 0,
            finished: Default::default(),
        })
    }

    /// Starts a pass if one is due, or if a lease has finished and may need successors.
    pub fn tick(&mut self, view: &FleetView) {
        let now = self.client.env.now();
        if let Some(pass) = &mut self.pass {
            let Some(well) = pass.now_or_never() else { return };
            self.failures = if well == Some(true) { 0 } else { self.failures.saturating_add(1) };
            let backoff =
                (self.failures > 0).then(|| self.timing.beat() * (1 << (self.failures - 1).min(5)));
            (self.pass, self.next_pass) =
                (None, now + backoff.unwrap_or(self.timing.lease * INTERVAL));
        }
        if self.one_has_finished(view) || now >= self.next_pass {
            let known =
                view.leases.listed().map(|(key, row, _)| (key.clone(), LeaseStage::of(row.ok())));
            let leases = Leases {
                known: known.collect(),
                rows: BTreeMap::new(),
                client: self.client.clone(),
            };
            let (source, deadline) = (Arc::clone(&self.source), self.deadline.clone());
            // A process that was paused must not act on what it read before.
            let pass = async move { deadline.guard(source.tend(leases)).await == Some(true) };
            self.pass = Some(self.client.env.spawn(Executor::Protocol, pass));
        }
    }

    fn one_has_finished(&mut self, view: &FleetView) -> bool {
        if self.finished.0 == view.revision() {
            return false;
        }
        let finished = view.leases.rows().filter(|(_, row)| row.finished);
        let finished = (view.revision(), finished.map(|(key, _)| key.clone()).collect());
        let (_, earlier) = std::mem::replace(&mut self.finished, finished);
        !self.finished.1.is_subset(&earlier)
    }
}

impl Drop for Tending {
    fn drop(&mut self) {
        self.source.resign();
    }
}

/// The fleet's leases, during one pass. Each write is conditional on what [`read`](Self::read) found.
pub(crate) struct Leases {
    pub known: BTreeMap<Key, LeaseStage>,
    /// With tombstones.
    rows: BTreeMap<Key, LeaseRow>,
    client: Client,
}

pub(crate) struct Seed {
    pub key: Key,
    pub parents: Vec<Key>,
    pub labels: Labels,
    pub checkpoint: Checkpoint,
}

impl Leases {
    /// Brings `known` up to date for those of these keys that exist.
    pub async fn read(&mut self, keys: Vec<Key>) -> Result<()> {
        for (key, row) in self.client.get_many(Kind::Leases, keys).await? {
            let (key, row) = (Key::new(key)?, row.decode::<LeaseRow>().ok());
            if row.as_ref().is_none_or(|row| !row.deleted) {
                self.known.insert(key.clone(), LeaseStage::of(row.as_ref()));
            }
            self.rows.extend(row.map(|row| (key, row)));
        }
        Ok(())
    }

    /// Succeeds only if each of them exists.
    pub async fn add(&self, seeds: Vec<Seed>, reason: &str) -> Result<()> {
        let edit = |Seed { key, parents, labels, checkpoint }| {
            let fresh = LeaseRow::new(Incarnation(self.client.env.random()), parents, labels);
            let RowWrite { condition, change } =
                self.rows.get(&key).map_or_else(|| fresh.creation(), |old| old.revival(&fresh));
            let write = RowWrite { condition, change: change.set("checkpoint", &checkpoint) };
            let item = EventItem::of(&key).now(Some(checkpoint));
            (key, write, item)
        };
        self.edit(EventKind::Added, reason, seeds.into_iter().map(edit).collect()).await
    }

    /// One that an operator has changed since it was read is left for the next pass.
    pub async fn remove(&self, keys: &[Key], reason: &str) -> Result<()> {
        let rows = keys.iter().filter_map(|key| self.rows.get_key_value(key));
        let edits = rows.filter(|(_, row)| !row.deleted).map(|(key, row)| {
            let write = row.operator_write(Change::default().set("deleted", true));
            (key.clone(), write, EventItem::of(key).was(row.checkpoint.as_ref()))
        });
        self.edit(EventKind::Removed, reason, edits.collect()).await
    }

    async fn edit(
        &self,
        kind: EventKind,
        reason: &str,
        edits: Vec<(Key, RowWrite, EventItem)>,
    ) -> Result<()> {
        let keys: Vec<_> = edits.iter().map(|(key, ..)| key.clone()).collect();
        let writes = edits.into_iter().map(|(key, write, item)| self.write(kind, key, write, item));
        let mut writes = stream::iter(Vec::from_iter(writes)).buffered(FAN_OUT);
        let (mut items, mut outcome) = (Vec::new(), Ok(()));
        while outcome.is_ok()
            && let Some(written) = writes.next().await
        {
            outcome = written.map(|item| items.extend(item));
        }
        drop(writes);
        note_changes(&self.client, &keys).await;
        if let Some(first) = items.first().map(|item| item.subject.as_str()) {
            tracing::info!(count = items.len(), first, reason, "{kind} leases");
            let event = Event::new(self.client.env.wall_ms(), kind, items);
            let event = Event { reason: Some(reason.into()), ..event };
            if let Err(error) = Draft::of_events(Ring::Fleet, vec![event]).write(&self.client).await
            {
                tracing::warn!(%error, "the change is made, but is missing from the history");
            }
        }
        outcome
    }

    async fn write(
        &self,
        kind: EventKind,
        key: Key,
        write: RowWrite,
        item: EventItem,
    ) -> Result<Option<EventItem>> {
        match write.send_edit(&self.client, &key).await? {
            Written::Applied(_) => Ok(Some(item)),
            Written::Refused(row) => {
                let exists =
                    row.is_some_and(|it| !it.decode().is_ok_and(|it: LeaseRow| it.deleted));
                match kind == EventKind::Added && !exists {
                    true => {
                        Err(Error::Conflict(format!("the lease {key:?} was removed meanwhile")))
                    }
                    false => Ok(None),
                }
            }
        }
    }
}
