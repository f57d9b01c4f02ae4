//! What needs no token: the assets, and signing in and out.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use cookie::time::Duration;
use cookie::{Cookie, SameSite};
use serde::Deserialize;

use super::place::{Page, Place};
use super::{base_of, render};
use crate::console::access::Pass;
use crate::console::extract::{BODY_TIME, MIB, read_body};
use crate::console::guard::{Gate, Session, header_of};
use crate::console::{Params, Problem};

const SESSION: Duration = Duration::days(30);
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 6] = [
    ("style.css", "text/css; charset=utf-8", include_str!("../../../web/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("../../../web/icon.svg")),
    ("live.js", SCRIPT, include_str!("../../../web/live.js")),
    ("morph.js", SCRIPT, include_str!("../../../web/morph.js")),
    ("forms.js", SCRIPT, include_str!("../../../web/forms.js")),
    ("tiles.js", SCRIPT, include_str!("../../../web/tiles.js")),
];

pub(in crate::console) fn entrance(gate: Arc<Gate>) -> Router {
    let assets = ASSETS.into_iter().fold(Router::new(), |router, (name, kind, text)| {
        router.route(
            &format!("/assets/{name}"),
            get(async move || ([(header::CONTENT_TYPE, kind)], text)),
        )
    });
    assets
        .route("/sign-in", get(ask).post(sign_in))
        .route("/sign-out", post(sign_out))
        .with_state(gate)
}

/// Sends a browser that asked for a page to the form, and afterwards back.
pub(in crate::console) fn to_sign_in(request: &Request) -> Option<Response> {
    let wants_a_page =
        header_of(request, header::ACCEPT).is_some_and(|it| it.contains("text/html"));
    let asked = request.uri().path_and_query()?.as_str().trim_start_matches('/');
    let next = Place::parse(asked).filter(|_| wants_a_page && request.method() == Method::GET)?;
    let query = serde_urlencoded::to_string([("next", next.to_string())]).ok()?;
    Some(Redirect::to(&format!("{}sign-in?{query}", base_of(request))).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answers {
    token: String,
    name: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign-in.html")]
struct Form {
    answers: Answers,
    refused: bool,
}

async fn ask(Params(answers): Params<Answers>) -> Result<Html<String>, Problem> {
    Ok(Html(render(&Form { answers, refused: false })?))
}

async fn sign_in(State(gate): State<Arc<Gate>>, request: Request) -> Result<Response, Problem> {
    let secure = header_of(&request, header::ORIGIN).is_some_and(|it| it.starts_with("https:"));
    let body = read_body(request, "the form", MIB, BODY_TIME).await?;
    let answers: Answers = serde_urlencoded::from_bytes(&body).unwrap_or_default();
    let pass = Pass::of(&answers.token);
    if gate.access.role_of(Some(&pass)).is_none() {
        let form = render(&Form { answers, refused: true })?;
        return Ok((StatusCode::FORBIDDEN, Html(form)).into_response());
    }
    let session = Session { pass, operator: answers.name.trim().chars().take(64).collect() };
    // With no path, a cookie holds for the folder of this route, wherever that is mounted.
    let cookie = Cookie::build((gate.cookie_name(), session.encode()))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(secure)
        .max_age(SESSION);
    // It is written afresh, so it cannot lead to another site.
    let next = Place::parse(&answers.next).unwrap_or(Place::of(Page::Overview)).to_string();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&next)).into_response())
}

async fn sign_out(State(gate): State<Arc<Gate>>) -> impl IntoResponse {
    let cookie = Cookie::build(gate.cookie_name()).removal();
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to("sign-in"))
}
