//! The flags that choose leases, and the changes that take them.

use std::collections::BTreeMap;

use serde_json::json;

use crate::cli::input::{Confirmation, label};
use crate::cli::output::{OutputFormat, note, with_progress};
use crate::info::LeaseState;
use crate::{Admin, Error, Key, LeaseFilter, Result};

/// How many keys a question names.
const EXAMPLES: usize = 3;

#[derive(clap::Args)]
pub(in crate::cli) struct FilterOptions {
    /// Only those with this text in the key or in a label
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those with exactly this label, such as stream=orders
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Option<(String, String)>,
    /// Only those that are held, warming, moving, stalled, failing, unheld, paused, waiting, finished or unreadable
    #[arg(long)]
    state: Option<LeaseState>,
    /// Only those that this worker holds
    #[arg(long, value_name = "NAME")]
    worker: Option<String>,
    /// Only those that are pinned
    #[arg(long)]
    pinned: bool,
}

impl FilterOptions {
    pub fn to_filter(&self) -> LeaseFilter {
        LeaseFilter {
            search: self.search.clone(),
            label: self.label.as_ref().map(|(name, value)| format!("{name}={value}")),
            state: self.state,
            worker: self.worker.clone(),
            pinned: self.pinned,
            ..LeaseFilter::default()
        }
    }
}

/// The leases of a change that is not for one key.
#[derive(clap::Args)]
#[command(next_help_heading = "In place of a key")]
pub(in crate::cli) struct Selection {
    #[command(flatten)]
    filter: FilterOptions,
    /// Every lease
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    pub confirmation: Confirmation,
}

pub(super) enum Selected {
    One(Key),
    Matching(LeaseFilter),
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.all || self.filter.to_filter() != LeaseFilter::default()
    }

    pub(super) fn or_key(&self, key: Option<Key>) -> Result<Selected> {
        match (key, self.is_given()) {
            (Some(key), false) => Ok(Selected::One(key)),
            (None, true) => Ok(Selected::Matching(self.filter.to_filter())),
            (Some(_), true) => Err(Error::Invalid("give a key or a filter, and not both".into())),
            (None, false) => Err(Error::Invalid(
                "no lease is named; give a key, a filter such as --search TEXT, or --all".into(),
            )),
        }
    }
}

pub(super) enum LeaseChange {
    Pause,
    Resume,
    Label(BTreeMap<String, Option<String>>),
}

impl LeaseChange {
    pub async fn apply(
        self,
        admin: &Admin,
        selected: Selected,
        confirmation: Confirmation,
        format: OutputFormat,
    ) -> Result<()> {
        match selected {
            Selected::One(key) => {
                let outcome = self.apply_to_one(admin, &key).await?;
                format.print(&admin.lease(&key).await?, |_| format!("{key} {outcome}."));
            }
            Selected::Matching(filter) => {
                let keys = admin.keys_to_change(&filter).await?;
                let (matched, changed) =
                    (keys.len(), self.apply_to_all(admin, &keys, confirmation).await?);
                format.print(&json!({ "matched": matched, "changed": changed }), |_| {
                    format!("Changed {changed} of the {matched} that matched.")
                });
            }
        }
        Ok(())
    }

    async fn apply_to_one(self, admin: &Admin, key: &Key) -> Result<&'static str> {
        match self {
            Self::Pause => admin.pause(key).await.map(|()| "is paused"),
            Self::Resume => admin.resume(key).await.map(|()| "may run"),
            Self::Label(changes) => {
                admin.label(key, changes).await?;
                if let Some(needs) = crate::cli::requirements::unmet_needs(admin, key).await {
                    note(format!(
                        "No worker can take it with {needs}, so it stops, and waits for one."
                    ));
                }
                Ok("is labelled")
            }
        }
    }

    async fn apply_to_all(
        self,
        admin: &Admin,
        keys: &[Key],
        confirmation: Confirmation,
    ) -> Result<usize> {
        let named = match keys.len().checked_sub(EXAMPLES) {
            _ if keys.is_empty() => return Ok(0),
            Some(others @ 1..) => format!("{} and {others} more", keys[..EXAMPLES].join(", ")),
            _ => keys.join(", "),
        };
        let agree = |verb| {
            confirmation.ask(&format!("{verb} {named}?"))?;
            Ok::<_, Error>(with_progress(admin, "Changing", keys.len()))
        };
        match self {
            Self::Pause => agree("Pause")?.pause_keys(keys).await,
            Self::Resume => agree("Resume")?.resume_keys(keys).await,
            Self::Label(changes) => agree("Label")?.label_keys(keys, changes).await,
        }
    }
}
