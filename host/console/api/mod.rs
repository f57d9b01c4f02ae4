//! The REST routes. Each is one call to [`Admin`], and describes itself in the OpenAPI document.

mod fleet;
mod leases;
mod policies;

use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::{Deserialize, Deserializer};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{IntoParams, OpenApi};
use utoipa_axum::router::OpenApiRouter;

pub(super) use self::policies::Choice;
use super::problem::{Document, Problem};
use crate::Admin;
use crate::info::{LeaseState, Listing};

/// The fleet, in the name of whoever sent the request.
type Caller = Extension<Admin>;
type Reply<T> = Result<Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Leasehold", description = "Inspect and repair a fleet. A viewer's token allows GET alone."),
    servers((url = "../..")),
    components(schemas(Document, LeaseState)),
    security(("token" = []), ()),
)]
struct Description;

pub(super) fn routes() -> Router {
    let routes = fleet::routes().merge(leases::routes()).merge(policies::routes());
    let all = OpenApiRouter::with_openapi(Description::openapi()).nest("/api/v1", routes);
    let (router, mut description) = all.split_for_parts();
    complete(&mut description);
    let description = std::sync::Arc::new(description);
    router.route("/api/v1/openapi.json", get(async move || Json(description)))
}

/// Adds what every route has in common.
fn complete(description: &mut utoipa::openapi::OpenApi) {
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    let problem = |meaning| {
        let body = Content::new(Some(Ref::from_schema_name("Problem")));
        ResponseBuilder::new().description(meaning).content("application/problem+json", body).into()
    };
    for path in description.paths.paths.values_mut() {
        let methods =
            [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete];
        for operation in methods.into_iter().flatten() {
            operation.responses.responses.extend([
                ("4XX".into(), problem("The request is refused")),
                ("503".into(), problem("The store cannot be used; a change may have been made")),
            ]);
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// How many items to list
    #[serde(default = "usual_limit", deserialize_with = "limit")]
    #[param(minimum = 1, maximum = 1000, default = 100, required = false)]
    limit: usize,
    /// The `next` of the page before
    cursor: Option<String>,
}

/// A list that is never cut into pages.
fn whole<T>(items: Vec<T>) -> Json<Listing<T>> {
    Json(Listing { items, next: None })
}

fn usual_limit() -> usize {
    100
}

/// What is no number is refused like one that is out of range.
fn limit<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    Ok(String::deserialize(input)?.parse().unwrap_or(0))
}
