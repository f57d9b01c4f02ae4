//! `leasehold lease sync`.

use std::path::PathBuf;

use super::key_file::FormatOption;
use crate::cli::guard::{Guard, listed, print_dry_run, report};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::{OutputFormat, note};
use crate::info::SyncPlan;
use crate::{Error, Result};

const KEYS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// A file of keys, or - for standard input; CSV and JSON Lines give labels too
    #[arg(default_value = "-")]
    file: PathBuf,
    #[command(flatten)]
    format: FormatOption,
    /// Change nothing, and exit with 4, if more keys than this would go [default with --yes: half of them]
    #[arg(long, value_name = "N")]
    max_removals: Option<usize>,
    /// Accept a list with no keys, which removes every lease
    #[arg(long)]
    allow_empty: bool,
    #[command(flatten)]
    guard: Guard,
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
    let guard = &options.guard;
    let admin = fleet.admin(if guard.dry_run { IfMissing::Refuse } else { IfMissing::Announce });
    let admin = admin.await?;
    let plan = admin.plan_sync_to(file.spelled_as_in(&admin).await?).await?;
    let (proposal, refusal) = (admin.propose_sync(plan.clone()).await?, options.refusal(&plan));
    if guard.dry_run {
        print_dry_run(&proposal, &plan, output, |plan| {
            let changes = listed(plan.additions(), usize::MAX) + &losses(plan, usize::MAX);
            let (added, removed) = (plan.add.len(), plan.remove.len());
            format!("{changes}Would add {added}, remove {removed} and keep {}.", plan.kept())
        });
        return refusal
            .map_or(Ok(()), |it| Err(Error::Conflict(format!("it would be refused: {it}"))));
    }
    if !(plan.remove.is_empty() && plan.relabel.is_empty()) {
        note(losses(&plan, KEYS_SHOWN).trim_end());
        if let Some(refusal) = refusal {
            return Err(Error::Conflict(format!("nothing was changed: {refusal}")));
        } else if guard.asks() {
            guard.confirmation.ask(&proposal.question)?;
        }
    }
    report(&guard.carry_out(&admin, proposal).await?, &plan, output);
    Ok(())
}

impl Options {
    /// A list that was cut off must not cost the other keys their checkpoints.
    fn refusal(&self, plan: &SyncPlan) -> Option<String> {
        let (removed, present) = (plan.remove.len(), plan.remove.len() + plan.keep);
        let excess = match self.max_removals {
            Some(cap) if removed > cap => format!("more than --max-removals {cap}"),
            None if self.guard.confirmation.yes && removed > plan.keep => {
                "over half of them".to_owned()
            }
            _ => return None,
        };
        Some(format!(
            "this would remove {removed} of the {present} keys, which is {excess}; if the list is \
             whole, give --max-removals {removed}"
        ))
    }
}

/// The changes that overwrite or forget something.
fn losses(plan: &SyncPlan, limit: usize) -> String {
    listed(plan.relabellings(), limit) + &listed(plan.removals(), limit)
}
