//! Consumers and subscriptions. A subscription is a loop of reads, whose replies are pushed.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use axum::body::Body;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Answer, Kinesis, NOT_FOUND, State, arn, sequence_text};

const IN_USE: &str = "ResourceInUseException";
const TAKEOVER_AFTER: Duration = Duration::from_secs(5);
/// For this long a consumer is being created.
const CREATION: Duration = Duration::from_millis(500);
/// Between two events with records, and between two without.
const PUSH_INTERVAL: Duration = Duration::from_millis(20);
const IDLE_INTERVAL: Duration = Duration::from_millis(500);
const RECORDS_AN_EVENT: usize = 500;

pub(super) struct FanOut {
    /// By stream and name, with when each was registered and the number in its ARN.
    consumers: BTreeMap<(String, String), (Instant, u64)>,
    registrations: u64,
    /// When the latest began, by consumer and shard.
    subscriptions: BTreeMap<String, Instant>,
    length: Duration,
    starts: Vec<Value>,
    pushed_records: usize,
}

impl Default for FanOut {
    fn default() -> Self {
        let (consumers, subscriptions, starts) = Default::default();
        let length = Duration::from_mins(5);
        Self { consumers, registrations: 0, subscriptions, length, starts, pushed_records: 0 }
    }
}

impl Kinesis {
    pub fn consumers(&self) -> Vec<String> {
        self.state().fan_out.consumers.keys().map(|(_, name)| name.clone()).collect()
    }

    /// The `StartingPosition` of each subscription that was granted.
    pub fn subscriptions(&self) -> Vec<Value> {
        self.state().fan_out.starts.clone()
    }

    pub fn pushed_records(&self) -> usize {
        self.state().fan_out.pushed_records
    }

    pub fn end_subscriptions_after(&self, length: Duration) {
        self.state().fan_out.length = length;
    }
}

impl State {
    pub(super) fn answer_for_fan_out(&mut self, action: &str, request: &Value) -> Answer {
        if action == "SubscribeToShard" {
            return self.subscribe(request);
        } else if action == "DeregisterStreamConsumer" {
            let number = &self.consumer_with(&request["ConsumerARN"])?["ConsumerCreationTimestamp"];
            self.fan_out.consumers.retain(|_, (_, other)| *number != *other);
            return Ok(json!({}));
        }
        let name = request["ConsumerName"].as_str().ok_or("UnknownOperationException")?;
        let consumer = (self.stream(request)?.0.clone(), name.to_owned());
        let FanOut { consumers, registrations, .. } = &mut self.fan_out;
        match action {
            "RegisterStreamConsumer" if consumers.contains_key(&consumer) => Err(IN_USE),
            "RegisterStreamConsumer" => {
                *registrations += 1;
                consumers.insert(consumer.clone(), (Instant::now(), *registrations));
                Ok(json!({ "Consumer": self.describe_consumer(&consumer)? }))
            }
            "DescribeStreamConsumer" => {
                Ok(json!({ "ConsumerDescription": self.describe_consumer(&consumer)? }))
            }
            _ => Err("UnknownOperationException"),
        }
    }

    fn describe_consumer(&self, consumer @ (stream, name): &(String, String)) -> Answer {
        let (since, number) = self.fan_out.consumers.get(consumer).ok_or(NOT_FOUND)?;
        Ok(json!({
            "ConsumerName": name,
            "ConsumerARN": format!("{}/consumer/{name}:{number}", arn(stream)),
            "ConsumerStatus": if since.elapsed() < CREATION { "CREATING" } else { "ACTIVE" },
            "ConsumerCreationTimestamp": number,
            "StreamARN": arn(stream),
        }))
    }

    fn consumer_with(&self, arn: &Value) -> Answer {
        let mut all =
            self.fan_out.consumers.keys().filter_map(|it| self.describe_consumer(it).ok());
        all.find(|it| it["ConsumerARN"] == *arn).ok_or(NOT_FOUND)
    }

