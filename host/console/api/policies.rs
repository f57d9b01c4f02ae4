//! The routes for policies.

use std::time::Duration;

use axum::Json;
use axum::body::HttpBody;
use axum::extract::{Path, Request};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Semaphore;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Reply, single_page};
use crate::Error;
use crate::admin::operation::Operation;
use crate::console::extract::read_body;
use crate::console::{EmptyResponse, JsonBody, Problem};
use crate::info::{
    Activation, ActivationRecord, Listing, PolicyInfo, PolicyStatus, Preview, Shadowing, Snapshot,
};
use crate::policy::MAX_COMPONENT_BYTES;
use crate::runtime::memory;

const CURL_DEFAULT: &str = "application/x-www-form-urlencoded";
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(120);

/// A permit for each byte of the uploads that are in memory, where they wait for the compiler.
static UPLOAD_BYTES: Semaphore = Semaphore::const_new(MAX_COMPONENT_BYTES * 3 / 2);

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(list_policies))
        .routes(routes!(policy, upload, remove_policy))
        .routes(routes!(download))
        .routes(routes!(preview))
        .routes(routes!(active_policy, activate))
        .routes(routes!(rollback))
        .routes(routes!(activations))
        .routes(routes!(snapshot))
        .routes(routes!(shadowing, shadow, stop_shadowing))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct PolicyPath {
    /// A name, for its latest upload, or NAME@DIGEST
    #[param(example = "count-based")]
    name: String,
}

/// A WebAssembly component.
#[derive(ToSchema)]
#[schema(value_type = String, format = Binary)]
struct Component(Vec<u8>);

/// Every version of every policy
#[utoipa::path(get, path = "/policies", responses((status = OK, body = Listing<PolicyInfo>)))]
async fn list_policies(admin: Caller) -> Reply<Listing<PolicyInfo>> {
    Ok(single_page(admin.policies().await?))
}

/// One version of a policy
#[utoipa::path(get, path = "/policies/{name}", params(PolicyPath), responses((status = OK, body = PolicyInfo)))]
async fn policy(admin: Caller, path: Path<PolicyPath>) -> Reply<PolicyInfo> {
    Ok(Json(admin.policy(&path.name).await?))
}

/// Check a component and store it, without activating it
#[utoipa::path(put, path = "/policies/{name}", params(PolicyPath), request_body(content((Component = "application/octet-stream"), (Component = "application/wasm"))), responses((status = OK, body = PolicyInfo)))]
async fn upload(admin: Caller, path: Path<PolicyPath>, request: Request) -> Reply<PolicyInfo> {
    let bytes = match request.body().size_hint().exact() {
        // It is rejected before it is read.
        Some(bytes) if bytes > MAX_COMPONENT_BYTES as u64 => 0,
        Some(bytes) => bytes as u32,
        None => MAX_COMPONENT_BYTES as u32,
    };
    let _permits = UPLOAD_BYTES.acquire_many(bytes).await;
    // A buffer may grow to twice its contents.
    let (noun, limit) = match memory::available() / 2 {
        left @ ..MAX_COMPONENT_BYTES => ("for the memory that is left, the component", left),
        _ => ("the component", MAX_COMPONENT_BYTES),
    };
    let is_form = request.headers().get(header::CONTENT_TYPE).is_some_and(|it| it == CURL_DEFAULT);
    let component = read_body(request, noun, limit, UPLOAD_TIMEOUT).await?;
    if is_form && !component.starts_with(b"\0asm") {
        let advice = "the body is not WebAssembly; curl must send it with --data-binary @FILE";
        return Err(Error::Invalid(advice.into()).into());
    }
    Ok(Json(admin.upload_policy(&path.name, component).await?))
}

/// The component, as it was uploaded
#[utoipa::path(get, path = "/policies/{name}/component", params(PolicyPath), responses((status = OK, body = Component, content_type = "application/wasm")))]
async fn download(admin: Caller, path: Path<PolicyPath>) -> Result<Component, Problem> {
    Ok(Component(admin.download_policy(&path.name).await?))
}

impl IntoResponse for Component {
    fn into_response(self) -> axum::response::Response {
        ([(header::CONTENT_TYPE, "application/wasm")], self.0).into_response()
    }
}

