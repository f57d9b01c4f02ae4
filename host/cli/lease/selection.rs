//! The flags that choose leases.

use crate::admin::operation::Target;
use crate::cli::input::label;
use crate::info::LeaseState;
use crate::{Error, Key, LeaseFilter, Result};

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
}

impl Selection {
    pub fn is_given(&self) -> bool {
        self.all || self.filter.to_filter() != LeaseFilter::default()
    }

    pub(super) fn or_key(&self, key: Option<Key>) -> Result<Target> {
        match (key, self.is_given()) {
            (Some(key), false) => Ok(Target::One(key)),
            (None, true) => Ok(Target::Matching(self.filter.to_filter())),
            (Some(_), true) => Err(Error::Invalid("give a key or a filter, and not both".into())),
            (None, false) => Err(Error::Invalid(
                "no lease is named; give a key, a filter such as --search TEXT, or --all".into(),
            )),
        }
    }
}
