//! Particular races on the simulated table. The checker watches each of them throughout.

mod handoffs;
mod holding;
mod leading;
mod rows;
mod taking;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::HandlerResult;
use leasehold::kcl::{LeaseRecord, Shard, Written};
use leasehold::unstable::kcl::ItemUpdate;

use super::client::TableCall;
use super::fleet::LEADER_MODE;
use super::tables::{self, COUNTER, LEASES, OWNER, text};
use crate::simulation::network::Fate;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

/// How long a lease or the lock is held after the sending of a write.
const TERM: Duration = Duration::from_millis(8750);
/// Just under the timeout of a call.
const SLOW: Duration = Duration::from_millis(2400);

fn taker_fleet(shards: &[&str]) -> World {
    let mut world = World::new(0, true);
    (world.kcl.has_side_tables, world.kcl.has_store) = (true, true);
    world.create_kcl_tables();
    for id in shards {
        world.add_shard(Shard::new(*id));
    }
    world
}

fn leader_fleet(shards: &[&str]) -> World {
    let world = taker_fleet(shards);
    world.set_kcl_mode(LEADER_MODE);
    world
}

/// It writes nothing, so that only renewals raise the counter.
async fn idle(work: Work) -> HandlerResult {
    work.lease.stop_requested().await;
    Ok(())
}

/// A worker that never leads.
fn start<F: Future<Output = HandlerResult> + Send + 'static>(
    world: &mut World,
    name: &str,
    handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
) -> ProcessId {
    world.start_kcl_worker(name, |it| it.may_lead(false), handler)
}

fn runs_on(world: &World, key: &str) -> Option<ProcessId> {
    world.holder(key).map(|(process, _)| process)
}

fn await_run(world: &World, key: &str, process: ProcessId, bound: Duration) -> Duration {
    world.run_until("the lease runs there", bound, |world| runs_on(world, key) == Some(process))
}

/// As the row says.
fn holder(world: &World, key: &str) -> Option<String> {
    tables::holder(&world.kcl.row(LEASES, key)?).map(Into::into)
}

fn await_holder(world: &World, key: &str, name: &str, bound: Duration) -> Duration {
    let what = format!("the row names {name}");
    world.run_until(&what, bound, |world| holder(world, key).as_deref() == Some(name))
}

fn read(world: &World, key: &'static str) -> LeaseRecord {
    world.on_kcl_table(async move |table| table.lease(key).await).unwrap()
}

fn begin_handoff(world: &World, seen: LeaseRecord, to: &'static str) -> Written<LeaseRecord> {
    world.on_kcl_table(async move |table| table.begin_handoff(&seen, &to.parse()?).await)
}

/// As a Java worker or leader would, whatever the row says.
fn set_owner(world: &World, key: &str, name: &str) {
    let write = ItemUpdate::default().set(OWNER, text(name)).increment(COUNTER);
    world.edit_kcl_row(LEASES, key, &write);
}

fn renew_by_hand(world: &World, key: &str) {
    world.edit_kcl_row(LEASES, key, &ItemUpdate::default().increment(COUNTER));
}

fn take_now(world: &World, process: ProcessId) {
    let coordinator = world.kcl.coordinator(process).unwrap();
    let pass = world.call(process, async move { coordinator.take_now().await.ok() });
    world.answer(&pass, "the pass ends", D);
}

/// The calls that [`intercept`] has picked.
struct Intercepted(Arc<Mutex<Vec<TableCall>>>);

impl Intercepted {
    fn calls(&self) -> Vec<TableCall> {
        self.0.lock().unwrap().clone()
    }

    /// Runs until this many have been sent, and returns when the last was.
    fn await_count(&self, world: &World, count: usize) -> Duration {
        world.run_until("the call is sent", D * 20, |_| self.0.lock().unwrap().len() >= count);
        self.calls()[count - 1].at
    }
}

/// The calls that are picked meet the `first` fates in turn, and all later ones `rest`.
/// It replaces any earlier interception.
fn intercept(
    world: &World,
    pick: impl Fn(&TableCall) -> bool + Send + 'static,
    first: impl Into<Vec<Fate>>,
    rest: Option<Fate>,
) -> Intercepted {
    let (calls, mut first) = (Arc::new(Mutex::new(Vec::new())), first.into().into_iter());
    let intercepted = Intercepted(Arc::clone(&calls));
    *world.kcl.router.lock().unwrap() = Some(Box::new(move |call| {
        if !pick(call) {
            return None;
        }
        calls.lock().unwrap().push(call.clone());
        first.next().or_else(|| rest.clone())
    }));
    intercepted
}

fn stop_intercepting(world: &World) {
    world.kcl.router.lock().unwrap().take();
}

/// Lets one more renewal through, and fails each later write. Returns when that renewal was sent.
fn cut_off_after_a_renewal(world: &World, process: ProcessId) -> Duration {
    let pick = move |call: &TableCall| call.by == process && call.writes_a_lease();
    let last = [Fate::slow_reply(BEAT / 100)];
    let sent = intercept(world, pick, last, Some(Fate::fails())).await_count(world, 1);
    world.run_for(BEAT / 10);
    sent
}
