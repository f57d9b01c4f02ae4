//! The registry of leases that are held for other processes, and the routes that act on them.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use tokio::sync::SetOnce;

use super::connections::RequestNumber;
use super::secret::Secret;
use crate::console::{EmptyResponse, Problem};
use crate::runtime::lock;
use crate::{Checkpoint, Error, Labels, Lease};

const PATH: &str = "/v1/holdings";

#[derive(Clone, Default)]
pub(crate) struct HoldingRegistry(Arc<Mutex<HashMap<Secret, Arc<RemoteHolding>>>>);

pub(crate) struct RemoteHolding {
    pub id: Secret,
    lease: Lease,
    /// The request of the last checkpoint that was sent to the store.
    latest: tokio::sync::Mutex<RequestNumber>,
    self_stopped: AtomicBool,
    /// Set when a sidecar client has stopped its work, to the error that it gave, if any.
    pub released: SetOnce<Option<String>>,
}

impl RemoteHolding {
    pub fn path(&self) -> String {
        format!("{PATH}/{}", self.id.as_str())
    }

    /// Whether the holder has itself asked to finish, or to give the lease back.
    pub fn stopped_itself(&self) -> bool {
        self.self_stopped.load(Ordering::SeqCst)
    }
}

/// The holding can be reached until this is dropped.
pub(crate) struct HoldingGuard(HoldingRegistry, Arc<RemoteHolding>);

impl Deref for HoldingGuard {
    type Target = RemoteHolding;
    fn deref(&self) -> &RemoteHolding {
        &self.1
    }
}

impl Drop for HoldingGuard {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1.id);
    }
}

impl HoldingRegistry {
    pub fn register(&self, lease: Lease) -> HoldingGuard {
        let (latest, self_stopped, released) = Default::default();
        let holding =
            Arc::new(RemoteHolding { id: Secret::new(), lease, latest, self_stopped, released });
        lock(&self.0).insert(holding.id.clone(), Arc::clone(&holding));
        HoldingGuard(self.clone(), holding)
    }

    pub fn get(&self, id: &Secret) -> Option<Arc<RemoteHolding>> {
        lock(&self.0).get(id).cloned()
    }

    pub fn routes(&self) -> Router {
        let actions = Router::new()
            .route("/labels", get(labels))
            .route("/checkpoint", post(checkpoint))
            .route("/address", post(address))
            .route("/load", post(load))
            .route("/backlog", post(backlog))
            .route("/metric", post(metric))
            .route("/finish", post(finish))
            .route("/give-back", post(give_back));
        Router::new().nest(&format!("{PATH}/{{holding}}"), actions).with_state(self.clone())
    }
}

/// The holding that a request's path names, if it is still held.
struct ActiveHolding(Arc<RemoteHolding>);

impl FromRequestParts<HoldingRegistry> for ActiveHolding {
    type Rejection = Problem;

    async fn from_request_parts(
        parts: &mut Parts,
        holdings: &HoldingRegistry,
    ) -> Result<Self, Problem> {
        let id = Path::<Secret>::from_request_parts(parts, holdings).await.ok();
        let holding = id.and_then(|Path(id)| holdings.get(&id));
        let ended = || Error::Conflict("this holding has ended; stop working on its lease".into());
        Ok(Self(holding.filter(|it| it.lease.is_held()).ok_or_else(ended)?))
    }
}

async fn labels(ActiveHolding(holding): ActiveHolding) -> Json<Labels> {
    Json(holding.lease.current_labels())
}

/// A delayed request, whose sender was killed or timed out, must not overwrite a later checkpoint.
async fn checkpoint(
    ActiveHolding(holding): ActiveHolding,
    number: Extension<RequestNumber>,
    value: String,
) -> EmptyResponse {
    let value = Checkpoint::new(value)?;
    let mut latest = holding.latest.lock().await;
    if *number < *latest {
        let detail = "a later checkpoint has overtaken this one; send one at a time for each lease";
        return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, detail.into()));
    }
    *latest = *number;
    holding.lease.checkpoint(value).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn address(ActiveHolding(holding): ActiveHolding, body: String) -> EmptyResponse {
    holding.lease.set_address(body.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn load(ActiveHolding(holding): ActiveHolding, body: String) -> EmptyResponse {
    let amount = body.trim().parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    let fault = "the load is an amount of work done; give a number of 0 or more, such as 250";
    holding.lease.record_load(amount.ok_or_else(|| Error::Invalid(fault.into()))?);
    Ok(StatusCode::NO_CONTENT)
}

async fn backlog(ActiveHolding(holding): ActiveHolding, body: String) -> EmptyResponse {
    let fault = "the backlog is an amount of work that waits; give a whole number of 0 or more";
    holding.lease.report_backlog(body.trim().parse().map_err(|_| Error::Invalid(fault.into()))?);
    Ok(StatusCode::NO_CONTENT)
}

async fn metric(ActiveHolding(holding): ActiveHolding, body: String) -> EmptyResponse {
    let pair = body.rsplit_once('=').and_then(|(name, it)| Some((name, it.trim().parse().ok()?)));
    let fault = "a metric is a name and a number; write it as memory=512";
    let (name, value) = pair.ok_or_else(|| Error::Invalid(fault.into()))?;
    holding.lease.set_metric(name.trim(), value)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn finish(ActiveHolding(holding): ActiveHolding) -> EmptyResponse {
    holding.self_stopped.store(true, Ordering::SeqCst);
    let outcome = holding.lease.finish().await;
    holding.self_stopped.store(outcome.is_ok(), Ordering::SeqCst);
    outcome?;
    Ok(StatusCode::NO_CONTENT)
}

async fn give_back(ActiveHolding(holding): ActiveHolding) -> EmptyResponse {
    holding.self_stopped.store(true, Ordering::SeqCst);
    holding.lease.give_back();
    Ok(StatusCode::NO_CONTENT)
}
