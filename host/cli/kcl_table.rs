//! The flags that point a command at a KCL lease table.

use std::time::Duration;

use super::options::{FleetOptions, IfMissing, duration};
use crate::kcl::{self, LeaseTable, Timers};
use crate::{Admin, Error, Result, Store};

#[derive(Clone, clap::Args)]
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

    /// How long KCL's workers have to stop in a handoff [default: 30s]
    #[arg(long, env = "LEASEHOLD_KCL_HANDOFF_TIMEOUT", global = true, value_name = "TIME", value_parser = duration, hide_short_help = true)]
    kcl_handoff_timeout: Option<Duration>,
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

    pub async fn kcl_table(&self, if_missing: IfMissing) -> Result<LeaseTable> {
        let name = self.kcl.kcl_table.as_ref().ok_or_else(|| {
            Error::Invalid("only a KCL fleet can be led from outside; add --kcl-table".into())
        })?;
        let create = if_missing == IfMissing::Create;
        let mut table = LeaseTable::open(self.dynamodb_table(name, create)?).await?;
        if let Some(name) = &self.kcl.kcl_coordinator_table {
            table = table.coordinator_table(name);
        }
        if let Some(name) = &self.kcl.kcl_worker_table {
            table = table.worker_table(name);
        }
        Ok(table)
    }

    pub async fn kcl_store(&self, if_missing: IfMissing) -> Result<Option<Store>> {
        let Some(location) = &self.store else { return Ok(None) };
        self.open_at(location, if_missing == IfMissing::Create).await.map(Some)
    }

    /// A command that may create a store is long-running, so it can watch the lease counters.
    pub async fn kcl_admin(&self, if_missing: IfMissing) -> Result<Admin> {
        let (timers, table) = (self.kcl_timers()?, self.kcl_table(IfMissing::Refuse).await?);
        let store = self.kcl_store(if_missing).await?;
        match if_missing {
            IfMissing::Create | IfMissing::Announce => kcl::watch(table, store, timers).await,
            IfMissing::Refuse => kcl::inspect(table, store, timers).await,
        }
    }
}
