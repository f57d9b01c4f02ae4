//! Describing each lease and worker for operators.

use std::collections::BTreeMap;
use std::time::Duration;

use super::WatchedFleet;
use crate::admin::{LeaseInfo, LeaseState, WorkerInfo, WorkerState};
use crate::kcl::observations::LeaseObservation;
use crate::kcl::rows::LeaseHealth;
use crate::kcl::view::{WorkerObservation, id_of};
use crate::kcl::{LeaseRecord, Mode};
use crate::names::{Checkpoint, Key, WorkerName};
use crate::placement::WorkerStatus;

/// Why a lease is in its state, and what an operator can do about it.
type Diagnosis = Option<(String, Option<&'static str>)>;

impl WatchedFleet {
    fn is_led(&self) -> bool {
        self.migration.is_some_and(|migration| migration.mode() == Mode::Leader)
    }

    pub(super) fn lease(&self, key: &Key) -> Option<LeaseInfo> {
        let view = &self.view;
        if let Some(fault) = view.scan.malformed_leases.get(key.as_str()) {
            return Some(LeaseInfo {
                why: Some(format!("its row is malformed: {fault}")),
                remedy: Some(
                    "Fix or delete the row. Before KCL 3.5, it fails Java's scans too.".into(),
                ),
                ..LeaseInfo::new(key.clone(), LeaseState::Unreadable)
            });
        }
        let (lease, observation) = view.scan.leases.get(key).zip(view.observations.get(key))?;
        let stopped = observation.has_stopped(view.now, view.intervals);
        let owner = lease.holder.clone().filter(|_| !stopped);
        let (state, why) = self.state(lease, observation, stopped);
        let (why, remedy) = why.filter(|_| owner.is_none() || state == LeaseState::Stalled).unzip();
        Some(
            LeaseInfo {
                owner_id: owner.as_deref().map(|name| id_of(name).to_string()),
                owner,
                destination: lease.successor.clone(),
                why,
                remedy: remedy.flatten().map(str::to_owned),
                checkpoint: Checkpoint::new(lease.checkpoint.to_string()).ok(),
                load: lease.bytes_a_second(),
                pin: view.pin(key),
                requested: view.requested(key),
                parents: lease.parent_keys().collect(),
                labels: lease.stream_label(),
                details: details(lease, stopped.then(|| observation.still_for(view.now))),
                ..LeaseInfo::new(key.clone(), state)
            }
            .with_lag(health(lease).and_then(|it| it.lag).filter(|_| !stopped))
            .with_failure(health(lease).and_then(|it| it.failure.as_ref()), view.intervals.lease()),
        )
    }

    fn state(
        &self,
        lease: &LeaseRecord,
        observation: &LeaseObservation,
        stopped: bool,
    ) -> (LeaseState, Diagnosis) {
        let view = &self.view;
        if lease.is_finished() {
            return (LeaseState::Finished, Some(("its shard has ended".into(), None)));
        } else if let Some(parent) = view.scan.awaited_parent(lease) {
            let why = format!("it waits for its parent {parent} to finish");
            return (LeaseState::Waiting, Some((why, None)));
        }
        let remedy = Some(if self.is_led() {
            "The leader assigns it, if there is one and a worker has room."
        } else {
            "A worker takes it at its next pass, if one has room."
        });
        match (&lease.holder, &lease.successor) {
            (None, _) => {
                let pinned = view.pin(&lease.key).map(|pin| format!(", and is pinned to {pin}"));
                (
                    LeaseState::Unheld,
                    Some((format!("it has no owner{}", pinned.unwrap_or_default()), remedy)),
                )
            }
            (Some(holder), _) if stopped => (
                LeaseState::Unheld,
                Some((format!("its counter has stopped under {holder}"), remedy)),
            ),
            (_, Some(next)) if observation.is_stuck_in_handoff(view.now, view.intervals) => {
                let remedy =
                    "Restart that worker, or lead with Leasehold, which completes such handoffs.";
                (
                    LeaseState::Stalled,
                    Some((format!("its handoff to {next} is stuck"), Some(remedy))),
                )
            }
            _ if health(lease).is_some_and(|it| it.failure.is_some()) => {
                (LeaseState::Failing, None)
            }
            _ if health(lease).is_some_and(|it| it.stalled) => {
                let why = "work is waiting and its handler makes no progress";
                (LeaseState::Stalled, Some((why.into(), Some("Look at that worker's logs."))))
            }
            (_, None) if !observation.awaits_pickup() => (LeaseState::Held, None),
            _ => (LeaseState::Moving, None),
        }
    }

    pub(super) fn worker(
        &self,
        name: &WorkerName,
        worker: &WorkerObservation,
        leader: bool,
    ) -> WorkerInfo {
        let state = match self.view.status(name, worker) {
            _ if worker.has_lapsed() => WorkerState::Dead,
            WorkerStatus::Silent => WorkerState::Silent,
            WorkerStatus::Draining => WorkerState::Draining,
            WorkerStatus::Closed => WorkerState::Closed,
            _ => WorkerState::Live,
        };
        let row = self.view.scan.workers.get(name);
        let reported = row.map(|row| format!("{} ago", in_seconds(row.age(self.view.now_ms))));
        WorkerInfo {
            leader,
            metrics: row.map(|row| row.metrics()).unwrap_or_default(),
            details: present([("Last report", reported)]),
            ..WorkerInfo::new(name.clone(), id_of(name).to_string(), state)
        }
    }
}

fn health(lease: &LeaseRecord) -> Option<&LeaseHealth> {
    lease.health.as_ref().filter(|it| lease.holder.as_ref() == Some(&it.holder))
}

fn details(lease: &LeaseRecord, stopped_for: Option<Duration>) -> BTreeMap<String, String> {
    let range = lease.shard.hash_range.as_ref();
    present([
        ("Counter", Some(lease.counter.to_string())),
        ("Counter still for at least", stopped_for.map(in_seconds)),
        ("Owner switches since the checkpoint", Some(lease.switches.to_string())),
        ("Pending checkpoint", lease.pending.as_ref().map(|it| it.position.to_string())),
        ("Throughput", lease.throughput.map(|kib| format!("{kib:.2} KiB/s"))),
        ("Child shards", Some(lease.children.join(", ")).filter(|it| !it.is_empty())),
        ("Hash keys", range.map(|it| format!("{} to {}", it.start(), it.end()))),
    ])
}

pub(super) fn present<const N: usize>(
    facts: [(&str, Option<String>); N],
) -> BTreeMap<String, String> {
    facts.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

fn in_seconds(span: Duration) -> String {
    humantime::format_duration(Duration::from_secs(span.as_secs())).to_string()
}
