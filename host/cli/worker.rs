//! `leasehold worker`.

use std::time::Duration;

use serde_json::json;

use super::input::Confirmation;
use super::options::{FleetOptions, IfMissing, duration};
use super::output::{OutputFormat, ago, fields, or_dash, table, with_progress};
use super::status;
use crate::admin::format_labels;
use crate::info::{Drain, WorkerInfo};
use crate::{Admin, Result};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the workers, in the order of their names
    List,
    /// Show a worker's beats, metrics and labels
    Show { name: String },
    /// Move every lease off a worker, and give it no more
    Drain {
        name: String,
        /// Return only once it holds nothing
        #[arg(long)]
        wait: bool,
        /// How long to wait before failing
        #[arg(long, value_name = "TIME", value_parser = duration, default_value = "5m", requires = "wait")]
        timeout: Duration,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Let a drained worker have leases again
    Undrain { name: String },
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
        Command::Drain { name, wait, timeout, confirmation } => {
            let drain = drain(&admin, &name, wait.then_some(timeout), confirmation).await?;
            format.print(&drain, |drain| format!("Draining {}.", status::drain(drain)));
        }
        Command::Undrain { name } => {
            admin.undrain(&name).await?;
            format.print(&json!({ "undrained": name }), |_| format!("{name} may have leases."));
        }
    }
    Ok(())
}

async fn drain(
    admin: &Admin,
    name: &str,
    wait: Option<Duration>,
    confirmation: Confirmation,
) -> Result<Drain> {
    let held = match admin.workers_named(name).await {
        Ok(named) => named.iter().map(|worker| worker.leases).sum(),
        Err(crate::Error::NotFound(_)) if wait.is_none() => {
            confirmation
                .ask(&format!("No worker is named {name}. Drain the name all the same?"))?;
            0
        }
        Err(error) => return Err(error),
    };
    with_progress(admin, "Draining", held).drain_and_wait(name, wait).await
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
            format!("{:.1}", worker.load),
            or_dash(worker.metrics.get("cpu").map(|cpu| format!("{cpu:.0}%"))),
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
        ("Load", Some(format!("{:.1}", worker.load))),
        ("Capacity", Some(worker.capacity.to_string())),
        ("Labels", format_labels(&worker.labels)),
    ];
    let rows = rows.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let metrics = worker.metrics.iter().map(|(name, value)| (name.as_str(), format!("{value:.2}")));
    let details = worker.details.iter().map(|(name, value)| (name.as_str(), value.clone()));
    fields(rows.chain(metrics).chain(details))
}
