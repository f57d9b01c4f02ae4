//! `leasehold lease`.

mod add;
mod key_file;
mod replay;
mod selection;
mod show;
mod sync;

use serde_json::json;

use self::selection::{FilterOptions, Selection};
use super::guard::Guard;
use super::input::label;
use super::kinesis::StreamAddresses;
use super::options::{FleetOptions, IfMissing};
use super::output::OutputFormat;
use crate::admin::operation::{LabelChanges, Operation, Outcome, Target};
use crate::{Admin, Error, Key, LeaseFilter, LeaseOrder, Result, WorkerName};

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
        guard: Guard,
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
        guard: Guard,
        #[command(flatten)]
        selection: Selection,
    },
    /// Stop a lease, or all that match, until it is resumed
    Pause {
        key: Option<Key>,
        #[command(flatten)]
        guard: Guard,
        #[command(flatten)]
        selection: Selection,
    },
    /// Let a paused lease run again, or all that match
    Resume {
        key: Option<Key>,
        #[command(flatten)]
        guard: Guard,
        #[command(flatten)]
        selection: Selection,
    },
    /// Pause, rewind and resume a lease, or all that match; or undo that
    Replay(replay::Options),
    /// Set or clear the checkpoint of a paused or finished lease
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
        guard: Guard,
    },
    /// Run a scheduled lease once more, as soon as no run of it is in progress
    #[command(alias = "run-now")]
    Run(OneLease),
    /// Stop a lease's handler, and start it again
    Restart(OneLease),
    /// Hand a lease over to another worker, once
    Move {
        key: Key,
        worker: WorkerName,
        #[command(flatten)]
        guard: Guard,
    },
    /// Let only the worker of this name hold a lease
    Pin {
        key: Key,
        worker: WorkerName,
        #[command(flatten)]
        guard: Guard,
    },
    /// Let the policy place a lease again
    Unpin(OneLease),
}

#[derive(clap::Args)]
pub(super) struct OneLease {
    key: Key,
    #[command(flatten)]
    guard: Guard,
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    let admin = || fleet.admin(IfMissing::Refuse);
    let edit = async |guard: Guard, leases: Target, operation| {
        edit(&admin().await?, &guard, leases, operation, format).await
    };
    match command {
        Command::List { filter, sort } => {
            let filter = LeaseFilter { order: sort, ..filter.to_filter() };
            format.print(&admin().await?.all_leases_matching(&filter).await?, |it| show::list(it));
            Ok(())
        }
        Command::Explain { key } => {
            format.print(&admin().await?.explain(&key).await?, show::explanation);
            Ok(())
        }
        Command::Add(options) => add::run(options, fleet, format).await,
        Command::Remove { keys, guard } => {
            let as_json = async |done: &Outcome| Ok(json!({ "removed": done.count }));
            guard.perform(&admin().await?, Operation::Remove { keys }, format, as_json).await
        }
        Command::Sync(options) => sync::run(options, fleet, format).await,
        Command::Label { mut words, remove, guard, selection } => {
            let key =
                (!selection.is_given() && !words.is_empty()).then(|| Key::new(words.remove(0)));
            let (leases, labels) =
                (selection.or_key(key.transpose()?)?, labelling(&words, remove)?);
            edit(guard, leases.clone(), Operation::Label { leases, labels }).await
        }
        Command::Pause { key, guard, selection } => {
            let leases = selection.or_key(key)?;
            edit(guard, leases.clone(), Operation::Pause { leases }).await
        }
        Command::Resume { key, guard, selection } => {
            let leases = selection.or_key(key)?;
            edit(guard, leases.clone(), Operation::Resume { leases }).await
        }
        Command::Replay(options) => replay::run(options, &admin().await?, format).await,
        Command::Rewind { key, checkpoint, streams, guard, .. } => {
            let (admin, lease) = (streams.attach_to(&admin().await?), Target::One(key.clone()));
            self::edit(&admin, &guard, lease, Operation::Rewind { key, checkpoint }, format).await
        }
        Command::Run(OneLease { key, guard }) => {
            edit(guard, Target::One(key.clone()), Operation::Run { key }).await
        }
        Command::Restart(OneLease { key, guard }) => {
            edit(guard, Target::One(key.clone()), Operation::Restart { key }).await
        }
        Command::Move { key, worker, guard } => {
            edit(guard, Target::One(key.clone()), Operation::Move { key, worker }).await
        }
        Command::Pin { key, worker, guard } => {
            edit(guard, Target::One(key.clone()), Operation::Pin { key, worker }).await
        }
        Command::Unpin(OneLease { key, guard }) => {
            edit(guard, Target::One(key.clone()), Operation::Unpin { key }).await
        }
    }
}

/// With `--json` it prints the lease, or for a filter how many leases it changed.
async fn edit(
    admin: &Admin,
    guard: &Guard,
    leases: Target,
    operation: Operation,
    format: OutputFormat,
) -> Result<()> {
    match leases {
        Target::One(key) => {
            guard.perform(admin, operation, format, async |_| admin.lease(&key).await).await
        }
        Target::Matching(_) => {
            let as_json = async |done: &Outcome| {
                Ok(json!({ "matched": done.matched, "changed": done.count }))
            };
            guard.perform(admin, operation, format, as_json).await
        }
    }
}

fn labelling(set: &[String], remove: Vec<String>) -> Result<LabelChanges> {
    if set.is_empty() && remove.is_empty() {
        return Err(Error::Invalid("no label is named; give NAME=VALUE, or --remove NAME".into()));
    }
    let set = set.iter().map(|text| match label(text) {
        Ok((name, value)) => Ok((name, Some(value))),
        Err(remedy) => Err(Error::Invalid(format!("{text:?} is not a label; {remedy}"))),
    });
    let unset = remove.into_iter().map(|name| Ok((name, None)));
    unset.chain(set).collect::<Result<_>>().map(LabelChanges::Map)
}
