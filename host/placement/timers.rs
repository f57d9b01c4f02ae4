//! The leader's timers: how long each lease has been where it is, or has failed to get there.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::iter::Peekable;
use std::time::Duration;

use super::failures::Failures;
use crate::fleet::rows::Report;
use crate::fleet::view::{FleetView, LeaseLocation};
use crate::names::{Key, MemberId, WorkerName};
use crate::runtime::Instant;

/// For how many lease durations a worker that failed to take its leases is given no more.
const SUSPICION: u32 = 6;

pub(crate) struct PlacementTimers {
    pub(super) lease_duration: Duration,
    restart_grace: Duration,
    /// In the order of their keys, so that a round can walk them beside the view's leases.
    stays: Vec<AssignmentAge>,
    backlogs: BTreeMap<MemberId, Backlog>,
    suspects: BTreeMap<MemberId, Instant>,
    pub failures: Failures,
    ticking: bool,
}

/// One lease's time with the worker that it is meant for.
pub(super) struct AssignmentAge {
    key: Key,
    member: MemberId,
    name: WorkerName,
    since: Instant,
    snag: Option<(StuckReason, Instant)>,
    /// The lease must be with `member` until then.
    fixed_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum StuckReason {
    /// Its worker is gone or leaving.
    Orphaned,
    /// Nothing keeps its worker from taking it.
    Untaken,
    /// Its row names a live holder that does not know of it, and so will never let go.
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
struct Backlog {
    untaken: usize,
    last_fell: Instant,
}

impl PlacementTimers {
    pub fn new(lease_duration: Duration, restart_grace: Duration) -> Self {
        let (stays, backlogs, suspects) = Default::default();
        let failures = Failures::new(lease_duration);
        Self { lease_duration, restart_grace, stays, backlogs, suspects, failures, ticking: false }
    }

    /// Whether the passing of time alone may change what should be done.
    pub fn is_ticking(&self) -> bool {
        self.ticking
    }

    pub(super) fn is_suspect(&self, member: MemberId) -> bool {
        self.suspects.contains_key(&member)
    }

    /// Finds each lease's stay. The keys must be asked for in order.
    pub(super) fn stays<'a>(&'a self) -> impl FnMut(&Key) -> Option<&'a AssignmentAge> {
        let mut stays = self.stays.iter().peekable();
        move |key| skip_to(&mut stays, key)
    }

    /// The name of a worker that may still come back for this lease.
    pub(super) fn kept_for<'a>(
        &self,
        stay: &'a AssignmentAge,
        now: Instant,
    ) -> Option<&'a WorkerName> {
        let (snag, since) = stay.snag?;
        (snag == StuckReason::Orphaned && now < since + self.restart_grace).then_some(&stay.name)
    }

    pub fn advance(&mut self, view: &FleetView, now: Instant) {
        let mut stays = Vec::with_capacity(self.stays.len());
        let mut earlier = std::mem::take(&mut self.stays).into_iter().peekable();
        stays.extend(view.placeable().filter_map(|lease| {
            self.next_stay(skip_to(&mut earlier, lease.key), view, lease, now)
        }));
        self.stays = stays;
        self.count_backlogs(now);
        self.suspects.retain(|_, until| now < *until);
        self.suspect_the_overdue(view, now);
        self.failures.advance(view, now);
        self.ticking = !self.suspects.is_empty()
            || self.failures.is_ticking()
            || self.stays.iter().any(|stay| match stay.snag {
                Some((StuckReason::Orphaned, since)) => now < since + self.restart_grace,
                snag => snag.is_some() || stay.fixed_until.is_some(),
            });
    }

    fn next_stay(
        &self,
        earlier: Option<AssignmentAge>,
        view: &FleetView,
        lease: LeaseLocation,
        now: Instant,
    ) -> Option<AssignmentAge> {
        let LeaseLocation { key, row, .. } = lease;
        let begin = |member| {
            let (key, name) = (key.clone(), view.members.row(member)?.name.clone());
            Some(AssignmentAge { key, member, name, since: now, snag: None, fixed_until: None })
        };
        // A worker that leads as it leaves has freed its rows before the next leader begins.
        let leaver =
            || row.taken_by.filter(|&id| view.members.row(id).is_some_and(|it| it.leaving));
        let destination = lease.destination();
        let mut stay = match (earlier, destination) {
            (Some(stay), _) if stay.fixed_until.is_some_and(|until| now < until) => {
                return Some(stay);
            }
            (Some(stay), None) => stay,
            (Some(stay), Some(member)) if stay.member == member => stay,
            (_, destination) => begin(destination.or(row.holder).or_else(leaver)?)?,
        };
        let snag = snag_of(view, lease);
        stay.snag =
            snag.map(|snag| stay.snag.filter(|known| known.0 == snag).unwrap_or((snag, now)));
        stay.fixed_until = None;
        match stay.snag {
            Some((StuckReason::Stranded(holder), since))
                if now.since(since) >= self.lease_duration =>
            {
                tracing::warn!(?key, "a lease's holder does not know of it, and is now told");
                let fixed_until = Some(now + self.lease_duration.max(row.holder_duration()));
                Some(AssignmentAge { fixed_until, ..begin(holder)? })
            }
            _ => Some(stay),
        }
    }

    fn untaken(&self) -> impl Iterator<Item = (&Key, MemberId, Instant)> {
        self.stays.iter().filter_map(|stay| match stay.snag {
            Some((StuckReason::Untaken, since)) => Some((&stay.key, stay.member, since)),
            _ => None,
        })
    }

    fn count_backlogs(&mut self, now: Instant) {
        let mut counts = BTreeMap::<MemberId, usize>::new();
        self.untaken().for_each(|(_, member, _)| *counts.entry(member).or_default() += 1);
        let backlogs = counts.into_iter().map(|(member, untaken)| {
            let earlier = self.backlogs.get(&member).filter(|earlier| untaken >= earlier.untaken);
            (member, Backlog { untaken, last_fell: earlier.map_or(now, |it| it.last_fell) })
        });
        self.backlogs = backlogs.collect();
    }

    fn suspect_the_overdue(&mut self, view: &FleetView, now: Instant) {
        let overdue = self.untaken().filter(|&(key, member, since)| {
            let duration = view.members.row(member).map_or(self.lease_duration, |it| it.duration());
            let due = since.max(self.backlogs[&member].last_fell) + duration;
            // A taker must itself watch a holder that is not marked as ended, for that one's duration.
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
            if self.suspects.insert(member, now + self.lease_duration * SUSPICION).is_none() {
                let worker = view.members.row(member).map(|row| row.name.as_str());
                tracing::warn!(worker, "a worker is not taking its leases, so they go elsewhere");
            }
        }
    }
}

fn skip_to<S: Borrow<AssignmentAge>>(
    stays: &mut Peekable<impl Iterator<Item = S>>,
    key: &Key,
) -> Option<S> {
    loop {
        match stays.peek()?.borrow().key.cmp(key) {
            Ordering::Less => stays.next(),
            Ordering::Equal => return stays.next(),
            Ordering::Greater => return None,
        };
    }
}

fn snag_of(view: &FleetView, lease: LeaseLocation) -> Option<StuckReason> {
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
        Some((id, _)) => (!lease.is_claimed()).then_some(StuckReason::Stranded(id)),
        None => (!worker.report.as_deref().is_some_and(excuses)).then_some(StuckReason::Untaken),
    }
}
