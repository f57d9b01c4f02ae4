//! The flags that `run`, `sidecar` and `permit` share, and their graceful shutdown.

use std::time::Duration;

use super::input::label;
use super::options::{FleetOptions, duration};
use crate::coordinator::DEFAULT_HANDOFF_TIMEOUT;
use crate::member::Timing;
use crate::supervisor::Signals;
use crate::{Admin, Builder, Coordinator, Error, Result, Store};

/// For the holder of either a lease or a permit.
#[derive(clap::Args)]
pub(super) struct HolderOptions {
    /// What it is called in lists, pins and drains [default: the host's name and the process id]
    #[arg(long, env = "LEASEHOLD_NAME")]
    pub name: Option<String>,

    /// How long the work may take to stop when it is asked to: for a command, from SIGTERM to SIGKILL [default: 20s; on a KCL table, 30s]
    #[arg(long, env = "LEASEHOLD_HANDOFF_TIMEOUT", value_name = "TIME", value_parser = duration)]
    pub handoff_timeout: Option<Duration>,

    /// If beats fail, how long before another process may start the work is stopped [default: a tenth of the lease duration]
    #[arg(long, env = "LEASEHOLD_STOP_MARGIN", value_name = "TIME", value_parser = duration)]
    stop_margin: Option<Duration>,
}

impl HolderOptions {
    pub fn timing(&self, fleet: &FleetOptions) -> Result<Timing> {
        fleet.timing(self.stop_margin)
    }

    pub fn handoff_timeout(&self) -> Duration {
        self.handoff_timeout.unwrap_or(DEFAULT_HANDOFF_TIMEOUT)
    }
}

#[derive(clap::Args)]
pub(super) struct WorkerOptions {
    #[command(flatten)]
    pub holder: HolderOptions,

    /// A fact about it for policies, such as zone=a; repeat it, or separate several with commas
    #[arg(long = "label", env = "LEASEHOLD_LABEL", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,

    /// Its size relative to the other workers
    #[arg(long, env = "LEASEHOLD_CAPACITY", value_name = "SIZE", default_value_t = 1.0)]
    capacity: f64,

    /// The most leases that it will hold
    #[arg(long, env = "LEASEHOLD_MAX_LEASES", value_name = "N")]
    pub max_leases: Option<u32>,

    /// While it leads, how long it keeps a departed worker's leases for one of the same name
    #[arg(long, env = "LEASEHOLD_RESTART_GRACE", value_name = "TIME", value_parser = duration, default_value = "0s")]
    restart_grace: Duration,

    /// How long one warm-up may take, and how long a shutdown waits for others' [default: 30s]
    #[arg(long, env = "LEASEHOLD_PREPARE_TIMEOUT", value_name = "TIME", value_parser = duration)]
    prepare_timeout: Option<Duration>,

    /// How many warm-ups may run at once [default: 16]
    #[arg(long, env = "LEASEHOLD_MAX_WARM_UPS", value_name = "N")]
    max_warm_ups: Option<u32>,
}

impl WorkerOptions {
    pub fn builder(&self, store: Store, fleet: &FleetOptions) -> Result<Builder> {
        let timing = self.holder.timing(fleet)?;
        let mut builder = Coordinator::builder(store)
            .capacity(self.capacity)
            .lease_duration(timing.lease)
            .stop_margin(timing.stop_margin)
            .handoff_timeout(self.holder.handoff_timeout())
            .restart_grace(self.restart_grace);
        if let Some(name) = &self.holder.name {
            builder = builder.name(name);
        }
        if let Some(cap) = self.max_leases {
            builder = builder.max_leases(cap);
        }
        if let Some(timeout) = self.prepare_timeout {
            builder = builder.prepare_timeout(timeout);
        }
        if let Some(cap) = self.max_warm_ups {
            builder = builder.max_warm_ups(cap);
        }
        for (name, value) in &self.labels {
            builder = builder.label(name, value);
        }
        Ok(builder)
    }
}

#[derive(clap::Args)]
pub(super) struct ShardOptions {
    /// Make sure that the keys shard-0 to shard-(N-1) exist, and store N if no count is stored
    #[arg(long, env = "LEASEHOLD_SHARDS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=crate::admin::MAX_LEASES as i64))]
    pub shards: Option<u32>,
}

impl ShardOptions {
    pub async fn add(&self, admin: &Admin) -> Result<()> {
        admin.keep_shards(self.shards.unwrap_or_default()).await.map(drop)
    }
}

/// Waits for `shutdown`, unless another signal comes first.
pub(super) async fn hand_over(
    shutdown: impl Future<Output = ()>,
    signals: &mut Signals,
) -> Result<()> {
    tracing::info!("handing over; signal again to stop at once");
    tokio::select! {
        () = shutdown => Ok(()),
        () = signals.again() => Err(Error::System("stopped before the handover was complete".into())),
    }
}
