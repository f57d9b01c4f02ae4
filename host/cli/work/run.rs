//! `leasehold run`: a worker whose handlers are child processes.

use std::sync::Arc;

use super::job::JobOptions;
use super::worker::{Shards, WorkerOptions, hand_over};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::{serve, startup};
use crate::supervisor::{Signals, Supervisor};
use crate::{Admin, Result, Store};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    shards: Shards,

    #[command(flatten)]
    job: JobOptions,

    #[command(flatten)]
    server: serve::Options,

    #[command(flatten, next_help_heading = "Kinesis")]
    kinesis: crate::cli::kinesis::RunOptions,

    #[command(flatten, next_help_heading = "This worker")]
    worker: WorkerOptions,

    #[command(flatten, next_help_heading = "With --kcl-table")]
    kcl: crate::cli::kcl::WorkerOptions,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    if fleet.kcl.kcl_table.is_some() {
        return run_on_kcl(options, fleet).await;
    }
    // Whatever can be refused without the store is refused before one is created.
    fleet.location()?;
    options.worker.builder(Store::memory(), fleet)?.check()?;
    let (job, server) = (options.job.check()?, listen(&options.server).await?);
    let holder = &options.worker.holder;
    let mut signals = Signals::to_stop()?;
    let supervisor = Supervisor::start(job.clone(), holder.timing(fleet)?.stop_margin).await?;

    let join = || async {
        let supply = options.kinesis.connect(&job).await?;
        let store = fleet.open(IfMissing::Create).await?;
        let builder = supply.for_fleet(options.worker.builder(store, fleet)?);
        builder.start(supply.handler(&supervisor, holder.handoff_timeout())).await
    };
    let Some(worker) = startup::start(&mut signals, join).await? else { return Ok(()) };
    show(server, worker.admin());
    work(supervisor, signals, options.shards.add(worker.admin()), worker.shutdown()).await
}

async fn run_on_kcl(options: Options, fleet: &FleetOptions) -> Result<()> {
    let Options { job, server, kinesis, worker, kcl, .. } = options;
    worker.builder(Store::memory(), fleet)?.check()?;
    let (job, server) = (job.check()?, listen(&server).await?);
    let (holder, cap) = (worker.holder, worker.max_leases);
    let stop_margin = holder.timing(fleet)?.stop_margin;
    let handoff_timeout = holder.handoff_timeout.unwrap_or(fleet.kcl_timers()?.handoff_timeout);
    let mut signals = Signals::to_stop()?;
    let supervisor = Supervisor::start(job.clone(), stop_margin).await?;

    let join = || async {
        let supply = kinesis.connect(&job).await?;
        let builder = kcl.builder(fleet, stop_margin, holder.handoff_timeout).await?;
        let builder = holder.name.iter().fold(supply.for_kcl(builder), crate::kcl::Builder::name);
        let builder = cap.into_iter().fold(builder, crate::kcl::Builder::max_leases);
        builder.start(supply.handler(&supervisor, handoff_timeout)).await
    };
    let Some(worker) = startup::start(&mut signals, join).await? else { return Ok(()) };
    show(server, worker.admin());
    work(supervisor, signals, async { Ok(()) }, worker.shutdown()).await
}

async fn listen(options: &serve::Options) -> Result<Option<serve::Server>> {
    match options.listen {
        Some(_) => options.bind().await.map(Some),
        None => Ok(None),
    }
}

fn show(server: Option<serve::Server>, admin: &Admin) {
    if let Some(server) = server {
        tracing::info!("the dashboard is at {}", server.url());
        server.start(admin.clone());
    }
}

/// Until a signal comes, or `set_up` or the watchdog fails.
async fn work(
    supervisor: Arc<Supervisor>,
    mut signals: Signals,
    set_up: impl Future<Output = Result<()>>,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let outcome = tokio::select! {
        _ = signals.first() => Ok(()),
        error = supervisor.children.broken() => Err(error),
        Err(error) = set_up => Err(error),
    };
    let handover = hand_over(shutdown, &mut signals).await;
    supervisor.children.close().await;
    outcome.and(handover)
}
