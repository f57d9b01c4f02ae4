//! What only DynamoDB has: a table to create, rights, throttling and replies that get lost.

use std::time::Duration;

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::AttributeValue;
use futures_util::future::join_all;
use leasehold::store::{Kind, StoreError};
use leasehold::{DynamoDbTable, Error, Store};
use serde_json::json;

use super::rows::{Rows, row};
use crate::support::emulator::{
    Endpoint, TABLE, create_table_with_keys, emulator, sdk_client, table_at,
};
use crate::support::proxy::{Fault, Proxy};

const RIGHT_KEYS: [(&str, &str); 2] = [("pk", "S"), ("sk", "S")];

fn proxied() -> (Endpoint, Proxy) {
    let emulator = emulator();
    let proxy = Proxy::before(&emulator);
    (emulator, proxy)
}

async fn open(table: DynamoDbTable) -> Rows {
    Rows::of(&Store::dynamodb(table).await.unwrap())
}

async fn refusal(table: DynamoDbTable, words: &str) -> Error {
    let error = Store::dynamodb(table).await.unwrap_err();
    assert!(error.to_string().contains(words), "{error} lacks {words:?}");
    error
}

#[tokio::test]
async fn a_missing_table_is_created_on_demand_and_only_once() {
    let (_emulator, proxy) = proxied();
    open(table_at(proxy.url())).await.put("key", json!({ "n": 1 })).await;
    let again = open(table_at(proxy.url()).provisioned(5, 7)).await;
    assert_eq!(again.get("key").await, Some(row(json!({ "n": 1 }))));
    let [request] = proxy.seen("CreateTable").try_into().unwrap();
    assert_eq!(request["BillingMode"], "PAY_PER_REQUEST");
}

#[tokio::test]
async fn a_provisioned_table_gets_the_capacities_given() {
    let emulator = emulator();
    open(table_at(&emulator.url).provisioned(5, 7)).await;
    let reply = sdk_client(&emulator.url).describe_table().table_name(TABLE).send().await;
    let capacity = reply.unwrap().table.unwrap().provisioned_throughput.unwrap();
    assert_eq!((capacity.read_capacity_units, capacity.write_capacity_units), (Some(5), Some(7)));
}

#[tokio::test]
async fn a_capacity_of_zero_is_refused_and_creates_nothing() {
    let (_emulator, proxy) = proxied();
    for (read, write) in [(0, 1), (1, 0)] {
        let error = refusal(table_at(proxy.url()).provisioned(read, write), "at least 1").await;
        assert!(matches!(error, Error::Invalid(_)));
    }
    assert!(proxy.seen("CreateTable").is_empty());
}

#[tokio::test]
async fn several_creators_at_once_end_up_on_one_table() {
    let emulator = emulator();
    let proxies = [(); 4].map(|()| Proxy::before(&emulator));
    for proxy in &proxies {
        // Each is told at first that there is no table, so all but one must lose the race.
        let mut first = Some(Fault::Answer(json!({})));
        proxy.inject(move |_| first.take());
    }
    let creators = join_all(proxies.iter().map(|proxy| open(table_at(proxy.url())))).await;
    for (creator, proxy) in creators.iter().zip(&proxies) {
        assert_eq!(proxy.seen("CreateTable").len(), 1);
        creator.count("key").await.unwrap();
    }
    assert_eq!(creators[0].get("key").await, Some(row(json!({ "count": 4 }))));
}

#[tokio::test]
async fn a_creation_whose_reply_is_lost_still_opens_the_table() {
    let (_emulator, proxy) = proxied();
    proxy.fail(&["CreateTable"], Fault::DropReply);
    open(table_at(proxy.url())).await.count("key").await.unwrap();
    assert_eq!(proxy.seen("CreateTable").len(), 1);
}

#[tokio::test]
async fn a_table_that_never_gets_ready_is_given_up_at_the_timeout() {
    let (_emulator, proxy) = proxied();
    let creating = json!({ "Table": {
        "TableStatus": "CREATING",
        "KeySchema": [
            { "AttributeName": "pk", "KeyType": "HASH" },
            { "AttributeName": "sk", "KeyType": "RANGE" },
        ],
        "AttributeDefinitions": [
            { "AttributeName": "pk", "AttributeType": "S" },
            { "AttributeName": "sk", "AttributeType": "S" },
        ],
    }});
    for fault in [Fault::Answer(creating), Fault::Hang] {
        proxy.fail(&["DescribeTable"], fault);
        let table = table_at(proxy.url()).ready_timeout(Duration::from_millis(600));
        let error = refusal(table, "was not ready after 600ms").await;
        assert!(matches!(error, Error::StoreUnavailable(_)));
    }
}

#[tokio::test]
async fn a_table_made_beforehand_needs_no_right_to_create_or_describe_one() {
    let (emulator, proxy) = proxied();
    create_table_with_keys(&emulator.url, &RIGHT_KEYS).await;
    for denied in [&["CreateTable"][..], &["CreateTable", "DescribeTable"]] {
        proxy.fail(denied, Fault::Deny);
        open(table_at(proxy.url())).await.count("key").await.unwrap();
    }
    assert!(proxy.seen("CreateTable").is_empty());
}

