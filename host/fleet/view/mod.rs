//! A copy of the fleet's state, which the leader, its standbys and consoles keep in memory.

mod catalogue;
mod mirror;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use self::catalogue::Catalogue;
pub(crate) use self::mirror::Mirror;
use super::rows::{Assignment, Report, Settings};
use crate::member::{MemberRow, Roster};
use crate::names::{Key, MemberId};
use crate::runtime::Instant;
use crate::store::{Digest, Row, Unreadable};
use crate::tenancy::LeaseRow;

#[derive(Default)]
pub(crate) struct View {
    pub roster: Roster,
    pub settings: Settings,
    /// While the row is unreadable, `settings` is what it last said.
    pub settings_fault: Option<Unreadable>,
    pub leadership: Leadership,
    pub leases: Catalogue,
    /// The members that have not ended, and that no later life has replaced.
    workers: BTreeMap<MemberId, Worker>,
    /// The workers' assignments, by key.
    assigned: BTreeSet<(Key, MemberId)>,
    /// The last load that any holder reported, so that it follows a lease when it moves.
    loads: BTreeMap<Key, f64>,
    /// Keys whose row, assignment and report may disagree. They are read again at each beat.
    unsettled: BTreeSet<Key>,
    /// Rises whenever something changes that placement depends on.
    revision: u64,
}

#[derive(Clone)]
pub(crate) struct Worker {
    pub row: MemberRow,
    /// `None` if the one that the row names has gone missing.
    pub assignment: Option<Arc<Assignment>>,
    pub report: Option<Arc<Report>>,
    report_digest: Option<Digest>,
    pub report_seen: Instant,
}

impl Worker {
    pub fn assigned_keys(&self) -> impl Iterator<Item = &Key> {
        self.assignment.iter().flat_map(|keys| keys.iter())
    }

    /// Whether its report lists the lease. Without a report, it gets the benefit of the doubt.
    pub fn claims(&self, key: &Key, row: &LeaseRow) -> bool {
        let lists =
            |report: &Arc<Report>| report.held.get(key).is_some_and(|it| Some(it.0) == row.token);
        self.report.as_ref().is_none_or(lists)
    }

    pub fn failure(&self, key: &Key) -> Option<&str> {
        self.report.as_ref()?.failing.get(key).map(String::as_str)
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

impl View {
    pub fn revision(&self) -> u64 {
        self.revision
    }

    pub fn workers(&self) -> &BTreeMap<MemberId, Worker> {
        &self.workers
    }

    pub fn load(&self, key: &Key) -> Option<f64> {
        self.loads.get(key).copied()
    }

    pub fn live_holder(&self, row: &LeaseRow) -> Option<(MemberId, &Worker)> {
        row.holder.and_then(|id| Some((id, self.workers.get(&id)?)))
    }

    pub fn assignees(&self, key: &Key) -> impl Iterator<Item = MemberId> {
        let range = (key.clone(), MemberId(u64::MIN))..=(key.clone(), MemberId(u64::MAX));
        self.assigned.range(range).map(|&(_, id)| id)
    }

    /// The runnable leases, less those that a handler of the key's last incarnation still has.
    /// Leaving such a key unassigned makes that handler finish.
    pub fn placeable(&self) -> impl Iterator<Item = (&Key, &LeaseRow)> {
        self.leases.runnable().filter(|(key, row)| {
            row.taken_in == Some(row.incarnation)
                || !self.live_holder(row).is_some_and(|(_, holder)| holder.claims(key, row))
        })
    }

    /// Where a lease is meant to be. A key that is assigned twice, or never, stays with its holder.
    pub fn destination(&self, key: &Key, row: &LeaseRow) -> Option<MemberId> {
        let holder = self.live_holder(row).map(|(id, _)| id);
        self.assignees(key).min_by_key(|&id| Some(id) != holder).or(holder)
    }

    fn is_settled(&self, key: &Key) -> bool {
        let Some(row) = self.leases.row(key) else { return true };
        match self.live_holder(row) {
            Some((id, holder)) => self.assignees(key).eq([id]) && holder.claims(key, row),
            None => self.assignees(key).next().is_none(),
        }
    }

    /// Takes in a lease row that was just read.
    fn absorb(&mut self, key: Key, row: Option<&Row>) {
        if self.leases.store(&key, row) {
            self.revision += 1;
        }
        if self.leases.row(&key).is_none_or(|row| row.deleted) {
            self.loads.remove(&key);
        }
        if self.is_settled(&key) {
            self.unsettled.remove(&key);
        } else {
            self.unsettled.insert(key);
        }
    }

    /// Records an assignment that this process has just written.
    pub fn adopt(&mut self, id: MemberId, row: MemberRow, assignment: Arc<Assignment>) {
        if let Some(known) = self.workers.get(&id) {
            let worker = Worker { row, assignment: Some(assignment), ..known.clone() };
            self.replace_worker(id, Some(worker));
        }
    }

    /// Only the keys that a worker gained or lost are looked at, so a beat at rest costs nothing
    /// for each lease.
    fn replace_worker(&mut self, id: MemberId, new: Option<Worker>) {
        let old = self.workers.remove(&id);
        let assignment_of =
            |it: &Worker| (it.row.assignment, it.assignment.is_some(), it.row.leaving);
        if old.as_ref().map(assignment_of) != new.as_ref().map(assignment_of) {
            self.reassign(id, old.as_ref(), new.as_ref());
        }
        if old.as_ref().map(|it| it.report_digest) != new.as_ref().map(|it| it.report_digest) {
            let [old, new] = [&old, &new].map(|it| it.as_ref().and_then(|it| it.report.as_deref()));
            self.rereport(old, new);
        }
        self.workers.extend(new.map(|worker| (id, worker)));
    }

    fn reassign(&mut self, id: MemberId, old: Option<&Worker>, new: Option<&Worker>) {
        let [old, new] = [old, new]
            .map(|worker| BTreeSet::from_iter(worker.into_iter().flat_map(Worker::assigned_keys)));
        for &key in old.difference(&new) {
            self.assigned.remove(&(key.clone(), id));
        }
        self.assigned.extend(new.difference(&old).map(|&key| (key.clone(), id)));
        self.unsettled.extend(old.symmetric_difference(&new).map(|&key| key.clone()));
        self.revision += 1;
    }

    fn rereport(&mut self, old: Option<&Report>, new: Option<&Report>) {
        let loads = new.iter().flat_map(|report| &report.held);
        self.loads.extend(loads.filter_map(|(key, holding)| Some((key.clone(), holding.1?))));
        let [old, new] = [old, new]
            .map(|report| BTreeSet::from_iter(report.into_iter().flat_map(Report::tokens)));
        self.unsettled.extend(old.symmetric_difference(&new).map(|&(key, _)| key.clone()));
        self.revision += 1;
    }
}
