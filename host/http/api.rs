//! The REST routes. Each is one call to [`Admin`].

use std::time::Duration;

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::problem::Problem;
use crate::info::{
    Activation, ActivationRecord, LeaseInfo, Listing, PolicyInfo, PolicyStatus, Preview, Snapshot,
    Status, WorkerInfo,
};
use crate::policy::MAX_COMPONENT_BYTES;
use crate::{Admin, Error};

const MAX_KEYS: usize = 10_000;

type Reply<T> = Result<Json<T>, Problem>;

pub(super) fn routes() -> Router<Admin> {
    Router::new()
        .route("/status", get(status))
        .route("/leases", get(leases).post(add_keys))
        .route("/workers", get(workers))
        .route("/policies", get(policies))
        .route("/policies/{name}", get(policy).put(upload).delete(remove_policy))
        .route("/policies/{name}/component", get(download))
        .route("/policies/{name}/preview", post(preview))
        .route("/policy", get(active_policy).put(activate))
        .route("/policy/rollback", post(rollback))
        .route("/policy/history", get(history))
        .route("/policy/snapshot", get(snapshot))
        .route("/policy/shadow", get(shadowing).put(shadow).delete(stop_shadowing))
}

/// JSON under any content type, as `curl -d` sends it. An empty body is an empty object.
struct Body<T>(T);

impl<T: DeserializeOwned> FromRequest<Admin> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, admin: &Admin) -> Result<Self, Problem> {
        let bytes = Bytes::from_request(request, admin).await.map_err(|it| match it.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => {
                Problem(status, "a JSON body may have at most 2 MiB".into())
            }
            status => Problem(status, it.body_text()),
        })?;
        let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else {
            return Err(Error::Invalid("the body is not UTF-8; save it as that".into()).into());
        };
        let json = if text.trim().is_empty() { "{}" } else { &text };
        let body = serde_json::from_str(json).map_err(|error| {
            Error::Invalid(format!("the body is not the JSON expected: {error}"))
        })?;
        Ok(Self(body))
    }
}

fn whole<T>(items: Vec<T>) -> Json<Listing<T>> {
    Json(Listing { items, next: None })
}

pub(super) async fn ready(State(admin): State<Admin>) -> Result<&'static str, Problem> {
    Ok(admin.picture().await.map(|_| "ready\n")?)
}

async fn status(State(admin): State<Admin>) -> Reply<Status> {
    Ok(Json(admin.status().await?))
}

#[derive(Deserialize)]
struct Paging {
    limit: Option<String>,
    cursor: Option<String>,
}

async fn leases(
    State(admin): State<Admin>,
    Query(paging): Query<Paging>,
) -> Reply<Listing<LeaseInfo>> {
    let [limit, cursor] = [paging.limit, paging.cursor].map(|it| it.filter(|it| !it.is_empty()));
    // What is no number is refused like one that is out of range.
    let limit = limit.map_or(100, |limit| limit.parse().unwrap_or(0));
    Ok(Json(admin.leases(&Default::default(), limit, cursor.as_deref()).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    keys: Vec<String>,
}

async fn add_keys(State(admin): State<Admin>, Body(Keys { keys }): Body<Keys>) -> Reply<Value> {
    if keys.len() > MAX_KEYS {
        let detail = format!("one request may add at most {MAX_KEYS} keys; send several");
        return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    Ok(Json(json!({ "added": admin.add_keys(keys).await? })))
}

async fn workers(State(admin): State<Admin>) -> Reply<Listing<WorkerInfo>> {
    Ok(whole(admin.workers().await?))
}

async fn policies(State(admin): State<Admin>) -> Reply<Listing<PolicyInfo>> {
    Ok(whole(admin.policies().await?))
}

async fn policy(State(admin): State<Admin>, Path(name): Path<String>) -> Reply<PolicyInfo> {
    Ok(Json(admin.policy(&name).await?))
}

async fn upload(
    State(admin): State<Admin>,
    Path(name): Path<String>,
    request: Request,
) -> Reply<PolicyInfo> {
    Ok(Json(admin.upload_policy(&name, read_component(request).await?).await?))
}

async fn read_component(request: Request) -> Result<Vec<u8>, Problem> {
    let announced = request.body().size_hint().lower();
    let (mut chunks, mut component) = (request.into_body().into_data_stream(), Vec::new());
    while announced.max(component.len() as u64) <= MAX_COMPONENT_BYTES as u64 {
        match chunks.try_next().await {
            Ok(Some(chunk)) => component.extend_from_slice(&chunk),
            Ok(None) => return Ok(component),
            Err(error) => return Err(Problem(StatusCode::BAD_REQUEST, error.to_string())),
        }
    }
    // Most clients read no reply until they have sent everything, and would see only a broken pipe.
    let discard = chunks.try_for_each(|_| std::future::ready(Ok(())));
    tokio::spawn(tokio::time::timeout(Duration::from_secs(30), discard));
    let detail = "the component is larger than the limit of 32 MiB";
    Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, detail.into()))
}

async fn download(
    State(admin): State<Admin>,
    Path(name): Path<String>,
) -> Result<impl IntoResponse, Problem> {
    Ok(([(header::CONTENT_TYPE, "application/wasm")], admin.download_policy(&name).await?))
}

async fn remove_policy(
    State(admin): State<Admin>,
    Path(name): Path<String>,
) -> Reply<Listing<PolicyInfo>> {
    Ok(whole(admin.remove_policy(&name).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Trial {
    settings: Option<Value>,
}

async fn preview(
    State(admin): State<Admin>,
    Path(name): Path<String>,
    Body(trial): Body<Trial>,
) -> Reply<Preview> {
    Ok(Json(admin.preview_policy(&name, trial.settings).await?))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choice {
    name: String,
    settings: Option<Value>,
}

async fn active_policy(State(admin): State<Admin>) -> Reply<PolicyStatus> {
    Ok(Json(admin.status().await?.policy))
}

async fn activate(State(admin): State<Admin>, Body(choice): Body<Choice>) -> Reply<Activation> {
    Ok(Json(admin.activate_policy(&choice.name, choice.settings).await?))
}

async fn rollback(State(admin): State<Admin>) -> Reply<Activation> {
    Ok(Json(admin.rollback_policy().await?))
}

async fn history(State(admin): State<Admin>) -> Reply<Listing<ActivationRecord>> {
    Ok(whole(admin.policy_history().await?))
}

async fn snapshot(State(admin): State<Admin>) -> Reply<Snapshot> {
    Ok(Json(admin.snapshot().await?))
}

async fn shadowing(State(admin): State<Admin>) -> Result<impl IntoResponse, Problem> {
    let none = || Error::NotFound("no policy is shadowing; PUT one to this route".into());
    Ok(Json(admin.status().await?.policy.shadow.ok_or_else(none)?))
}

async fn shadow(State(admin): State<Admin>, Body(choice): Body<Choice>) -> Reply<Activation> {
    Ok(Json(admin.shadow_policy(&choice.name, choice.settings).await?))
}

async fn stop_shadowing(State(admin): State<Admin>) -> Result<StatusCode, Problem> {
    admin.stop_shadowing().await?;
    Ok(StatusCode::NO_CONTENT)
}
