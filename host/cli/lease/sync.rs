//! `leasehold lease sync`.

use std::path::PathBuf;

use crate::cli::input::{Confirmation, read_keys};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::{OutputFormat, note, with_progress};
use crate::info::SyncPlan;
use crate::{Error, Key, Result};

const KEYS_SHOWN: usize = 50;

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// A file with one key a line, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Show all that would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept a list with no keys, which removes every lease
    #[arg(long)]
    allow_empty: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

pub(super) async fn run(
    options: Options,
    fleet: &FleetOptions,
    format: OutputFormat,
) -> Result<()> {
    fleet.location()?;
    let keys = read_keys(&options.file)?;
    // The command before it in a pipeline may have failed.
    if keys.is_empty() && !options.allow_empty {
        let message = "the list has no keys; to remove every lease, add --allow-empty";
        return Err(Error::Invalid(message.into()));
    }
    let admin = fleet.admin(if options.dry_run { IfMissing::Refuse } else { IfMissing::Announce });
    let admin = admin.await?;
    let plan = admin.plan_sync(keys).await?;
    let SyncPlan { add, remove, keep } = &plan;
    let (added, removed) = (add.len(), remove.len());
    if options.dry_run {
        format.print(&plan, |_| {
            let changes = prefixed('+', add, usize::MAX) + &prefixed('-', remove, usize::MAX);
            format!("{changes}Would add {added}, remove {removed} and keep {keep}.")
        });
        return Ok(());
    }
    if removed > 0 {
        note(prefixed('-', remove, KEYS_SHOWN).trim_end());
        options.confirmation.ask(&format!("Remove these {removed}, with their checkpoints?"))?;
    }
    with_progress(&admin, "Syncing", added + removed).sync(&plan).await?;
    format.print(&plan, |_| format!("Added {added}, removed {removed} and kept {keep}."));
    Ok(())
}

fn prefixed(prefix: char, keys: &[Key], limit: usize) -> String {
    let rest = (keys.len() > limit)
        .then(|| format!("and {} more; --dry-run lists them\n", keys.len() - limit));
    keys.iter().take(limit).map(|key| format!("{prefix} {key}\n")).chain(rest).collect()
}
