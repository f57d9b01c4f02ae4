//! The routes for leases. A key goes in the query, where no proxy rewrites its slashes or dots.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Paging, Reply};
use crate::admin::Added;
use crate::admin::operation::{Keys, ListedKey, Operation};
use crate::console::{EmptyResponse, JsonBody, Params, Problem};
use crate::info::{Explanation, LeaseInfo, LeaseState, Listing, SyncPlan};
use crate::names::check_labels;
use crate::{Key, Labels, LeaseFilter, LeaseOrder};

const MAX_KEYS: usize = 10_000;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_leases, add_leases))
        .routes(routes!(remove_leases))
        .routes(routes!(sync_leases))
        .routes(routes!(lease, remove_lease))
        .routes(routes!(explain))
        .routes(routes!(label))
        .routes(routes!(pause))
        .routes(routes!(resume))
        .routes(routes!(rewind))
        .routes(routes!(restart))
        .routes(routes!(run_now))
        .routes(routes!(move_lease))
        .routes(routes!(pin))
        .routes(routes!(unpin))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LeaseSearch {
    /// Only those with this text in the key or in a label
    search: Option<String>,
    /// Only those with exactly this label, written as `name=value`
    label: Option<String>,
    /// Only those in this state
    state: Option<LeaseState>,
    /// Only those that the workers of this name hold
    worker: Option<String>,
    /// Only those that are pinned
    pinned: Option<bool>,
    /// The order, which by default is that of their keys
    sort: Option<LeaseOrder>,
}

