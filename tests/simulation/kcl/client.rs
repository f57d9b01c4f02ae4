//! One process's calls to the simulated tables, over the same faulty wires as the store's.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use leasehold::WorkerName;
use leasehold::kcl::Written;
use leasehold::store::StoreError;
use leasehold::unstable::kcl::{
    Item, ItemUpdate, Scanned, TableClient, TableError, TableRef, TableResult,
};

use super::tables::{CHECKPOINT_OWNER, COUNTER, LEASES, OWNER, Tables, text};
use crate::simulation::network::{Fate, Reply, Verb, Wire};
use crate::simulation::scheduler::ProcessId;

/// As in the client for DynamoDB.
const READ_ATTEMPTS: u32 = 3;

pub type Router = Box<dyn FnMut(&TableCall) -> Option<Fate> + Send>;

/// A call to a table, as it is sent. A scan is a `List`, and a query of the index a `GetMany`.
#[derive(Clone)]
pub struct TableCall {
    pub at: Duration,
    pub by: ProcessId,
    /// The sender's name as a worker.
    pub worker: String,
    pub verb: Verb,
    pub table: String,
    pub key: String,
    pub write: ItemUpdate,
}

impl TableCall {
    pub fn changes(&self, attribute: &str) -> bool {
        self.write.updates.contains_key(attribute)
    }

    pub fn writes_a_lease(&self) -> bool {
        self.changes(COUNTER) || self.changes(OWNER)
    }

    /// It writes the sender's own name: a take, a steal, or a leader's assignment to itself.
    pub fn is_take(&self) -> bool {
        self.changes(COUNTER) && self.new_value(OWNER) == Some(&self.worker)
    }

    /// Only a leader sends such a write.
    pub fn is_assignment(&self) -> bool {
        let expected = |name: &str| self.write.expected.get(name);
        if expected(COUNTER).is_none() {
            // It begins a handoff, or forces one.
            return self.changes(CHECKPOINT_OWNER);
        }
        let giver = expected(CHECKPOINT_OWNER).and_then(|it| it.value.as_ref());
        self.new_value(OWNER).is_some() && !self.is_take() && giver != Some(&text(&self.worker))
    }

    fn new_value(&self, attribute: &str) -> Option<&String> {
        self.write.updates.get(attribute)?.value.as_ref()?.as_s().ok()
    }
}

#[derive(Clone)]
pub struct SimulatedClient {
    pub wire: Wire,
    pub worker: String,
    pub tables: Arc<Mutex<Tables>>,
    pub router: Arc<Mutex<Option<Router>>>,
    pub timeout: Duration,
}

impl SimulatedClient {
    fn now(&self) -> Duration {
        self.wire.0.scheduler.now()
    }

    fn describe(&self, verb: Verb, table: &TableRef, key: &str, write: ItemUpdate) -> TableCall {
        let (worker, table) = (self.worker.clone(), table.name.clone());
        TableCall { at: self.now(), by: self.wire.1, worker, verb, table, key: key.into(), write }
    }

