//! One worker among KCL's: its state, and the loops that share it.

mod acquirer;
mod assignment;
mod builder;
mod coordinator;
mod held_shard;
mod holding;
mod owned_lease;
mod renewer;
mod reporter;
mod take_rules;
mod updates;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::acquirer::Acquirer;
pub use self::assignment::{Assignment, Update};
use self::assignment::{AssignmentState, KclUpdate};
pub use self::builder::Builder;
pub use self::coordinator::Coordinator;
use self::owned_lease::OwnedLease;
use self::take_rules::TakeRules;
use super::leader::LockCandidate;
use super::loops::{LoopMonitor, follow_migration};
use super::rows::MigrationState;
use super::shards;
use super::timers::Intervals;
use super::{LeaseRecord, LeaseTable, Mode};
use crate::kinesis::Streams;
use crate::lease::Handler;
use crate::names::{Key, WorkerName};
use crate::runtime::{Env, Executor, Instant, ProtocolMonitor, lock};

/// How long a shutdown waits for the passes that are under way.
const LOOP_GRACE: Duration = Duration::from_secs(2);

type Gauge = Box<dyn Fn() -> Option<f64> + Send + Sync>;

struct KclWorker {
    name: WorkerName,
    intervals: Intervals,
    rules: TakeRules,
    parallel_renewals: usize,
    gauge: Option<Gauge>,
    handler: Handler,
    streams: Option<Streams>,
    env: Env,
    protocol: ProtocolMonitor,
    /// For the protocol's executor, and for the renewer's.
    table: LeaseTable,
    renewer_table: LeaseTable,
    migration: watch::Sender<MigrationState>,
    acquirer: tokio::sync::Mutex<Acquirer>,
    renewals: tokio::sync::Mutex<LoopMonitor>,
    owned_leases: Mutex<BTreeMap<Key, Arc<OwnedLease>>>,
    declined_until: Mutex<BTreeMap<Key, Instant>>,
    holdings: TaskTracker,
    /// It takes, discovers and hands off no more.
    closed: CancellationToken,
    /// It has been told to shut down.
    stopping: CancellationToken,
    /// Its handlers are to stop.
    leaving: CancellationToken,
}

impl KclWorker {
    /// Returns once it has been told to stop, and has freed its leases.
    async fn run(self: Arc<Self>, leases: Vec<LeaseRecord>, candidate: Option<LockCandidate>) {
        let (env, loops) = (&self.env, TaskTracker::new());
        let _renewer = env.spawn(Executor::Heartbeat, Arc::clone(&self).keep_renewing());
        let _shards = env.spawn(Executor::Protocol, Arc::clone(&self).keep_shards());
        let acquiring = Arc::clone(&self).resume(leases);
        env.spawn_detached(Executor::Protocol, loops.track_future(acquiring));
        env.spawn_detached(
            Executor::Protocol,
            loops.track_future(Arc::clone(&self).keep_reporting()),
        );
        if let Some(candidate) = candidate {
            let contest =
                candidate.run_elections(self.migration.subscribe(), self.stopping.clone());
            env.spawn_detached(Executor::Protocol, loops.track_future(contest));
        }
        let following = follow_migration(&self.table, env, self.intervals, &self.migration);
        self.stopping.run_until_cancelled(following).await;

        // The worker's row goes first, or a leader would give the freed leases straight back.
        loops.close();
        env.within(LOOP_GRACE, loops.wait()).await;
        self.leaving.cancel();
        self.holdings.close();
        self.holdings.wait().await;
    }

    /// Under a leader, who audits, only a lease that does not run is a reason to look.
    async fn keep_shards(self: Arc<Self>) {
        let Some(streams) = &self.streams else { return };
        let has_idle_lease = || self.owned_leases().iter().any(|it| it.held_lease().is_none());
        let is_wanted = || self.mode() == Mode::Taker || has_idle_lease();
        self.env.sleep(self.intervals.lease()).await;
        let pass = || shards::sync(streams, &self.table, Some(&self.name));
        shards::repeat(pass, is_wanted, &self.env, self.intervals).await;
    }

    fn mode(&self) -> Mode {
        self.migration.borrow().mode()
    }

    fn owned_leases(&self) -> Vec<Arc<OwnedLease>> {
        lock(&self.owned_leases).values().filter(|owned| owned.is_alive()).cloned().collect()
    }

    fn owned(&self, key: &str) -> Option<Arc<OwnedLease>> {
        lock(&self.owned_leases).get(key).filter(|owned| owned.is_alive()).cloned()
    }

    fn declines(&self, key: &Key) -> bool {
        lock(&self.owned_leases).contains_key(key)
            || lock(&self.declined_until).get(key).is_some_and(|&until| self.env.now() < until)
    }

    /// Declines the key for long enough that every other taker has a pass.
    fn give_up(&self, owned: &OwnedLease) {
        let (now, mut declined) = (self.env.now(), lock(&self.declined_until));
        declined.retain(|_, until| now < *until);
        declined.insert(owned.key.clone(), now + self.intervals.take);
        owned.leaving.cancel();
    }
}
