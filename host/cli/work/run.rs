//! `leasehold run`: a worker whose handlers are child processes.

use super::job::JobOptions;
use super::worker::{Shards, WorkerOptions, hand_over};
use crate::cli::options::{FleetOptions, IfMissing};
use crate::cli::serve;
use crate::supervisor::{Signals, Supervisor};
use crate::{Result, Store};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    #[command(flatten)]
    shards: Shards,

    #[command(flatten)]
    job: JobOptions,

    #[command(flatten)]
    server: serve::Options,

    #[command(flatten, next_help_heading = "This worker")]
    worker: WorkerOptions,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    // Whatever can be refused without the store is refused before one is created.
    fleet.location()?;
    options.worker.builder(Store::memory(), fleet)?.check()?;
    let job = options.job.check()?;
    let server = match options.server.listen {
        Some(_) => Some(options.server.bind().await?),
        None => None,
    };

    let builder = options.worker.builder(fleet.open(IfMissing::Create).await?, fleet)?;
    let supervisor = Supervisor::start(job, options.worker.timing(fleet)?.stop_margin).await?;
    let mut signals = Signals::to_stop()?;
    let worker = builder.start(supervisor.handler()).await?;
    if let Some(server) = server {
        tracing::info!("the dashboard is at {}", server.url);
        server.start(worker.admin().clone());
    }

    let outcome = tokio::select! {
        _ = signals.next() => Ok(()),
        error = supervisor.children.broken() => Err(error),
        Err(error) = options.shards.add(worker.admin()) => Err(error),
    };
    let handover = hand_over(worker.shutdown(), &mut signals).await;
    supervisor.children.close().await;
    outcome.and(handover)
}
