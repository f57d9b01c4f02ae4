//! The routes that change every lease that a filter matches. The filter is in the body, where a
//! misspelt field is refused, and cannot select every lease by mistake.

use std::collections::BTreeMap;

use axum::Json;
use serde::{Deserialize, Deserializer, Serialize, de};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Reply, detached};
use crate::console::JsonBody;
use crate::info::ReplayPlan;
use crate::{Admin, LeaseFilter};

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(pause_matching))
        .routes(routes!(resume_matching))
        .routes(routes!(label_matching))
        .routes(routes!(replay))
        .routes(routes!(undo_replay))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Selection {
    #[serde(deserialize_with = "object")]
    filter: LeaseFilter,
}

#[derive(Serialize, ToSchema)]
struct Changed {
    /// How many of the leases needed the change.
    changed: usize,
}

/// Pause every lease that matches
#[utoipa::path(post, path = "/leases/pause", request_body = Selection, responses((status = OK, body = Changed)))]
async fn pause_matching(admin: Caller, JsonBody(body): JsonBody<Selection>) -> Reply<Changed> {
    Ok(Json(Changed { changed: admin.pause_matching(&body.filter).await? }))
}

/// Resume every lease that matches
#[utoipa::path(post, path = "/leases/resume", request_body = Selection, responses((status = OK, body = Changed)))]
async fn resume_matching(admin: Caller, JsonBody(body): JsonBody<Selection>) -> Reply<Changed> {
    Ok(Json(Changed { changed: admin.resume_matching(&body.filter).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Labelling {
    #[serde(deserialize_with = "object")]
    filter: LeaseFilter,
    /// A value of null removes that label. Labels that are not named stay.
    labels: BTreeMap<String, Option<String>>,
}

/// Set or remove labels of every lease that matches
#[utoipa::path(post, path = "/leases/label", request_body = Labelling, responses((status = OK, body = Changed)))]
async fn label_matching(admin: Caller, JsonBody(body): JsonBody<Labelling>) -> Reply<Changed> {
    Ok(Json(Changed { changed: admin.label_matching(&body.filter, body.labels).await? }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReplayRequest {
    #[serde(deserialize_with = "object")]
    filter: LeaseFilter,
    /// `oldest`, `latest`, a span ago such as `10m`, or a time with its zone.
    #[schema(example = "oldest")]
    to: String,
    /// Answer with the plan, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Pause, rewind and resume every lease that matches
#[utoipa::path(post, path = "/leases/replay", request_body = ReplayRequest, responses((status = OK, body = ReplayPlan)))]
async fn replay(admin: Caller, JsonBody(body): JsonBody<ReplayRequest>) -> Reply<ReplayPlan> {
    let plan = admin.plan_replay(&body.filter, &body.to).await?;
    carry_out(admin.0, plan, body.dry_run).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct UndoRequest {
    /// Answer with the plan, and change nothing.
    #[serde(default)]
    dry_run: bool,
}

/// Give the leases of the latest replay their old checkpoints
#[utoipa::path(post, path = "/leases/replay/undo", request_body = Option<UndoRequest>, responses((status = OK, body = ReplayPlan)))]
async fn undo_replay(admin: Caller, JsonBody(body): JsonBody<UndoRequest>) -> Reply<ReplayPlan> {
    let plan = admin.plan_undo().await?;
    carry_out(admin.0, plan, body.dry_run).await
}

async fn carry_out(admin: Admin, plan: ReplayPlan, dry_run: bool) -> Reply<ReplayPlan> {
    if dry_run {
        return Ok(Json(plan));
    }
    Ok(Json(detached(async move { admin.replay(&plan).await }).await?))
}

/// Serde would take a list for the filter's fields, and an empty one would match every lease.
fn object<'de, D: Deserializer<'de>>(input: D) -> Result<LeaseFilter, D::Error> {
    LeaseFilter::deserialize(serde_json::Map::deserialize(input)?).map_err(de::Error::custom)
}
