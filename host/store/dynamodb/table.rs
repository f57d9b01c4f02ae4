//! Opening a DynamoDB table, and creating it if it is missing.

use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType,
    ProvisionedThroughput, ScalarAttributeType, TableDescription, TableStatus,
};

use super::errors::{BAD_CREDENTIALS, DENIED, NO_TABLE, STORE_SCHEMA, Schema, explain};
use super::units::limits_of;
use super::{DynamoDb, refuse_eventual_replicas};
use crate::aws::{COMPLETE, EXPIRED_TOKEN, load_config, new_http_client, with_credentials};
use crate::store::{StoreError, StoreResult};
use crate::{Cause, Error, Result};

const ROLES: [KeyType; 2] = [KeyType::Hash, KeyType::Range];
pub(super) const POLL: Duration = Duration::from_millis(250);
/// How many calls in a row may fail before the table counts as unreachable.
pub(super) const ATTEMPTS: u32 = 6;
/// An upper bound. Each call is also cut off at a fraction of the lease duration.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// A DynamoDB table, and how to create it if it is missing.
#[derive(Clone, Debug)]
#[must_use]
pub struct DynamoDbTable {
    name: String,
    capacity: Option<(u32, u32)>,
    create: bool,
    ready_timeout: Duration,
    sdk_config: Option<SdkConfig>,
}

enum TableState {
    Ready,
    NotReady,
    Missing,
}

impl DynamoDbTable {
    /// The table of this name, created on demand if it is missing.
    pub fn new(name: impl Into<String>) -> Self {
        let ready_timeout = Duration::from_secs(120);
        Self { name: name.into(), capacity: None, create: true, ready_timeout, sdk_config: None }
    }

    /// Creates a missing table with these capacities. An existing table is not changed.
    pub fn provisioned(mut self, read_units: u32, write_units: u32) -> Self {
        self.capacity = Some((read_units, write_units));
        self
    }

    /// Makes a missing table an error.
    pub fn must_exist(mut self) -> Self {
        self.create = false;
        self
    }

    /// How long to wait for a new table to become usable. Two minutes by default.
    pub fn ready_timeout(mut self, timeout: Duration) -> Self {
        self.ready_timeout = timeout;
        self
    }

    /// Takes region, credentials and endpoint from here, and not from the standard AWS settings.
    /// Leasehold still sets its own timeouts, retries, HTTP client and cache of credentials.
    pub fn sdk_config(mut self, config: SdkConfig) -> Self {
        self.sdk_config = Some(config);
        self
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Another table, which is created in the same way as this one would be.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self { name: name.to_owned(), create: true, ..self.clone() }
    }

    pub(in crate::store) async fn open(self) -> Result<DynamoDb> {
        let client = self.open_as(&STORE_SCHEMA).await?;
        let description = refuse_eventual_replicas(&client, &self.name).await?;
        Ok(DynamoDb { client, table: self.name, limits: limits_of(description.as_ref()) })
    }

    #[allow(dead_code, reason = "only the binary uses it")]
    pub(in crate::store) async fn exists(&self) -> Result<bool> {
        self.exists_as(&STORE_SCHEMA).await
    }

    pub(crate) async fn exists_as(&self, schema: &Schema) -> Result<bool> {
        self.check()?;
        let found = self.sibling(&self.name).table_state(&self.client().await?, schema).await?;
        Ok(!matches!(found, TableState::Missing))
    }

    pub(crate) async fn open_as(&self, schema: &Schema) -> Result<Client> {
        self.check()?;
        let client = self.client().await?;
        let ready =
            tokio::time::timeout(self.ready_timeout, self.await_ready(&client, schema)).await;
        ready.map_err(|_| {
            Error::StoreUnavailable(format!(
                "the DynamoDB table {:?} was not ready after {}; check its status, and try again",
                self.name,
                humantime::format_duration(self.ready_timeout)
            ).into())
        })??;
        Ok(client)
    }

    fn check(&self) -> Result<()> {
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if !(3..=255).contains(&self.name.len()) || !self.name.chars().all(allowed) {
            return Err(Error::Invalid(format!(
                "{:?} is not a valid DynamoDB table name; use 3 to 255 letters, digits, '-', '_' and '.'",
                self.name
            )));
        }
        if self.capacity.is_some_and(|(read, write)| read == 0 || write == 0) {
            return Err(Error::Invalid(
                "a provisioned table needs read and write capacities of at least 1; give neither \
                 for an on-demand table"
                    .into(),
            ));
        }
        Ok(())
    }

