//! A worker's settings, and its start.

use std::fmt;
use std::sync::{Arc, Mutex};

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::acquirer::Acquirer;
use super::take_rules::TakeRules;
use super::{Coordinator, Gauge, KclWorker};
use crate::coordinator::{Surroundings, given_or_real};
use crate::kcl::leader::{ElectionMode, LockCandidate};
use crate::kcl::loops::LoopMonitor;
use crate::kcl::metadata_store::MetadataStore;
use crate::kcl::rows::{ClientVersion, MigrationState, RESERVED_KEYS};
use crate::kcl::shards;
use crate::kcl::timers::Intervals;
use crate::kcl::watcher::{WatcherRole, open_admin};
use crate::kcl::{LeaseTable, Mode, Timers};
use crate::kinesis::Streams;
use crate::lease::{Handler, boxed};
use crate::member::default_name;
use crate::names::WorkerName;
use crate::runtime::{Env, Executor, ProtocolMonitor};
use crate::{Error, HandlerResult, Lease, Result, Store};

/// The settings of a KCL [`Coordinator`]. They are checked by [`start`](Self::start).
#[must_use]
pub struct Builder {
    table: LeaseTable,
    name: Option<String>,
    timers: Timers,
    rules: TakeRules,
    parallel_renewals: usize,
    initial_mode: Mode,
    may_lead: bool,
    store: Option<Store>,
    gauge: Option<Gauge>,
    streams: Option<Streams>,
    pub(crate) surroundings: Option<Surroundings>,
}

impl Builder {
    pub(super) fn new(table: LeaseTable) -> Self {
        Self {
            table,
            name: None,
            timers: Timers::default(),
            rules: TakeRules { cap: usize::MAX, steals_a_pass: 1, prefer_very_old: true },
            parallel_renewals: 20,
            initial_mode: Mode::Taker,
            may_lead: true,
            store: None,
            gauge: None,
            streams: None,
            surroundings: None,
        }
    }

    /// This worker's id, which no other running worker may have. It adopts the leases that already
    /// bear it, and runs them a lease duration later. By default, the host's name and the process id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The fleet's lease duration, epsilon and other timers.
    pub fn timers(self, timers: Timers) -> Self {
        Self { timers, ..self }
    }

    /// The most leases that it takes, and, while it leads, gives to any one worker.
    /// No limit by default.
    pub fn max_leases(mut self, cap: u32) -> Self {
        self.rules.cap = cap as usize;
        self
    }

    /// The most leases that it takes from a live worker in one pass. 1 by default.
    pub fn max_steals(mut self, leases: u32) -> Self {
        self.rules.steals_a_pass = leases as usize;
        self
    }

    /// Whether it goes beyond its share for leases that are new, or have stood still for three
    /// lease durations. This is KCL's `enablePriorityLeaseAssignment`, and is on by default.
    pub fn priority(mut self, priority: bool) -> Self {
        self.rules.prefer_very_old = priority;
        self
    }

    /// How many renewals it has in flight at once. 20 by default.
    pub fn parallel_renewals(self, renewals: u32) -> Self {
        Self { parallel_renewals: renewals as usize, ..self }
    }

    /// The mode of a fleet that has no migration row. [`Mode::Taker`], the default, writes nothing.
    /// [`Mode::Leader`] creates the row and the side tables, so never give it to a KCL 2 fleet.
    pub fn initial_mode(self, initial_mode: Mode) -> Self {
        Self { initial_mode, ..self }
    }

    /// Whether it takes the leader's lock when that is free. It does by default.
    pub fn may_lead(self, may_lead: bool) -> Self {
        Self { may_lead, ..self }
    }

    /// Where policies, pins, drains and history live. Without one, it leads by a stock policy.
    pub fn store(self, store: Store) -> Self {
        Self { store: Some(store), ..self }
    }

    /// What it reports to a leader as its CPU percentage. A gauge that always gives `None` leaves
    /// the leader to judge by throughput, as it does for Java workers outside EC2, ECS and EKS.
    pub fn cpu_gauge(self, gauge: impl Fn() -> Option<f64> + Send + Sync + 'static) -> Self {
        Self { gauge: Some(Box::new(gauge)), ..self }
    }

