//! An HTTP server that accepts only local programs, and rejects browsers.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn, from_fn_with_state, map_request, map_response};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Router};
use tokio::sync::Semaphore;
use tower_http::timeout::RequestBodyTimeoutLayer;

use super::connections::{Connections, RequestNumber};
use crate::console::extract::host_name;
use crate::console::{Problem, discard_unread_body};
use crate::listener::Listener;
use crate::{Error, Result};

const MAX_BODY_BYTES: usize = 64 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct LocalServer {
    listener: Listener,
    connections: Arc<Connections>,
}

impl LocalServer {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        if !address.ip().is_loopback() {
            return Err(Error::Invalid(format!(
                "whoever can reach {address} could take leases; listen on 127.0.0.1, and run the \
                 client on the same machine or in the same pod"
            )));
        }
        Ok(Self {
            listener: Listener::bind(address).await?,
            connections: Arc::new(Connections::new()),
        })
    }

    pub fn url(&self) -> &str {
        &self.listener.url
    }

    /// Lets requests for these routes take a third of the connections, and refuses any more at once.
    /// The other routes then do not wait behind them.
    pub fn with_bounded_share(&self, routes: Router) -> Router {
        let slots = Arc::new(Semaphore::new(self.connections.limit / 3));
        routes.route_layer(from_fn_with_state(slots, refuse_when_busy))
    }

    /// Serves in the background until the process exits.
    pub fn start(self, routes: Router) {
        let connections = Arc::clone(&self.connections);
        let note_request = move |number: Extension<RequestNumber>, request: Request| {
            connections.no_longer_idle(*number);
            std::future::ready(request)
        };
        let router = routes
            .fallback(async || Problem(StatusCode::NOT_FOUND, "there is no such route".into()))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
            .layer(RequestBodyTimeoutLayer::new(READ_TIMEOUT))
            .layer(from_fn(refuse_browsers))
            .layer(map_request(discard_unread_body))
            .layer(map_request(note_request))
            .layer(map_response(Problem::from_plain_error));
        tokio::spawn(self.serve(router));
    }

    async fn serve(mut self, router: Router) {
        for number in (1..).map(RequestNumber) {
            let slot = self.connections.make_room().await;
            let mut connection = self.listener.accept().await;
            connection.keep_alive = false;
            let connections = Arc::clone(&self.connections);
            let (close, serving) =
                (connections.opened(number), connection.serve(router.clone(), number));
            tokio::spawn(async move {
                close.run_until_cancelled(serving).await;
                connections.no_longer_idle(number);
                drop(slot);
            });
        }
    }
}

async fn refuse_when_busy(slots: State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let Ok(_slot) = slots.try_acquire() else {
        let detail = "too many requests are in progress, and this one did nothing; send it again";
        return Problem(StatusCode::SERVICE_UNAVAILABLE, detail.into()).into_response();
    };
    next.run(request).await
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
