//! The dashboard and the REST API.

pub(crate) mod access;
mod api;
mod auth;
mod dashboard;
pub(crate) mod extract;
mod metrics;
mod problem;
mod session_cookie;
mod sessions;
mod unread_body;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state, map_request, map_response};
use axum::routing::get;
use tokio::sync::watch;
use tower_http::set_header::SetResponseHeaderLayer;
use tower_http::trace::TraceLayer;

pub use self::access::Access;
pub(crate) use self::extract::{JsonBody, Params};
pub(crate) use self::problem::{EmptyResponse, Problem};
pub(crate) use self::unread_body::discard_unread_body;
#[allow(unused_imports, reason = "only the binary uses them")]
pub(crate) use self::{
    api::directory_routes,
    dashboard::{DemoTraffic, HOT_LABEL},
};
use crate::Admin;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// The dashboard, the REST API, the metrics and the health checks of one fleet.
///
/// All its links are relative, so it works under any path and behind a reverse proxy.
///
/// ```
/// # async fn example(admin: leasehold::Admin) -> leasehold::Result<()> {
/// let access = leasehold::Access::default().admin_token("a long and random secret")?;
/// let app = axum::Router::<()>::new().nest("/leases", leasehold::router(admin, access));
/// # Ok(()) }
/// ```
pub fn router<S: Clone + Send + Sync + 'static>(admin: Admin, access: Access) -> Router<S> {
    console(admin, access, None)
}

/// What `leasehold demo` adds to the console.
#[allow(dead_code, reason = "only the binary makes one")]
pub(crate) struct Demo {
    /// The routes behind its buttons.
    pub routes: Router,
    pub traffic: watch::Receiver<DemoTraffic>,
}

pub(crate) fn console<S>(admin: Admin, access: Access, demo: Option<Demo>) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
{
    let always =
        |name, value| SetResponseHeaderLayer::if_not_present(name, HeaderValue::from_static(value));
    let auth = Arc::new(auth::Authenticator::new(admin.clone(), access));
    let health = Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .with_state(admin.clone());
    let (demo, traffic) = demo.map(|demo| (demo.routes, demo.traffic)).unzip();
    Router::new()
        .merge(dashboard::routes(admin, traffic))
        .merge(api::routes())
        .merge(demo.unwrap_or_default())
        .route("/metrics", get(metrics::scrape))
        .route_layer(from_fn_with_state(
            (Arc::clone(&auth), dashboard::to_sign_in as auth::SignInRedirect),
            auth::require_role,
        ))
        .merge(dashboard::public_routes(Arc::clone(&auth)))
        .route_layer(from_fn(auth::require_same_origin))
        .route_layer(from_fn_with_state(auth, auth::require_known_host))
        .merge(health)
        .layer(map_request(discard_unread_body))
        .layer(map_response(Problem::from_plain_error))
        .layer(from_fn(dashboard::show_problems_as_pages))
        .layer(always(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY))
        .layer(always(header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .layer(always(header::REFERRER_POLICY, "same-origin"))
        .layer(always(header::CACHE_CONTROL, "no-store"))
        .layer(TraceLayer::new_for_http().on_failure(()))
        .with_state(())
}

/// This needs no token, so it does not say what is wrong with the store.
async fn ready(State(admin): State<Admin>) -> Result<&'static str, Problem> {
    let unready = |_| Problem(StatusCode::SERVICE_UNAVAILABLE, "the store cannot be read".into());
    admin.fleet_snapshot().await.map(|_| "ready\n").map_err(unready)
}
