//! The dashboard. Each page is rendered on the server, and its URL also streams its changes.

mod charts;
mod display;
mod history;
mod leases;
mod live_updates;
mod map;
mod overview;
mod permits;
mod policies;
mod problem_page;
mod renderer;
mod sign_in;
mod url;
mod worker;

use std::sync::Arc;

use askama::Template;
use axum::extract::{OriginalUri, Request, State};
use axum::http::header;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};
use tokio::sync::watch;

use self::live_updates::LiveUpdates;
pub(crate) use self::overview::{DemoTraffic, HOT_LABEL};
pub(super) use self::problem_page::show_problems_as_pages;
use self::renderer::{PageState, Renderer};
pub(super) use self::sign_in::{public_routes, to_sign_in};
use self::url::{PageId, PageUrl, Query};
use super::access::AccessRole;
use super::auth::{Principal, header_of};
use super::{Params, Problem};
use crate::info::EventKind::{Added, Frozen, Pinned};
use crate::{Admin, Cause, Error, Result};

pub(super) fn routes(admin: Admin, demo: Option<watch::Receiver<DemoTraffic>>) -> Router {
    let mut router = Router::new().route("/preview", post(policies::preview));
    router = router.route("/", get(show).layer(Extension(PageId::Overview)));
    for page in PageId::ALL {
        router = router.route(&format!("/{}", page.path()), get(show).layer(Extension(page)));
        let without_slash = async move |Params(query): Params<Query>| {
            Redirect::to(&format!("../{}", PageUrl { page, query }))
        };
        router = router.route(&format!("/{}/", page.path()), get(without_slash));
    }
    router.with_state(Arc::new(LiveUpdates::new(Renderer { admin, demo })))
}

#[derive(Template)]
#[template(path = "layout.html")]
struct PageLayout<'a> {
    app: &'a str,
    page: PageId,
    state: &'a PageState,
    principal: Principal,
    refused: String,
}

/// Classes that hide the controls which this fleet's protocol would refuse.
fn refused(admin: &Admin) -> String {
    let kinds = [("no-edits", Added), ("no-orders", Pinned), ("no-settings", Frozen)];
    let refused = kinds.into_iter().filter(|&(_, change)| !admin.allows(change));
    Vec::from_iter(refused.map(|(class, _)| class)).join(" ")
}

/// The prefix for relative links. It is empty, except at the root of a router that is nested
/// under a path with no final slash.
fn base_of(request: &Request) -> String {
    let outer = request.extensions().get::<OriginalUri>().map_or("", |uri| uri.path());
    match outer.rsplit('/').next() {
        Some(folder) if request.uri().path() == "/" && !folder.is_empty() => format!("./{folder}/"),
        _ => String::new(),
    }
}

async fn show(
    Extension(page): Extension<PageId>,
    State(updates): State<Arc<LiveUpdates>>,
    Extension(principal): Extension<Principal>,
    Params(query): Params<Query>,
    request: Request,
) -> Result<Response, Problem> {
    let (url, base) = (PageUrl { page, query }, base_of(&request));
    if !base.is_empty() {
        return Ok(Redirect::to(&format!("{base}{url}")).into_response());
    }
    if header_of(&request, header::ACCEPT).is_some_and(|it| it.contains("text/event-stream")) {
        return updates.stream(url).await;
    }
    let admin = &updates.renderer.admin;
    // Every page needs both. Each has its own task, so that they are decoded on different threads.
    let (for_history, for_fleet) = (admin.clone(), admin.clone());
    tokio::spawn(async move { drop(for_history.event_log().await) });
    let fleet = tokio::spawn(async move { for_fleet.recent_snapshot().await }).await;
    let fleet = fleet.map_err(|error| Error::System(Cause::of("cannot read the fleet", error)))?;
    let state = updates.renderer.render_one(fleet, url).await;
    let (app, refused) = (admin.app(), refused(admin));
    let html = to_html(&PageLayout { app, page, state: &state, principal, refused })?;
    Ok((state.status, [(header::VARY, "accept")], Html(html)).into_response())
}

fn to_html(template: &impl Template) -> Result<String> {
    template.render().map_err(|error| Error::System(Cause::of("cannot render the page", error)))
}
