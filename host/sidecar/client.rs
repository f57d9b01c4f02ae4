//! One attached client. It is a worker of its own, which leaves the fleet when the client goes.

use std::sync::{Arc, Mutex};

use axum::BoxError;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::session::{PollCursor, PollResponse, Session, SessionTiming};
use crate::loopback::{HoldingRegistry, Secret};
use crate::runtime::{lock, machine_now};
use crate::{Coordinator, HandlerResult, Lease, Result, WarmUp};

pub(super) struct AttachedClient {
    timeouts: SessionTiming,
    session: Mutex<Session>,
    /// Wakes a poll that waits.
    changed: watch::Sender<()>,
    holdings: HoldingRegistry,
    pub leaving: CancellationToken,
    /// Its grants have all run out.
    expired: CancellationToken,
}

/// A warm-up that the client was asked for. Unless a grant has named it, dropping this cancels it.
pub(super) struct ClientWarmUp(Arc<AttachedClient>, Secret);

impl Drop for ClientWarmUp {
    fn drop(&mut self) {
        self.0.update(|session| session.warm_ups.cancel(&self.1));
    }
}

impl AttachedClient {
    pub fn new(
        timeouts: SessionTiming,
        holdings: HoldingRegistry,
        leaving: CancellationToken,
    ) -> Self {
        let session = Mutex::new(Session::new(timeouts, machine_now()));
        let changed = watch::Sender::new(());
        Self { timeouts, session, changed, holdings, leaving, expired: CancellationToken::new() }
    }

    /// Its session timeout counts from now, however long it had to wait for the store.
    pub fn attached(&self) {
        lock(&self.session).touch(machine_now());
    }

    /// Responds as soon as there is an event, and in any case soon enough to extend the grants.
    pub async fn poll(&self, acknowledged: PollCursor) -> Result<PollResponse> {
        let (received, mut changed) = (machine_now(), self.changed.subscribe());
        let response = lock(&self.session).respond(acknowledged, received, received)?;
        if !response.events.is_empty() {
            return Ok(response);
        }
        let _ = tokio::time::timeout(self.timeouts.wait(), changed.changed()).await;
        lock(&self.session).respond(acknowledged, received, machine_now())
    }

    /// Returns once the worker has left the fleet, because it was asked to or the client is gone.
    pub async fn run(&self, worker: Coordinator) {
        let leave = async {
            self.leaving.cancelled().await;
            worker.shutdown().await;
        };
        let watch = async {
            while !lock(&self.session).expire_if_due(machine_now()) {
                let left = lock(&self.session).expires_at().since(machine_now());
                tokio::time::sleep(left.min(self.timeouts.wait())).await;
            }
            let ignores_grants = lock(&self.session).ignores_grants();
            let fault = if ignores_grants { "did not acknowledge a grant" } else { "fell silent" };
            tracing::warn!(worker = %worker.name(), "a client {fault}, and loses its leases");
            self.leaving.cancel();
            self.expired.cancel();
            std::future::pending().await
        };
        tokio::select! {
            () = leave => {}
            () = watch => {}
        }
    }

    pub async fn prepare(self: Arc<Self>, warm_up: WarmUp) -> Result<ClientWarmUp, BoxError> {
        let asked = ClientWarmUp(Arc::clone(&self), Secret::new());
        let error =
            self.update(|session| session.warm_ups.request(asked.1.clone(), warm_up)).await?;
        error.map_or(Ok(asked), |error| Err(error.into()))
    }

    pub fn finish_warm_up(&self, id: &Secret, error: Option<String>) {
        lock(&self.session).warm_ups.finish(id, error);
    }

    /// The handler. It returns, and so frees the lease, only once the client must have stopped.
    pub async fn hold(
        self: Arc<Self>,
        lease: Lease,
        prepared: Option<ClientWarmUp>,
    ) -> HandlerResult {
        let holding = self.holdings.register(lease.clone());
        let id = &holding.id;
        lease.set_client_term(Some(self.timeouts.term()));
        let warm_up = prepared.as_ref().map(|prepared| prepared.1.clone());
        self.update(|session| session.open(id.clone(), lease.clone(), warm_up, machine_now()));

        let relay_stop = async {
            lease.stop_requested().await;
            // From here on no response grants it for the first time.
            if self.update(|session| session.was_granted(id)) {
                let reason = lease.lost().await;
                self.update(|session| session.lose(id, reason));
                // The client has the stopping margin to release it. Then this future is dropped.
                std::future::pending().await
            }
        };
        let relay_labels = async {
            let mut labels = lease.labels().clone();
            loop {
                labels = lease.labels_changed(&labels).await;
                self.update(|session| session.relabel(id));
            }
        };
        let failure = tokio::select! {
            biased;
            failure = holding.released.wait() => failure.clone(),
            () = self.expired.cancelled() => None,
            () = relay_stop => None,
            never = relay_labels => never,
        };
        lock(&self.session).close(id);
        lease.set_client_term(None);
        if failure.is_none() && !lease.is_stop_requested() {
            let has_run_out = lock(&self.session).may_have_run_out(machine_now());
            if has_run_out && !self.leaving.is_cancelled() {
                lease.request_stop();
            } else {
                lease.give_back();
            }
        }
        failure.map_or(Ok(()), |why| Err(why.into()))
    }

    fn update<T>(&self, change: impl FnOnce(&mut Session) -> T) -> T {
        let outcome = change(&mut lock(&self.session));
        self.changed.send_replace(());
        outcome
    }
}
