//! No emulator replicates, so the proxy describes the table as DynamoDB would a global one.

use leasehold::{Admin, Error, Store};
use serde_json::{Value, json};

use crate::kcl::rig::{Rig, STATE, WORKERS};
use crate::kinesis::standin::{Kinesis, shard_id};
use crate::support::emulator::{REGION, TABLE, emulator, table_at};
use crate::support::process::Process;
use crate::support::proxy::{Fault, Proxy};
use crate::support::site::Site;

const REFUSAL: &str = "is an eventually consistent global table";

fn replicas(regions: &[&str]) -> Value {
    let replicas = Vec::from_iter(regions.iter().map(|it| json!({ "RegionName": it })));
    json!({ "GlobalTableVersion": "2019.11.21", "Replicas": replicas })
}

fn description(keys: &[&str], mut table: Value) -> Fault {
    let roles = keys.iter().zip(["HASH", "RANGE"]);
    table["KeySchema"] =
        roles.map(|(key, role)| json!({ "AttributeName": key, "KeyType": role })).collect();
    table["AttributeDefinitions"] =
        keys.iter().map(|key| json!({ "AttributeName": key, "AttributeType": "S" })).collect();
    table["TableStatus"] = "ACTIVE".into();
    Fault::Answer(json!({ "Table": table }))
}

#[tokio::test]
async fn a_store_opens_only_if_no_other_region_can_win_the_same_write() {
    let emulator = emulator();
    let proxy = Proxy::before(&emulator);
    let in_mode = |mode: &str| {
        let mut table = replicas(&["us-west-2", "us-east-2"]);
        table["MultiRegionConsistency"] = mode.into();
        table
    };
    for (table, is_safe) in [
        (replicas(&["eu-west-1"]), false),
        (replicas(&[REGION, "eu-west-1"]), false),
        (in_mode("EVENTUAL"), false),
        (in_mode("YET_TO_BE_INVENTED"), false),
        (json!({ "GlobalTableVersion": "2017.11.29" }), false),
        (in_mode("STRONG"), true),
        (replicas(&[REGION]), true),
        (replicas(&[]), true),
    ] {
        proxy.fail(&["DescribeTable"], description(&["pk", "sk"], table.clone()));
        match Store::dynamodb(table_at(proxy.url())).await {
            Ok(_) => assert!(is_safe, "{table}"),
            Err(error) => assert!(!is_safe && error.to_string().contains(REFUSAL), "{table}"),
        }
    }
}

#[tokio::test]
async fn a_check_that_is_throttled_is_not_taken_for_passed() {
    let emulator = emulator();
    let proxy = Proxy::before(&emulator);
    let mut first = Some(description(&["pk", "sk"], replicas(&["eu-west-1"])));
    proxy.inject(move |_| first.take().or(Some(Fault::Throttle)));
    let outcome = Store::dynamodb(table_at(proxy.url())).await;
    assert!(matches!(outcome, Err(Error::StoreUnavailable(_))), "{outcome:?}");
}

#[tokio::test]
async fn a_check_that_is_denied_is_warned_of() {
    let site = Site::dynamodb();
    site.store().await;
    let proxy = Proxy::before(site.emulator.as_ref().unwrap());
    proxy.fail(&["DescribeTable"], Fault::Deny);
    let mut status = Process::start(site.leasehold("status").env("AWS_ENDPOINT_URL", proxy.url()));
    assert_eq!(status.exit_code(), Some(0));
    assert!(status.stderr().contains("cannot check that this is not a global table"));
}

#[tokio::test]
async fn a_global_kcl_table_can_be_read_and_is_never_written() {
    let (site, rig, kinesis) =
        (Site::dynamodb(), Rig::with_side_tables("3X").await, Kinesis::start());
    let stream = kinesis.create("orders", 2);
    rig.put_lease(&shard_id(0), json!({})).await;
    let run = |arguments: &str| {
        let mut command = site.leasehold(arguments);
        command.env("LEASEHOLD_STORE", "sqlite:fleet.db").env("LEASEHOLD_KCL_TABLE", TABLE);
        command.env("LEASEHOLD_LEASE_DURATION", "1s").env_remove("LEASEHOLD_STOP_MARGIN");
        command.env("AWS_ENDPOINT_URL", rig.proxy.url());
        let mut process = Process::start(command.env("AWS_ENDPOINT_URL_KINESIS", &kinesis.url));
        (process.exit_code(), process.stderr())
    };
    let make_global = |table: &'static str, key| {
        let answer = description(&[key], replicas(&["eu-west-1"]));
        rig.proxy.inject(move |it| {
            (it.action == "DescribeTable" && it.body["TableName"] == table).then(|| answer.clone())
        });
    };
    let assert_refused = |arguments: &str, table: &str| {
        let (code, said) = run(arguments);
        assert!(code == Some(1) && said.contains(&format!("{table:?} {REFUSAL}")), "{said}");
    };
    for (table, key) in [(STATE, "key"), (WORKERS, "wid"), (TABLE, "leaseKey")] {
        make_global(table, key);
        assert_refused("run -- true", table);
        assert_refused("serve --lead --listen 127.0.0.1:0", table);
    }
    for reading in ["kcl import --kinesis-stream orders", "status"] {
        let (code, said) = run(reading);
        assert_eq!(code, Some(0), "{said}");
    }
    site.output(&format!("lease add --store sqlite:fleet.db {stream}:{}", shard_id(1)));
    assert_refused("kcl export --kinesis-stream orders", TABLE);
    assert!(rig.proxy.seen("UpdateItem").is_empty());
}

#[tokio::test]
async fn a_table_that_cannot_be_described_opens_under_a_policy_for_one_applications_keys() {
    let emulator = emulator();
    Store::dynamodb(table_at(&emulator.url)).await.unwrap();
    let proxy = Proxy::before(&emulator);
    proxy.inject(|request| {
        let is_foreign =
            request.body["Key"]["pk"]["S"].as_str().is_some_and(|it| !it.starts_with("default#"));
        (request.action == "DescribeTable" || is_foreign).then_some(Fault::Deny)
    });
    let admin = Admin::open(Store::dynamodb(table_at(proxy.url())).await.unwrap()).await.unwrap();
    assert_eq!(admin.add_keys(["a"]).await.unwrap(), 1);
}