    async fn client(&self) -> StoreResult<Client> {
        let shared = load_config(self.sdk_config.clone()).await?;
        if shared.region().is_none() {
            let problem = "no AWS region is set; set AWS_REGION, or name a profile in AWS_PROFILE";
            return Err(StoreError::unusable(problem));
        }
        let shared = with_credentials(&shared).await?;
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(2))
            .operation_timeout(CALL_TIMEOUT);
        let config = aws_sdk_dynamodb::config::Builder::from(&shared)
            .behavior_version_latest()
            .http_client(new_http_client())
            .timeout_config(timeouts.build())
            // The SDK would report a write that landed, and that it then repeated, as refused.
            .retry_config(RetryConfig::disabled());
        Ok(Client::from_conf(config.build()))
    }

    async fn await_ready(&self, client: &Client, schema: &Schema) -> StoreResult<()> {
        let (mut created, mut failures) = (false, 0);
        loop {
            let step = match self.table_state(client, schema).await {
                Ok(TableState::Ready) => return Ok(()),
                // A table can be reported missing for a moment after it is created.
                Ok(TableState::Missing) if !created => {
                    self.create(client, schema).await.map(|()| created = true)
                }
                Ok(TableState::Missing | TableState::NotReady) => Ok(()),
                Err(error) => Err(error),
            };
            failures = match step {
                Ok(()) => 0,
                Err(StoreError::Unavailable(_)) if failures + 1 < ATTEMPTS => failures + 1,
                Err(error) => return Err(error),
            };
            tokio::time::sleep(POLL).await;
        }
    }

    async fn table_state(&self, client: &Client, schema: &Schema) -> StoreResult<TableState> {
        let describe = || Box::pin(client.describe_table().table_name(&self.name).send());
        let mut reply = describe().await;
        for _ in 1..ATTEMPTS {
            if reply.as_ref().err().and_then(ProvideErrorMetadata::code) != Some(EXPIRED_TOKEN) {
                break;
            }
            tokio::time::sleep(POLL * 2).await;
            reply = describe().await;
        }
        match reply {
            Ok(reply) => {
                reply.table.map_or(Ok(TableState::Missing), |table| self.inspect(&table, schema))
            }
            Err(error) if error.code() == Some(DENIED) => {
                self.table_state_by_reading(client, schema).await
            }
            Err(error) if error.code() == Some(NO_TABLE) && self.create => Ok(TableState::Missing),
            // The credentials have had time to be refreshed.
            Err(error) if error.code() == Some(EXPIRED_TOKEN) => {
                let problem =
                    format!("{BAD_CREDENTIALS} ({})", error.message().unwrap_or(EXPIRED_TOKEN));
                Err(StoreError::Unusable(Cause::new(problem, error)))
            }
            Err(error) => Err(explain("DescribeTable", &self.name, error)),
        }
    }

    /// For an identity with permissions on the table's items alone.
    async fn table_state_by_reading(
        &self,
        client: &Client,
        schema: &Schema,
    ) -> StoreResult<TableState> {
        let any = AttributeValue::S("-".into());
        let any_key = schema.keys.iter().map(|&name| (name.to_owned(), any.clone())).collect();
        match client.get_item().table_name(&self.name).set_key(Some(any_key)).send().await {
            Ok(_) => {}
            Err(error) if error.code() == Some(NO_TABLE) && self.create => {
                return Ok(TableState::Missing);
            }
            // A policy may allow only an application's own keys. Its first real call is then the check.
            Err(error) if error.code() == Some(DENIED) => return Ok(TableState::Ready),
            Err(error) => return Err(schema.explain("GetItem", &self.name, error)),
        }
        // A get checks the keys' names and types, and only a query can tell which is which.
        if let [partition_key, _] = schema.keys {
            let query = (client.query().table_name(&self.name).limit(1))
                .key_condition_expression(format!("{partition_key} = :partition"))
                .expression_attribute_values(":partition", any);
            query.send().await.map_err(|error| schema.explain("Query", &self.name, error))?;
        }
        Ok(TableState::Ready)
    }

    fn inspect(&self, table: &TableDescription, schema: &Schema) -> StoreResult<TableState> {
        let type_of = |name: &str| {
            let definition =
                table.attribute_definitions().iter().find(|it| it.attribute_name == name);
            definition.map_or("?", |it| it.attribute_type.as_str())
        };
        let describe = |name: &str, role: &KeyType, kind: &str| format!("{role} {name:?} ({kind})");
        let mut found: Vec<_> = (table.key_schema().iter())
            .map(|key| describe(&key.attribute_name, &key.key_type, type_of(&key.attribute_name)))
            .collect();
        found.sort();
        let wanted = schema.keys.iter().zip(&ROLES).map(|(name, role)| describe(name, role, "S"));
        if found != Vec::from_iter(wanted) {
            return Err(StoreError::unusable(schema.wrong_keys(&self.name, &found.join(", "))));
        }
        Ok(match table.table_status {
            Some(TableStatus::Active | TableStatus::Updating) => TableState::Ready,
            _ => TableState::NotReady,
        })
    }

    async fn create(&self, client: &Client, schema: &Schema) -> StoreResult<()> {
        let (keys, definitions) = string_keys(schema.keys);
        let request = client.create_table().table_name(&self.name);
        let request =
            request.set_key_schema(Some(keys)).set_attribute_definitions(Some(definitions));
        let request = match self.capacity {
            None => request.billing_mode(BillingMode::PayPerRequest),
            Some((read, write)) => request.provisioned_throughput(
                ProvisionedThroughput::builder()
                    .read_capacity_units(read.into())
                    .write_capacity_units(write.into())
                    .build()
                    .expect(COMPLETE),
            ),
        };
        match request.send().await {
            Ok(_) => tracing::info!(table = self.name, "creating the DynamoDB table"),
            Err(error) if error.code() == Some("ResourceInUseException") => {}
            Err(error) => return Err(explain("CreateTable", &self.name, error)),
        }
        Ok(())
    }
}

/// The partition key first.
pub(crate) fn string_keys(names: &[&str]) -> (Vec<KeySchemaElement>, Vec<AttributeDefinition>) {
    let describe = |(&name, role)| {
        let key = KeySchemaElement::builder().attribute_name(name).key_type(role);
        let text = AttributeDefinition::builder().attribute_type(ScalarAttributeType::S);
        (key.build().expect(COMPLETE), text.attribute_name(name).build().expect(COMPLETE))
    };
    names.iter().zip(ROLES).map(describe).unzip()
}

/// The same settings, and no connection in common.
pub(crate) fn reconnect(client: &Client) -> Client {
    Client::from_conf(client.config().to_builder().http_client(new_http_client()).build())
}
