//! A whole fleet of real workers on one thread, which a test drives and the checker watches.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use leasehold::info::Status;
use leasehold::store::{Backend, Collection, Kind, Row};
use leasehold::unstable::{self, Executor, Sandbox};
use leasehold::{Admin, Builder, Coordinator, HandlerResult, Store};
use tokio_util::sync::CancellationToken;

use super::checker::{Checker, Violation};
use super::hints::Hints;
use super::journal::Journal;
use super::kcl::KclFleet;
use super::locks::{LockFiles, Place};
use super::machine::{Clocks, Machine};
use super::network::{Applied, Call, Fate, Network, Reply, Weather, Wire, at_once};
use super::scheduler::{EXECUTORS, ProcessId, Scheduler};
use super::services::{Callers, Service};
use super::work::Work;
use super::{BEAT, D};

/// Shared by all runs, so that each component is compiled once.
pub static SANDBOX: LazyLock<Arc<Sandbox>> = LazyLock::new(|| Sandbox::with_fuel(3_000_000));

/// More steps than this at one moment mean that something spins.
const MAX_STEPS_AT_ONCE: u32 = 100_000;

pub struct World {
    pub scheduler: Scheduler,
    pub journal: Journal,
    pub checker: Checker,
    pub skewed_clocks: bool,
    pub wrong_dates: bool,
    /// For the processes that start from now on.
    pub clocks: Clocks,
    /// For the same. With `None`, each has a machine of its own.
    pub place: Option<Place>,
    /// For the same. With `None`, they neither prepare nor give an address.
    pub service: Option<Service>,
    pub callers: Option<Callers>,
    pub locks: LockFiles,
    pub workers: BTreeMap<ProcessId, Worker>,
    pub operator: ProcessId,
    pub admin: Admin,
    pub kcl: KclFleet,
    network: Network,
}

pub struct Worker {
    pub name: String,
    pub coordinator: Arc<Mutex<Option<Arc<Coordinator>>>>,
    pub leave: CancellationToken,
    crashed: bool,
}

impl Worker {
    pub fn is_staying(&self) -> bool {
        !self.crashed && !self.leave.is_cancelled()
    }
}

/// The outcome of [`World::call`], once there is one.
pub struct Pending<T>(Arc<Mutex<Option<T>>>);

impl<T> Pending<T> {
    pub fn is_done(&self) -> bool {
        self.0.lock().unwrap().is_some()
    }
}

impl World {
    pub fn new(seed: u64, detailed: bool) -> Self {
        let scheduler = Scheduler::new(seed);
        let journal = Journal::open(&scheduler, detailed);
        let checker = Checker::new(&scheduler, &journal);
        let network = Network {
            scheduler: scheduler.clone(),
            rows: unstable::backend_of(&Store::memory()),
            checker: checker.clone(),
            hints: Hints::new(&scheduler),
            limits: Arc::default(),
            epochs: Arc::default(),
            weather: Arc::default(),
            hook: Arc::default(),
            router: Arc::default(),
            member_listings: Arc::default(),
            member_probes: Arc::default(),
        };
        let operator = ProcessId(1);
        checker.facts().names =
            [(ProcessId(0), "store".into()), (operator, "operator".into())].into();
        checker.facts().operators.insert(operator);
        let store = Store::new(Wire(network.clone(), operator));
        let machine = Arc::new(Machine::new(&scheduler, operator, false, false));
        let admin = unstable::admin_on(store, D, machine, Arc::clone(&SANDBOX)).unwrap();
        let workers = BTreeMap::new();
        Self {
            place: None,
            service: None,
            callers: None,
            locks: LockFiles::new(&scheduler),
            scheduler,
            journal,
            checker,
            skewed_clocks: false,
            wrong_dates: false,
            clocks: Clocks::default(),
            workers,
            operator,
            admin,
            kcl: KclFleet::default(),
            network,
        }
    }

    pub fn now(&self) -> Duration {
        self.scheduler.now()
    }

    /// The first must come before any member joins.
    pub fn begin_epoch(&self) {
        self.network.epochs.lock().unwrap().push(self.now());
    }

    pub fn hints(&self) -> &Hints {
        &self.network.hints
    }

    /// It must come before any member joins.
    pub fn bill_reads(&self) {
        self.network.limits.lock().unwrap().bills_reads = true;
    }

    /// It must come before any member joins.
    pub fn limit_writes(&self, concurrent: usize) {
        self.network.limits.lock().unwrap().concurrent_writes = concurrent;
    }

    pub fn start(&mut self, name: &str) -> ProcessId {
        self.start_with(name, |builder| builder, Work::steadily)
    }

