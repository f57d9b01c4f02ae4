//! The sidecar's routes for clients. Those for holdings are shared with the supervisor.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::session::{PollCursor, PollResponse};
use super::{AttachRequest, Attachment, Sidecar};
use crate::console::extract::parse_json;
use crate::console::{EmptyResponse, Problem, directory_routes};
use crate::listener::Caller;
use crate::loopback::{LocalServer, Secret};
use crate::runtime::millis;

type SidecarState = State<Arc<Sidecar>>;

/// Checkpoints and lookups can wait long, so they are bounded, and leave room for polls.
pub(super) fn routes(sidecar: Arc<Sidecar>, server: &LocalServer) -> Router {
    let holdings = server.with_bounded_share(sidecar.holdings.routes());
    let (directory, _) = directory_routes().split_for_parts();
    let directory = directory.route_layer(from_fn_with_state(Arc::clone(&sidecar), open_directory));
    Router::new()
        .route("/v1/clients", post(attach))
        .route("/v1/clients/{client}", delete(detach))
        .route("/v1/clients/{client}/poll", post(poll))
        .route("/v1/clients/{client}/warm-ups/{warm_up}", post(finish_warm_up))
        .route("/v1/holdings/{holding}/release", post(release))
        .route("/healthz", get(async || "ok\n"))
        .with_state(sidecar)
        .merge(holdings)
        .nest("/v1", server.with_bounded_share(directory))
}

async fn open_directory(
    sidecar: SidecarState,
    caller: Extension<Caller>,
    mut request: Request,
    next: Next,
) -> Result<Response, Problem> {
    sidecar.admission.check(&caller, request.headers()).await?;
    let detail = "this sidecar is waiting for its store; its log says why";
    let admin = sidecar
        .admin
        .get()
        .ok_or_else(|| Problem(StatusCode::SERVICE_UNAVAILABLE, detail.into()))?;
    request.extensions_mut().insert(admin.clone());
    Ok(next.run(request).await)
}

async fn attach(
    sidecar: SidecarState,
    caller: Extension<Caller>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<(StatusCode, Json<Value>), Problem> {
    sidecar.admission.check(&caller, &headers).await?;
    let Attachment { client, name, app } =
        sidecar.attach(parse_json::<AttachRequest>(&body)?).await?;
    let attached = json!({
        "client": client,
        "name": name,
        "app": app,
        "term_ms": millis(sidecar.timeouts.term()),
        // The client's handler is dropped before the whole margin has passed.
        "stop_within_ms": millis(sidecar.timeouts.timing.stop_margin / 2),
    });
    Ok((StatusCode::CREATED, Json(attached)))
}

async fn detach(sidecar: SidecarState, Path(id): Path<Secret>) -> EmptyResponse {
    sidecar.client(&id)?.leaving.cancel();
    Ok(StatusCode::ACCEPTED)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PollRequest {
    cursor: PollCursor,
}

async fn poll(
    sidecar: SidecarState,
    Path(id): Path<Secret>,
    body: Bytes,
) -> Result<Json<PollResponse>, Problem> {
    let PollRequest { cursor } = parse_json(&body)?;
    Ok(Json(sidecar.client(&id)?.poll(cursor).await?))
}

/// It can be repeated, so a holding that has already ended is not an error.
async fn release(sidecar: SidecarState, Path(id): Path<Secret>, error: String) -> StatusCode {
    if let Some(holding) = sidecar.holdings.get(&id) {
        let _ = holding.released.set(error_in(&error));
    }
    StatusCode::NO_CONTENT
}

async fn finish_warm_up(
    sidecar: SidecarState,
    Path((client, id)): Path<(Secret, Secret)>,
    error: String,
) -> EmptyResponse {
    sidecar.client(&client)?.finish_warm_up(&id, error_in(&error));
    Ok(StatusCode::NO_CONTENT)
}

fn error_in(body: &str) -> Option<String> {
    Some(body.trim().to_owned()).filter(|error| !error.is_empty())
}
