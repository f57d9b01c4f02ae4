//! The flags of `leasehold run --kcl-table`.

use std::time::Duration;

use crate::Result;
use crate::cli::options::{FleetOptions, IfMissing, duration};
use crate::cli::worker_options::WorkerOptions;
use crate::kcl::{Builder, Coordinator, Mode, Timers};

#[derive(clap::Args)]
pub(in crate::cli) struct KclWorkerOptions {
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

impl KclWorkerOptions {
    pub async fn builder(&self, fleet: &FleetOptions, worker: &WorkerOptions) -> Result<Builder> {
        let common = fleet.kcl_timers()?;
        let timers = Timers {
            epsilon: self.kcl_epsilon.unwrap_or(common.epsilon),
            handoff_timeout: worker.holder.handoff_timeout.unwrap_or(common.handoff_timeout),
            stop_margin: Some(worker.holder.timing(fleet)?.stop_margin),
            ..common
        };
        timers.check()?;
        let mut builder = Coordinator::builder(fleet.kcl_table(IfMissing::Create).await?)
            .timers(timers)
            .max_steals(self.kcl_max_steals)
            .parallel_renewals(self.kcl_parallel_renewals)
            .initial_mode(if self.kcl_leader_mode { Mode::Leader } else { Mode::Taker })
            .may_lead(!self.kcl_never_lead)
            .priority(!self.kcl_no_priority);
        if self.kcl_no_cpu {
            builder = builder.cpu_gauge(|| None);
        }
        if let Some(name) = &worker.holder.name {
            builder = builder.name(name);
        }
        if let Some(cap) = worker.max_leases {
            builder = builder.max_leases(cap);
        }
        if let Some(store) = fleet.kcl_store(IfMissing::Create).await? {
            builder = builder.store(store);
        }
        Ok(builder)
    }
}
