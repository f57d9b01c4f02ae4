//! `leasehold run`: a worker whose handlers are child processes.

use std::sync::Arc;

use tokio::sync::watch;

use super::job_options::JobOptions;
use super::options::{FleetOptions, IfMissing};
use super::schedule_options::ScheduleOptions;
use super::worker_options::{ShardOptions, WorkerOptions, hand_over};
use super::{serve, startup};
use crate::coordinator::DEFAULT_HANDOFF_TIMEOUT;
use crate::policy::Sandbox;
use crate::runtime::{Env, WorkRuns};
use crate::supervisor::{Signals, Supervisor};
use crate::{Admin, Result, Store};

#[derive(clap::Args)]
pub(super) struct Options {
    #[command(flatten)]
    shards: ShardOptions,

    #[command(flatten)]
    job: JobOptions,

    #[command(flatten)]
    server: serve::Options,

    #[command(flatten, next_help_heading = "On a schedule")]
    schedule: ScheduleOptions,

    #[command(flatten, next_help_heading = "Kinesis")]
    kinesis: super::kinesis::RunOptions,

    #[command(flatten, next_help_heading = "This worker")]
    worker: WorkerOptions,

    #[command(flatten, next_help_heading = "With --kcl-table")]
    kcl: super::kcl::KclWorkerOptions,
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    let Options { shards, job, server, schedule, kinesis, worker, kcl } = options;
    let on_kcl = fleet.kcl.kcl_table.is_some();
    // Validate everything first, so that bad input creates no store.
    if !on_kcl {
        fleet.location()?;
    }
    worker.builder(Store::memory(), fleet)?.check()?;
    let job = job.check(schedule.check(on_kcl)?)?;
    let server = if server.listen.is_some() { Some(server.bind().await?) } else { None };
    let default_timeout =
        if on_kcl { fleet.kcl_timers()?.handoff_timeout } else { DEFAULT_HANDOFF_TIMEOUT };
    let handoff_timeout = worker.holder.handoff_timeout.unwrap_or(default_timeout);
    let mut signals = Signals::to_stop()?;
    let stop_margin = worker.holder.timing(fleet)?.stop_margin;
    let supervisor = Supervisor::start(job, fleet.app.clone(), stop_margin).await?;

    if on_kcl {
        let join = || async {
            let handler = kinesis.handler(&supervisor, handoff_timeout, fleet).await?;
            let mut builder = kcl.builder(fleet, &worker).await?;
            if let Some(streams) = &handler.streams {
                builder = builder.streams(streams);
            }
            builder.start(move |lease| Arc::clone(&handler).run(lease)).await
        };
        let Some(worker) = startup::start(&mut signals, join).await? else { return Ok(()) };
        start_console(server, worker.admin());
        return run_until_stopped(supervisor, signals, async { Ok(()) }, worker.shutdown()).await;
    }
    let members = watch::Sender::new(None);
    supervisor.watchdog.end_on_death(fleet.location()?, &fleet.app, members.subscribe());
    let join = || async {
        let handler = kinesis.handler(&supervisor, handoff_timeout, fleet).await?;
        let mut builder = worker.builder(fleet.open(IfMissing::Create).await?, fleet)?;
        let env = Env::for_work_that(WorkRuns::UnderWatchdog(members.clone()))?;
        builder.surroundings = Some((env, Sandbox::shared()));
        let gauged = Arc::clone(&supervisor);
        builder.file_gauge = Some(Arc::new(move || gauged.watchdog_files()));
        if let Some(streams) = &handler.streams {
            builder = builder.streams(streams);
        }
        let run = move |lease| Arc::clone(&handler).run(lease);
        if supervisor.job.prepare.is_none() {
            return builder.start(run).await;
        }
        let supervisor = Arc::clone(&supervisor);
        let prepare = move |warm_up| Arc::clone(&supervisor).prepare(warm_up);
        builder.start_with_prepare(prepare, move |lease, _| run(lease)).await
    };
    let Some(worker) = startup::start(&mut signals, join).await? else { return Ok(()) };
    start_console(server, worker.admin());
    run_until_stopped(supervisor, signals, shards.add(worker.admin()), worker.shutdown()).await
}

fn start_console(server: Option<serve::Server>, admin: &Admin) {
    if let Some(server) = server {
        tracing::info!("the dashboard is at {}", server.url);
        server.start(admin.clone(), None);
    }
}

/// Hands over once a signal comes, or `set_up` or the watchdog fails.
async fn run_until_stopped(
    supervisor: Arc<Supervisor>,
    mut signals: Signals,
    set_up: impl Future<Output = Result<()>>,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let outcome = tokio::select! {
        _ = signals.first() => Ok(()),
        error = supervisor.watchdog.died() => Err(error),
        Err(error) = set_up => Err(error),
    };
    let handover = hand_over(shutdown, &mut signals).await;
    supervisor.watchdog.close().await;
    outcome.and(handover)
}
