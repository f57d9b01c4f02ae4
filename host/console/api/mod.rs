//! The REST routes. Each is one call to [`Admin`], and describes itself in the OpenAPI document.

mod changes;
mod directory;
mod fleet;
mod leases;
mod matching;
mod policies;
mod requirements;

use axum::middleware::from_fn;
use axum::routing::get;
use axum::{Extension, Json, Router};
use serde::{Deserialize, Deserializer};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa::{IntoParams, OpenApi};
use utoipa_axum::router::OpenApiRouter;

pub(crate) use self::directory::routes as directory_routes;
use super::problem::{Problem, ProblemDetails};
use crate::info::{LeaseState, Listing};
use crate::{Admin, Cause, Error, LeaseOrder};

/// An `Admin` that records changes under the caller's name.
type Caller = Extension<Admin>;
type Reply<T> = Result<Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(title = "Leasehold", description = "Inspect and repair a fleet. A viewer's token allows GET alone."),
    servers((url = "../..")),
    components(schemas(ProblemDetails, LeaseOrder, LeaseState)),
    security(("token" = []), ()),
)]
struct ApiDoc;

pub(super) fn routes() -> Router {
    let routes = fleet::routes()
        .merge(changes::routes())
        .merge(leases::routes())
        .merge(matching::routes())
        .merge(policies::routes())
        .merge(requirements::routes())
        .merge(directory::routes());
    let all = OpenApiRouter::with_openapi(ApiDoc::openapi()).nest("/api/v1", routes);
    let (router, mut description) = all.split_for_parts();
    add_common_parts(&mut description);
    let description = std::sync::Arc::new(description);
    let router = router
        .route_layer(from_fn(changes::say_if_changed))
        .route_layer(from_fn(changes::refuse_stray_guards));
    router.route("/api/v1/openapi.json", get(async move || Json(description)))
}

fn add_common_parts(description: &mut utoipa::openapi::OpenApi) {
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
                (
                    "503".into(),
                    problem("The store or Kinesis cannot be used; a change may have been made"),
                ),
            ]);
        }
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Paging {
    /// How many items to list
    #[serde(default = "default_limit", deserialize_with = "limit")]
    #[param(minimum = 1, maximum = 1000, default = 100, required = false)]
    limit: usize,
    /// The `next` of the page before
    cursor: Option<String>,
}

/// Runs a change on a task of its own, so that a caller who hangs up leaves no lease paused.
async fn detached<T: Send + 'static>(
    change: impl Future<Output = crate::Result<T>> + Send + 'static,
) -> crate::Result<T> {
    let done = tokio::spawn(change).await;
    done.map_err(|error| Error::System(Cause::of("the change was cut short", error)))?
}

fn single_page<T>(items: Vec<T>) -> Json<Listing<T>> {
    Json(Listing { items, next: None })
}

fn default_limit() -> usize {
    100
}

/// Text that is not a number gets the same error as a number that is out of range.
fn limit<'de, D: Deserializer<'de>>(input: D) -> Result<usize, D::Error> {
    Ok(String::deserialize(input)?.parse().unwrap_or(0))
}
