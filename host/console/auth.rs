//! Middleware that checks a request's token, origin and host.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use cookie::Cookie;

use super::access::{AccessRole, TokenHash};
use super::{Access, Problem};
use crate::Admin;

const OPERATOR_HEADER: &str = "leasehold-operator";

pub(super) struct Authenticator {
    pub admin: Admin,
    pub access: Access,
}

#[derive(Clone)]
pub(super) struct Principal {
    pub role: AccessRole,
    pub has_cookie: bool,
}

/// The content of the sign-in cookie.
pub(super) struct SessionCookie {
    pub hash: TokenHash,
    pub operator: String,
}

impl SessionCookie {
    pub fn encode(&self) -> String {
        format!("{}.{}", self.hash.to_hex(), hex::encode(&self.operator))
    }

    fn decode(text: &str) -> Option<Self> {
        let (hash, operator) = text.split_once('.')?;
        let operator = String::from_utf8(hex::decode(operator).ok()?).ok()?;
        Some(Self { hash: TokenHash::from_hex(hash)?, operator })
    }
}

impl Authenticator {
    /// Cookies ignore ports, and one host may serve several fleets.
    pub fn cookie_name(&self) -> String {
        format!("leasehold-{}", self.admin.app())
    }

    fn session(&self, request: &Request) -> Option<SessionCookie> {
        let lines = request.headers().get_all(header::COOKIE).iter();
        let lines = lines.map(|line| String::from_utf8_lossy(line.as_bytes()));
        let cookies = lines.flat_map(Cookie::split_parse).flatten();
        let ours = cookies.filter(|cookie| cookie.name() == self.cookie_name());
        let mut sessions = ours.filter_map(|cookie| SessionCookie::decode(cookie.value()));
        sessions.find(|session| self.access.role_of(Some(&session.hash)).is_some())
    }
}

pub(super) fn header_of(request: &Request, name: impl header::AsHeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| str::from_utf8(value.as_bytes()).unwrap_or_default())
}

fn host_of(request: &Request) -> Option<&str> {
    header_of(request, header::HOST).or(request.uri().authority().map(|it| it.as_str()))
}

/// Gives the redirect to the sign-in form, if the request is from a browser.
pub(super) type SignInRedirect = fn(&Request) -> Option<Response>;

/// A safe method needs either token, and any other the admin's, so no route can be left unguarded.
/// The route is given an [`Admin`] that acts in the caller's name.
pub(super) async fn require_role(
    State((auth, to_sign_in)): State<(Arc<Authenticator>, SignInRedirect)>,
    mut request: Request,
    next: Next,
) -> Response {
    let (hash, session) = (TokenHash::from_bearer(request.headers()), auth.session(&request));
    let Some(role) = auth.access.role_of(hash.as_ref().or(session.as_ref().map(|it| &it.hash)))
    else {
        return to_sign_in(&request).unwrap_or_else(|| {
            let detail = "this needs a valid token; send it as `Authorization: Bearer TOKEN`";
            Problem(StatusCode::UNAUTHORIZED, detail.into()).into_response()
        });
    };
    if role < AccessRole::Admin && !request.method().is_safe() {
        let detail = "a viewer may only look; this needs the admin token";
        return Problem(StatusCode::FORBIDDEN, detail.into()).into_response();
    }

    let name = header_of(&request, OPERATOR_HEADER).or(session.as_ref().map(|it| &*it.operator));
    let name: String =
        name.filter(|it| !it.is_empty()).unwrap_or("someone").chars().take(64).collect();
    let operator = match request.extensions().get::<ConnectInfo<SocketAddr>>() {
        Some(ConnectInfo(peer)) => format!("{name} over HTTP from {}", peer.ip()),
        None => format!("{name} over HTTP"),
    };
    request.extensions_mut().insert(auth.admin.acting_as(&operator));
    request.extensions_mut().insert(Principal { role, has_cookie: session.is_some() });
    next.run(request).await
}

pub(super) async fn require_same_origin(request: Request, next: Next) -> Response {
    // A page cannot add a header to a request for another origin, so a proxy's can be trusted.
    let hosts = [host_of(&request), header_of(&request, "x-forwarded-host")];
    let same_origin = match header_of(&request, "sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => header_of(&request, header::ORIGIN).is_none_or(|origin| {
            origin.split_once("://").is_some_and(|(_, host)| hosts.contains(&Some(host)))
        }),
    };
    if same_origin || request.method().is_safe() {
        return next.run(request).await;
    }
    Problem(StatusCode::FORBIDDEN, "a page of another origin may not change the fleet".into())
        .into_response()
}

pub(super) async fn require_known_host(
    State(auth): State<Arc<Authenticator>>,
    request: Request,
    next: Next,
) -> Response {
    if host_of(&request).is_none_or(|host| auth.access.allows_host(host)) {
        return next.run(request).await;
    }
    let detail = "with no token, this server answers to localhost alone; give it a token, or name \
                  this host with --allowed-host";
    Problem(StatusCode::FORBIDDEN, detail.into()).into_response()
}
