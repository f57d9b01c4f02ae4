//! What one worker knows of its own leases and handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::fleet::rows::{Assignment, PolicyHealth, Report, ReportedLease};
use crate::lease::Failure;
use crate::lease::{Lease, backoff};
use crate::member::{Member, Timing};
use crate::names::Key;
use crate::runtime::{Instant, lock};
use crate::store::{Digest, StoreError};

pub(crate) struct WorkerState {
    timing: Timing,
    /// Its latest membership, until it has left.
    pub member: Option<Arc<Member>>,
    /// Why it cannot rejoin.
    pub join_error: Option<StoreError>,
    /// From a take until its release, so that a slow release is not taken for a stranded lease.
    held: BTreeMap<Key, Lease>,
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

/// A lease that is failing, here or on the worker before.
struct Setback {
    error: String,
    retry_at: Option<Instant>,
}

impl WorkerState {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            member: None,
            join_error: None,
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
        self.held.values().filter(|lease| lease.is_held())
    }

    pub fn lease(&self, key: &str) -> Option<&Lease> {
        self.held.get(key).filter(|lease| lease.is_held())
    }

    /// With the latest error of each.
    pub fn failing(&self) -> impl Iterator<Item = (&Key, &str)> {
        self.setbacks.iter().map(|(key, it)| (key, it.error.as_str()))
    }

    pub fn stalled(&self, now: Instant) -> impl Iterator<Item = &Key> {
        self.leases().filter(move |it| it.is_stalled(now, self.timing.lease)).map(Lease::key)
    }

    pub(super) fn may_take(&self, key: &Key, now: Instant) -> bool {
        !self.running.contains(key)
            && self.setbacks.get(key).is_none_or(|setback| Some(now) >= setback.retry_at)
            && self.given_back_until.get(key).is_none_or(|&until| now >= until)
    }

    pub(super) fn handler_started(&mut self, lease: &Lease, failure: Option<&Failure>) {
        let key = lease.key();
        self.held.insert(key.clone(), lease.clone());
        self.running.insert(key.clone());
        match failure.map(|it| it.error.clone()) {
            Some(error) => self.setbacks.insert(key.clone(), Setback { error, retry_at: None }),
            None => self.setbacks.remove(key),
        };
    }

    pub(super) fn handler_ended(&mut self, key: &Key) {
        self.running.remove(key);
    }

    pub(super) fn handler_failed(&mut self, key: &Key, failure: &Failure, now: Instant) {
        let retry_at = Some(now + backoff(self.timing, failure.count - 1));
        self.setbacks.insert(key.clone(), Setback { error: failure.error.clone(), retry_at });
    }

    pub(super) fn forget_failure(&mut self, key: &Key) {
        self.setbacks.remove(key);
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
        self.given_back_until.retain(|_, until| now < *until);

        let held = self.held.iter().map(|(key, lease)| {
            (key.clone(), ReportedLease(lease.token(), lock(lease.load_meter()).rate(now)))
        });
        let failing = self.failing().map(|(key, error)| (key.clone(), error.to_owned()));
        let stuck = self.running.iter().filter(|&key| !self.held.contains_key(key));
        let cpu = self.cpu.map(|cpu| ("cpu".to_owned(), cpu));
        Report {
            metrics: cpu.into_iter().chain(self.metrics.clone()).collect(),
            held: held.collect(),
            failing: failing.collect(),
            declined: stuck.chain(self.given_back_until.keys()).cloned().collect(),
            stalled: self.stalled(now).cloned().collect(),
            closed: self.closed,
            missing_assignment: self.missing_assignment,
            policy: self.policy.clone(),
            ..Report::default()
        }
    }
}