    /// The answer is what [`events`] needs.
    fn subscribe(&mut self, request: &Value) -> Answer {
        let (consumer, start) =
            (self.consumer_with(&request["ConsumerARN"])?, &request["StartingPosition"]);
        let id = format!("{} {}", request["ConsumerARN"], request["ShardId"]);
        let is_fresh =
            self.fan_out.subscriptions.get(&id).is_some_and(|it| it.elapsed() < TAKEOVER_AFTER);
        if is_fresh || consumer["ConsumerStatus"] != "ACTIVE" {
            return Err(IN_USE);
        }
        let mut subscription = self.seek(&json!({
            "StreamARN": consumer["StreamARN"],
            "ShardId": request["ShardId"],
            "ShardIteratorType": start["Type"],
            "StartingSequenceNumber": start["SequenceNumber"],
            "Timestamp": start["Timestamp"],
        }))?;
        self.fan_out.subscriptions.insert(id.clone(), Instant::now());
        self.fan_out.starts.push(start.clone());
        subscription["id"] = id.into();
        subscription["ConsumerARN"] = request["ConsumerARN"].clone();
        subscription["Limit"] = RECORDS_AN_EVENT.into();
        Ok(subscription)
    }

    /// The subscription loses its iterator at the shard's end.
    fn next_event(&mut self, subscription: &mut Value, since: Instant) -> Answer {
        self.consumer_with(&subscription["ConsumerARN"])?;
        if self.fan_out.subscriptions[subscription["id"].as_str().unwrap()] > since {
            return Err(IN_USE);
        }
        let mut iterator: Value =
            serde_json::from_str(subscription["ShardIterator"].as_str().unwrap()).unwrap();
        iterator["era"] = self.era.into();
        subscription["ShardIterator"] = iterator.to_string().into();
        let mut event = self.read(subscription)?;
        subscription["ShardIterator"] = event["NextShardIterator"].take();
        let records = event["Records"].as_array().unwrap();
        self.fan_out.pushed_records += records.len();
        // As in Kinesis, it advances on an idle shard, and is null at the end.
        let last = records.last().map(|it| it["SequenceNumber"].clone());
        if subscription["ShardIterator"].is_string() {
            event["ContinuationSequenceNumber"] =
                last.unwrap_or(sequence_text(self.records).into());
        }
        Ok(event)
    }
}

/// The next event is made only when the connection has room for it.
pub(super) fn events(state: Arc<Mutex<State>>, subscription: Value) -> Body {
    let since = Instant::now();
    let next = move |subscription: Option<Value>| {
        let state = Arc::clone(&state);
        async move {
            let (mut subscription, waiting_since) = (subscription?, Instant::now());
            loop {
                tokio::time::sleep(PUSH_INTERVAL).await;
                let state = &mut *state.lock().unwrap();
                if since.elapsed() >= state.fan_out.length {
                    return None;
                }
                let event = match state.next_event(&mut subscription, since) {
                    Ok(event) => event,
                    Err(code) => {
                        return Some((frame("exception", code, &json!({ "message": "no" })), None));
                    }
                };
                let goes_on = subscription["ShardIterator"].is_string();
                if !goes_on
                    || event["Records"] != json!([])
                    || waiting_since.elapsed() >= IDLE_INTERVAL
                {
                    return Some((
                        frame("event", "SubscribeToShardEvent", &event),
                        goes_on.then_some(subscription),
                    ));
                }
            }
        }
    };
    let first = stream::iter([frame("event", "initial-response", &json!({}))]);
    Body::from_stream(
        first.chain(stream::unfold(Some(subscription), next)).map(Ok::<_, Infallible>),
    )
}

fn frame(class: &'static str, kind: &'static str, payload: &Value) -> Vec<u8> {
    let kind_header = if class == "event" { ":event-type" } else { ":exception-type" };
    let headers =
        [(":message-type", class), (kind_header, kind), (":content-type", "application/json")];
    let headers = headers.map(|(name, value)| Header::new(name, HeaderValue::String(value.into())));
    let mut bytes = Vec::new();
    write_message_to(&Message::new_from_parts(headers.into(), payload.to_string()), &mut bytes)
        .unwrap();
    bytes
}
