//! The built-in stores pass the contract suite.

use leasehold::store::contract;
use leasehold::{DynamoDbTable, Store};

use crate::support::emulator::{emulator, moto, sdk_config, table_at};

#[tokio::test(flavor = "multi_thread")]
async fn memory_keeps_the_contract() {
    contract::run(&Store::memory()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    contract::run(&Store::sqlite(folder.path().join("rows.db")).await.unwrap()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn dynamodb_keeps_the_contract() {
    let emulator = emulator();
    contract::run(&Store::dynamodb(table_at(&emulator.url)).await.unwrap()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs a moto server, whose address is in LEASEHOLD_TEST_MOTO"]
async fn dynamodb_keeps_the_contract_on_moto() {
    let table = DynamoDbTable::new(uuid::Uuid::new_v4().to_string());
    let store = Store::dynamodb(table.sdk_config(sdk_config(&moto()))).await.unwrap();
    let mut violations = contract::run(&store).await.err().unwrap_or_default();
    // moto crashes on an update that has no expression.
    violations.retain(|it| it.rule != "an_empty_change_still_creates_the_row");
    assert!(violations.is_empty(), "{violations:#?}");
}
