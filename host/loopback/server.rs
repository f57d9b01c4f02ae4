//! An HTTP server for the programs on this machine, and for no browser.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn, map_request, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tokio::sync::Semaphore;
use tower_http::timeout::RequestBodyTimeoutLayer;

use crate::console::extract::host_name;
use crate::console::{Listener, Problem, discard_unread_body};
use crate::{Error, Result};

const MAX_BODY_BYTES: usize = 64 * 1024;
/// Further ones wait their turn.
const MAX_CONNECTIONS: usize = 512;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// A request's place in line. Each connection carries one request, and they are accepted in order,
/// so one that was sent after another has the higher number, whichever is read first.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Arrival(u64);

pub(super) type Arrived = Extension<Arrival>;

pub(crate) struct LocalServer(Listener);

impl LocalServer {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        if !address.ip().is_loopback() {
            return Err(Error::Invalid(format!(
                "whoever can reach {address} could take leases; listen on 127.0.0.1, and run the \
                 client on the same machine or in the same pod"
            )));
        }
        Listener::bind(address).await.map(Self)
    }

    pub fn url(&self) -> &str {
        &self.0.url
    }

    /// Serves in the background until the process exits.
    pub fn start(self, routes: Router) {
        let router = routes
            .fallback(async || Problem(StatusCode::NOT_FOUND, "there is no such route".into()))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(RequestBodyTimeoutLayer::new(READ_TIMEOUT))
            .layer(from_fn(refuse_browsers))
            .layer(map_request(discard_unread_body))
            .layer(map_response(Problem::from_plain_error));
        tokio::spawn(self.serve(router));
    }

    async fn serve(mut self, router: Router) {
        let (room, mut last) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arrival(0));
        while let Ok(place) = Arc::clone(&room).acquire_owned().await {
            last.0 += 1;
            self.0.accept().await.for_one_request().serve(router.clone(), last, place);
        }
    }
}

async fn refuse_browsers(request: Request, next: Next) -> Response {
    match objection(request.headers()) {
        Some(detail) => Problem(StatusCode::FORBIDDEN, detail.into()).into_response(),
        None => next.run(request).await,
    }
}

/// A browser names the origin of every request that can change anything. A page that has made its
/// own name resolve to this machine also shows in the host.
fn objection(headers: &HeaderMap) -> Option<&'static str> {
    let host = headers.get(header::HOST).and_then(|it| host_name(it.to_str().ok()?));
    let is_local = host.is_some_and(|host| {
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    if headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site") {
        Some("this API is for programs on this machine, and takes no request from a web page")
    } else if !is_local {
        Some("this API answers only to localhost or a loopback address as the host")
    } else {
        None
    }
}
