//! `leasehold status`.

use std::process::ExitCode;

use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, ago, fields};
use super::worker;
use crate::Result;
use crate::admin::format_span;
use crate::info::{Concern, Drain, FleetBacklog, Health, Status};
use crate::policy::reference;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Exit with 6 if the health is "warning", and with 7 if it is "bad"
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<ExitCode> {
    let snapshot = fleet.admin(IfMissing::Refuse).await?.fleet_snapshot().await?;
    options.format.print(&snapshot.status, |status| {
        let adds_detail = |it: &&Concern| {
            it.summary != status.verdict
                || it.cause.is_some()
                || !it.workers.is_empty()
                || !it.keys.is_empty()
        };
        let concerns: String = status.concerns.iter().filter(adds_detail).map(concern).collect();
        let (verdict, workers) = (&status.verdict, worker::list(&snapshot.workers));
        format!("{verdict}.\n{concerns}\n{}\n{workers}", summary(status))
    });
    Ok(ExitCode::from(match snapshot.status.health {
        Health::Warning if options.check => 6,
        Health::Bad if options.check => 7,
        _ => 0,
    }))
}

fn concern(concern: &Concern) -> String {
    let keys = concern.keys.iter().map(|key| key.as_str());
    let examples: Vec<_> = keys.chain(concern.workers.iter().map(|name| name.as_str())).collect();
    let examples =
        if examples.is_empty() { String::new() } else { format!(" ({})", examples.join(", ")) };
    let cause = concern.cause.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default();
    format!("  ! {}{examples}{cause}\n", concern.summary)
}

fn summary(status: &Status) -> String {
    let (leases, policy, active) = (status.leases, &status.policy, &status.policy.active);
    let counts = leases.by_state().map(|(state, count)| (state.as_str(), count));
    let counts = counts.chain([("pinned", leases.pinned)]).filter(|&(_, count)| count > 0);
    let counts: String = counts.map(|(state, count)| format!(", {count} {state}")).collect();
    let round = status.last_round_at_ms.map(|at| format!(", last round {}", ago(at)));
    let leader = status.leader.as_deref().unwrap_or("none");

    let name = reference(&active.name, active.digest);
    let mut rows = vec![
        ("App", status.app.clone()),
        ("Leader", format!("{leader}{}", round.unwrap_or_default())),
        ("Policy", format!("{name} {}, {}", active.settings, policy.state)),
    ];
    rows.extend(policy.log.iter().map(|line| ("", format!("it logged: {line}"))));
    rows.extend(policy.shadow.iter().map(|it| ("Shadow", reference(&it.name, it.digest))));
    rows.push(("Leases", format!("{} in all{counts}", leases.total)));
    if let Some(backlog) = &status.backlog {
        let FleetBacklog { total, worst, worst_key, .. } = backlog;
        let worst = (*worst > 0).then(|| format!(", and at most {worst}, on {worst_key}"));
        rows.push(("Backlog", format!("{total} in all{}", worst.unwrap_or_default())));
        let behind = backlog.behind_ms.filter(|_| *total > 0).zip(backlog.behind_key.as_ref());
        rows.extend(
            behind.map(|(ms, key)| ("Behind", format!("at most {}, on {key}", format_span(ms)))),
        );
    }
    rows.extend(status.busiest.iter().map(|it| {
        let measure = if it.by_load { "load" } else { "number of leases" };
        ("Busiest", format!("{}, with {:.2} times the mean {measure}", it.worker, it.ratio))
    }));
    if !status.requirements.is_empty() {
        rows.push(("Required", status.requirements.join(", ")));
    }
    if status.frozen {
        rows.push(("Frozen", "until `leasehold thaw`".to_owned()));
    }
    rows.extend(status.drains.iter().map(|it| ("Draining", drain(it))));
    rows.extend(status.details.iter().map(|(name, value)| (name.as_str(), value.clone())));
    fields(rows)
}

pub(super) fn drain(drain: &Drain) -> String {
    let Drain { worker, running, leases_at_start, leases_left, .. } = drain;
    match (running, leases_left) {
        (false, _) => format!("{worker}, which is not running"),
        (true, 0) => format!("{worker}, which is empty"),
        (true, left) => format!("{worker}, with {left} of {leases_at_start} leases left"),
    }
}
