//! Leading: a round each beat and on each hint, which reads the fleet and writes assignments.

mod delayed_moves;
mod edit_publisher;
mod election;
mod event_detector;
mod garbage_collector;
#[cfg_attr(not(feature = "kinesis"), allow(dead_code))]
mod key_source;
mod pacer;
mod placing;
mod policy_loader;
mod policy_runner;
mod resting;
mod route_publisher;
mod shadow;

use tokio::sync::watch;

use self::edit_publisher::EditPublisher;
use self::election::Candidate;
pub(crate) use self::election::Elector;
use self::event_detector::EventDetector;
use self::garbage_collector::GarbageCollector;
pub(crate) use self::key_source::KeySource;
use self::key_source::KeySourceRunner;
#[cfg(feature = "kinesis")]
pub(crate) use self::key_source::{LeaseStage, SourceKey, SourceLeases};
use self::pacer::Pacer;
pub(crate) use self::policy_loader::PolicyLoader;
pub(crate) use self::policy_runner::PolicyRunner;
use self::route_publisher::RoutePublisher;
use crate::fleet::hints::WorkerHint;
use crate::fleet::rows::PolicyHealth;
use crate::fleet::view::Reflector;
use crate::member::MemberRow;
use crate::metrics::{self, Outcome};
use crate::names::MemberId;
use crate::placement::{PlacementTimers, WorkerStatus};
use crate::runtime::lock;
use crate::store::{Change, Kind, StoreResult};

const STANDBYS: usize = 2;

struct Leader<'a> {
    candidate: &'a Candidate<'a>,
    reflector: &'a mut Reflector,
    policies: &'a mut PolicyLoader,
    pacer: Pacer,
    timers: PlacementTimers,
    policy_runner: PolicyRunner,
    collector: GarbageCollector,
    events: EventDetector,
    routes: RoutePublisher,
    edits: EditPublisher,
    key_source: Option<KeySourceRunner>,
    /// What the last round saw, if it found nothing to do.
    last_idle_inputs: Option<(u64, Vec<WorkerStatus>)>,
}

impl<'a> Leader<'a> {
    fn new(
        candidate: &'a Candidate<'a>,
        reflector: &'a mut Reflector,
        policies: &'a mut PolicyLoader,
        pacer: Pacer,
    ) -> Self {
        let (timing, env) = (candidate.member.timing, &candidate.client.env);
        Self {
            candidate,
            reflector,
            policies,
            pacer,
            timers: PlacementTimers::new(timing.lease, candidate.elector.restart_grace),
            policy_runner: PolicyRunner::new(env.clone(), timing),
            collector: GarbageCollector::new(candidate.client.clone(), timing),
            events: EventDetector::new(candidate),
            routes: RoutePublisher::new(candidate.client.clone(), timing),
            edits: EditPublisher::default(),
            key_source: KeySourceRunner::of(candidate),
            last_idle_inputs: None,
        }
    }

    /// Signals each round that completes. Returns when the store shows another leader.
    async fn run(&mut self, rounds: watch::Sender<()>) {
        let (env, timing) = (&self.candidate.client.env, self.candidate.member.timing);
        let mut failing = false;
        loop {
            let started = env.now();
            let round = self.round().await;
            metrics::operation("round", Outcome::of(&round), env.now().since(started));
            match round {
                Ok(false) => return tracing::info!("another worker has become the leader"),
                Ok(true) => {
                    rounds.send_replace(());
                    self.candidate.member.announce_round(env.wall_ms());
                    failing = false;
                    if self.candidate.client.limits().bills_reads {
                        let revision = resting::revision_to_announce(&self.reflector.view);
                        self.candidate.member.announce_fleet_revision(revision);
                    }
                    self.pacer.wait(started, &self.reflector.view).await;
                }
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "a round failed");
                    }
                    self.candidate.member.announce_fleet_revision(None);
                    env.sleep(env.jitter(timing.beat() / 2)).await;
                }
            }
        }
    }

    /// Returns whether this member still leads.
    async fn round(&mut self) -> StoreResult<bool> {
        election::watch_fleet(self.candidate, self.reflector, self.policies, &self.pacer).await?;
        if self.reflector.view.leadership.holder() != Some(self.candidate.member.id) {
            return Ok(false);
        }
        if self.reflector.view.leases.is_loaded() {
            self.routes.tick(&mut self.reflector.view);
            self.place().await?;
            self.release_the_last_workers().await;
            self.record_set_aside().await;
            self.edits.tick(self.candidate.client, &self.reflector.view).await;
            self.collector.tick(&self.reflector.view);
            if let Some(key_source) = &mut self.key_source {
                key_source.tick(&self.reflector.view);
            }
            self.events.end_round(&self.reflector.view);
        }
        self.appoint_standbys().await;
        Ok(true)
    }

    /// When every worker is leaving, none has a receiver to wait for.
    async fn release_the_last_workers(&self) {
        let workers = self.reflector.view.workers();
        if workers.values().all(|worker| worker.row.leaving) {
            let all = workers.keys().copied().collect();
            WorkerHint::NoReceiver.send_to_all(self.candidate.client, all).await;
        }
    }

    /// Stores in each worker's row whether it is set aside, for it, consoles and the next leader.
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
        WorkerHint::RowChanged.send(self.candidate.client, id).await;
    }

    /// Keeps two standbys. A silent one that was replaced may return, so this also demotes extras.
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
        self.candidate.member.announce_fleet_revision(None);
    }
}
