//! [`TableClient`] on DynamoDB.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::{
    AttributeValue, CreateGlobalSecondaryIndexAction, GlobalSecondaryIndexUpdate, IndexStatus,
    Projection, ProjectionType, ProvisionedThroughput, ReturnConsumedCapacity, ReturnValue,
    ReturnValuesOnConditionCheckFailure, TableDescription,
};

use super::client::{Scanned, TableClient, TableError, TableRef, TableResult, Written};
use crate::DynamoDbTable;
use crate::aws::COMPLETE;
use crate::kcl::rows::{Item, ItemUpdate, LEASE_KEY, OWNER, text};
use crate::metrics::{self, Outcome};
use crate::names::WorkerName;
use crate::store::StoreError;
use crate::store::dynamodb::{
    NO_TABLE, charge, charge_refusal, reconnect, refuse_eventual_replicas, string_keys,
};

const OWNER_INDEX: &str = "LeaseOwnerToLeaseKeyIndex";
const READ_ATTEMPTS: u32 = 3;
const READ_BACKOFF: Duration = Duration::from_millis(50);
const TOTAL: ReturnConsumedCapacity = ReturnConsumedCapacity::Total;
const REFUSED: &str = "ConditionalCheckFailedException";

pub(super) struct DynamoDbClient {
    pub sdk: aws_sdk_dynamodb::Client,
    /// The settings with which a side table is created.
    pub template: Arc<DynamoDbTable>,
    pub timeout: Duration,
}

#[async_trait]
impl TableClient for DynamoDbClient {
    fn reconnect(&self, timeout: Duration) -> Arc<dyn TableClient> {
        Arc::new(Self { sdk: reconnect(&self.sdk), template: Arc::clone(&self.template), timeout })
    }

    async fn get(&self, from: &TableRef, key: &str) -> TableResult<Option<Item>> {
        let request = self.sdk.get_item().table_name(&from.name).set_key(primary_key(from, key));
        let request = request.consistent_read(true).return_consumed_capacity(TOTAL);
        let reply = self.read("GetItem", from, || request.clone().send()).await?;
        charge("read", reply.consumed_capacity());
        Ok(reply.item.map(Item))
    }

    async fn scan(&self, from: &TableRef, consistent: bool) -> TableResult<Scanned> {
        let request = self.sdk.scan().table_name(&from.name).return_consumed_capacity(TOTAL);
        let request = request.set_consistent_read(consistent.then_some(true));
        let (mut all, mut start) = (Scanned::default(), None);
        loop {
            let page = request.clone().set_exclusive_start_key(start);
            let page = self.read("Scan", from, || page.clone().send()).await?;
            charge("read", page.consumed_capacity());
            all.units += page.consumed_capacity().and_then(|it| it.capacity_units).unwrap_or(0.0);
            all.items.extend(page.items.into_iter().flatten().map(Item));
            start = page.last_evaluated_key;
            if start.is_none() {
                return Ok(all);
            }
        }
    }

    async fn owned_by(&self, of: &TableRef, owner: &WorkerName) -> TableResult<Vec<Item>> {
        let request = (self.sdk.query().table_name(&of.name).index_name(OWNER_INDEX))
            .key_condition_expression(format!("{OWNER} = :value"))
            .expression_attribute_values(":value", text(owner))
            .return_consumed_capacity(TOTAL);
        let (mut items, mut start) = (Vec::new(), None);
        loop {
            let page = request.clone().set_exclusive_start_key(start);
            let page = self.read("Query", of, || page.clone().send()).await?;
            charge("read", page.consumed_capacity());
            items.extend(page.items.into_iter().flatten().map(Item));
            start = page.last_evaluated_key;
            if start.is_none() {
                return Ok(items);
            }
        }
    }

