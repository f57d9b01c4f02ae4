//! The protocol's side of a [`Lease`].

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::{Edits, Holding, HoldingState, Lease, LoadMeter, ScheduledRuns};
use crate::lease::{Address, ScheduleProgress};
use crate::member::Deadline;
use crate::names::{Checkpoint, Key, Labels, Token};
use crate::runtime::{Instant, lock};
use crate::{LossReason, Result, metrics};

/// What is fixed about a holding.
pub(crate) struct LeaseSpec {
    pub key: Key,
    pub token: Token,
    pub labels: Labels,
    pub deadline: Deadline,
    pub handoff_timeout: Duration,
}

/// What a handler can store.
pub(crate) enum LeaseUpdate {
    Checkpoint(Checkpoint),
    Finish,
    Address(Address),
    Schedule(Box<ScheduleProgress>),
}

pub(crate) struct UpdateRequest<U = LeaseUpdate> {
    /// `None` asks only for the row to be read again.
    pub update: Option<U>,
    pub reply: oneshot::Sender<Result<()>>,
}

/// Dropping it revokes the lease.
pub(crate) struct Grant(Lease);

impl Grant {
    pub fn new(
        spec: LeaseSpec,
        checkpoint: Option<Checkpoint>,
        load: LoadMeter,
    ) -> (Self, mpsc::Receiver<UpdateRequest>) {
        metrics::holding_began();
        let (requests, inbox) = mpsc::channel(1);
        let holding = Holding {
            spec,
            state: watch::Sender::new(HoldingState::Running),
            checkpoint: Mutex::new(checkpoint),
            load: Mutex::new(load),
            metrics: Mutex::default(),
            progress: Mutex::default(),
            work_waits: Notify::new(),
            succeeded: CancellationToken::new(),
            requests,
            client_term: Mutex::default(),
            edits: Edits::default(),
            runs: ScheduledRuns::default(),
        };
        (Self(Lease(Arc::new(holding))), inbox)
    }

    pub fn lease(&self) -> &Lease {
        &self.0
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
