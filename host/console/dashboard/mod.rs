//! The pages. Each is drawn on the server, and its own URL streams the parts of it that change.

mod charts;
mod entrance;
mod feed;
mod history;
mod leases;
mod map;
mod overview;
mod place;
mod policies;
mod scene;
mod words;
mod worker;

use std::sync::Arc;

use askama::Template;
use axum::extract::{OriginalUri, Request, State};
use axum::http::header;
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};

pub(super) use self::entrance::{entrance, to_sign_in};
use self::feed::Feed;
use self::place::{Page, Place, Query};
use self::scene::{Frame, Studio};
use super::access::Role;
use super::guard::{Visitor, header_of};
use super::{Params, Problem};
use crate::info::EventKind::{Added, Frozen, Pinned};
use crate::{Admin, Error, Result};

pub(super) fn routes(admin: Admin, demo: bool) -> Router {
    let pages = Page::ALL.into_iter().fold(Router::new(), |router, page| {
        let handler =
            move |feed, visitor, query, request| show(page, feed, visitor, query, request);
        router.route(&format!("/{}", page.path()), get(handler))
    });
    (pages.route("/", get(root)).route("/preview", post(policies::preview)))
        .with_state(Arc::new(Feed::new(Studio { admin, demo })))
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    app: &'a str,
    page: Page,
    frame: &'a Frame,
    visitor: Visitor,
    refused: String,
}

/// Classes that hide the controls which this fleet's protocol would refuse.
fn refused(admin: &Admin) -> String {
    let kinds = [("no-edits", Added), ("no-orders", Pinned), ("no-settings", Frozen)];
    let refused = kinds.into_iter().filter(|&(_, change)| !admin.allows(change));
    Vec::from_iter(refused.map(|(class, _)| class)).join(" ")
}

async fn root(
    feed: State<Arc<Feed>>,
    visitor: Extension<Visitor>,
    query: Params<Query>,
    request: Request,
) -> Result<Response, Problem> {
    match base_of(&request) {
        base if base.is_empty() => show(Page::Overview, feed, visitor, query, request).await,
        base => {
            let place = Place { page: Page::Overview, query: query.0 };
            Ok(Redirect::to(&format!("{base}{place}")).into_response())
        }
    }
}

/// What a relative link needs before it. Nothing, except at the root of a router that is nested
/// under a path with no final slash.
fn base_of(request: &Request) -> String {
    let outer = request.extensions().get::<OriginalUri>().map_or("", |uri| uri.path());
    match outer.rsplit('/').next() {
        Some(folder) if request.uri().path() == "/" && !folder.is_empty() => format!("./{folder}/"),
        _ => String::new(),
    }
}

async fn show(
    page: Page,
    State(feed): State<Arc<Feed>>,
    Extension(visitor): Extension<Visitor>,
    Params(query): Params<Query>,
    request: Request,
) -> Result<Response, Problem> {
    let place = Place { page, query };
    if header_of(&request, header::ACCEPT).is_some_and(|it| it.contains("text/event-stream")) {
        return feed.follow(place).await;
    }
    let frame = feed.studio.draw_one(feed.studio.admin.picture_at_once().await, place).await;
    let (app, refused) = (feed.studio.admin.app(), refused(&feed.studio.admin));
    let html = render(&Layout { app, page, frame: &frame, visitor, refused })?;
    Ok((frame.status, [(header::VARY, "accept")], Html(html)).into_response())
}

fn render(template: &impl Template) -> Result<String> {
    template
        .render()
        .map_err(|error| Error::System(format!("cannot draw the page: {error}").into()))
}
