//! Turning a view into what people read. Wall clocks are used here, and decide nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use super::info::{
    LeaseCounts, LeaseInfo, LeaseState, PolicyState, PolicyStatus, Status, WorkerInfo, WorkerState,
};
use crate::fleet::placement::{Shadowing, Standing};
use crate::fleet::view::{View, Worker};
use crate::names::{Key, MemberId};
use crate::policy::Activation;
use crate::store::Unreadable;
use crate::tenancy::LeaseRow;

pub(crate) struct Describer<'a> {
    view: &'a View,
    states: BTreeMap<MemberId, WorkerState>,
    /// Why a lease that the leader has not placed has no holder.
    unplaced: &'static str,
}

impl<'a> Describer<'a> {
    pub(super) fn new(view: &'a View, now_ms: u64) -> Self {
        let states =
            view.workers().iter().map(|(&id, it)| (id, worker_state(view, id, it, now_ms)));
        let mut describer = Self { view, states: states.collect(), unplaced: "" };
        describer.unplaced = describer.why_unplaced();
        describer
    }

    fn living(&self, id: Option<MemberId>) -> Option<&'a Worker> {
        id.filter(|id| self.states.get(id) != Some(&WorkerState::Dead))
            .and_then(|id| self.view.workers().get(&id))
    }

    fn living_workers(&self) -> impl Iterator<Item = &'a Worker> {
        self.states.keys().filter_map(|&id| self.living(Some(id)))
    }

    fn leader(&self) -> Option<&'a Worker> {
        self.living(self.view.leadership.holder())
    }

    pub fn status(&self, app: &str) -> Status {
        let states = self.view.leases.listed_after(None).map(|(key, row)| self.state(key, row));
        let leases = states.fold(LeaseCounts::default(), LeaseCounts::with);
        Status {
            app: app.to_owned(),
            leader: self.leader().map(|leader| leader.row.name.clone()),
            policy: self.policy(),
            workers: self.living_workers().count(),
            leases,
            drains: self.view.settings.drains.iter().cloned().collect(),
            warnings: self.warnings(leases),
        }
    }

    fn policy(&self) -> PolicyStatus {
        let settings = &self.view.settings;
        let report = self.leader().and_then(|leader| leader.report.as_ref());
        let mut health = report.map(|report| report.policy.clone()).unwrap_or_default();
        let shadowed = health.shadow.take();
        // The leader may not have heard of a swap yet.
        let health = Some(health).filter(|it| it.of == Some(settings.active())).unwrap_or_default();
        let shadow = settings.shadow.clone().map(|Activation { name, digest, .. }| {
            shadowed
                .filter(|it| it.digest == digest)
                .unwrap_or_else(|| Shadowing::new(name, digest))
        });
        PolicyStatus {
            active: settings.active(),
            state: match (health.set_aside, &health.failure) {
                (true, _) => PolicyState::SetAside,
                (false, Some(_)) => PolicyState::Failing,
                (false, None) => PolicyState::Healthy,
            },
            error: health.failure.as_ref().map(|failure| failure.cause.clone()),
            log: health.failure.map(|failure| failure.log).unwrap_or_default(),
            dropped: health.dropped,
            previous: settings.previous.clone(),
            shadow,
        }
    }

    fn warnings(&self, leases: LeaseCounts) -> Vec<String> {
        let view = self.view;
        let unreadable = leases.unreadable + view.leases.strays() + view.roster.unreadable();
        let rows = (unreadable > 0).then(|| format!("rows that cannot be read: {unreadable}"));
        let settings = (view.settings_fault.as_ref())
            .map(|fault| format!("the fleet's settings cannot be read: {fault}"));
        rows.into_iter().chain(settings).collect()
    }

    /// In the order of their names.
    pub fn workers(&self) -> Vec<WorkerInfo> {
        let mut totals = BTreeMap::<MemberId, (usize, f64)>::new();
        for (key, row) in self.view.leases.rows() {
            if let Some(id) = row.holder.filter(|&id| self.living(Some(id)).is_some()) {
                let (leases, load) = totals.entry(id).or_default();
                *leases += 1;
                *load += self.view.load(key).unwrap_or_default();
            }
        }
        let workers = self.view.workers().iter().map(|(&id, worker)| {
            let (leases, load) = totals.get(&id).copied().unwrap_or_default();
            let report = worker.report.as_deref();
            let leads = self.leader().is_some() && self.view.leadership.holder() == Some(id);
            WorkerInfo {
                name: worker.row.name.clone(),
                id: id.to_string(),
                state: self.states[&id],
                leases,
                load,
                leader: leads,
                standby: worker.row.standby && !leads,
                capacity: worker.row.capacity,
                max_leases: worker.row.max_leases,
                labels: report.map(|report| report.labels.clone()).unwrap_or_default(),
                metrics: report.map(|report| report.metrics.clone()).unwrap_or_default(),
            }
        });
        let mut workers: Vec<_> = workers.collect();
        workers.sort_by(|one, other| one.name.cmp(&other.name));
        workers
    }

    /// From the view alone, so without checkpoints.
    #[cfg(feature = "http")]
    pub fn leases(&self) -> impl Iterator<Item = LeaseInfo> {
        self.view.leases.listed_after(None).map(|(key, row)| self.lease(key, row))
    }

    pub(super) fn lease(&self, key: &Key, found: &Result<LeaseRow, Unreadable>) -> LeaseInfo {
        let row = found.as_ref().ok();
        let holder = row.and_then(|row| row.holder);
        let owner = self.living(holder);
        let destination = self.view.assignees(key).find(|&id| Some(id) != holder);
        LeaseInfo {
            key: key.clone(),
            state: self.state(key, found),
            owner: owner.map(|owner| owner.row.name.clone()),
            destination: self.living(destination).map(|worker| worker.row.name.clone()),
            why: owner.is_none().then(|| self.why(key, found)),
            token: row.and_then(|row| row.token),
            checkpoint: row.and_then(|row| row.checkpoint.clone()),
            load: self.view.load(key),
            pin: row.and_then(|row| row.pin.clone()),
            parents: row.map(|row| row.parents.clone()).unwrap_or_default(),
            labels: row.map(|row| row.labels.clone()).unwrap_or_default(),
            owner_id: owner.and(holder).map(String::from),
        }
    }

    fn state(&self, key: &Key, row: &Result<LeaseRow, Unreadable>) -> LeaseState {
        match row {
            Err(_) => LeaseState::Unreadable,
            Ok(row) if row.finished => LeaseState::Finished,
            Ok(row) if row.paused => LeaseState::Paused,
            Ok(row) if self.view.leases.awaited_parent(row).is_some() => LeaseState::Waiting,
            Ok(row) if self.living(row.holder).is_none() => LeaseState::Unheld,
            Ok(row) if self.view.destination(key, row) != row.holder => LeaseState::Moving,
            Ok(_) => LeaseState::Held,
        }
    }

    fn why(&self, key: &Key, row: &Result<LeaseRow, Unreadable>) -> String {
        let row = match row {
            Err(fault) => return format!("its row cannot be read: {fault}"),
            Ok(row) if row.finished => return "it is finished".into(),
            Ok(row) if row.paused => return "it is paused".into(),
            Ok(row) => row,
        };
        if let Some(parent) = self.view.leases.awaited_parent(row) {
            return format!("it waits for its parent {parent} to finish");
        }
        if let Some(worker) = self.living(self.view.destination(key, row)) {
            return why_untaken(self.view, key, row, worker);
        }
        match &row.pin {
            Some(pin) if !self.living_workers().any(|worker| worker.row.name == *pin) => {
                format!("it is pinned to {pin}, and no worker of that name is running")
            }
            Some(pin) if self.leader().is_some() => {
                format!(
                    "it is pinned to {pin}, which is full, not taking leases, or about to take it"
                )
            }
            _ if self.living_workers().any(|worker| declines(worker, key)) => {
                "a worker declines it, and no other can take it yet".into()
            }
            _ => self.unplaced.into(),
        }
    }

    fn why_unplaced(&self) -> &'static str {
        let open = self.states.iter().filter(|&(_, &state)| state == WorkerState::Live);
        let open: Vec<_> = open.map(|(id, _)| &self.view.workers()[id]).collect();
        let is_full = |worker: &&Worker| {
            worker.row.max_leases.is_some_and(|cap| worker.assigned_keys().count() >= cap as usize)
        };
        if self.living_workers().next().is_none() {
            "no worker is running"
        } else if self.leader().is_none() {
            "there is no leader to place it yet"
        } else if open.is_empty() {
            "every worker is draining, leaving, silent or closed to new leases"
        } else if open.iter().all(is_full) {
            "every worker that takes leases is at its cap"
        } else {
            "the leader is about to place it, or keeps it for a worker that is restarting"
        }
    }
}

