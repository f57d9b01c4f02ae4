//! The protocol's side of a [`Lease`].

use std::any::Any;
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Lease, LoadMeter, Shared};
use crate::member::Deadline;
use crate::names::{Checkpoint, Key, Labels, Token};
use crate::runtime::{Env, Instant, lock};
use crate::{LossReason, Result, metrics};

/// What is fixed about a holding.
pub(crate) struct LeaseSpec {
    pub key: Key,
    pub token: Token,
    pub labels: Labels,
    pub deadline: Deadline,
}

pub(crate) enum Update {
    Checkpoint(Checkpoint),
    Finish,
}

pub(crate) struct Request {
    pub update: Update,
    pub reply: oneshot::Sender<Result<()>>,
}

/// Dropping it revokes the lease.
pub(crate) struct Grant(Lease);

impl Grant {
    pub fn new(
        spec: LeaseSpec,
        checkpoint: Option<Checkpoint>,
        load: LoadMeter,
    ) -> (Self, mpsc::Receiver<Request>) {
        metrics::holding_began();
        let (requests, inbox) = mpsc::channel(1);
        let shared = Shared {
            spec,
            checkpoint: Mutex::new(checkpoint),
            load: Mutex::new(load),
            progress: Mutex::default(),
            requests,
            succeeded: CancellationToken::new(),
            given_back: CancellationToken::new(),
            stop: CancellationToken::new(),
            revoked: CancellationToken::new(),
            loss: OnceLock::new(),
            lent_for: Mutex::default(),
            attachment: OnceLock::new(),
        };
        (Self(Lease(Arc::new(shared))), inbox)
    }

    pub fn lease(&self) -> &Lease {
        &self.0
    }

    pub fn attach(&self, attachment: Arc<impl Any + Send + Sync>) {
        self.0.0.attachment.get_or_init(|| attachment);
    }

    pub fn was_given_back(&self) -> bool {
        self.0.0.given_back.is_cancelled()
    }

    pub fn stored(&self, update: Update) {
        match update {
            Update::Checkpoint(checkpoint) => {
                let earlier = lock(&self.0.0.checkpoint).replace(checkpoint.clone());
                if earlier != Some(checkpoint) {
                    self.0.record_success();
                }
            }
            Update::Finish => {
                self.0.record_success();
                self.request_stop();
            }
        }
    }

    /// When the holder last stored a new checkpoint, finished, or completed a scheduled run.
    pub fn last_success(&self) -> Option<Instant> {
        lock(&self.0.0.progress).last_success
    }

    /// Completes at the first such success, or at `probation_end`.
    pub async fn recovered(&self, env: &Env, probation_end: Instant) {
        env.before(probation_end, self.0.0.succeeded.cancelled()).await;
    }

    pub fn request_stop(&self) {
        self.0.0.stop.cancel();
    }

    pub fn revoke(&self, reason: LossReason) {
        self.0.lose(reason);
        self.0.0.revoked.cancel();
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.revoke(LossReason::Lapsed);
    }
}
