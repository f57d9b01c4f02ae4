//! Kinesis's JSON calls on loopback, with what moto lacks: shards that end, `ChildShards`, pages,
//! filters, expiry, throttling and fan-out.

mod fan_out;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use aws_sdk_kinesis::primitives::{DateTime, DateTimeFormat};
use axum::extract::ConnectInfo;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::serve::ListenerExt;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use md5::{Digest, Md5};
use serde_json::{Value, json};

use self::fan_out::FanOut;
use crate::support::emulator::{Endpoint, REGION};

pub const ACCOUNT: &str = "123456789012";
pub const THROTTLED: &str = "ProvisionedThroughputExceededException";
/// No error: `GetRecords` gives no records, no iterator and no children.
pub const NO_ITERATOR: &str = "no iterator";
const NOT_FOUND: &str = "ResourceNotFoundException";
const INVALID: &str = "InvalidArgumentException";
/// So that every listing of more shards than this has several pages.
const PAGE: usize = 3;

pub struct Kinesis {
    pub url: String,
    state: Arc<Mutex<State>>,
    pub endpoint: Endpoint,
}

#[derive(Default)]
struct State {
    streams: BTreeMap<String, Stream>,
    records: u64,
    /// Iterators bear this number, and those of an earlier one have expired.
    era: u64,
    /// The errors that the next calls of each action get.
    faults: BTreeMap<String, Vec<&'static str>>,
    calls: Vec<(String, Instant)>,
    clock_lag: Duration,
    omits_children: bool,
    ignores_keys: bool,
    connections: BTreeSet<SocketAddr>,
    dead_connections: BTreeSet<SocketAddr>,
    fan_out: FanOut,
}

struct Stream {
    created: u64,
    shards: Vec<Shard>,
}

#[derive(Default)]
struct Shard {
    parents: Vec<usize>,
    hash_keys: (u128, u128),
    first_sequence: u64,
    records: Vec<Stored>,
    /// When, and at which sequence number.
    closed: Option<(f64, u64)>,
    /// Left out of listings only.
    hidden: bool,
    expired: bool,
}

struct Stored {
    sequence: u64,
    key: String,
    data: Vec<u8>,
    arrived: f64,
}

pub fn shard_id(index: usize) -> String {
    format!("shardId-{index:012}")
}

pub fn arn(stream: &str) -> String {
    format!("arn:aws:kinesis:{REGION}:{ACCOUNT}:stream/{stream}")
}

/// As long as a real one, which no integer type holds.
fn sequence_text(number: u64) -> String {
    format!("49{number:054}")
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis() as f64 / 1000.0
}

impl Kinesis {
    pub fn start() -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let shared = Arc::clone(&state);
        let answer = move |ConnectInfo(peer): ConnectInfo<SocketAddr>,
                           headers: HeaderMap,
                           body: String| async move {
            let (_, action) = headers["x-amz-target"].to_str().unwrap().split_once('.').unwrap();
            if shared.lock().unwrap().is_dead(peer) {
                std::future::pending::<()>().await;
            }
            let mut state = shared.lock().unwrap();
            let (status, reply) = match state.answer(action, &serde_json::from_str(&body).unwrap())
            {
                Ok(subscription) if action == "SubscribeToShard" => {
                    return fan_out::events(Arc::clone(&shared), subscription).into_response();
                }
                Ok(reply) => (StatusCode::OK, reply),
                Err(code) => (StatusCode::BAD_REQUEST, json!({ "__type": code, "message": "no" })),
            };
            let date = DateTime::from_secs(state.now() as i64).fmt(DateTimeFormat::HttpDate);
            (status, [("date", date.unwrap())], reply.to_string()).into_response()
        };
        let endpoint = Endpoint::serve(move |listener| {
            let router = axum::Router::new().fallback(answer);
            let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
            axum::serve(listener, router.into_make_service_with_connect_info::<SocketAddr>())
                .into_future()
        });
        Self { url: endpoint.url.clone(), state, endpoint }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn with<T>(&self, stream: &str, change: impl FnOnce(&mut Vec<Shard>) -> T) -> T {
        change(&mut self.state().streams.get_mut(stream).unwrap().shards)
    }

    /// It replaces a stream of that name, and is then a second younger. Returns its keys' prefix.
    pub fn create(&self, stream: &str, shards: u128) -> String {
        let state = &mut *self.state();
        state.records += 1;
        let earlier = state.streams.get(stream).map(|it| it.created + 1);
        let (created, width) = (earlier.unwrap_or(1_750_000_000), u128::MAX / shards);
        let shard = |index| Shard {
            hash_keys: (
                width * index,
                if index + 1 == shards { u128::MAX } else { width * (index + 1) - 1 },
            ),
            first_sequence: state.records,
            ..Shard::default()
        };
        let shards = (0..shards).map(shard).collect();
        state.streams.insert(stream.into(), Stream { created, shards });
        format!("{ACCOUNT}:{stream}:{created}")
    }

