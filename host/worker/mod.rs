//! A worker: it joins the fleet, runs its loops as that member, and joins again after a lapse.
//!
//! With the lease duration D, a worker that leaves waits up to 0.3 D for the leader to name
//! receivers, and gives them 0.15 D of notice. Its handlers then have the handoff timeout and the
//! stopping margin. With an address it stays for 0.3 D more. The documented grace period, the
//! handoff timeout plus 1.5 D, leaves the rest for its last writes.

mod assignment_watcher;
mod edit_watcher;
mod file_budget;
mod handoff;
mod health;
mod hint_listener;
mod holding;
mod reconciler;
mod reporter;
mod requirement_check;
mod state;
mod warm_ups;

use std::collections::VecDeque;
use std::mem::replace;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::{Notify, Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;

pub(crate) use self::file_budget::FileGauge;
pub use self::health::WorkerHealth;
pub(crate) use self::state::LocalState;
pub(crate) use self::warm_ups::WarmUpConfig;
use crate::fleet::rows::{EditedLeases, Report};
use crate::lease::{Address, Handler};
use crate::member::{
    Member, MemberRole, MemberRow, PendingMember, Timing, await_safe_epoch, end_own_member,
};
use crate::names::{Labels, MemberId, WorkerName};
use crate::runtime::{Executor, lock, millis};
use crate::store::{Client, StoreError, StoreResult};

/// For how many beats a worker with an address stays after its last handoff. Until directories have
/// caught up its server must answer 421: a request that meets a closing connection cannot be repeated.
const LINGER: u32 = 3;

pub(crate) struct WorkerConfig {
    pub name: WorkerName,
    pub labels: Labels,
    pub capacity: f64,
    pub max_leases: Option<u32>,
    pub timing: Timing,
    pub handoff_timeout: Duration,
    pub address: Option<Address>,
    /// For a lease that was not warmed up for.
    pub handler: Handler,
    pub warm_ups: Option<WarmUpConfig>,
    pub election: Box<dyn Election>,
    /// For another process that keeps files open for each lease.
    pub file_gauge: Option<FileGauge>,
}

/// A worker's part in leading the fleet.
pub(crate) trait Election: Send + Sync {
    /// Runs until it is dropped. It notifies `expect_assignment` when an assignment may change.
    fn run<'a>(
        &'a self,
        member: &'a Arc<Member>,
        expect_assignment: &'a Notify,
    ) -> BoxFuture<'a, ()>;

    fn add_to(&self, report: &mut Report);
}

/// What outlasts a lapse.
#[derive(Clone)]
pub(crate) struct Worker {
    pub config: Arc<WorkerConfig>,
    /// For the protocol's executor.
    pub client: Client,
    pub heartbeat_client: Client,
    pub state: Arc<Mutex<LocalState>>,
    pub leaving: CancellationToken,
}

/// One membership of a worker, from joining to its lapse or its leaving.
struct Membership {
    worker: Worker,
    pub member: Arc<Member>,
    /// Makes the assignment watcher look for a new assignment without waiting for a beat.
    pub expect_assignment: Notify,
    /// Has the next report written and brought to the leader at once.
    pub report_now: Notify,
    /// Takes wait here, where they can still be called off, and not among the member's writes.
    pub take_slots: Semaphore,
    pub edited: watch::Sender<Arc<EditedLeases>>,
}

impl std::ops::Deref for Membership {
    type Target = Worker;
    fn deref(&self) -> &Worker {
        &self.worker
    }
}

/// Members of this process whose rows may not be marked as ended yet, each with its successor.
type EarlierMembers = VecDeque<(MemberId, Option<MemberId>)>;

