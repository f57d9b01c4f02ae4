//! What a seed chooses for a KCL fleet, beside the faults that every fleet meets.

use std::time::Duration;

use fastrand::Rng;
use leasehold::HandlerResult;
use leasehold::kcl::{Builder, Coordinator, Position, Shard, Timers};
use tokio_util::sync::CancellationToken;

use super::fleet::{LEADER_MODE, TAKER_MODE, UPGRADING};
use super::java_leader;
use super::tables::OWNER;
use crate::simulation::network::{Fate, Weather};
use crate::simulation::work::Work;
use crate::simulation::world::World;
use crate::simulation::{BEAT, D};

/// No write lands later than this after it was sent.
pub const DELAY: Duration = D.saturating_mul(6);

pub const RARE_PATHS: &[&str] = &[
    "a running lease was stolen",
    "another worker has taken a lease",
    "a holding was superseded",
    "a leader reassigned a lease",
    "a holder completed a handoff",
    "a leader forced a handoff",
    "a former leader's write landed",
    "a write landed after its timeout",
    "a scan showed a former owner",
    "a child shard ran",
    "a worker restarted under its name",
    "could not free a lease",
    "a handler failed, and will be tried again",
    "a handler missed its handoff timeout",
    "a handler is stuck; its key is declined until it ends",
    "the fleet's migration state has changed",
    "the lock was taken from its holder",
    "no longer the leader",
    "resigned as leader",
    "a Java leader was preempted",
    "a leader acted after a Java leader",
    "an operator pinned a lease",
    "an operator drained a worker",
];

pub fn set_up_at_random(world: &mut World, rng: &mut Rng) {
    // Whether a worker's row is fresh is judged by wall clocks.
    world.wrong_dates = false;
    world.kcl.timers = Timers::default()
        .handoff_timeout([BEAT, D / 2, D * 3][rng.usize(..3)])
        .report_interval([D / 2, D * 3][rng.usize(..2)]);
    (world.kcl.has_side_tables, world.kcl.has_store) = (rng.bool(), rng.u8(..4) > 0);
    world.create_kcl_tables();
    {
        let mut tables = world.kcl.tables.lock().unwrap();
        let lags = [Duration::ZERO, BEAT, BEAT * 3, D * 3 / 2];
        (tables.scan_lag, tables.index_lag) = (lags[rng.usize(..3)], lags[rng.usize(..4)]);
    }
    for number in 0..rng.u8(2..7) {
        world.add_shard(Shard::new(format!("s{number}")));
    }
    if rng.u8(..3) > 0 {
        world.set_kcl_mode(LEADER_MODE);
        if rng.u8(..4) == 0 {
            java_leader::start(world, D * 2, rng.u32(..8));
        }
        if rng.u8(..3) == 0 {
            world.start_kcl_leader();
        }
    }
}

/// Does nothing while a process of this name runs, since nothing is promised for two.
pub fn join<F: Future<Output = HandlerResult> + Send + 'static>(
    world: &mut World,
    name: &str,
    rng: &mut Rng,
    weather: Weather,
    handler: impl Fn(Work) -> F + Clone + Send + Sync + 'static,
) {
    let namesakes = || world.workers.iter().filter(|(_, it)| it.name == name);
    if namesakes().any(|(&process, _)| !world.scheduler.has_crashed(process)) {
        return;
    }
    if namesakes().next().is_some() {
        world.journal.count("a worker restarted under its name");
    }
    let (may_lead, steals) = (rng.u8(..4) > 0, rng.u32(1..4));
    let configure = move |builder: Builder| builder.may_lead(may_lead).max_steals(steals);
    let process = world.start_kcl_worker(name, configure, handler);
    world.kcl.dependable.extend(may_lead.then_some(process));
    world.set_weather(process, weather);
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    Mode,
    StartLeader,
    /// The leader is given a lease to assign, and is preempted while that write is on its way.
    PreemptLeader,
    StopTaking,
    /// It stops taking, so it ignores handoffs, and for a while it cannot free a lease either.
    OutstayHandoffs,
    GiveBack,
    TakeNow,
    RenewNow,
    Look,
    Pin,
    Move,
    Drain,
}