    /// Returns the record's sequence number.
    pub fn put(&self, stream: &str, key: &str, data: impl AsRef<[u8]>) -> String {
        let state = &mut *self.state();
        state.records += 1;
        let (sequence, arrived) = (state.records, state.now());
        let hash = u128::from_be_bytes(Md5::digest(key).into());
        let mut shards = state.streams.get_mut(stream).unwrap().shards.iter_mut();
        let shard = shards.find(|it| it.closed.is_none() && it.range().contains(&hash)).unwrap();
        shard.records.push(Stored {
            sequence,
            key: key.into(),
            data: data.as_ref().into(),
            arrived,
        });
        sequence_text(sequence)
    }

    /// One that arrived this long ago.
    pub fn put_aged(&self, stream: &str, key: &str, data: &str, age: Duration) -> String {
        let sequence = self.put(stream, key, data);
        self.with(stream, |shards| {
            let newest = shards.iter_mut().filter_map(|it| it.records.last_mut());
            newest.max_by_key(|it| it.sequence).unwrap().arrived -= age.as_secs_f64();
        });
        sequence
    }

    /// One record in the producer library's format, whose parts share a partition key.
    pub fn put_aggregate(&self, stream: &str, key: &str, parts: &[impl AsRef<[u8]>]) -> String {
        self.put_mixed(stream, key, &Vec::from_iter(parts.iter().map(|it| (key, it.as_ref()))))
    }

    /// The same, with a key for each part. The record goes to the shard of `key`.
    pub fn put_mixed(&self, stream: &str, key: &str, parts: &[(&str, impl AsRef<[u8]>)]) -> String {
        let field = |tag: u8, bytes: &[u8]| {
            assert!(bytes.len() < 128, "a longer field needs two bytes for its length");
            [&[tag << 3 | 2, bytes.len() as u8], bytes].concat()
        };
        let mut message =
            Vec::from_iter(parts.iter().flat_map(|(key, _)| field(1, key.as_bytes())));
        for (index, (_, data)) in (0..128).zip(parts) {
            message.extend(field(3, &[&[0x08, index][..], &field(3, data.as_ref())].concat()));
        }
        self.put(
            stream,
            key,
            [&[0xF3, 0x89, 0x9A, 0xC2][..], &message, &Md5::digest(&message)].concat(),
        )
    }

    pub fn split(&self, stream: &str, shard: usize) {
        let (start, end) = self.with(stream, |shards| shards[shard].hash_keys);
        let middle = start.midpoint(end);
        self.reshard(stream, &[shard], &[(start, middle), (middle + 1, end)]);
    }

    pub fn merge(&self, stream: &str, lower: usize, upper: usize) {
        let (low, high) = self.with(stream, |it| (it[lower].hash_keys, it[upper].hash_keys));
        assert_eq!(low.1 + 1, high.0, "only neighbours can be merged");
        self.reshard(stream, &[lower, upper], &[(low.0, high.1)]);
    }

    fn reshard(&self, stream: &str, parents: &[usize], children: &[(u128, u128)]) {
        let state = &mut *self.state();
        state.records += 1;
        let (now, first_sequence) = (state.now(), state.records);
        let shards = &mut state.streams.get_mut(stream).unwrap().shards;
        for &parent in parents {
            assert_eq!(shards[parent].closed.replace((now, first_sequence)), None);
        }
        let child = |&hash_keys| Shard {
            parents: parents.into(),
            hash_keys,
            first_sequence,
            ..Shard::default()
        };
        shards.extend(children.iter().map(child));
    }

    /// The shard's oldest records age out.
    pub fn trim(&self, stream: &str, shard: usize, records: usize) {
        self.with(stream, |shards| drop(shards[shard].records.drain(..records)));
    }

    /// A closed shard ages out whole.
    pub fn expire(&self, stream: &str, shard: usize) {
        self.with(stream, |shards| shards[shard].expired = true);
    }

    pub fn hide(&self, stream: &str, shard: usize, hidden: bool) {
        self.with(stream, |shards| shards[shard].hidden = hidden);
    }

    pub fn expire_iterators(&self) {
        self.state().era += 1;
    }

