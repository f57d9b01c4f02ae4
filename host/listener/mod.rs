//! The binary's TCP listener and HTTP connections, for the console, the loopback API and the proxy.

mod caller;
#[cfg(target_os = "linux")]
mod sock_diag;
mod socket_owner;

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
use tokio::net::{TcpListener, TcpSocket, TcpStream};

pub(crate) use self::caller::Caller;
use crate::{Cause, Error, Result};

/// For a request's line and headers. It closes idle connections too.
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// A connection that finds this many waiting is tried again only after a second.
const BACKLOG: u32 = 4096;

pub(crate) struct Listener {
    socket: TcpListener,
    pub url: String,
}

pub(crate) struct Connection {
    pub stream: TcpStream,
    pub peer: SocketAddr,
    pub keep_alive: bool,
}

impl Listener {
    pub async fn bind(address: SocketAddr) -> Result<Self> {
        Self::bind_for("--listen", address).await
    }

    /// An error names the flag that gave the address.
    pub async fn bind_for(flag: &str, address: SocketAddr) -> Result<Self> {
        let bind_failed = |error: std::io::Error| {
            let cause = match error.kind() {
                ErrorKind::AddrInUse => "the port is already in use".to_owned(),
                _ => error.to_string(),
            };
            let message =
                format!("cannot listen on {address}: {cause}; choose another with {flag}");
            Error::System(Cause::new(message, error))
        };
        let socket = listen(address).map_err(bind_failed)?;
        let url = format!("http://{}", socket.local_addr().map_err(bind_failed)?);
        Ok(Self { socket, url })
    }

    /// Retries after an error, such as too many open files.
    pub async fn accept(&mut self) -> Connection {
        let (stream, peer) = axum::serve::Listener::accept(&mut self.socket).await;
        let _ = stream.set_nodelay(true);
        Connection { stream, peer, keep_alive: true }
    }
}

impl Connection {
    /// Returns when the connection closes. Each request carries `extension` and a [`Caller`].
    pub async fn serve(self, router: Router, extension: impl Copy + Send + Sync + 'static) {
        let Ok(server) = self.stream.local_addr() else { return };
        let caller = Caller::new(self.peer, server);
        let router = TowerToHyperService::new(router);
        let service = service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(extension);
            request.extensions_mut().insert(caller.clone());
            router.call(request)
        });
        let connection = http1::Builder::new()
            .keep_alive(self.keep_alive)
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(self.stream), service);
        if let Err(error) = connection.await {
            tracing::debug!(%error, "a connection failed");
        }
    }
}

fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}
