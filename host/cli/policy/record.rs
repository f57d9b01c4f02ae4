//! `leasehold policy record`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep};

use super::trace_writer::TraceWriter;
use crate::admin::FleetSnapshot;
use crate::cli::cannot;
use crate::cli::options::duration;
use crate::cli::output::{OutputFormat, note};
use crate::info::LeaseState;
use crate::member::DEFAULT_LEASE_DURATION;
use crate::placement::CALL_INTERVAL;
use crate::supervisor::Signals;
use crate::{Admin, Error, Key, Result};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(86_400);

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// The CSV file to make
    file: PathBuf,
    /// The time between rows [default: three lease durations]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    every: Option<Duration>,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long = "for", value_name = "TIME", value_parser = duration)]
    length: Option<Duration>,
}

pub(super) async fn run(options: Options, admin: &Admin, format: OutputFormat) -> Result<()> {
    let Options { file, every, length } = options;
    if every.is_some_and(|every| !(MIN_INTERVAL..=MAX_INTERVAL).contains(&every)) {
        return Err(Error::Invalid("--every must be from 1s to 24h".into()));
    } else if file == *"-" {
        return Err(Error::Invalid("a trace cannot go to standard output; name a file".into()));
    } else if file.exists() {
        let name = file.display();
        return Err(Error::Invalid(format!("{name} exists; choose another name")));
    }
    let (mut signals, first) = (Signals::to_stop()?, admin.fleet_snapshot().await?);
    let longest_ms = first.workers.iter().filter_map(|worker| worker.lease_duration_ms).max();
    let lease_duration = longest_ms.map_or(DEFAULT_LEASE_DURATION, Duration::from_millis);
    let every = every.unwrap_or((lease_duration * CALL_INTERVAL).clamp(MIN_INTERVAL, MAX_INTERVAL));

    let action = format!("write {}", file.display());
    let mut trace = TraceWriter::create(&file).map_err(cannot(&action))?;
    note(format!("Recording a row every {}. Ctrl-C stops.", humantime::format_duration(every)));
    tokio::select! {
        error = keep_recording(admin, &mut trace, every) => return Err(cannot(&action)(error)),
        _ = signals.next() => {}
        () = sleep(length.unwrap_or(Duration::MAX)) => {}
    }

    let (rows, leases, workers) = (trace.rows, trace.leases(), first.status.workers.max(1));
    if rows == 0 {
        std::fs::remove_file(&file).map_err(cannot(&action))?;
        let advice = "handlers do that with `record_load`, or `leasehold load`";
        return Err(Error::Conflict(format!("no lease reported any load; {advice}")));
    }
    format.print(&json!({ "rows": rows, "leases": leases, "workers": workers }), |_| {
        let (shown, ms) = (file.to_string_lossy(), lease_duration.as_millis());
        let file = shlex::try_quote(&shown).unwrap_or_default();
        format!(
            "Saved {rows} rows of {leases} leases. To play them:\n\n    \
             leasehold policy simulate --trace {file} --workers {workers} --lease-duration {ms}ms"
        )
    });
    Ok(())
}

/// Returns only if the file cannot be written. A row that would have no load is left out.
async fn keep_recording(admin: &Admin, trace: &mut TraceWriter, every: Duration) -> std::io::Error {
    let (started, mut is_failing) = (Instant::now(), false);
    let mut ticks = interval_at(started, every);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let due = ticks.tick().await;
        let fleet = admin.fleet_snapshot().await;
        let fault = match fleet.as_deref().map(loads) {
            Err(error) => Some(error.to_string()),
            Ok(loads) if loads.values().all(Option::is_none) => Some("no lease has a load".into()),
            Ok(loads) => match trace.append(due - started, &loads) {
                Ok(()) => None,
                Err(error) => return error,
            },
        };
        if let Some(fault) = fault.as_ref().filter(|_| !is_failing) {
            note(format!("Rows are left out while this lasts: {fault}."));
        }
        is_failing = fault.is_some();
    }
}

/// Of the leases that can run. The last load of one that has no holder says nothing of the present.
fn loads(fleet: &FleetSnapshot) -> BTreeMap<&Key, Option<f64>> {
    use LeaseState::{Finished, Paused, Unheld, Unreadable, Waiting};
    let leases = fleet.leases.iter();
    let runnable =
        leases.filter(|it| !matches!(it.state, Finished | Paused | Unreadable | Waiting));
    runnable.map(|lease| (&lease.key, lease.load.filter(|_| lease.state != Unheld))).collect()
}