    /// The next calls of this action get these errors in turn. An empty one lets a call through.
    pub fn fail(&self, action: &str, codes: &[&'static str]) {
        self.state().faults.insert(action.into(), codes.iter().rev().copied().collect());
    }

    /// From now on a shard ends without `ChildShards`, as it does in some emulators.
    pub fn omit_children(&self) {
        self.state().omits_children = true;
    }

    /// As some emulators do.
    pub fn accept_any_sequence_number(&self, stream: &str) {
        self.with(stream, |shards| shards.iter_mut().for_each(|it| it.first_sequence = 0));
    }

    /// From now on streams say that they place records regardless of their keys.
    pub fn ignore_keys(&self) {
        self.state().ignores_keys = true;
    }

    /// No request on a connection that has been used is ever answered again.
    pub fn kill_connections(&self) {
        let state = &mut *self.state();
        state.dead_connections.clone_from(&state.connections);
    }

    pub fn connections(&self) -> usize {
        self.state().connections.len()
    }

    pub fn set_clock_behind(&self, lag: Duration) {
        self.state().clock_lag = lag;
    }

    /// When each call of this action came.
    pub fn calls(&self, action: &str) -> Vec<Instant> {
        self.state().calls.iter().filter(|(it, _)| it == action).map(|&(_, at)| at).collect()
    }
}

type Answer = Result<Value, &'static str>;

impl State {
    fn now(&self) -> f64 {
        seconds(SystemTime::now() - self.clock_lag)
    }

    /// Such a request counts as a call of the action `unanswered`.
    fn is_dead(&mut self, peer: SocketAddr) -> bool {
        self.connections.insert(peer);
        let is_dead = self.dead_connections.contains(&peer);
        self.calls.extend(is_dead.then(|| ("unanswered".into(), Instant::now())));
        is_dead
    }

    fn answer(&mut self, action: &str, request: &Value) -> Answer {
        self.calls.push((action.into(), Instant::now()));
        if let Some(code) =
            self.faults.get_mut(action).and_then(Vec::pop).filter(|it| !it.is_empty())
        {
            let bare = json!({ "Records": [], "MillisBehindLatest": 0 });
            return if code == NO_ITERATOR { Ok(bare) } else { Err(code) };
        }
        match action {
            "DescribeStreamSummary" => {
                let (name, stream) = self.stream(request)?;
                Ok(json!({ "StreamDescriptionSummary": {
                    "StreamName": name, "StreamARN": arn(name), "StreamStatus": "ACTIVE",
                    "StreamCreationTimestamp": stream.created, "RetentionPeriodHours": 24,
                    "RecordDistributionStrategy": self.ignores_keys.then_some("AUTO"),
                } }))
            }
            "ListShards" => self.list(request),
            "GetShardIterator" => self.seek(request),
            "GetRecords" => self.read(request),
            _ => self.answer_for_fan_out(action, request),
        }
    }

    fn stream(&self, request: &Value) -> Result<(&String, &Stream), &'static str> {
        let by_arn = || request["StreamARN"].as_str()?.rsplit('/').next();
        let name = request["StreamName"].as_str().or_else(by_arn).ok_or(INVALID)?;
        self.streams.get_key_value(name).ok_or(NOT_FOUND)
    }

    /// A token is the first request, with how many shards have been given.
    fn list(&self, request: &Value) -> Answer {
        let mut request = match request["NextToken"].as_str() {
            Some(_) if request["StreamName"].is_string() => return Err(INVALID),
            Some(token) => serde_json::from_str(token).unwrap(),
            None => request.clone(),
        };
        let (shards, filter) = (&self.stream(&request)?.1.shards, &request["ShardFilter"]);
        let lasts_until = |shard: &Shard| {
            shard.closed.is_none_or(|(at, _)| at >= filter["Timestamp"].as_f64().unwrap())
        };
        let parents = |shard: &Shard| Vec::from_iter(shard.parents.iter().map(|&it| &shards[it]));
        let wanted = |shard: &Shard| match filter["Type"].as_str().unwrap_or("FROM_TRIM_HORIZON") {
            "FROM_TRIM_HORIZON" => true,
            "AT_TRIM_HORIZON" => parents(shard).iter().all(|it| it.expired),
            "AT_LATEST" => shard.closed.is_none(),
            "FROM_TIMESTAMP" => lasts_until(shard),
            "AT_TIMESTAMP" => lasts_until(shard) && !parents(shard).into_iter().any(lasts_until),
            other => panic!("the filter {other} is not served"),
        };
        let listed =
            shards.iter().enumerate().filter(|(_, it)| !it.hidden && !it.expired && wanted(it));
        let given = request["Given"].as_u64().unwrap_or_default() as usize;
        let mut page: Vec<_> = listed.skip(given).map(|(index, it)| it.describe(index)).collect();
        request["Given"] = (given + PAGE).into();
        let token = (page.len() > PAGE).then(|| request.to_string());
        page.truncate(PAGE);
        Ok(json!({ "Shards": page, "NextToken": token }))
    }

