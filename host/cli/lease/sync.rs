//! `leasehold lease sync`.

use std::path::PathBuf;

use super::key_file::FormatOption;
use crate::admin::format_labels;
use crate::cli::input::Confirmation;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::{OutputFormat, note, with_progress};
use crate::info::{Relabelling, SyncPlan};
use crate::{Error, Key, Result};

const KEYS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// A file of keys, or - for standard input; CSV and JSON Lines give labels too
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    format: FormatOption,
    /// Show all that would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Change nothing, and exit with 4, if more keys than this would go [default with --yes: half of them]
    #[arg(long, value_name = "N")]
    max_removals: Option<usize>,
    /// Accept a list with no keys, which removes every lease
    #[arg(long)]
    allow_empty: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn run(
    options: Options,
    fleet: &FleetOptions,
    output: OutputFormat,
) -> Result<()> {
    fleet.location()?;
    let file = options.format.read(&options.file)?;
    // The command before it in a pipeline may have failed.
    if file.keys.is_empty() && !options.allow_empty {
        let message = "the list has no keys; to remove every lease, add --allow-empty";
        return Err(Error::Invalid(message.into()));
    }
    let admin = fleet.admin(if options.dry_run { IfMissing::Refuse } else { IfMissing::Announce });
    let admin = admin.await?;
    let plan = admin.plan_sync_to(file.spelled_as_in(&admin).await?).await?;
    let (added, removed, relabelled) = (plan.add.len(), plan.remove.len(), plan.relabel.len());
    let kept = match relabelled {
        0 => plan.keep.to_string(),
        _ => format!("{}, {relabelled} of them with new labels", plan.keep),
    };
    let refusal = options.refusal(&plan);
    if options.dry_run {
        output.print(&plan, |_| {
            let additions = listed(plan.add.iter().map(|key| addition(&plan, key)), usize::MAX);
            let changes = losses(&plan, usize::MAX);
            format!("{additions}{changes}Would add {added}, remove {removed} and keep {kept}.")
        });
        return refusal
            .map_or(Ok(()), |it| Err(Error::Conflict(format!("it would be refused: {it}"))));
    }
    if let Some(question) = question(removed, relabelled) {
        note(losses(&plan, KEYS_SHOWN).trim_end());
        if let Some(refusal) = refusal {
            return Err(Error::Conflict(format!("nothing was changed: {refusal}")));
        }
        options.confirmation.ask(&question)?;
    }
    with_progress(&admin, "Syncing", added + relabelled + removed).sync(&plan).await?;
    output.print(&plan, |_| format!("Added {added}, removed {removed} and kept {kept}."));
    Ok(())
}

impl Options {
    /// A list that was cut off must not cost the other keys their checkpoints.
    fn refusal(&self, plan: &SyncPlan) -> Option<String> {
        let (removed, present) = (plan.remove.len(), plan.remove.len() + plan.keep);
        let excess = match self.max_removals {
            Some(cap) if removed > cap => format!("more than --max-removals {cap}"),
            None if self.confirmation.yes && removed > plan.keep => "over half of them".to_owned(),
            _ => return None,
        };
        Some(format!(
            "this would remove {removed} of the {present} keys, which is {excess}; if the list is \
             whole, give --max-removals {removed}"
        ))
    }
}

fn question(removed: usize, relabelled: usize) -> Option<String> {
    Some(match (removed, relabelled) {
        (0, 0) => return None,
        (_, 0) => format!("Remove these {removed}, with their checkpoints?"),
        (0, _) => format!("Change the labels of these {relabelled}?"),
        _ => format!(
            "Change the labels of {relabelled}, and remove {removed} with their checkpoints?"
        ),
    })
}

fn addition(plan: &SyncPlan, key: &Key) -> String {
    match plan.labels.get(key).and_then(format_labels) {
        Some(labels) => format!("+ {key}: {labels}"),
        None => format!("+ {key}"),
    }
}

/// The changes that overwrite or forget something.
fn losses(plan: &SyncPlan, limit: usize) -> String {
    let removals = plan.remove.iter().map(|key| format!("- {key}"));
    listed(plan.relabel.iter().map(relabelling), limit) + &listed(removals, limit)
}

fn relabelling(Relabelling { key, from, to }: &Relabelling) -> String {
    let set = to.iter().filter_map(|(name, new)| match from.get(name) {
        None => Some(format!("{name}={new} (new)")),
        Some(old) => (old != new).then(|| format!("{name}={new} (was {old})")),
    });
    let gone = from.iter().filter(|&(name, _)| !to.contains_key(name));
    let gone = gone.map(|(name, old)| format!("no {name} (was {old})"));
    format!("~ {key}: {}", Vec::from_iter(set.chain(gone)).join(", "))
}

fn listed(lines: impl ExactSizeIterator<Item = String>, limit: usize) -> String {
    let rest = (lines.len() > limit)
        .then(|| format!("and {} more; --dry-run lists them", lines.len() - limit));
    lines.take(limit).chain(rest).map(|line| line + "\n").collect()
}
