//! Short stories, one for each way in which lease systems have failed their users.
//!
//! Unless it says otherwise, each runs in the simulation, whose checker tests the safety promises
//! after every step. So a story asserts only what is particular to it.

mod awaiting;
mod backlogs;
mod beats;
mod billed_reads;
mod collecting;
mod console;
mod damage;
mod directory;
mod epochs;
mod failure_records;
mod failures;
mod following;
mod handing_over;
mod handlers;
mod handoffs;
mod hints;
mod holder_writes;
mod joining;
mod leading;
mod lease_edits;
mod lost_takes;
mod lost_writes;
mod measurements;
mod mirroring;
mod old_workers;
mod operating;
mod pauses;
mod permit_rows;
mod proofs;
mod relabelling;
mod replays;
mod replies;
mod requirements;
mod retaking;
mod rewinds;
mod rolling;
mod schedules;
mod serving;
mod silent_members;
pub mod store_calls;
mod sweeping;
mod takes;
mod taking;
mod throughput;
mod transactions;
mod unled;
mod viewer;
mod warm_ups;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::info::LeaseInfo;

use crate::simulation::D;
use crate::simulation::network::Reply;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::world::World;

/// A fleet with no worker yet, and the keys `key-0` and so on.
fn world_with(keys: usize) -> World {
    let world = World::new(1, true);
    world
        .operate(async move |admin| admin.add_keys((0..keys).map(|n| format!("key-{n}"))).await)
        .unwrap();
    world
}

/// A fleet at rest.
fn fleet<const N: usize>(keys: usize) -> (World, [ProcessId; N]) {
    fleet_on(keys, |_| {})
}

/// A fleet at rest, on a store that `prepare` sets up before any worker starts.
fn fleet_on<const N: usize>(keys: usize, prepare: impl Fn(&World)) -> (World, [ProcessId; N]) {
    let mut world = world_with(keys);
    prepare(&world);
    let workers = std::array::from_fn(|n| world.start(&format!("worker-{n}")));
    world.settle(keys);
    (world, workers)
}

impl World {
    /// Which process holds each key that is held.
    fn placement(&self) -> BTreeMap<String, ProcessId> {
        let facts = self.checker.facts();
        let held = facts
            .running
            .keys()
            .filter_map(|key| Some((key.clone(), facts.holders(key).next()?.process)));
        held.collect()
    }

    fn keys_of(&self, worker: ProcessId) -> Vec<String> {
        self.placement()
            .into_iter()
            .filter(|(_, holder)| *holder == worker)
            .map(|(key, _)| key)
            .collect()
    }

    /// Runs until this many leases are held, and nothing has moved for a lease duration.
    fn settle(&self, held: usize) {
        let unrest = |world: &World| world.checker.facts().writes.unrest;
        let mut last = (unrest(self), self.now());
        self.run_until(&format!("{held} leases are held, and at rest"), D * 8, |world| {
            if unrest(world) != last.0 {
                last = (unrest(world), world.now());
            }
            world.now() >= last.1 + D && world.placement().len() == held
        });
    }

    /// The leader, and then the other workers.
    fn leader_first<const N: usize>(&self, mut workers: [ProcessId; N]) -> [ProcessId; N] {
        workers.sort_by_key(|&worker| Some(worker) != self.leader());
        workers
    }

    /// Returns how long it took until other workers held all of this one's leases.
    fn await_takeover(&self, from: ProcessId, keys: &[String], bound: Duration) -> Duration {
        self.run_until("its leases run elsewhere", bound, |world| {
            keys.iter().all(|key| world.holder(key).is_some_and(|(holder, _)| holder != from))
        })
    }

    /// Runs until a beat of this worker has just landed, which is the worst moment for it to die.
    fn await_beat_of(&self, worker: ProcessId) {
        let beats = Notes::new();
        let notes = beats.clone();
        self.on_write(move |write| {
            (write.is_beat() && write.by == worker).then(|| notes.add(()));
            Reply::Deliver
        });
        self.run_until("it beats", D, |_| !beats.all().is_empty());
    }

    fn lease(&self, key: &str) -> LeaseInfo {
        let key = key.to_owned();
        self.operate(async move |admin| admin.lease(&key).await).unwrap()
    }

    fn why(&self, key: &str) -> String {
        self.lease(key).why.unwrap_or_default()
    }

    /// Each take from now on: when, of which key, and by whom. It replaces any other hook.
    fn note_takes(&self) -> Notes<(Duration, String, ProcessId)> {
        let (takes, scheduler) = (Notes::new(), self.scheduler.clone());
        let notes = takes.clone();
        self.on_write(move |write| {
            write.is_take().then(|| notes.add((scheduler.now(), write.key.clone(), write.by)));
            Reply::Deliver
        });
        takes
    }
}

/// Notes that handlers leave for their story.
struct Notes<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Notes<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn add(&self, note: T) {
        self.0.lock().unwrap().push(note);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

impl<T> Clone for Notes<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}
