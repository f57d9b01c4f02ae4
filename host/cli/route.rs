//! `leasehold route`, with its health checks and metrics.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use bytesize::ByteSize;
use tokio::sync::SetOnce;

use super::options::{FleetOptions, IfMissing, address, duration};
use super::output::print_line;
use super::{serve, startup};
use crate::console::Problem;
use crate::listener::Listener;
use crate::proxy::{KeySource, Proxy, ProxySettings};
use crate::supervisor::{FileLimit, Signals};
use crate::{Directory, Error, Result, metrics};

const LONGEST_WAIT: Duration = Duration::from_hours(1);

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
    /// Where callers reach it
    #[arg(long, env = "LEASEHOLD_ROUTE_LISTEN", value_name = "ADDR", value_parser = address, default_value = "127.0.0.1:8000")]
    listen: SocketAddr,

    /// Where a request has its key: header:NAME, path:INDEX (from 0), query:NAME or cookie:NAME
    ///
    /// In /rooms/lobby, path:1 is lobby. All but a header are percent-decoded.
    #[arg(long, env = "LEASEHOLD_ROUTE_KEY", value_name = "SOURCE")]
    key: KeySource,

    /// Hash what the request has there to one of N shards; N must be the application's
    #[arg(long, env = "LEASEHOLD_SHARDS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    shards: Option<u32>,

    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "LEASEHOLD_ROUTE_STATUS_LISTEN", value_name = "ADDR", value_parser = address)]
    status_listen: Option<SocketAddr>,

    /// How long a request may wait for its lease to have a holder
    #[arg(long, env = "LEASEHOLD_ROUTE_MAX_WAIT", value_name = "TIME", value_parser = duration, default_value = "30s")]
    max_wait: Duration,

    /// How many requests may wait at once
    #[arg(long, env = "LEASEHOLD_ROUTE_MAX_HELD", value_name = "N", default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_held: u32,

    /// How much of one request's body is kept, so that it can be sent to the next holder
    ///
    /// A larger body is still forwarded, and gets 503 only if it has to be sent again.
    #[arg(long, env = "LEASEHOLD_ROUTE_MAX_REPLAY_BYTES", value_name = "SIZE", value_parser = size, default_value = "1MiB")]
    max_replay_bytes: u32,

    /// How much is kept of all bodies together
    #[arg(long, env = "LEASEHOLD_ROUTE_MAX_HELD_BYTES", value_name = "SIZE", value_parser = size, default_value = "64MiB")]
    max_held_bytes: u32,

    /// After a signal, how long open requests and WebSockets may go on
    #[arg(long, env = "LEASEHOLD_ROUTE_STOP_TIMEOUT", value_name = "TIME", value_parser = duration, default_value = "25s")]
    stop_timeout: Duration,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let Options { key, shards, max_wait, max_held, max_replay_bytes, max_held_bytes, .. } = options;
    fleet.location()?;
    if max_wait.is_zero() || max_wait > LONGEST_WAIT {
        return Err(Error::Invalid("--max-wait must be above zero and at most 1h".into()));
    }
    // Each request in flight needs two sockets.
    FileLimit::raise();
    let (listener, started) = (Listener::bind(options.listen).await?, Arc::new(SetOnce::new()));
    if let Some(address) = options.status_listen {
        let listener = Listener::bind_for("--status-listen", address).await?;
        print_line(format!("Status: {}", listener.url));
        tokio::spawn(serve::accept_connections(listener, status_routes(Arc::clone(&started))));
    }
    let mut signals = Signals::to_stop()?;
    let open = || async { Directory::open(fleet.open(IfMissing::Refuse).await?).await };
    let Some(directory) = startup::start(&mut signals, open).await? else { return Ok(()) };
    // With no count stored, the first worker has yet to start.
    if let Some(shards) = shards.filter(|_| directory.has_shard_count()) {
        directory.shard_of("", shards)?;
    }

    let url = listener.url.clone();
    let threads = std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
    let settings = ProxySettings {
        key,
        shards,
        max_wait,
        max_held,
        max_replay_bytes,
        max_held_bytes,
        threads,
    };
    let proxy = Proxy::start(listener, directory, settings)?;
    let _ = started.set(Arc::clone(&proxy));
    print_line(format!("Router: {url}"));

    signals.first().await;
    tracing::info!("finishing the open requests; signal again to stop at once");
    tokio::select! {
        () = proxy.stop() => {}
        () = tokio::time::sleep(options.stop_timeout) => tracing::warn!("closing the connections that are still open"),
        () = signals.again() => return Err(Error::System("stopped before the open requests had ended".into())),
    }
    Ok(())
}

fn size(text: &str) -> Result<u32, &'static str> {
    let bytes = text.trim().parse::<ByteSize>().ok().and_then(|it| it.as_u64().try_into().ok());
    bytes.ok_or("write a size below 4GiB, such as 65536, 500KB or 8MiB")
}

type StartedProxy = Arc<SetOnce<Arc<Proxy>>>;

/// They have a port of their own, since every path of the proxy's is the workers'.
fn status_routes(proxy: StartedProxy) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .with_state(proxy)
}

async fn ready(State(proxy): State<StartedProxy>) -> Result<&'static str, Problem> {
    let starting = || Some("this router is waiting for its store; its log says why".to_owned());
    match proxy.get().map_or_else(starting, |proxy| proxy.why_unready()) {
        Some(cause) => Err(Problem(StatusCode::SERVICE_UNAVAILABLE, cause)),
        None => Ok("ready\n"),
    }
}

async fn scrape(State(proxy): State<StartedProxy>) -> impl IntoResponse {
    let text = proxy.get().map_or_else(metrics::metrics, |proxy| proxy.metrics());
    ([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], text)
}
