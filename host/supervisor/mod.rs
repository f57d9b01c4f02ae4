//! Runs child processes that cannot outlive their lease or permit.
//!
//! The children belong to a watchdog process that knows each deadline, so they stop in time even if
//! this process is frozen or killed. On Linux, the kernel kills them if the watchdog dies too.

pub(crate) mod init;
mod input_pipe;
mod kernel;
mod line_prefix;
mod member_address;
pub(crate) mod own_binary;
mod prepare;
mod process_group;
mod process_scan;
mod protocol;
mod restart_policy;
mod signals;
pub(crate) mod stdio;
pub(crate) mod watchdog;
mod watchdog_client;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) use self::input_pipe::InputPipe;
pub(crate) use self::kernel::FileLimit;
pub(crate) use self::protocol::{ChildExit, LaunchSpec};
use self::restart_policy::AfterExit;
pub(crate) use self::restart_policy::RestartPolicy;
pub(crate) use self::signals::{Signals, prepare_signals};
pub(crate) use self::watchdog_client::WatchdogClient;
use crate::loopback::{HoldingRegistry, LocalServer};
use crate::names::AppName;
use crate::{Checkpoint, Error, HandlerResult, Key, Labels, Lease, Result};

/// Tells a child where to send its requests. Only that child knows the address.
pub(crate) const URL_VARIABLE: &str = "LEASEHOLD_URL";
/// A child that has itself asked to stop has this long to exit before SIGTERM.
const SELF_STOP_GRACE: Duration = Duration::from_secs(1);
const STORE_RETRY: Duration = Duration::from_millis(100);

/// What to run for each lease.
pub(crate) struct Job {
    pub command: Vec<OsString>,
    /// A shell command to run before a lease moves here.
    pub prepare: Option<OsString>,
    pub schedule: RestartPolicy,
    /// For each line of output. `{key}` stands for the lease's key.
    pub prefix: Option<String>,
}

/// Runs a [`Job`] as the handler of any coordinator.
pub(crate) struct Supervisor {
    pub job: Job,
    pub watchdog: WatchdogClient,
    app: AppName,
    holdings: HoldingRegistry,
    url: String,
}

impl Supervisor {
    pub async fn start(job: Job, app: AppName, stop_margin: Duration) -> Result<Arc<Self>> {
        let watchdog = WatchdogClient::start(stop_margin)?;
        let server = LocalServer::bind((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let (holdings, url) = (HoldingRegistry::default(), server.url().to_owned());
        server.start(holdings.routes());
        Ok(Arc::new(Self { job, watchdog, app, holdings, url }))
    }

    /// The handler of a lease. The command gets `variables` besides the usual ones.
    pub async fn hold(&self, lease: &Lease, variables: &[(String, String)]) -> HandlerResult {
        while !lease.is_stop_requested() {
            let started = Instant::now();

            let exit = self.run_command(lease, variables, None, lease.stop_requested()).await?;
            match self.job.schedule.after(exit, lease.is_stop_requested()) {
                AfterExit::Release => break,
                AfterExit::Finish => return Ok(finish(lease).await?),
                AfterExit::Fail(why) => return Err(why.into()),
                AfterExit::Repeat(period) => {
                    lease.record_success();
                    let next_round = async {
                        sleep(period.saturating_sub(started.elapsed())).await;
                        reload_checkpoint(lease).await
                    };
                    tokio::select! {
                        biased;
                        () = lease.stop_requested() => {}
                        reloaded = next_round => reloaded?,
                    }
                }
            }
        }
        Ok(())
    }

    /// One run, which gets SIGTERM when `stop` completes. `input` is the path of an [`InputPipe`].
    pub async fn run_command(
        &self,
        lease: &Lease,
        extra_variables: &[(String, String)],
        input: Option<PathBuf>,
        stop: impl Future<Output = ()>,
    ) -> Result<ChildExit> {
        let holding = self.holdings.register(lease.clone());
        let mut launch = LaunchSpec {
            command: self.job.command.clone(),
            input,
            ..self.launch_for(lease.key(), lease.last_checkpoint(), lease.labels())
        };
        launch.variables.extend([
            ("LEASEHOLD_TOKEN".to_owned(), lease.token().to_string()),
            (URL_VARIABLE.to_owned(), format!("{}{}", self.url, holding.path())),
        ]);
        launch.variables.extend_from_slice(extra_variables);
        let stop = async {
            stop.await;
            if holding.stopped_itself() {
                sleep(SELF_STOP_GRACE).await;
            }
        };
        self.watchdog.run(launch, lease.deadline(), stop, lease.lost()).await
    }

    /// What a lease's command and its warm-up both get.
    fn launch_for(&self, key: &Key, checkpoint: Option<Checkpoint>, labels: &Labels) -> LaunchSpec {
        let variables = [
            // Not LEASEHOLD_APP, which would change what `leasehold` commands in the child act on.
            ("LEASEHOLD_APP_NAME", self.app.to_string()),
            ("LEASEHOLD_KEY", key.to_string()),
            ("LEASEHOLD_CHECKPOINT", checkpoint.map(|it| it.to_string()).unwrap_or_default()),
            ("LEASEHOLD_LABELS", serde_json::json!(labels).to_string()),
        ];
        LaunchSpec {
            variables: variables.map(|(name, value)| (name.to_owned(), value)).into(),
            prefix: self.job.prefix.as_ref().map(|it| it.replace("{key}", key)),
            ..LaunchSpec::default()
        }
    }
}

/// Learns what a command has checkpointed in its own transactions. It tries for as long as the lease
/// is held, since a run from an older checkpoint would repeat work.
pub(crate) async fn reload_checkpoint(lease: &Lease) -> Result<()> {
    while let Err(error) = lease.reload().await {
        let Error::StoreUnavailable(_) = error else { return Err(error) };
        sleep(STORE_RETRY).await;
    }
    Ok(())
}

/// Retries, so that a slow store does not cause finished work to run again.
async fn finish(lease: &Lease) -> Result<()> {
    loop {
        match lease.finish().await {
            Err(Error::StoreUnavailable(_)) => sleep(STORE_RETRY).await,
            outcome => return outcome,
        }
    }
}

/// As a shell reports it.
pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().map(|code| ExitCode::from(code as u8));
    code.or(status.signal().map(exit_code_for)).unwrap_or(ExitCode::FAILURE)
}

pub(crate) fn exit_code_for(signal: i32) -> ExitCode {
    u8::try_from(128 + signal).map_or(ExitCode::FAILURE, ExitCode::from)
}
