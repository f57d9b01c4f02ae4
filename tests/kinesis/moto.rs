//! A second opinion, from a Kinesis that we did not write.

use std::time::Duration;

use leasehold::info::LeaseState;
use leasehold::kinesis::{Start, Streams};
use leasehold::{Coordinator, DynamoDbTable, Store};

use super::rig::{HIGH, LOW, Seen, connect, finish, reader};
use super::standin::shard_id;
use crate::kcl::rig::{find, until};
use crate::support::emulator::{moto, sdk_config};

#[tokio::test]
#[ignore = "needs a moto server, whose address is in LEASEHOLD_TEST_MOTO"]
async fn records_are_read_once_across_a_restart_and_a_merge_waits_for_its_parents() {
    let (url, name, seen) = (moto(), uuid::Uuid::new_v4().to_string(), Seen::default());
    let kinesis = aws_sdk_kinesis::Client::new(&sdk_config(&url));
    kinesis.create_stream().stream_name(&name).shard_count(2).send().await.unwrap();
    let put = async |key: &str, data: &str| {
        let request = kinesis.put_record().stream_name(&name).partition_key(key);
        request.data(data.as_bytes().to_vec().into()).send().await.unwrap();
    };
    let table = DynamoDbTable::new(&name).sdk_config(sdk_config(&url));
    let store = Store::dynamodb(table).await.unwrap();
    let start = async |streams: &Streams| {
        let builder = Coordinator::builder(store.clone()).lease_duration(Duration::from_secs(5));
        builder.streams(streams).start(reader(streams).handler(seen.handler())).await.unwrap()
    };

    put(LOW, "too old").await;
    // Its Date header has whole seconds.
    tokio::time::sleep(Duration::from_millis(1100)).await;
    let streams = connect(&url, &[&name], Start::Latest).await;
    let worker = start(&streams).await;
    let lease = find("a shard is held", async || worker.held().pop()).await;
    let shard = streams.shard_of(&lease).unwrap();
    for (key, data) in [(LOW, "1"), (HIGH, "2"), (LOW, "3")] {
        put(key, data).await;
        seen.up_to(data).await;
    }
    worker.shutdown().await;

    put(LOW, "4").await;
    let worker = start(&connect(&url, &[&shard.stream_arn], Start::Oldest).await).await;
    assert_eq!(seen.up_to("4").await, ["1", "2", "3", "4"]);

    // No shard of moto's ever ends, so the test finishes the parents itself.
    let merge = kinesis.merge_shards().stream_name(&name).shard_to_merge(shard_id(0));
    merge.adjacent_shard_to_merge(shard_id(1)).send().await.unwrap();
    let key = |index| shard.stream.key(&shard_id(index)).unwrap();
    let held = async |index| find("it is held", async || worker.lease(&key(index))).await;
    finish(&held(0).await).await;
    let child = find("the child has a lease", async || worker.admin().lease(&key(2)).await.ok());
    let child = child.await;
    assert_eq!((child.state, child.parents), (LeaseState::Waiting, vec![key(0), key(1)]));
    finish(&held(1).await).await;
    until("the child runs", async || worker.lease(&key(2)).is_some()).await;
}
