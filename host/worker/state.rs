//! What one worker knows of its own leases and handlers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::fleet::rows::{Assignment, LeaseMetrics, Report, ReportedLease};
use crate::lease::{Address, Failure, Lag, Lease, RunEnd, backoff, shortened_error};
use crate::member::{Member, Timing};
use crate::names::Key;
use crate::runtime::{Instant, OpenFiles, lock};
use crate::store::{Digest, StoreError};

/// For how many lease durations a failed warm-up is reported, and not tried again.
const WARM_UP_FAILURE_LASTS: u32 = 6;

pub(crate) struct LocalState {
    timing: Timing,
    /// Its latest membership, until it has left.
    pub member: Option<Arc<Member>>,
    /// Why it cannot rejoin.
    pub join_error: Option<StoreError>,
    keys: BTreeMap<Key, KeyState>,
    /// The latest error of each lease that is failing, here or on the worker before.
    errors: BTreeMap<Key, String>,
    /// The last failed holding of each that has reported a backlog, which waits on between runs.
    failed_holdings: BTreeMap<Key, Lease>,
    pub(super) warm: BTreeSet<Key>,
    /// Each with its error, and when it is forgotten.
    failed_warm_ups: BTreeMap<Key, (String, Instant)>,
    /// Those that holdings have given for themselves.
    pub(super) addresses: BTreeMap<Key, Address>,
    pub closed: bool,
    /// The count with which a shortage of open files began, while it lasts.
    pub(super) file_shortage: Option<OpenFiles>,
    pub cpu: Option<f64>,
    pub cpu_scope: Option<u32>,
    pub metrics: BTreeMap<String, f64>,
    pub missing_assignment: Option<Digest>,
}

/// Why this worker may not take a key now. A key with no state may be taken.
enum KeyState {
    /// From its take until its release, so that a slow release does not look like a stranded lease.
    Held(Lease),
    /// Released, but its handler runs on until this is cancelled.
    Stuck(CancellationToken),
    GivenBack {
        until: Instant,
    },
    BackingOff {
        until: Instant,
    },
}

impl KeyState {
    fn is_over(&self, now: Instant) -> bool {
        match self {
            Self::Held(_) => false,
            Self::Stuck(handler) => handler.is_cancelled(),
            Self::GivenBack { until } | Self::BackingOff { until } => now >= *until,
        }
    }

    fn lease(&self) -> Option<&Lease> {
        if let Self::Held(lease) = self { Some(lease) } else { None }
    }

    /// Whether the leader should assign the key to another worker.
    fn is_declined(&self) -> bool {
        matches!(self, Self::Stuck(_) | Self::GivenBack { .. })
    }
}

