//! `leasehold serve --lead`.

use std::time::Duration;

use crate::cli::kinesis::StreamOptions;
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::output::say;
use crate::cli::serve;
use crate::kcl::{Leader, LeaderBuilder};
use crate::supervisor::Signals;
use crate::{Error, Result};

const START_RETRY: Duration = Duration::from_secs(2);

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
    /// Waits for as long as a table or the store is unavailable.
    async fn start(&self, fleet: &FleetOptions) -> Result<Leader> {
        loop {
            match async { self.builder(fleet).await?.start().await }.await {
                Err(Error::StoreUnavailable(error)) => {
                    tracing::warn!(error, "waiting for the store");
                }
                outcome => return outcome,
            }
            tokio::time::sleep(START_RETRY).await;
        }
    }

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
    let leader = tokio::select! {
        leader = lead.start(fleet) => leader?,
        _ = signals.next() => return Ok(()),
    };
    say(format!("Dashboard: {}", server.url()));
    server.start(leader.admin().clone());
    signals.next().await;
    leader.shutdown().await;
    Ok(())
}
