//! A copy of the fleet's state, which the leader, its standbys and consoles keep in memory.

mod lease_index;
mod reflector;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

pub(crate) use self::lease_index::{IndexedLease, LeaseIndex, LeaseSummary};
pub(crate) use self::reflector::Reflector;
use super::rows::{Assignment, Report, ReportedLease, Settings};
use crate::lease::{Lag, LeaseRow};
use crate::member::{FailureDetector, MemberRow};
use crate::names::{Key, MemberId};
use crate::routing::Route;
use crate::runtime::Instant;
use crate::store::{Digest, Row, Unreadable};

/// For a lookup with each lease. Ids are random, so the quickest hash will do.
pub(crate) type ByMember<T> = HashMap<MemberId, T, foldhash::fast::FixedState>;

#[derive(Default)]
pub(crate) struct FleetView {
    pub members: FailureDetector,
    pub settings: Settings,
    /// While the row is unreadable, `settings` is what it last said.
    pub settings_fault: Option<Unreadable>,
    pub leadership: Leadership,
    pub leases: LeaseIndex,
    /// The members that have not ended, and that no later member has replaced.
    workers: BTreeMap<MemberId, WorkerView>,
    /// Keys whose row, assignment and report may disagree. They are read again at each beat.
    unsettled: BTreeSet<Key>,
    /// Rises whenever something changes that placement depends on.
    revision: u64,
    /// How many of those rises were for a report that only had new measurements.
    remeasurements: u64,
    loads_revision: u64,
    rerouted: Option<BTreeSet<Key>>,
    has_addresses: bool,
}

#[derive(Clone)]
pub(crate) struct WorkerView {
    pub row: MemberRow,
    /// `None` if the one that the row names has gone missing.
    pub assignment: Option<Arc<Assignment>>,
    pub report: Option<Arc<Report>>,
    report_digest: Option<Digest>,
    pub report_seen: Instant,
}

impl WorkerView {
    pub fn assigned_keys(&self) -> impl Iterator<Item = &Key> {
        self.assignment.iter().flat_map(|keys| keys.iter())
    }

    pub fn lag(&self, key: &Key) -> Option<Lag> {
        self.report.as_ref()?.lease_metrics.lag(key)
    }

    pub fn is_full(&self) -> bool {
        self.row.max_leases.is_some_and(|cap| self.assigned_keys().count() >= cap as usize)
    }

    /// Whether its report lists the lease. Without a report, it is assumed to.
    fn claims(&self, key: &Key, row: &LeaseRow) -> bool {
        let lists =
            |report: &Arc<Report>| report.held.get(key).is_some_and(|it| Some(it.0) == row.token);
        self.report.as_ref().is_none_or(lists)
    }
}

/// A lease, with its holder and its assignees.
#[derive(Clone, Copy)]
pub(crate) struct LeaseLocation<'a> {
    pub key: &'a Key,
    pub row: &'a LeaseRow,
    pub summary: LeaseSummary,
    pub assignees: &'a [MemberId],
    pub load: Option<f64>,
    /// `None` if the holder has ended.
    pub holder: Option<(MemberId, &'a WorkerView)>,
    /// The worker that warms up for it, while its holder works on.
    pub warming_on: Option<MemberId>,
}

impl LeaseLocation<'_> {
    /// But for a warm-up, a key that is assigned twice, or never, stays with its holder. With no
    /// holder it goes on, and not back to the last.
    pub fn destination(&self) -> Option<MemberId> {
        let holder = self.holder.map(|(id, _)| id);
        if let [only] = self.assignees {
            return Some(*only);
        }
        let rank = |&id: &MemberId| (Some(id) != holder, Some(id) == self.row.taken_by);
        self.warming_on.or(self.assignees.iter().copied().min_by_key(rank)).or(holder)
    }

    pub fn holder_knows_of_it(&self) -> bool {
        self.holder.is_some_and(|(_, holder)| holder.claims(self.key, self.row))
    }

    fn is_settled(&self) -> bool {
        match self.holder {
            Some((id, _)) => self.assignees == [id] && self.holder_knows_of_it(),
            None => self.assignees.is_empty(),
        }
    }
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "a view has one, and it is nearly always a row")]
pub(crate) enum Leadership {
    #[default]
    Absent,
    Unreadable(Unreadable),
    Row(LeaseRow),
}

impl Leadership {
    fn from_row(row: Option<&Row>) -> Self {
        row.map_or(Self::Absent, |row| row.decode().map_or_else(Self::Unreadable, Self::Row))
    }

    pub fn holder(&self) -> Option<MemberId> {
        if let Self::Row(row) = self { row.holder } else { None }
    }
}

impl FleetView {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    /// Like the revision, but it stays the same when only loads and metrics change.
    pub fn revision_without_measurements(&self) -> u64 {
        self.revision - self.remeasurements
    }

    /// Like the revision, but it stays the same when only workers' metrics change.
    pub fn revision_of_leases(&self) -> u64 {
        self.revision_without_measurements() + self.loads_revision
    }

    pub fn workers(&self) -> &BTreeMap<MemberId, WorkerView> {
        &self.workers
    }