/// Remove one version of a policy or, given a name alone, all of them
#[utoipa::path(delete, path = "/policies/{name}", params(PolicyPath), responses((status = OK, body = Listing<PolicyInfo>)))]
async fn remove_policy(admin: Caller, path: Path<PolicyPath>) -> Reply<Listing<PolicyInfo>> {
    Ok(single_page(admin.remove_policy(&path.name).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Trial {
    /// The policy's settings. Without them it has its defaults.
    #[schema(value_type = Option<Object>)]
    settings: Option<Value>,
}

/// What a policy would do to the fleet until it settles; this changes nothing
#[utoipa::path(post, path = "/policies/{name}/preview", params(PolicyPath), request_body = Option<Trial>, responses((status = OK, body = Preview)))]
async fn preview(
    admin: Caller,
    path: Path<PolicyPath>,
    JsonBody(trial): JsonBody<Trial>,
) -> Reply<Preview> {
    Ok(Json(admin.preview_policy(&path.name, trial.settings).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Choice {
    /// A name, for its latest upload, or NAME@DIGEST.
    #[schema(example = "count-based")]
    name: String,
    /// The policy's settings. Without them it has its defaults.
    #[schema(value_type = Option<Object>)]
    settings: Option<Value>,
}

/// The active policy, and its state
#[utoipa::path(get, path = "/policy", responses((status = OK, body = PolicyStatus)))]
async fn active_policy(admin: Caller) -> Reply<PolicyStatus> {
    Ok(Json(admin.status().await?.policy))
}

/// Put a policy in charge of the whole fleet
#[utoipa::path(put, path = "/policy", request_body = Choice, responses((status = OK, body = Activation)))]
async fn activate(admin: Caller, JsonBody(choice): JsonBody<Choice>) -> Reply<Activation> {
    Ok(Json(admin.activate_policy(&choice.name, choice.settings).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RollbackTarget {
    /// The policy that you expect to return to, which makes the request safe to repeat.
    name: Option<String>,
    /// The settings that you expect it to have.
    #[schema(value_type = Option<Object>)]
    settings: Option<Value>,
}

/// Return to the policy and settings that were active before
#[utoipa::path(post, path = "/policy/rollback", request_body = Option<RollbackTarget>, responses((status = OK, body = Activation)))]
async fn rollback(admin: Caller, JsonBody(to): JsonBody<RollbackTarget>) -> Reply<Activation> {
    admin.perform(Operation::RollBack { policy: to.name, settings: to.settings }).await?;
    Ok(Json(admin.read_settings().await?.active()))
}

/// The last hundred activations, newest first
#[utoipa::path(get, path = "/policy/history", responses((status = OK, body = Listing<ActivationRecord>)))]
async fn activations(admin: Caller) -> Reply<Listing<ActivationRecord>> {
    Ok(single_page(admin.policy_history().await?))
}

/// The fleet as a policy sees it, to simulate policies on
#[utoipa::path(get, path = "/policy/snapshot", responses((status = OK, body = Snapshot)))]
async fn snapshot(admin: Caller) -> Reply<Snapshot> {
    Ok(Json(admin.snapshot().await?))
}

/// What the shadow policy would have done
#[utoipa::path(get, path = "/policy/shadow", responses((status = OK, body = Shadowing)))]
async fn shadowing(admin: Caller) -> Reply<Shadowing> {
    let none = || Error::NotFound("no policy is shadowing; PUT one to this route".into());
    Ok(Json(admin.status().await?.policy.shadow.ok_or_else(none)?))
}

/// Run a candidate beside the active policy
#[utoipa::path(put, path = "/policy/shadow", request_body = Choice, responses((status = OK, body = Activation)))]
async fn shadow(admin: Caller, JsonBody(choice): JsonBody<Choice>) -> Reply<Activation> {
    Ok(Json(admin.shadow_policy(&choice.name, choice.settings).await?))
}

/// Stop running the candidate
#[utoipa::path(delete, path = "/policy/shadow", responses((status = NO_CONTENT)))]
async fn stop_shadowing(admin: Caller) -> EmptyResponse {
    Ok(admin.stop_shadowing().await.map(|()| StatusCode::NO_CONTENT)?)
}
