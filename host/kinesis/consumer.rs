//! A stream's registered consumers, through which Kinesis pushes records.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use aws_sdk_kinesis::types::ConsumerStatus;
use tokio::sync::Mutex;

use super::error::{ErrorKind, KinesisError};
use super::{Stream, Streams};
use crate::{Error, Result};

/// A process asks for a consumer that is not ready at most once in this time.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(1);
const MAX_NAME_BYTES: usize = 128;

/// A consumer's ARN, or why it cannot be used.
type Lookup = Result<String, KinesisError>;

/// The latest lookup of each name.
#[derive(Default)]
pub(super) struct Consumers(Mutex<BTreeMap<String, (Instant, Lookup)>>);

pub(super) fn check_name(name: &str) -> Result<()> {
    let is_allowed = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
    if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::Invalid(format!(
        "{name:?} is not a valid name for a consumer; give up to {MAX_NAME_BYTES} letters, digits, \
         '-', '_' and '.'"
    )))
}

impl Stream {
    /// Registers the consumer if it is missing. Until it is active, this fails.
    pub(super) async fn consumer_arn(&self, name: &str) -> Lookup {
        let mut known = self.consumers.0.lock().await;
        if let Some((at, lookup)) = known.get(name)
            && (lookup.is_ok() || at.elapsed() < LOOKUP_INTERVAL)
        {
            return lookup.clone();
        }
        let lookup = self.find_or_register(name).await;
        known.insert(name.to_owned(), (Instant::now(), lookup.clone()));
        lookup
    }

    /// A consumer that is registered again has another ARN.
    pub(super) async fn forget_consumer(&self, arn: &str) {
        let is_kept = |lookup: &Lookup| !lookup.as_ref().is_ok_and(|known| known == arn);
        self.consumers.0.lock().await.retain(|_, (_, lookup)| is_kept(lookup));
    }

    /// Of workers that register at once, all but one are refused, and find it at their next look.
    async fn find_or_register(&self, name: &str) -> Lookup {
        let mut found = self.find_consumer(name).await?;
        if found.is_none() {
            let stream = &self.first.arn;
            let registered = self.client.data.call("RegisterStreamConsumer", |sdk| {
                sdk.register_stream_consumer().stream_arn(stream).consumer_name(name).send()
            });
            found = registered.await?.consumer.map(|it| (it.consumer_status, it.consumer_arn));
            tracing::info!(
                stream,
                name,
                "registered a consumer, which is billed until it is removed"
            );
        }
        match found {
            Some((ConsumerStatus::Active, arn)) => Ok(arn),
            Some((status, _)) => Err(KinesisError {
                kind: ErrorKind::Transient,
                cause: format!("the consumer {name:?} is {status}").into(),
            }),
            None => Err(KinesisError::bad_response(&self.first.id.name, "no consumer")),
        }
    }

    /// Its status and its ARN.
    async fn find_consumer(
        &self,
        name: &str,
    ) -> Result<Option<(ConsumerStatus, String)>, KinesisError> {
        let described = self.client.data.call("DescribeStreamConsumer", |sdk| {
            sdk.describe_stream_consumer().stream_arn(&self.first.arn).consumer_name(name).send()
        });
        match described.await {
            Ok(reply) => {
                Ok(reply.consumer_description.map(|it| (it.consumer_status, it.consumer_arn)))
            }
            Err(KinesisError { kind: ErrorKind::Missing, .. }) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

impl Streams {
    /// Removes a [fan-out](super::Reader::fan_out) consumer from each of these streams, and returns
    /// how many had it. Stop its readers first, or they register it again.
    pub async fn deregister_consumer(&self, name: &str) -> Result<usize> {
        check_name(name)?;
        let mut removed = 0;
        for stream in self.all.iter() {
            // By its ARN, so that an IAM policy can allow the removal of this one alone.
            let Some((_, arn)) = stream.find_consumer(name).await? else { continue };
            let deregistered = stream.client.data.call("DeregisterStreamConsumer", |sdk| {
                sdk.deregister_stream_consumer().consumer_arn(arn).send()
            });
            deregistered.await?;
            removed += 1;
        }
        Ok(removed)
    }

    /// Starts to register the consumer. It fails only for what will not mend by itself.
    pub(crate) async fn prepare_consumer(&self, name: &str) -> Result<()> {
        for stream in self.all.iter() {
            match stream.consumer_arn(name).await {
                Err(error) if error.is_permanent() => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}
