//! The sidecar's routes for clients. Those for holdings are shared with the supervisor.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::book::{Answer, Cursor};
use super::{Applicant, Sidecar};
use crate::console::extract::parse_json;
use crate::console::{Pass, Problem};
use crate::loopback::Secret;
use crate::runtime::{lock, millis};

type Shared = State<Arc<Sidecar>>;

pub(super) fn routes(sidecar: Arc<Sidecar>) -> Router {
    let holdings = sidecar.holdings.routes();
    Router::new()
        .route("/v1/clients", post(attach))
        .route("/v1/clients/{client}", delete(detach))
        .route("/v1/clients/{client}/poll", post(poll))
        .route("/v1/holdings/{holding}/release", post(release))
        .route("/healthz", get(async || "ok\n"))
        .with_state(sidecar)
        .merge(holdings)
}

async fn attach(
    State(sidecar): Shared,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<Value>), Problem> {
    if sidecar.pass.as_ref().is_some_and(|pass| !pass.is(Pass::of_bearer(&headers).as_ref())) {
        let detail = "this sidecar needs its token; send it as `Authorization: Bearer TOKEN`";
        return Err(Problem(StatusCode::UNAUTHORIZED, detail.into()));
    }
    let (client, name) = sidecar.attach(parse_json::<Applicant>(&body)?).await?;
    let attached = json!({
        "client": client,
        "name": name,
        "term_ms": millis(sidecar.terms.term()),
        // The handler that stands for the client is dropped before the whole margin has passed.
        "stop_within_ms": millis(sidecar.terms.timing.stop_margin / 2),
    });
    Ok((StatusCode::CREATED, Json(attached)))
}

async fn detach(State(sidecar): Shared, Path(id): Path<Secret>) -> Result<StatusCode, Problem> {
    sidecar.client(&id)?.leaving.cancel();
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Poll {
    cursor: Cursor,
}

async fn poll(
    State(sidecar): Shared,
    Path(id): Path<Secret>,
    body: Bytes,
) -> Result<Json<Answer>, Problem> {
    let Poll { cursor } = parse_json(&body)?;
    Ok(Json(sidecar.client(&id)?.poll(cursor).await?))
}

/// It can be repeated, so a holding that has already ended is no error.
async fn release(State(sidecar): Shared, Path(id): Path<Secret>, error: String) -> StatusCode {
    if let Some(handler) = lock(&sidecar.releases).remove(&id) {
        let _ = handler.send(Some(error.trim().to_owned()).filter(|error| !error.is_empty()));
    }
    StatusCode::NO_CONTENT
}
