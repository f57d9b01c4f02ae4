//! The flags of `leasehold serve --lead`.

use crate::Result;
use crate::cli::kinesis::StreamOptions;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::kcl::{Leader, LeaderBuilder};

#[derive(clap::Args)]
pub(in crate::cli) struct LeaderOptions {
    /// Take the KCL leader's lock, and place the fleet's leases by the policy
    #[arg(long, env = "LEASEHOLD_LEAD", value_parser = clap::builder::BoolishValueParser::new())]
    pub lead: bool,

    /// With --lead: the most leases to give one worker; no table holds Java's maxLeasesForWorker
    #[arg(long, env = "LEASEHOLD_MAX_LEASES", value_name = "N")]
    max_leases: Option<u32>,

    #[command(flatten)]
    pub streams: StreamOptions,
}

impl LeaderOptions {
    pub async fn builder(&self, fleet: &FleetOptions) -> Result<LeaderBuilder> {
        let (timers, table) = (fleet.kcl_timers()?, fleet.kcl_table(IfMissing::Refuse).await?);
        let mut builder = Leader::builder(table).timers(timers);
        if let Some(streams) = self.streams.connect().await? {
            builder = builder.streams(&streams);
        }
        if let Some(cap) = self.max_leases {
            builder = builder.max_leases(cap);
        }
        if let Some(store) = fleet.kcl_store(IfMissing::Create).await? {
            builder = builder.store(store);
        }
        Ok(builder)
    }
}
