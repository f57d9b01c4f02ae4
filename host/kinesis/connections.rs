//! A pool of connections to Kinesis, which is replaced when a call gets no answer.
//!
//! Calls share one HTTP/2 connection, and the SDK sends no pings. If the network dropped it silently,
//! every call would time out until TCP gave up.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::Builder;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};

use super::error::KinesisError;
use crate::aws::new_http_client;
use crate::metrics::{self, Outcome};
use crate::runtime::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Until a reply begins.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// One read can bring 10 MiB.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Connections {
    config: Builder,
    /// For messages.
    stream: String,
    client: Mutex<Arc<Client>>,
}

impl Connections {
    pub fn new(config: Builder, stream: &str) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(REPLY_TIMEOUT)
            .operation_timeout(CALL_TIMEOUT);
        // The SDK's quick retries would spend the allowance that other readers share.
        let config = config.timeout_config(timeouts.build()).retry_config(RetryConfig::disabled());
        Self { client: Mutex::new(client_for(&config)), config, stream: stream.to_owned() }
    }

    /// Another pool with the same settings.
    pub fn separate(&self) -> Self {
        Self::new(self.config.clone(), &self.stream)
    }

    pub async fn call<T, E, F>(
        &self,
        action: &'static str,
        send: impl FnOnce(&Client) -> F,
    ) -> Result<T, KinesisError>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let (client, started) = (Arc::clone(&lock(&self.client)), Instant::now());
        // The SDK's futures are large.
        let reply = Box::pin(send(&client)).await;
        metrics::kinesis_call(action, Outcome::of(&reply), started.elapsed());
        if reply.as_ref().is_err_and(|error| error.code().is_none()) {
            self.replace(&client);
        }
        reply.map_err(|error| KinesisError::of(action, &self.stream, error))
    }

    /// Calls that fail together replace the pool once.
    fn replace(&self, failed: &Arc<Client>) {
        let mut client = lock(&self.client);
        if Arc::ptr_eq(&client, failed) {
            *client = client_for(&self.config);
        }
    }
}

fn client_for(config: &Builder) -> Arc<Client> {
    Arc::new(Client::from_conf(config.clone().http_client(new_http_client()).build()))
}
