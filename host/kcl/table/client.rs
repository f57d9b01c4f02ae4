//! DynamoDB's calls, on tables with one string key. No write is ever retried here.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_dynamodb::operation::update_item::UpdateItemError;
use aws_sdk_dynamodb::types::{
    AttributeValue, ReturnConsumedCapacity, ReturnValue, ReturnValuesOnConditionCheckFailure,
};

use crate::Error;
use crate::kcl::rows::{Item, ItemUpdate, text};
use crate::metrics::{self, Outcome};
use crate::store::StoreError;
use crate::store::dynamodb::{NO_TABLE, Schema, charge, reconnect};

const READ_ATTEMPTS: u32 = 3;
const READ_BACKOFF: Duration = Duration::from_millis(50);
const TOTAL: ReturnConsumedCapacity = ReturnConsumedCapacity::Total;
const REFUSED: &str = "ConditionalCheckFailedException";

/// One of the fleet's three tables.
#[derive(Clone, Debug)]
pub(super) struct TableRef {
    pub name: String,
    pub schema: &'static Schema,
}

impl TableRef {
    pub fn key_attribute(&self) -> &'static str {
        self.schema.keys[0]
    }

    fn key(&self, key: &str) -> Option<HashMap<String, AttributeValue>> {
        Some([(self.key_attribute().to_owned(), text(key))].into())
    }
}

pub(super) struct Failure {
    error: StoreError,
    pub table_is_missing: bool,
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error.into()
    }
}

type Result<T> = std::result::Result<T, Failure>;

/// `None` if the table does not exist.
pub(super) fn if_it_exists<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if failure.table_is_missing => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The answer to a conditional write.
#[derive(Clone, Debug, PartialEq)]
pub enum Written<T> {
    /// It is durable, and this is the new row.
    Applied(T),
    /// The row had changed. This is what it now says, unless it is gone or malformed.
    Refused(Option<T>),
}

/// A table's items, with the read units that they cost.
#[derive(Default)]
pub(super) struct Scanned {
    pub items: Vec<Item>,
    pub units: f64,
}

#[derive(Clone, Debug)]
pub(super) struct Client {
    pub sdk: aws_sdk_dynamodb::Client,
    timeout: Duration,
}

impl Client {
    pub fn new(sdk: &aws_sdk_dynamodb::Client, timeout: Duration) -> Self {
        Self { sdk: reconnect(sdk), timeout }
    }

    pub async fn get(&self, from: &TableRef, key: &str) -> Result<Option<Item>> {
        let request = self.sdk.get_item().table_name(&from.name).set_key(from.key(key));
        let request = request.consistent_read(true).return_consumed_capacity(TOTAL);
        let reply = self.read("GetItem", from, || request.clone().send()).await?;
        charge("read", reply.consumed_capacity());
        Ok(reply.item.map(Item))
    }

    /// It is eventually consistent, at half the price: whatever it decides is a conditional write.
    pub async fn scan(&self, from: &TableRef) -> Result<Scanned> {
        self.scan_as(from, None).await
    }

    pub async fn scan_consistently(&self, from: &TableRef) -> Result<Scanned> {
        self.scan_as(from, Some(true)).await
    }

    async fn scan_as(&self, from: &TableRef, consistent: Option<bool>) -> Result<Scanned> {
        let request = self.sdk.scan().table_name(&from.name).return_consumed_capacity(TOTAL);
        let request = request.set_consistent_read(consistent);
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

    /// The entries of an index whose partition key, `name`, has this value.
    pub async fn query(
        &self,
        of: &TableRef,
        index: &str,
        name: &str,
        value: &str,
    ) -> Result<Vec<Item>> {
        let request = (self.sdk.query().table_name(&of.name).index_name(index))
            .key_condition_expression(format!("{name} = :value"))
            .expression_attribute_values(":value", text(value))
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

    pub async fn write(
        &self,
        to: &TableRef,
        key: &str,
        write: ItemUpdate,
    ) -> Result<Written<Item>> {
        let request = (self.sdk.update_item().table_name(&to.name).set_key(to.key(key)))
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
                        Ok(Written::Refused(refusal.item.clone().map(Item)))
                    }
                    _ => Err(error),
                },
            }
        };
        self.call("UpdateItem", to, Box::pin(exchange)).await
    }

    /// Says whether the condition held.
    pub async fn delete(&self, from: &TableRef, key: &str, condition: ItemUpdate) -> Result<bool> {
        let request = (self.sdk.delete_item().table_name(&from.name).set_key(from.key(key)))
            .set_expected(Some(condition.expected).filter(|it| !it.is_empty()))
            .return_consumed_capacity(TOTAL);
        let exchange = async {
            match request.send().await {
                Err(error) if error.code() == Some(REFUSED) => Ok(false),
                reply => reply.map(|done| charge("write", done.consumed_capacity())).map(|()| true),
            }
        };
        self.call("DeleteItem", from, Box::pin(exchange)).await
    }

    async fn read<T, E, F>(
        &self,
        action: &'static str,
        on: &TableRef,
        send: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        for attempt in 1..READ_ATTEMPTS {
            match self.call(action, on, Box::pin(send())).await {
                Err(Failure { error: StoreError::Unavailable(_), .. }) => {}
                outcome => return outcome,
            }
            tokio::time::sleep(READ_BACKOFF * attempt).await;
        }
        self.call(action, on, Box::pin(send())).await
    }

    /// The SDK's futures are large, so callers box them.
    pub async fn call<T, E>(
        &self,
        action: &'static str,
        on: &TableRef,
        exchange: impl Future<Output = std::result::Result<T, SdkError<E>>>,
    ) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + Send + Sync + 'static,
    {
        let started = Instant::now();
        let reply = match tokio::time::timeout(self.timeout, exchange).await {
            Ok(reply) => reply,
            Err(elapsed) => Err(SdkError::timeout_error(elapsed)),
        };
        metrics::store_call(action, Outcome::of(&reply), started.elapsed());
        reply.map_err(|error| Failure {
            table_is_missing: error.code() == Some(NO_TABLE),
            error: on.schema.explain(action, &on.name, error),
        })
    }
}
