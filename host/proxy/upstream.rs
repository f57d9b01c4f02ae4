//! Connections to workers.
//!
//! hyper's own pool is not used, because the proxy must know whether a request was sent, and must
//! be able to give up one connection.

use std::collections::HashMap;
use std::error::Error as StdError;
use std::pin::Pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::uri::{Authority, Uri};
use http::{Request, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::runtime::Handle;

use super::outgoing::{frame_as_http1, frame_as_http2};
use super::replay::Replay;
use crate::Address;
use crate::error::root_cause;
use crate::runtime::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// Shorter than servers keep an idle connection. A request that meets its closing cannot be repeated.
const MAX_IDLE: Duration = Duration::from_secs(1);

pub(super) enum SendError {
    /// The worker certainly has none of the request.
    NotSent(String),
    /// Nor can it ever be sent to this address.
    UnknownScheme,
    /// It may have been carried out.
    Broken(String),
}

pub(super) struct Upstreams(Arc<ByAddress>);

type ByAddress = Mutex<HashMap<Address, Arc<Upstream>>>;

struct Upstream {
    authority: Authority,
    speaks_only_http2: bool,
    /// The most recently used is last.
    idle: Mutex<Vec<(Instant, http1::SendRequest<Replay>)>>,
    /// With the time of its last use. It is locked while it connects, so that there is one.
    shared: tokio::sync::Mutex<Option<(Instant, http2::SendRequest<Replay>)>>,
}

impl Upstreams {
    pub fn start(runtime: &Handle) -> Self {
        let all = Arc::default();
        runtime.spawn(close_idle_connections(Arc::downgrade(&all)));
        Self(all)
    }

    pub async fn send(
        &self,
        address: &Address,
        request: Request<Replay>,
        needs_http2: bool,
    ) -> Result<Response<WorkerBody>, SendError> {
        let upstream = self.upstream(address)?;
        if needs_http2 || upstream.speaks_only_http2 {
            upstream.send_http2(request).await
        } else {
            upstream.send_http1(request).await
        }
    }

    fn upstream(&self, address: &Address) -> Result<Arc<Upstream>, SendError> {
        let mut all = lock(&self.0);
        if let Some(upstream) = all.get(address) {
            return Ok(Arc::clone(upstream));
        }
        let uri = address.as_str().parse::<Uri>().unwrap_or_default();
        let (Some(scheme @ ("http" | "h2c")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(SendError::UnknownScheme);
        };
        let upstream = Upstream {
            authority: authority.clone(),
            speaks_only_http2: scheme == "h2c",
            idle: Mutex::default(),
            shared: tokio::sync::Mutex::default(),
        };
        Ok(Arc::clone(all.entry(address.clone()).or_insert(Arc::new(upstream))))
    }
}

async fn close_idle_connections(all: Weak<ByAddress>) {
    while let Some(all) = all.upgrade() {
        lock(&all).retain(|_, upstream| upstream.close_idle() || Arc::strong_count(upstream) > 1);
        drop(all);
        tokio::time::sleep(MAX_IDLE).await;
    }
}

impl Upstream {
    async fn send_http1(
        self: Arc<Self>,
        mut request: Request<Replay>,
    ) -> Result<Response<WorkerBody>, SendError> {
        frame_as_http1(&mut request, &self.authority);
        let mut sender = match self.take_idle() {
            Some(sender) => sender,
            None => Box::pin(self.connect_http1()).await?,
        };
        let has_body = !request.body().is_end_stream();
        let response = sender.try_send_request(request).await?;
        // A server that refuses a request may leave its body unread, and then take it for the next
        // request, or close the connection without notice.
        let status = response.status();
        let is_reusable =
            status != StatusCode::SWITCHING_PROTOCOLS && !(has_body && status.as_u16() >= 400);
        let connection = is_reusable.then_some((self, sender));
        Ok(response.map(|body| WorkerBody { body, connection }))
    }

    fn take_idle(&self) -> Option<http1::SendRequest<Replay>> {
        let mut idle = lock(&self.idle);
        let index = idle.iter().rposition(|(_, sender)| sender.is_ready())?;
        let (since, sender) = idle.remove(index);
        (since.elapsed() < MAX_IDLE).then_some(sender)
    }

    async fn connect_http1(&self) -> Result<http1::SendRequest<Replay>, SendError> {
        let stream = self.connect().await?;
        let handshake = http1::Builder::new().writev(false).handshake(stream);
        let (sender, connection) = handshake.await.map_err(not_sent)?;
        tokio::spawn(connection.with_upgrades());
        Ok(sender)
    }

    async fn send_http2(
        &self,
        mut request: Request<Replay>,
    ) -> Result<Response<WorkerBody>, SendError> {
        frame_as_http2(&mut request, &self.authority);
        // The timeout covers the wait for another request's attempt to connect.
        let sender = tokio::time::timeout(CONNECT_TIMEOUT, Box::pin(self.shared_sender())).await;
        let response = sender.map_err(not_sent)??.try_send_request(request).await?;
        Ok(response.map(|body| WorkerBody { body, connection: None }))
    }

    async fn shared_sender(&self) -> Result<http2::SendRequest<Replay>, SendError> {
        let mut shared = self.shared.lock().await;
        let sender = match shared.take().filter(|(_, sender)| !sender.is_closed()) {
            Some((_, sender)) => sender,
            None => {
                let handshake = http2::handshake(TokioExecutor::new(), self.connect().await?);
                let (sender, connection) = handshake.await.map_err(not_sent)?;
                tokio::spawn(connection);
                sender
            }
        };
        *shared = Some((Instant::now(), sender.clone()));
        Ok(sender)
    }

    async fn connect(&self) -> Result<TokioIo<TcpStream>, SendError> {
        let host = self.authority.host().trim_matches(['[', ']']);
        let connecting = TcpStream::connect((host, self.authority.port_u16().unwrap_or(80)));
        let stream = tokio::time::timeout(CONNECT_TIMEOUT, connecting).await;
        let stream = stream.map_err(not_sent)?.map_err(not_sent)?;
        let _ = stream.set_nodelay(true);
        Ok(TokioIo::new(stream))
    }

    /// Returns whether any connection is left. One that is given up ends after its last response.
    fn close_idle(&self) -> bool {
        let has_shared = self.shared.try_lock().map_or(true, |mut shared| {
            shared.take_if(|(since, _)| since.elapsed() >= MAX_IDLE);
            shared.is_some()
        });
        let mut idle = lock(&self.idle);
        idle.retain(|(since, _)| since.elapsed() < MAX_IDLE);
        has_shared || !idle.is_empty()
    }
}

fn not_sent(error: impl StdError + 'static) -> SendError {
    SendError::NotSent(format!("cannot connect: {}", root_cause(&error)))
}

impl From<TrySendError<Request<Replay>>> for SendError {
    /// hyper gives the request back only if it has written none of it.
    fn from(mut error: TrySendError<Request<Replay>>) -> Self {
        match error.take_message() {
            Some(_) => not_sent(error.into_error()),
            None => Self::Broken(root_cause(&error.into_error()).to_string()),
        }
    }
}

/// A response's body. Dropping it returns its connection to the pool.
pub(super) struct WorkerBody {
    body: Incoming,
    connection: Option<(Arc<Upstream>, http1::SendRequest<Replay>)>,
}

impl Drop for WorkerBody {
    fn drop(&mut self) {
        if let Some((upstream, sender)) = self.connection.take() {
            lock(&upstream.idle).push((Instant::now(), sender));
        }
    }
}

impl Body for WorkerBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
