//! `leasehold status`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::options::{FleetOptions, IfMissing};
use super::output::{Format, or_dash, table};
use crate::info::{LeaseState, Status, WorkerInfo};
use crate::{Key, Result};

const KEYS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    format: Format,
}

/// As JSON it is the same as `GET /api/v1/status`.
#[derive(Serialize)]
struct Overview {
    #[serde(flatten)]
    status: Status,
    #[serde(skip)]
    workers: Vec<WorkerInfo>,
    /// The leases that should run and do not, by reason.
    #[serde(skip)]
    idle: BTreeMap<String, Vec<Key>>,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let admin = fleet.admin(IfMissing::Refuse).await?;
    let overview = admin.describe(|fleet| {
        let mut idle = BTreeMap::<_, Vec<_>>::new();
        for lease in fleet.leases() {
            if matches!(lease.state, LeaseState::Unheld | LeaseState::Unreadable) {
                idle.entry(lease.why.unwrap_or_default()).or_default().push(lease.key);
            }
        }
        Overview { status: fleet.status(admin.app()), workers: fleet.workers(), idle }
    });
    options.format.print(&overview.await?, |overview| {
        [summary(&overview.status), workers(&overview.workers), idle(&overview.idle)].join("\n")
    });
    Ok(())
}

fn summary(status: &Status) -> String {
    let (leases, policy) = (status.leases, &status.policy);
    let counts = [
        (leases.held, "held"),
        (leases.moving, "moving"),
        (leases.unheld, "unheld"),
        (leases.paused, "paused"),
        (leases.waiting, "waiting"),
        (leases.finished, "finished"),
        (leases.unreadable, "unreadable"),
    ];
    let counts = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, state)| format!(", {count} {state}"));
    let active = &policy.active;
    let mut rows = vec![
        ("App", status.app.clone()),
        ("Leader", status.leader.as_deref().unwrap_or("none").to_owned()),
        ("Policy", format!("{}@{} {}", active.name, active.digest.short(), active.settings)),
    ];
    rows.extend(policy.error.iter().map(|error| ("", format!("{}: {error}", policy.state))));
    rows.extend(policy.log.iter().map(|line| ("", format!("it logged: {line}"))));
    rows.extend(
        policy.shadow.iter().map(|it| ("Shadow", format!("{}@{}", it.name, it.digest.short()))),
    );
    rows.push(("Leases", format!("{} in all{}", leases.total, counts.collect::<String>())));
    rows.extend(status.drains.iter().map(|name| ("Draining", name.to_string())));
    rows.extend(status.warnings.iter().map(|warning| ("Warning", warning.clone())));
    table(&[], rows.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

fn workers(workers: &[WorkerInfo]) -> String {
    if workers.is_empty() {
        return "No worker is running. Start one with `leasehold run`.\n".into();
    }
    let rows = workers.iter().map(|worker| {
        let role = worker.leader.then_some("leader").or(worker.standby.then_some("standby"));
        [
            worker.name.to_string(),
            worker.state.to_string(),
            or_dash(role),
            worker.leases.to_string(),
            format!("{:.1}", worker.load),
            or_dash(worker.metrics.get("cpu").map(|cpu| format!("{cpu:.0}%"))),
        ]
    });
    table(&["WORKER", "STATE", "ROLE", "LEASES", "LOAD", "CPU"], rows)
}

fn idle(idle: &BTreeMap<String, Vec<Key>>) -> String {
    let lines = idle.iter().map(|(why, keys)| {
        let shown = keys[..keys.len().min(KEYS_SHOWN)].join(", ");
        let rest = keys.len().saturating_sub(KEYS_SHOWN);
        let rest = if rest > 0 { format!(" and {rest} more") } else { String::new() };
        format!("Not running: {shown}{rest}: {why}\n")
    });
    lines.collect()
}
