//! What stories share that hold back single calls to the store, or edit single rows.

use std::time::Duration;

use leasehold::store::{Change, Condition, Kind};
use leasehold::{Builder, HandlerResult};
use serde_json::Value;

use super::{Notes, world_with};
use crate::simulation::machine::START_DATE;
use crate::simulation::network::{Call, Fate, Verb, at_once};
use crate::simulation::scheduler::ProcessId;
use crate::simulation::work::Work;
use crate::simulation::world::{World, collection};
use crate::simulation::{BEAT, D};

/// Longer than a few calls take on a healthy wire.
pub const MOMENT: Duration = Duration::from_millis(100);
/// The id of a member that never was.
pub const NOBODY: &str = "00000000000000ff";

pub type Filter = fn(&Call) -> bool;

/// Each call since a router was set.
pub struct Calls(Notes<Call>);

impl Calls {
    /// When each such call was sent.
    pub fn times(&self, which: impl Fn(&Call) -> bool) -> Vec<Duration> {
        self.0.0.lock().unwrap().iter().filter(|call| which(call)).map(|call| call.at).collect()
    }

    pub fn count(&self, which: impl Fn(&Call) -> bool) -> usize {
        self.times(which).len()
    }

    /// Runs until one more such call is sent.
    pub fn await_next(&self, world: &World, which: Filter) {
        let earlier = self.count(which);
        world.run_until("the call is sent", D * 2, |_| self.count(which) > earlier);
    }

    /// There were several such calls, between an eighth and about a quarter of a beat apart.
    pub fn assert_are_retries(&self, which: Filter) {
        let gaps: Vec<_> = self.times(which).windows(2).map(|pair| pair[1] - pair[0]).collect();
        let is_a_pause = |gap| (BEAT / 8..BEAT / 3).contains(gap);
        assert!(gaps.len() >= 4 && gaps.iter().all(is_a_pause), "{gaps:?}");
    }
}

/// It replaces any other router.
pub fn route(
    world: &World,
    mut router: impl FnMut(&Call) -> Option<Fate> + Send + 'static,
) -> Calls {
    let calls = Notes::new();
    let notes = calls.clone();
    world.on_call(move |call| {
        notes.add(call.clone());
        router(call)
    });
    Calls(calls)
}

/// Lets every call go its usual way.
pub fn note_calls(world: &World) -> Calls {
    route(world, |_| None)
}

pub fn route_all(world: &World, which: Filter, fate: Fate) -> Calls {
    route(world, move |call| which(call).then(|| fate.clone()))
}

pub fn route_first(world: &World, which: Filter, fate: Fate) -> Calls {
    let mut fate = Some(fate);
    route(world, move |call| fate.take_if(|_| which(call)))
}

pub fn is_join(call: &Call) -> bool {
    call.kind == Kind::Members && call.change.touches("name")
}

pub fn is_beat(call: &Call) -> bool {
    call.change.touches("beats") && !is_join(call)
}

pub fn is_ending(call: &Call) -> bool {
    call.change.touches("ended") && !is_join(call)
}

pub fn is_probe(call: &Call) -> bool {
    (call.verb, call.kind) == (Verb::GetMany, Kind::Members)
}

pub fn reads_own_row(call: &Call) -> bool {
    (call.verb, call.kind) == (Verb::Get, Kind::Members)
}

pub fn lists_members(call: &Call) -> bool {
    (call.verb, call.kind) == (Verb::List, Kind::Members)
}

pub fn reads_leases(call: &Call) -> bool {
    (call.verb, call.kind) == (Verb::GetMany, Kind::Leases)
}

pub fn reloads(call: &Call) -> bool {
    (call.verb, call.kind) == (Verb::Get, Kind::Leases)
}

pub fn writes_lease(call: &Call) -> bool {
    (call.verb, call.kind) == (Verb::Write, Kind::Leases)
}

/// Of a lease or of a permit.
pub fn is_take(call: &Call) -> bool {
    call.kind != Kind::Control && call.change.touches("token") && !call.change.touches("edits")
}

pub fn is_release(call: &Call) -> bool {
    writes_lease(call) && call.change.touches("holder") && !call.change.touches("token")
}

/// Sets the attributes of a JSON object, and removes those that are null.
pub fn edit(world: &World, kind: Kind, key: &str, attributes: &Value) {
    let change = Change::to(attributes);
    at_once(world.store().write(&collection(kind), key, &Condition::default(), &change)).unwrap();
}

/// An edit of `key-0` that raises its version, as every write does.
pub fn overwrite(world: &World, attributes: &Value) {
    let mut attributes = attributes.clone();
    attributes["version"] = (lease_row(world)["version"].as_u64().unwrap() + 1).into();
    edit(world, Kind::Leases, "key-0", &attributes);
}

pub fn row(world: &World, kind: Kind, key: &str) -> Value {
    world.rows(kind).remove(key).map_or(Value::Null, |row| row.0.into())
}

/// That of `key-0`.
pub fn lease_row(world: &World) -> Value {
    row(world, Kind::Leases, "key-0")
}

pub fn only_member(world: &World) -> String {
    let ids: Vec<_> = world.rows(Kind::Members).into_keys().collect();
    let [id] = &ids[..] else { panic!("the members are {ids:?}") };
    id.clone()
}

/// How long ago a time of day was.
pub fn age(world: &World, at_ms: Option<u64>) -> Duration {
    START_DATE + world.now() - Duration::from_millis(at_ms.expect("the time is stated"))
}

/// A handler that writes nothing, and returns when it is asked to.
pub async fn idle(work: Work) -> HandlerResult {
    work.lease.stop_requested().await;
    Ok(())
}

pub fn await_holder(world: &World, bound: Duration) {
    world.run_until("the lease is held", bound, |world| world.holder("key-0").is_some());
}

/// One worker, which has held `key-0` for two beats.
pub fn lone_holder<F: Future<Output = HandlerResult> + Send + 'static>(
    configure: impl Fn(Builder) -> Builder + Send + 'static,
    handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
) -> (World, ProcessId) {
    let mut world = world_with(1);
    let worker = world.start_with("worker", configure, handler);
    await_holder(&world, D);
    world.run_for(BEAT * 2);
    (world, worker)
}

pub fn assert_holding_lasts(world: &World, key: &str, span: Duration) {
    let holding = world.holder(key);
    assert!(holding.is_some() && world.run_while(span, |world| world.holder(key) == holding));
}
