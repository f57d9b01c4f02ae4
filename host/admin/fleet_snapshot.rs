//! A snapshot of a fleet under either protocol. Everything that people are shown comes from it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{
    Busiest, Drain, FleetBacklog, Health, LeaseInfo, ListedLease, PolicyStatus, Status, WorkerInfo,
    WorkerState, health,
};
use crate::Result;
use crate::history::EventKind;
use crate::names::{Key, WorkerName};
use crate::placement::PlacementState;

/// How [`Admin`](super::Admin) reads a fleet, under either protocol.
#[async_trait]
pub(crate) trait FleetSource: Send + Sync {
    /// How long a snapshot is cached.
    fn interval(&self) -> Duration;

    /// Reads the fleet. Calls never overlap, and come once an interval unless an operator acts.
    async fn read_snapshot(&self) -> Result<RawSnapshot>;

    /// Those of these leases that exist, in the same order, with their checkpoints.
    async fn read_leases(&self, keys: &[Key]) -> Result<Vec<LeaseInfo>>;

    /// The latest snapshot, as input for a policy.
    async fn placement(&self) -> Result<PlacementState>;

    /// Whether the store has the leases' own rows, from which a directory is read.
    fn has_directory(&self) -> bool {
        false
    }

    /// Refuses the kinds of change that the protocol lacks.
    fn allows(&self, _change: EventKind) -> Result<()> {
        Ok(())
    }

    /// Called before our rows for these leases are changed.
    async fn admit(&self, change: EventKind, _keys: &[Key]) -> Result<()> {
        self.allows(change)
    }
}

/// A fleet as it was read, before counts and health are derived.
pub(crate) struct RawSnapshot {
    pub read_at_ms: u64,
    pub leader: Option<WorkerName>,
    pub last_round_at_ms: Option<u64>,
    pub policy: PolicyStatus,
    pub frozen: bool,
    pub requirements: Vec<String>,
    /// With how many leases each name held when its drain began.
    pub drains: BTreeMap<WorkerName, usize>,
    pub workers: Vec<WorkerInfo>,
    /// In the order of their keys.
    pub leases: Arc<Vec<ListedLease>>,
    /// Trouble that the leases and workers do not show, each as a sentence without its full stop.
    pub warnings: Vec<String>,
    /// What holds the lock that blocks all writes to the store.
    pub write_blocker: Option<String>,
    /// The store is used for permits alone, which need no worker.
    pub has_only_pools: bool,
    pub details: BTreeMap<String, String>,
}

pub(crate) struct FleetSnapshot {
    pub status: Status,
    /// In the order of their names.
    pub workers: Vec<WorkerInfo>,
    /// In the order of their keys.
    pub leases: Arc<Vec<ListedLease>>,
}

impl FleetSnapshot {
    /// Derives each worker's totals, the counts and the health.
    pub fn new(app: &str, mut raw: RawSnapshot) -> Self {
        raw.workers.sort_by(|one, other| (&one.name, &one.id).cmp(&(&other.name, &other.id)));
        add_worker_totals(&raw.leases, &mut raw.workers);
        mark_duplicate_names(&mut raw.workers);
        let leases = raw.leases.iter().collect();
        let concerns = health::concerns(&raw, leases);
        let status = Status {
            app: app.to_owned(),
            health: Health::Good,
            verdict: String::new(),
            concerns,
            workers: raw.workers.iter().filter(|it| it.state != WorkerState::Dead).count(),
            leases,
            backlog: FleetBacklog::of(&raw.leases),
            busiest: busiest(&raw.workers),
            drains: drains(&raw),
            frozen: raw.frozen,
            requirements: raw.requirements,
            leader: raw.leader,
            last_round_at_ms: raw.last_round_at_ms,
            policy: raw.policy,
            details: raw.details,
            read_at_ms: raw.read_at_ms,
        };
        let mut fleet = Self { status, workers: raw.workers, leases: raw.leases };
        fleet.note_blocked_drains();
        (fleet.status.health, fleet.status.verdict) =
            health::verdict(&fleet.status.concerns, leases);
        fleet
    }

    pub fn lease(&self, key: &str) -> Option<&ListedLease> {
        let index = self.leases.binary_search_by(|lease| lease.key.as_str().cmp(key));
        index.ok().map(|index| &self.leases[index])
    }

    pub fn workers_named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a WorkerInfo> {
        self.workers.iter().filter(move |worker| *worker.name == *name)
    }

    pub fn drain_of(&self, worker: &str) -> Option<&Drain> {
        self.status.drains.iter().find(|drain| *drain.worker == *worker)
    }
}

fn add_worker_totals(leases: &[ListedLease], workers: &mut [WorkerInfo]) {
    let mut totals = HashMap::<&str, (usize, f64), foldhash::fast::FixedState>::default();
    for lease in leases {
        if let Some(owner) = lease.owner_id() {
            let (count, load) = totals.entry(owner).or_default();
            (*count, *load) = (*count + 1, (*load + lease.load.unwrap_or_default()).min(f64::MAX));
        }
    }
    for worker in workers {
        (worker.leases, worker.load) = totals.get(&*worker.id).copied().unwrap_or_default();
    }
}

/// A restarted worker overlaps with its silent predecessor, which does not count as a duplicate.
fn mark_duplicate_names(workers: &mut [WorkerInfo]) {
    use WorkerState::{Dead, Leaving, Silent};
    let beats = |worker: &WorkerInfo| !matches!(worker.state, Dead | Silent | Leaving);
    for same_name in workers.chunk_by_mut(|one, other| one.name == other.name) {
        let is_duplicate = same_name.iter().filter(|it| beats(it)).count() > 1;
        for worker in same_name {
            worker.shares_name = is_duplicate && beats(worker);
        }
    }
}

fn busiest(workers: &[WorkerInfo]) -> Option<Busiest> {
    use WorkerState::{Dead, Draining, Leaving};
    let serving = || workers.iter().filter(|it| !matches!(it.state, Dead | Draining | Leaving));
    let by_load = serving().any(|worker| worker.load > 0.0);
    let amount = |worker: &WorkerInfo| if by_load { worker.load } else { worker.leases as f64 };
    let utilization = |worker: &WorkerInfo| amount(worker) / worker.capacity;
    let mean = serving().map(amount).sum::<f64>() / serving().map(|it| it.capacity).sum::<f64>();
    let top =
        serving().rev().max_by(|one, other| utilization(one).total_cmp(&utilization(other)))?;
    let ratio = utilization(top) / mean;
    ratio.is_finite().then(|| Busiest { worker: top.name.clone(), ratio, by_load })
}

fn drains(raw: &RawSnapshot) -> Vec<Drain> {
    let drain = |(name, &leases_at_start): (&WorkerName, _)| {
        let named = || raw.workers.iter().filter(|it| it.name == *name);
        Drain {
            worker: name.clone(),
            running: named().any(|worker| worker.state != WorkerState::Dead),
            leases_at_start,
            leases_left: named().map(|worker| worker.leases).sum(),
            obstacle: None,
        }
    };
    raw.drains.iter().map(drain).collect()
}
