//! Saying why a lease with required labels has no holder.

use std::collections::BTreeMap;

use super::WorkerState;
use super::format_labels;
use crate::fleet::rows::Requirements;
use crate::fleet::view::{FleetView, LeaseLocation, WorkerView};
use crate::lease::LeaseRow;
use crate::names::{Labels, MemberId, WorkerName};

const NO_WORKER: &str =
    "Start a worker with those labels, or change the lease's labels or the requirements.";
const NO_ROOM: &str = "Start another worker with those labels, or make room on one.";
const BAD_PIN: &str = "Unpin the lease, or pin it to a worker with those labels.";

/// The living workers, grouped by their required labels.
pub(super) struct LabelledWorkers<'a> {
    requirements: &'a Requirements,
    groups: BTreeMap<Labels, Group<'a>>,
}

#[derive(Default)]
struct Group<'a> {
    names: Vec<&'a WorkerName>,
    has_room: bool,
}

impl<'a> LabelledWorkers<'a> {
    pub fn new(view: &'a FleetView, states: &BTreeMap<MemberId, WorkerState>) -> Self {
        let (requirements, mut groups) = (&view.settings.requirements, BTreeMap::<_, Group>::new());
        let workers = view.workers().iter().filter(|_| !requirements.is_empty());
        for (id, worker) in workers.filter(|(id, _)| states[id] != WorkerState::Dead) {
            let labels = worker.report.as_ref().map(|report| requirements.among(&report.labels));
            let group = groups.entry(labels.unwrap_or_default()).or_default();
            group.names.push(&worker.row.name);
            group.has_room |= states[id] == WorkerState::Live && !worker.is_full();
        }
        Self { requirements, groups }
    }

    pub fn may_run(&self, row: &LeaseRow, worker: &WorkerView) -> bool {
        let report = worker.report.as_ref();
        report.is_none_or(|report| self.requirements.are_met(&row.labels, &report.labels))
    }

    /// With its remedy. `None` if its required labels are not what keeps it waiting.
    pub fn why_none_takes(&self, lease: LeaseLocation) -> Option<(String, Option<&'static str>)> {
        let needs = format_labels(&self.requirements.among(&lease.row.labels))?;
        let is_met = |labels| self.requirements.are_met(&lease.row.labels, labels);
        let eligible = || self.groups.iter().filter(|(labels, _)| is_met(labels)).map(|it| it.1);
        let is_misplaced = |pin: &&WorkerName| {
            let has_it = |group: &Group| group.names.contains(pin);
            self.groups.values().any(has_it) && !eligible().any(has_it)
        };
        let is_unplaced = lease.assignees.is_empty() && lease.row.pin.is_none();
        let (obstacle, remedy) = if eligible().next().is_none() {
            ("no running worker has that".to_owned(), NO_WORKER)
        } else if let Some(pin) = lease.row.pin.as_ref().filter(is_misplaced) {
            (format!("it is pinned to {pin}, which lacks that"), BAD_PIN)
        } else if is_unplaced && !eligible().any(|group| group.has_room) {
            ("every worker that has that is full or not taking leases".to_owned(), NO_ROOM)
        } else {
            return None;
        };
        Some((format!("it requires {needs}, and {obstacle}"), Some(remedy)))
    }
}
