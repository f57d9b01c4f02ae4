//! Describing a native fleet's leases and workers for people. Wall clocks are used only for
//! display.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::listed_lease::Owner;
use super::unmet_requirements::LabelledWorkers;
use super::{
    LeaseInfo, LeaseState, ListedLease, PolicyStatus, RawSnapshot, ScheduleInfo, WorkerInfo,
    WorkerState,
};
use crate::fleet::rows::{ReplayStage, Report};
use crate::fleet::view::{ByMember, FleetView, IndexedLease, LeaseLocation, WorkerView};
use crate::lease::{LeaseRow, STALL_AFTER};
use crate::names::{Key, MemberId};
use crate::placement::WorkerStatus;
use crate::store::Unreadable;

/// Why a lease does not run, and what an operator can do about it.
type Diagnosis = (String, Option<&'static str>);

/// Above this, a round that rewrites every assignment would be throttled on the member partitions.
const MANY_BEATS_A_SECOND: f64 = 2_000.0;

const MORE_ROOM: Option<&str> = Some("Start another worker, or make room on one.");

pub(super) struct Describer<'a> {
    view: &'a FleetView,
    now_ms: u64,
    states: BTreeMap<MemberId, WorkerState>,
    /// The keys that some living worker declines.
    declined: BTreeSet<&'a Key>,
    /// Where each failed, and its error.
    failed_warm_ups: BTreeMap<&'a Key, (MemberId, &'a WorkerView, &'a str)>,
    labelled_workers: LabelledWorkers<'a>,
    /// Why a lease that the leader has not placed has no holder.
    unplaced: (&'static str, Option<&'static str>),
    is_locked: bool,
}

