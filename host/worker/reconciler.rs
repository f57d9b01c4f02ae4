//! Taking what is assigned and not held, and handing over what is held and not assigned.
//! It waits for a lease by reading it, never by writes that fail.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{mpsc, watch};

use super::Membership;
use super::file_budget::FileBudget;
use super::handoff::Handoff;
use super::hint_listener::HandoffNews;
use super::holding::{Vacancy, hold};
use super::requirement_check::RequirementCheck;
use super::warm_ups::{Preparation, WarmUpEvent, WarmUps};
use crate::fleet::hints::WorkerHint;
use crate::fleet::rows::{Assignment, read_floor};
use crate::lease::LeaseRow;
use crate::member::{FailureDetector, Observation, Timing};
use crate::names::{Key, MemberId};
use crate::runtime::{Executor, Instant};
use crate::store::{Client, Kind, StoreResult};

/// How many beats a leaving worker waits for the leader before it stops its handlers regardless.
const LEAVING_TIMEOUT: u32 = 3;

/// So that a store which cannot serve every read at once still lets some leases be taken.
const MAX_KEYS_PER_POLL: usize = 400;

/// Returns when no holding is left, after a lapse or because the worker is leaving.
pub(super) async fn reconcile(
    membership: &Arc<Membership>,
    mut assignments: watch::Receiver<Arc<Assignment>>,
    news: mpsc::UnboundedReceiver<HandoffNews>,
) {
    let mut reconciler = Reconciler {
        membership,
        news,
        assignment: Arc::default(),
        waiting: BTreeMap::new(),
        holdings: BTreeMap::new(),
        endings: FuturesUnordered::new(),
        holders: FailureDetector::default(),
        ended_by_hint: BTreeSet::new(),
        warm_ups: WarmUps::new(membership),
        files: FileBudget::default(),
        leave_by: None,
    };
    membership.member.deadline.guard(reconciler.run(&mut assignments)).await;
    drop(reconciler.warm_ups);
    while reconciler.endings.next().await.is_some() {}
}

struct Reconciler<'a> {
    membership: &'a Arc<Membership>,
    news: mpsc::UnboundedReceiver<HandoffNews>,
    assignment: Arc<Assignment>,
    waiting: BTreeMap<Key, Wait>,
    holdings: BTreeMap<Key, Handoff>,
    endings: FuturesUnordered<BoxFuture<'static, Key>>,
    /// The members that hold what this one waits for.
    holders: FailureDetector,
    /// Those of them that the next poll must read.
    ended_by_hint: BTreeSet<MemberId>,
    warm_ups: WarmUps<'a>,
    files: FileBudget,
    leave_by: Option<Instant>,
}

struct Wait {
    since: Instant,
    next_poll: Instant,
    holder: Option<MemberId>,
}

