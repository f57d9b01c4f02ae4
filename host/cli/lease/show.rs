//! Formats leases as text.

use crate::admin::format_labels;
use crate::cli::history;
use crate::cli::output::{ago, fields, one_line, or_dash, table};
use crate::info::{Explanation, LeaseInfo, LeaseState};

const CHECKPOINT_CHARS: usize = 32;

pub(super) fn list(leases: &[LeaseInfo]) -> String {
    if leases.is_empty() {
        return "No lease matches. Add some with `leasehold lease add`.".into();
    }
    let rows = leases.iter().map(|lease| {
        let pin = lease.pin.as_ref().map(|pin| format!("pinned to {pin}"));
        let bound = lease.destination.as_ref().map(|worker| match lease.state {
            LeaseState::Warming => format!("{worker} warms up for it"),
            _ => format!("bound for {worker}"),
        });
        [
            lease.key.to_string(),
            lease.state.to_string(),
            or_dash(lease.owner.as_ref()),
            or_dash(lease.load.map(|load| format!("{load:.1}"))),
            or_dash(lease.checkpoint.as_deref().map(shortened)),
            lease.why.clone().or(bound).or(pin).unwrap_or_default(),
        ]
    });
    table(&["KEY", "STATE", "HOLDER", "LOAD", "CHECKPOINT", "NOTE"], rows)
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
        ("Load", lease.load.map(|load| format!("{load:.1}"))),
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
    let rows = rows.into_iter().filter_map(|(name, value)| Some((name, value?)));
    let details = lease.details.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let (summary, remedy) = (one_line(summary), lease.remedy.as_deref().unwrap_or_default());
    let headline = format!("{summary} {remedy}");
    format!("{}\n\n{}\n{}", headline.trim_end(), fields(rows.chain(details)), history::list(events))
}
