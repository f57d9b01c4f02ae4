//! A console on a store that a story writes by hand. Each look updates its mirror once.

use std::sync::{Arc, LazyLock};

use leasehold::Admin;
use leasehold::info::{LeaseInfo, Status};
use leasehold::store::Kind;
use leasehold::unstable::{self, Sandbox};
use serde_json::{Value, json};

use crate::simulation::network::Verb;
use crate::simulation::scheduler::ProcessId;
use crate::simulation::tap::Tap;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D, by_hand};

/// It runs no policy.
static SANDBOX: LazyLock<Arc<Sandbox>> = LazyLock::new(|| Sandbox::with_fuel(0));

pub struct Viewer {
    pub world: World,
    pub tap: Tap,
    process: ProcessId,
    admin: Admin,
}

/// These come before the other keys of a story, in the order of their numbers.
pub fn numbered(number: usize) -> String {
    format!("{number:05}")
}

impl Viewer {
    /// The store has this many free leases, with [`numbered`] keys.
    pub fn new(keys: usize) -> Self {
        let mut world = World::new(1, true);
        (0..keys).for_each(|number| by_hand::add_lease(&world, &numbered(number), json!({})));
        let process = world.add_process("console");
        let (store, machine) = world.surroundings(process);
        let tap = Tap::over(&world, &store);
        let store = leasehold::Store::new(tap.clone());
        let admin = unstable::admin_on(store, D, machine, Arc::clone(&SANDBOX)).unwrap();
        Self { world, tap, process, admin }
    }

    /// Within a beat of a look, the answer comes from that look.
    pub fn ask<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
        &self,
        question: impl FnOnce(Admin) -> F,
    ) -> T {
        let pending = self.world.call(self.process, question(self.admin.clone()));
        self.world.answer(&pending, "the console answers", D)
    }

    /// Afterwards the tap has the calls of this look alone.
    pub fn try_look(&self) -> leasehold::Result<Status> {
        self.world.run_for(BEAT);
        self.tap.forget_calls();
        self.ask(async |admin| admin.status().await)
    }

    pub fn look(&self) -> Status {
        self.try_look().unwrap()
    }

    /// The row is read afresh. Its load and destination come from the mirror.
    pub fn lease(&self, key: &'static str) -> LeaseInfo {
        self.ask(async move |admin| admin.lease(key).await).unwrap()
    }

    pub fn edit(&self, key: &str, attributes: Value) {
        by_hand::set(&self.world, Kind::Leases, key, attributes);
    }

    /// How many leases it asked for in each page of the sweep.
    pub fn pages(&self) -> Vec<usize> {
        self.tap.calls(Verb::List, Kind::Leases).iter().map(|call| call.limit).collect()
    }

    /// The leases that it read by their keys.
    pub fn reread(&self) -> Vec<String> {
        self.tap.calls(Verb::GetMany, Kind::Leases).into_iter().flat_map(|call| call.keys).collect()
    }
}
