//! Workers that prepare and give addresses, and directories that follow them.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use leasehold::directory::Route;
use leasehold::store::Kind;
use leasehold::{Builder, Coordinator, Directory, HandlerResult, Key, Lease, WarmUp, unstable};
use tokio_util::sync::CancellationToken;

use super::checker::{Checker, Violation};
use super::operator::KEYS;
use super::scheduler::ProcessId;
use super::world::World;
use super::{BEAT, D, recovery};

pub const RARE_PATHS: &[&str] = &[
    WARM_START,
    COLD_DURING_WARM_UP,
    STALE,
    "a warm-up failed",
    "a warm-up is cancelled",
    "the directory cannot be read, and keeps its last map",
];
const WARM_START: &str = "a handler starts warm";
const COLD_DURING_WARM_UP: &str = "a handler starts cold, after a warm-up that was cut short";
const STALE: &str = "a directory names a worker that no longer holds the lease";

/// How one call of `prepare` goes.
#[derive(Clone, Copy, Debug)]
pub enum Preparing {
    Takes(Duration),
    FailsAfter(Duration),
    Panics,
    Hangs,
}

/// What the processes that start from now on prepare with.
#[derive(Clone)]
pub struct Service {
    plan: Arc<dyn Fn() -> Preparing + Send + Sync>,
    seen: Arc<Mutex<Seen>>,
    checker: Checker,
}

#[derive(Clone, Default)]
pub struct Seen {
    pub warm_ups: Vec<Call>,
    pub starts: Vec<Start>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub process: ProcessId,
    pub key: String,
    pub began: Duration,
    pub has_returned: bool,
    /// Its future, or what it built.
    pub is_dropped: bool,
}

#[derive(Clone, Debug)]
pub struct Start {
    pub process: ProcessId,
    pub key: String,
    pub token: u64,
    pub at: Duration,
    pub is_warm: bool,
}

/// What a warm-up builds: the index of its call.
struct Built(Service, usize);

impl Drop for Built {
    fn drop(&mut self) {
        self.0.seen.lock().unwrap().warm_ups[self.1].is_dropped = true;
    }
}

pub fn address_of(process: ProcessId) -> String {
    format!("http://process-{}:80", process.0)
}

impl Service {
    pub fn new(world: &World, plan: impl Fn() -> Preparing + Send + Sync + 'static) -> Self {
        Self { plan: Arc::new(plan), seen: Arc::default(), checker: world.checker.clone() }
    }

    pub fn seen(&self) -> Seen {
        self.seen.lock().unwrap().clone()
    }

    pub fn start<F: Future<Output = HandlerResult> + Send + 'static>(
        &self,
        builder: Builder,
        process: ProcessId,
        handler: impl Fn(Lease) -> F + Send + Sync + 'static,
    ) -> BoxFuture<'static, leasehold::Result<Coordinator>> {
        let (preparer, observer) = (self.clone(), self.clone());
        let prepare = move |warm_up| preparer.clone().prepare(process, warm_up);
        let handler = move |lease, built| {
            observer.note_start(process, &lease, built);
            handler(lease)
        };
        builder.address(address_of(process)).start_with_prepare(prepare, handler).boxed()
    }

    async fn prepare(self, process: ProcessId, warm_up: WarmUp) -> Result<Built, axum::BoxError> {
        let (scheduler, key) = (&self.checker.scheduler, warm_up.key().to_string());
        let call =
            Call { process, key, began: scheduler.now(), has_returned: false, is_dropped: false };
        let built = {
            let calls = &mut self.seen.lock().unwrap().warm_ups;
            calls.push(call);
            Built(self.clone(), calls.len() - 1)
        };
        let outcome = match (self.plan)() {
            Preparing::Takes(span) => scheduler.sleep(span).map(Ok).await,
            Preparing::FailsAfter(span) => {
                scheduler.sleep(span).map(|()| Err("no cache".into())).await
            }
            Preparing::Panics => std::panic::resume_unwind(Box::new("on purpose")),
            Preparing::Hangs => std::future::pending().await,
        };
        self.seen.lock().unwrap().warm_ups[built.1].has_returned = true;
        outcome.map(|()| built)
    }

    fn note_start(&self, process: ProcessId, lease: &Lease, built: Option<Built>) {
        let (key, at, index) =
            (lease.key().to_string(), self.checker.scheduler.now(), built.map(|it| it.1));
        let seen = &mut *self.seen.lock().unwrap();
        let latest = seen.warm_ups.iter().rposition(|it| (it.process, &it.key) == (process, &key));
        self.checker.facts().require(index.is_none() || index == latest, Some(&key), || {
            "warm-ups: it is given what another warm-up built".into()
        });
        if index.is_some() {
            self.checker.journal.count(WARM_START);
        } else if latest.is_some_and(|it| !seen.warm_ups[it].has_returned) {
            self.checker.journal.count(COLD_DURING_WARM_UP);
        }
        let (token, is_warm) = (lease.token().get(), index.is_some());
        seen.starts.push(Start { process, key, token, at, is_warm });
    }
}

