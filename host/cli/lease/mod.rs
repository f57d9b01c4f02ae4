//! `leasehold lease`.

mod add;
mod key_file;
mod replay;
mod selection;
mod show;
mod sync;

use serde_json::json;

use self::selection::{FilterOptions, LeaseChange, Selection};
use super::input::{Confirmation, label};
use super::kinesis::StreamAddresses;
use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, note};
use crate::admin::not_paused;
use crate::info::{EventKind, LeaseState};
use crate::{Admin, Error, Key, LeaseFilter, LeaseOrder, Result};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// List leases
    List {
        #[command(flatten)]
        filter: FilterOptions,
        /// By key, or with the highest backlog, time behind or load first
        #[arg(long, value_name = "key|backlog|behind|load", default_value = "key")]
        sort: LeaseOrder,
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
    /// Set or remove labels, of one lease or of all that match
    #[command(override_usage = "leasehold lease label [OPTIONS] [KEY] [NAME=VALUE]...")]
    Label {
        /// The key, unless a filter is given, and then each label to set
        #[arg(value_name = "KEY|NAME=VALUE")]
        words: Vec<String>,
        /// A label to remove; repeat it for several
        #[arg(long, value_name = "NAME")]
        remove: Vec<String>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Stop a lease, or all that match, until it is resumed
    Pause {
        key: Option<Key>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Let a paused lease run again, or all that match
    Resume {
        key: Option<Key>,
        #[command(flatten)]
        selection: Selection,
    },
    /// Pause, rewind and resume a lease, or all that match; or undo that
    Replay(replay::Options),
    #[command(flatten)]
    Edit(EditCommand),
}

#[derive(clap::Subcommand)]
pub(super) enum EditCommand {
    /// Set or clear the checkpoint of a paused lease
    Rewind {
        key: Key,
        /// For a Kinesis shard: a record's checkpoint, oldest, latest, a span ago or a time
        #[arg(required_unless_present = "clear", allow_negative_numbers = true)]
        checkpoint: Option<String>,
        /// Leave it with no checkpoint
        #[arg(long, conflicts_with = "checkpoint")]
        clear: bool,
        #[command(flatten)]
        streams: StreamAddresses,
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
        Command::List { filter, sort } => {
            let filter = LeaseFilter { order: sort, ..filter.to_filter() };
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
        Command::Label { mut words, remove, selection } => {
            let key =
                (!selection.is_given() && !words.is_empty()).then(|| Key::new(words.remove(0)));
            let (selected, change) =
                (selection.or_key(key.transpose()?)?, labelling(&words, remove)?);
            change.apply(&admin().await?, selected, selection.confirmation, format).await?
        }
        Command::Pause { key, selection } => {
            let selected = selection.or_key(key)?;
            LeaseChange::Pause
                .apply(&admin().await?, selected, selection.confirmation, format)
                .await?
        }
        Command::Resume { key, selection } => {
            let selected = selection.or_key(key)?;
            LeaseChange::Resume
                .apply(&admin().await?, selected, selection.confirmation, format)
                .await?
        }
        Command::Replay(options) => replay::run(options, &admin().await?, format).await?,
        Command::Edit(command) => {
            let admin = admin().await?;
            let (key, outcome) = edit(&admin, command).await?;
            format.print(&admin.lease(&key).await?, |_| format!("{key} {outcome}."));
        }
    }
    Ok(())
}

fn labelling(set: &[String], remove: Vec<String>) -> Result<LeaseChange> {
    if set.is_empty() && remove.is_empty() {
        return Err(Error::Invalid("no label is named; give NAME=VALUE, or --remove NAME".into()));
    }
    let set = set.iter().map(|text| match label(text) {
        Ok((name, value)) => Ok((name, Some(value))),
        Err(remedy) => Err(Error::Invalid(format!("{text:?} is not a label; {remedy}"))),
    });
    let unset = remove.into_iter().map(|name| Ok((name, None)));
    unset.chain(set).collect::<Result<_>>().map(LeaseChange::Label)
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
        EditCommand::Rewind { key, checkpoint, streams, confirmation, .. } => {
            let (admin, lease) = (streams.attach_to(admin), admin.lease(&key).await?);
            let checkpoint = match checkpoint {
                Some(text) => Some(admin.check_checkpoint(&key, &text).await?),
                None => None,
            };
            let is_stopped = matches!(lease.state, LeaseState::Paused | LeaseState::Finished);
            if !is_stopped && admin.allows(EventKind::Rewound) {
                return Err(not_paused(&key));
            }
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
