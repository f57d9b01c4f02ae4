//! The leader's timers: how long each lease has been where it is, or has failed to get there.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::backlogs::Wait;
use super::failures::FailureTracker;
use super::state::{PlacementState, WorkerStatus};
use super::warm_ups::WarmUpTimers;
use crate::fleet::rows::Report;
use crate::fleet::view::{FleetView, LeaseLocation};
use crate::lease::LeaseRow;
use crate::names::{Key, MemberId, WorkerName};
use crate::runtime::Instant;

/// For how many lease durations a worker that failed to take its leases is a last resort.
const SUSPECT_FOR: u32 = 6;

pub(crate) struct PlacementTimers {
    pub(super) lease_duration: Duration,
    restart_grace: Duration,
    /// In the order of their keys, so that a round can walk them beside the view's leases.
    ages: VecDeque<AssignmentAge>,
    /// The indices of the ages that are stuck or fixed. As a rule they are few.
    timed: Vec<usize>,
    /// The open workers that had no lease assigned in the last round.
    empty_workers: BTreeSet<MemberId>,
    backlogs: BTreeMap<MemberId, TakeBacklog>,
    suspects: BTreeMap<MemberId, Instant>,
    warm_ups: WarmUpTimers,
    pub failures: FailureTracker,
    pending: bool,
}

/// One lease's time with the worker that it is assigned to.
pub(super) struct AssignmentAge {
    key: Key,
    member: MemberId,
    name: WorkerName,
    since: Instant,
    stuck: Option<(StuckReason, Instant)>,
    /// The lease must be with `member` until then.
    fixed_until: Option<Instant>,
    /// A worker has arrived since it was placed, and has yet to be considered for it.
    missed_a_worker: bool,
    pub wait: Option<Wait>,
}

#[derive(Clone, Copy, PartialEq)]
enum StuckReason {
    /// Its worker is gone or leaving.
    Orphaned,
    /// Nothing keeps its worker from taking it.
    Untaken,
    /// Its row names a live holder that does not know of it, and so will never release it.
    Stranded(MemberId),
}

impl AssignmentAge {
    pub fn length(&self, now: Instant) -> Duration {
        now.since(self.since)
    }

    pub fn fixed_to(&self) -> Option<MemberId> {
        self.fixed_until.map(|_| self.member)
    }

    fn untaken_since(&self) -> Option<Instant> {
        self.stuck.filter(|&(stuck, _)| stuck == StuckReason::Untaken).map(|(_, since)| since)
    }

    fn note_wait(
        &mut self,
        view: &FleetView,
        lease: LeaseLocation,
        has_newcomer: bool,
        now: Instant,
    ) {
        // Each newcomer is considered once, so that a policy which puts the lease back has its way.
        self.missed_a_worker &= self.wait != Some(Wait::MissedAWorker);
        self.missed_a_worker |= has_newcomer;
        self.missed_a_worker &= lease.summary.holder != Some(self.member);
        self.wait = self.untaken_since().and_then(|since| {
            let (waited, duration) = (now.since(since), view.members.row(self.member)?.duration());
            // A planned move has no holder for a moment too.
            let in_handoff = lease.row.handed_over_at_ms.is_some();
            if has_unended_holder(view, lease.row) {
                None
            } else if self.missed_a_worker && (!in_handoff || waited >= duration / 10) {
                Some(Wait::MissedAWorker)
            } else if !in_handoff && waited >= duration {
                Some(Wait::Overdue)
            } else {
                None
            }
        });
    }
}

/// A worker with many leases to take is slow, not broken, so long as their number falls.
#[derive(Clone, Copy)]
struct TakeBacklog {
    untaken: usize,
    last_fell: Instant,
}

impl PlacementTimers {
    pub fn new(lease_duration: Duration, restart_grace: Duration) -> Self {
        Self {
            lease_duration,
            restart_grace,
            ages: VecDeque::new(),
            timed: Vec::new(),
            empty_workers: BTreeSet::new(),
            backlogs: BTreeMap::new(),
            suspects: BTreeMap::new(),
            warm_ups: WarmUpTimers::default(),
            failures: FailureTracker::new(lease_duration),
            pending: false,
        }
    }

    /// Whether the passing of time alone may change what should be done.
    pub fn has_pending_timers(&self) -> bool {
        self.pending || !self.warm_ups.is_empty()
    }

