//! An HTTP server that accepts only local programs, and rejects browsers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, map_request, map_response};
use axum::response::{IntoResponse, Response};
use tokio::sync::Semaphore;
use tower_http::timeout::RequestBodyTimeoutLayer;

use crate::console::extract::host_name;
use crate::console::{Problem, discard_unread_body};
use crate::listener::Listener;
use crate::{Error, Result};

const MAX_BODY_BYTES: usize = 64 * 1024;
/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 512;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Each connection carries one request, and connections are accepted in order,
/// so a request that was sent later has the higher number, whichever is read first.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct RequestNumber(u64);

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
        let (slots, mut last) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), RequestNumber(0));
        while let Ok(slot) = Arc::clone(&slots).acquire_owned().await {
            last.0 += 1;
            let mut connection = self.0.accept().await;
            connection.keep_alive = false;
            connection.serve(router.clone(), last, slot);
        }
    }
}

/// A browser sends its origin with every request that can change anything. The check of the host
/// guards against DNS rebinding.
async fn refuse_browsers(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let host = headers.get(header::HOST).and_then(|it| host_name(it.to_str().ok()?));
    let is_local = host.is_some_and(|host| {
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    });
    let detail = if headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site") {
        "this API is for programs on this machine, and takes no request from a web page"
    } else if !is_local {
        "this API answers only to localhost or a loopback address as the host"
    } else {
        return next.run(request).await;
    };
    Problem(StatusCode::FORBIDDEN, detail.into()).into_response()
}
