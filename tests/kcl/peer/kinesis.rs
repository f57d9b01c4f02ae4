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
    let answer = move |headers: HeaderMap, body: String| async move {
        let (_, action) = headers["x-amz-target"].to_str().unwrap().split_once('.').unwrap();
        match reply(action, &serde_json::from_str(&body).unwrap(), shard_count) {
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

fn reply(action: &str, request: &Value, shard_count: usize) -> Option<Value> {
    Some(match action {
        "ListShards" => {
            json!({ "Shards": Vec::from_iter(shards(shard_count).iter().map(describe)) })
        }
        "GetShardIterator" => {
            let start = request["StartingSequenceNumber"].as_str().unwrap_or(FIRST_SEQUENCE);
            json!({ "ShardIterator": start })
        }
        "GetRecords" => {
            let sequence = next_sequence(request["ShardIterator"].as_str()?);
            let data = BASE64_STANDARD.encode([0; 1024]);
            let record = json!({ "SequenceNumber": sequence, "PartitionKey": "k", "Data": data });
            json!({ "Records": [record], "MillisBehindLatest": 0, "NextShardIterator": sequence })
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
