//! An HTTP client that replaces its connections when they have stopped answering.
//!
//! Over HTTP/2 all calls share one connection, and the SDK sends no pings. If the network dropped it
//! silently, every call would time out until TCP gave up.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient,
    SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;

use crate::runtime::lock;

/// A call that is given up sooner than this says nothing of its connection.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Clone, Debug)]
pub(super) struct RenewingClient {
    new_pool: fn() -> SharedHttpClient,
    current: Arc<Mutex<Pool>>,
}

#[derive(Debug)]
struct Pool {
    client: SharedHttpClient,
    /// When it was made, or last brought a reply.
    alive_at: Instant,
}

impl RenewingClient {
    pub fn new(new_pool: fn() -> SharedHttpClient) -> Self {
        let pool = Pool { client: new_pool(), alive_at: Instant::now() };
        Self { new_pool, current: Arc::new(pool.into()) }
    }
}

impl HttpClient for RenewingClient {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        components: &RuntimeComponents,
    ) -> SharedHttpConnector {
        let pool = lock(&self.current).client.clone();
        let connector = pool.http_connector(settings, components);
        SharedHttpConnector::new(WatchedConnector { connector, client: self.clone() })
    }
}

#[derive(Debug)]
struct WatchedConnector {
    connector: SharedHttpConnector,
    client: RenewingClient,
}

impl HttpConnector for WatchedConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let call = Call { client: self.client.clone(), sent_at: Instant::now() };
        let reply = self.connector.call(request);
        HttpConnectorFuture::new(async move { reply.await.inspect(|_| call.note_reply()) })
    }
}

/// It is dropped with the call's future, so it also sees the timeouts of our own callers.
struct Call {
    client: RenewingClient,
    sent_at: Instant,
}

impl Call {
    fn note_reply(&self) {
        lock(&self.client.current).alive_at = Instant::now();
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let mut pool = lock(&self.client.current);
        if pool.alive_at < self.sent_at && self.sent_at.elapsed() >= SHORTEST_TIMEOUT {
            *pool = Pool { client: (self.client.new_pool)(), alive_at: Instant::now() };
        }
    }
}
