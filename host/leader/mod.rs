//! Leading: a round each beat, which reads the fleet and writes assignments.

mod election;
mod event_detector;
mod garbage_collector;
mod key_source;
mod policy_loader;
mod policy_runner;
mod shadow;

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::sync::watch;

use self::election::Candidate;
pub(crate) use self::election::Elector;
use self::event_detector::EventDetector;
use self::garbage_collector::GarbageCollector;
use self::key_source::KeySync;
pub(crate) use self::key_source::{KeySource, LeaseStage, SourceKey, SourceLeases};
pub(crate) use self::policy_loader::PolicyLoader;
pub(crate) use self::policy_runner::PolicyRunner;
use crate::fleet::rows::{Assignment, PolicyHealth};
use crate::fleet::view::{Reflector, WorkerView};
use crate::member::MemberRow;
use crate::metrics::{self, Outcome};
use crate::names::MemberId;
use crate::placement::{Ages, PlacementState, PlacementTimers, WorkerStatus};
use crate::runtime::lock;
use crate::store::{Change, Client, Kind, StoreResult, WIDE_FAN_OUT, Written};

const STANDBYS: usize = 2;

struct Leader<'a> {
    candidate: &'a Candidate<'a>,
    reflector: &'a mut Reflector,
    policies: &'a mut PolicyLoader,
    timers: PlacementTimers,
    policy_runner: PolicyRunner,
    collector: GarbageCollector,
    events: EventDetector,
    key_sync: Option<KeySync>,
    /// What the last round saw, if it found nothing to do.
    at_rest: Option<(u64, Vec<WorkerStatus>)>,
}

impl<'a> Leader<'a> {
    fn new(
        candidate: &'a Candidate<'a>,
        reflector: &'a mut Reflector,
        policies: &'a mut PolicyLoader,
    ) -> Self {
        let (timing, env) = (candidate.member.timing, &candidate.client.env);
        Self {
            candidate,
            reflector,
            policies,
            timers: PlacementTimers::new(timing.lease, candidate.elector.restart_grace),
            policy_runner: PolicyRunner::new(env.clone(), timing),
            collector: GarbageCollector::new(candidate.client.clone(), timing),
            events: EventDetector::new(candidate),
            key_sync: KeySync::of(candidate),
            at_rest: None,
        }
    }