/// Everything that the descriptions of the leases depend on.
#[derive(PartialEq)]
pub(super) struct CacheKey(u64, Option<MemberId>, BTreeMap<MemberId, WorkerState>, &'static str);

impl<'a> Describer<'a> {
    pub fn new(view: &'a FleetView, now_ms: u64) -> Self {
        let states =
            view.workers().iter().map(|(&id, it)| (id, worker_state(view, id, it, now_ms)));
        let (states, declined) = (BTreeMap::from_iter(states), BTreeSet::new());
        let failed_warm_ups = view.workers().iter().flat_map(|(&id, worker)| {
            let failed = worker.report.iter().flat_map(|report| &report.failed_warm_ups);
            failed.map(move |(key, error)| (key, (id, worker, error.as_str())))
        });
        let (failed_warm_ups, unplaced) = (failed_warm_ups.collect(), ("", None));
        let labelled_workers = LabelledWorkers::new(view, &states);
        let mut describer = Self {
            view,
            now_ms,
            states,
            declined,
            failed_warm_ups,
            labelled_workers,
            unplaced,
            is_locked: false,
        };
        let reports = describer.living_workers().filter_map(|worker| worker.report.as_deref());
        describer.declined = reports.flat_map(|report| &report.declined).collect();
        describer.unplaced = describer.why_unplaced();
        describer
    }

    fn living(&self, id: Option<MemberId>) -> Option<&'a WorkerView> {
        id.filter(|id| self.states.get(id) != Some(&WorkerState::Dead))
            .and_then(|id| self.view.workers().get(&id))
    }

    fn living_workers(&self) -> impl Iterator<Item = &'a WorkerView> {
        self.states.keys().filter_map(|&id| self.living(Some(id)))
    }

    fn leader(&self) -> Option<&'a WorkerView> {
        self.living(self.view.leadership.holder())
    }

    /// A worker that beats shows that writes to the store succeed.
    pub fn is_any_beating(&self) -> bool {
        self.states.values().any(|it| !matches!(it, WorkerState::Silent | WorkerState::Dead))
    }

    pub fn with_locked_store(mut self, is_locked: bool) -> Self {
        self.is_locked = is_locked;
        if is_locked {
            let remedy = Some("The status says what holds the lock. Let that go on, or end it.");
            self.unplaced = ("the store is locked, so no worker can beat", remedy);
        }
        self
    }

    pub fn cache_key(&self) -> CacheKey {
        let (revision, leader) = (self.view.revision_of_leases(), self.view.leadership.holder());
        CacheKey(revision, leader, self.states.clone(), self.unplaced.0)
    }

    pub fn raw_snapshot(&self, leases: Arc<Vec<ListedLease>>) -> RawSnapshot {
        let (settings, leader) = (&self.view.settings, self.leader());
        let health = leader.and_then(|it| it.report.as_ref()).map(|report| report.policy.clone());
        RawSnapshot {
            read_at_ms: self.now_ms,
            leader: leader.map(|leader| leader.row.name.clone()),
            last_round_at_ms: leader.and_then(|leader| leader.row.round_at_ms),
            policy: PolicyStatus::new(settings, health.unwrap_or_default()),
            frozen: settings.frozen,
            requirements: settings.requirements.to_vec(),
            drains: settings.drains.clone(),
            workers: self.view.workers().iter().map(|(&id, it)| self.worker(id, it)).collect(),
            leases,
            warnings: self.warnings(),
            write_blocker: None,
            has_only_pools: false,
            details: BTreeMap::new(),
        }
    }

    fn warnings(&self) -> Vec<String> {
        let view = self.view;
        let leaderless = self.leader().is_none() && self.living_workers().next().is_some();
        let unreadable = view.leases.invalid_keys() + view.members.unreadable();
        let warnings = [
            leaderless.then(|| "There is no leader, so nothing moves until one is elected; if this lasts, the workers' logs say why".into()),
            super::old_workers::warning(view, self.now_ms),
            (unreadable > 0).then(|| format!("Rows that cannot be read: {unreadable}")),
            (view.settings_fault.as_ref())
                .map(|fault| format!("The fleet's settings cannot be read: {fault}")),
            self.failed_warm_ups.first_key_value().map(|(key, (_, worker, error))| {
                let others = match self.failed_warm_ups.len() - 1 {
                    0 => String::new(),
                    count => format!(" (and {count} more)"),
                };
                format!("The warm-up of {key} failed on {}{others}: {error}", worker.row.name)
            }),
            (view.settings.replay.filter(|it| it.stage != ReplayStage::Done)).map(|_| {
                "A replay has not finished, and its leases may be paused; if it was interrupted, \
                 repeat it or undo it".into()
            }),
            self.living_workers().find_map(|worker| wrong_clock(worker, self.now_ms)),
            too_many_beats(self.living_workers().map(|worker| worker.row.duration())),
        ];
        let reports = view.workers().values().filter_map(|worker| worker.report.as_ref());
        let reported = BTreeSet::from_iter(reports.flat_map(|it| &it.warnings));
        warnings.into_iter().flatten().chain(reported.into_iter().take(10).cloned()).collect()
    }

    fn worker(&self, id: MemberId, WorkerView { row, report, .. }: &WorkerView) -> WorkerInfo {
        let leads = self.leader().is_some() && self.view.leadership.holder() == Some(id);
        let is_alive = self.states[&id] != WorkerState::Dead;
        let metrics = report.as_ref().filter(|_| is_alive).map(|report| report.metrics.clone());
        WorkerInfo {
            leader: leads,
            standby: row.standby && is_alive && !leads,
            capacity: row.capacity,
            max_leases: row.max_leases,
            lease_duration_ms: Some(row.duration_ms),
            joined_at_ms: Some(row.joined_at_ms),
            beats: Some(row.beats),
            beat_at_ms: Some(row.beat_at_ms),
            labels: report.as_ref().map(|report| report.labels.clone()).unwrap_or_default(),
            metrics: metrics.unwrap_or_default(),
            ..WorkerInfo::new(row.name.clone(), id.to_string(), self.states[&id])
        }
    }

    pub fn leases(&self) -> Arc<Vec<ListedLease>> {
        let living = self.states.keys().filter_map(|&id| Some((id, self.living(Some(id))?)));
        let owners: ByMember<_> = living
            .filter(|(_, worker)| worker.report.as_deref().is_none_or(has_nothing_to_add))
            .map(|(id, worker)| {
                (id, Arc::new(Owner { name: worker.row.name.clone(), id: Some(id.into()) }))
            })
            .collect();
        let leases = self.view.leases.listed().map(|lease| {
            let IndexedLease { key, row, summary, assignees, load } = lease;
            // Most leases simply run where they are assigned, and need no look at their rows.
            let is_ordinary = summary.is_plain && summary.is_runnable;
            let holder = summary.holder.filter(|&id| is_ordinary && assignees == [id]);
            match holder.and_then(|id| owners.get(&id)) {
                Some(owner) => ListedLease::held(key.clone(), Arc::clone(owner), load),
                None => self.lease(key, row, assignees).into(),
            }
        });
        let mut listed = Vec::with_capacity(self.view.leases.len());
        listed.extend(leases);
        Arc::new(listed)
    }

    pub fn lease(
        &self,
        key: &Key,
        row: Result<&LeaseRow, &Unreadable>,
        assignees: &[MemberId],
    ) -> LeaseInfo {
        let row = match row {
            Ok(row) => row,
            Err(fault) => {
                return LeaseInfo {
                    why: Some(format!("its row cannot be read: {fault}")),
                    remedy: Some("Repair or delete the row in the store.".into()),
                    ..LeaseInfo::new(key.clone(), LeaseState::Unreadable)
                };
            }
        };
        let (lease, owner) = (self.view.location(key, row, assignees), self.living(row.holder));
        let next = assignees.iter().copied().find(|&id| Some(id) != row.holder);
        let next = self.living(next);
        let state = self.state(lease, owner, next);
        let why = match (owner, state) {
            (None, _) => Some(self.why_unheld(lease)),
            (Some(owner), LeaseState::Stalled) if has_schedules(owner) && next.is_some() => Some((
                "its scheduled run is overdue, and its move waits for the run in progress".into(),
                Some("To cut that run short, restart its handler. A time limit would end it."),
            )),
            (Some(owner), LeaseState::Stalled) if has_schedules(owner) => Some((
                "its scheduled run is overdue".into(),
                Some(
                    "It waits for a run that overruns, for room under its worker's cap on runs, or for a \
                     wrong clock. A time limit or a spread of start times helps with the first two.",
                ),
            )),
            (_, LeaseState::Stalled) => Some((
                "work is waiting and its handler makes no progress".into(),
                Some("Look at that worker's logs. If its handler is stuck, restart it."),
            )),
            (_, LeaseState::Held) => self.why_unmoved(key, row),
            _ => None,
        };
        LeaseInfo {
            owner: owner.map(|owner| owner.row.name.clone()),
            owner_id: owner.and(row.holder).map(String::from),
            address: owner.and(row.holder_address()).map(|(address, _)| address.clone()),
            destination: next.map(|worker| worker.row.name.clone()),
            remedy: why.as_ref().and_then(|(_, remedy)| remedy.map(str::to_owned)),
            why: why.map(|(why, _)| why),
            token: row.token,
            taken_at_ms: row.taken_at_ms,
            checkpoint: row.checkpoint.clone(),
            checkpoint_at_ms: row.checkpoint.as_ref().and(row.checkpoint_at_ms),
            schedule: self.schedule(key, row, owner),
            load: lease.load,
            pin: row.pin.clone(),
            requested: row.requested_destination().filter(|&to| self.living(Some(to)).is_some()),
            parents: row.parents.clone(),
            labels: row.labels.clone(),
            ..LeaseInfo::new(key.clone(), state)
        }
        .with_lag(owner.or(next).and_then(|worker| worker.lag(key)))
        .with_failure(row.failure.as_deref(), row.holder_duration())
    }

    /// A row keeps its progress under a worker that has no schedule, in case that is rolled back.
    fn schedule(
        &self,
        key: &Key,
        row: &LeaseRow,
        owner: Option<&WorkerView>,
    ) -> Option<ScheduleInfo> {
        let report = owner.and_then(|it| it.report.as_deref());
        let is_unscheduled =
            report.is_some_and(|it| !it.has_schedules && it.held.get(key).is_some());
        let info =
            ScheduleInfo::of(row, owner.is_some(), self.now_ms).filter(|_| !is_unscheduled)?;
        let is_stalled = report.is_some_and(|it| it.stalled.contains(key));
        Some(ScheduleInfo { overdue: info.overdue || is_stalled, ..info })
    }

    fn state(
        &self,
        lease: LeaseLocation,
        owner: Option<&WorkerView>,
        next: Option<&WorkerView>,
    ) -> LeaseState {
        let LeaseLocation { key, row, .. } = lease;
        let stalls =
            |it: &WorkerView| it.report.as_ref().is_some_and(|it| it.stalled.contains(key));
        // The gap in a handoff counts as moving, not as unheld.
        let awaited = |next: &WorkerView| {
            row.handed_over_at_ms.is_some() && obstacle(self.view, key, row, next).is_none()
        };
        match owner {
            _ if row.finished => LeaseState::Finished,
            _ if row.paused => LeaseState::Paused,
            _ if self.view.leases.awaited_parent(row).is_some() => LeaseState::Waiting,
            _ if row.failure.is_some() && owner.or(next).is_some() => LeaseState::Failing,
            None if next.is_some_and(awaited) => LeaseState::Moving,
            None => LeaseState::Unheld,
            // A move waits for a run in progress, also for one that hangs.
            Some(owner) if has_schedules(owner) && stalls(owner) => LeaseState::Stalled,
            Some(_) if lease.warming_on.is_some() => LeaseState::Warming,
            Some(_) if lease.destination() != row.holder => LeaseState::Moving,
            Some(owner) if !self.labelled_workers.may_run(row, owner) => LeaseState::Moving,
            Some(owner) if stalls(owner) => LeaseState::Stalled,
            Some(_) => LeaseState::Held,
        }
    }

    fn why_unmoved(&self, key: &Key, row: &LeaseRow) -> Option<Diagnosis> {
        let &(id, worker, error) = self.failed_warm_ups.get(key)?;
        let why = format!("its warm-up failed on {}: {error}", worker.row.name);
        let remedy =
            "Look at that worker's logs. The move may be tried again after six lease durations.";
        (row.holder != Some(id)).then_some((why, Some(remedy)))
    }

    fn why_unheld(&self, lease: LeaseLocation) -> Diagnosis {
        let LeaseLocation { key, row, .. } = lease;
        if row.finished {
            let remedy = Some("To run it again, rewind and resume it.");
            return ("it is finished".into(), remedy);
        } else if row.paused {
            return ("it is paused".into(), Some("Resume it."));
        } else if let Some(parent) = self.view.leases.awaited_parent(row) {
            return (format!("it waits for its parent {parent} to finish"), None);
        } else if self.is_locked {
            return (self.unplaced.0.into(), self.unplaced.1);
        } else if let Some(diagnosis) = self.labelled_workers.why_none_takes(lease) {
            return diagnosis;
        } else if let Some(worker) = self.living(lease.destination()) {
            let soon = || (format!("{} is about to take it", worker.row.name), None);
            return obstacle(self.view, key, row, worker).unwrap_or_else(soon);
        }
        match &row.pin {
            Some(pin) if !self.living_workers().any(|worker| worker.row.name == *pin) => (
                format!("it is pinned to {pin}, and no worker of that name is running"),
                Some("Start that worker, or unpin the lease."),
            ),
            Some(pin) if self.leader().is_some() => (
                format!(
                    "it is pinned to {pin}, which is full, not taking leases, or about to take it"
                ),
                Some("If this lasts, make room on that worker, or unpin the lease."),
            ),
            _ if self.declined.contains(key) => {
                ("a worker declines it, and no other can take it yet".into(), MORE_ROOM)
            }
            _ => (self.unplaced.0.into(), self.unplaced.1),
        }
    }

    fn why_unplaced(&self) -> (&'static str, Option<&'static str>) {
        let open = self.states.iter().filter(|&(_, &state)| state == WorkerState::Live);
        let open: Vec<_> = open.map(|(id, _)| &self.view.workers()[id]).collect();
        if self.living_workers().next().is_none() {
            ("no worker is running", Some("Start a worker."))
        } else if self.leader().is_none() {
            ("there is no leader yet", Some("If this lasts, read the workers' logs."))
        } else if open.is_empty() {
            let remedy = Some("Start another worker, or undrain one.");
            ("every worker is draining, leaving, silent, set aside or closed to new leases", remedy)
        } else if open.iter().all(|worker| worker.is_full()) {
            ("every worker that takes leases is at its cap", MORE_ROOM)
        } else {
            ("the leader is about to place it, or keeps it for a worker that is restarting", None)
        }
    }
}