    /// Call this with the outcome of each round.
    pub fn note_warm_ups(&mut self, placement: &PlacementState, now: Instant) {
        self.warm_ups.advance(placement, now);
    }

    pub(super) fn is_suspect(&self, member: MemberId) -> bool {
        self.suspects.contains_key(&member)
    }

    /// Finds each lease's age. The keys must be asked for in order.
    pub(super) fn ages<'a>(&'a self) -> impl FnMut(&Key) -> Option<&'a AssignmentAge> {
        let mut ages = self.ages.iter().peekable();
        move |key| {
            loop {
                match ages.peek()?.key.cmp(key) {
                    Ordering::Less => ages.next(),
                    Ordering::Equal => return ages.next(),
                    Ordering::Greater => return None,
                };
            }
        }
    }

    /// The name of a worker that may still come back for this lease.
    pub(super) fn kept_for<'a>(
        &self,
        age: &'a AssignmentAge,
        now: Instant,
    ) -> Option<&'a WorkerName> {
        let (stuck, since) = age.stuck?;
        (stuck == StuckReason::Orphaned && now < since + self.restart_grace).then_some(&age.name)
    }

    pub fn advance(&mut self, view: &FleetView, now: Instant) {
        let has_newcomer = self.note_empty_workers(view);
        self.advance_ages(view, has_newcomer, now);
        self.count_backlogs(now);
        self.suspects.retain(|_, until| now < *until);
        self.suspect_the_overdue(view, now);
        self.failures.advance(view, now);
        self.pending = !self.suspects.is_empty()
            || self.failures.has_pending_timers()
            || self.timed().any(|age| match age.stuck {
                Some((StuckReason::Orphaned, since)) => now < since + self.restart_grace,
                stuck => stuck.is_some() || age.fixed_until.is_some(),
            });
    }

    /// Returns whether one is new. A worker that rejoins inherits its assignment, so it is not.
    fn note_empty_workers(&mut self, view: &FleetView) -> bool {
        let empty = view.workers().iter().filter(|&(&id, worker)| {
            worker.assigned_keys().next().is_none()
                && WorkerStatus::of(view, id, worker) == WorkerStatus::Open
        });
        let earlier = std::mem::replace(&mut self.empty_workers, empty.map(|it| *it.0).collect());
        !self.empty_workers.is_subset(&earlier)
    }

    /// Takes the earlier ages from the front and adds the new ones at the back, to allocate nothing.
    fn advance_ages(&mut self, view: &FleetView, has_newcomer: bool, now: Instant) {
        let mut earlier_left = self.ages.len();
        self.timed.clear();
        for lease in view.placeable() {
            let mut earlier = None;
            while earlier.is_none() && earlier_left > 0 {
                let order = self.ages[0].key.cmp(lease.key);
                if order.is_gt() {
                    break;
                }
                earlier = self.ages.pop_front().filter(|_| order.is_eq());
                earlier_left -= 1;
            }
            let awaited_by =
                earlier.as_ref().and_then(|it| it.untaken_since().and(Some(it.member)));
            let Some(mut age) = self.next_age(earlier, view, lease, now) else { continue };
            // A lease that went elsewhere is no sign that its worker takes any.
            if let Some(left) = awaited_by.filter(|&id| id != age.member) {
                self.backlogs.entry(left).and_modify(|backlog| backlog.untaken -= 1);
            }
            age.note_wait(view, lease, has_newcomer, now);
            if age.stuck.is_some() || age.fixed_until.is_some() {
                self.timed.push(self.ages.len() - earlier_left);
            }
            self.ages.push_back(age);
        }
        self.ages.drain(..earlier_left);
    }

    fn next_age(
        &self,
        earlier: Option<AssignmentAge>,
        view: &FleetView,
        lease: LeaseLocation,
        now: Instant,
    ) -> Option<AssignmentAge> {
        let LeaseLocation { key, row, .. } = lease;
        let begin = |member| {
            let (key, name) = (key.clone(), view.members.row(member)?.name.clone());
            let (stuck, fixed_until, missed_a_worker, wait) = Default::default();
            Some(AssignmentAge {
                key,
                member,
                name,
                since: now,
                stuck,
                fixed_until,
                missed_a_worker,
                wait,
            })
        };
        // A worker that leads as it leaves has freed its rows before the next leader begins.
        let leaver =
            || row.taken_by.filter(|&id| view.members.row(id).is_some_and(|it| it.leaving));
        let destination = lease.destination();
        let mut age = match (earlier, destination) {
            (Some(age), _) if age.fixed_until.is_some_and(|until| now < until) => {
                return Some(age);
            }
            (Some(age), None) => age,
            (Some(age), Some(member)) if age.member == member => age,
            (_, destination) => begin(destination.or(row.holder).or_else(leaver)?)?,
        };
        let stuck = stuck_reason(view, lease);
        age.stuck =
            stuck.map(|stuck| age.stuck.filter(|known| known.0 == stuck).unwrap_or((stuck, now)));
        age.fixed_until = None;
        match age.stuck {
            Some((StuckReason::Stranded(holder), since))
                if now.since(since) >= self.lease_duration =>
            {
                tracing::warn!(
                    ?key,
                    "a lease's holder does not know of it, so it is assigned there"
                );
                let fixed_until = Some(now + self.lease_duration.max(row.holder_duration()));
                Some(AssignmentAge { fixed_until, ..begin(holder)? })
            }
            _ => Some(age),
        }
    }

    fn timed(&self) -> impl Iterator<Item = &AssignmentAge> {
        self.timed.iter().map(|&index| &self.ages[index])
    }

    fn untaken(&self) -> impl Iterator<Item = (&Key, MemberId, Instant)> {
        self.timed().filter_map(|age| Some((&age.key, age.member, age.untaken_since()?)))
    }

    fn count_backlogs(&mut self, now: Instant) {
        let mut counts = BTreeMap::<MemberId, usize>::new();
        self.untaken().for_each(|(_, member, _)| *counts.entry(member).or_default() += 1);
        let backlogs = counts.into_iter().map(|(member, untaken)| {
            let earlier = self.backlogs.get(&member).filter(|earlier| untaken >= earlier.untaken);
            (member, TakeBacklog { untaken, last_fell: earlier.map_or(now, |it| it.last_fell) })
        });
        self.backlogs = backlogs.collect();
    }

    fn suspect_the_overdue(&mut self, view: &FleetView, now: Instant) {
        let overdue = self.untaken().filter(|&(key, member, since)| {
            let duration = view.members.row(member).map_or(self.lease_duration, |it| it.duration());
            let due = since.max(self.backlogs[&member].last_fell) + duration;
            let watch = || {
                (view.leases.row(key))
                    .filter(|row| has_unended_holder(view, row))
                    .map_or(Duration::ZERO, |row| 2 * row.holder_duration())
            };
            now >= due && now >= due + watch()
        });
        let overdue = overdue.map(|(_, member, _)| member).chain(self.warm_ups.overdue(now));
        let overdue = Vec::from_iter(overdue);
        for member in overdue {
            if self.suspects.insert(member, now + self.lease_duration * SUSPECT_FOR).is_none() {
                let worker = view.members.row(member).map(|row| row.name.as_str());
                tracing::warn!(worker, "a worker is not taking its leases, so they go elsewhere");
            }
        }
    }
}