    /// Makes this worker do for these streams what a Java worker does: the first shard sync, the
    /// children's leases when a lease is finished, the clean-up, and the audit while it leads.
    pub fn streams(self, streams: &Streams) -> Self {
        Self { streams: Some(streams.clone()), ..self }
    }

    /// Joins the fleet, and calls `handler` on the current tokio runtime for each shard.
    ///
    /// A handler should work until [`Lease::stop_requested`] and then return. If it returns before
    /// that, fails or panics, it is called again after a backoff, under a new token.
    pub async fn start<H, F>(self, handler: H) -> Result<Coordinator>
    where
        H: Fn(Lease) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        self.start_boxed(boxed(handler)).await
    }

    async fn start_boxed(self, handler: Handler) -> Result<Coordinator> {
        let (name, intervals) = self.check()?;
        let (env, sandbox) = given_or_real(self.surroundings.clone())?;
        self.table.check_safe_to_write().await?;
        let migration = self.find_migration(&name, &env).await?;
        if let Some(streams) = &self.streams {
            shards::sync(streams, &self.table, Some(&name)).await?;
        }
        let leases = self.table.leases().await?;
        log_joining(&name, migration.mode(), intervals);

        let Self { table, rules, parallel_renewals, gauge, store, streams, .. } = self;
        let cap = u32::try_from(rules.cap).unwrap_or(u32::MAX);
        let metadata = MetadataStore::open(store, &env, sandbox, intervals).await?;
        let candidate = if self.may_lead {
            let mode = ElectionMode::Wait;
            Some(LockCandidate::new(&table, &metadata, &name, mode, cap, streams.clone()).await?)
        } else {
            None
        };
        let worker = Arc::new(KclWorker {
            streams,
            name,
            intervals,
            rules,
            parallel_renewals,
            gauge,
            handler,
            env: env.clone(),
            protocol: ProtocolMonitor::new(&env, intervals.lease()),
            table: table.reconnect(intervals.timing.call_timeout()),
            renewer_table: table.reconnect(intervals.timing.call_timeout()),
            migration: watch::Sender::new(migration),
            acquirer: Acquirer::new(&env, env.now() + intervals.lease()).into(),
            renewals: LoopMonitor::of("renew", &env).into(),
            owned_leases: Mutex::default(),
            declined_until: Mutex::default(),
            holdings: TaskTracker::new(),
            closed: CancellationToken::new(),
            stopping: CancellationToken::new(),
            leaving: CancellationToken::new(),
        });
        let left = CancellationToken::new();
        let (running, guard) =
            (Arc::clone(&worker).run(leases, candidate), left.clone().drop_guard());
        env.spawn_detached(Executor::Protocol, async move {
            let _left = guard;
            running.await;
        });
        Ok(Coordinator {
            worker,
            admin: open_admin(table.clone(), metadata, WatcherRole::Watching),
            table,
            left,
        })
    }

    fn check(&self) -> Result<(WorkerName, Intervals)> {
        let name = WorkerName::new(self.name.clone().unwrap_or_else(default_name))?;
        let fault = if self.rules.cap == 0 {
            "a cap of 0 leases would keep this worker idle; give at least 1, or no cap"
        } else if self.rules.steals_a_pass == 0 {
            "a worker that may steal no lease would never get its share; allow at least 1"
        } else if self.parallel_renewals == 0 {
            "with 0 parallel renewals every lease would lapse; allow at least 1"
        } else if RESERVED_KEYS.contains(&name.as_str()) {
            "KCL keeps a row of its own under this worker's name; choose another"
        } else {
            return Ok((name, self.timers.check()?));
        };
        Err(Error::Invalid(fault.into()))
    }

    async fn find_migration(&self, name: &WorkerName, env: &Env) -> Result<MigrationState> {
        let migration = self.table.migration().await?;
        if migration.client_version != ClientVersion::NotBegun || self.initial_mode == Mode::Taker {
            return Ok(migration);
        }
        self.table.start_leader_mode(name, env.wall_ms()).await?;
        self.table.migration().await
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("kcl::Builder").field("name", &self.name).finish_non_exhaustive()
    }
}

fn log_joining(name: &WorkerName, mode: Mode, intervals: Intervals) {
    let Intervals { renew, take, discover, report, timing, .. } = intervals;
    let lease = timing.lease;
    tracing::info!(%name, %mode, ?lease, ?renew, ?take, ?discover, ?report, "joining a KCL fleet");
}
