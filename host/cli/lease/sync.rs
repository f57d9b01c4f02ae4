//! `leasehold lease sync`.

use std::path::PathBuf;

use crate::cli::input::{Consent, read_keys};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::{Format, note, with_progress};
use crate::info::SyncPlan;
use crate::{Error, Key, Result};

const KEYS_SHOWN: usize = 50;

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Options {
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
    consent: Consent,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions, format: Format) -> Result<()> {
    fleet.location()?;
    let keys = read_keys(&options.file)?;
    // The command before it in a pipeline may have failed.
    if keys.is_empty() && !options.allow_empty {
        let refusal = "the list has no keys; to remove every lease, add --allow-empty";
        return Err(Error::Invalid(refusal.into()));
    }
    let admin = fleet.admin(if options.dry_run { IfMissing::Refuse } else { IfMissing::Announce });
    let admin = admin.await?;
    let plan = admin.plan_sync(keys).await?;
    let SyncPlan { add, remove, keep } = &plan;
    let (added, removed) = (add.len(), remove.len());
    if options.dry_run {
        format.print(&plan, |_| {
            let changes = marked('+', add, usize::MAX) + &marked('-', remove, usize::MAX);
            format!("{changes}Would add {added}, remove {removed} and keep {keep}.")
        });
        return Ok(());
    }
    if removed > 0 {
        note(marked('-', remove, KEYS_SHOWN).trim_end());
        options.consent.ask(&format!("Remove these {removed}, with their checkpoints?"))?;
    }
    with_progress(&admin, "Syncing", added + removed).sync(&plan).await?;
    format.print(&plan, |_| format!("Added {added}, removed {removed} and kept {keep}."));
    Ok(())
}

fn marked(mark: char, keys: &[Key], most: usize) -> String {
    let rest = (keys.len() > most)
        .then(|| format!("and {} more; --dry-run lists them\n", keys.len() - most));
    keys.iter().take(most).map(|key| format!("{mark} {key}\n")).chain(rest).collect()
}