    /// `serve` runs when the request lands, if the table exists.
    async fn send<T: Send + 'static>(
        &self,
        call: TableCall,
        serve: impl FnOnce(&Self, &mut Tables, &TableCall) -> T + Send + 'static,
    ) -> TableResult<T> {
        self.wire.0.checker.kcl_call_sent(&call);
        let is_write = matches!(call.verb, Verb::Write | Verb::Delete);
        let drawn = self.wire.fate(is_write, call.verb == Verb::List);
        let routed = self.router.lock().unwrap().as_mut().and_then(|router| router(&call));
        let client = self.clone();
        let exchange = self.wire.send(routed.unwrap_or(drawn), move |_| {
            let tables = &mut *client.tables.lock().unwrap();
            (Ok(tables.exists(&call.table).then(|| serve(&client, tables, &call))), Reply::Deliver)
        });
        let reply = tokio::select! {
            biased;
            reply = exchange => reply,
            () = self.wire.0.scheduler.sleep(self.timeout) => {
                Err(StoreError::Unavailable("timed out".into()))
            }
        };
        reply.map_err(|error| TableError { error, table_is_missing: false })?.ok_or_else(|| {
            TableError {
                error: StoreError::Unusable("no such table".into()),
                table_is_missing: true,
            }
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        verb: Verb,
        from: &TableRef,
        key: &str,
        serve: impl Fn(&Self, &mut Tables, &TableCall) -> T + Copy + Send + Sync + 'static,
    ) -> TableResult<T> {
        let attempt = || self.send(self.describe(verb, from, key, ItemUpdate::default()), serve);
        for _ in 1..READ_ATTEMPTS {
            match attempt().await {
                Err(TableError { error: StoreError::Unavailable(_), .. }) => {}
                outcome => return outcome,
            }
        }
        attempt().await
    }
}

#[async_trait]
impl TableClient for SimulatedClient {
    fn reconnect(&self, timeout: Duration) -> Arc<dyn TableClient> {
        Arc::new(Self { timeout, ..self.clone() })
    }

    async fn get(&self, from: &TableRef, key: &str) -> TableResult<Option<Item>> {
        self.read(Verb::Get, from, key, |_, tables, call| {
            tables.get(&call.table, &call.key).cloned()
        })
        .await
    }

    async fn scan(&self, from: &TableRef, consistent: bool) -> TableResult<Scanned> {
        self.read(Verb::List, from, "", move |client, tables, call| {
            let (now, mut rng) = (client.now(), client.wire.0.scheduler.rng());
            let lag = if consistent { Duration::ZERO } else { tables.scan_lag };
            let rows = tables.scan(&call.table, || now.saturating_sub(lag.mul_f64(rng.f64())));
            let is_stale = |row: &&Item| {
                let current = row.text("leaseKey").and_then(|key| tables.get(LEASES, key));
                current.is_some_and(|it| it.text(OWNER) != row.text(OWNER))
            };
            if rows.iter().any(is_stale) {
                client.wire.0.checker.journal.count("a scan showed a former owner");
            }
            Scanned { items: rows.into_iter().cloned().collect(), units: 1.0 }
        })
        .await
    }

    async fn owned_by(&self, from: &TableRef, owner: &WorkerName) -> TableResult<Vec<Item>> {
        let entries = self.read(Verb::GetMany, from, owner, |client, tables, call| {
            let as_of = client.now().saturating_sub(tables.index_lag);
            let mut rows = tables.scan(&call.table, || as_of);
            rows.retain(|row| row.text(OWNER) == Some(&call.key));
            tables.has_owner_index.then(|| rows.into_iter().map(index_entry).collect::<Vec<_>>())
        });
        entries.await?.ok_or_else(|| TableError {
            error: StoreError::Unusable("no such index".into()),
            table_is_missing: false,
        })
    }

    async fn write(
        &self,
        to: &TableRef,
        key: &str,
        write: ItemUpdate,
    ) -> TableResult<Written<Item>> {
        self.send(self.describe(Verb::Write, to, key, write), |client, tables, call| {
            let before = tables.get(&call.table, &call.key).cloned();
            let written = tables.write(&call.table, &call.key, &call.write, client.now());
            if let Written::Applied(_) = written {
                client.wire.0.checker.kcl_call_applied(call, before.as_ref(), tables);
            }
            written
        })
        .await
    }

    async fn delete(&self, from: &TableRef, key: &str, condition: ItemUpdate) -> TableResult<bool> {
        self.send(self.describe(Verb::Delete, from, key, condition), |client, tables, call| {
            let before = tables.get(&call.table, &call.key).cloned();
            let deleted = tables.delete(&call.table, &call.key, &call.write, client.now());
            if deleted && before.is_some() {
                client.wire.0.checker.kcl_call_applied(call, before.as_ref(), tables);
            }
            deleted
        })
        .await
    }

    async fn ensure_table(&self, table: &TableRef) -> leasehold::Result<()> {
        self.tables.lock().unwrap().create(&table.name);
        Ok(())
    }

    async fn ensure_owner_index(&self, _: &TableRef) -> TableResult<bool> {
        Ok(!std::mem::replace(&mut self.tables.lock().unwrap().has_owner_index, true))
    }

    async fn check_safe_to_write(&self, _: &TableRef) -> leasehold::Result<()> {
        Ok(())
    }
}

/// The index holds only keys.
fn index_entry(row: &Item) -> Item {
    Item(["leaseKey", OWNER].map(|name| (name.to_owned(), row.0[name].clone())).into())
}
