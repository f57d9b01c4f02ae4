//! The routes that need no token: signing in and out, and static assets.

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

use super::url::PageUrl;
use super::{base_of, to_html};
use crate::console::access::TokenHash;
use crate::console::auth::{Authenticator, SessionCookie, header_of};
use crate::console::extract::{BODY_TIMEOUT, MIB, read_body};
use crate::console::{Params, Problem};

const SESSION_LIFETIME: Duration = Duration::days(30);
const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 9] = [
    ("style.css", "text/css; charset=utf-8", include_str!("../../../web/style.css")),
    ("icon.svg", "image/svg+xml", include_str!("../../../web/icon.svg")),
    ("live.js", SCRIPT, include_str!("../../../web/live.js")),
    ("morph.js", SCRIPT, include_str!("../../../web/morph.js")),
    ("forms.js", SCRIPT, include_str!("../../../web/forms.js")),
    ("changes.js", SCRIPT, include_str!("../../../web/changes.js")),
    ("policies.js", SCRIPT, include_str!("../../../web/policies.js")),
    ("steady.js", SCRIPT, include_str!("../../../web/steady.js")),
    ("tiles.js", SCRIPT, include_str!("../../../web/tiles.js")),
];

pub(in crate::console) fn public_routes(auth: Arc<Authenticator>) -> Router {
    let mut router = Router::new()
        .route("/sign-in", get(show_form).post(sign_in))
        .route("/sign-out", post(sign_out));
    for (name, kind, text) in ASSETS {
        let asset = get(async move || ([(header::CONTENT_TYPE, kind)], text));
        router = router.route(&format!("/assets/{name}"), asset);
    }
    router.with_state(auth)
}

/// Sends a browser that asked for a page to the form, and afterwards back.
pub(in crate::console) fn to_sign_in(request: &Request) -> Option<Response> {
    let wants_a_page =
        header_of(request, header::ACCEPT).is_some_and(|it| it.contains("text/html"));
    let asked = request.uri().path_and_query()?.as_str().trim_start_matches('/');
    let next = PageUrl::parse(asked).filter(|_| wants_a_page && request.method() == Method::GET)?;
    let query = serde_urlencoded::to_string([("next", next.to_string())]).ok()?;
    Some(Redirect::to(&format!("{}sign-in?{query}", base_of(request))).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignInFields {
    token: String,
    name: String,
    next: String,
}

#[derive(Template)]
#[template(path = "sign-in.html")]
struct SignInPage {
    fields: SignInFields,
    refused: bool,
}

async fn show_form(Params(fields): Params<SignInFields>) -> Result<Html<String>, Problem> {
    Ok(Html(to_html(&SignInPage { fields, refused: false })?))
}

async fn sign_in(auth: State<Arc<Authenticator>>, request: Request) -> Result<Response, Problem> {
    let secure = header_of(&request, header::ORIGIN).is_some_and(|it| it.starts_with("https:"));
    let body = read_body(request, "the form", MIB, BODY_TIMEOUT).await?;
    let fields: SignInFields = serde_urlencoded::from_bytes(&body).unwrap_or_default();
    let hash = TokenHash::of(&fields.token);
    if auth.access.role_of(Some(&hash)).is_none() {
        let form = to_html(&SignInPage { fields, refused: true })?;
        return Ok((StatusCode::FORBIDDEN, Html(form)).into_response());
    }
    let session = SessionCookie { hash, operator: fields.name.trim().chars().take(64).collect() };
    // With no path, a cookie holds for the folder of this route, wherever that is mounted.
    let cookie = Cookie::build((auth.cookie_name(), session.encode()))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(secure)
        .max_age(SESSION_LIFETIME);
    // The URL is rebuilt from its parts, so it cannot redirect to another site.
    let next = PageUrl::parse(&fields.next).unwrap_or_default().to_string();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&next)).into_response())
}

async fn sign_out(State(auth): State<Arc<Authenticator>>) -> impl IntoResponse {
    let cookie = Cookie::build(auth.cookie_name()).removal();
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to("sign-in"))
}