    async fn write(
        &self,
        to: &TableRef,
        key: &str,
        write: ItemUpdate,
    ) -> TableResult<Written<Item>> {
        let request = (self.sdk.update_item().table_name(&to.name).set_key(primary_key(to, key)))
            .set_expected(Some(write.expected))
            .set_attribute_updates(Some(write.updates))
            .return_values(ReturnValue::AllNew)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld)
            .return_consumed_capacity(TOTAL);
        let exchange = async {
            match request.send().await {
                Ok(reply) => {
                    charge("write", reply.consumed_capacity());
                    Ok(Written::Applied(Item(reply.attributes.unwrap_or_default())))
                }
                Err(error) => match error.as_service_error() {
                    Some(UpdateItemError::ConditionalCheckFailedException(refusal)) => {
                        charge_refusal(refusal.item());
                        Ok(Written::Refused(refusal.item.clone().map(Item)))
                    }
                    _ => Err(error),
                },
            }
        };
        self.call("UpdateItem", to, Box::pin(exchange)).await
    }

    async fn delete(&self, from: &TableRef, key: &str, condition: ItemUpdate) -> TableResult<bool> {
        let request =
            (self.sdk.delete_item().table_name(&from.name).set_key(primary_key(from, key)))
                .set_expected(Some(condition.expected).filter(|it| !it.is_empty()))
                .return_consumed_capacity(TOTAL);
        let exchange = async {
            match request.send().await {
                Err(error) if error.code() == Some(REFUSED) => {
                    charge_refusal(None);
                    Ok(false)
                }
                reply => reply.map(|done| charge("write", done.consumed_capacity())).map(|()| true),
            }
        };
        self.call("DeleteItem", from, Box::pin(exchange)).await
    }

    async fn ensure_table(&self, table: &TableRef) -> crate::Result<()> {
        Box::pin(self.template.sibling(&table.name).open_as(table.schema)).await.map(drop)
    }

    async fn ensure_owner_index(&self, table_ref: &TableRef) -> TableResult<bool> {
        let describe = Box::pin(self.sdk.describe_table().table_name(&table_ref.name).send());
        let table = self.call("DescribeTable", table_ref, describe).await?.table;
        let mut indexes = table.iter().flat_map(TableDescription::global_secondary_indexes);
        if let Some(index) = indexes.find(|index| index.index_name() == Some(OWNER_INDEX)) {
            return Ok(index.index_status() == Some(&IndexStatus::Creating));
        }
        let (keys, definitions) = string_keys(&[OWNER, LEASE_KEY]);
        let index = (CreateGlobalSecondaryIndexAction::builder().index_name(OWNER_INDEX))
            .set_key_schema(Some(keys))
            .projection(Projection::builder().projection_type(ProjectionType::KeysOnly).build())
            .set_provisioned_throughput(table.as_ref().and_then(capacity_of));
        let addition = GlobalSecondaryIndexUpdate::builder().create(index.build().expect(COMPLETE));
        let request = (self.sdk.update_table().table_name(&table_ref.name))
            .set_attribute_definitions(Some(definitions))
            .global_secondary_index_updates(addition.build());
        self.call("UpdateTable", table_ref, Box::pin(request.send())).await?;
        tracing::info!(table = table_ref.name, "creating the index of lease owners");
        Ok(true)
    }

    async fn check_safe_to_write(&self, table: &TableRef) -> crate::Result<()> {
        Ok(refuse_eventual_replicas(&self.sdk, &table.name).await.map(drop)?)
    }
}

impl DynamoDbClient {
    async fn read<T, E, F>(
        &self,
        action: &'static str,
        on: &TableRef,
        send: impl Fn() -> F,
    ) -> TableResult<T>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        for attempt in 1..READ_ATTEMPTS {
            match self.call(action, on, Box::pin(send())).await {
                Err(TableError { error: StoreError::Unavailable(_), .. }) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(READ_BACKOFF * attempt).await;
        }
        self.call(action, on, Box::pin(send())).await
    }

    /// The SDK's futures are large, so callers box them.
    async fn call<T, E>(
        &self,
        action: &'static str,
        on: &TableRef,
        exchange: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> TableResult<T>
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let started = Instant::now();
        let reply = match tokio::time::timeout(self.timeout, exchange).await {
            Ok(reply) => reply,
            Err(elapsed) => Err(SdkError::timeout_error(elapsed)),
        };
        metrics::store_call(action, Outcome::of(&reply), started.elapsed());
        reply.map_err(|error| TableError {
            table_is_missing: error.code() == Some(NO_TABLE),
            error: on.schema.explain(action, &on.name, error),
        })
    }
}

fn primary_key(table: &TableRef, key: &str) -> Option<HashMap<String, AttributeValue>> {
    Some([(table.key_attribute().to_owned(), text(key))].into())
}

/// `None` for a table that is billed on demand.
fn capacity_of(table: &TableDescription) -> Option<ProvisionedThroughput> {
    let capacity = table.provisioned_throughput()?;
    let units = ProvisionedThroughput::builder()
        .set_read_capacity_units(capacity.read_capacity_units.filter(|&units| units > 0))
        .set_write_capacity_units(capacity.write_capacity_units);
    units.build().ok()
}
