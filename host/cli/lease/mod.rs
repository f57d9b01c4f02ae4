//! `leasehold lease`.

mod add;
mod key_file;
mod show;
mod sync;

use serde_json::json;

use super::input::{Confirmation, label};
use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, note};
use crate::info::LeaseState;
use crate::{Admin, Key, LeaseFilter, Result};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List leases, in the order of their keys
    List {
        /// Only those with this text in the key or in a label
        #[arg(long, value_name = "TEXT")]
        search: Option<String>,
        /// Only those that are held, moving, stalled, failing, unheld, paused, waiting, finished or unreadable
        #[arg(long)]
        state: Option<LeaseState>,
        /// Only those that this worker holds
        #[arg(long, value_name = "NAME")]
        worker: Option<String>,
        /// Only those that are pinned
        #[arg(long)]
        pinned: bool,
    },
    /// Say why a lease runs where it does, or why it does not run
    #[command(alias = "show")]
    Explain { key: Key },
    /// Make sure that keys exist, with the labels that are given
    Add(add::Options),
    /// Remove keys, with their checkpoints
    Remove {
        #[arg(required = true)]
        keys: Vec<Key>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Make the keys, and their labels, match a list
    Sync(sync::Options),
    #[command(flatten)]
    Edit(EditCommand),
}

#[derive(clap::Subcommand)]
pub(super) enum EditCommand {
    /// Set or remove a lease's labels
    Label {
        key: Key,
        #[arg(value_name = "NAME=VALUE", value_parser = label, required_unless_present = "remove")]
        labels: Vec<(String, String)>,
        /// A label to remove; repeat it for several
        #[arg(long, value_name = "NAME")]
        remove: Vec<String>,
    },
    /// Ask a lease's handler to stop, and keep the lease from running
    Pause { key: Key },
    /// Let a paused lease run again
    Resume { key: Key },
    /// Set or clear the checkpoint of a paused lease
    Rewind {
        key: Key,
        #[arg(required_unless_present = "clear", allow_negative_numbers = true)]
        checkpoint: Option<String>,
        /// Leave it with no checkpoint
        #[arg(long, conflicts_with = "checkpoint")]
        clear: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Run a scheduled lease once more, as soon as no run of it is in progress
    #[command(alias = "run-now")]
    Run { key: Key },
    /// Hand a lease over to another worker, once
    Move { key: Key, worker: String },
    /// Let only the worker of this name hold a lease
    Pin {
        key: Key,
        worker: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Let the policy place a lease again
    Unpin { key: Key },
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let admin = || fleet.admin(IfMissing::Refuse);
    match command {
        Command::List { search, state, worker, pinned } => {
            let filter = LeaseFilter { search, state, worker, pinned };
            format.print(&admin().await?.all_leases_matching(&filter).await?, |it| show::list(it))
        }
        Command::Explain { key } => {
            format.print(&admin().await?.explain(&key).await?, show::explanation)
        }
        Command::Add(options) => add::run(options, fleet, format).await?,
        Command::Remove { keys, confirmation } => {
            remove(&admin().await?, keys, confirmation, format).await?
        }
        Command::Sync(options) => sync::run(options, fleet, format).await?,
        Command::Edit(command) => {
            let admin = admin().await?;
            let (key, outcome) = edit(&admin, command).await?;
            format.print(&admin.lease(&key).await?, |_| format!("{key} {outcome}."));
        }
    }
    Ok(())
}

async fn remove(
    admin: &Admin,
    keys: Vec<Key>,
    confirmation: Confirmation,
    format: OutputFormat,
) -> Result<()> {
    // A misspelt key must be an error, and not look like a successful removal.
    for key in &keys {
        admin.lease(key).await?;
    }
    confirmation.ask(&format!("Remove {}? Checkpoints go too.", keys.join(", ")))?;
    let removed = admin.remove_keys(&keys).await?;
    format.print(&json!({ "removed": removed }), |_| format!("Removed {removed}."));
    Ok(())
}

/// Returns the key, and a description of its new state.
async fn edit(admin: &Admin, command: EditCommand) -> Result<(Key, String)> {
    Ok(match command {
        EditCommand::Label { key, labels, remove } => {
            let set = labels.into_iter().map(|(name, value)| (name, Some(value)));
            let unset = remove.into_iter().map(|name| (name, None));
            admin.label(&key, unset.chain(set).collect()).await?;
            if let Some(needs) = super::requirements::unmet_needs(admin, &key).await {
                note(format!(
                    "No worker can take it with {needs}, so it stops, and waits for one."
                ));
            }
            (key, "is labelled".into())
        }
        EditCommand::Pause { key } => {
            admin.pause(&key).await.map(|()| (key, "is paused".into()))?
        }
        EditCommand::Resume { key } => {
            admin.resume(&key).await.map(|()| (key, "may run".into()))?
        }
        EditCommand::Rewind { key, checkpoint, confirmation, .. } => {
            let lease = admin.lease(&key).await?;
            let [old, new] = [lease.checkpoint.as_deref(), checkpoint.as_deref()]
                .map(|it| it.map_or_else(|| "no checkpoint".into(), |it| format!("{it:?}")));
            confirmation.ask(&format!("Rewind {key} from {old} to {new}?"))?;
            if let (Some(owner), LeaseState::Paused) = (lease.owner, lease.state) {
                note(format!("Waiting for {owner} to let go."));
            }
            admin.rewind(&key, checkpoint.as_deref()).await?;
            (key, format!("is rewound to {new}, and paused until you resume it"))
        }
        EditCommand::Run { key } => {
            admin.run_now(&key).await?;
            let when = match admin.lease(&key).await? {
                lease if lease.owner.is_none() => "once a worker has taken it",
                lease
                    if lease
                        .schedule
                        .as_ref()
                        .is_some_and(|it| it.requested && it.running.is_some()) =>
                {
                    "once the run in progress has ended"
                }
                _ => "now",
            };
            (key, format!("runs {when}"))
        }
        EditCommand::Move { key, worker } => {
            admin.move_lease(&key, &worker).await?;
            let when = "in a few beats, or after any warm-up or scheduled run in progress";
            (key, format!("will move to {worker} {when}"))
        }
        EditCommand::Pin { key, worker, confirmation } => {
            if admin.fleet_snapshot().await?.workers_named(&worker).next().is_none() {
                confirmation
                    .ask(&format!("No worker is named {worker}. Stop {key} until one is?"))?;
            }
            admin.pin(&key, &worker).await?;
            (key, format!("is pinned to {worker}"))
        }
        EditCommand::Unpin { key } => {
            admin.unpin(&key).await.map(|()| (key, "is not pinned".into()))?
        }
    })
}
