//! `leasehold route`: a reverse proxy that sends each request to the holder of its key.

mod event_loop;
mod forwarding;
mod key_source;
mod metrics;
mod outgoing;
mod refusal;
mod refusal_log;
mod replay;
mod server;
mod upstream;

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::event_loop::EventLoop;
pub(crate) use self::key_source::KeySource;
use self::metrics::ProxyMetrics;
use self::refusal_log::RefusalLog;
use self::replay::ReplayLimits;
use crate::directory::Directory;
use crate::listener::Listener;
use crate::{Key, Result};

#[derive(Clone)]
pub(crate) struct ProxySettings {
    pub key: KeySource,
    /// With this, what a request names is hashed to a shard.
    pub shards: Option<u32>,
    pub max_wait: Duration,
    pub max_held: u32,
    /// Of one request's body, kept so that it can be repeated.
    pub max_replay_bytes: u32,
    /// The same, over all requests.
    pub max_held_bytes: u32,
    pub threads: NonZeroUsize,
}

pub(crate) struct Proxy {
    settings: ProxySettings,
    directory: Directory,
    event_loops: Vec<EventLoop>,
    /// One permit for each request that may wait.
    hold_slots: Semaphore,
    replay_limits: ReplayLimits,
    metrics: ProxyMetrics,
    refusal_log: RefusalLog,
    stopping: CancellationToken,
    /// Callers' connections, and WebSockets.
    connections: TaskTracker,
}

impl Proxy {
    /// Serves in the background until [`stop`](Self::stop).
    pub fn start(
        listener: Listener,
        directory: Directory,
        settings: ProxySettings,
    ) -> Result<Arc<Self>> {
        let event_loops = (0..settings.threads.get()).map(|_| EventLoop::start());
        let proxy = Arc::new(Self {
            directory,
            event_loops: event_loops.collect::<Result<_>>()?,
            hold_slots: Semaphore::new(settings.max_held as usize),
            replay_limits: ReplayLimits::new(settings.max_replay_bytes, settings.max_held_bytes),
            metrics: ProxyMetrics::default(),
            refusal_log: RefusalLog::default(),
            stopping: CancellationToken::new(),
            connections: TaskTracker::new(),
            settings,
        });
        proxy.connections.spawn(server::accept_connections(Arc::clone(&proxy), listener));
        Ok(proxy)
    }

    /// Accepts no more connections, and returns once the open ones have ended their requests.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    /// Why it should be sent no requests. A store that is away is no reason: the last map still serves.
    pub fn why_unready(&self) -> Option<String> {
        let wrong_shards = || self.key_of("-").err().map(|error| error.to_string());
        self.stopping.is_cancelled().then(|| "this router is stopping".into()).or_else(wrong_shards)
    }

    fn key_of(&self, text: &str) -> Result<Key> {
        match self.settings.shards {
            Some(shards) => self.directory.shard_of(text, shards),
            None => Key::new(text),
        }
    }
}
