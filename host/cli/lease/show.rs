//! Formats leases as text.

use std::time::Duration;

use crate::admin::wording::amount;
use crate::admin::{format_labels, format_span};
use crate::cli::history;
use crate::cli::output::{ago, fields, one_line, or_dash, table, time};
use crate::info::{Explanation, FinishedRun, LeaseInfo, LeaseState, ScheduleInfo};

const CHECKPOINT_CHARS: usize = 32;

pub(super) fn list(leases: &[LeaseInfo]) -> String {
    if leases.is_empty() {
        return "No lease matches.".into();
    }
    if leases.iter().any(|lease| lease.schedule.is_some()) {
        return schedules(leases);
    }
    let has_backlog = leases.iter().any(|lease| lease.backlog.is_some());
    let has_behind = leases.iter().any(|lease| lease.behind_ms.is_some());
    let rows = leases.iter().map(|lease| {
        let cells = [
            Some(lease.key.to_string()),
            Some(lease.state.to_string()),
            Some(or_dash(lease.owner.as_ref())),
            Some(or_dash(lease.load.map(amount))),
            has_backlog.then(|| or_dash(lease.backlog)),
            has_behind.then(|| or_dash(lease.behind_ms.map(format_span))),
            Some(or_dash(lease.checkpoint.as_deref().map(shortened))),
            Some(remark(lease)),
        ];
        cells.into_iter().flatten()
    });
    let lag = [has_backlog.then_some("BACKLOG"), has_behind.then_some("BEHIND")];
    let header = ["KEY", "STATE", "HOLDER", "LOAD"].into_iter().chain(lag.into_iter().flatten());
    table(&Vec::from_iter(header.chain(["CHECKPOINT", "NOTE"])), rows)
}

fn schedules(leases: &[LeaseInfo]) -> String {
    let has_backlog = leases.iter().any(|lease| lease.backlog.is_some());
    let rows = leases.iter().map(|lease| {
        let schedule = lease.schedule.as_ref();
        let last = schedule.and_then(|it| it.last_run.as_ref());
        let running = schedule.and_then(|it| it.running.as_ref());
        let running = running.map(|run| format!("running, started {}", ago(run.started_at_ms)));
        let cells = [
            Some(lease.key.to_string()),
            Some(lease.state.to_string()),
            Some(or_dash(lease.owner.as_ref())),
            has_backlog.then(|| or_dash(lease.backlog)),
            Some(or_dash(lease.checkpoint.as_deref().map(shortened))),
            Some(or_dash(last.map(|run| format!("{}, {}", result(run), ago(run.ended_at_ms()))))),
            Some(or_dash(schedule.and_then(next_run))),
            Some(Some(remark(lease)).filter(|it| !it.is_empty()).or(running).unwrap_or_default()),
        ];
        cells.into_iter().flatten()
    });
    let header = ["KEY", "STATE", "HOLDER"].into_iter().chain(has_backlog.then_some("BACKLOG"));
    table(&Vec::from_iter(header.chain(["CHECKPOINT", "LAST RUN", "NEXT RUN", "NOTE"])), rows)
}

fn remark(lease: &LeaseInfo) -> String {
    let pin = lease.pin.as_ref().map(|pin| format!("pinned to {pin}"));
    let is_running = lease.schedule.as_ref().is_some_and(|it| it.running.is_some());
    let bound = lease.destination.as_ref().map(|worker| match lease.state {
        LeaseState::Warming => format!("{worker} warms up for it"),
        _ if is_running => format!("bound for {worker}, once its run has ended"),
        _ => format!("bound for {worker}"),
    });
    lease.why.clone().or(bound).or(pin).unwrap_or_default()
}

fn result(run: &FinishedRun) -> String {
    let lasted = humantime::format_duration(Duration::from_millis(run.duration_ms));
    format!("{} after {lasted}", if run.succeeded { "succeeded" } else { "failed" })
}

fn next_run(schedule: &ScheduleInfo) -> Option<String> {
    let overdue = if schedule.overdue { " (overdue)" } else { "" };
    let requested = if schedule.requested { "asked for, and " } else { "" };
    Some(format!("{requested}{}{overdue}", time(schedule.next_at_ms?)))
}

fn schedule_fields(schedule: &ScheduleInfo) -> [(&'static str, Option<String>); 5] {
    let started = |period_ms, at_ms| format!("for {}, started {}", time(period_ms), ago(at_ms));
    let running = schedule.running.as_ref().map(|run| {
        format!("attempt {} {}", run.attempt, started(run.period_ms, run.started_at_ms))
    });
    let last = schedule
        .last_run
        .as_ref()
        .map(|run| format!("{}, {}", result(run), started(run.period_ms, run.started_at_ms)));
    [
        ("Schedule", Some(schedule.description.clone())),
        ("Running", running),
        ("Last run", last),
        (
            "Last missed",
            schedule.missed_from_ms.map(|at| format!("one or more periods, from {}", time(at))),
        ),
        ("Next run", next_run(schedule)),
    ]
}

fn shortened(text: &str) -> String {
    match text.char_indices().nth(CHECKPOINT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

pub(super) fn explanation(
    Explanation { summary, lease, children, events }: &Explanation,
) -> String {
    let since = |at_ms: Option<u64>| at_ms.map(|at| format!(" ({})", ago(at))).unwrap_or_default();
    let joined = |keys: &[crate::Key]| (!keys.is_empty()).then(|| keys.join(", "));
    let rows = [
        ("Key", Some(lease.key.to_string())),
        ("State", Some(lease.state.to_string())),
        ("Address", lease.address.as_ref().map(ToString::to_string)),
        ("Token", lease.token.map(|token| format!("{token}{}", since(lease.taken_at_ms)))),
        (
            "Checkpoint",
            lease.checkpoint.as_ref().map(|it| format!("{it}{}", since(lease.checkpoint_at_ms))),
        ),
        ("Load", lease.load.map(amount)),
        ("Backlog", lease.backlog.map(|it| it.to_string())),
        (
            "Behind",
            lease.behind_ms.zip(lease.retention_ms).map(|(behind, retention)| {
                format!("{}, of a retention of {}", format_span(behind), format_span(retention))
            }),
        ),
        (
            "Failures",
            (lease.failures > 0)
                .then(|| format!("{}, on {}", lease.failures, lease.failed_on.join(", "))),
        ),
        ("Last error", lease.error.clone()),
        ("Pinned to", lease.pin.as_ref().map(ToString::to_string)),
        ("Labels", format_labels(&lease.labels)),
        ("Parents", joined(&lease.parents)),
        ("Children", joined(children)),
    ];
    let rows = rows.into_iter().chain(lease.schedule.iter().flat_map(schedule_fields));
    let rows = rows.filter_map(|(name, value)| Some((name, value?)));
    let details = lease.details.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let (summary, remedy) = (one_line(summary), lease.remedy.as_deref().unwrap_or_default());
    let headline = format!("{summary} {remedy}");
    format!("{}\n\n{}\n{}", headline.trim_end(), fields(rows.chain(details)), history::list(events))
}