    /// An iterator holds the lowest sequence number that it has yet to give.
    fn seek(&self, request: &Value) -> Answer {
        let (name, stream) = self.stream(request)?;
        let index = (0..stream.shards.len()).find(|&it| request["ShardId"] == shard_id(it));
        let index = index.filter(|&it| !stream.shards[it].expired).ok_or(NOT_FOUND)?;
        let shard = &stream.shards[index];
        let named = || {
            let digits =
                request["StartingSequenceNumber"].as_str().and_then(|it| it.strip_prefix("49"));
            digits
                .and_then(|it| it.parse().ok())
                .filter(|&it: &u64| it >= shard.first_sequence)
                .ok_or(INVALID)
        };
        let from = match request["ShardIteratorType"].as_str().unwrap() {
            "TRIM_HORIZON" => 0,
            "LATEST" => self.records + 1,
            "AT_SEQUENCE_NUMBER" => named()?,
            "AFTER_SEQUENCE_NUMBER" => named()? + 1,
            _ => {
                let time =
                    request["Timestamp"].as_f64().filter(|&it| it <= self.now()).ok_or(INVALID)?;
                let first = shard.records.iter().find(|it| it.arrived >= time);
                first.map_or(self.records + 1, |it| it.sequence)
            }
        };
        let iterator = json!({
            "StreamName": name, "created": stream.created, "shard": index, "from": from, "era": self.era,
        });
        Ok(json!({ "ShardIterator": iterator.to_string() }))
    }

    fn read(&self, request: &Value) -> Answer {
        let mut iterator: Value =
            serde_json::from_str(request["ShardIterator"].as_str().unwrap()).unwrap();
        let ((_, stream), number) =
            (self.stream(&iterator)?, |name| iterator[name].as_u64().unwrap());
        let (index, from) = (number("shard") as usize, number("from"));
        let shard = stream
            .shards
            .get(index)
            .filter(|it| !it.expired && stream.created == number("created"));
        let shard = shard.ok_or(NOT_FOUND)?;
        if number("era") != self.era {
            return Err("ExpiredIteratorException");
        }
        let waiting = &shard.records[shard.records.partition_point(|it| it.sequence < from)..];
        let limit = request["Limit"].as_u64().unwrap_or(10_000) as usize;
        let (given, rest) = waiting.split_at(waiting.len().min(limit));
        let behind =
            rest.first().map_or(0, |next| ((self.now() - next.arrived) * 1000.0) as u64 + 1);
        let mut reply = json!({ "Records": Vec::from_iter(given.iter().map(Stored::describe)), "MillisBehindLatest": behind });
        if shard.closed.is_some() && rest.is_empty() {
            let children = (stream.shards.iter().enumerate())
                .filter(|(_, it)| it.parents.contains(&index) && !self.omits_children);
            reply["ChildShards"] =
                children.map(|(index, it)| it.describe_as_child(index)).collect();
        } else {
            iterator["from"] = given.last().map_or(from, |it| it.sequence + 1).into();
            reply["NextShardIterator"] = iterator.to_string().into();
        }
        Ok(reply)
    }
}

impl Shard {
    fn range(&self) -> RangeInclusive<u128> {
        self.hash_keys.0..=self.hash_keys.1
    }

    fn hash_key_range(&self) -> Value {
        let [start, end] = [self.hash_keys.0, self.hash_keys.1].map(|it| it.to_string());
        json!({ "StartingHashKey": start, "EndingHashKey": end })
    }

    fn describe(&self, index: usize) -> Value {
        json!({
            "ShardId": shard_id(index),
            "ParentShardId": self.parents.first().copied().map(shard_id),
            "AdjacentParentShardId": self.parents.get(1).copied().map(shard_id),
            "HashKeyRange": self.hash_key_range(),
            "SequenceNumberRange": {
                "StartingSequenceNumber": sequence_text(self.first_sequence),
                "EndingSequenceNumber": self.closed.map(|(_, it)| sequence_text(it)),
            },
        })
    }

    fn describe_as_child(&self, index: usize) -> Value {
        let parents = Vec::from_iter(self.parents.iter().copied().map(shard_id));
        json!({ "ShardId": shard_id(index), "ParentShards": parents, "HashKeyRange": self.hash_key_range() })
    }
}

impl Stored {
    fn describe(&self) -> Value {
        json!({
            "SequenceNumber": sequence_text(self.sequence),
            "PartitionKey": self.key,
            "Data": BASE64_STANDARD.encode(&self.data),
            "ApproximateArrivalTimestamp": self.arrived,
        })
    }
}
