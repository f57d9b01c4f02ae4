//! Callers' connections, in HTTP/1.1 or in HTTP/2 with prior knowledge.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Proxy;
use crate::listener::{Connection, Listener};

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 20_000;
/// Longer than load balancers keep an idle connection, so that they are the ones to close it.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_HEADER_BYTES: u32 = 64 * 1024;

pub(super) async fn accept_connections(proxy: Arc<Proxy>, mut listener: Listener) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let accepting = async {
        for (index, event_loop) in proxy.event_loops.iter().enumerate().cycle() {
            let Ok(slot) = Arc::clone(&slots).acquire_owned().await else { return };
            let Connection { stream, peer, .. } = listener.accept().await;
            // So that the event loop's own reactor can watch it.
            if let Ok(stream) = stream.into_std() {
                let serving = serve(Arc::clone(&proxy), index, stream, peer.ip(), slot);
                proxy.connections.spawn_on(serving, &event_loop.runtime);
            }
        }
    };
    proxy.stopping.run_until_cancelled(accepting).await;
}

async fn serve(
    proxy: Arc<Proxy>,
    event_loop: usize,
    stream: std::net::TcpStream,
    peer: IpAddr,
    _slot: OwnedSemaphorePermit,
) {
    let Ok(stream) = TcpStream::from_std(stream) else { return };
    // Telling the protocol from the first bytes has no timeout of its own.
    let first_bytes = tokio::time::timeout(IDLE_TIMEOUT, stream.readable());
    if !matches!(proxy.stopping.run_until_cancelled(first_bytes).await, Some(Ok(Ok(())))) {
        return;
    }
    let Ok(caller) = peer.to_string().parse::<http::HeaderValue>() else { return };
    let service = service_fn(|request| {
        let (proxy, caller) = (Arc::clone(&proxy), caller.clone());
        async move {
            let upstreams = &proxy.event_loops[event_loop].upstreams;
            Ok::<_, Infallible>(proxy.answer(request, caller, upstreams).await)
        }
    });
    let builder = builder();
    let mut serving = pin!(builder.serve_connection_with_upgrades(TokioIo::new(stream), service));
    let outcome = tokio::select! {
        biased;
        outcome = &mut serving => outcome,
        () = proxy.stopping.cancelled() => {
            serving.as_mut().graceful_shutdown();
            serving.await
        }
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a caller's connection failed");
    }
}

fn builder() -> Builder<TokioExecutor> {
    let mut builder = Builder::new(TokioExecutor::new());
    // For small messages, copying them together is cheaper than a vectored write.
    (builder.http1().writev(false).timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT))
        .max_buf_size(MAX_HEADER_BYTES as usize);
    (builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT))
        .max_header_list_size(MAX_HEADER_BYTES);
    builder
}
