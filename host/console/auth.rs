//! Middleware that checks a request's token, origin and host.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{ConnectInfo, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;

use super::access::{AccessRole, TokenHash};
use super::sessions::{Session, Sessions};
use super::{Access, Problem, session_cookie};
use crate::Admin;

const OPERATOR_HEADER: &str = "leasehold-operator";
const MAX_NAME_CHARS: usize = 64;

pub(super) struct Authenticator {
    admin: Admin,
    pub access: Access,
    pub sessions: Sessions,
}

#[derive(Clone)]
pub(super) struct Principal {
    pub role: AccessRole,
    /// The caller's own claim, for the history.
    pub name: Option<String>,
    /// Whether the caller is signed in, and so can sign out.
    pub has_cookie: bool,
    /// If not, signing in only gives a name.
    pub requires_token: bool,
}

impl Authenticator {
    pub fn new(admin: Admin, access: Access) -> Self {
        Self { sessions: Sessions::new(admin.client().env.clone()), admin, access }
    }

    pub fn sign_out(&self, headers: &HeaderMap) {
        session_cookie::ids_in(headers).into_iter().for_each(|id| self.sessions.close(id));
    }

    fn session(&self, headers: &HeaderMap) -> Option<Session> {
        session_cookie::ids_in(headers).into_iter().find_map(|id| self.sessions.get(id))
    }

    /// A request's headers count before its session.
    fn principal(&self, request: &Request, session: Option<&Session>) -> Option<Principal> {
        let role = match (TokenHash::from_bearer(request.headers()), session) {
            (None, Some(session)) => session.role,
            (hash, _) => self.access.role_of(hash.as_ref())?,
        };
        let name = header_of(request, OPERATOR_HEADER).and_then(operator_name);
        Some(Principal {
            role,
            name: name.or_else(|| session?.name.clone()),
            has_cookie: session.is_some(),
            requires_token: self.access.requires_token(),
        })
    }
}

pub(super) fn operator_name(typed: &str) -> Option<String> {
    Some(String::from_iter(typed.trim().chars().take(MAX_NAME_CHARS))).filter(|it| !it.is_empty())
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
    let session = auth.session(request.headers());
    let Some(principal) = auth.principal(&request, session.as_ref()) else {
        return to_sign_in(&request).unwrap_or_else(|| {
            let detail = "this needs a valid token; send it as `Authorization: Bearer TOKEN`";
            Problem(StatusCode::UNAUTHORIZED, detail.into()).into_response()
        });
    };
    if principal.role < AccessRole::Admin && !request.method().is_safe() {
        let detail = "a viewer may only look; this needs the admin token";
        return Problem(StatusCode::FORBIDDEN, detail.into()).into_response();
    }

    let name = principal.name.as_deref().unwrap_or("someone");
    let operator = match request.extensions().get::<ConnectInfo<SocketAddr>>() {
        Some(ConnectInfo(peer)) => format!("{name} over HTTP from {}", peer.ip()),
        None => format!("{name} over HTTP"),
    };
    request.extensions_mut().insert(auth.admin.acting_as(&operator));
    request.extensions_mut().insert(principal);
    let response = next.run(request).await;
    match session {
        Some(session) if is_event_stream(&response) => {
            cut_off(response, auth.sessions.end_of(session))
        }
        _ => response,
    }
}

fn is_event_stream(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE);
    kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"))
}

fn cut_off(response: Response, end: impl Future<Output: Send> + Send + 'static) -> Response {
    response.map(|body| Body::from_stream(body.into_data_stream().take_until(end)))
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
