//! What another process can do with a lease that is held for it, be it a child or a client.

use std::collections::HashMap;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::extract::{FromRequestParts, Path};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;

use super::secret::Secret;
use super::server::{Arrival, Arrived};
use crate::console::Problem;
use crate::runtime::lock;
use crate::{Checkpoint, Error, Lease};

const PATH: &str = "/v1/holdings";

#[derive(Clone, Default)]
pub(crate) struct Holdings(Arc<Mutex<HashMap<Secret, Arc<Holding>>>>);

pub(crate) struct Holding {
    pub id: Secret,
    lease: Lease,
    /// Of the last checkpoint that was passed on to the store.
    latest: tokio::sync::Mutex<Arrival>,
    resigned: AtomicBool,
}

impl Holding {
    pub fn path(&self) -> String {
        format!("{PATH}/{}", self.id.as_str())
    }

    /// Whether the holder has itself asked to finish, or to give the lease back.
    pub fn has_resigned(&self) -> bool {
        self.resigned.load(Ordering::SeqCst)
    }
}

/// The holding can be reached until this is dropped.
pub(crate) struct Entry(Holdings, Arc<Holding>);

impl Deref for Entry {
    type Target = Holding;
    fn deref(&self) -> &Holding {
        &self.1
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        lock(&self.0.0).remove(&self.1.id);
    }
}

impl Holdings {
    pub fn enter(&self, lease: Lease) -> Entry {
        let (id, latest, resigned) = (Secret::new(), Default::default(), AtomicBool::new(false));
        let holding = Arc::new(Holding { id: id.clone(), lease, latest, resigned });
        lock(&self.0).insert(id, Arc::clone(&holding));
        Entry(self.clone(), holding)
    }

    pub fn routes(&self) -> Router {
        let actions = Router::new()
            .route("/checkpoint", post(checkpoint))
            .route("/load", post(load))
            .route("/backlog", post(backlog))
            .route("/finish", post(finish))
            .route("/give-back", post(give_back));
        Router::new().nest(&format!("{PATH}/{{holding}}"), actions).with_state(self.clone())
    }
}

/// The holding that a request's path names, if it is still held.
struct Held(Arc<Holding>);

impl FromRequestParts<Holdings> for Held {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, holdings: &Holdings) -> Result<Self, Problem> {
        let id = Path::<Secret>::from_request_parts(parts, holdings).await.ok();
        let holding = id.and_then(|Path(id)| lock(&holdings.0).get(&id).cloned());
        let ended = || Error::Conflict("this holding has ended; stop working on its lease".into());
        Ok(Self(holding.filter(|it| it.lease.is_held()).ok_or_else(ended)?))
    }
}

type Answer = Result<StatusCode, Problem>;
const ACCEPTED: Answer = Ok(StatusCode::NO_CONTENT);

/// A sender that was killed, or gave up, leaves its request behind. That must not undo a later one.
async fn checkpoint(Held(holding): Held, arrived: Arrived, value: String) -> Answer {
    let value = Checkpoint::new(value)?;
    let mut latest = holding.latest.lock().await;
    if *arrived < *latest {
        let detail = "a later checkpoint has overtaken this one; send one at a time for each lease";
        return Err(Problem(StatusCode::SERVICE_UNAVAILABLE, detail.into()));
    }
    *latest = *arrived;
    holding.lease.checkpoint(value).await?;
    ACCEPTED
}

async fn load(Held(holding): Held, body: String) -> Answer {
    let amount = number(&body).filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
    let fault = "the load is an amount of work done; give a number of 0 or more, such as 250";
    holding.lease.record_load(amount.ok_or_else(|| Error::Invalid(fault.into()))?);
    ACCEPTED
}

async fn backlog(Held(holding): Held, body: String) -> Answer {
    let fault = "the backlog is an amount of work that waits; give a whole number of 0 or more";
    holding.lease.report_backlog(number(&body).ok_or_else(|| Error::Invalid(fault.into()))?);
    ACCEPTED
}

async fn finish(Held(holding): Held) -> Answer {
    holding.resigned.store(true, Ordering::SeqCst);
    let outcome = holding.lease.finish().await;
    holding.resigned.store(outcome.is_ok(), Ordering::SeqCst);
    outcome?;
    ACCEPTED
}

async fn give_back(Held(holding): Held) -> Answer {
    holding.resigned.store(true, Ordering::SeqCst);
    holding.lease.give_back();
    ACCEPTED
}

fn number<T: FromStr>(body: &str) -> Option<T> {
    body.trim().parse().ok()
}
