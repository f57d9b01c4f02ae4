//! `leasehold shards`.

use std::num::NonZeroU32;

use serde_json::json;

use super::input::Confirmation;
use super::options::{FleetOptions, IfMissing};
use super::output::{OutputFormat, note};
use crate::directory::shard_of;
use crate::{Admin, Error, Result};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Show how many shards texts are hashed to
    Show,
    /// Print the key of the shard that a text belongs to
    Of {
        #[arg(allow_hyphen_values = true)]
        text: String,
    },
    /// Store the count, and add the keys shard-0 to shard-(N-1)
    ///
    /// To change a stored count, stop every worker first.
    Set {
        /// How many shards there are to be
        #[arg(value_name = "N")]
        count: u32,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

pub(super) async fn run(
    command: Command,
    format: OutputFormat,
    fleet: &FleetOptions,
) -> Result<()> {
    fleet.location()?;
    match command {
        Command::Show => {
            let count = stored_count(&fleet.admin(IfMissing::Refuse).await?).await?;
            format.print(&json!({ "shards": count }), |_| count.to_string());
        }
        Command::Of { text } => {
            let key = shard_of(&text, stored_count(&fleet.admin(IfMissing::Refuse).await?).await?);
            format.print(&json!({ "key": key }), |_| key.to_string());
        }
        Command::Set { count, confirmation } => {
            let admin = fleet.admin(IfMissing::Announce).await?;
            let old = admin.shards().await?;
            if let Some(old) = old.filter(|&old| old != count) {
                confirmation.ask(&format!(
                    "Every worker must be stopped. Most texts will get another shard, without their \
                     state, and routers with --shards {old} will refuse every request. Change the \
                     count to {count}?"
                ))?;
                note("Checking that no worker runs, which can take a lease duration.");
            }
            admin.set_shards(count).await?;
            format.print(&json!({ "shards": count }), |_| describe_change(old, count));
        }
    }
    Ok(())
}

fn describe_change(old: Option<u32>, count: u32) -> String {
    match old {
        Some(old) if old == count => format!("Texts were already hashed to {count} shards."),
        Some(old) if old > count => format!(
            "Texts are hashed to {count} shards. The keys from shard-{count} up get no more texts, \
             and run until you remove them."
        ),
        _ => format!("Texts are hashed to {count} shards."),
    }
}

async fn stored_count(admin: &Admin) -> Result<NonZeroU32> {
    admin.shards().await?.and_then(NonZeroU32::new).ok_or_else(|| {
        let fault = "no count of shards is stored; start a worker with --shards N, or run `leasehold shards set N`";
        Error::NotFound(fault.into())
    })
}
