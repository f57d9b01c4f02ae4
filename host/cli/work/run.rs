//! `leasehold run`: a worker whose handlers are child processes.

use std::ffi::OsString;
use std::sync::Arc;
use std::time::Duration;

use crate::cli::options::{FleetOptions, IfMissing, duration};
use crate::cli::serve;
use crate::cli::signals::StopSignals;
use crate::coordinator::DEFAULT_HANDOFF_TIMEOUT;
use crate::supervisor::Supervisor;
use crate::{Builder, Coordinator, Error, Result, Store};

#[derive(clap::Args)]
pub(in crate::cli) struct Options {
    /// Make sure that the keys shard-0 to shard-(N-1) exist
    #[arg(long, env = "LEASEHOLD_SHARDS", value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    shards: Option<u32>,

    #[command(flatten)]
    server: serve::Options,

    /// The program and its arguments, after `--`. It gets LEASEHOLD_KEY, LEASEHOLD_TOKEN and
    /// LEASEHOLD_CHECKPOINT, and SIGTERM when it is to finish
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,

    #[command(flatten, next_help_heading = "This worker")]
    worker: WorkerOptions,
}

#[derive(clap::Args)]
struct WorkerOptions {
    /// What people, pins and drains call it [default: the host's name and the process id]
    #[arg(long, env = "LEASEHOLD_NAME")]
    name: Option<String>,

    /// A fact about it for policies, such as zone=a; repeat it, or separate several with commas
    #[arg(long = "label", env = "LEASEHOLD_LABEL", value_name = "NAME=VALUE", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,

    /// Its size relative to the other workers
    #[arg(long, env = "LEASEHOLD_CAPACITY", default_value_t = 1.0)]
    capacity: f64,

    /// The most leases that it will hold
    #[arg(long, env = "LEASEHOLD_MAX_LEASES", value_name = "N")]
    max_leases: Option<u32>,

    /// How long a child has between SIGTERM and SIGKILL in a handoff [default: 20s]
    #[arg(long, env = "LEASEHOLD_HANDOFF_TIMEOUT", value_name = "TIME", value_parser = duration)]
    handoff_timeout: Option<Duration>,

    /// How long before a lease can move its child is stopped, if beats fail [default: a tenth of the lease duration]
    #[arg(long, env = "LEASEHOLD_STOP_MARGIN", value_name = "TIME", value_parser = duration)]
    stop_margin: Option<Duration>,

    /// While it leads, how long it keeps a departed worker's leases for one of the same name
    #[arg(long, env = "LEASEHOLD_RESTART_GRACE", value_name = "TIME", value_parser = duration, default_value = "0s")]
    restart_grace: Duration,
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write a name and a value, such as zone=a")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

impl WorkerOptions {
    fn builder(&self, store: Store, fleet: &FleetOptions) -> Result<Builder> {
        let timing = fleet.timing(self.stop_margin)?;
        let mut builder = Coordinator::builder(store)
            .capacity(self.capacity)
            .lease_duration(timing.lease)
            .stop_margin(timing.stop_margin)
            .handoff_timeout(self.handoff_timeout.unwrap_or(DEFAULT_HANDOFF_TIMEOUT))
            .restart_grace(self.restart_grace);
        builder = self.name.iter().fold(builder, Builder::name);
        builder = self.max_leases.into_iter().fold(builder, Builder::max_leases);
        Ok(self.labels.iter().fold(builder, |builder, (name, value)| builder.label(name, value)))
    }
}

pub(super) async fn run(options: Options, fleet: &FleetOptions) -> Result<()> {
    // Whatever can be refused without the store is refused before one is created.
    fleet.location()?;
    options.worker.builder(Store::memory(), fleet)?.check()?;
    check_command(&options.command[0])?;
    let server = match options.server.listen {
        Some(_) => Some(options.server.bind().await?),
        None => None,
    };

    let builder = options.worker.builder(fleet.open(IfMissing::Create).await?, fleet)?;
    let stop_margin = fleet.timing(options.worker.stop_margin)?.stop_margin;
    let supervisor = Arc::new(Supervisor::start(options.command, stop_margin)?);
    let mut signals = StopSignals::catch()?;
    let children = Arc::clone(&supervisor);
    let worker = builder
        .start(move |lease| {
            let children = Arc::clone(&children);
            async move { children.run(lease).await }
        })
        .await?;
    if let Some(server) = server {
        tracing::info!("the dashboard is at {}", server.url);
        server.start(worker.admin().clone());
    }

    let shards = (0..options.shards.unwrap_or_default()).map(|shard| format!("shard-{shard}"));
    let outcome = tokio::select! {
        () = signals.next() => Ok(()),
        () = supervisor.broken() => Err(Error::System("the watchdog died, so its children were killed".into())),
        Err(error) = add_keys(&worker, shards) => Err(error),
    };
    tracing::info!("handing over; signal again to stop at once");
    tokio::select! {
        () = worker.shutdown() => outcome,
        () = signals.next() => Err(Error::Conflict("stopped before the handover was complete".into())),
    }
}

/// A store that is only slow is no reason for a worker to give up.
async fn add_keys(
    worker: &Coordinator,
    keys: impl Iterator<Item = String> + Clone,
) -> Result<usize> {
    loop {
        match worker.admin().add_keys(keys.clone()).await {
            Err(error @ Error::StoreUnavailable(_)) => {
                tracing::warn!(%error, "could not add the shards yet")
            }
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn check_command(program: &OsString) -> Result<()> {
    which::which(program).map(drop).map_err(|_| {
        Error::Invalid(format!(
            "the command {program:?} was not found, or is not executable; check its name and PATH. \
             No shell is involved, so for pipes or variables write -- sh -c '…'"
        ))
    })
}