/// Any worker that wants the lease must itself watch such a holder, for that one's duration.
fn has_unended_holder(view: &FleetView, row: &LeaseRow) -> bool {
    row.holder.is_some_and(|id| !view.members.row(id).is_some_and(|it| it.ended))
}

fn stuck_reason(view: &FleetView, lease: LeaseLocation) -> Option<StuckReason> {
    let (LeaseLocation { key, row, .. }, destination) = (lease, lease.destination());
    let worker = match lease.holder {
        Some((id, holder)) if Some(id) == destination => Some(holder),
        _ => destination.and_then(|id| view.workers().get(&id)),
    };
    let Some(worker) = worker.filter(|it| !it.row.leaving) else {
        return Some(StuckReason::Orphaned);
    };
    let excuses = |report: &Report| {
        let taken_since = report.held.get(key).is_some_and(|holding| Some(holding.0) > row.token);
        taken_since
            || report.closed
            || report.declined.contains(key)
            || report.failing.contains_key(key)
    };
    match lease.holder {
        Some((id, _)) if Some(id) == destination => None,
        Some((id, _)) => (!lease.holder_knows_of_it()).then_some(StuckReason::Stranded(id)),
        None => (!worker.report.as_deref().is_some_and(excuses)).then_some(StuckReason::Untaken),
    }
}
