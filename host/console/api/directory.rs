//! The directory's routes. The sidecar serves them too.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{IntoResponse, Response, Sse};
use axum::{Extension, Json};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Caller, Reply};
use crate::console::{Params, Problem};
use crate::directory::{Directory, Route};
use crate::runtime::millis;
use crate::{Error, Key, Result};

const MAX_WAIT_SECONDS: u64 = 60;
/// A quarter of a server's connections, so that they cannot crowd out a sidecar's polls.
const MAX_WAITS_AND_STREAMS: usize = 128;

#[derive(Clone)]
struct Slots(Arc<Semaphore>);

/// The requests must carry an `Admin`.
pub(crate) fn routes() -> OpenApiRouter {
    let slots = Slots(Arc::new(Semaphore::new(MAX_WAITS_AND_STREAMS)));
    OpenApiRouter::new()
        .routes(routes!(route))
        .routes(routes!(route_changes))
        .layer(Extension(slots))
}

impl Slots {
    fn take(self) -> Result<OwnedSemaphorePermit, Problem> {
        self.0.try_acquire_owned().map_err(|_| {
            let detail = format!(
                "this server has its limit of {MAX_WAITS_AND_STREAMS} waits and streams of routes"
            );
            Problem(StatusCode::SERVICE_UNAVAILABLE, detail)
        })
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct RouteQuery {
    /// The lease's key or, with `shards`, any text
    #[param(min_length = 1)]
    key: String,
    /// Hash the text to one of this many shards, which must be the stored count
    shards: Option<u32>,
    /// Wait this long for a holder, and then answer what there is
    #[param(maximum = 60)]
    wait_seconds: Option<u64>,
    /// Wait for a holder with another token than this, as after a 421
    after_token: Option<u64>,
}

/// Where a key's requests go.
#[derive(Serialize, ToSchema)]
struct KeyRoute {
    key: Key,
    #[serde(flatten)]
    route: Route,
    /// How long ago the store last confirmed the directory.
    age_ms: u64,
}

impl KeyRoute {
    fn new(key: Key, route: Route, directory: &Directory) -> Self {
        Self { key, route, age_ms: millis(directory.age()) }
    }
}

/// Who holds a key, from memory
#[utoipa::path(get, path = "/route", params(RouteQuery), responses((status = OK, body = KeyRoute)))]
async fn route(
    admin: Caller,
    Extension(slots): Extension<Slots>,
    query: Params<RouteQuery>,
) -> Reply<KeyRoute> {
    if query.wait_seconds > Some(MAX_WAIT_SECONDS) {
        let message = format!("a request may wait {MAX_WAIT_SECONDS} s at most; repeat it");
        return Err(Error::Invalid(message).into());
    }
    let directory = admin.directory().await?;
    let key = match query.shards {
        Some(shards) => directory.shard_of(&query.key, shards)?,
        None => Key::new(&query.key)?,
    };
    let wanted = |route: Route| {
        route.holder().is_some_and(|it| Some(it.token.get()) != query.after_token).then_some(())
    };
    if let Some(seconds) = query.wait_seconds.filter(|_| wanted(directory.lookup(&key)).is_none()) {
        let _slot = slots.take()?;
        let _ =
            tokio::time::timeout(Duration::from_secs(seconds), directory.wait_for(&key, wanted))
                .await;
    }
    let route = directory.lookup(&key);
    Ok(Json(KeyRoute::new(key, route, directory)))
}

/// Server-sent events: a `route` for every key, one `current`, and then a `route` for each change
#[utoipa::path(get, path = "/routes", responses((status = OK, body = KeyRoute, content_type = "text/event-stream")))]
async fn route_changes(
    admin: Caller,
    Extension(slots): Extension<Slots>,
) -> Result<Response, Problem> {
    let (slot, directory) = (slots.take()?, admin.directory().await?.clone());
    let start = (directory.changes(), directory, false, slot);
    let events = stream::unfold(start, |(mut changes, directory, is_current, slot)| async move {
        let change = if is_current { Some(changes.next().await) } else { changes.try_next() };
        let is_current = is_current || change.is_none();
        let event = match change {
            Some((key, route)) => {
                Event::default().event("route").json_data(KeyRoute::new(key, route, &directory))
            }
            None => Ok(Event::default().event("current").data("{}")),
        };
        Some((event, (changes, directory, is_current, slot)))
    });
    // Without the header, nginx would hold the events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::new()))
        .into_response())
}
