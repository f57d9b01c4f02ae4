//! `leasehold worker`.

use std::time::Duration;

use serde_json::json;

use super::guard::{Guard, report};
use super::options::{FleetOptions, IfMissing, duration};
use super::output::{OutputFormat, ago, fields, or_dash, table, with_progress};
use super::status;
use crate::admin::format_labels;
use crate::admin::operation::Operation;
use crate::admin::wording::{amount, percent};
use crate::info::WorkerInfo;
use crate::{Admin, Result, WorkerName};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the workers, in the order of their names
    List,
    /// Show a worker's beats, metrics and labels
    Show { name: String },
    /// Move every lease off a worker, and give it no more
    Drain {
        name: WorkerName,
        /// Return only once it holds nothing
        #[arg(long)]
        wait: bool,
        /// How long to wait before failing
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5m", requires = "wait")]
        timeout: Duration,
        #[command(flatten)]
        guard: Guard,
    },
    /// Let a drained worker have leases again
    Undrain {
        name: WorkerName,
        #[command(flatten)]
        guard: Guard,
    },
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let admin = fleet.admin(IfMissing::Refuse).await?;
    match command {
        Command::List => format.print(&admin.workers().await?, |workers| list(workers)),
        Command::Show { name } => format.print(&admin.workers_named(&name).await?, |workers| {
            Vec::from_iter(workers.iter().map(describe)).join("\n")
        }),
        Command::Drain { name, wait, timeout, guard } => {
            drain(&admin, name, wait.then_some(timeout), &guard, format).await?
        }
        Command::Undrain { name, guard } => {
            let operation = Operation::Undrain { worker: name.clone() };
            let as_json = async |_: &_| Ok(json!({ "undrained": name }));
            guard.perform(&admin, operation, format, as_json).await?
        }
    }
    Ok(())
}

async fn drain(
    admin: &Admin,
    name: WorkerName,
    wait: Option<Duration>,
    guard: &Guard,
    format: OutputFormat,
) -> Result<()> {
    let mut held = 0;
    if wait.is_some() {
        held = admin.workers_named(&name).await?.iter().map(|worker| worker.leases).sum();
    }
    let operation = Operation::Drain { worker: name.clone() };
    let Some(mut outcome) = guard.make(admin, operation, format).await? else { return Ok(()) };
    let drain = with_progress(admin, "Draining", held).drain_progress(&name, wait).await?;
    let progress = format!("Draining {}.", status::drain(&drain));
    outcome.message =
        if outcome.changed { progress } else { format!("{} {progress}", outcome.message) };
    report(&outcome, &drain, format);
    Ok(())
}

pub(super) fn list(workers: &[WorkerInfo]) -> String {
    if workers.is_empty() {
        return "No worker is running. Start one with `leasehold run`.\n".into();
    }
    let rows = workers.iter().map(|worker| {
        [
            worker.name.to_string(),
            worker.state.to_string(),
            or_dash(worker.role()),
            worker.leases.to_string(),
            amount(worker.load),
            or_dash(worker.metrics.get("cpu").copied().map(percent)),
            format_labels(&worker.labels).unwrap_or_default(),
        ]
    });
    table(&["WORKER", "STATE", "ROLE", "LEASES", "LOAD", "CPU", "LABELS"], rows)
}

fn describe(worker: &WorkerInfo) -> String {
    let beats = worker.beats.zip(worker.beat_at_ms);
    let rows = [
        ("Name", Some(worker.name.to_string())),
        ("", worker.shares_name.then(|| "another live worker has this name".to_owned())),
        ("Id", Some(worker.id.clone())),
        ("State", Some(worker.state.to_string())),
        ("Role", worker.role().map(str::to_owned)),
        ("Joined", worker.joined_at_ms.map(ago)),
        ("Beats", beats.map(|(beats, at_ms)| format!("{beats}, the last {}", ago(at_ms)))),
        ("Leases", Some(worker.leases.to_string())),
        ("Cap", worker.max_leases.map(|cap| cap.to_string())),
        ("Load", Some(amount(worker.load))),
        ("Capacity", Some(amount(worker.capacity))),
        ("Labels", format_labels(&worker.labels)),
    ];
    let rows = rows.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let metrics = worker.metrics.iter().map(|(name, value)| (name.as_str(), amount(*value)));
    let details = worker.details.iter().map(|(name, value)| (name.as_str(), value.clone()));
    fields(rows.chain(metrics).chain(details))
}
