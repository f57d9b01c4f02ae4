//! `leasehold requirements`.

use serde_json::json;

use super::guard::{Guard, print_dry_run, report};
use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, note, one_line, or_dash, table};
use crate::Result;
use crate::admin::format_labels;
use crate::admin::operation::Proposal;
use crate::info::{AffectedLease, RequirementsEffect};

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
        #[command(flatten)]
        guard: Guard,
    },
    /// Require no label, so that any lease may run on any worker
    Clear {
        #[command(flatten)]
        guard: Guard,
    },
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let (labels, guard) = match command {
        Command::Show => {
            let labels = fleet.admin(IfMissing::Refuse).await?.requirements().await?;
            format.print(&json!({ "labels": labels }), |_| in_force(&labels));
            return Ok(());
        }
        Command::Set { labels, guard } => (labels, guard),
        Command::Clear { guard } => (Vec::new(), guard),
    };
    // They may be set before the first worker starts, so that no lease ever runs in the wrong place.
    let may_create = !guard.dry_run && !labels.is_empty();
    let admin =
        fleet.admin(if may_create { IfMissing::Announce } else { IfMissing::Refuse }).await?;
    let mut agreed = None;
    loop {
        let effect = admin.preview_requirements(&labels).await?;
        let (proposal, text) = (Proposal::to_require(effect.clone()), describe(&effect));
        if guard.dry_run {
            print_dry_run(&proposal, &effect, format, |_| text + "Nothing was changed.");
            return Ok(());
        } else if agreed != Some(proposal.fingerprint()) {
            note(text.trim_end());
            if proposal.needs_consent && guard.asks() {
                guard.confirmation.ask("Change the requirements?")?;
                agreed = Some(proposal.fingerprint());
                continue;
            }
        }
        report(&guard.carry_out(&admin, proposal).await?, &effect, format);
        return Ok(());
    }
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
