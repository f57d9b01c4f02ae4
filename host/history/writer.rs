//! Writing the leader's events in the background, so that they never delay a round.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::sync::mpsc;

use super::{BalanceSample, Event, EventItem, EventKind, PendingPage, Ring};
use crate::runtime::{Executor, Instant};
use crate::store::{Client, StoreError};

/// While the store is unavailable, this many pages wait, and later ones are dropped.
const BACKLOG: usize = 64;
const ATTEMPTS: u32 = 100;
const EVENTS_PER_PAGE: usize = 200;
const REASONS_PER_ROUND: usize = 20;
/// A smaller change of the balance is not worth a write.
const MIN_RATIO_CHANGE: f64 = 0.02;

/// What it has been given is still written after it is dropped.
pub(crate) struct HistoryWriter {
    client: Client,
    drafts: mpsc::Sender<PendingPage>,
    sample_interval: Duration,
    recorded: Option<(f64, Instant)>,
}

impl HistoryWriter {
    pub fn new(client: Client, lease_duration: Duration) -> Self {
        let (drafts, mut queue) = mpsc::channel::<PendingPage>(BACKLOG);
        let writer = client.clone();
        client.env.spawn_detached(Executor::Protocol, async move {
            while let Some(mut draft) = queue.recv().await {
                for _ in 0..ATTEMPTS {
                    let Err(error) = draft.write(&writer).await else { break };
                    if let StoreError::Unusable(_) = error {
                        tracing::warn!(%error, "cannot write history");
                        break;
                    }
                    writer.env.sleep(lease_duration / 10).await;
                }
            }
        });
        Self { client, drafts, sample_interval: lease_duration * 3, recorded: None }
    }

    pub fn record(&self, events: Vec<Event>) {
        for page in events.chunks(EVENTS_PER_PAGE) {
            let _ = self.drafts.try_send(PendingPage::of_events(Ring::Fleet, page.to_vec()));
        }
    }

    /// One event for each reason, up to a limit, since a policy may give every move its own.
    pub fn moves(&self, moves: impl Iterator<Item = (String, EventItem)>) -> Vec<Event> {
        let events = self.by_reason(EventKind::Moved, moves);
        for event in &events {
            tracing::info!(leases = event.count, reason = event.reason, "assigning leases");
        }
        events
    }

    /// One event for each reason.
    pub fn by_reason(
        &self,
        kind: EventKind,
        items: impl Iterator<Item = (String, EventItem)>,
    ) -> Vec<Event> {
        let mut by_reason = BTreeMap::<String, Vec<_>>::new();
        for (mut reason, item) in items {
            if by_reason.len() >= REASONS_PER_ROUND && !by_reason.contains_key(&reason) {
                reason = "other reasons".into();
            }
            by_reason.entry(reason).or_default().push(item);
        }
        let now_ms = self.client.env.wall_ms();
        let event =
            |(reason, items)| Event { reason: Some(reason), ..Event::new(now_ms, kind, items) };
        by_reason.into_iter().map(event).collect()
    }

    /// Call this each round. It writes seldom, and never for a fleet at rest.
    pub fn sample_balance(&mut self, ratio: f64) {
        let env = &self.client.env;
        let has_changed = |(last, at): (f64, Instant)| {
            (ratio - last).abs() >= MIN_RATIO_CHANGE && env.now().since(at) >= self.sample_interval
        };
        if self.recorded.is_none_or(has_changed) {
            self.recorded = Some((ratio, env.now()));
            let _ = self
                .drafts
                .try_send(PendingPage::of_sample(BalanceSample { at_ms: env.wall_ms(), ratio }));
        }
    }
}
