//! Keys that the leader takes from outside, such as the shards of a stream.
//!
//! A pass runs beside the rounds, so a source that is slow or out of reach delays no failover.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use futures_util::FutureExt;

use super::Candidate;
use crate::fleet::editor::{Decide, edit_leases};
use crate::fleet::view::FleetView;
use crate::history::{Event, EventItem, EventKind, PendingPage, Ring};
use crate::lease::LeaseRow;
use crate::member::{Deadline, Timing};
use crate::names::{Checkpoint, Incarnation, Key, Labels};
use crate::runtime::{Executor, Instant, Task, printable_time};
use crate::store::{Client, Kind};
use crate::{Error, Result};

/// Lease durations between passes, while no lease finishes.
const INTERVAL: u32 = 3;

#[async_trait]
pub(crate) trait KeySource: Send + Sync {
    /// Adds and removes leases. Returns whether it succeeded; if not, it is soon called again.
    async fn sync(&self, leases: SourceLeases) -> bool;

    /// For the fleet's status. Every worker is asked, whether or not it leads.
    fn warnings(&self) -> Vec<String>;

    /// This worker no longer leads, so it stops reporting what its last pass found.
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
pub(super) struct KeySourceRunner {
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

impl KeySourceRunner {
    pub fn of(candidate: &Candidate<'_>) -> Option<Self> {
        Some(Self {
            source: candidate.elector.key_source.clone()?,
            client: candidate.client.clone(),
            deadline: candidate.member.deadline.clone(),
            timing: candidate.member.timing,
            pass: None,
            next_pass: candidate.client.env.now(),
            failures: 0,
            finished: Default::default(),
        })
    }

    /// Starts a pass if one is due, or if a lease has finished and may need children.
    pub fn tick(&mut self, view: &FleetView) {
        let now = self.client.env.now();
        if let Some(pass) = &mut self.pass {
            let Some(succeeded) = pass.now_or_never() else { return };
            self.failures =
                if succeeded == Some(true) { 0 } else { self.failures.saturating_add(1) };
            let backoff =
                (self.failures > 0).then(|| self.timing.beat() * (1 << (self.failures - 1).min(5)));
            (self.pass, self.next_pass) =
                (None, now + backoff.unwrap_or(self.timing.lease * INTERVAL));
        }
        if self.one_has_finished(view) || now >= self.next_pass {
            let known =
                view.leases.listed().map(|it| (it.key.clone(), LeaseStage::of(it.row.ok())));
            let leases = SourceLeases {
                known: known.collect(),
                paused_since: paused_since(view),
                rows: BTreeMap::new(),
                client: self.client.clone(),
            };
            let (source, deadline) = (Arc::clone(&self.source), self.deadline.clone());
            // A process that was paused must not act on what it read before.
            let pass = async move { deadline.guard(source.sync(leases)).await == Some(true) };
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

fn paused_since(view: &FleetView) -> BTreeMap<Key, SystemTime> {
    let paused = view.leases.rows().filter(|(_, row)| row.paused && row.blocks_children());
    let since = |row: &LeaseRow| row.handed_over_at_ms.or(row.taken_at_ms).map(printable_time);
    paused.filter_map(|(key, row)| Some((key.clone(), since(row)?))).collect()
}

impl Drop for KeySourceRunner {
    fn drop(&mut self) {
        self.source.resign();
    }
}

/// The fleet's leases, during one pass. Each write is conditional on what [`read`](Self::read) found.
pub(crate) struct SourceLeases {
    pub known: BTreeMap<Key, LeaseStage>,
    /// When each paused lease last had a holder.
    pub paused_since: BTreeMap<Key, SystemTime>,
    /// With tombstones.
    rows: BTreeMap<Key, LeaseRow>,
    client: Client,
}

pub(crate) struct SourceKey {
    pub key: Key,
    pub parents: Vec<Key>,
    pub labels: Labels,
    pub checkpoint: Checkpoint,
}

impl SourceLeases {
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
    pub async fn add(&self, new_keys: Vec<SourceKey>, reason: &str) -> Result<()> {
        let new_keys = BTreeMap::from_iter(new_keys.iter().map(|it| (&it.key, it)));
        let add = |key: &Key, row: Option<&LeaseRow>| {
            if row.is_some_and(|row| !row.deleted) {
                return Ok(None);
            }
            self.check_unedited(key, row)?;
            let SourceKey { parents, labels, checkpoint, .. } = new_keys[key];
            let incarnation = Incarnation(self.client.env.random());
            let mut write =
                LeaseRow::new(incarnation, parents.clone(), labels.clone()).addition(row);
            write.change = write.change.set("checkpoint", checkpoint);
            Ok(Some((write, EventItem::of(key).now(Some(checkpoint)))))
        };
        self.edit(EventKind::Added, reason, new_keys.keys().copied().collect(), add).await
    }

    pub async fn remove(&self, keys: &[Key], reason: &str) -> Result<()> {
        let remove = |key: &Key, row: Option<&LeaseRow>| {
            let Some(row) = row.filter(|row| !row.deleted) else { return Ok(None) };
            self.check_unedited(key, Some(row))?;
            Ok(Some((row.removal(), EventItem::of(key).was(row.checkpoint.as_ref()))))
        };
        self.edit(EventKind::Removed, reason, keys.iter().collect(), remove).await
    }

    /// What the source decided no longer holds for a row that was edited since it was read.
    fn check_unedited(&self, key: &Key, row: Option<&LeaseRow>) -> Result<()> {
        let edits = |row: &LeaseRow| (row.incarnation, row.edits);
        if row.map(edits) != self.rows.get(key).map(edits) {
            return Err(Error::Conflict(format!("the lease {key:?} was changed meanwhile")));
        }
        Ok(())
    }

    async fn edit(
        &self,
        kind: EventKind,
        reason: &str,
        keys: Vec<&Key>,
        decide: impl Decide,
    ) -> Result<()> {
        let rows = keys.into_iter().map(|key| (key, self.rows.get(key).cloned())).collect();
        let mut items = Vec::new();
        let outcome = edit_leases(&self.client, rows, &decide, &mut items).await;
        if let Some(first) = items.first().map(|item| item.subject.as_str()) {
            tracing::info!(count = items.len(), first, reason, "{kind} leases");
            let event = Event::new(self.client.env.wall_ms(), kind, items);
            let event = Event { reason: Some(reason.into()), ..event };
            if let Err(error) =
                PendingPage::of_events(Ring::Fleet, vec![event]).write(&self.client).await
            {
                tracing::warn!(%error, "the change is made, but is missing from the history");
            }
        }
        outcome
    }
}