impl World {
    /// In a process of its own, which holds nothing.
    pub fn open_directory(&mut self) -> (ProcessId, Directory) {
        let process = self.add_process("caller");
        self.workers[&process].leave.cancel();
        let (store, machine) = self.surroundings(process);
        let opening = self.call(process, unstable::directory_on(store, machine));
        (process, self.answer(&opening, "the directory opens", D).unwrap())
    }

    /// Whether the route names the worker whose handler holds the lease, or else names none.
    pub fn agrees_with(&self, key: &str, route: &Route) -> bool {
        route.holder().map(|it| (it.address.to_string(), it.token.get()))
            == self.holder(key).map(|(process, token)| (address_of(process), token))
    }
}

/// Directories that must be right again after the storm.
pub struct Callers {
    asking: Directory,
    /// It is asked for nothing, so only the leader's log keeps it current.
    passive: Directory,
    /// Built from that one's changes.
    copy: Arc<Mutex<BTreeMap<String, Route>>>,
}

pub fn set_up(world: &mut World, calm: CancellationToken) {
    let scheduler = world.scheduler.clone();
    let service = Service::new(world, move || {
        let mut rng = scheduler.rng();
        let span = D.mul_f64(rng.f64().powi(2));
        match rng.u8(..8) {
            _ if calm.is_cancelled() => Preparing::Takes(BEAT / 2),
            0 => Preparing::FailsAfter(span),
            1 => Preparing::Panics,
            2 => Preparing::Hangs,
            _ => Preparing::Takes(span),
        }
    });
    let ((caller, asking), (follower, passive)) = (world.open_directory(), world.open_directory());
    world.call(caller, call_at_random(asking.clone(), service.clone(), world.scheduler.rng()));
    let (copy, mut changes) = (Arc::<Mutex<BTreeMap<_, _>>>::default(), passive.changes());
    world.callers = Some(Callers { asking, passive, copy: Arc::clone(&copy) });
    world.service = Some(service);
    world.call(follower, async move {
        loop {
            let (key, route) = changes.next().await;
            copy.lock().unwrap().insert(key.to_string(), route);
        }
    });
}

/// A stale route must still name a holding that there has been, at that holding's address.
async fn call_at_random(directory: Directory, service: Service, mut rng: Rng) {
    let Service { checker, seen, .. } = &service;
    loop {
        checker.scheduler.sleep(BEAT / 2).await;
        let key = Key::new(KEYS[rng.usize(..KEYS.len())]).unwrap();
        let route = directory.lookup(&key);
        let Some(holder) = route.holder() else { continue };
        let is_named =
            |it: &&Start| (it.key.as_str(), it.token) == (key.as_str(), holder.token.get());
        let starter = seen.lock().unwrap().starts.iter().find(is_named).map(|it| it.process);
        let is_true = starter.is_none_or(|it| address_of(it) == holder.address.as_str());
        checker.facts().require(is_true, Some(&key), || {
            "routing: a token is given with another worker's address".into()
        });
        let holds = checker.facts().holders(&key).any(|it| it.lease.token() == holder.token);
        if starter.is_some() && !holds {
            checker.journal.count(STALE);
            tokio::select! {
                biased;
                _ = directory.wait_for_change(&key, &route) => {}
                () = checker.scheduler.sleep(BEAT) => {}
            }
        }
    }
}

pub fn recover(world: &mut World) -> Duration {
    let took = recovery::recover(world);
    // A dead holder of a lease that no one can take loses its address only to the collector.
    let names_the_dead = |world: &World| {
        let rows = world.rows(Kind::Leases);
        let mut addressed = rows
            .iter()
            .filter(|(_, row)| ["holder", "address"].iter().all(|it| row.0.contains_key(*it)));
        addressed.any(|(key, _)| world.holder(key).is_none())
    };
    let give_up = world.now() + D * 12;
    while names_the_dead(world) && world.now() < give_up {
        world.run_for(BEAT);
    }
    let Callers { asking, passive, copy } = world.callers.as_ref().unwrap();
    let is_wrong = |key: &&str| {
        let copied = copy.lock().unwrap().get(*key).cloned().unwrap_or(Route::Unknown);
        copied != passive.lookup(key)
            || ![copied, asking.lookup(key)].iter().all(|it| world.agrees_with(key, it))
    };
    for _ in 0..8 {
        if !KEYS.iter().any(is_wrong) {
            return took;
        }
        world.run_for(BEAT);
    }
    let key = KEYS.iter().copied().find(is_wrong).map(Into::into);
    world.fail(Violation { key, claim: "routing: a directory stays out of date".into() })
}
