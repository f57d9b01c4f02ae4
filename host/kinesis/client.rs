//! The four calls that are made of Kinesis, for one stream.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::primitives::{DateTime, DateTimeFormat};
use aws_sdk_kinesis::types::{self, ShardFilter, ShardFilterType, ShardIteratorType};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::error::{ErrorKind, KinesisError};
use super::listing::{HashRange, ListedShard, ShardListing};
use super::names::StreamAddress;
use super::{Cursor, StreamId};
use crate::aws::{COMPLETE, new_http_client};
use crate::metrics::{self, Outcome};

/// Between two descriptions of a stream, or two pages of its shards, in one process.
const PACE: Duration = Duration::from_millis(100);
/// Of one description or page. Waits between them double from [`PACE`].
const ATTEMPTS: u32 = 5;
const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);
/// One read can bring 10 MiB.
const READ_TIMEOUT: Duration = Duration::from_secs(30);

type Result<T> = std::result::Result<T, KinesisError>;

#[derive(Clone, Debug)]
pub(super) struct StreamDescription {
    pub id: StreamId,
    pub arn: String,
    pub retention: Duration,
    /// When it was asked for, by a clock that is not ahead of Kinesis's.
    pub time: SystemTime,
}

pub(super) struct StreamClient {
    address: StreamAddress,
    /// Two pools, so that no records are ever decrypted on the protocol's thread.
    control: Client,
    data: Client,
    /// With when its request was sent.
    described: Mutex<Option<(Instant, StreamDescription)>>,
    last_page: Mutex<Option<Instant>>,
}

impl StreamClient {
    pub fn new(address: StreamAddress, shared: &SdkConfig) -> Result<Self> {
        let region = match &address {
            StreamAddress::Arn { region, .. } => Some(Region::new(region.clone())),
            StreamAddress::Name(_) => shared.region().cloned(),
        };
        let region = region.ok_or_else(|| KinesisError {
            kind: ErrorKind::Permanent,
            cause: "no AWS region is set; set AWS_REGION, or name the stream by its ARN".into(),
        })?;
        let [control, data] = [CONTROL_TIMEOUT, READ_TIMEOUT].map(|timeout| {
            let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(3));
            let config = aws_sdk_kinesis::config::Builder::from(shared)
                .behavior_version_latest()
                .region(region.clone())
                .http_client(new_http_client())
                .timeout_config(timeouts.operation_timeout(timeout).build())
                // The SDK's quick retries would spend the allowance that other readers share.
                .retry_config(RetryConfig::disabled());
            Client::from_conf(config.build())
        });
        Ok(Self { address, control, data, described: None.into(), last_page: None.into() })
    }

    /// The stream as it is now. An account has few of these calls, so callers that wait share one.
    pub async fn describe(&self) -> Result<StreamDescription> {
        let wanted = Instant::now();
        let mut described = self.described.lock().await;
        match &*described {
            Some((sent, description)) if *sent >= wanted => return Ok(description.clone()),
            Some((sent, _)) => sleep(PACE.saturating_sub(sent.elapsed())).await,
            None => {}
        }
        let sent = Instant::now();
        let description = with_retries(|| self.describe_once()).await?;
        Ok(described.insert((sent, description)).1.clone())
    }

    async fn describe_once(&self) -> Result<StreamDescription> {
        let (ours, theirs) = (SystemTime::now(), ServerClock::default());
        let request = self.control.describe_stream_summary();
        let request = request.set_stream_name(self.name()).set_stream_arn(self.arn());
        let exchange = request.customize().interceptor(theirs.clone()).send();
        let reply = self.call("DescribeStreamSummary", Box::pin(exchange)).await?;
        let description = reply.stream_description_summary.and_then(|summary| {
            let Ok(StreamAddress::Arn { arn, account, name, .. }) = summary.stream_arn.parse()
            else {
                return None;
            };
            let created = summary.stream_creation_timestamp.secs();
            Some(StreamDescription {
                id: format!("{account}:{name}:{created}").parse().ok()?,
                arn,
                retention: Duration::from_hours(summary.retention_period_hours.try_into().ok()?),
                time: theirs.bound(ours),
            })
        });
        description
            .ok_or_else(|| KinesisError::bad_response(self.address.name(), "no valid description"))
    }

    /// Every page, or an error. With `since`, shards that closed before then are left out.
    pub async fn list(&self, since: Option<SystemTime>) -> Result<ShardListing> {
        let filter = since.map(|time| {
            let filter = ShardFilter::builder().r#type(ShardFilterType::FromTimestamp);
            filter.timestamp(time.into()).build().expect(COMPLETE)
        });
        let blank = self.control.list_shards().set_stream_arn(self.arn());
        let mut request = blank.clone().set_stream_name(self.name()).set_shard_filter(filter);
        let mut shards = Vec::new();
        loop {
            let page = with_retries(|| async {
                self.await_turn_to_list().await;
                self.call("ListShards", Box::pin(request.clone().send())).await
            });
            let page = page.await?;
            shards.extend(page.shards.into_iter().flatten());
            match page.next_token {
                Some(token) => request = blank.clone().next_token(token),
                None => break,
            }
        }
        let listing = shards.into_iter().map(listed).collect::<Option<_>>();
        listing.ok_or_else(|| {
            KinesisError::bad_response(self.address.name(), "a shard without hash keys")
        })
    }

    async fn await_turn_to_list(&self) {
        let mut last = self.last_page.lock().await;
        sleep(last.map_or(Duration::ZERO, |sent| PACE.saturating_sub(sent.elapsed()))).await;
        *last = Some(Instant::now());
    }

    /// After a record, this gives that record again: an aggregated one may have more inside.
    pub async fn seek(&self, shard: &str, to: &Cursor) -> Result<Option<String>> {
        let request = self.data.get_shard_iterator().shard_id(shard);
        let request = request.set_stream_name(self.name()).set_stream_arn(self.arn());
        let request = match to {
            Cursor::Oldest => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
            Cursor::Latest => request.shard_iterator_type(ShardIteratorType::Latest),
            Cursor::At(time) => request
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .timestamp((*time).into()),
            Cursor::After { sequence, .. } => request
                .shard_iterator_type(ShardIteratorType::AtSequenceNumber)
                .starting_sequence_number(sequence.to_string()),
            Cursor::End => return Ok(None),
        };
        Ok(self.call("GetShardIterator", Box::pin(request.send())).await?.shard_iterator)
    }

    pub async fn read(&self, iterator: &str, limit: u16) -> Result<GetRecordsOutput> {
        let request = self.data.get_records().set_stream_arn(self.arn());
        let request = request.shard_iterator(iterator).limit(limit.into());
        self.call("GetRecords", Box::pin(request.send())).await
    }

    fn name(&self) -> Option<String> {
        self.arn().is_none().then(|| self.address.name().to_owned())
    }

    fn arn(&self) -> Option<String> {
        if let StreamAddress::Arn { arn, .. } = &self.address { Some(arn.clone()) } else { None }
    }

    /// The SDK's futures are large, so callers box them.
    async fn call<T, E>(
        &self,
        action: &'static str,
        exchange: impl Future<Output = std::result::Result<T, SdkError<E>>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let started = Instant::now();
        let reply = exchange.await;
        metrics::kinesis_call(action, Outcome::of(&reply), started.elapsed());
        reply.map_err(|error| KinesisError::of(action, self.address.name(), error))
    }
}

