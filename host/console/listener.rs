//! Listening, and serving one connection. The console and the loopback API each add their rules.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Error, Result};

/// For a request's line and headers. It closes idle connections too.
const HEAD_TIME: Duration = Duration::from_secs(10);
const HEAD_BYTES: usize = 64 * 1024;

pub(crate) struct Listener {
    socket: TcpListener,
    pub url: String,
}

pub(crate) struct Connection {
    stream: TcpStream,
    pub peer: SocketAddr,
    keep_alive: bool,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        let refused = |error: std::io::Error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "the port is already in use".to_owned(),
                _ => error.to_string(),
            };
            Error::System(
                format!("cannot listen on {address}: {cause}; choose another with --listen").into(),
            )
        };
        let socket = TcpListener::bind(address).await.map_err(refused)?;
        let url = format!("http://{}", socket.local_addr().map_err(refused)?);
        Ok(Self { socket, url })
    }

    /// It waits out a failure, such as a process that is out of files.
    pub async fn accept(&mut self) -> Connection {
        let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
        let _ = stream.set_nodelay(true);
        Connection { stream, peer, keep_alive: true }
    }
}

impl Connection {
    pub fn for_one_request(self) -> Self {
        Self { keep_alive: false, ..self }
    }

    /// Serves in the background, and then gives up `place`. Each request carries `extension`.
    pub fn serve(
        self,
        router: Router,
        extension: impl Copy + Send + Sync + 'static,
        place: OwnedSemaphorePermit,
    ) {
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(extension);
            router.call(request)
        });
        let connection = http1::Builder::new()
            .keep_alive(self.keep_alive)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(HEAD_BYTES)
            .serve_connection(TokioIo::new(self.stream), service);
        tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%error, "a connection failed");
            }
            drop(place);
        });
    }
}
