//! The protocol's side of a [`Lease`].

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use super::{Holding, Lease, LoadMeter, Mailbox, ScheduledRuns, UpdateRequest};
use crate::lease::{Address, ScheduleProgress};
use crate::member::{Deadline, Timing};
use crate::names::{Checkpoint, Key, Labels, Token};
use crate::runtime::{Instant, Watched, lock};
use crate::{LossReason, metrics};

/// What is fixed about a holding.
pub(crate) struct LeaseSpec {
    pub key: Key,
    pub token: Token,
    pub labels: Labels,
    pub deadline: Deadline,
    pub timing: Timing,
    pub handoff_timeout: Duration,
}

/// What a handler can store.
pub(crate) enum LeaseUpdate {
    Checkpoint(Checkpoint),
    Finish,
    Address(Address),
    Schedule(Box<ScheduleProgress>),
}

/// Dropping it revokes the lease.
pub(crate) struct Grant(Lease);

impl Grant {
    pub fn new(spec: LeaseSpec, checkpoint: Option<Checkpoint>, load: LoadMeter) -> Self {
        metrics::holding_began();
        let holding = Holding {
            spec,
            state: Watched::default(),
            checkpoint: Mutex::new(checkpoint),
            load: Mutex::new(load),
            metrics: Mutex::default(),
            progress: Mutex::default(),
            work_waits: Notify::new(),
            succeeded: Watched::default(),
            requests: Mailbox::new(),
            client_term: Mutex::default(),
            edits: Watched::default(),
            runs: ScheduledRuns::default(),
        };
        Self(Lease(Arc::new(holding)))
    }

    pub fn lease(&self) -> &Lease {
        &self.0
    }

    /// It is safe to cancel.
    pub fn next_request(&self) -> impl Future<Output = UpdateRequest> {
        self.0.0.requests.receive()
    }

    /// Call this once the store has acknowledged the update, or has shown it.
    pub fn stored(&self, update: LeaseUpdate) {
        match update {
            LeaseUpdate::Checkpoint(checkpoint) => {
                let earlier = lock(&self.0.0.checkpoint).replace(checkpoint.clone());
                if earlier != Some(checkpoint) {
                    self.0.record_success();
                }
            }
            LeaseUpdate::Finish => {
                self.0.record_success();
                self.request_stop();
            }
            LeaseUpdate::Address(_) | LeaseUpdate::Schedule(_) => {}
        }
    }

    /// When the holder last stored a new checkpoint, finished, or completed a scheduled run.
    pub fn last_success(&self) -> Option<Instant> {
        lock(&self.0.0.progress).last_success
    }

    pub fn request_stop(&self) {
        self.0.request_stop();
    }

    pub fn revoke(&self, reason: LossReason) {
        self.0.end(reason);
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.revoke(LossReason::Lapsed);
    }
}
