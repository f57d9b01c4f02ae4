//! `leasehold history`.

use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, or_dash, table, time};
use crate::info::{Event, EventItem};
use crate::{Result, Topic};

const ITEMS_SHOWN: usize = 3;

#[derive(clap::Args)]
pub(super) struct Options {
    /// Only what happened to this lease
    #[arg(long, value_name = "KEY", group = "topic")]
    lease: Option<String>,
    /// Only what happened to this worker
    #[arg(long, value_name = "NAME", group = "topic")]
    worker: Option<String>,
    /// Only what operators did
    #[arg(long, group = "topic")]
    operators: bool,
    /// How many events to list, up to 1,000
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: usize,
    #[command(flatten)]
    format: OutputFormat,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let topic = Topic::choose(options.lease, options.worker, options.operators)?;
    let events = fleet.admin(IfMissing::Refuse).await?.history(&topic, options.limit, None).await?;
    options.format.print(&events.items, |events| list(events));
    Ok(())
}

pub(super) fn list(events: &[Event]) -> String {
    if events.is_empty() {
        return "Nothing has been recorded.\n".into();
    }
    let rows = events.iter().map(|event| {
        let mut items: Vec<_> = event.items.iter().take(ITEMS_SHOWN).map(item).collect();
        let rest = event.count.saturating_sub(items.len());
        if items.is_empty() {
            items.push(format!("{rest} that are not listed"));
        } else if rest > 0 {
            items.push(format!("{rest} more"));
        }
        let cause = event.by.as_ref().or(event.reason.as_ref());
        [time(event.at_ms), event.kind.to_string(), items.join(", "), or_dash(cause)]
    });
    table(&["TIME", "EVENT", "WHAT", "WHO OR WHY"], rows)
}

fn item(EventItem { subject, old, new }: &EventItem) -> String {
    match (old, new) {
        (None, None) => subject.clone(),
        (old, new) => {
            let [old, new] = [old, new].map(|it| it.as_deref().unwrap_or("none"));
            format!("{subject} ({old} -> {new})")
        }
    }
}