impl Change {
    pub const ALL: [Self; 12] = [
        Self::Mode,
        Self::StartLeader,
        Self::PreemptLeader,
        Self::StopTaking,
        Self::OutstayHandoffs,
        Self::GiveBack,
        Self::TakeNow,
        Self::RenewNow,
        Self::Look,
        Self::Pin,
        Self::Move,
        Self::Drain,
    ];

    pub fn make(self, world: &mut World, rng: &mut Rng, weather: Weather, calm: CancellationToken) {
        match self {
            Self::Mode => {
                let modes = [TAKER_MODE, UPGRADING, LEADER_MODE, LEADER_MODE];
                world.set_kcl_mode(modes[rng.usize(..modes.len())]);
            }
            Self::StartLeader => {
                let leaders = world.workers.values().filter(|it| it.name == "leader");
                if leaders.filter(|it| it.is_staying()).count() < 2 {
                    let process = world.start_kcl_leader();
                    world.set_weather(process, weather);
                }
            }
            Self::PreemptLeader => {
                let Some(leader) = world.leader() else { return };
                let (until, delay) = (world.now() + D / 2, (D * 3).mul_f64(rng.f64()));
                *world.kcl.router.lock().unwrap() = Some(Box::new(move |call| {
                    let is_late = call.by == leader && call.is_assignment() && call.at < until;
                    is_late.then(|| Fate::lands_late(delay))
                }));
                let table = world.kcl_table(world.operator, "operator");
                let shard = Shard::new(format!("s{}", rng.u8(7..10)));
                world.call(world.operator, async move {
                    table.create(&shard, &Position::TrimHorizon).await
                });
                world.run_for(D / 4);
                Self::StartLeader.make(world, rng, weather, calm);
            }
            _ => self.ask_a_worker(world, rng, calm),
        }
    }

    fn ask_a_worker(self, world: &mut World, rng: &mut Rng, calm: CancellationToken) {
        let staying = world.workers.iter().filter(|(_, it)| it.is_staying());
        let joined: Vec<_> =
            staying.filter_map(|(&id, _)| Some((id, world.kcl.coordinator(id)?))).collect();
        let Some((process, coordinator)) = rng.choice(&joined).cloned() else { return };
        let keys: Vec<_> = world.checker.facts().kcl.shards.keys().cloned().collect();
        let key = keys[rng.usize(..keys.len())].clone();
        let worker = joined[rng.usize(..joined.len())].1.name().to_string();
        world.say(process, &format!("is asked for {self:?}, with {key} and {worker}"));
        if let Self::StopTaking | Self::OutstayHandoffs = self {
            world.kcl.dependable.retain(|&it| it != process);
        }
        if let Self::OutstayHandoffs = self {
            let until = world.now() + DELAY;
            *world.kcl.router.lock().unwrap() = Some(Box::new(move |call| {
                let is_release = call.changes(OWNER) && !call.is_take() && !call.is_assignment();
                (call.by == process && is_release && call.at < until).then(Fate::fails)
            }));
        }
        let journal = world.journal.clone();
        world.call(process, async move {
            let outcome = calm.run_until_cancelled(self.call(&coordinator, &key, &worker)).await;
            match (self, outcome) {
                (Self::Pin, Some(Ok(()))) => journal.count("an operator pinned a lease"),
                (Self::Drain, Some(Ok(()))) => journal.count("an operator drained a worker"),
                _ => {}
            }
        });
    }

    async fn call(self, on: &Coordinator, key: &str, worker: &str) -> leasehold::Result<()> {
        match self {
            Self::StopTaking | Self::OutstayHandoffs => on.stop_taking(),
            Self::GiveBack => _ = on.give_back(key),
            Self::TakeNow => _ = on.take_now().await?,
            Self::RenewNow => on.renew_now().await?,
            Self::Look => _ = on.admin().status().await?,
            Self::Pin => on.admin().pin(key, worker).await?,
            Self::Move => on.admin().move_lease(key, worker).await?,
            Self::Drain => on.admin().drain(worker).await?,
            Self::Mode | Self::StartLeader | Self::PreemptLeader => {
                unreachable!("no worker is asked for this")
            }
        }
        Ok(())
    }
}
