//! Real workers on made-up machines, and what can befall them.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use leasehold::store::{Kind, Row};
use leasehold::unstable::{self, Executor, Runtime, Sandbox};
use leasehold::{Admin, Coordinator, Lease};

use crate::machines::{Machine, abandon_all, run_for, sleep, true_time};
use crate::register::Register;
use crate::table::{Model, Table};

/// The default lease duration.
pub const D: Duration = Duration::from_secs(10);
/// A worker reports its loads at most this often.
pub const REPORT_INTERVAL: Duration = Duration::from_secs(30);
const STEP: Duration = Duration::from_millis(10);
const PATIENCE: Duration = Duration::from_secs(1_800);
const KEY_PREFIX: &str = "tenant-";

/// What the handlers record. Each lease's load is drawn anew as often as it may be reported.
#[derive(Clone, Copy)]
pub enum Load {
    None,
    /// Anywhere between 100 and 200.
    Shifting,
    /// As much, and three times that on every other worker, so no number of moves is enough.
    Lopsided,
}

pub struct Fleet {
    pub table: Table,
    machines: Vec<Arc<Machine>>,
    register: Arc<Mutex<Register>>,
    load: Arc<Mutex<Load>>,
}

impl Fleet {
    /// It has its keys, and no worker yet.
    pub fn new(model: Model, leases: usize, key_bytes: usize) -> Self {
        let (table, register) = (Table::new(model), Arc::new(Register::new(leases).into()));
        let fleet =
            Self { table, machines: Vec::new(), register, load: Arc::new(Load::None.into()) };
        let digits = key_bytes.saturating_sub(KEY_PREFIX.len());
        let keys = (0..leases).map(move |number| format!("{KEY_PREFIX}{number:0digits$}"));
        fleet.operate(async move |admin| admin.add_keys(keys).await.map(drop));
        fleet
    }

    pub fn register(&self) -> MutexGuard<'_, Register> {
        self.register.lock().unwrap()
    }

    pub fn operate<F>(&self, command: impl FnOnce(Admin) -> F)
    where
        F: Future<Output = leasehold::Result<()>> + Send + 'static,
    {
        let (machine, store) =
            (Arc::new(Machine::default()), leasehold::Store::new(self.table.clone()));
        let command =
            command(unstable::admin_on(store, D, machine.clone(), Sandbox::shared()).unwrap());
        let (done, outcome) = std::sync::mpsc::channel();
        machine.spawn(Executor::User, Box::pin(async move { done.send(command.await).unwrap() }));
        self.run_until("the operator is done", |_| outcome.try_recv().map(Result::unwrap).is_ok());
    }

    pub fn run_until(&self, what: &str, mut holds: impl FnMut(&Register) -> bool) {
        let give_up = true_time() + PATIENCE;
        while !holds(&self.register()) {
            assert!(true_time() < give_up, "gave up waiting until {what}");
            run_for(STEP);
        }
    }

    /// Each starts at some moment of the next second.
    pub fn start_workers(&mut self, count: usize) {
        for _ in 0..count {
            let (number, machine) = (self.register().hire(), Arc::new(Machine::default()));
            let store = leasehold::Store::new(self.table.clone());
            let builder = Coordinator::builder(store).name(number.to_string());
            let builder = unstable::builder_on(builder, machine.clone(), Sandbox::shared());
            let (register, load) = (self.register.clone(), self.load.clone());
            let life = async move {
                sleep(Duration::from_secs(1).mul_f64(fastrand::f64())).await;
                let handler = move |lease| handle(lease, number, Arc::clone(&register));
                let worker = builder.start(handler).await.unwrap();
                sleep(REPORT_INTERVAL.mul_f64(fastrand::f64())).await;
                record_loads(&worker, number, &load).await;
            };
            machine.spawn(Executor::User, Box::pin(life));
            self.machines.push(machine);
        }
    }

    pub fn set_load(&self, load: Load) {
        *self.load.lock().unwrap() = load;
    }

    pub fn leader(&self) -> String {
        self.table.peek(Kind::Control, "leader").unwrap().0["holder"].as_str().unwrap().to_owned()
    }

    /// A live member that neither leads nor stands by, if there is one.
    pub fn follower(&self) -> String {
        let (leader, members) = (self.leader(), self.table.peek_all(Kind::Members));
        let others = members.filter(|(id, row)| *id != leader && row.0["ended"] == false);
        others.min_by_key(|(_, row)| row.0["standby"] == true).unwrap().0
    }

    pub fn cpu_time_of(&self, member: &str) -> Duration {
        self.machines[self.number_of(member)].cpu_time()
    }

    /// Kills it just after a beat, which is the worst moment. Returns how long its leases lay idle.
    pub fn kill(&self, member: &str) -> Duration {
        let beats = self.row_of(member).0["beats"].clone();
        self.run_until("the victim beats", |_| self.row_of(member).0["beats"] != beats);
        let (number, killed) = (self.number_of(member), true_time());
        self.machines[number].kill();
        self.register().died(number);
        self.run_until("its leases run again", Register::all_run);
        self.register().last_start.saturating_sub(killed)
    }

    fn row_of(&self, member: &str) -> Row {
        self.table.peek(Kind::Members, member).unwrap()
    }

    fn number_of(&self, member: &str) -> usize {
        self.row_of(member).0["name"].as_str().unwrap().parse().unwrap()
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        abandon_all();
    }
}

async fn handle(
    lease: Lease,
    worker: usize,
    register: Arc<Mutex<Register>>,
) -> leasehold::HandlerResult {
    let number = lease.key()[KEY_PREFIX.len()..].parse()?;
    register.lock().unwrap().started(number, worker);
    lease.stop_requested().await;
    register.lock().unwrap().stopped(number, worker);
    Ok(())
}

async fn record_loads(worker: &Coordinator, number: usize, load: &Mutex<Load>) {
    loop {
        let least = match *load.lock().unwrap() {
            Load::None => None,
            Load::Lopsided if number % 2 == 1 => Some(300.0),
            Load::Shifting | Load::Lopsided => Some(100.0),
        };
        let Some(least) = least else {
            sleep(REPORT_INTERVAL).await;
            continue;
        };
        let draws = fastrand::Rng::new();
        for _ in 0..REPORT_INTERVAL.as_secs() {
            let mut draws = draws.clone();
            worker.held().iter().for_each(|lease| lease.record_load(least * (1.0 + draws.f64())));
            sleep(Duration::from_secs(1)).await;
        }
    }
}
