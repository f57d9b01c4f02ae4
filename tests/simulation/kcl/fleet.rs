//! Setting up a KCL fleet's tables, and starting its processes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::HandlerResult;
use leasehold::kcl::{Builder, Coordinator, Leader, LeaseTable, Position, Shard, Timers, Written};
use leasehold::unstable::Executor;
use leasehold::unstable::kcl::{Item, ItemUpdate, leader_on, table_over, worker_on};

use super::client::{Router, SimulatedClient};
use super::tables::{COORDINATOR, LEASES, Tables, text};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::{SANDBOX, World};
use crate::simulation::{BEAT, D};

pub const TAKER_MODE: &str = "CLIENT_VERSION_2X";
pub const UPGRADING: &str = "CLIENT_VERSION_UPGRADE_FROM_2X";
pub const LEADER_MODE: &str = "CLIENT_VERSION_3X";

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct KclFleet {
    pub tables: Arc<Mutex<Tables>>,
    /// Sees each call as it is sent, and may decide on its fate.
    pub router: Arc<Mutex<Option<Router>>>,
    pub timers: Timers,
    pub has_side_tables: bool,
    /// Without a store, there are no pins or drains.
    pub has_store: bool,
    /// The workers that may lead and have not stopped taking.
    pub dependable: Vec<ProcessId>,
    coordinators: Arc<Mutex<BTreeMap<ProcessId, Arc<Coordinator>>>>,
}

impl KclFleet {
    /// `None` until it has joined.
    pub fn coordinator(&self, process: ProcessId) -> Option<Arc<Coordinator>> {
        self.coordinators.lock().unwrap().get(&process).cloned()
    }

    pub fn row(&self, table: &str, key: &str) -> Option<Item> {
        self.tables.lock().unwrap().get(table, key).cloned()
    }

    /// Where the lock and the migration row are.
    pub fn coordinator_table(&self) -> &'static str {
        if self.has_side_tables { COORDINATOR } else { LEASES }
    }
}

impl World {
    pub fn create_kcl_tables(&self) {
        let mut tables = self.kcl.tables.lock().unwrap();
        tables.create(LEASES);
        tables.create(self.kcl.coordinator_table());
    }

    pub fn set_kcl_mode(&self, client_version: &str) {
        self.journal.write("java", None, || format!("sets {client_version}"));
        let row = ItemUpdate::default().set("cv", text(client_version));
        let row = row.set("entityType", text("CLIENT_VERSION_MIGRATION"));
        self.edit_kcl_row(self.kcl.coordinator_table(), "Migration3.0", &row);
    }

    /// The checker does not see this write.
    pub fn edit_kcl_row(&self, table: &str, key: &str, write: &ItemUpdate) {
        let written = self.kcl.tables.lock().unwrap().write(table, key, write, self.now());
        assert!(matches!(written, Written::Applied(_)));
    }

    /// Makes one call as the operator.
    pub fn on_kcl_table<T: Send + 'static, F>(&self, call: impl FnOnce(LeaseTable) -> F) -> T
    where
        F: Future<Output = leasehold::Result<T>> + Send + 'static,
    {
        let pending = self.call(self.operator, call(self.kcl_table(self.operator, "operator")));
        self.answer(&pending, "the table answers", D).unwrap()
    }

    /// Returns whether it was new.
    pub fn add_shard(&self, shard: Shard) -> bool {
        self.on_kcl_table(async move |table| table.create(&shard, &Position::TrimHorizon).await)
    }

    /// Starts a process that keeps trying to join, and exits after its shutdown.
    pub fn start_kcl_worker<F: Future<Output = HandlerResult> + Send + 'static>(
        &mut self,
        name: &str,
        configure: impl Fn(Builder) -> Builder + Send + 'static,
        handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
    ) -> ProcessId {
        let process = self.add_process(name);
        let ((store, machine), table) = (self.surroundings(process), self.kcl_table(process, name));
        let (store, timers) = (self.kcl.has_store.then_some(store), self.kcl.timers);
        let (name, leave) = (name.to_owned(), self.workers[&process].leave.clone());
        let (scheduler, checker) = (self.scheduler.clone(), self.checker.clone());
        let handler = move |lease| handler(Work::begin(lease, process, &scheduler, &checker));
        let (scheduler, coordinators) = (self.scheduler.clone(), self.kcl.coordinators.clone());
        self.scheduler.spawn(process, Executor::User, async move {
            let coordinator = loop {
                let mut builder = Coordinator::builder(table.clone()).name(&name).timers(timers);
                if let Some(store) = &store {
                    builder = builder.store(store.clone());
                }
                let builder = worker_on(configure(builder), machine.clone(), Arc::clone(&SANDBOX));
                match builder.start(handler.clone()).await {
                    Ok(coordinator) => break Arc::new(coordinator),
                    Err(_) => scheduler.sleep(BEAT).await,
                }
            };
            coordinators.lock().unwrap().insert(process, Arc::clone(&coordinator));
            leave.cancelled().await;
            coordinator.shutdown().await;
            scheduler.crash(process);
        });
        process
    }

    /// Starts a process that holds no lease, and takes the lock from any worker.
    pub fn start_kcl_leader(&mut self) -> ProcessId {
        let process = self.add_process("leader");
        let ((store, machine), table) = (self.surroundings(process), self.kcl_table(process, ""));
        let (store, timers) = (self.kcl.has_store.then_some(store), self.kcl.timers);
        let (scheduler, leave) = (self.scheduler.clone(), self.workers[&process].leave.clone());
        self.scheduler.spawn(process, Executor::User, async move {
            let leader = loop {
                let mut builder = Leader::builder(table.clone()).timers(timers);
                if let Some(store) = &store {
                    builder = builder.store(store.clone());
                }
                match leader_on(builder, machine.clone(), Arc::clone(&SANDBOX)).start().await {
                    Ok(leader) => break leader,
                    Err(_) => scheduler.sleep(BEAT).await,
                }
            };
            leave.cancelled().await;
            leader.shutdown().await;
            scheduler.crash(process);
        });
        process
    }

    pub fn kcl_table(&self, process: ProcessId, worker: &str) -> LeaseTable {
        let client = SimulatedClient {
            wire: self.wire(process),
            worker: worker.into(),
            tables: Arc::clone(&self.kcl.tables),
            router: Arc::clone(&self.kcl.router),
            timeout: CALL_TIMEOUT,
        };
        table_over(Arc::new(client), LEASES)
    }
}
