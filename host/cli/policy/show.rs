//! Formats policies and their plans as text.

use crate::cli::output::{fields, one_line, or_dash, table, time};
use crate::info::{Activation, ActivationRecord, PolicyInfo, PolicyStatus, Preview, Shadowing};
use crate::policy::reference;

const MOVES_SHOWN: usize = 50;

pub(super) fn uploaded(policy: &PolicyInfo) -> String {
    let (reference, name) = (reference(&policy.name, policy.digest), &policy.name);
    format!("Stored {reference}. See what it would do with `leasehold policy preview {name}`.")
}

pub(super) fn list(policies: &[PolicyInfo], status: &PolicyStatus) -> String {
    let roles = [
        ("active", Some((&status.active.name, status.active.digest))),
        ("previous", status.previous.as_ref().map(|it| (&it.name, it.digest))),
        ("shadow", status.shadow.as_ref().map(|it| (&it.name, it.digest))),
    ];
    let rows = policies.iter().map(|policy| {
        let roles =
            roles.iter().filter(|(_, holder)| *holder == Some((&policy.name, policy.digest)));
        [
            reference(&policy.name, policy.digest),
            roles.map(|(role, _)| *role).collect::<Vec<_>>().join(", "),
            policy.uploaded_at_ms.map_or_else(|| "built in".into(), time),
            policy.summary.clone(),
        ]
    });
    table(&["POLICY", "ROLE", "UPLOADED", "SUMMARY"], rows)
}

pub(super) fn describe(policy: &PolicyInfo) -> String {
    let rows = [
        ("Name", policy.name.to_string()),
        ("Digest", policy.digest.to_string()),
        ("Version", policy.version.clone()),
        ("Summary", policy.summary.clone()),
        ("Size", format!("{} bytes", policy.bytes)),
        ("Uploaded", policy.uploaded_at_ms.map_or_else(|| "built in".into(), time)),
        ("Defaults", policy.default_settings.to_string()),
    ];
    fields(rows)
}

pub(super) fn history(records: &[ActivationRecord]) -> String {
    if records.is_empty() {
        return "No policy has been activated, so count-based runs with its defaults.".into();
    }
    let rows = records.iter().map(|ActivationRecord { policy, at_ms, rollback }| {
        let how = if *rollback { "rollback" } else { "activation" };
        let name = reference(&policy.name, policy.digest);
        [time(*at_ms), how.into(), name, policy.settings.to_string()]
    });
    table(&["TIME", "BY", "POLICY", "SETTINGS"], rows)
}

pub(super) fn preview(preview: &Preview) -> String {
    let moves = preview.moves.iter().take(MOVES_SHOWN).map(|step| {
        let (from, to) = (or_dash(step.from.as_ref()), or_dash(step.to.as_ref()));
        [step.key.to_string(), from, to, step.reason.clone()]
    });
    let mut text = String::new();
    if let Some(Activation { name, digest, settings }) = &preview.policy {
        let (policy, at) = (reference(name, *digest), time(preview.at_ms));
        text += &format!("{policy} with {settings}, on the fleet as it was at {at}\n");
    }
    text += &format!("{}.\n", preview.headline());
    text.extend(preview.warnings.iter().map(|warning| format!("  ! {}.\n", one_line(warning))));
    if !preview.moves.is_empty() {
        text += &format!("\n{}", table(&["LEASE", "FROM", "TO", "REASON"], moves));
    }
    if let Some(rest @ 1..) = preview.moves.len().checked_sub(MOVES_SHOWN) {
        text += &format!("and {rest} more; --json lists them\n");
    }
    text.extend(preview.dropped.iter().map(|(why, count)| format!("Dropped {count}: {why}\n")));
    text.extend(preview.log.iter().map(|line| format!("It logged: {line}\n")));
    text + "\n" + &balance(preview)
}

fn balance(preview: &Preview) -> String {
    let (before, after) = (&preview.before, &preview.after);
    let change = |was, is, decimals: usize| {
        let shown = |it: Option<f64>| or_dash(it.map(|it| format!("{it:.decimals$}")));
        [was, is].map(shown).join(" -> ")
    };
    let metric =
        preview.worker_metric().filter(|_| before.workers.iter().any(|it| it.metric.is_some()));
    let of_metric =
        |was, is, decimals| metric.map(|_| change(was, is, decimals)).unwrap_or_default();
    let workers = before.workers.iter().zip(&after.workers).map(|(was, is)| {
        let leases = format!("{} -> {}", was.leases, is.leases);
        let load = change(Some(was.load), Some(is.load), 1);
        [was.name.to_string(), leases, load, of_metric(was.metric, is.metric, 1)]
    });
    let busiest = [
        "busiest / mean".into(),
        change(before.count_ratio, after.count_ratio, 2),
        change(before.load_ratio, after.load_ratio, 2),
        of_metric(before.metric_ratio, after.metric_ratio, 2),
    ];
    let heading = one_line(metric.unwrap_or_default()).to_uppercase();
    let evens_out = preview.evens_out.iter().map(|it| format!("It evens out {}.\n", one_line(it)));
    table(&["WORKER", "LEASES", "LOAD", &heading], workers.chain([busiest]))
        + &String::from_iter(evens_out)
}

pub(super) fn shadow(shadow: Option<&Shadowing>) -> String {
    let Some(Shadowing { name, digest, settings, calls, failures, error, plans }) = shadow else {
        return "No policy is shadowing. Name one to start it.".into();
    };
    let policy = reference(name, *digest);
    let mut text = format!("{policy} with {settings}: {calls} calls, {failures} failed.\n");
    if let Some(error) = error {
        text += &format!("Its last failure: {error}\n");
    }
    if let Some(plan) = plans.first() {
        text += &format!("\nIts latest plan:\n{}", preview(plan));
    }
    text
}