    /// Starts a process that keeps trying to join, as a service manager would restart it.
    pub fn start_with<F: Future<Output = HandlerResult> + Send + 'static>(
        &mut self,
        name: &str,
        configure: impl Fn(Builder) -> Builder + Send + 'static,
        handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
    ) -> ProcessId {
        let process = self.add_process(name);
        let worker = &self.workers[&process];
        let (name, slot, leave) =
            (worker.name.clone(), Arc::clone(&worker.coordinator), worker.leave.clone());
        let (store, machine) = self.surroundings(process);
        let (scheduler, checker) = (self.scheduler.clone(), self.checker.clone());
        let handler = move |lease| handler(Work::begin(lease, process, &scheduler, &checker));
        let (scheduler, service) = (self.scheduler.clone(), self.service.clone());
        self.scheduler.spawn(process, Executor::User, async move {
            let coordinator = loop {
                let builder =
                    configure(Coordinator::builder(store.clone()).name(&name).lease_duration(D));
                let builder = unstable::builder_on(builder, machine.clone(), Arc::clone(&SANDBOX));
                let started = match &service {
                    Some(service) => service.start(builder, process, handler.clone()).await,
                    None => builder.start(handler.clone()).await,
                };
                match started {
                    Ok(coordinator) => break Arc::new(coordinator),
                    Err(_) => scheduler.sleep(BEAT).await,
                }
            };
            *slot.lock().unwrap() = Some(Arc::clone(&coordinator));
            leave.cancelled().await;
            coordinator.shutdown().await;
            slot.lock().unwrap().take();
        });
        process
    }

    /// A process that runs nothing yet.
    pub fn add_process(&mut self, name: &str) -> ProcessId {
        let process = ProcessId(self.workers.len() + 2);
        self.checker.facts().names.insert(process, format!("{name}#{}", process.0));
        self.say(process, "starts");
        self.place.into_iter().for_each(|place| self.locks.put(process, place));
        let (coordinator, leave) = Default::default();
        self.workers
            .insert(process, Worker { name: name.into(), coordinator, leave, crashed: false });
        process
    }

    pub fn surroundings(&self, process: ProcessId) -> (Store, Arc<Machine>) {
        let machine = Machine::new(&self.scheduler, process, self.skewed_clocks, self.wrong_dates);
        let machine =
            machine.with_clocks(self.clocks.clone()).with_locks(self.locks.seen_by(process));
        (Store::new(self.wire(process)), Arc::new(machine))
    }

    pub fn wire(&self, process: ProcessId) -> Wire {
        Wire(self.network.clone(), process)
    }

    pub fn leave(&self, process: ProcessId) {
        self.say(process, "is asked to shut down");
        self.workers[&process].leave.cancel();
    }

    pub fn crash(&mut self, process: ProcessId) {
        self.crash_alone(process);
        self.end_descendants(process);
    }

    /// The process must have crashed.
    pub fn end_descendants(&self, process: ProcessId) {
        self.checker.facts().gone.insert(process);
        self.locks.release(process);
    }

    /// Its descendants live on.
    pub fn crash_alone(&mut self, process: ProcessId) {
        self.say(process, "CRASHES");
        self.scheduler.crash(process);
        self.workers.get_mut(&process).unwrap().crashed = true;
    }

    pub fn freeze(&self, process: ProcessId) {
        self.stall(process, &EXECUTORS);
    }

    pub fn stall(&self, process: ProcessId, executors: &[Executor]) {
        self.say(process, &format!("STALLS {executors:?}"));
        self.scheduler.stall(process, executors);
        self.checker.facts().stalled_until.insert(process, Duration::MAX);
    }

    pub fn thaw(&self, process: ProcessId) {
        let now = self.now();
        let was = self
            .checker
            .facts()
            .stalled_until
            .get_mut(&process)
            .map(|until| std::mem::replace(until, now.min(*until)));
        if was == Some(Duration::MAX) {
            self.say(process, "RESUMES");
            self.scheduler.resume(process);
        }
    }

    pub fn set_weather(&self, process: ProcessId, weather: Weather) {
        let earlier =
            self.network.weather.lock().unwrap().insert(process, weather).unwrap_or_default();
        if (earlier.outage, earlier.fading) != (weather.outage, weather.fading) {
            self.say(
                process,
                &format!("WIRE outage={:?} fading={}", weather.outage, weather.fading),
            );
        }
    }

    pub fn set_all_weather(&self, weather: Weather) {
        self.workers
            .keys()
            .chain([&self.operator])
            .for_each(|&process| self.set_weather(process, weather));
    }

    /// `hook` sees each write that the store applies from now on, and decides on its reply.
    pub fn on_write(&self, hook: impl FnMut(&Applied) -> Reply + Send + 'static) {
        *self.network.hook.lock().unwrap() = Some(Box::new(hook));
    }

    /// `router` sees each call as it is sent from now on, and may decide on its fate.
    pub fn on_call(&self, router: impl FnMut(&Call) -> Option<Fate> + Send + 'static) {
        *self.network.router.lock().unwrap() = Some(Box::new(router));
    }

    pub fn say(&self, process: ProcessId, text: &str) {
        self.journal.write(&self.checker.facts().names[&process], None, || text.into());
    }

    /// Runs an operator's command to its end.
    pub fn operate<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        command: impl FnOnce(Admin) -> F,
    ) -> T {
        let pending = self.call(self.operator, command(self.admin.clone()));
        self.answer(&pending, "the operator's command ends", D * 10)
    }

    /// Starts `work` in a process, and does not wait for it.
    pub fn call<T: Send + 'static>(
        &self,
        process: ProcessId,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Pending<T> {
        let outcome = Arc::new(Mutex::new(None));
        let slot = Arc::clone(&outcome);
        self.scheduler.spawn(process, Executor::User, async move {
            let done = work.await;
            *slot.lock().unwrap() = Some(done);
        });
        Pending(outcome)
    }

    pub fn answer<T>(&self, pending: &Pending<T>, what: &str, bound: Duration) -> T {
        self.run_until(what, bound, |_| pending.is_done());
        pending.0.lock().unwrap().take().unwrap()
    }

    /// Runs one task, and checks the promises.
    pub fn step(&self, limit: Duration) -> Option<ProcessId> {
        let ran = self.scheduler.step(limit);
        if let Some(process) = ran.filter(|_| self.journal.is_detailed()) {
            self.journal.sign(&self.checker.facts().names[&process]);
        }
        if let Err(violation) = self.checker.check() {
            self.fail(violation);
        }
        ran
    }

    pub fn run_for(&self, span: Duration) {
        self.run_while(span, |_| true);
    }

    /// Returns false if it stopped because `carry_on` no longer held, and not for the time.
    pub fn run_while(&self, span: Duration, mut carry_on: impl FnMut(&Self) -> bool) -> bool {
        let limit = self.now() + span;
        let (mut moment, mut steps) = (self.now(), 0);
        while carry_on(self) {
            if self.step(limit).is_none() {
                return true;
            }
            (moment, steps) =
                if moment == self.now() { (moment, steps + 1) } else { (self.now(), 0) };
            if steps > MAX_STEPS_AT_ONCE {
                self.fail(Violation {
                    key: None,
                    claim: "a task spins without ever waiting".into(),
                });
            }
        }
        false
    }

    /// Returns how long it took, and fails if that would be longer than `bound`.
    pub fn run_until(
        &self,
        what: &str,
        bound: Duration,
        mut done: impl FnMut(&Self) -> bool,
    ) -> Duration {
        let started = self.now();
        if self.run_while(bound, |world| !done(world)) {
            self.fail(Violation { key: None, claim: format!("not within {bound:?}: {what}") });
        }
        self.now() - started
    }

    pub fn fail(&self, Violation { key, claim }: Violation) -> ! {
        if !self.journal.is_detailed() {
            // Quietly: the run is about to be repeated with a history.
            std::panic::resume_unwind(Box::new(claim));
        }
        let (history, subject) =
            (self.journal.history(key.as_deref()), key.as_deref().unwrap_or("the fleet"));
        panic!("\n{history}\nVIOLATION at {:.3?} for {subject}: {claim}", self.now());
    }

    /// The store itself, with no wire in between.
    pub fn store(&self) -> &dyn Backend {
        &*self.network.rows
    }

    pub fn rows(&self, kind: Kind) -> BTreeMap<String, Row> {
        at_once(self.store().list(&collection(kind), None, usize::MAX))
            .unwrap()
            .rows
            .into_iter()
            .collect()
    }

    /// The process whose handler holds this lease, and its token.
    pub fn holder(&self, key: &str) -> Option<(ProcessId, u64)> {
        self.checker.facts().holders(key).next().map(|it| (it.process, it.lease.token().get()))
    }

    pub fn member_listings(&self, by: ProcessId) -> u64 {
        self.network.member_listings.lock().unwrap().get(&by).copied().unwrap_or_default()
    }

    pub fn member_probes(&self, by: ProcessId) -> u64 {
        self.network.member_probes.lock().unwrap().get(&by).copied().unwrap_or_default()
    }

    pub fn coordinator(&self, process: ProcessId) -> Arc<Coordinator> {
        self.workers[&process].coordinator.lock().unwrap().clone().expect("it has joined")
    }

    pub fn status(&self) -> Status {
        self.operate(async |admin| admin.status().await).unwrap()
    }

    pub fn leader(&self) -> Option<ProcessId> {
        self.checker.facts().leader
    }
}

pub fn collection(kind: Kind) -> Collection {
    Collection { app: "default".into(), kind }
}

impl Drop for World {
    fn drop(&mut self) {
        self.journal.close();
        self.scheduler.clear();
        self.network.hook.lock().unwrap().take();
        self.network.router.lock().unwrap().take();
    }
}
