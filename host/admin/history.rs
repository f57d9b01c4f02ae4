//! Recording what operators do, and reading what has happened.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde::Serialize;

use super::queries::decode_cursor;
use super::{Admin, FleetSnapshot, LeaseInfo, Listing};
use crate::history::{Event, EventItem, EventKind, EventLog, PendingPage, Subject};
use crate::names::Key;
use crate::{Error, Result};

const EVENTS_EXPLAINED: usize = 20;

/// Why a lease is in its current state.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Explanation {
    /// Its state and the reason for it, in a sentence.
    pub summary: String,
    /// The lease.
    pub lease: LeaseInfo,
    /// The leases that have it as a parent.
    pub children: Vec<Key>,
    /// The last twenty things that happened to it, newest first.
    pub events: Vec<Event>,
}

/// Which events to list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Topic {
    /// All of them.
    #[default]
    Everything,
    /// What operators did.
    Operators,
    /// What happened to the lease of this key.
    Lease(String),
    /// What happened to the workers of this name, and the moves to and from them.
    Worker(String),
}

/// Counts the things that were changed through one handle.
#[derive(Clone, Default)]
pub(crate) struct Tally(Arc<AtomicUsize>);

impl Tally {
    pub fn count(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

impl Topic {
    pub(crate) fn choose(
        key: Option<String>,
        worker: Option<String>,
        operators: bool,
    ) -> Result<Self> {
        match (key, worker, operators) {
            (None, None, false) => Ok(Self::Everything),
            (None, None, true) => Ok(Self::Operators),
            (Some(key), None, false) => Ok(Self::Lease(key)),
            (None, Some(name), false) => Ok(Self::Worker(name)),
            _ => Err(Error::Invalid("choose one of a lease, a worker and the operators".into())),
        }
    }

    fn filter_event(&self, event: &Event) -> Option<Event> {
        match self {
            Self::Everything => Some(event.clone()),
            Self::Operators => event.kind.is_operator_action().then(|| event.clone()),
            Self::Lease(key) => event.filtered_by(Subject::Lease, key),
            Self::Worker(name) => event.filtered_by(Subject::Worker, name),
        }
    }
}

impl Explanation {
    pub(crate) fn new(lease: LeaseInfo, fleet: &FleetSnapshot, event_log: &EventLog) -> Self {
        let topic = Topic::Lease(lease.key.to_string());
        let events = event_log.events.iter().filter_map(|(_, event)| topic.filter_event(event));
        let children = fleet.leases.iter().filter(|it| it.parents().contains(&lease.key));
        Self {
            summary: lease.summary(),
            children: children.map(|child| child.key.clone()).collect(),
            events: events.take(EVENTS_EXPLAINED).collect(),
            lease,
        }
    }
}

impl Admin {
    /// Why a lease runs where it does, or why it does not run.
    pub async fn explain(&self, key: &str) -> Result<Explanation> {
        let lease = self.lease(key).await?;
        Ok(Explanation::new(lease, &*self.fleet_snapshot().await?, &*self.event_log().await?))
    }

    /// Up to `limit` events (at most 1,000), newest first: moves, joins, deaths and what operators
    /// did. `cursor` is the `next` of the page before.
    pub async fn history(
        &self,
        topic: &Topic,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Listing<Event>> {
        self.event_log().await?.page(topic, limit, cursor)
    }

    pub(crate) async fn event_log(&self) -> Result<Arc<EventLog>> {
        let read = async { Ok(self.shared.history.lock().await.read(self.client()).await?) };
        self.shared.event_log.get(read).await
    }

    pub(crate) fn with_tally(&self) -> (Self, Tally) {
        let (mut admin, tally) = (self.clone(), Tally::default());
        admin.tallies.push(tally.clone());
        (admin, tally)
    }

    /// Call this once a change is made. `items` may be the first of `count`.
    pub(super) async fn record(&self, kind: EventKind, count: usize, items: Vec<EventItem>) {
        for Tally(changed) in &self.tallies {
            changed.fetch_add(count, Ordering::Relaxed);
        }
        let event = Event::new(self.client().env.wall_ms(), kind, items);
        let event = Event { by: self.operator.as_deref().map(str::to_owned), count, ..event };
        let first = event.items.first().map(|item| item.subject.as_str());
        tracing::info!(by = event.by, change = %kind, count, first, "an operator changed the fleet");
        for mut page in PendingPage::of_change(event) {
            if let Err(error) = page.write(self.client()).await {
                tracing::warn!(%error, "the change is made, but is missing from the history");
                break;
            }
        }
        self.shared.event_log.invalidate().await;
    }
}

impl EventLog {
    pub(crate) fn page(
        &self,
        topic: &Topic,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Listing<Event>> {
        self.page_of(|event| topic.filter_event(event), limit, cursor)
    }

    /// `select` gives the part of an event that is wanted, if any is.
    pub(crate) fn page_of(
        &self,
        select: impl Fn(&Event) -> Option<Event>,
        limit: usize,
        cursor: Option<&str>,
    ) -> Result<Listing<Event>> {
        let before = decode_cursor(cursor)?;
        let older = self.events.iter().filter(|(key, _)| before.as_ref().is_none_or(|it| key < it));
        let rest = older.filter_map(|(key, event)| Some((key, select(event)?)));
        let Listing { items, next } = Listing::first(limit, rest, |(key, _)| key.to_string())?;
        Ok(Listing { items: items.into_iter().map(|(_, event)| event).collect(), next })
    }
}
