//! What one worker knows of its own leases and handlers.

use std::collections::{BTreeMap, BTreeSet};

use crate::fleet::rows::{Assignment, Holding, PolicyHealth, Report};
use crate::handle::{Lease, backoff};
use crate::member::Timing;
use crate::names::Key;
use crate::runtime::{Instant, lock};
use crate::store::Digest;

const MAX_ERROR_CHARS: usize = 300;
/// For how many lease durations work may wait without progress.
const STALL_AFTER: u32 = 3;

pub(crate) struct Ledger {
    timing: Timing,
    /// From a take until its release, so that a slow release is not taken for a stranded lease.
    held: BTreeMap<Key, (Lease, Instant)>,
    /// Keys whose handler has not ended. They are not taken again until it has.
    running: BTreeSet<Key>,
    setbacks: BTreeMap<Key, Setback>,
    given_back_until: BTreeMap<Key, Instant>,
    pub closed: bool,
    pub cpu: Option<f64>,
    pub metrics: BTreeMap<String, f64>,
    pub missing_assignment: Option<Digest>,
    pub policy: PolicyHealth,
}

struct Setback {
    error: String,
    in_a_row: u32,
    retry_at: Instant,
}

impl Ledger {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            held: BTreeMap::new(),
            running: BTreeSet::new(),
            setbacks: BTreeMap::new(),
            given_back_until: BTreeMap::new(),
            closed: false,
            cpu: None,
            metrics: BTreeMap::new(),
            missing_assignment: None,
            policy: PolicyHealth::default(),
        }
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.held.values().map(|(lease, _)| lease).filter(|lease| lease.is_held())
    }

    pub fn lease(&self, key: &str) -> Option<&Lease> {
        self.held.get(key).map(|(lease, _)| lease).filter(|lease| lease.is_held())
    }

    pub(super) fn may_take(&self, key: &Key, now: Instant) -> bool {
        !self.running.contains(key)
            && self.setbacks.get(key).is_none_or(|setback| now >= setback.retry_at)
            && self.given_back_until.get(key).is_none_or(|&until| now >= until)
    }

    pub(super) fn handler_started(&mut self, lease: &Lease, now: Instant) {
        self.held.insert(lease.key().clone(), (lease.clone(), now));
        self.running.insert(lease.key().clone());
    }

    pub(super) fn handler_ended(&mut self, key: &Key) {
        self.running.remove(key);
    }

    pub(super) fn handler_failed(&mut self, key: &Key, error: &str, now: Instant) {
        let in_a_row = self.setbacks.get(key).map_or(0, |setback| setback.in_a_row);
        let wait = backoff(self.timing, in_a_row);
        let error = error.chars().take(MAX_ERROR_CHARS).collect();
        let setback = Setback { error, in_a_row: in_a_row.saturating_add(1), retry_at: now + wait };
        self.setbacks.insert(key.clone(), setback);
    }

    pub(super) fn given_back(&mut self, key: &Key, now: Instant) {
        self.given_back_until.insert(key.clone(), now + self.timing.lease);
    }

    pub(super) fn released(&mut self, key: &Key) {
        self.held.remove(key);
    }

    pub(super) fn forget_failures_outside(&mut self, assignment: &Assignment) {
        self.setbacks.retain(|key, _| assignment.contains(key));
    }

    pub(super) fn end_life(&mut self) {
        self.held.clear();
        (self.missing_assignment, self.policy) = Default::default();
    }

    pub(super) fn report(&mut self, now: Instant) -> Report {
        // A handler that has run for a lease duration has recovered.
        let recovered = |key: &Key| {
            let held = self.held.get(key);
            held.is_some_and(|(lease, since)| {
                lease.is_held() && now.since(*since) >= self.timing.lease
            })
        };
        self.setbacks.retain(|key, _| !recovered(key));
        self.given_back_until.retain(|_, until| now < *until);

        let held = self.held.iter().map(|(key, (lease, _))| {
            (key.clone(), Holding(lease.token(), lock(lease.load_meter()).rate(now)))
        });
        let failing = self.setbacks.iter().map(|(key, it)| (key.clone(), it.error.clone()));
        let stuck = self.running.iter().filter(|&key| !self.held.contains_key(key));
        let stalled =
            self.leases().filter(|it| it.is_stalled(now, self.timing.lease * STALL_AFTER));
        let cpu = self.cpu.map(|cpu| ("cpu".to_owned(), cpu));
        Report {
            metrics: cpu.into_iter().chain(self.metrics.clone()).collect(),
            held: held.collect(),
            failing: failing.collect(),
            declined: stuck.chain(self.given_back_until.keys()).cloned().collect(),
            stalled: stalled.map(|lease| lease.key().clone()).collect(),
            closed: self.closed,
            missing_assignment: self.missing_assignment,
            policy: self.policy.clone(),
            ..Report::default()
        }
    }
}
