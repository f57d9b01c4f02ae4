//! `leasehold requirements`.

use serde_json::json;

use super::input::Confirmation;
use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, note, one_line, or_dash, table};
use crate::admin::format_labels;
use crate::info::{AffectedLease, RequirementsEffect};
use crate::{Admin, Result};

const LEASES_SHOWN: usize = 25;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List the required labels
    Show,
    /// Require these labels and no others, after showing what that moves or stops
    Set {
        /// A label's name, such as region
        #[arg(value_name = "LABEL", required = true, value_delimiter = ',')]
        labels: Vec<String>,
        /// Only show what it would do
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Require no label, so that any lease may run on any worker
    Clear {
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let (labels, dry_run, confirmation) = match command {
        Command::Show => {
            let labels = fleet.admin(IfMissing::Refuse).await?.requirements().await?;
            format.print(&json!({ "labels": labels }), |_| in_force(&labels));
            return Ok(());
        }
        Command::Set { labels, dry_run, confirmation } => (labels, dry_run, confirmation),
        Command::Clear { confirmation } => (Vec::new(), false, confirmation),
    };
    // They may be set before the first worker starts, so that no lease ever runs in the wrong place.
    let may_create = !dry_run && !labels.is_empty();
    let admin =
        fleet.admin(if may_create { IfMissing::Announce } else { IfMissing::Refuse }).await?;
    let effect = admin.preview_requirements(&labels).await?;
    let text = describe(&effect);
    if dry_run {
        format.print(&effect, |_| text + "Nothing was changed.");
        return Ok(());
    }
    note(text.trim_end());
    if !(effect.moved.is_empty() && effect.stranded.is_empty() && effect.lifted.is_empty()) {
        confirmation.ask("Change the requirements?")?;
    }
    admin.set_requirements(&labels).await?;
    format.print(&effect, |effect| in_force(&effect.labels));
    Ok(())
}

/// The required labels of a lease that no worker can take. It is advice, so a failure gives `None`.
pub(super) async fn unmet_needs(admin: &Admin, key: &str) -> Option<String> {
    let required = admin.requirements().await.ok().filter(|labels| !labels.is_empty())?;
    let stranded = admin.preview_requirements(required).await.ok()?.stranded;
    format_labels(&stranded.iter().find(|lease| *lease.key == *key)?.needs)
}

fn in_force(labels: &[String]) -> String {
    match labels {
        [] => "No label is required.".into(),
        _ => format!("Required: {}.", labels.join(", ")),
    }
}

fn describe(effect: &RequirementsEffect) -> String {
    let RequirementsEffect { lifted, moved, stranded, warnings, .. } = effect;
    let mut text = format!(
        "Leases that would move: {}. Leases that no worker could take: {}.\n",
        moved.len(),
        stranded.len()
    );
    if !lifted.is_empty() {
        text += &format!("No longer required: {}.\n", lifted.join(", "));
    }
    text.extend(warnings.iter().map(|warning| format!("  ! {}.\n", one_line(warning))));
    let rows = [("wait", stranded), ("move", moved)].into_iter().flat_map(|(fate, leases)| {
        leases.iter().take(LEASES_SHOWN).map(move |AffectedLease { key, worker, needs }| {
            [key.to_string(), or_dash(worker.as_ref()), or_dash(format_labels(needs)), fate.into()]
        })
    });
    if !moved.is_empty() || !stranded.is_empty() {
        text += &table(&["LEASE", "ON", "NEEDS", "WOULD"], rows);
    }
    if moved.len().max(stranded.len()) > LEASES_SHOWN {
        text += "and more; --dry-run --json lists them all\n";
    }
    text
}
