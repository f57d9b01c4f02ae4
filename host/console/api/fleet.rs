//! The routes that concern the whole fleet, a worker or a pool.

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Paging, Reply, single_page};
use crate::console::{EmptyResponse, JsonBody, Params};
use crate::info::{Drain, Event, Listing, Status, WorkerInfo};
use crate::permit::PoolInfo;
use crate::{Error, Topic};

const MAX_WAIT_SECONDS: u64 = 300;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(status))
        .routes(routes!(freeze))
        .routes(routes!(thaw))
        .routes(routes!(history))
        .routes(routes!(workers))
        .routes(routes!(worker))
        .routes(routes!(drain))
        .routes(routes!(undrain))
        .routes(routes!(pools))
        .routes(routes!(pool, resize))
}

/// The fleet's health, and what needs attention
#[utoipa::path(get, path = "/status", responses((status = OK, body = Status)))]
async fn status(admin: Caller) -> Reply<Status> {
    Ok(Json(admin.status().await?))
}

/// Stop the policy from moving leases; failover goes on
#[utoipa::path(post, path = "/freeze", responses((status = NO_CONTENT)))]
async fn freeze(admin: Caller) -> EmptyResponse {
    Ok(admin.freeze().await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Let the policy move leases again
#[utoipa::path(post, path = "/thaw", responses((status = NO_CONTENT)))]
async fn thaw(admin: Caller) -> EmptyResponse {
    Ok(admin.thaw().await.map(|()| StatusCode::NO_CONTENT)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct HistoryQuery {
    /// Only what happened to this lease
    key: Option<String>,
    /// Or to the workers of this name
    worker: Option<String>,
    /// Or only what operators did
    operators: Option<bool>,
}

/// Moves, joins, deaths and what operators did, newest first
#[utoipa::path(get, path = "/history", params(HistoryQuery, Paging), responses((status = OK, body = Listing<Event>)))]
async fn history(
    admin: Caller,
    Params(query): Params<HistoryQuery>,
    page: Params<Paging>,
) -> Reply<Listing<Event>> {
    let topic = Topic::choose(query.key, query.worker, query.operators == Some(true))?;
    Ok(Json(admin.history(&topic, page.limit, page.cursor.as_deref()).await?))
}

/// The workers, in the order of their names
#[utoipa::path(get, path = "/workers", params(Paging), responses((status = OK, body = Listing<WorkerInfo>)))]
async fn workers(admin: Caller, page: Params<Paging>) -> Reply<Listing<WorkerInfo>> {
    Ok(Json(admin.fleet_snapshot().await?.page_of_workers(page.limit, page.cursor.as_deref())?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct WorkerQuery {
    /// The worker's name
    #[param(min_length = 1, max_length = 128)]
    name: String,
}

/// The workers of one name: as a rule, one
#[utoipa::path(get, path = "/worker", params(WorkerQuery), responses((status = OK, body = Listing<WorkerInfo>)))]
async fn worker(admin: Caller, query: Params<WorkerQuery>) -> Reply<Listing<WorkerInfo>> {
    Ok(single_page(admin.workers_named(&query.name).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Waiting {
    /// Answer once the worker holds nothing, or with 409 if it still does after this long.
    #[schema(maximum = 300)]
    wait_seconds: Option<u64>,
}

/// Move every lease off a worker, and give it no more
#[utoipa::path(post, path = "/worker/drain", params(WorkerQuery), request_body = Option<Waiting>, responses((status = OK, body = Drain)))]
async fn drain(
    admin: Caller,
    query: Params<WorkerQuery>,
    JsonBody(Waiting { wait_seconds }): JsonBody<Waiting>,
) -> Reply<Drain> {
    if wait_seconds > Some(MAX_WAIT_SECONDS) {
        let message = format!("a request may wait {MAX_WAIT_SECONDS} s at most; repeat it");
        return Err(Error::Invalid(message).into());
    }
    Ok(Json(admin.drain_and_wait(&query.name, wait_seconds.map(Duration::from_secs)).await?))
}

/// Let a drained worker have leases again
#[utoipa::path(post, path = "/worker/undrain", params(WorkerQuery), responses((status = NO_CONTENT)))]
async fn undrain(admin: Caller, query: Params<WorkerQuery>) -> EmptyResponse {
    Ok(admin.undrain(&query.name).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Every pool of permits, with its holders and waiters
#[utoipa::path(get, path = "/pools", responses((status = OK, body = Listing<PoolInfo>)))]
async fn pools(admin: Caller) -> Reply<Listing<PoolInfo>> {
    Ok(single_page(admin.pools().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PoolQuery {
    /// The pool's name
    #[param(min_length = 1, max_length = 128)]
    name: String,
}

/// One pool of permits
#[utoipa::path(get, path = "/pool", params(PoolQuery), responses((status = OK, body = PoolInfo)))]
async fn pool(admin: Caller, query: Params<PoolQuery>) -> Reply<PoolInfo> {
    Ok(Json(admin.pool(&query.name).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Size {
    #[schema(minimum = 1, maximum = 1024)]
    size: u32,
    /// Grant ids under the new size at once, beside the holders under the old.
    #[serde(default)]
    overlap: bool,
}

/// Resize a pool; holders keep their ids, and no id is granted until they have let go
#[utoipa::path(put, path = "/pool", params(PoolQuery), request_body = Size, responses((status = OK, body = PoolInfo)))]
async fn resize(
    admin: Caller,
    query: Params<PoolQuery>,
    JsonBody(Size { size, overlap }): JsonBody<Size>,
) -> Reply<PoolInfo> {
    if overlap {
        admin.resize_pool_with_overlap(&query.name, size).await?;
    } else {
        admin.resize_pool(&query.name, size).await?;
    }
    pool(admin, query).await
}
