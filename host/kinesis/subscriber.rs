//! Enhanced fan-out: subscribing to one shard, and renewing the subscription when it ends.
//!
//! Each shard has a connection of its own. HTTP/2's flow control then holds Kinesis back for a slow
//! handler, and that handler's unread records cannot use up another shard's window.

use std::time::Duration;

use aws_sdk_kinesis::primitives::event_stream::EventReceiver;
use aws_sdk_kinesis::types::error::SubscribeToShardEventStreamError;
use aws_sdk_kinesis::types::{ShardIteratorType, StartingPosition, SubscribeToShardEventStream};
use futures_util::FutureExt;
use tokio::time::{Instant, timeout};

use super::client::{jitter, starting_position};
use super::connections::{Connections, REPLY_TIMEOUT};
use super::error::{ErrorKind, KinesisError};
use super::page::Page;
use super::warnings::Fault;
use super::{Cursor, SequenceNumber, Stream};
use crate::aws::COMPLETE;

const ACTION: &str = "SubscribeToShard";
/// Kinesis sends an event about every 5 s, also for an idle shard.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(20);
/// Kinesis allows one call a second for each consumer and shard.
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(20);
/// A subscription that lasts this long was no failure, however it ends.
const STABLE_AFTER: Duration = Duration::from_secs(30);
/// A handoff, or a consumer that is being registered, causes fewer in a row.
const FAILURES_TO_WARN: u32 = 6;
/// Events that have arrived already are joined until a page has this many bytes.
const PAGE_BYTES: usize = 1 << 20;

pub(super) struct Subscriber<'a> {
    stream: &'a Stream,
    shard: String,
    consumer: &'a str,
    subscription: Option<Subscription>,
    /// Every record up to this one has been given out. It advances on an idle shard too.
    continuation: Option<SequenceNumber>,
    failures: u32,
    pub next_attempt: Instant,
}

struct Subscription {
    events: EventReceiver<SubscribeToShardEventStream, SubscribeToShardEventStreamError>,
    since: Instant,
    /// It began at the reader's cursor, and has yet to give a page.
    is_at_cursor: bool,
    _connection: Connections,
}

impl<'a> Subscriber<'a> {
    pub fn new(stream: &'a Stream, shard: &str, consumer: &'a str) -> Self {
        let (shard, next_attempt) = (shard.to_owned(), Instant::now());
        Self {
            stream,
            shard,
            consumer,
            subscription: None,
            continuation: None,
            failures: 0,
            next_attempt,
        }
    }

    /// The next subscription starts from the cursor that it is given.
    pub fn forget_position(&mut self) {
        (self.subscription, self.continuation) = (None, None);
    }

    /// `None` while there is no subscription. The caller should poll until `next_attempt`.
    pub async fn next(&mut self, cursor: &Cursor) -> Option<Page> {
        if self.subscription.is_none() {
            if Instant::now() < self.next_attempt {
                return None;
            }
            self.next_attempt = Instant::now() + FIRST_RETRY;
            match self.subscribe(cursor).await {
                Ok(subscription) => self.subscription = Some(subscription),
                Err(error) => self.end(Some(error)),
            }
        }
        let Ok(first) = timeout(SILENCE_TIMEOUT, self.receive()).await else {
            self.end(Some(self.silence()));
            return None;
        };
        let mut page = first?;
        // A handler that is slower than the events gets fewer, larger batches.
        let mut bytes = page.bytes();
        while page.end.is_none()
            && bytes < PAGE_BYTES
            && let Some(next) = self.receive().now_or_never().flatten()
        {
            bytes += next.bytes();
            page.append(next);
        }
        Some(page)
    }

