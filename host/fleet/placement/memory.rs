//! The leader's timers: how long each lease has been where it is, or has failed to get there.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::fleet::view::View;
use crate::names::{Key, MemberId, WorkerName};
use crate::runtime::Instant;
use crate::tenancy::LeaseRow;

/// For how many lease durations a worker that failed to take its leases is given no more.
const SUSPICION: u32 = 6;

pub(crate) struct Memory {
    pub(super) lease_duration: Duration,
    restart_grace: Duration,
    stays: BTreeMap<Key, Stay>,
    backlogs: BTreeMap<MemberId, Backlog>,
    suspects: BTreeMap<MemberId, Instant>,
    ticking: bool,
}

/// One lease's time with the worker that it is meant for.
struct Stay {
    member: MemberId,
    name: WorkerName,
    since: Instant,
    snag: Option<(Snag, Instant)>,
    /// The lease must be with `member` until then.
    fixed_until: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Snag {
    /// Its worker is gone or leaving.
    Orphaned,
    /// Nothing keeps its worker from taking it.
    Untaken,
    /// Its row names a live holder that does not know of it, and so will never let go.
    Stranded(MemberId),
}

/// A worker with many leases to take is slow, not broken, so long as their number falls.
#[derive(Clone, Copy)]
struct Backlog {
    untaken: usize,
    last_fell: Instant,
}

impl Memory {
    pub fn new(lease_duration: Duration, restart_grace: Duration) -> Self {
        let (stays, backlogs, suspects) = Default::default();
        Self { lease_duration, restart_grace, stays, backlogs, suspects, ticking: false }
    }

    /// Whether the passing of time alone may change what should be done.
    pub fn is_ticking(&self) -> bool {
        self.ticking
    }

    pub(super) fn is_suspect(&self, member: MemberId) -> bool {
        self.suspects.contains_key(&member)
    }

    pub(super) fn time_in_place(&self, key: &Key, now: Instant) -> Duration {
        self.stays.get(key).map(|stay| now.since(stay.since)).unwrap_or_default()
    }

    pub(super) fn fixed_to(&self, key: &Key) -> Option<MemberId> {
        self.stays.get(key).filter(|stay| stay.fixed_until.is_some()).map(|stay| stay.member)
    }

    /// The name of a worker that may still come back for this lease.
    pub(super) fn kept_for(&self, key: &Key, now: Instant) -> Option<&WorkerName> {
        let stay = self.stays.get(key)?;
        let (snag, since) = stay.snag?;
        (snag == Snag::Orphaned && now < since + self.restart_grace).then_some(&stay.name)
    }

    pub fn advance(&mut self, view: &View, now: Instant) {
        let mut earlier = std::mem::take(&mut self.stays);
        self.stays = (view.placeable())
            .filter_map(|(key, row)| {
                Some((key.clone(), self.next_stay(earlier.remove(key), view, key, row, now)?))
            })
            .collect();
        self.count_backlogs(now);
        self.suspects.retain(|_, until| now < *until);
        self.suspect_the_overdue(view, now);
        self.ticking = !self.suspects.is_empty()
            || self.stays.values().any(|stay| match stay.snag {
                Some((Snag::Orphaned, since)) => now < since + self.restart_grace,
                snag => snag.is_some() || stay.fixed_until.is_some(),
            });
    }

    fn next_stay(
        &self,
        earlier: Option<Stay>,
        view: &View,
        key: &Key,
        row: &LeaseRow,
        now: Instant,
    ) -> Option<Stay> {
        let begin = |member| {
            let name = view.roster.row(member)?.name.clone();
            Some(Stay { member, name, since: now, snag: None, fixed_until: None })
        };
        // A worker that leads as it leaves has freed its rows before the next leader begins.
        let leaver = row.taken_by.filter(|&id| view.roster.row(id).is_some_and(|it| it.leaving));
        let destination = view.destination(key, row);
        let mut stay = match (earlier, destination) {
            (Some(stay), _) if stay.fixed_until.is_some_and(|until| now < until) => {
                return Some(stay);
            }
            (Some(stay), None) => stay,
            (Some(stay), Some(member)) if stay.member == member => stay,
            (_, destination) => begin(destination.or(row.holder).or(leaver)?)?,
        };
        let snag = snag_of(view, key, row, destination);
        stay.snag =
            snag.map(|snag| stay.snag.filter(|known| known.0 == snag).unwrap_or((snag, now)));
        stay.fixed_until = None;
        match stay.snag {
            Some((Snag::Stranded(holder), since)) if now.since(since) >= self.lease_duration => {
                tracing::warn!(?key, "a lease's holder does not know of it, and is now told");
                let fixed_until = Some(now + self.lease_duration.max(row.holder_duration()));
                Some(Stay { fixed_until, ..begin(holder)? })
            }
            _ => Some(stay),
        }
    }

    fn untaken(&self) -> impl Iterator<Item = (&Key, MemberId, Instant)> {
        self.stays.iter().filter_map(|(key, stay)| match stay.snag {
            Some((Snag::Untaken, since)) => Some((key, stay.member, since)),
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

    fn suspect_the_overdue(&mut self, view: &View, now: Instant) {
        let overdue = self.untaken().filter(|&(key, member, since)| {
            let duration = view.roster.row(member).map_or(self.lease_duration, |it| it.duration());
            // A taker must itself watch a holder that is not marked as ended, for that one's duration.
            let watch = (view.leases.row(key))
                .filter(|row| {
                    row.holder.is_some_and(|id| !view.roster.row(id).is_some_and(|it| it.ended))
                })
                .map_or(Duration::ZERO, |row| 2 * row.holder_duration());
            now >= since.max(self.backlogs[&member].last_fell) + duration + watch
        });
        let overdue: Vec<_> = overdue.map(|(_, member, _)| member).collect();
        for member in overdue {
            if self.suspects.insert(member, now + self.lease_duration * SUSPICION).is_none() {
                let worker = view.roster.row(member).map(|row| row.name.as_str());
                tracing::warn!(worker, "a worker is not taking its leases, so they go elsewhere");
            }
        }
    }
}

fn snag_of(view: &View, key: &Key, row: &LeaseRow, destination: Option<MemberId>) -> Option<Snag> {
    let worker = destination.and_then(|id| view.workers().get(&id)).filter(|it| !it.row.leaving);
    let Some(worker) = worker else { return Some(Snag::Orphaned) };
    let excused = worker.report.as_ref().is_some_and(|report| {
        let taken_since = report.held.get(key).is_some_and(|holding| Some(holding.0) > row.token);
        taken_since
            || report.closed
            || report.declined.contains(key)
            || report.failing.contains_key(key)
    });
    match view.live_holder(row) {
        Some((id, _)) if Some(id) == destination => None,
        Some((id, holder)) => (!holder.claims(key, row)).then_some(Snag::Stranded(id)),
        None => (!excused).then_some(Snag::Untaken),
    }
}