impl Reconciler<'_> {
    async fn run(&mut self, assignments: &mut watch::Receiver<Arc<Assignment>>) {
        let membership = self.membership;
        let env = &membership.client.env;
        while self.leave_by.is_none() || !self.holdings.is_empty() {
            let next_poll = self.waiting.values().map(|wait| wait.next_poll).min();
            tokio::select! {
                biased;
                () = membership.leaving.cancelled(), if self.leave_by.is_none() => self.begin_leaving(),
                Ok(()) = assignments.changed() => {
                    self.assignment = Arc::clone(&assignments.borrow_and_update());
                    self.follow_assignment();
                }
                Some(key) = self.endings.next() => self.holdings_ended(key).await,
                Some(news) = self.news.recv() => self.hear(news),
                event = self.warm_ups.next_event() => self.follow_warm_ups(event),
                () = env.sleep_until_some(next_poll) => {
                    // A poll that fails has already set the time of the next.
                    if let Err(error) = self.poll().await {
                        tracing::debug!(%error, "could not read the leases that are waited for");
                    }
                }
            }
        }
    }

    fn begin_leaving(&mut self) {
        let (membership, now) = (self.membership, self.membership.client.env.now());
        membership.member.announce_leaving();
        membership.expect_assignment.notify_one();
        let for_the_leader = membership.member.timing.beat() * LEAVING_TIMEOUT;
        let for_warm_ups = membership.config.warm_ups.as_ref().map(|it| it.timeout);
        self.leave_by = Some(now + for_the_leader + for_warm_ups.unwrap_or_default());
        self.follow_assignment();
    }

    fn follow_assignment(&mut self) {
        let now = self.membership.client.env.now();
        self.plan_handoffs(now);
        self.membership.state().forget_failures_outside(&self.assignment);
        self.waiting.retain(|key, _| self.leave_by.is_none() && self.assignment.contains(key));
        self.warm_ups.retain(|key| self.waiting.contains_key(key));
        self.poll_for_warm_ups(now);
        Arc::clone(&self.assignment).iter().for_each(|key| self.wait_for(key, now));
    }

    fn plan_handoffs(&self, now: Instant) {
        for (key, handoff) in &self.holdings {
            let is_assigned = self.assignment.contains(key);
            handoff.plan(is_assigned, self.leave_by, now, self.membership.member.timing);
        }
    }

    fn hear(&mut self, news: HandoffNews) {
        let now = self.membership.client.env.now();
        match news {
            HandoffNews::Ready(receiver, keys) => {
                for (_, handoff) in self.holdings.iter_mut().filter(|(key, _)| keys.contains(*key))
                {
                    (handoff.receiver, handoff.ready_at) = (Some(receiver), Some(now));
                }
                self.plan_handoffs(now);
            }
            HandoffNews::NoReceiver => {
                self.holdings.values_mut().for_each(|handoff| handoff.ready_at = Some(now));
                self.plan_handoffs(now);
            }
            HandoffNews::Released { by } => self.poll_leases_of(by, now),
        }
    }

    fn poll_leases_of(&mut self, holder: MemberId, now: Instant) {
        for wait in self.waiting.values_mut().filter(|wait| wait.holder == Some(holder)) {
            wait.next_poll = now;
        }
    }

    fn follow_warm_ups(&mut self, event: WarmUpEvent) {
        let now = self.membership.client.env.now();
        match event {
            // The handoff may follow soon, so the wait begins anew: quick polls, and a hint to the holder.
            WarmUpEvent::Ended(key) => {
                self.waiting.remove(&key);
                self.wait_for(&key, now);
                self.poll_for_warm_ups(now);
            }
            WarmUpEvent::GiverEnded(giver) => {
                self.ended_by_hint.insert(giver);
                self.poll_leases_of(giver, now);
            }
        }
    }

    /// A warm-up starts from a poll, so that it gets a recent checkpoint.
    fn poll_for_warm_ups(&mut self, now: Instant) {
        let queued = (self.waiting.iter_mut())
            .filter(|(key, wait)| wait.holder.is_some() && self.warm_ups.is_wanted(key));
        queued.take(self.warm_ups.free_slots()).for_each(|(_, wait)| wait.next_poll = now);
    }

    /// Deals with every holding that has ended by now, so that a receiver gets one hint for all.
    async fn holdings_ended(&mut self, first: Key) {
        let (mut receivers, mut next) = (BTreeSet::new(), Some(first));
        while let Some(key) = next {
            receivers.extend(self.holdings.get(&key).and_then(|handoff| handoff.receiver));
            self.holding_ended(key);
            next = self.endings.next().now_or_never().flatten();
        }
        let released = WorkerHint::Released { by: self.membership.member.id };
        released.send_to_all(&self.membership.client, receivers).await;
    }

    fn holding_ended(&mut self, key: Key) {
        self.holdings.remove(&key);
        if !self.assignment.contains(&key) {
            self.membership.state().forget_failure(&key);
        }
        // Not at once, or a row that refuses every take would be tried without pause.
        let retry_at = self.membership.client.env.now() + self.membership.member.timing.fast_poll();
        self.wait_for(&key, retry_at);
    }

    fn wait_for(&mut self, key: &Key, first_poll: Instant) {
        if self.leave_by.is_none()
            && self.assignment.contains(key)
            && !self.holdings.contains_key(key)
        {
            let wait = Wait { since: first_poll, next_poll: first_poll, holder: None };
            self.waiting.entry(key.clone()).or_insert(wait);
        }
    }

    fn has_room(&self) -> bool {
        self.membership.config.max_leases.is_none_or(|cap| self.holdings.len() < cap as usize)
    }

    /// Reads the leases that are due, and starts to take each that can be taken.
    async fn poll(&mut self) -> StoreResult<()> {
        let client = &self.membership.client;
        let rows = client.get_many(Kind::Leases, self.due_keys()).await?.into_iter();
        let open: BTreeMap<Key, LeaseRow> = rows
            .filter_map(|(key, row)| Some((Key::new(key).ok()?, row.decode().ok()?)))
            .filter(|(_, row): &(_, LeaseRow)| row.is_runnable())
            .collect();
        self.ask_for_handoffs(&open).await;
        self.watch_holders(&open).await?;
        let awaited_parents = unfinished_parents(client, &open).await?;

        let any_new = open.values().any(|row| row.token.is_none());
        let floor = if any_new { read_floor(client).await? } else { 0 };

        let (me, closed) = (self.membership.member.id, self.membership.state().is_closed());
        let mut requirements = RequirementCheck::new(self.membership);
        for (key, row) in open {
            let vacant = match row.holder {
                Some(holder) if holder == me => true,
                Some(holder) => !closed && self.holders.has_ended(holder, row.holder_duration()),
                None => !closed,
            };
            let blocked =
                row.parents.iter().any(|parent| awaited_parents.contains(parent.as_str()));
            if vacant && !blocked && self.has_room() {
                let may_run = requirements.allows(&row).await;
                // A row that names this member is taken in any case, since no one else can free it.
                if row.holder == Some(me)
                    || (may_run && self.files.admit_take(self.membership, self.holdings.len()))
                {
                    self.start_holding(key, Vacancy { row, floor, may_run });
                }
            } else if (!vacant && !closed && row.holder != self.membership.predecessor())
                && self.membership.config.warm_ups.is_some()
                && requirements.allows(&row).await
            {
                self.warm_ups.start_if_possible(&key, &row);
            }
        }
        Ok(())
    }

    fn due_keys(&mut self) -> Vec<Key> {
        let (now, timing) = (self.membership.client.env.now(), self.membership.member.timing);
        let (state, room) = (self.membership.state(), self.has_room() && !self.files.is_spent(now));
        // Keys that are nearly due join the batch, so that polls do not drift apart.
        let horizon = now + timing.fast_poll() / 2;
        let mut oldest_first: Vec<_> =
            self.waiting.iter_mut().filter(|(_, wait)| wait.next_poll <= horizon).collect();
        oldest_first.sort_by_key(|(_, wait)| wait.next_poll);
        let mut due = Vec::new();
        for (key, wait) in oldest_first.into_iter().take(MAX_KEYS_PER_POLL) {
            if room && state.may_take(key, now) {
                due.push(key.clone());
            } else {
                wait.since = now;
            }
            wait.next_poll = now + poll_interval(timing, now.since(wait.since));
        }
        due
    }

    /// Tells each holder that is newly waited for that this worker is ready.
    async fn ask_for_handoffs(&mut self, open: &BTreeMap<Key, LeaseRow>) {
        let member = &self.membership.member;
        let is_new = |key, holder| self.waiting.get(key).is_some_and(|it| it.holder != holder);
        let givers = (open.iter().filter(|(key, row)| is_new(*key, row.holder)))
            .filter_map(|(_, row)| row.holder.filter(|&holder| holder != member.id))
            .collect();
        let assignment = member.own_row().borrow().row.assignment;
        if let Some(assignment) = assignment.filter(|_| !self.membership.state().is_closed()) {
            let ready = WorkerHint::Ready { member: member.id, assignment };
            ready.send_to_all(&self.membership.client, givers).await;
        }
    }

    async fn watch_holders(&mut self, open: &BTreeMap<Key, LeaseRow>) -> StoreResult<()> {
        let (client, me) = (&self.membership.client, self.membership.member.id);
        for (key, row) in open {
            self.waiting.entry(key.clone()).and_modify(|wait| wait.holder = row.holder);
        }
        let awaited: BTreeSet<_> = self.waiting.values().filter_map(|wait| wait.holder).collect();
        self.holders.retain(|id| awaited.contains(&id));
        self.warm_ups.watch_givers(&awaited);
        // Each holder is read at most once a beat, to avoid hot partitions. Our own predecessor is
        // always read, since this process is about to end it.
        let mut due = std::mem::take(&mut self.ended_by_hint);
        due.extend(self.membership.predecessor());
        let is_fresh =
            |it: &Observation| it.age(client.env.now()) < self.membership.member.timing.beat();
        let holders = open.values().filter_map(|row| row.holder).filter(|&id| {
            id != me && (due.contains(&id) || !self.holders.get(id).is_some_and(is_fresh))
        });
        self.holders.observe_some(client, holders.collect()).await?;
        self.holders
            .declare_silent_members_dead(client, self.membership.member.timing.retry())
            .await;
        Ok(())
    }

    fn start_holding(&mut self, key: Key, vacancy: Vacancy) {
        let (plan, handoff) = Handoff::new();
        let preparation = self.warm_ups.remove(&key).filter(Preparation::is_ready).map(Box::new);
        let membership = Arc::clone(self.membership);
        let holding = hold(membership, key.clone(), Box::new(vacancy), preparation, handoff);
        let holding = self.membership.client.env.spawn(Executor::Protocol, holding);
        self.waiting.remove(&key);
        self.holdings.insert(key.clone(), plan);
        self.endings.push(holding.map(|_| key).boxed());
    }
}

/// The leader checks this too, but a stale leader must not start a child early.
async fn unfinished_parents(
    client: &Client,
    open: &BTreeMap<Key, LeaseRow>,
) -> StoreResult<BTreeSet<String>> {
    let parents: BTreeSet<_> = open.values().flat_map(|row| row.parents.clone()).collect();
    let mut rows = client.get_many(Kind::Leases, parents).await?;
    rows.retain(|_, row| row.decode().map_or(true, |row: LeaseRow| row.blocks_children()));
    Ok(rows.into_keys().collect())
}

/// Short while a handoff is likely to end soon, and longer for a slow one.
fn poll_interval(timing: Timing, waited: Duration) -> Duration {
    match waited {
        _ if waited < timing.beat() * 5 => timing.fast_poll(),
        _ if waited < timing.lease * 3 => timing.beat() / 4,
        _ => timing.beat(),
    }
}
