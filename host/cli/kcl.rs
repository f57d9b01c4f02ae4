//! The flags that point a command at a KCL lease table.

use std::time::Duration;

use super::kinesis::StreamOptions;
use super::options::{FleetOptions, IfMissing, duration};
use super::output::say;
use crate::kcl::{self, Builder, Coordinator, Leader, LeaderBuilder, LeaseTable, Mode, Timers};
use crate::supervisor::Signals;
use crate::{Admin, Error, Result, Store};

#[derive(Clone, clap::Args)]
#[group(skip)]
pub(super) struct TableOptions {
    /// Work on this lease table of the Kinesis Client Library; a worker or a console then needs no --store
    #[arg(long, env = "LEASEHOLD_KCL_TABLE", global = true, value_name = "TABLE", value_parser = trimmed)]
    pub kcl_table: Option<String>,

    /// KCL's table of the lock and the mode [default: TABLE-CoordinatorState]
    #[arg(long, env = "LEASEHOLD_KCL_COORDINATOR_TABLE", global = true, value_name = "TABLE", value_parser = trimmed, hide_short_help = true)]
    kcl_coordinator_table: Option<String>,

    /// KCL's table of worker metrics [default: TABLE-WorkerMetricStats]
    #[arg(long, env = "LEASEHOLD_KCL_WORKER_TABLE", global = true, value_name = "TABLE", value_parser = trimmed, hide_short_help = true)]
    kcl_worker_table: Option<String>,

    /// How often a console or a leader scans the KCL table [default: a fifth of the lease duration]
    #[arg(long, env = "LEASEHOLD_KCL_SCAN_INTERVAL", global = true, value_name = "TIME", value_parser = duration, hide_short_help = true)]
    kcl_scan_interval: Option<Duration>,

    /// How often KCL's workers report their metrics [default: 30s]
    #[arg(long, env = "LEASEHOLD_KCL_REPORT_INTERVAL", global = true, value_name = "TIME", value_parser = duration, hide_short_help = true)]
    kcl_report_interval: Option<Duration>,

    /// How long KCL's workers have to finish in a handoff [default: 30s]
    #[arg(long, env = "LEASEHOLD_KCL_HANDOFF_TIMEOUT", global = true, value_name = "TIME", value_parser = duration, hide_short_help = true)]
    kcl_handoff_timeout: Option<Duration>,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct WorkerOptions {
    /// The most leases that it takes from a live worker in one pass
    #[arg(long, env = "LEASEHOLD_KCL_MAX_STEALS", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    kcl_max_steals: u32,

    /// How many renewals it has in flight at once
    #[arg(long, env = "LEASEHOLD_KCL_PARALLEL_RENEWALS", value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    kcl_parallel_renewals: u32,

    /// The slack in KCL's intervals [default: 25ms]
    #[arg(long, env = "LEASEHOLD_KCL_EPSILON", value_name = "TIME", value_parser = duration)]
    kcl_epsilon: Option<Duration>,

    /// Put a table that has no migration row into leader mode; never for a KCL 2 fleet
    #[arg(long, env = "LEASEHOLD_KCL_LEADER_MODE", value_parser = clap::builder::BoolishValueParser::new())]
    kcl_leader_mode: bool,

    /// Never take the leader's lock, so that a Java worker goes on leading
    #[arg(long, env = "LEASEHOLD_KCL_NEVER_LEAD", value_parser = clap::builder::BoolishValueParser::new())]
    kcl_never_lead: bool,

    /// Keep to an even share, also for leases that are new or long expired
    #[arg(long, env = "LEASEHOLD_KCL_NO_PRIORITY", value_parser = clap::builder::BoolishValueParser::new())]
    kcl_no_priority: bool,

    /// Report no CPU, like Java workers outside EC2, ECS and EKS
    #[arg(long, env = "LEASEHOLD_KCL_NO_CPU", value_parser = clap::builder::BoolishValueParser::new())]
    kcl_no_cpu: bool,
}

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct LeadOptions {
    /// Take the KCL leader's lock, and place the fleet's leases by the policy
    #[arg(long, env = "LEASEHOLD_LEAD", value_parser = clap::builder::BoolishValueParser::new())]
    pub lead: bool,

    /// With --lead: the most leases to give one worker; no table holds Java's maxLeasesForWorker
    #[arg(long, env = "LEASEHOLD_MAX_LEASES", value_name = "N")]
    max_leases: Option<u32>,

    #[command(flatten)]
    streams: StreamOptions,
}

fn trimmed(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}

impl FleetOptions {
    pub fn kcl_timers(&self) -> Result<Timers> {
        let (options, defaults) = (&self.kcl, Timers::default());
        let timers = Timers {
            lease_duration: self.timing(None)?.lease,
            report_interval: options.kcl_report_interval.unwrap_or(defaults.report_interval),
            handoff_timeout: options.kcl_handoff_timeout.unwrap_or(defaults.handoff_timeout),
            scan_interval: options.kcl_scan_interval,
            ..defaults
        };
        timers.check().map(|_| timers)
    }

