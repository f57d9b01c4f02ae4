//! One worker among KCL's: its state, and the loops that share it.

mod acquirer;
mod assignment;
mod builder;
mod coordinator;
mod holding;
mod renewer;
mod reporter;
mod rules;
mod tenure;
mod updates;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::acquirer::Acquirer;
pub use self::assignment::{Assignment, Update};
pub use self::builder::Builder;
pub use self::coordinator::Coordinator;
use self::rules::Rules;
use self::tenure::Tenure;
use super::leader::Candidate;
use super::pass::{Passes, follow_regime};
use super::rows::Regime;
use super::shards::{self, Keeper};
use super::timers::Intervals;
use super::{LeaseRecord, LeaseTable, Mode};
use crate::handle::Handler;
use crate::names::{Key, WorkerName};
use crate::runtime::{Env, Instant, Lane, ProtocolMonitor, lock};

/// How long a shutdown waits for the passes that are under way.
const LOOP_GRACE: Duration = Duration::from_secs(2);

type Gauge = Box<dyn Fn() -> Option<f64> + Send + Sync>;

struct Worker {
    name: WorkerName,
    intervals: Intervals,
    rules: Rules,
    parallel_renewals: usize,
    gauge: Option<Gauge>,
    handler: Handler,
    keeper: Option<Arc<dyn Keeper>>,
    env: Env,
    protocol: ProtocolMonitor,
    /// For the protocol's lane, and for the renewer's.
    table: LeaseTable,
    renewer_table: LeaseTable,
    regime: watch::Sender<Regime>,
    acquirer: tokio::sync::Mutex<Acquirer>,
    renewals: tokio::sync::Mutex<Passes>,
    tenures: Mutex<BTreeMap<Key, Arc<Tenure>>>,
    declined_until: Mutex<BTreeMap<Key, Instant>>,
    holdings: TaskTracker,
    /// It takes, discovers and hands off no more.
    closed: CancellationToken,
    /// It has been told to shut down.
    stopping: CancellationToken,
    /// Its handlers are to finish.
    leaving: CancellationToken,
}

impl Worker {
    /// Returns once it has been told to stop, and has freed its leases.
    async fn run(self: Arc<Self>, leases: Vec<LeaseRecord>, candidate: Option<Candidate>) {
        let (env, loops) = (&self.env, TaskTracker::new());
        let _renewer = env.spawn(Lane::Renewer, Arc::clone(&self).keep_renewing());
        let _shards = env.spawn(Lane::Protocol, Arc::clone(&self).keep_shards());
        let acquiring = Arc::clone(&self).resume(leases);
        env.spawn_detached(Lane::Protocol, loops.track_future(acquiring));
        env.spawn_detached(Lane::Protocol, loops.track_future(Arc::clone(&self).keep_reporting()));
        if let Some(candidate) = candidate {
            let contest = candidate.contend(self.regime.subscribe(), self.stopping.clone());
            env.spawn_detached(Lane::Protocol, loops.track_future(contest));
        }
        let following = follow_regime(&self.table, env, self.intervals.lease(), &self.regime);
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
        let Some(keeper) = &self.keeper else { return };
        let has_idle_lease = || self.tenures().iter().any(|it| it.held_lease().is_none());
        let is_wanted = || self.mode() == Mode::Taker || has_idle_lease();
        self.env.sleep(self.intervals.lease()).await;
        let pass = || keeper.sync(&self.table, Some(&self.name));
        shards::repeat(pass, is_wanted, &self.env, self.intervals).await;
    }

    fn mode(&self) -> Mode {
        self.regime.borrow().mode()
    }

    fn tenures(&self) -> Vec<Arc<Tenure>> {
        lock(&self.tenures).values().filter(|tenure| tenure.is_alive()).cloned().collect()
    }

    fn tenure(&self, key: &str) -> Option<Arc<Tenure>> {
        lock(&self.tenures).get(key).filter(|tenure| tenure.is_alive()).cloned()
    }

    fn declines(&self, key: &Key) -> bool {
        lock(&self.tenures).contains_key(key)
            || lock(&self.declined_until).get(key).is_some_and(|&until| self.env.now() < until)
    }

    /// Declines the key for long enough that every other taker has a pass.
    fn give_up(&self, tenure: &Tenure) {
        let (now, mut declined) = (self.env.now(), lock(&self.declined_until));
        declined.retain(|_, until| now < *until);
        declined.insert(tenure.key.clone(), now + self.intervals.take);
        tenure.leaving.cancel();
    }
}
