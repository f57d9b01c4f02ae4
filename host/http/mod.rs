//! The dashboard and the REST API.

mod api;
mod dashboard;
mod guard;
mod map;
mod problem;

use axum::Router;
use axum::http::{HeaderValue, header};
use axum::middleware::{from_fn, map_response};
use axum::routing::get;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::trace::TraceLayer;

#[cfg(feature = "cli")]
pub(crate) use self::guard::require_local_host;
use self::problem::Problem;
use crate::Admin;

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The dashboard, the REST API and the health checks of one fleet.
///
/// It refuses changes that a page of another origin asks for, but it authenticates no one: whoever
/// can reach it can change the fleet.
pub fn router(admin: Admin) -> Router {
    let always =
        |name, value| SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value));
    Router::new()
        .merge(dashboard::routes())
        .nest("/api/v1", api::routes())
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(api::ready))
        .with_state(admin)
        .layer(from_fn(guard::require_same_origin))
        .layer(map_response(Problem::from_plain_error))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::CACHE_CONTROL, "no-cache"))
        .layer(TraceLayer::new_for_http().on_failure(()))
}
