//! The calls that describe, list and poll one stream.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use aws_config::{Region, SdkConfig};
use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::BoxError;
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::primitives::{DateTime, DateTimeFormat};
use aws_sdk_kinesis::types::{
    self, RecordDistributionStrategy, ShardFilter, ShardFilterType, ShardIteratorType,
    StartingPosition,
};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::connections::Connections;
use super::error::{ErrorKind, KinesisError};
use super::{Cursor, StreamId};
use crate::aws::COMPLETE;
use crate::shard_model::{HashRange, ListedShard, ShardListing, StreamAddress};

/// Between two descriptions of a stream, or two pages of its shards, in one process.
pub(super) const PACE: Duration = Duration::from_millis(100);
/// Of one description or page. Waits between them double from [`PACE`].
const ATTEMPTS: u32 = 5;

type Result<T> = std::result::Result<T, KinesisError>;

#[derive(Clone, Debug)]
pub(super) struct StreamDescription {
    pub id: StreamId,
    pub arn: String,
    pub retention: Duration,
    /// Whether a record's hash key decides its shard.
    pub routes_by_key: bool,
    pub asked_at: Instant,
    /// A moment, and its time by a clock that is not ahead of Kinesis's.
    clock: (Instant, SystemTime),
}

impl StreamDescription {
    /// In whole milliseconds, by a clock that is not ahead of Kinesis's.
    pub fn now(&self) -> SystemTime {
        let (moment, time) = self.clock;
        time + Duration::from_millis(crate::runtime::millis(moment.elapsed()))
    }
}

pub(super) struct StreamClient {
    address: StreamAddress,
    /// Two pools, so that no records are ever decrypted on the protocol's thread.
    control: Connections,
    pub data: Connections,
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
        let config = aws_sdk_kinesis::config::Builder::from(shared);
        let control =
            Connections::new(config.behavior_version_latest().region(region), address.name());
        Ok(Self { address, data: control.separate(), control, last_page: None.into() })
    }

    /// A whole account has 20 of these calls a second, so a throttled one is not repeated here.
    pub async fn describe(&self) -> Result<StreamDescription> {
        with_retries(&[ErrorKind::Transient, ErrorKind::ExpiredToken], || self.describe_once())
            .await
    }

    async fn describe_once(&self) -> Result<StreamDescription> {
        let (asked_at, ours, theirs) = (Instant::now(), SystemTime::now(), ServerClock::default());
        let reply = self.control.call("DescribeStreamSummary", |sdk| {
            let request = sdk.describe_stream_summary();
            let request = request.set_stream_name(self.name()).set_stream_arn(self.arn());
            request.customize().interceptor(theirs.clone()).send()
        });
        let description = reply.await?.stream_description_summary.and_then(|summary| {
            let Ok(StreamAddress::Arn { arn, account, name, .. }) = summary.stream_arn.parse()
            else {
                return None;
            };
            let created = summary.stream_creation_timestamp.secs();
            let strategy = summary.record_distribution_strategy;
            Some(StreamDescription {
                id: format!("{account}:{name}:{created}").parse().ok()?,
                arn,
                retention: Duration::from_hours(summary.retention_period_hours.try_into().ok()?),
                routes_by_key: strategy
                    .is_none_or(|it| it == RecordDistributionStrategy::UserPartitionKey),
                asked_at,
                clock: theirs.bound(asked_at, ours),
            })
        });
        description
            .ok_or_else(|| KinesisError::bad_response(self.address.name(), "no valid description"))
    }

    /// Every page, or an error. With `since`, shards that closed before then are left out.
    pub async fn list(&self, since: Option<SystemTime>) -> Result<ShardListing> {
        use ErrorKind::{ExpiredToken, Throttled, Transient};
        let filter = since.map(|time| {
            let filter = ShardFilter::builder().r#type(ShardFilterType::FromTimestamp);
            filter.timestamp(time.into()).build().expect(COMPLETE)
        });
        let (mut shards, mut token) = (Vec::new(), None);
        loop {
            let page = with_retries(&[Throttled, Transient, ExpiredToken], || async {
                self.await_turn_to_list().await;
                let page = self.control.call("ListShards", |sdk| {
                    let request = sdk.list_shards().set_stream_arn(self.arn());
                    match &token {
                        Some(token) => request.next_token(token),
                        None => {
                            request.set_stream_name(self.name()).set_shard_filter(filter.clone())
                        }
                    }
                    .send()
                });
                page.await
            });
            let page = page.await?;
            shards.extend(page.shards.into_iter().flatten());
            token = page.next_token;
            if token.is_none() {
                break;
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

    pub async fn seek(&self, shard: &str, to: &Cursor) -> Result<Option<String>> {
        let Some(position) = starting_position(to) else { return Ok(None) };
        let reply = self.data.call("GetShardIterator", |sdk| {
            (sdk.get_shard_iterator().set_stream_name(self.name()).set_stream_arn(self.arn()))
                .shard_id(shard)
                .shard_iterator_type(position.r#type)
                .set_starting_sequence_number(position.sequence_number)
                .set_timestamp(position.timestamp)
                .send()
        });
        Ok(reply.await?.shard_iterator)
    }

    pub async fn read(&self, iterator: &str, limit: u16) -> Result<GetRecordsOutput> {
        let reply = self.data.call("GetRecords", |sdk| {
            let request = sdk.get_records().set_stream_arn(self.arn());
            request.shard_iterator(iterator).limit(limit.into()).send()
        });
        reply.await
    }

    fn name(&self) -> Option<String> {
        self.arn().is_none().then(|| self.address.name().to_owned())
    }

    fn arn(&self) -> Option<String> {
        if let StreamAddress::Arn { arn, .. } = &self.address { Some(arn.clone()) } else { None }
    }
}

/// After a record, this gives that record again: an aggregated one may have more inside.
pub(super) fn starting_position(cursor: &Cursor) -> Option<StartingPosition> {
    let position = StartingPosition::builder();
    let position = match cursor {
        Cursor::Oldest => position.r#type(ShardIteratorType::TrimHorizon),
        Cursor::Latest => position.r#type(ShardIteratorType::Latest),
        Cursor::At(time) => {
            position.r#type(ShardIteratorType::AtTimestamp).timestamp((*time).into())
        }
        Cursor::After { sequence, .. } => position
            .r#type(ShardIteratorType::AtSequenceNumber)
            .sequence_number(sequence.to_string()),
        Cursor::End => return None,
    };
    Some(position.build().expect(COMPLETE))
}

async fn with_retries<T, F>(after: &[ErrorKind], call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    for attempt in 1..ATTEMPTS {
        match call().await {
            Err(error) if after.contains(&error.kind) => {}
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
    fn bound(&self, asked_at: Instant, ours: SystemTime) -> (Instant, SystemTime) {
        let millis =
            crate::runtime::millis(ours.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default());
        let theirs = self.0.get().copied().filter(|&it| it + Duration::from_secs(1) <= ours);
        let ours = SystemTime::UNIX_EPOCH + Duration::from_millis(millis);
        theirs.map_or((asked_at, ours), |theirs| (Instant::now(), theirs))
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
