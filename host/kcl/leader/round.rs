//! One term as leader: a round each scan interval, which reads the fleet and moves leases.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::LockCandidate;
use super::plan::{PlannedWrite, steps};
use crate::Result;
use crate::history::{Event, EventItem, EventKind, HistoryWriter};
use crate::kcl::Written;
use crate::kcl::loops::LoopMonitor;
use crate::kcl::metadata_store::LeaderStatus;
use crate::kcl::rows::MigrationState;
use crate::kcl::view::KclView;
use crate::leader::{PolicyLoader, PolicyRunner};
use crate::member::Deadline;
use crate::names::WorkerName;
use crate::runtime::Instant;
use crate::store::FAN_OUT;

/// As in KCL.
const STALE_WORKER: Duration = Duration::from_secs(24 * 3600);
/// Stale rows are looked for once in this many lease durations.
const SWEEP: u32 = 30;

pub(super) struct Rounds<'a> {
    candidate: &'a LockCandidate,
    migration: MigrationState,
    view: KclView,
    policies: PolicyLoader,
    policy_runner: PolicyRunner,
    history: HistoryWriter,
    metadata_syncs: LoopMonitor,
    next_sweep: Instant,
    /// Each worker of the last round, with whether it had lapsed. `None` before the first.
    known_workers: Option<BTreeSet<(WorkerName, bool)>>,
}

impl<'a> Rounds<'a> {
    /// Fails if it could not lead, so that the lock stays with one who can.
    pub async fn prepare(candidate: &'a LockCandidate, migration: MigrationState) -> Result<Self> {
        let LockCandidate { env, intervals, metadata, table, .. } = candidate;
        let mut view = KclView::new(*intervals, env.now());
        metadata.choose_first_policy().await?;
        metadata.read(&mut view.operator).await?;
        view.absorb(table.scan_with_workers(migration).await?, env.now(), env.wall_ms());
        let mut policies =
            PolicyLoader::new(metadata.client.clone(), metadata.sandbox.clone(), intervals.timing);
        policies.follow(&view.operator.settings);
        Ok(Self {
            candidate,
            migration,
            view,
            policies,
            policy_runner: PolicyRunner::new(env.clone(), intervals.timing),
            history: HistoryWriter::new(metadata.client.clone(), intervals.lease()),
            metadata_syncs: LoopMonitor::of("bookkeeping", env),
            next_sweep: env.now(),
            known_workers: None,
        })
    }

    /// Reads and decides. If our own store does not answer in time, the operators' last settings apply.
    pub async fn plan(&mut self, waiting: bool) -> Result<Vec<PlannedWrite>> {
        let LockCandidate { env, table, intervals, cap, .. } = self.candidate;
        env.within(intervals.timing.call_timeout(), self.sync_metadata(waiting)).await;
        self.view.absorb(table.scan_with_workers(self.migration).await?, env.now(), env.wall_ms());
        self.policies.follow(&self.view.operator.settings);
        if waiting {
            return Ok(Vec::new());
        }
        let mut placement = self.view.placement(*cap, |observation| !observation.renewed);
        self.policy_runner.place(&mut placement, &mut self.policies).await;
        let balance = placement.resulting_balance();
        let ratio = balance.load_ratio.or(balance.count_ratio);
        if let Some(ratio) = ratio {
            self.history.sample_balance(ratio);
        }
        Ok(steps(&self.view, &placement))
    }

    async fn sync_metadata(&mut self, waiting: bool) {
        let LockCandidate { metadata, holder, streams, .. } = self.candidate;
        let (policy, warnings) =
            (self.policy_runner.health(), crate::kcl::shards::warnings(streams.as_ref()));
        let leader_status = LeaderStatus { holder: holder.clone(), waiting, policy, warnings };
        let (spent, operator) = (self.view.spent_requests(), &mut self.view.operator);
        let pass = async {
            for (key, row) in operator.leases.iter_mut().filter(|(key, _)| spent.contains(key)) {
                metadata.clear_move_request(key, row).await?;
            }
            metadata.read(operator).await?;
            if operator.leader_status.as_ref() != Some(&leader_status) {
                metadata.post(&leader_status).await?;
            }
            Ok(())
        };
        // A failure has been recorded, and the next round tries again.
        let _ = self.metadata_syncs.run(pass).await;
    }

    /// Sends nothing once the lock has lapsed. It fails if there were writes and none was answered.
    pub async fn act(&mut self, steps: Vec<PlannedWrite>, lock: &Deadline) -> Result<()> {
        let LockCandidate { env, table, .. } = self.candidate;
        let writes = steps.into_iter().map(|step| async move {
            let written = if lock.is_in_future() {
                table.write(&step.key, step.write.clone()).await?
            } else {
                Written::Refused(None)
            };
            Ok((step, written))
        });
        let writes: Vec<_> = writes.collect();
        let outcomes: Vec<Result<_>> =
            stream::iter(writes).buffer_unordered(FAN_OUT).collect().await;
        if let (Some(Err(error)), true) = (outcomes.first(), outcomes.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        let mut moves = Vec::new();
        for (step, written) in outcomes.into_iter().flatten() {
            if let Written::Applied(row) = written {
                if step.is_immediate {
                    self.view.observations.restart(&row, env.now());
                }
                moves.push((step.reason, step.item));
            }
        }
        let mut events = self.membership_events();
        events.extend(self.history.moves(moves.into_iter()));
        self.history.record(events);
        self.delete_stale_workers(lock).await
    }

    fn membership_events(&mut self) -> Vec<Event> {
        let event =
            |kind, name: &str| Event::new(self.view.now_ms, kind, vec![EventItem::of(name)]);
        let workers = self.view.workers.iter();
        let present: BTreeSet<_> =
            workers.map(|(name, it)| (name.clone(), it.has_lapsed())).collect();
        let events = match &self.known_workers {
            None => vec![event(EventKind::Elected, &self.candidate.holder)],
            Some(known_workers) => (present.difference(known_workers))
                .map(|(name, lapsed)| {
                    event(if *lapsed { EventKind::Died } else { EventKind::Joined }, name)
                })
                .collect(),
        };
        self.known_workers = Some(present);
        events
    }

    async fn delete_stale_workers(&mut self, lock: &Deadline) -> Result<()> {
        let KclView { scan, now, now_ms, intervals, .. } = &self.view;
        if *now < self.next_sweep {
            return Ok(());
        }
        let stale = scan.workers.values().filter(|row| row.age(*now_ms) > STALE_WORKER);
        let stale: Vec<_> = stale.take(FAN_OUT + 1).collect();
        // A few a round, so that a great many hold up no failover.
        if stale.len() <= FAN_OUT {
            self.next_sweep = *now + intervals.lease() * SWEEP;
        }
        for row in stale {
            if lock.is_in_future() {
                let table = &self.candidate.table;
                table.delete_worker(self.migration.layout(), &row.name, row.is_unchanged()).await?;
            }
        }
        Ok(())
    }
}