    /// Signals each round that completes. Returns when the store shows another leader.
    async fn run(&mut self, rounds: watch::Sender<()>) {
        let (env, timing) = (&self.candidate.client.env, self.candidate.member.timing);
        let mut failing = false;
        loop {
            let started = env.now();
            let mut next_round = started + timing.beat();
            let round = self.round().await;
            metrics::operation("round", Outcome::of(&round), env.now().since(started));
            match round {
                Ok(false) => return tracing::info!("another worker has become the leader"),
                Ok(true) => {
                    rounds.send_replace(());
                    self.candidate.member.announce_round(env.wall_ms());
                    failing = false;
                    let next_ending = self.reflector.view.members.next_due();
                    next_round = next_ending.map_or(next_round, |due| due.min(next_round));
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "a round failed");
                    }
                    next_round = env.now() + env.jitter(timing.beat() / 2);
                }
            }
            env.sleep_until(next_round).await;
        }
    }

    /// Returns whether this member still leads.
    async fn round(&mut self) -> StoreResult<bool> {
        election::watch_fleet(self.candidate, self.reflector, self.policies).await?;
        if self.reflector.view.leadership.holder() != Some(self.candidate.member.id) {
            return Ok(false);
        }
        if self.reflector.view.leases.is_loaded() {
            self.place().await?;
            self.record_set_aside().await;
            self.collector.tick(&self.reflector.view);
            if let Some(key_sync) = &mut self.key_sync {
                key_sync.tick(&self.reflector.view);
            }
            self.events.end_round(&self.reflector.view);
        }
        self.appoint_standbys().await;
        Ok(true)
    }

    async fn place(&mut self) -> StoreResult<()> {
        let (view, now) = (&self.reflector.view, self.candidate.client.env.now());
        let statuses =
            view.workers().iter().map(|(&id, worker)| WorkerStatus::of(view, id, worker));
        let seen = Some((view.revision(), statuses.collect()));
        if self.at_rest == seen && !self.policy_runner.has_work(self.policies) {
            return Ok(());
        }
        self.at_rest = None;

        self.timers.advance(view, now);
        let mut placement = PlacementState::new(view, &self.timers, now, Ages::Observed);
        self.timers.failures.reassign(&mut placement, now);
        self.policy_runner.place(&mut placement, self.policies).await;
        let health = self.policy_runner.health();
        self.events.note_plan(&placement, &health);
        *lock(&self.candidate.elector.policy_health) = health;

        let changes = placement.new_assignments(|id| stored_length(&view.workers()[&id]));
        if changes.is_empty() {
            self.at_rest = seen.filter(|_| !self.timers.is_ticking());
            return Ok(());
        }
        self.publish(&placement, changes).await
    }

    /// If only some land, keys are assigned twice or never, and the next round corrects that.
    async fn publish(
        &mut self,
        placement: &PlacementState,
        changes: Vec<(MemberId, Assignment)>,
    ) -> StoreResult<()> {
        let (client, view) = (&self.candidate.client, &mut self.reflector.view);
        let swaps: Vec<_> = (changes.into_iter())
            .map(|(id, keys)| assign(client, id, view.workers()[&id].row.assignment_version, keys))
            .collect();
        let swaps: Vec<_> = stream::iter(swaps).buffer_unordered(WIDE_FAN_OUT).collect().await;
        self.candidate.expect_assignment.notify_one();
        let (mut outcome, mut written) = (Ok(()), BTreeSet::new());
        for swap in swaps {
            match swap {
                Ok(Some((id, row, keys))) => {
                    view.adopt(id, row, Arc::new(keys));
                    written.insert(id);
                }
                Ok(None) => tracing::debug!("an assignment was refused"),
                Err(error) => outcome = Err(error),
            }
        }
        self.events.note_moves(placement, view, &written);
        outcome
    }

    /// For consoles, for the workers themselves, and for the next leader.
    async fn record_set_aside(&self) {
        for (id, set_aside) in self.timers.failures.set_aside() {
            if self
                .reflector
                .view
                .workers()
                .get(&id)
                .is_some_and(|it| it.row.set_aside != set_aside)
            {
                self.mark(id, Change::default().set("set_aside", set_aside)).await;
            }
        }
    }

    /// The next round finds out if this failed.
    async fn mark(&self, id: MemberId, change: Change) {
        let (key, live) = (id.to_string(), MemberRow::if_not_ended());
        if let Err(error) = self.candidate.client.write(Kind::Members, &key, &live, &change).await {
            tracing::debug!(%error, "could not change a worker's row");
        }
    }

    /// One that was replaced while it was silent may return, so there can be too many as well.
    async fn appoint_standbys(&self) {
        let view = &self.reflector.view;
        let others = view.workers().iter().filter(|&(&id, worker)| {
            let status = WorkerStatus::of(view, id, worker);
            id != self.candidate.member.id
                && !matches!(status, WorkerStatus::Leaving | WorkerStatus::Silent)
        });
        let (standbys, candidates): (Vec<_>, Vec<_>) = others.partition(|(_, it)| it.row.standby);
        let appointed = candidates.iter().take(STANDBYS.saturating_sub(standbys.len()));
        for (id, worker) in appointed.chain(standbys.iter().skip(STANDBYS)) {
            self.mark(**id, Change::default().set("standby", !worker.row.standby)).await;
        }
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        *lock(&self.candidate.elector.policy_health) = PolicyHealth::default();
    }
}

/// `None` if the assignment has gone missing.
fn stored_length(worker: &WorkerView) -> Option<usize> {
    let missing = worker.report.as_ref().and_then(|report| report.missing_assignment);
    let lost =
        worker.assignment.is_none() || (missing.is_some() && missing == worker.row.assignment);
    if lost {
        tracing::warn!(worker = %worker.row.name, "an assignment is missing, and is written again");
    }
    worker.assignment.as_ref().filter(|_| !lost).map(|keys| keys.len())
}

/// Swaps a member's assignment, unless another leader has done so since `version` was read.
async fn assign(
    client: &Client,
    id: MemberId,
    version: u64,
    keys: Assignment,
) -> StoreResult<Option<(MemberId, MemberRow, Assignment)>> {
    let digest = client.put_document(&keys).await?;
    let unchanged = MemberRow::if_not_ended().equals("assignment_version", version);
    let change = Change::default().set("assignment", digest).increment("assignment_version");
    Ok(match client.write_idempotent(Kind::Members, &id.to_string(), &unchanged, &change).await? {
        Written::Applied(row) => row.decode().ok().map(|row| (id, row, keys)),
        Written::Refused(_) => None,
    })
}
