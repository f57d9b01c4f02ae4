//! `leasehold serve --lead`.

use crate::Result;
use crate::cli::kinesis::StreamOptions;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::say;
use crate::cli::{serve, startup};
use crate::kcl::{Leader, LeaderBuilder};
use crate::supervisor::Signals;

#[derive(clap::Args)]
#[group(skip)]
pub(in crate::cli) struct Options {
    /// Take the KCL leader's lock, and place the fleet's leases by the policy
    #[arg(long, env = "LEASEHOLD_LEAD", value_parser = clap::builder::BoolishValueParser::new())]
    pub lead: bool,

    /// With --lead: the most leases to give one worker; no table holds Java's maxLeasesForWorker
    #[arg(long, env = "LEASEHOLD_MAX_LEASES", value_name = "N")]
    max_leases: Option<u32>,

    #[command(flatten)]
    streams: StreamOptions,
}

impl Options {
    async fn builder(&self, fleet: &FleetOptions) -> Result<LeaderBuilder> {
        let (timers, table) = (fleet.kcl_timers()?, fleet.kcl_table(IfMissing::Refuse).await?);
        let builder =
            self.streams.connect().await?.for_leader(Leader::builder(table).timers(timers));
        let builder = self.max_leases.into_iter().fold(builder, LeaderBuilder::max_leases);
        Ok(fleet
            .kcl_store(IfMissing::Create)
            .await?
            .into_iter()
            .fold(builder, LeaderBuilder::store))
    }
}

pub(in crate::cli) async fn run(
    options: serve::Options,
    lead: &Options,
    fleet: &FleetOptions,
) -> Result<()> {
    let server = options.bind().await?;
    let mut signals = Signals::to_stop()?;
    let start = || async { lead.builder(fleet).await?.start().await };
    let Some(leader) = startup::start(&mut signals, start).await? else { return Ok(()) };
    say(format!("Dashboard: {}", server.url()));
    server.start(leader.admin().clone());
    signals.first().await;
    leader.shutdown().await;
    Ok(())
}