impl LocalState {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            member: None,
            join_error: None,
            keys: BTreeMap::new(),
            errors: BTreeMap::new(),
            failed_holdings: BTreeMap::new(),
            warm: BTreeSet::new(),
            failed_warm_ups: BTreeMap::new(),
            addresses: BTreeMap::new(),
            closed: false,
            file_shortage: None,
            cpu: None,
            cpu_scope: None,
            metrics: BTreeMap::new(),
            missing_assignment: None,
        }
    }

    pub fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.keys.values().filter_map(KeyState::lease).filter(|lease| lease.is_held())
    }

    pub fn lease(&self, key: &str) -> Option<&Lease> {
        self.keys.get(key)?.lease().filter(|lease| lease.is_held())
    }

    pub fn failing(&self) -> impl Iterator<Item = &Key> {
        self.errors.keys()
    }

    pub fn stalled(&self, now: Instant) -> impl Iterator<Item = &Key> {
        self.leases().filter(move |it| it.is_stalled(now, self.timing.lease)).map(Lease::key)
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed || self.file_shortage.is_some()
    }

    pub(super) fn may_take(&self, key: &Key, now: Instant) -> bool {
        self.keys.get(key).is_none_or(|state| state.is_over(now))
    }

    pub(super) fn handler_started(&mut self, lease: &Lease, failure: Option<&Failure>) {
        self.keys.insert(lease.key().clone(), KeyState::Held(lease.clone()));
        if let Some(failed) = self.failed_holdings.get(lease.key()) {
            lease.inherit_time_behind(failed);
        }
        match failure {
            Some(failure) => self.handler_failed(lease.key(), failure),
            None => self.forget_failure(lease.key()),
        }
    }

    pub(super) fn handler_failed(&mut self, key: &Key, failure: &Failure) {
        self.errors.insert(key.clone(), failure.error.clone());
    }

    pub(super) fn released(&mut self, key: &Key, end: RunEnd, ended_at: Instant) {
        self.addresses.remove(key);
        let held = self.keys.get(key).and_then(KeyState::lease);
        let was_scheduled = held.is_some_and(|lease| lease.last_run_start().is_some());
        if let (RunEnd::Failed(_), Some(lease)) = (&end, held)
            && lease.lag(ended_at).is_some()
        {
            self.failed_holdings.insert(key.clone(), lease.clone());
        }
        let state = match end {
            RunEnd::Stopped => return drop(self.keys.remove(key)),
            RunEnd::Stuck(handler) => KeyState::Stuck(handler),
            RunEnd::GivenBack => KeyState::GivenBack { until: ended_at + self.timing.lease },
            // A schedule times its own retries, which a new period or a request can cut short.
            RunEnd::Failed(_) if was_scheduled => {
                KeyState::BackingOff { until: ended_at + backoff(self.timing, 0) }
            }
            RunEnd::Failed(failure) => {
                KeyState::BackingOff { until: ended_at + backoff(self.timing, failure.count - 1) }
            }
        };
        self.keys.insert(key.clone(), state);
    }

    pub(super) fn forget_failure(&mut self, key: &Key) {
        self.errors.remove(key);
        self.failed_holdings.remove(key);
        if let Some(KeyState::BackingOff { .. }) = self.keys.get(key) {
            self.keys.remove(key);
        }
    }

    pub(super) fn forget_failures_outside(&mut self, assignment: &Assignment) {
        let outside = self.failing().filter(|&key| !assignment.contains(key));
        for key in Vec::from_iter(outside.cloned()) {
            self.forget_failure(&key);
        }
    }

    pub(super) fn warm_up_failed(&mut self, key: &Key, error: &str, now: Instant) {
        let until = now + self.timing.lease * WARM_UP_FAILURE_LASTS;
        self.failed_warm_ups.insert(key.clone(), (shortened_error(error), until));
    }

    pub(super) fn has_failed_to_warm(&self, key: &Key) -> bool {
        self.failed_warm_ups.contains_key(key)
    }

    pub(super) fn end_membership(&mut self) {
        self.warm.clear();
        self.addresses.clear();
        self.keys.retain(|_, state| state.lease().is_none());
        self.missing_assignment = None;
    }

    pub(super) fn report(&mut self, now: Instant) -> Report {
        self.keys.retain(|_, state| !state.is_over(now));
        self.failed_warm_ups.retain(|_, (_, until)| now < *until);
        let failed_warm_ups = self.failed_warm_ups.iter();
        let held = self.keys.values().filter_map(KeyState::lease).map(|lease| {
            (lease.key().clone(), ReportedLease(lease.token(), lock(lease.load_meter()).rate(now)))
        });
        let declined = self.keys.iter().filter(|(_, state)| state.is_declined());
        let cpu = self.cpu.map(|cpu| ("cpu".to_owned(), cpu));
        let mut lease_metrics = LeaseMetrics::default();
        // A running holding's values replace those of the one before.
        for lease in self.failed_holdings.values().chain(self.leases()) {
            let lag = lease.lag(now).into_iter().flat_map(Lag::to_metrics);
            for (name, value) in lease.metrics().into_iter().chain(lag) {
                lease_metrics.insert(name, lease.key(), value);
            }
        }
        Report {
            cpu_scope: self.cpu_scope.filter(|_| !self.metrics.contains_key("cpu")),
            lease_metrics: Arc::new(lease_metrics),
            metrics: cpu.into_iter().chain(self.metrics.clone()).collect(),
            held: held.collect(),
            failing: self.errors.clone(),
            declined: declined.map(|(key, _)| key.clone()).collect(),
            stalled: self.stalled(now).cloned().collect(),
            warm: self.warm.clone(),
            failed_warm_ups: failed_warm_ups.map(|(key, it)| (key.clone(), it.0.clone())).collect(),
            addresses: self.addresses.clone(),
            closed: self.is_closed(),
            has_schedules: self.leases().any(Lease::is_scheduled),
            missing_assignment: self.missing_assignment,
            ..Report::default()
        }
    }
}