    pub fn location<'a>(
        &'a self,
        key: &'a Key,
        row: &'a LeaseRow,
        assignees: &'a [MemberId],
    ) -> LeaseLocation<'a> {
        let holder = row.holder.and_then(|id| Some((id, self.workers.get(&id)?)));
        let (summary, load) = (LeaseSummary::of(row), self.leases.load(key));
        let warming_on = self.warming_on(row, assignees);
        LeaseLocation { key, row, summary, assignees, load, holder, warming_on }
    }

    /// A warm-up is stored as a key that is assigned both to its holder and to a worker that prepares.
    fn warming_on(&self, row: &LeaseRow, assignees: &[MemberId]) -> Option<MemberId> {
        if assignees.len() < 2 || row.failure.is_some() {
            return None;
        }
        let holder = row.holder.filter(|holder| assignees.contains(holder))?;
        let prepares =
            |id| self.workers.get(id).is_some_and(|it| it.row.prepare_timeout_ms.is_some());
        assignees.iter().find(|&id| *id != holder && prepares(id)).copied()
    }

    /// The keys whose routes have changed since the last call. Until the first, none are noted.
    pub fn take_rerouted(&mut self) -> BTreeSet<Key> {
        self.rerouted.replace(BTreeSet::new()).unwrap_or_default()
    }

    /// Whether any holder has ever given an address.
    pub fn has_addresses(&self) -> bool {
        self.has_addresses
    }

    /// The runnable leases in the order of their keys, less those that a handler of the key's last
    /// incarnation still has. Leaving such a key unassigned makes that handler stop.
    pub fn placeable(&self) -> impl Iterator<Item = LeaseLocation<'_>> {
        let workers: ByMember<_> = self.workers.iter().map(|(&id, it)| (id, it)).collect();
        let leases = self.leases.runnable().map(move |lease| {
            let IndexedLease { key, row, summary, assignees, load } = lease;
            let holder = summary.holder.and_then(|id| Some((id, *workers.get(&id)?)));
            let warming_on = self.warming_on(row, assignees);
            LeaseLocation { key, row, summary, assignees, load, holder, warming_on }
        });
        leases.filter(|lease| lease.summary.was_taken || !lease.holder_knows_of_it())
    }

    /// Takes in a lease row that was just read.
    fn absorb(&mut self, key: Key, row: Option<&Row>) {
        let route = |leases: &LeaseIndex| leases.row(&key).map(Route::of);
        let old_route = self.rerouted.as_ref().and_then(|_| route(&self.leases));
        self.revision += u64::from(self.leases.store(&key, row));
        if let Some(rerouted) = self.rerouted.as_mut().filter(|_| route(&self.leases) != old_route)
        {
            rerouted.insert(key.clone());
        }
        let stored = self.leases.row(&key);
        self.has_addresses |= stored.is_some_and(|row| row.address.is_some());
        let settled = |row| self.location(&key, row, self.leases.assignees(&key)).is_settled();
        if stored.is_none_or(settled) {
            self.unsettled.remove(&key);
        } else {
            self.unsettled.insert(key);
        }
    }

    /// Records an assignment that this process has just written.
    pub fn adopt(&mut self, id: MemberId, row: MemberRow, assignment: Arc<Assignment>) {
        if let Some(known) = self.workers.get(&id) {
            let worker = WorkerView { row, assignment: Some(assignment), ..known.clone() };
            self.replace_worker(id, Some(worker));
        }
    }

    /// Only the keys that a worker gained or lost are looked at, so a beat at rest costs nothing
    /// for each lease.
    fn replace_worker(&mut self, id: MemberId, new: Option<WorkerView>) {
        let old = self.workers.remove(&id);
        let assignment_of = |it: &WorkerView| (it.row.assignment, it.assignment.is_some());
        if old.as_ref().map(assignment_of) != new.as_ref().map(assignment_of) {
            self.reassign(id, old.as_ref(), new.as_ref());
        }
        if old.as_ref().map(|it| it.report_digest) != new.as_ref().map(|it| it.report_digest) {
            let [old, new] = [&old, &new].map(|it| it.as_ref().and_then(|it| it.report.as_deref()));
            self.rereport(old, new);
        }
        self.workers.extend(new.map(|worker| (id, worker)));
    }

    fn reassign(&mut self, id: MemberId, old: Option<&WorkerView>, new: Option<&WorkerView>) {
        let nothing = Assignment::new();
        let [old, new] = [old, new]
            .map(|worker| worker.and_then(|it| it.assignment.as_deref()).unwrap_or(&nothing));
        for lost in old.difference(new) {
            self.leases.unassign(lost, id);
            self.unsettled.insert(lost.clone());
        }
        for gained in new.difference(old) {
            self.leases.assign(gained, id);
            self.unsettled.insert(gained.clone());
        }
        self.revision += 1;
    }

    fn rereport(&mut self, old: Option<&Report>, new: Option<&Report>) {
        self.revision += 1;
        if old.map(|it| &it.held) != new.map(|it| &it.held) {
            self.note_loads(new);
        } else if old.map(|it| &it.lease_metrics) != new.map(|it| &it.lease_metrics) {
            self.loads_revision += 1;
        }
        if old.zip(new).is_some_and(|(old, new)| !new.has_news_since(old)) {
            self.remeasurements += 1;
            return;
        }
        let nothing = Report::default();
        let [old, new] = [old, new].map(|report| report.unwrap_or(&nothing));
        self.unsettled.extend(new.changed_claims(old).cloned());
    }

    fn note_loads(&mut self, report: Option<&Report>) {
        self.loads_revision += 1;
        for (key, ReportedLease(_, load)) in report.iter().flat_map(|report| report.held.iter()) {
            if let Some(load) = load {
                self.leases.note_load(key, load);
            }
        }
    }
}
