//! `leasehold lease add`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::key_file::FormatOption;
use crate::cli::input::label;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::{OutputFormat, note, with_progress};
use crate::names::check_labels;
use crate::{Key, Labels, Result};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[arg(required_unless_present = "from")]
    keys: Vec<Key>,
    /// A file of keys, or - for standard input; CSV and JSON Lines give labels too
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    #[command(flatten)]
    format: FormatOption,
    /// A label for each of the leases, new or not; repeat it for several
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
    /// A lease that must finish before each new one runs; repeat it for several
    #[arg(long = "parent", value_name = "KEY")]
    parents: Vec<String>,
}

pub(super) async fn run(
    options: Options,
    fleet: &FleetOptions,
    output: OutputFormat,
) -> Result<()> {
    let Options { keys, from, format, labels, parents } = options;
    let common = Labels::from_iter(labels);
    check_labels(&common)?;
    let file = from.map(|file| format.read(&file)).transpose()?;
    let admin = fleet.admin(IfMissing::Announce).await?;
    let mut leases = BTreeMap::from_iter(keys.into_iter().map(|key| (key, common.clone())));
    if let Some(file) = file {
        for (key, edit) in file.spelled_as_in(&admin).await? {
            let mut labels = edit.applied_to(&Labels::new());
            labels.extend(common.clone());
            leases.insert(key, labels);
        }
    }
    // The comparison reads every lease, which plain keys are not worth.
    if leases.keys().any(|key| !key.is_ascii()) {
        admin.lookalikes(leases.keys()).await?.into_iter().for_each(note);
    }
    let outcome =
        with_progress(&admin, "Adding", leases.len()).add_labelled(&leases, &parents).await?;
    let existing = leases.len() - outcome.added;
    if existing > 0 && !parents.is_empty() {
        note("Only a new lease gets parents. To change those of another, remove it first.");
    }
    output.print(&outcome, |it| it.summary(leases.len()));
    Ok(())
}
