//! `leasehold kcl import` and `export`.

mod copying;
mod refusing;
mod round_trip;

use std::process::Command;

use aws_sdk_dynamodb::types::AttributeValue;
use leasehold::info::LeaseState;
use leasehold::kcl::LeaseTable;
use leasehold::{Admin, DynamoDbTable, LeaseFilter, Store};
use serde_json::{Value, json};

use super::command_line::leasehold;
use super::rig::Rig;
use crate::kinesis::standin::{Kinesis, shard_id};
use crate::support::emulator::{sdk_client, sdk_config};
use crate::support::process::Process;
use crate::support::site::Site;

/// As the Java worker has it.
const STREAM: &str = "stream";
const STORE: &str = "ours";
const IMPORT: &str = "kcl import --kinesis-stream stream";
const EXPORT: &str = "kcl export --kinesis-stream stream";

/// A stream of two shards and an empty KCL table. The store is a table that does not exist yet.
struct Scene {
    site: Site,
    rig: Rig,
    kinesis: Kinesis,
    /// What our keys start with.
    stream: String,
}

impl Scene {
    async fn new() -> Self {
        let kinesis = Kinesis::start();
        let stream = kinesis.create(STREAM, 2);
        Self { site: Site::dynamodb(), rig: Rig::new().await, kinesis, stream }
    }

    fn key(&self, shard: usize) -> String {
        format!("{}:{}", self.stream, shard_id(shard))
    }

    /// `checkpoint` may have a subsequence number after a colon.
    async fn put(&self, shard: usize, checkpoint: &str, parents: &[usize]) {
        let (checkpoint, subsequence) = checkpoint.split_once(':').unwrap_or((checkpoint, "0"));
        let subsequence: u64 = subsequence.parse().unwrap();
        let mut row = json!({
            "checkpoint": checkpoint, "checkpointSubSequenceNumber": subsequence, "leaseOwner": "java",
        });
        if !parents.is_empty() {
            row["parentShardId"] = parents.iter().copied().map(shard_id).collect();
        }
        self.rig.put_lease(&shard_id(shard), row).await;
    }

    /// Its calls to DynamoDB pass the proxy.
    fn command(&self, arguments: &str) -> Command {
        let mut command = leasehold(&self.site, &self.rig, arguments);
        command.env("LEASEHOLD_STORE", format!("dynamodb:{STORE}"));
        command.env("LEASEHOLD_LEASE_DURATION", "200ms");
        command.env("AWS_ENDPOINT_URL", self.rig.proxy.url());
        command.env("AWS_ENDPOINT_URL_KINESIS", &self.kinesis.url);
        command
    }

    fn worker(&self, arguments: &str) -> Command {
        let mut command = self.command(arguments);
        command.env_remove("LEASEHOLD_KCL_TABLE").env("LEASEHOLD_LEASE_DURATION", "3s");
        command
    }

    /// Runs a command that must exit with `code` and print each of `words`. Returns its result.
    #[track_caller]
    fn expect(&self, arguments: &str, code: i32, words: &[&str]) -> String {
        let mut process = Process::start(&mut self.command(arguments));
        assert_eq!(process.exit_code(), Some(code), "{arguments}");
        let printed = process.stdout() + &process.stderr();
        words.iter().for_each(|it| assert!(printed.contains(it), "{arguments} lacks {it:?}"));
        process.stdout()
    }

    /// How many requests there have been that could change this table.
    fn writes_to(&self, table: &str) -> usize {
        let actions = ["CreateTable", "UpdateTable", "PutItem", "UpdateItem", "DeleteItem"];
        let requests = actions.into_iter().flat_map(|action| self.rig.proxy.seen(action));
        requests.filter(|body: &Value| body["TableName"] == table).count()
    }

    fn table(&self, name: &str) -> DynamoDbTable {
        DynamoDbTable::new(name).sdk_config(sdk_config(&self.rig.emulator.url)).must_exist()
    }

    async fn admin(&self) -> Admin {
        Admin::open(Store::dynamodb(self.table(STORE)).await.unwrap()).await.unwrap()
    }

    /// Writes the row itself, since a rewind refuses a position that the shard does not have.
    async fn set_checkpoint(&self, shard: usize, checkpoint: &str) {
        let (client, key) =
            (sdk_client(&self.rig.emulator.url), AttributeValue::S(self.key(shard)));
        let rows = client.scan().table_name(STORE).send().await.unwrap().items.unwrap();
        let row = rows.into_iter().find(|row| row["sk"] == key).unwrap();
        let request = client.update_item().table_name(STORE);
        let request = request.key("pk", row["pk"].clone()).key("sk", key);
        request
            .update_expression("SET checkpoint = :checkpoint ADD version :one")
            .expression_attribute_values(":checkpoint", AttributeValue::S(checkpoint.into()))
            .expression_attribute_values(":one", AttributeValue::N("1".into()))
            .send()
            .await
            .unwrap();
    }

    /// Our leases, [in short](in_short).
    async fn ours(&self) -> Vec<String> {
        let leases = self.admin().await.leases(&LeaseFilter::default(), 1_000, None).await.unwrap();
        let leases = leases.items.into_iter().map(|lease| {
            let position = match lease.state {
                LeaseState::Finished => "finished".to_owned(),
                _ => lease.checkpoint.map_or("-".into(), |it| it.to_string()),
            };
            let parents = lease.parents.iter().map(|key| key.to_string());
            in_short(&lease.key, &position, parents).replace(&format!("{}:", self.stream), "")
        });
        leases.collect()
    }

    /// A KCL table's leases, [in short](in_short).
    async fn theirs(&self, table: &str) -> Vec<String> {
        let leases = LeaseTable::open(self.table(table)).await.unwrap().leases().await.unwrap();
        let leases = leases.into_iter();
        leases.map(|it| in_short(&it.key, &it.checkpoint.to_string(), it.shard.parents)).collect()
    }
}

/// Such as `4 49:2 after 1 3`.
fn in_short(key: &str, position: &str, parents: impl IntoIterator<Item = String>) -> String {
    let mut parents = Vec::from_iter(parents);
    parents.sort();
    let after =
        if parents.is_empty() { String::new() } else { format!(" after {}", parents.join(" ")) };
    format!("{key} {position}{after}").replace("shardId-00000000000", "")
}
