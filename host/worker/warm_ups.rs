//! Running `prepare` for the leases that are assigned here while others still hold them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::Membership;
use crate::lease::{Handler, LeaseRow, Prepare, WarmUp};
use crate::member::end_topic;
use crate::metrics::{self, Outcome};
use crate::names::{Incarnation, Key, MemberId};
use crate::runtime::{Executor, Instant, Task};
use crate::store::Hints;

pub(crate) struct WarmUpConfig {
    pub prepare: Prepare,
    pub timeout: Duration,
    pub max_at_once: usize,
}

/// One call of `prepare`, and what it has built. Dropping it cancels the one, and drops the other.
pub(super) struct Preparation {
    number: u64,
    started: Instant,
    basis: Basis,
    /// Declared before the task, so that the task has the last reference. What the user built is
    /// then dropped on the user's runtime.
    handler: Option<Handler>,
    _task: Task<()>,
}

/// It changes when the key is added again, rewound or labelled, which may void what was built.
#[derive(PartialEq)]
struct Basis(Incarnation, u64);

impl Basis {
    fn of(row: &LeaseRow) -> Self {
        Self(row.incarnation, row.edits)
    }
}

impl Preparation {
    pub fn is_ready(&self) -> bool {
        self.handler.is_some()
    }

    /// `None` if `prepare` worked from what the row no longer says.
    pub fn handler_for(&self, row: &LeaseRow) -> Option<&Handler> {
        self.handler.as_ref().filter(|_| self.basis == Basis::of(row))
    }
}

pub(super) enum WarmUpEvent {
    /// It is ready, or has failed. Either way the leader will now decide.
    Ended(Key),
    /// A hint, which may be false.
    GiverEnded(MemberId),
}

type Ending = (Key, u64, Result<Handler, String>);

pub(super) struct WarmUps<'a> {
    membership: &'a Membership,
    preparations: BTreeMap<Key, Preparation>,
    /// How many of those have yet to return.
    running: usize,
    started: u64,
    endings: FuturesUnordered<BoxFuture<'static, Ending>>,
    /// A giver's death changes no assignment here, so only this hint tells of it at once.
    givers: BTreeMap<MemberId, Hints>,
}

impl<'a> WarmUps<'a> {
    pub fn new(membership: &'a Membership) -> Self {
        let (preparations, endings, givers) = Default::default();
        Self { membership, preparations, running: 0, started: 0, endings, givers }
    }

    /// How many more may start now.
    pub fn free_slots(&self) -> usize {
        let config = self.membership.config.warm_ups.as_ref();
        config.map_or(0, |config| config.max_at_once - self.running)
    }

    pub fn is_wanted(&self, key: &Key) -> bool {
        !self.preparations.contains_key(key) && !self.membership.state().has_failed_to_warm(key)
    }

    /// Call this with a row just read, whose holder is another member that may live.
    pub fn start_if_possible(&mut self, key: &Key, row: &LeaseRow) {
        let Some(config) = &self.membership.config.warm_ups else { return };
        if self.preparations.get(key).is_some_and(|it| it.basis != Basis::of(row)) {
            self.remove(key);
        }
        if self.free_slots() == 0 || !self.is_wanted(key) {
            return;
        }
        tracing::debug!(?key, "a warm-up begins");
        let (env, deadline) = (&self.membership.client.env, &self.membership.member.deadline);
        let (sender, outcome) = oneshot::channel();
        let preparing = (config.prepare)(WarmUp::new(key.clone(), row, deadline.clone()));
        let _task = env.spawn(Executor::User, async move {
            let outcome = preparing.await;
            let _ = sender.send(outcome.clone());
            std::future::pending().await
        });
        (self.running, self.started) = (self.running + 1, self.started + 1);
        let (number, started, basis) = (self.started, env.now(), Basis::of(row));
        let preparation = Preparation { number, started, basis, handler: None, _task };
        self.preparations.insert(key.clone(), preparation);

        // The timer is on the protocol's executor, because `prepare` may block the user's.
        let (env, key, timeout) = (env.clone(), key.clone(), config.timeout);
        self.endings.push(Box::pin(async move {
            let outcome = match env.before(started + timeout, outcome).await {
                Some(Ok(outcome)) => outcome,
                Some(Err(_)) => Err("its runtime has shut down".to_owned()),
                None => Err(format!("it timed out after {}", humantime::format_duration(timeout))),
            };
            (key, number, outcome)
        }));
    }

    pub fn remove(&mut self, key: &Key) -> Option<Preparation> {
        let preparation = self.preparations.remove(key)?;
        if !preparation.is_ready() {
            self.running -= 1;
        }
        self.membership.state().warm.remove(key);
        Some(preparation)
    }

    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        for key in Vec::from_iter(self.preparations.keys().filter(|key| !keep(key)).cloned()) {
            tracing::debug!(?key, "a warm-up is cancelled");
            self.remove(&key);
        }
    }

    pub fn watch_givers(&mut self, givers: &BTreeSet<MemberId>) {
        if self.membership.config.warm_ups.is_some() {
            self.givers.retain(|id, _| givers.contains(id));
            for &id in givers {
                let client = &self.membership.client;
                self.givers.entry(id).or_insert_with(|| client.watch(&end_topic(id)));
            }
        }
    }

    /// It is cancel-safe.
    pub async fn next_event(&mut self) -> WarmUpEvent {
        loop {
            let givers = self.givers.iter_mut().map(|(&id, hints)| hints.next().map(move |_| id));
            let mut givers = FuturesUnordered::from_iter(givers);
            let (key, number, outcome) = tokio::select! {
                biased;
                Some(ending) = self.endings.next() => ending,
                Some(giver) = givers.next() => return WarmUpEvent::GiverEnded(giver),
                else => std::future::pending().await,
            };
            drop(givers);
            if self.record(&key, number, outcome) {
                return WarmUpEvent::Ended(key);
            }
        }
    }

    /// Returns false for one that was cancelled.
    fn record(&mut self, key: &Key, number: u64, outcome: Result<Handler, String>) -> bool {
        let Some(preparation) = self.preparations.get_mut(key).filter(|it| it.number == number)
        else {
            return false;
        };
        let now = self.membership.client.env.now();
        metrics::operation("warm-up", Outcome::of(&outcome), now.since(preparation.started));
        match outcome {
            Ok(handler) => {
                (preparation.handler, self.running) = (Some(handler), self.running - 1);
                self.membership.state().warm.insert(key.clone());
            }
            Err(error) => {
                tracing::warn!(?key, error, "a warm-up failed");
                self.remove(key);
                self.membership.state().warm_up_failed(key, &error, now);
            }
        }
        self.membership.report_now.notify_one();
        true
    }
}
