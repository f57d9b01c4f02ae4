//! The leader's timers: how long each lease has been where it is, or has failed to get there.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::time::Duration;

use super::failures::FailureTracker;
use crate::fleet::rows::Report;
use crate::fleet::view::{FleetView, LeaseLocation};
use crate::names::{Key, MemberId, WorkerName};
use crate::runtime::Instant;

/// For how many lease durations a worker that failed to take its leases is a last resort.
const SUSPECT_FOR: u32 = 6;

pub(crate) struct PlacementTimers {
    pub(super) lease_duration: Duration,
    restart_grace: Duration,
    /// In the order of their keys, so that a round can walk them beside the view's leases.
    ages: Vec<AssignmentAge>,
    backlogs: BTreeMap<MemberId, TakeBacklog>,
    suspects: BTreeMap<MemberId, Instant>,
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
}

/// A worker with many leases to take is slow, not broken, so long as their number falls.
#[derive(Clone, Copy)]
struct TakeBacklog {
    untaken: usize,
    last_fell: Instant,
}

impl PlacementTimers {
    pub fn new(lease_duration: Duration, restart_grace: Duration) -> Self {
        let (ages, backlogs, suspects) = Default::default();
        let failures = FailureTracker::new(lease_duration);
        Self { lease_duration, restart_grace, ages, backlogs, suspects, failures, pending: false }
    }

    /// Whether the passing of time alone may change what should be done.
    pub fn has_pending_timers(&self) -> bool {
        self.pending
    }

    pub(super) fn is_suspect(&self, member: MemberId) -> bool {
        self.suspects.contains_key(&member)
    }

    /// Finds each lease's age. The keys must be asked for in order.
    pub(super) fn ages<'a>(&'a self) -> impl FnMut(&Key) -> Option<&'a AssignmentAge> {
        let mut ages = self.ages.iter().peekable();
        move |key| skip_to(&mut ages, key)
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
        let mut ages = Vec::with_capacity(self.ages.len());
        let mut earlier = std::mem::take(&mut self.ages).into_iter().peekable();
        ages.extend(
            view.placeable().filter_map(|lease| {
                self.next_age(skip_to(&mut earlier, lease.key), view, lease, now)
            }),
        );
        self.ages = ages;
        self.count_backlogs(now);
        self.suspects.retain(|_, until| now < *until);
        self.suspect_the_overdue(view, now);
        self.failures.advance(view, now);
        self.pending = !self.suspects.is_empty()
            || self.failures.has_pending_timers()
            || self.ages.iter().any(|age| match age.stuck {
                Some((StuckReason::Orphaned, since)) => now < since + self.restart_grace,
                stuck => stuck.is_some() || age.fixed_until.is_some(),
            });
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
            Some(AssignmentAge { key, member, name, since: now, stuck: None, fixed_until: None })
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

    fn untaken(&self) -> impl Iterator<Item = (&Key, MemberId, Instant)> {
        self.ages.iter().filter_map(|age| match age.stuck {
            Some((StuckReason::Untaken, since)) => Some((&age.key, age.member, since)),
            _ => None,
        })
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
            // A worker must itself watch a holder that is not marked as ended, for that one's duration.
            let watch = || {
                (view.leases.row(key))
                    .filter(|row| {
                        row.holder
                            .is_some_and(|id| !view.members.row(id).is_some_and(|it| it.ended))
                    })
                    .map_or(Duration::ZERO, |row| 2 * row.holder_duration())
            };
            now >= due && now >= due + watch()
        });
        let overdue: Vec<_> = overdue.map(|(_, member, _)| member).collect();
        for member in overdue {
            if self.suspects.insert(member, now + self.lease_duration * SUSPECT_FOR).is_none() {
                let worker = view.members.row(member).map(|row| row.name.as_str());
                tracing::warn!(worker, "a worker is not taking its leases, so they go elsewhere");
            }
        }
    }
}

fn skip_to<S: Borrow<AssignmentAge>>(
    ages: &mut Peekable<impl Iterator<Item = S>>,
    key: &Key,
) -> Option<S> {
    loop {
        match ages.peek()?.borrow().key.cmp(key) {
            Ordering::Less => ages.next(),
            Ordering::Equal => return ages.next(),
            Ordering::Greater => return None,
        };
    }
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