#[tokio::test]
async fn a_missing_table_that_may_not_be_created_says_what_is_lacking() {
    let (_emulator, proxy) = proxied();
    for denied in [&["CreateTable"][..], &["CreateTable", "DescribeTable"]] {
        proxy.fail(denied, Fault::Deny);
        refusal(table_at(proxy.url()), "allow dynamodb:CreateTable").await;
        refusal(table_at(proxy.url()).must_exist(), "does not exist").await;
    }
}

#[tokio::test]
async fn a_table_with_other_keys_is_refused_even_if_it_cannot_be_described() {
    let schemas: [&[_]; 4] = [
        &[("leaseKey", "S")],
        &[("pk", "S")],
        &[("pk", "S"), ("sk", "N")],
        &[("sk", "S"), ("pk", "S")],
    ];
    for keys in schemas {
        let (emulator, proxy) = proxied();
        create_table_with_keys(&emulator.url, keys).await;
        refusal(table_at(proxy.url()), "has the wrong keys").await;
        proxy.fail(&["DescribeTable"], Fault::Deny);
        refusal(table_at(proxy.url()), "has the wrong keys").await;
    }
}

#[tokio::test]
async fn a_write_is_sent_once_whatever_becomes_of_it() {
    let (_emulator, proxy) = proxied();
    let rows = open(table_at(proxy.url())).await.reconnected().await;
    for (earlier, fault) in [Fault::DropReply, Fault::Throttle].into_iter().enumerate() {
        proxy.fail(&["UpdateItem"], fault);
        assert!(matches!(rows.count("key").await, Err(StoreError::Unavailable(_))));
        assert_eq!(proxy.seen("UpdateItem").len(), earlier + 1);
    }
    assert_eq!(rows.get("key").await, Some(row(json!({ "count": 1 }))));
}

#[tokio::test]
async fn an_error_has_the_sdks_own_as_its_source() {
    let (_emulator, proxy) = proxied();
    let rows = open(table_at(proxy.url())).await;
    proxy.fail(&["UpdateItem"], Fault::Deny);
    let error = Error::from(rows.count("key").await.unwrap_err());
    let source = std::error::Error::source(&error).unwrap();
    let source = source.downcast_ref::<SdkError<UpdateItemError>>().unwrap();
    assert_eq!(source.code(), Some("AccessDeniedException"));
}

/// An emulator is consistent whether or not it is asked to be, so only the request can show this.
#[tokio::test]
async fn every_read_asks_for_strong_consistency() {
    let (_emulator, proxy) = proxied();
    let rows = open(table_at(proxy.url())).await;
    rows.get("key").await;
    rows.keys(1).await;
    rows.backend.get_many(&rows.collection, &["key".into()]).await.unwrap();
    assert_eq!(proxy.seen("GetItem")[0]["ConsistentRead"], true);
    assert_eq!(proxy.seen("Query")[0]["ConsistentRead"], true);
    assert_eq!(proxy.seen("BatchGetItem")[0]["RequestItems"][TABLE]["ConsistentRead"], true);
}

#[tokio::test]
async fn keys_that_a_batch_leaves_unprocessed_are_never_taken_for_missing() {
    let (_emulator, proxy) = proxied();
    let (rows, keys) = (open(table_at(proxy.url())).await, ["key".to_owned()]);
    rows.count("key").await.unwrap();
    let put_off = |mut times: usize| {
        proxy.inject(move |request| {
            times = times.checked_sub(1)?;
            Some(Fault::Answer(json!({ "UnprocessedKeys": request.body["RequestItems"] })))
        });
    };
    put_off(2);
    assert!(rows.backend.get_many(&rows.collection, &keys).await.unwrap().contains_key("key"));
    put_off(usize::MAX);
    let outcome = rows.backend.get_many(&rows.collection, &keys).await;
    assert!(matches!(outcome, Err(StoreError::Unavailable(_))), "{outcome:?}");
}

#[tokio::test]
async fn an_attribute_of_a_type_that_leasehold_never_writes_survives_its_writes() {
    let emulator = emulator();
    let rows = open(table_at(&emulator.url)).await.beside("shop", Kind::Control);
    let (client, tags) = (sdk_client(&emulator.url), AttributeValue::Ss(vec!["theirs".into()]));
    (client.put_item().table_name(TABLE).item("tags", tags.clone()))
        .item("pk", AttributeValue::S("shop#control#0".into()))
        .item("sk", AttributeValue::S("key".into()))
        .send()
        .await
        .unwrap();
    rows.count("key").await.unwrap();
    let items = client.scan().table_name(TABLE).send().await.unwrap().items.unwrap();
    let [item] = items.try_into().unwrap();
    assert_eq!((&item["tags"], &item["count"]), (&tags, &AttributeValue::N("1".into())));
}
