//! The routes that show any change before it is made, and make only the change that was shown.

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Json};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Reply, detached};
use crate::Error;
use crate::admin::operation::{Operation, Outcome, Proposal, Shown, outdated};
use crate::admin::wording::count;
use crate::console::{JsonBody, Params, Problem};

/// Of each of a proposal's lists. Its fingerprint covers them whole.
const MAX_LINES: usize = 10_000;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new().routes(routes!(propose)).routes(routes!(change))
}

/// What a change would do, with its fingerprint; this changes nothing
#[utoipa::path(post, path = "/changes/proposal", request_body = Operation, responses((status = OK, body = Shown<Proposal>)))]
async fn propose(
    admin: Caller,
    JsonBody(operation): JsonBody<Operation>,
) -> Reply<Shown<Proposal>> {
    let mut plan = admin.propose(operation).await?;
    let fingerprint = plan.fingerprint();
    for lines in [&mut plan.details, &mut plan.warnings] {
        if let Some(rest @ 1..) = lines.len().checked_sub(MAX_LINES) {
            lines.splice(MAX_LINES.., [format!("and {} more", count(rest))]);
        }
    }
    Ok(Json(Shown { plan, fingerprint }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Expectation {
    /// The fingerprint of its proposal. The change is refused with 412 if that no longer holds.
    #[param(min_length = 1)]
    expect: String,
}

/// Make the change that a proposal showed, and say what changed
#[utoipa::path(post, path = "/changes", params(Expectation), request_body = Operation, responses((status = OK, body = Outcome)))]
async fn change(
    Extension(admin): Caller,
    Params(Expectation { expect }): Params<Expectation>,
    JsonBody(operation): JsonBody<Operation>,
) -> Reply<Outcome> {
    let change =
        async move { admin.propose(operation).await?.carry_out(&admin, Some(&expect)).await };
    let refusal = || Problem(StatusCode::PRECONDITION_FAILED, outdated().to_string());
    Ok(Json(detached(change).await?.ok_or_else(refusal)?))
}

/// A route that ignored such a parameter would act when its caller meant to be careful.
pub(super) async fn refuse_stray_guards(request: Request, next: Next) -> Result<Response, Problem> {
    let (uri, takes_expect) = (request.uri(), request.uri().path().ends_with("/changes"));
    let mut names =
        uri.query().unwrap_or_default().split('&').filter_map(|it| it.split('=').next());
    match names.find(|&name| name == "dry_run" || (name == "expect" && !takes_expect)) {
        Some(name) => Err(Error::Invalid(format!(
            "this route has no parameter {name}; to see a change first, use /changes/proposal"
        )))?,
        None => Ok(next.run(request).await),
    }
}

/// Has the answer to each request that can write say whether it did.
pub(super) async fn say_if_changed(admin: Caller, mut request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    let (admin, tally) = admin.with_tally();
    request.extensions_mut().insert(admin);
    let mut response = next.run(request).await;
    if response.status().is_success() {
        let changed = HeaderValue::from_static(if tally.count() > 0 { "true" } else { "false" });
        response.headers_mut().insert("leasehold-changed", changed);
    }
    response
}