    async fn kcl_table(&self, if_missing: IfMissing) -> Result<LeaseTable> {
        let name = self.kcl.kcl_table.as_ref().ok_or_else(|| {
            Error::Invalid("only a KCL fleet can be led from outside; add --kcl-table".into())
        })?;
        let table =
            LeaseTable::open(self.dynamodb_table(name, if_missing == IfMissing::Create)?).await?;
        let table =
            self.kcl.kcl_coordinator_table.iter().fold(table, LeaseTable::coordinator_table);
        Ok(self.kcl.kcl_worker_table.iter().fold(table, LeaseTable::worker_table))
    }

    async fn kcl_store(&self, if_missing: IfMissing) -> Result<Option<Store>> {
        let Some(location) = &self.store else { return Ok(None) };
        self.open_at(location, if_missing == IfMissing::Create).await.map(Some)
    }

    /// A command that may create a store is one that stays, and can tell a stopped counter later.
    pub async fn kcl_admin(&self, if_missing: IfMissing) -> Result<Admin> {
        let (timers, table) = (self.kcl_timers()?, self.kcl_table(IfMissing::Refuse).await?);
        let store = self.kcl_store(if_missing).await?;
        match if_missing {
            IfMissing::Create | IfMissing::Announce => kcl::watch(table, store, timers).await,
            IfMissing::Refuse => kcl::inspect(table, store, timers).await,
        }
    }
}

impl WorkerOptions {
    pub async fn builder(
        &self,
        fleet: &FleetOptions,
        stop_margin: Duration,
        handoff_timeout: Option<Duration>,
    ) -> Result<Builder> {
        let common = fleet.kcl_timers()?;
        let timers = Timers {
            epsilon: self.kcl_epsilon.unwrap_or(common.epsilon),
            handoff_timeout: handoff_timeout.unwrap_or(common.handoff_timeout),
            stop_margin: Some(stop_margin),
            ..common
        };
        timers.check()?;
        let builder = Coordinator::builder(fleet.kcl_table(IfMissing::Create).await?)
            .timers(timers)
            .max_steals(self.kcl_max_steals)
            .parallel_renewals(self.kcl_parallel_renewals)
            .initial_mode(if self.kcl_leader_mode { Mode::Leader } else { Mode::Taker })
            .may_lead(!self.kcl_never_lead)
            .priority(!self.kcl_no_priority);
        let builder = if self.kcl_no_cpu { builder.cpu_gauge(|| None) } else { builder };
        Ok(fleet.kcl_store(IfMissing::Create).await?.into_iter().fold(builder, Builder::store))
    }
}

impl LeadOptions {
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

/// `leasehold serve --lead`.
pub(super) async fn lead(
    options: super::serve::Options,
    lead: &LeadOptions,
    fleet: &FleetOptions,
) -> Result<()> {
    let server = options.bind().await?;
    let mut signals = Signals::to_stop()?;
    let leader = lead.builder(fleet).await?.start().await?;
    say(format!("Dashboard: {}", server.url()));
    server.start(leader.admin().clone());
    signals.next().await;
    leader.shutdown().await;
    Ok(())
}
