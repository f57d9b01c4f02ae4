//! Accepting connections, within limits that slow or numerous clients cannot exceed.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::http::{Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use super::Problem;

const MAX_CONNECTIONS: usize = 512;
/// How many more are told so at a time. The rest are closed unanswered.
const MAX_REFUSALS: usize = 128;
/// For a request's line and headers. It closes idle connections too.
const HEAD_TIME: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 64 * 1024;

/// Serves in the background until the process exits.
pub(crate) fn accept(mut listener: TcpListener, router: Router) {
    let full = Router::new().fallback(|| async {
        let detail = format!("this server has its limit of {MAX_CONNECTIONS} connections open");
        ([("connection", "close")], Problem(StatusCode::SERVICE_UNAVAILABLE, detail))
    });
    let tiers = [(MAX_CONNECTIONS, router), (MAX_REFUSALS, full)]
        .map(|(places, router)| (Arc::new(Semaphore::new(places)), router));
    tokio::spawn(async move {
        loop {
            let (stream, peer) = axum::serve::Listener::accept(&mut listener).await;
            let Some((place, router)) = tiers.iter().find_map(|(places, router)| {
                Some((Arc::clone(places).try_acquire_owned().ok()?, router.clone()))
            }) else {
                continue;
            };
            let _ = stream.set_nodelay(true);
            let router = TowerToHyperService::new(router);
            let service = service_fn(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(ConnectInfo(peer));
                router.call(request)
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEAD_TIME)
                .max_buf_size(HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%error, "a connection failed");
                }
                drop(place);
            });
        }
    });
}
