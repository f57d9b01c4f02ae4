//! A worker that no one leads, so that a story can write its assignments, right or wrong.

use std::time::Duration;

use leasehold::store::Kind;
use leasehold::{Builder, HandlerResult, Lease, WorkerHealth};
use serde::Serialize;
use serde_json::{Value, json};

use super::world_with;
use crate::simulation::network::Verb;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::tap::Tap;
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, by_hand};

pub const NOTHING: &[&str] = &[];

/// The longest that a call takes in calm weather.
const ROUND_TRIP: Duration = Duration::from_millis(30);

pub struct Unled {
    pub world: World,
    pub worker: ProcessId,
    pub tap: Tap,
}

/// It writes nothing, and returns as soon as it is asked to.
pub async fn idle(work: Work) -> HandlerResult {
    work.lease.stop_requested().await;
    Ok(())
}

/// A row of leadership in a newer format is left alone.
fn prevent_leading(world: &World) {
    by_hand::set(world, Kind::Control, "leader", json!({ "format": 1_000 }));
}

impl Unled {
    pub fn new(keys: usize) -> Self {
        Self::with(keys, |it| it, idle)
    }

    pub fn with<F: Future<Output = HandlerResult> + Send + 'static>(
        keys: usize,
        configure: impl Fn(Builder) -> Builder + Send + 'static,
        handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
    ) -> Self {
        let mut world = world_with(keys);
        prevent_leading(&world);
        let (worker, tap) = Tap::start_worker(&mut world, configure, handler);
        // From then on it learns of assignments by its beats.
        world.run_for(BEAT * 4);
        tap.forget_calls();
        Self { world, worker, tap }
    }

    pub fn member(&self) -> String {
        by_hand::member_named(&self.world, "worker")
    }

    /// Runs until the worker has the assignment, and returns when it sent for it.
    pub fn assign(&self, keys: &[impl Serialize]) -> Duration {
        let digest = by_hand::assign(&self.world, &self.member(), keys);
        let reads = || self.tap.times(Verb::Get, Kind::Blobs, &digest).len();
        let before = reads();
        self.world.run_until("it reads its assignment", BEAT * 2, |_| reads() > before);
        self.world.run_for(ROUND_TRIP);
        self.world.now() - ROUND_TRIP
    }

    pub fn await_holding(&self, key: &str, bound: Duration) -> Lease {
        self.world.run_until("it holds the lease", bound, |world| world.holder(key).is_some());
        self.world.coordinator(self.worker).lease(key).unwrap()
    }

    /// Assigns this key alone, and runs until it is held.
    pub fn hold(&self, key: &str) -> Lease {
        self.assign(&[key]);
        self.await_holding(key, BEAT / 4)
    }

    pub fn held(&self) -> Vec<String> {
        self.world.keys_of(self.worker)
    }

    pub fn health(&self) -> WorkerHealth {
        self.world.coordinator(self.worker).health()
    }

    /// The key of each take that it has sent.
    pub fn takes(&self) -> Vec<String> {
        let writes = self.tap.calls(Verb::Write, Kind::Leases).into_iter();
        writes.filter(|call| call.is_take()).flat_map(|call| call.keys).collect()
    }

    /// When it has read this lease.
    pub fn looks(&self, key: &str) -> Vec<Duration> {
        self.tap.times(Verb::GetMany, Kind::Leases, key)
    }

    pub fn row(&self, key: &str) -> Value {
        by_hand::get(&self.world, Kind::Leases, key)
    }

    pub fn edit(&self, key: &str, attributes: Value) {
        by_hand::set(&self.world, Kind::Leases, key, attributes);
    }
}
