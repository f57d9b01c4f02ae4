//! Taking what is assigned and not held, and handing over what is held and not assigned.
//! It waits for a lease by reading it, never by writes that fail.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;

use super::Membership;
use super::holding::hold;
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
) {
    let mut reconciler = Reconciler {
        membership,
        assignment: Arc::default(),
        waiting: BTreeMap::new(),
        holdings: BTreeMap::new(),
        endings: FuturesUnordered::new(),
        holders: FailureDetector::default(),
        leave_by: None,
    };
    membership.member.deadline.guard(reconciler.run(&mut assignments)).await;
    while reconciler.endings.next().await.is_some() {}
}

struct Reconciler<'a> {
    membership: &'a Arc<Membership>,
    assignment: Arc<Assignment>,
    waiting: BTreeMap<Key, Wait>,
    /// For each holding, when it is to ask its handler to stop.
    holdings: BTreeMap<Key, watch::Sender<Option<Instant>>>,
    endings: FuturesUnordered<BoxFuture<'static, Key>>,
    /// The members that hold what this one waits for.
    holders: FailureDetector,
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
                Some(key) = self.endings.next() => self.holding_ended(key),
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
        self.leave_by = Some(now + membership.member.timing.beat() * LEAVING_TIMEOUT);
        self.follow_assignment();
    }

    fn follow_assignment(&mut self) {
        let now = self.membership.client.env.now();
        // By then the receiver has had a beat, and is polling the lease.
        let handover = now + self.membership.member.timing.beat() * 3 / 2;
        for (key, hand_over_at) in &self.holdings {
            let planned = *hand_over_at.borrow();
            let wanted = if self.assignment.contains(key) {
                self.leave_by
            } else {
                // When the leader answers a leaving worker in time, the receiver gets its notice.
                planned.filter(|_| planned != self.leave_by).or(Some(handover))
            };
            if wanted != planned {
                hand_over_at.send_replace(wanted);
            }
        }
        self.membership.state().forget_failures_outside(&self.assignment);
        self.waiting.retain(|key, _| self.leave_by.is_none() && self.assignment.contains(key));
        Arc::clone(&self.assignment).iter().for_each(|key| self.wait_for(key, now));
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
            .filter(|(_, row): &(_, LeaseRow)| row.is_open())
            .collect();
        self.watch_holders(&open).await?;
        let awaited_parents = unfinished_parents(client, &open).await?;

        let any_new = open.values().any(|row| row.token.is_none());
        let floor = if any_new { read_floor(client).await? } else { 0 };

        let (me, closed) = (self.membership.member.id, self.membership.state().closed);
        for (key, row) in open {
            let vacant = match row.holder {
                Some(holder) if holder == me => true,
                Some(holder) => !closed && self.holders.has_ended(holder, row.holder_duration()),
                None => !closed,
            };
            let blocked =
                row.parents.iter().any(|parent| awaited_parents.contains(parent.as_str()));
            if vacant && !blocked && self.has_room() && !self.membership.leaving.is_cancelled() {
                self.start_holding(key, row, floor);
            }
        }
        Ok(())
    }

    fn due_keys(&mut self) -> Vec<Key> {
        let (now, timing) = (self.membership.client.env.now(), self.membership.member.timing);
        let (state, room) = (self.membership.state(), self.has_room());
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

    async fn watch_holders(&mut self, open: &BTreeMap<Key, LeaseRow>) -> StoreResult<()> {
        let (client, me) = (&self.membership.client, self.membership.member.id);
        for (key, row) in open {
            self.waiting.entry(key.clone()).and_modify(|wait| wait.holder = row.holder);
        }
        let awaited: BTreeSet<_> = self.waiting.values().filter_map(|wait| wait.holder).collect();
        self.holders.retain(|id| awaited.contains(&id));
        // Members lie under few partition keys, so one is read only as often as it beats. But this
        // process is about to end its own last member.
        let predecessor = self.membership.member.own_row().borrow().row.predecessor;
        let is_fresh =
            |it: &Observation| it.age(client.env.now()) < self.membership.member.timing.beat();
        let holders = open.values().filter_map(|row| row.holder).filter(|&id| {
            id != me && (Some(id) == predecessor || !self.holders.get(id).is_some_and(is_fresh))
        });
        self.holders.observe_some(client, holders.collect()).await?;
        self.holders
            .declare_silent_members_dead(client, self.membership.member.timing.retry())
            .await;
        Ok(())
    }

    fn start_holding(&mut self, key: Key, row: LeaseRow, floor: u64) {
        let (hand_over_at, handover) = watch::channel(None);
        let holding = hold(Arc::clone(self.membership), key.clone(), row, floor, handover);
        let holding = self.membership.client.env.spawn(Executor::Protocol, holding);
        self.waiting.remove(&key);
        self.holdings.insert(key.clone(), hand_over_at);
        self.endings.push(Box::pin(async move {
            holding.await;
            key
        }));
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
