//! The routes that need no token: signing in and out, and static assets.

use std::sync::Arc;

use askama::Template;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use serde::Deserialize;

use super::url::PageUrl;
use super::{base_of, to_html};
use crate::console::access::TokenHash;
use crate::console::auth::{Authenticator, header_of, operator_name};
use crate::console::extract::{BODY_TIMEOUT, MIB, read_body};
use crate::console::{Params, Problem, session_cookie};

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
    requires_token: bool,
    refused: bool,
}

async fn show_form(
    auth: State<Arc<Authenticator>>,
    Params(fields): Params<SignInFields>,
) -> Result<Html<String>, Problem> {
    let requires_token = auth.access.requires_token();
    Ok(Html(to_html(&SignInPage { fields, requires_token, refused: false })?))
}

async fn sign_in(
    auth: State<Arc<Authenticator>>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response, Problem> {
    let body = read_body(request, "the form", MIB, BODY_TIMEOUT).await?;
    let fields: SignInFields = serde_urlencoded::from_bytes(&body).unwrap_or_default();
    let Some(role) = auth.access.role_of(Some(&TokenHash::of(&fields.token))) else {
        let form = to_html(&SignInPage { fields, requires_token: true, refused: true })?;
        return Ok((StatusCode::FORBIDDEN, Html(form)).into_response());
    };
    // The browser is about to forget its old cookie, and could then never sign that one out.
    auth.sign_out(&headers);
    let id = auth.sessions.open(role, operator_name(&fields.name));
    let cookie = session_cookie::setting(&headers, id);
    // The URL is rebuilt from its parts, so it cannot redirect to another site.
    let next = PageUrl::parse(&fields.next).unwrap_or_default().to_string();
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(&next)).into_response())
}

async fn sign_out(auth: State<Arc<Authenticator>>, headers: HeaderMap) -> impl IntoResponse {
    auth.sign_out(&headers);
    let next = if auth.access.requires_token() { "sign-in" } else { "overview" };
    ([(header::SET_COOKIE, session_cookie::removal(&headers))], Redirect::to(next))
}