    async fn subscribe(&self, cursor: &Cursor) -> Result<Subscription, KinesisError> {
        let arn = self.stream.consumer_arn(self.consumer).await?;
        let renewal = renewal_position(self.continuation.as_ref(), cursor);
        let (is_at_cursor, connection) = (renewal.is_none(), self.stream.client.data.separate());
        let reply = connection.call(ACTION, |sdk| {
            let request = sdk.subscribe_to_shard().consumer_arn(&arn).shard_id(&self.shard);
            request.set_starting_position(renewal.or_else(|| starting_position(cursor))).send()
        });
        // The SDK's own timeouts end at the headers, and it then waits for a first message.
        let reply = timeout(REPLY_TIMEOUT, reply).await.unwrap_or_else(|_| Err(self.silence()));
        if reply.as_ref().is_err_and(|error| error.kind == ErrorKind::Missing) {
            self.stream.forget_consumer(&arn).await;
        }
        let (events, since) = (reply?.event_stream, Instant::now());
        Ok(Subscription { events, since, is_at_cursor, _connection: connection })
    }

    /// `None` once the subscription has ended. Cancelling this loses nothing.
    async fn receive(&mut self) -> Option<Page> {
        let subscription = self.subscription.as_mut()?;
        let event = loop {
            let error = match subscription.events.recv().await {
                Ok(Some(SubscribeToShardEventStream::SubscribeToShardEvent(event))) => break event,
                Ok(Some(_)) => continue,
                Ok(None) => None,
                Err(error) => {
                    Some(KinesisError::of_event(ACTION, &self.stream.first.id.name, error))
                }
            };
            self.end(error);
            return None;
        };
        let is_first = std::mem::take(&mut subscription.is_at_cursor);
        if self.failures > 0 && subscription.since.elapsed() >= STABLE_AFTER {
            self.recover();
        }
        self.continuation = event.continuation_sequence_number.parse().ok();
        let page = Page::new(event.records, event.millis_behind_latest, event.child_shards);
        Some(Page { is_first, ..page })
    }

    /// Kinesis ends each subscription after five minutes, with no error. It is renewed at once.
    fn end(&mut self, error: Option<KinesisError>) {
        let ended = self.subscription.take();
        let was_subscribed = ended.is_some();
        if ended.is_some_and(|it| it.since.elapsed() >= STABLE_AFTER) {
            self.recover();
        }
        let Some(error) = error else { return };
        tracing::debug!(shard = self.shard, %error, "polling until there is a subscription");
        let wait = LONGEST_RETRY.min(FIRST_RETRY * 2u32.pow(self.failures.min(5)));
        self.next_attempt = Instant::now() + wait + jitter(wait) / 2;
        self.failures = self.failures.saturating_add(1);
        if error.kind == ErrorKind::Missing {
            self.stream.doubt_description();
        }
        let was_taken_over = was_subscribed && error.kind == ErrorKind::InUse;
        if error.is_permanent() || was_taken_over || self.failures >= FAILURES_TO_WARN {
            self.stream.warnings.begin(Fault::FanOut, &self.shard, self.warning(&error));
        }
    }

    fn recover(&mut self) {
        self.failures = 0;
        self.stream.warnings.end(Fault::FanOut, &self.shard);
    }

    fn silence(&self) -> KinesisError {
        KinesisError::bad_response(&self.stream.first.id.name, "no event in time")
    }

    fn warning(&self, error: &KinesisError) -> String {
        let (stream, consumer) = (&self.stream.first.id.name, self.consumer);
        let cause = match error.kind {
            ErrorKind::InUse => format!(
                "another application uses the consumer {consumer:?}; give each a name of its own \
                 (--kinesis-consumer)"
            ),
            _ => error.to_string(),
        };
        format!("Fan-out fails on the stream {stream}, so shards are polled: {cause}")
    }
}

impl Drop for Subscriber<'_> {
    fn drop(&mut self) {
        self.recover();
    }
}

/// `None` if the continuation is not past the cursor, whose record may have more parts.
fn renewal_position(
    continuation: Option<&SequenceNumber>,
    cursor: &Cursor,
) -> Option<StartingPosition> {
    let is_past = |number: &&SequenceNumber| match cursor {
        Cursor::After { sequence, .. } => *number > sequence,
        _ => true,
    };
    let position = StartingPosition::builder().r#type(ShardIteratorType::AfterSequenceNumber);
    let position = position.sequence_number(continuation.filter(is_past)?.to_string());
    Some(position.build().expect(COMPLETE))
}