fn declines(worker: &Worker, key: &Key) -> bool {
    worker.report.as_ref().is_some_and(|report| report.declined.contains(key))
}

fn why_untaken(view: &View, key: &Key, row: &LeaseRow, worker: &Worker) -> String {
    let name = &worker.row.name;
    if let Some(error) = worker.failure(key) {
        format!("its handler fails on {name}: {error}")
    } else if declines(worker, key) {
        format!(
            "{name} gave it back or has a stuck handler for it, and no other worker can take it"
        )
    } else if worker.report.as_ref().is_some_and(|report| report.closed) {
        format!("{name} has stopped taking leases, and no other worker can take it")
    } else if row.holder.is_some_and(|id| !view.roster.row(id).is_some_and(|it| it.ended)) {
        format!("{name} waits for its last holder's lease to run out")
    } else {
        format!("{name} is about to take it")
    }
}

fn worker_state(view: &View, id: MemberId, worker: &Worker, now_ms: u64) -> WorkerState {
    // One look at a counter cannot tell whether it moves, so until then the beat's time is used.
    let stamped = Duration::from_millis(now_ms.saturating_sub(worker.row.beat_at_ms));
    let silence = view.roster.get(id).map_or(stamped, |seen| match seen.was_seen_beating() {
        true => seen.silence(),
        false => seen.silence().max(stamped),
    });
    match Standing::of(view, id, worker) {
        _ if silence > worker.row.duration() => WorkerState::Dead,
        Standing::Leaving => WorkerState::Leaving,
        _ if silence > worker.row.duration() / 4 => WorkerState::Silent,
        Standing::Silent => WorkerState::Silent,
        Standing::Draining => WorkerState::Draining,
        Standing::Closed => WorkerState::Closed,
        Standing::Open | Standing::Suspect => WorkerState::Live,
    }
}