fn declines(worker: &WorkerView, key: &Key) -> bool {
    worker.report.as_ref().is_some_and(|report| report.declined.contains(key))
}

/// What prevents a worker from taking a lease that is assigned to it.
fn obstacle(view: &FleetView, key: &Key, row: &LeaseRow, worker: &WorkerView) -> Option<Diagnosis> {
    let name = &worker.row.name;
    Some(if declines(worker, key) {
        let why = "gave it back or has a stuck handler for it, and no other worker can take it";
        (format!("{name} {why}"), MORE_ROOM)
    } else if worker.report.as_ref().is_some_and(|report| report.closed) {
        (format!("{name} has stopped taking leases, and no other worker can take it"), MORE_ROOM)
    } else if row.holder.is_some_and(|id| !view.members.row(id).is_some_and(|it| it.ended)) {
        (format!("{name} waits for its last holder's lease to run out"), None)
    } else {
        return None;
    })
}

fn has_nothing_to_add(report: &Report) -> bool {
    report.stalled.is_empty() && !report.lease_metrics.has_backlogs()
}

fn has_schedules(worker: &WorkerView) -> bool {
    worker.report.as_ref().is_some_and(|report| report.has_schedules)
}

fn wrong_clock(worker: &WorkerView, now_ms: u64) -> Option<String> {
    let offset = Duration::from_secs(worker.row.beat_at_ms.abs_diff(now_ms) / 1000);
    let direction = if worker.row.beat_at_ms > now_ms { "ahead of" } else { "behind" };
    (has_schedules(worker) && offset > worker.row.duration() * STALL_AFTER).then(|| {
        let (name, offset) = (&worker.row.name, humantime::format_duration(offset));
        format!("The clock of {name} is {offset} {direction} this machine's, and its schedules follow it")
    })
}

