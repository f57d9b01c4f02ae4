//! The demo's router, and the callers that send requests through it.

use std::collections::VecDeque;
use std::net::Ipv4Addr;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, to_bytes};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval};

use crate::console::DemoTraffic;
use crate::listener::Listener;
use crate::proxy::{KeySource, Proxy, ProxySettings};
use crate::runtime::lock;
use crate::{Directory, Result};

const REQUEST_INTERVAL: Duration = Duration::from_millis(20);
/// Each needs three sockets, and a process may usually open 1,024.
const MAX_IN_FLIGHT: u32 = 200;
const WINDOW: Duration = Duration::from_secs(10);

/// Returns the router's URL. A request's key is the second segment of its path.
pub(super) async fn start_router(directory: Directory) -> Result<String> {
    let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into()).await?;
    let settings = ProxySettings {
        key: KeySource::Path(1),
        shards: None,
        max_wait: Duration::from_secs(15),
        max_held: MAX_IN_FLIGHT * 2,
        max_replay_bytes: 1 << 20,
        max_held_bytes: 16 << 20,
        threads: NonZeroUsize::MIN,
    };
    let url = listener.url.clone();
    Proxy::start(listener, directory, settings)?;
    Ok(url)
}

#[derive(Default)]
struct Tally {
    requests: usize,
    errors: usize,
    /// When each ended, and how long it took.
    recent: VecDeque<(Instant, Duration)>,
}

impl Tally {
    fn add(&mut self, took: Duration, succeeded: bool) -> DemoTraffic {
        self.requests += 1;
        self.errors += usize::from(!succeeded);
        self.recent.retain(|(ended, _)| ended.elapsed() < WINDOW);
        self.recent.push_back((Instant::now(), took));
        let mut sorted = Vec::from_iter(self.recent.iter().map(|&(_, took)| took));
        sorted.sort_unstable();
        let ms_at = |index: usize| sorted[index].as_secs_f64() * 1e3;
        let (median_ms, slowest_ms) = (ms_at(sorted.len() / 2), ms_at(sorted.len() - 1));
        DemoTraffic { requests: self.requests, errors: self.errors, median_ms, slowest_ms }
    }
}

/// Asks for random tenants at a steady rate, until it is dropped.
pub(super) async fn send(router: &str, keys: &[String], traffic: watch::Sender<DemoTraffic>) {
    let client: Client<HttpConnector, Body> = Client::builder(TokioExecutor::new()).build_http();
    let (tally, slots) =
        (Arc::new(Mutex::new(Tally::default())), Arc::new(Semaphore::new(MAX_IN_FLIGHT as usize)));
    let (mut ticks, mut requests) = (interval(REQUEST_INTERVAL), JoinSet::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    while let Some(Ok(uri)) =
        fastrand::choice(keys).map(|key| format!("{router}/tenants/{key}").parse())
        && let Ok(slot) = Arc::clone(&slots).acquire_owned().await
    {
        ticks.tick().await;
        while requests.try_join_next().is_some() {}
        let (request, tally, traffic) = (client.get(uri), Arc::clone(&tally), traffic.clone());
        requests.spawn(async move {
            let (_slot, started) = (slot, Instant::now());
            let succeeded = match request.await {
                Ok(response) if response.status().is_success() => {
                    to_bytes(Body::new(response.into_body()), usize::MAX).await.is_ok()
                }
                _ => false,
            };
            traffic.send_replace(lock(&tally).add(started.elapsed(), succeeded));
        });
    }
    std::future::pending().await
}
