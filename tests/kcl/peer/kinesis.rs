//! The three calls that a polling KCL makes of Kinesis. Every read of a shard yields one record.

use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leasehold::kcl::Shard;
use serde_json::{Value, json};

use crate::support::emulator::Endpoint;

/// As long as a real one, which no integer type holds.
const FIRST_SEQUENCE: &str = "49000000000000000000000000000000000000000000000000000000";

/// They tile the hash space.
pub fn shards(count: usize) -> Vec<Shard> {
    let width = u128::MAX / count as u128;
    let shard = |index: usize| {
        let start = width * index as u128;
        let end = if index + 1 == count { u128::MAX } else { start + width - 1 };
        Shard::new(format!("shardId-{index:012}")).hash_range(start..=end)
    };
    (0..count).map(shard).collect()
}

/// The record after a checkpoint.
pub fn next_sequence(position: &str) -> String {
    let position = if position == "TRIM_HORIZON" { FIRST_SEQUENCE } else { position };
    let (head, tail) = position.split_at(position.len() - 12);
    format!("{head}{:012}", tail.parse::<u64>().unwrap() + 1)
}

pub fn kinesis(shard_count: usize) -> Endpoint {
    kinesis_with(shard_count, |_| 1024)
}

/// `record_size` says how many bytes a shard's next record has.
pub fn kinesis_with(
    shard_count: usize,
    record_size: impl Fn(&str) -> usize + Clone + Send + Sync + 'static,
) -> Endpoint {
    let answer = move |headers: HeaderMap, body: String| async move {
        let (_, action) = headers["x-amz-target"].to_str().unwrap().split_once('.').unwrap();
        match reply(action, &serde_json::from_str(&body).unwrap(), shard_count, record_size) {
            Some(reply) => (StatusCode::OK, reply.to_string()),
            None => (
                StatusCode::BAD_REQUEST,
                json!({ "__type": "UnknownOperationException" }).to_string(),
            ),
        }
    };
    Endpoint::serve(move |listener| {
        axum::serve(listener, axum::Router::new().fallback(answer)).into_future()
    })
}

fn reply(
    action: &str,
    request: &Value,
    shard_count: usize,
    record_size: impl Fn(&str) -> usize,
) -> Option<Value> {
    Some(match action {
        "ListShards" => {
            json!({ "Shards": Vec::from_iter(shards(shard_count).iter().map(describe)) })
        }
        "GetShardIterator" => {
            let start = request["StartingSequenceNumber"].as_str().unwrap_or(FIRST_SEQUENCE);
            json!({ "ShardIterator": format!("{}/{start}", request["ShardId"].as_str()?) })
        }
        "GetRecords" => {
            let (shard, position) = request["ShardIterator"].as_str()?.split_once('/')?;
            let sequence = next_sequence(position);
            let data = BASE64_STANDARD.encode(vec![0; record_size(shard)]);
            let record = json!({ "SequenceNumber": sequence, "PartitionKey": "k", "Data": data });
            let next = format!("{shard}/{sequence}");
            json!({ "Records": [record], "MillisBehindLatest": 0, "NextShardIterator": next })
        }
        _ => return None,
    })
}

fn describe(shard: &Shard) -> Value {
    let range = shard.hash_range.as_ref().unwrap();
    let [start, end] = [range.start(), range.end()].map(u128::to_string);
    json!({
        "ShardId": shard.id,
        "HashKeyRange": { "StartingHashKey": start, "EndingHashKey": end },
        "SequenceNumberRange": { "StartingSequenceNumber": FIRST_SEQUENCE },
    })
}