async fn with_retries<T, F: Future<Output = Result<T>>>(call: impl Fn() -> F) -> Result<T> {
    for attempt in 1..ATTEMPTS {
        match call().await {
            Err(KinesisError {
                kind: ErrorKind::Throttled | ErrorKind::Transient | ErrorKind::ExpiredToken,
                ..
            }) => {}
            outcome => return outcome,
        }
        sleep(jitter(PACE * (1 << attempt))).await;
    }
    call().await
}

/// Between half of `span` and all of it, so that retries do not fall into step.
pub(super) fn jitter(span: Duration) -> Duration {
    span.mul_f64(0.5 + fastrand::f64() / 2.0)
}

fn listed(shard: types::Shard) -> Option<ListedShard> {
    Some(ListedShard {
        id: shard.shard_id,
        parents: shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id).collect(),
        hash_range: hash_range(shard.hash_key_range.as_ref()?)?,
        open: shard.sequence_number_range.is_none_or(|it| it.ending_sequence_number.is_none()),
    })
}

pub(super) fn hash_range(range: &types::HashKeyRange) -> Option<HashRange> {
    Some(range.starting_hash_key.parse().ok()?..=range.ending_hash_key.parse().ok()?)
}

/// Notes the `Date` of a reply.
#[derive(Clone, Debug, Default)]
struct ServerClock(Arc<OnceLock<SystemTime>>);

impl ServerClock {
    /// Records are stamped by Kinesis's clock, so a start by one that runs ahead would skip some.
    /// The header has whole seconds only, so our own time stands unless it is plainly ahead.
    fn bound(&self, ours: SystemTime) -> SystemTime {
        let millis =
            crate::runtime::millis(ours.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let theirs = self.0.get().copied().filter(|&it| it + Duration::from_secs(1) <= ours);
        theirs.unwrap_or(SystemTime::UNIX_EPOCH + Duration::from_millis(millis))
    }
}

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> std::result::Result<(), BoxError> {
        let date = context.response().headers().get("date");
        let date = date.and_then(|text| DateTime::from_str(text, DateTimeFormat::HttpDate).ok());
        if let Some(Ok(time)) = date.map(SystemTime::try_from) {
            self.0.get_or_init(|| time);
        }
        Ok(())
    }
}