impl Worker {
    pub fn state(&self) -> MutexGuard<'_, LocalState> {
        lock(&self.state)
    }

    /// The first joining gives up after one lease duration, so that the caller hears of it.
    pub async fn join(&self) -> StoreResult<Arc<Member>> {
        let (env, timing) = (&self.client.env, self.config.timing);
        let give_up = env.now() + timing.lease;
        let mut pending = None;
        loop {
            match self.try_to_join(&mut pending, None).await {
                Err(StoreError::Unavailable(_)) if env.now() < give_up => {
                    env.sleep(env.jitter(timing.retry())).await;
                }
                outcome => return outcome,
            }
        }
    }

    /// Returns when the worker has left.
    pub async fn run(self, mut member: Arc<Member>) {
        let mut earlier_members = EarlierMembers::new();
        loop {
            let membership = Arc::new(Membership {
                worker: self.clone(),
                member,
                expect_assignment: Notify::new(),
                report_now: Notify::new(),
                take_slots: Semaphore::new(self.client.limits().concurrent_writes),
                edited: watch::Sender::default(),
            });
            membership.run(&mut earlier_members).await;
            let last = &membership.member;
            let next = self.leaving.run_until_cancelled(self.rejoin(last)).await;
            earlier_members.push_back((last.id, next.as_ref().map(|next| next.id)));
            let Some(next) = next else { break };
            member = next;
        }
        self.state().member = None;
        for (id, successor) in earlier_members {
            if let Err(error) = end_own_member(&self.client, id, successor).await {
                return tracing::warn!(%error, "could not record that this worker has left; others must wait for the lapse");
            }
        }
        tracing::info!("left the fleet");
    }

    /// The new member inherits the old one's assignment, so an outage does not reshuffle the fleet.
    async fn rejoin(&self, last: &Member) -> Arc<Member> {
        tracing::warn!("this worker's leases have lapsed; it will rejoin");
        last.await_safe_rejoin(&self.client).await;
        let inherited = last.own_row().borrow().row.clone();
        let (env, mut pending) = (&self.client.env, None);
        loop {
            let joined = self.try_to_join(&mut pending, Some((last.id, &inherited))).await;
            let earlier = replace(&mut self.state().join_error, joined.as_ref().err().cloned());
            match joined {
                Ok(member) => return member,
                Err(error) if earlier.is_none() => tracing::warn!(%error, "cannot rejoin yet"),
                Err(error) => tracing::debug!(%error, "cannot rejoin yet"),
            }
            env.sleep(env.jitter(self.config.timing.beat() / 2)).await;
        }
    }

    async fn try_to_join(
        &self,
        pending: &mut Option<PendingMember>,
        last: Option<(MemberId, &MemberRow)>,
    ) -> StoreResult<Arc<Member>> {
        let pending = match pending {
            Some(pending) => pending,
            None => pending.insert(self.new_member(last).await?),
        };
        let member = Arc::new(pending.join(&self.client).await?);
        self.state().member = Some(Arc::clone(&member));
        tracing::info!(worker = %self.config.name, member = %member.id, "joined the fleet");
        Ok(member)
    }

    /// The report goes first, so that the leader never sees this worker without its labels.
    async fn new_member(&self, last: Option<(MemberId, &MemberRow)>) -> StoreResult<PendingMember> {
        let epoch = await_safe_epoch(&self.client, MemberRole::Worker, self.config.timing).await?;
        let (config, now_ms) = (&self.config, self.client.env.wall_ms());
        let row = MemberRow {
            name: config.name.clone(),
            role: MemberRole::Worker,
            release: Some(MemberRow::RELEASE.into()),
            duration_ms: millis(config.timing.lease),
            capacity: config.capacity,
            max_leases: config.max_leases,
            prepare_timeout_ms: config.warm_ups.as_ref().map(|it| millis(it.timeout)),
            predecessor: last.map(|(id, _)| id),
            joined_at_ms: now_ms,
            epoch,
            beats: 0,
            beat_at_ms: now_ms,
            leaving: false,
            report: Some(self.client.put_document(&self.report()).await?),
            round_at_ms: None,
            fleet_revision: None,
            assignment: last.and_then(|(_, row)| row.assignment),
            assignment_version: 0,
            edited_leases: None,
            standby: last.is_some_and(|(_, row)| row.standby),
            set_aside: last.and_then(|(_, row)| row.set_aside),
            ended: false,
            successor: None,
        };
        Ok(PendingMember::new(&self.client, row, config.timing))
    }

    fn report(&self) -> Report {
        let env = &self.client.env;
        let mut report = self.state().report(env.now());
        self.config.election.add_to(&mut report);
        let name = &self.config.name;
        let shortage = self.state().file_shortage;
        report.warnings.extend(shortage.map(|files| file_budget::warning(name, files)));
        Report { at_ms: env.wall_ms(), labels: self.config.labels.clone(), ..report }
    }
}

impl Membership {
    /// Returns once every handler has stopped or has had its margin, and the member has lapsed.
    async fn run(self: &Arc<Self>, earlier_members: &mut EarlierMembers) {
        let (env, deadline) = (&self.client.env, &self.member.deadline);
        let (member, client) = (Arc::clone(&self.member), self.heartbeat_client.clone());
        let _heartbeat =
            env.spawn(Executor::Heartbeat, async move { member.run_heartbeat(&client).await });

        let (assignments, assignment) = watch::channel(Arc::default());
        let (news_sender, news) = mpsc::unbounded_channel();
        let background = async {
            let loops = async {
                tokio::join!(
                    biased;
                    self.end_earlier_members(earlier_members),
                    assignment_watcher::watch_assignment(self, assignments),
                    edit_watcher::watch_edits(self),
                    hint_listener::listen(self, news_sender),
                    hint_listener::announce_joining_and_leaving(self),
                    reporter::report(self),
                    self.config.election.run(&self.member, &self.expect_assignment),
                )
            };
            deadline.guard(loops).await;
            std::future::pending().await
        };
        let holding = async {
            reconciler::reconcile(self, assignment, news).await;
            if self.config.address.is_some() {
                deadline.guard(env.sleep(self.member.timing.beat() * LINGER)).await;
            }
        };
        tokio::select! {
            biased;
            () = background => {}
            () = holding => {}
        }
        deadline.end_now();
        self.state().end_membership();
    }

    fn predecessor(&self) -> Option<MemberId> {
        self.member.own_row().borrow().row.predecessor
    }

    async fn end_earlier_members(&self, earlier_members: &mut EarlierMembers) {
        while let Some(&(id, successor)) = earlier_members.front() {
            match end_own_member(&self.client, id, successor).await {
                Ok(()) => drop(earlier_members.pop_front()),
                Err(_) => self.client.env.sleep(self.member.timing.retry()).await,
            }
        }
    }
}
