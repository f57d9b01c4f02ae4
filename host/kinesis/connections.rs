//! One pool of connections to Kinesis, with its timeouts and metrics.

use std::time::{Duration, Instant};

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::Builder;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};

use super::error::KinesisError;
use crate::aws::new_http_client;
use crate::metrics::{self, Outcome};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Until a reply begins.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
/// One read can bring 10 MiB.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Connections {
    config: Builder,
    /// For messages.
    stream: String,
    client: Client,
}

impl Connections {
    pub fn new(config: Builder, stream: &str) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(REPLY_TIMEOUT)
            .operation_timeout(CALL_TIMEOUT);
        // The SDK's quick retries would spend the allowance that other readers share.
        let config = config.timeout_config(timeouts.build()).retry_config(RetryConfig::disabled());
        let client = Client::from_conf(config.clone().http_client(new_http_client()).build());
        Self { client, config, stream: stream.to_owned() }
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
        let started = Instant::now();
        // The SDK's futures are large.
        let reply = Box::pin(send(&self.client)).await;
        metrics::kinesis_call(action, Outcome::of(&reply), started.elapsed());
        reply.map_err(|error| KinesisError::of(action, &self.stream, error))
    }
}