fn too_many_beats(lease_durations: impl Iterator<Item = Duration>) -> Option<String> {
    let beats: f64 = lease_durations.map(|lease| 10.0 / lease.as_secs_f64()).sum();
    (beats > MANY_BEATS_A_SECOND).then(|| {
        format!(
            "The workers beat {beats:.0} times a second, and leases on DynamoDB lapse past about \
             3000; raise the lease duration"
        )
    })
}

fn worker_state(view: &FleetView, id: MemberId, worker: &WorkerView, now_ms: u64) -> WorkerState {
    // One read cannot show whether a counter moves, so until then the time of the beat is used.
    let since_last_beat = Duration::from_millis(now_ms.saturating_sub(worker.row.beat_at_ms));
    let silence = view.members.get(id).map_or(since_last_beat, |seen| {
        if seen.was_seen_beating() { seen.silence() } else { seen.silence().max(since_last_beat) }
    });
    match WorkerStatus::of(view, id, worker) {
        _ if silence > worker.row.duration() => WorkerState::Dead,
        WorkerStatus::Leaving => WorkerState::Leaving,
        _ if silence > worker.row.duration() / 4 => WorkerState::Silent,
        WorkerStatus::Silent => WorkerState::Silent,
        WorkerStatus::Draining => WorkerState::Draining,
        WorkerStatus::Closed => WorkerState::Closed,
        WorkerStatus::SetAside => WorkerState::SetAside,
        WorkerStatus::Open | WorkerStatus::Suspect => WorkerState::Live,
    }
}

#[cfg(test)]
mod tests {
    use std::iter::repeat_n;

    use super::*;

    #[test]
    fn a_fleet_is_warned_before_its_beats_are_throttled() {
        let fleet = |workers, seconds| repeat_n(Duration::from_secs(seconds), workers);
        assert_eq!(too_many_beats(fleet(2_000, 10)), None);
        assert_eq!(too_many_beats(fleet(5_000, 30)), None);
        let warning = too_many_beats(fleet(2_000, 10).chain(fleet(10, 1))).unwrap();
        assert!(warning.starts_with("The workers beat 2100 times a second"), "{warning}");
    }
}
