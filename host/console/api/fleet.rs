//! The routes that concern the whole fleet, a worker or a pool.

use std::time::Duration;

use axum::http::StatusCode;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Paging, Reply, whole};
use crate::console::{JsonBody, Params, Problem};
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

/// Whether the fleet is well, and what needs attention
#[utoipa::path(get, path = "/status", responses((status = OK, body = Status)))]
async fn status(Extension(admin): Caller) -> Reply<Status> {
    Ok(Json(admin.status().await?))
}

/// Stop the policy from moving leases; failover goes on
#[utoipa::path(post, path = "/freeze", responses((status = NO_CONTENT)))]
async fn freeze(Extension(admin): Caller) -> Result<StatusCode, Problem> {
    Ok(admin.freeze().await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Let the policy move leases again
#[utoipa::path(post, path = "/thaw", responses((status = NO_CONTENT)))]
async fn thaw(Extension(admin): Caller) -> Result<StatusCode, Problem> {
    Ok(admin.thaw().await.map(|()| StatusCode::NO_CONTENT)?)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct About {
    /// Only what happened to this lease
    key: Option<String>,
    /// Or to the workers of this name
    worker: Option<String>,
    /// Or only what operators did
    operators: Option<bool>,
}

/// Moves, joins, deaths and what operators did, newest first
#[utoipa::path(get, path = "/history", params(About, Paging), responses((status = OK, body = Listing<Event>)))]
async fn history(
    Extension(admin): Caller,
    Params(about): Params<About>,
    Params(page): Params<Paging>,
) -> Reply<Listing<Event>> {
    let topic = Topic::choose(about.key, about.worker, about.operators == Some(true))?;
    Ok(Json(admin.history(&topic, page.limit, page.cursor.as_deref()).await?))
}

/// The workers, in the order of their names
#[utoipa::path(get, path = "/workers", params(Paging), responses((status = OK, body = Listing<WorkerInfo>)))]
async fn workers(
    Extension(admin): Caller,
    Params(page): Params<Paging>,
) -> Reply<Listing<WorkerInfo>> {
    Ok(Json(admin.fleet_snapshot().await?.page_of_workers(page.limit, page.cursor.as_deref())?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfWorker {
    /// The worker's name
    #[param(min_length = 1, max_length = 128)]
    name: String,
}

/// The workers of one name: as a rule, one
#[utoipa::path(get, path = "/worker", params(OfWorker), responses((status = OK, body = Listing<WorkerInfo>)))]
async fn worker(
    Extension(admin): Caller,
    Params(OfWorker { name }): Params<OfWorker>,
) -> Reply<Listing<WorkerInfo>> {
    Ok(whole(admin.workers_named(&name).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Waiting {
    /// Answer once the worker holds nothing, or with 409 if it still does after this long.
    #[schema(maximum = 300)]
    wait_seconds: Option<u64>,
}

/// Move every lease off a worker, and give it no more
#[utoipa::path(post, path = "/worker/drain", params(OfWorker), request_body = Option<Waiting>, responses((status = OK, body = Drain)))]
async fn drain(
    Extension(admin): Caller,
    Params(OfWorker { name }): Params<OfWorker>,
    JsonBody(Waiting { wait_seconds }): JsonBody<Waiting>,
) -> Reply<Drain> {
    if wait_seconds > Some(MAX_WAIT_SECONDS) {
        let refusal = format!("a request may wait {MAX_WAIT_SECONDS} s at most; repeat it");
        return Err(Error::Invalid(refusal).into());
    }
    Ok(Json(admin.drain_and_wait(&name, wait_seconds.map(Duration::from_secs)).await?))
}

/// Let a drained worker have leases again
#[utoipa::path(post, path = "/worker/undrain", params(OfWorker), responses((status = NO_CONTENT)))]
async fn undrain(
    Extension(admin): Caller,
    Params(OfWorker { name }): Params<OfWorker>,
) -> Result<StatusCode, Problem> {
    Ok(admin.undrain(&name).await.map(|()| StatusCode::NO_CONTENT)?)
}

/// Every pool of permits, with its holders and waiters
#[utoipa::path(get, path = "/pools", responses((status = OK, body = Listing<PoolInfo>)))]
async fn pools(Extension(admin): Caller) -> Reply<Listing<PoolInfo>> {
    Ok(whole(admin.pools().await?))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct OfPool {
    /// The pool's name
    #[param(min_length = 1, max_length = 128)]
    name: String,
}

/// One pool of permits
#[utoipa::path(get, path = "/pool", params(OfPool), responses((status = OK, body = PoolInfo)))]
async fn pool(
    Extension(admin): Caller,
    Params(OfPool { name }): Params<OfPool>,
) -> Reply<PoolInfo> {
    Ok(Json(admin.pool(&name).await?))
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
#[utoipa::path(put, path = "/pool", params(OfPool), request_body = Size, responses((status = OK, body = PoolInfo)))]
async fn resize(
    caller: Caller,
    of: Params<OfPool>,
    JsonBody(Size { size, overlap }): JsonBody<Size>,
) -> Reply<PoolInfo> {
    match overlap {
        true => caller.resize_pool_with_overlap(&of.0.name, size).await?,
        false => caller.resize_pool(&of.0.name, size).await?,
    }
    pool(caller, of).await
}
