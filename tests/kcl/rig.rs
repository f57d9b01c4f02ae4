//! A lease table on the emulator, with a proxy in front, and rows written as Java would.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_sdk_dynamodb::types::{AttributeDefinition, AttributeValue, KeySchemaElement};
use leasehold::kcl::{Builder, Coordinator, LeaseRecord, LeaseTable, Timers};
use leasehold::{HandlerResult, Lease};
use serde_json::{Value, json};

use super::peer::now_ms;
use crate::support::emulator::{Endpoint, TABLE, emulator, sdk_client, table_at};
use crate::support::proxy::Proxy;

pub const STATE: &str = "fleet-CoordinatorState";
pub const WORKERS: &str = "fleet-WorkerMetricStats";
/// No loop comes round again during a test, so it makes each pass itself.
pub const SLOW: Duration = Duration::from_secs(600);
pub const BRISK: Duration = Duration::from_secs(2);
/// Several JVMs may have to start first.
const PATIENCE: Duration = Duration::from_secs(150);

pub type Item = HashMap<String, AttributeValue>;

pub struct Rig {
    pub emulator: Endpoint,
    pub proxy: Proxy,
    /// It bypasses the proxy.
    pub table: LeaseTable,
    client: aws_sdk_dynamodb::Client,
}

impl Rig {
    pub async fn new() -> Self {
        let emulator = emulator();
        let table = LeaseTable::open(table_at(&emulator.url)).await.unwrap();
        Self { proxy: Proxy::before(&emulator), client: sdk_client(&emulator.url), table, emulator }
    }

    /// With KCL 3's side tables, in this state of its migration.
    pub async fn with_side_tables(state: &str) -> Self {
        let rig = Self::new().await;
        for (table, key) in [(STATE, "key"), (WORKERS, "wid")] {
            let role = KeySchemaElement::builder().attribute_name(key).key_type("HASH".into());
            let kind =
                AttributeDefinition::builder().attribute_name(key).attribute_type("S".into());
            let request =
                rig.client.create_table().table_name(table).key_schema(role.build().unwrap());
            let request = request.attribute_definitions(kind.build().unwrap());
            request.billing_mode("PAY_PER_REQUEST".into()).send().await.unwrap();
        }
        rig.migrate_to(state).await;
        rig
    }

    pub async fn migrate_to(&self, state: &str) {
        let state = format!("CLIENT_VERSION_{state}");
        self.put(STATE, json!({ "key": "Migration3.0", "cv": state, "mb": "test", "mts": 0 }))
            .await;
    }

    pub async fn put(&self, table: &str, row: Value) {
        let AttributeValue::M(item) = attribute(&row) else { panic!("a row is an object") };
        self.client.put_item().table_name(table).set_item(Some(item)).send().await.unwrap();
    }

    pub async fn put_lease(&self, key: &str, more: Value) {
        let mut row = json!({
            "leaseKey": key, "leaseCounter": 5, "ownerSwitchesSinceCheckpoint": 0,
            "checkpoint": "TRIM_HORIZON", "checkpointSubSequenceNumber": 0,
        });
        row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.put(TABLE, row).await;
    }

    pub async fn put_worker(&self, name: &str, seconds_ago: u64, cpu: f64) {
        let updated = now_ms() / 1000 - seconds_ago;
        let row =
            json!({ "wid": name, "lut": updated, "sts": { "C": [cpu] }, "opr": { "C": [100] } });
        self.put(WORKERS, row).await;
    }

    pub async fn put_lock(&self, holder: &str, duration: Duration) {
        let duration = duration.as_millis().to_string();
        let row = json!({ "key": "Leader", "ownerName": holder, "leaseDuration": duration, "recordVersionNumber": "v" });
        self.put(STATE, row).await;
    }

    /// Raises the counter and tests nothing.
    pub async fn renew(&self, key: &str) {
        let request =
            self.client.update_item().table_name(TABLE).key("leaseKey", attribute(&key.into()));
        let request = request.update_expression("ADD leaseCounter :one");
        request.expression_attribute_values(":one", attribute(&1.into())).send().await.unwrap();
    }

    pub async fn item(&self, table: &str, key: &str) -> Option<Item> {
        let name = match table {
            STATE => "key",
            WORKERS => "wid",
            _ => "leaseKey",
        };
        let request = self.client.get_item().table_name(table).key(name, attribute(&key.into()));
        request.send().await.unwrap().item
    }

    pub async fn lock_holder(&self) -> Option<String> {
        Some(self.item(STATE, "Leader").await?["ownerName"].as_s().unwrap().clone())
    }

    pub async fn lease(&self, key: &str) -> LeaseRecord {
        self.table.lease(key).await.unwrap().unwrap()
    }

    pub async fn holder(&self, key: &str) -> Option<String> {
        self.lease(key).await.holder.map(|name| name.to_string())
    }

    pub async fn proxied(&self) -> LeaseTable {
        LeaseTable::open(table_at(self.proxy.url())).await.unwrap()
    }

    pub async fn builder(&self, name: &str, lease_duration: Duration) -> Builder {
        Coordinator::builder(self.proxied().await).name(name).timers(timers(lease_duration))
    }

    /// A taker that has made its first pass, and makes no more by itself.
    pub async fn slow_taker(&self, name: &str) -> Coordinator {
        let scans = self.proxy.seen("Scan").len();
        let worker = self.builder(name, SLOW).await.start(idle).await.unwrap();
        until("its first pass", async || self.proxy.seen("Scan").len() >= scans + 2).await;
        worker.take_now().await.unwrap();
        worker
    }
}

pub fn timers(lease_duration: Duration) -> Timers {
    Timers::default().lease_duration(lease_duration)
}

pub async fn idle(lease: Lease) -> HandlerResult {
    lease.stop_requested().await;
    Ok(())
}

pub async fn running(worker: &Coordinator, key: &str) -> Lease {
    find(&format!("{} runs {key}", worker.name()), async || worker.lease(key)).await
}

pub async fn find<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let give_up = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(Instant::now() < give_up, "gave up waiting: {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    find(what, async || holds().await.then_some(())).await;
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: leasehold::Result<T>, words: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(words), "{error:?} lacks {words:?}");
}

/// An array of strings is a set, as in KCL's rows.
fn attribute(value: &Value) -> AttributeValue {
    match value {
        Value::String(text) => AttributeValue::S(text.clone()),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            AttributeValue::Ss(serde_json::from_value(value.clone()).unwrap())
        }
        Value::Array(items) => AttributeValue::L(items.iter().map(attribute).collect()),
        Value::Object(fields) => AttributeValue::M(
            fields.iter().map(|(name, it)| (name.clone(), attribute(it))).collect(),
        ),
        number => AttributeValue::N(number.to_string()),
    }
}
