//! Keeping other sites' pages from using a browser to reach a server that trusts its own machine.

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::problem::Problem;

fn header_of(request: &Request, name: impl header::AsHeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

pub(super) async fn require_same_origin(request: Request, next: Next) -> Response {
    let origin = header_of(&request, header::ORIGIN);
    let same_origin = match header_of(&request, "sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => origin.is_none_or(|origin| {
            origin.split_once("://").map(|(_, host)| host) == header_of(&request, header::HOST)
        }),
    };
    if same_origin || request.method().is_safe() {
        return next.run(request).await;
    }
    Problem(StatusCode::FORBIDDEN, "a page of another origin may not change the fleet".into())
        .into_response()
}

/// A foreign name that resolves to this machine would make a foreign page's requests same-origin.
#[cfg(feature = "cli")]
pub(crate) async fn require_local_host(request: Request, next: Next) -> Response {
    let authority = header_of(&request, header::HOST).and_then(|host| host.parse().ok());
    let local = authority.is_some_and(|authority: axum::http::uri::Authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse::<std::net::IpAddr>().is_ok()
    });
    if local || ["/healthz", "/readyz"].contains(&request.uri().path()) {
        return next.run(request).await;
    }
    let detail = "this server answers to localhost alone; start it with --allow-unauthenticated to \
                  reach it by another name";
    Problem(StatusCode::FORBIDDEN, detail.into()).into_response()
}
