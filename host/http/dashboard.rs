//! The page, its assets, and the stream that keeps it current.

use std::convert::Infallible;

use askama::Template;
use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::response::sse::{Event, KeepAlive};
use axum::response::{Html, IntoResponse, Sse};
use axum::routing::get;
use futures_util::stream;

use super::map::Map;
use super::problem::Problem;
use crate::{Admin, Error, Result};

pub(super) fn routes() -> Router<Admin> {
    let asset = |kind, text| get(move || async move { ([(header::CONTENT_TYPE, kind)], text) });
    Router::new()
        .route("/", get(page))
        .route("/events", get(events))
        .route("/assets/style.css", asset("text/css", include_str!("../../web/style.css")))
        .route("/assets/live.js", asset("text/javascript", include_str!("../../web/live.js")))
        .route("/assets/policy.js", asset("text/javascript", include_str!("../../web/policy.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../web/icon.svg")))
}

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    app: &'a str,
    /// The map, or why the store cannot be read.
    map: Result<String>,
}

async fn page(State(admin): State<Admin>) -> Result<Html<String>, Problem> {
    Ok(Html(render(&Page { app: admin.app(), map: draw_map(&admin).await })?))
}

/// Sends the map whenever it differs from the one sent last. Viewers share the admin's mirror.
async fn events(State(admin): State<Admin>) -> impl IntoResponse {
    let updates = stream::unfold((admin, None), |(admin, last)| async move {
        loop {
            let update = Some(match draw_map(&admin).await {
                Ok(html) => ("map", html),
                Err(error) => ("trouble", error.to_string()),
            });
            if let Some((name, data)) = update.as_ref().filter(|_| update != last) {
                let event = Event::default().event(name).json_data(data).unwrap_or_default();
                return Some((Ok::<_, Infallible>(event), (admin, update)));
            }
            tokio::time::sleep(admin.refresh_interval()).await;
        }
    });
    Sse::new(updates).keep_alive(KeepAlive::default())
}

async fn draw_map(admin: &Admin) -> Result<String> {
    let it = admin.picture().await?;
    render(&Map::new(it.status.clone(), it.workers.clone(), it.leases.iter().cloned()))
}

fn render(template: &impl Template) -> Result<String> {
    template.render().map_err(|error| Error::System(format!("cannot draw the page: {error}")))
}
