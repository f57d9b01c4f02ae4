//! The routes for required labels.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Reply};
use crate::console::JsonBody;
use crate::info::RequirementsEffect;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(requirements, set_requirements))
}

#[derive(Serialize, ToSchema)]
struct RequiredLabels {
    /// Their names.
    labels: Vec<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRequirements {
    /// The names of the labels. They replace the present ones.
    #[schema(max_items = 8, example = json!(["region"]))]
    labels: Vec<String>,
    /// Only say what it would do.
    #[serde(default)]
    dry_run: bool,
}

/// The labels that a worker must share with a lease to run it
#[utoipa::path(get, path = "/requirements", responses((status = OK, body = RequiredLabels)))]
async fn requirements(admin: Caller) -> Reply<RequiredLabels> {
    Ok(Json(RequiredLabels { labels: admin.requirements().await? }))
}

/// Set those labels; the reply lists the leases that move, and those that no worker can take
#[utoipa::path(put, path = "/requirements", request_body = NewRequirements, responses((status = OK, body = RequirementsEffect)))]
async fn set_requirements(
    admin: Caller,
    JsonBody(NewRequirements { labels, dry_run }): JsonBody<NewRequirements>,
) -> Reply<RequirementsEffect> {
    let effect = admin.preview_requirements(&labels).await?;
    if !dry_run {
        admin.set_requirements(&labels).await?;
    }
    Ok(Json(effect))
}