/// The leases
#[utoipa::path(get, path = "/leases", params(LeaseSearch, Paging), responses((status = OK, body = Listing<LeaseInfo>)))]
async fn list_leases(
    admin: Caller,
    Params(LeaseSearch { search, label, state, worker, pinned, sort }): Params<LeaseSearch>,
    page: Params<Paging>,
) -> Reply<Listing<LeaseInfo>> {
    let (pinned, order) = (pinned == Some(true), sort.unwrap_or_default());
    let filter = LeaseFilter { key: None, search, label, state, worker, pinned, order };
    Ok(Json(admin.leases(&filter, page.limit, page.cursor.as_deref()).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Addition {
    #[schema(max_items = 10000)]
    keys: Vec<String>,
    /// They are set on each of the leases, new or not.
    #[serde(default)]
    labels: Labels,
    /// The leases that must finish before each new one runs.
    #[serde(default)]
    parents: Vec<String>,
}

/// Make sure that keys exist
#[utoipa::path(post, path = "/leases", request_body = Addition, responses((status = OK, body = Added)))]
async fn add_leases(admin: Caller, JsonBody(new): JsonBody<Addition>) -> Reply<Added> {
    check_labels(&new.labels)?;
    let leases =
        within_limit(new.keys)?.into_iter().map(|key| Ok((Key::new(key)?, new.labels.clone())));
    Ok(Json(admin.add_labelled(&leases.collect::<crate::Result<_>>()?, &new.parents).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Removal {
    #[schema(max_items = 10000)]
    keys: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Removed {
    removed: usize,
}

/// Remove those of these keys that exist, with their checkpoints
#[utoipa::path(post, path = "/leases/remove", request_body = Removal, responses((status = OK, body = Removed)))]
async fn remove_leases(
    admin: Caller,
    JsonBody(Removal { keys }): JsonBody<Removal>,
) -> Reply<Removed> {
    Ok(Json(Removed { removed: admin.remove_keys(within_limit(keys)?).await? }))
}

fn within_limit(keys: Vec<String>) -> Result<Vec<String>, Problem> {
    if keys.len() > MAX_KEYS {
        let detail = format!("one request may name at most {MAX_KEYS} keys; send several");
        return Err(Problem(StatusCode::PAYLOAD_TOO_LARGE, detail));
    }
    Ok(keys)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct KeyList {
    keys: Vec<ListedKey>,
    /// Answer with the plan, and change nothing.
    #[serde(default)]
    dry_run: bool,
    /// The sync is refused with 409 if it would remove more than this.
    #[serde(default)]
    max_removals: usize,
}

/// Make the keys, and their labels, match a list
#[utoipa::path(post, path = "/leases/sync", request_body = KeyList, responses((status = OK, body = SyncPlan)))]
async fn sync_leases(admin: Caller, JsonBody(list): JsonBody<KeyList>) -> Reply<SyncPlan> {
    let plan = admin.plan_sync_to(Keys::List(list.keys).into_list()?).await?;
    if !list.dry_run {
        let removals = plan.remove.len();
        if removals > list.max_removals {
            let detail = format!(
                "this would remove {removals} of the leases; see which with dry_run, and allow it \
                 with max_removals"
            );
            return Err(Problem(StatusCode::CONFLICT, detail));
        }
        admin.sync(&plan).await?;
    }
    Ok(Json(plan))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct KeyQuery {
    /// The lease's key
    #[param(min_length = 1, max_length = 1024)]
    key: String,
}

/// One lease
#[utoipa::path(get, path = "/lease", params(KeyQuery), responses((status = OK, body = LeaseInfo)))]
async fn lease(admin: Caller, query: Params<KeyQuery>) -> Reply<LeaseInfo> {
    Ok(Json(admin.lease(&query.key).await?))
}

/// Remove one lease, with its checkpoint
#[utoipa::path(delete, path = "/lease", params(KeyQuery), responses((status = NO_CONTENT)))]
async fn remove_lease(admin: Caller, query: Params<KeyQuery>) -> EmptyResponse {
    match admin.remove_keys([&query.key]).await? {
        0 => Err(crate::admin::no_such_lease(&query.key).into()),
        _ => Ok(StatusCode::NO_CONTENT),
    }
}

/// Why a lease runs where it does, or why it does not run
#[utoipa::path(get, path = "/lease/explain", params(KeyQuery), responses((status = OK, body = Explanation)))]
async fn explain(admin: Caller, query: Params<KeyQuery>) -> Reply<Explanation> {
    Ok(Json(admin.explain(&query.key).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewLabels {
    /// A value of null removes that label. Labels that are not named stay.
    labels: BTreeMap<String, Option<String>>,
}

/// Set or remove a lease's labels
#[utoipa::path(post, path = "/lease/label", params(KeyQuery), request_body = NewLabels, responses((status = OK, body = LeaseInfo)))]
async fn label(
    admin: Caller,
    query: Params<KeyQuery>,
    JsonBody(changes): JsonBody<NewLabels>,
) -> Reply<LeaseInfo> {
    admin.label(&query.key, changes.labels).await?;
    lease(admin, query).await
}

/// Ask a lease's handler to stop, and keep the lease from running
#[utoipa::path(post, path = "/lease/pause", params(KeyQuery), responses((status = OK, body = LeaseInfo)))]
async fn pause(admin: Caller, query: Params<KeyQuery>) -> Reply<LeaseInfo> {
    admin.pause(&query.key).await?;
    lease(admin, query).await
}

/// Let a paused lease run again
#[utoipa::path(post, path = "/lease/resume", params(KeyQuery), responses((status = OK, body = LeaseInfo)))]
async fn resume(admin: Caller, query: Params<KeyQuery>) -> Reply<LeaseInfo> {
    admin.resume(&query.key).await?;
    lease(admin, query).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rewind {
    /// A Kinesis shard also takes what a replay does. Null clears it. It must be given, so that an empty body clears nothing.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(required = true)]
    checkpoint: Option<String>,
}

/// Set or clear the checkpoint of a paused or finished lease, once its holder has let go
#[utoipa::path(post, path = "/lease/rewind", params(KeyQuery), request_body = Rewind, responses((status = OK, body = LeaseInfo)))]
async fn rewind(
    admin: Caller,
    query: Params<KeyQuery>,
    JsonBody(to): JsonBody<Rewind>,
) -> Reply<LeaseInfo> {
    admin
        .perform(Operation::Rewind { key: Key::new(&query.key)?, checkpoint: to.checkpoint })
        .await?;
    lease(admin, query).await
}

/// Ask a lease's handler to stop, so that another starts
#[utoipa::path(post, path = "/lease/restart", params(KeyQuery), responses((status = OK, body = LeaseInfo)))]
async fn restart(admin: Caller, query: Params<KeyQuery>) -> Reply<LeaseInfo> {
    admin.restart(&query.key).await?;
    lease(admin, query).await
}

/// Ask for one more run of a scheduled lease, as soon as none is in progress
#[utoipa::path(post, path = "/lease/run", params(KeyQuery), responses((status = OK, body = LeaseInfo)))]
async fn run_now(admin: Caller, query: Params<KeyQuery>) -> Reply<LeaseInfo> {
    admin.run_now(&query.key).await?;
    lease(admin, query).await
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Destination {
    /// The worker's name.
    worker: String,
}

/// Hand a lease over to another worker, once
#[utoipa::path(post, path = "/lease/move", params(KeyQuery), request_body = Destination, responses((status = OK, body = LeaseInfo)))]
async fn move_lease(
    admin: Caller,
    query: Params<KeyQuery>,
    JsonBody(to): JsonBody<Destination>,
) -> Reply<LeaseInfo> {
    admin.move_lease(&query.key, &to.worker).await?;
    lease(admin, query).await
}

/// Let only the worker of this name hold a lease
#[utoipa::path(post, path = "/lease/pin", params(KeyQuery), request_body = Destination, responses((status = OK, body = LeaseInfo)))]
async fn pin(
    admin: Caller,
    query: Params<KeyQuery>,
    JsonBody(to): JsonBody<Destination>,
) -> Reply<LeaseInfo> {
    admin.pin(&query.key, &to.worker).await?;
    lease(admin, query).await
}

/// Let the policy place a lease again
#[utoipa::path(post, path = "/lease/unpin", params(KeyQuery), responses((status = OK, body = LeaseInfo)))]
async fn unpin(admin: Caller, query: Params<KeyQuery>) -> Reply<LeaseInfo> {
    admin.unpin(&query.key).await?;
    lease(admin, query).await
}
