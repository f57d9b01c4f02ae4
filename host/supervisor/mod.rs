//! Runs child processes that cannot outlive their lease or permit.
//!
//! The children belong to a watchdog process that knows each deadline, so they stop in time even if
//! this process is frozen or killed. On Linux, the kernel kills them if the watchdog dies too.

mod admission;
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
mod scheduled;
mod signals;
pub(crate) mod stdio;
mod terminal;
pub(crate) mod watchdog;
mod watchdog_client;

use std::convert::Infallible;
use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use axum::middleware::from_fn_with_state;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) use self::admission::SECRET_VARIABLE;
use self::admission::refuse_other_accounts;
pub(crate) use self::input_pipe::InputPipe;
pub(crate) use self::kernel::{FileLimit, share_one_heap};
pub(crate) use self::protocol::{ChildExit, LaunchSpec};
use self::restart_policy::AfterExit;
pub(crate) use self::restart_policy::RestartPolicy;
pub(crate) use self::signals::{Signals, die_of_interrupt, prepare_signals};
pub(crate) use self::terminal::TerminalJob;
pub(crate) use self::watchdog_client::WatchdogClient;
use crate::console::access::TokenHash;
use crate::loopback::{HoldingRegistry, LocalServer, Secret};
use crate::names::AppName;
use crate::runtime::OpenFiles;
use crate::schedule::ScheduleRunner;
use crate::{Checkpoint, Error, HandlerResult, Key, Labels, Lease, LossReason, Result, Schedule};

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
    pub schedule: Option<Schedule>,
    /// For a command that has no schedule.
    pub restart: RestartPolicy,
    pub restarts_on_relabel: bool,
    /// For each line of output. `{key}` stands for the lease's key.
    pub prefix: Option<String>,
}

impl Job {
    /// In the watchdog: a socket pair, and two pipes for a prefix.
    fn files_per_child(&self) -> u64 {
        if self.prefix.is_some() { 4 } else { 2 }
    }
}

/// Runs a [`Job`] as the handler of any coordinator.
pub(crate) struct Supervisor {
    pub job: Job,
    pub watchdog: WatchdogClient,
    runner: Option<ScheduleRunner>,
    app: AppName,
    holdings: HoldingRegistry,
    url: String,
    secret: Secret,
}

impl Supervisor {
    pub async fn start(job: Job, app: AppName, stop_margin: Duration) -> Result<Arc<Self>> {
        let watchdog = WatchdogClient::start(stop_margin, None)?;
        let server = LocalServer::bind((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let (holdings, url) = (HoldingRegistry::default(), server.url().to_owned());
        let secret = Secret::new();
        let admission = from_fn_with_state(TokenHash::of(secret.as_str()), refuse_other_accounts);
        server.start(holdings.routes().route_layer(admission));
        let max_children = watchdog.max_children(job.files_per_child());
        let runner =
            job.schedule.clone().map(|it| ScheduleRunner::new(it.at_most_runs(max_children)));
        Ok(Arc::new(Self { job, watchdog, runner, app, holdings, url, secret }))
    }

    pub fn watchdog_files(&self) -> OpenFiles {
        self.watchdog.open_files(self.job.files_per_child())
    }

    /// The handler of a lease. The command gets `variables` besides the usual ones.
    pub async fn hold(&self, lease: &Lease, variables: &[(String, String)]) -> HandlerResult {
        match &self.runner {
            Some(runner) => runner.hold(lease, |run| self.run_period(run, variables)).await,
            // Boxed, so that a scheduled lease keeps no room for it.
            None => Box::pin(self.run_until_exit(lease, variables)).await,
        }
    }

    async fn run_until_exit(&self, lease: &Lease, variables: &[(String, String)]) -> HandlerResult {
        if lease.is_stop_requested() {
            return Ok(());
        }
        let exit = self.run_command(lease, variables, None, lease.stop_requested()).await?;
        match self.job.restart.after(exit, lease.is_stop_requested()) {
            AfterExit::Release => Ok(()),
            AfterExit::Finish => Ok(finish(lease).await?),
            AfterExit::Fail(why) => Err(why.into()),
        }
    }

    /// One run, which gets SIGTERM when `stop` completes, and SIGKILL within the handoff timeout.
    /// `input` is the path of an [`InputPipe`].
    pub async fn run_command(
        &self,
        lease: &Lease,
        extra_variables: &[(String, String)],
        input: Option<PathBuf>,
        stop: impl Future<Output = ()>,
    ) -> Result<ChildExit> {
        let holding = self.holdings.register(lease.clone());
        let labels = lease.current_labels();
        let mut launch = LaunchSpec {
            command: self.job.command.clone(),
            input,
            ..self.launch_for(lease.key(), lease.last_checkpoint(), &labels)
        };
        launch.variables.extend([
            ("LEASEHOLD_TOKEN".to_owned(), lease.token().to_string()),
            (URL_VARIABLE.to_owned(), format!("{}{}", self.url, holding.path())),
            (SECRET_VARIABLE.to_owned(), self.secret.as_str().to_owned()),
        ]);
        launch.variables.extend_from_slice(extra_variables);
        let terminated = CancellationToken::new();
        let stop = async {
            stop.await;
            if holding.stopped_itself() {
                sleep(SELF_STOP_GRACE).await;
            }
            terminated.cancel();
        };
        let kill = async {
            let out_of_time = async {
                terminated.cancelled().await;
                // The lease's own timeout is running, and it logs and counts a miss.
                if lease.is_stop_requested() {
                    std::future::pending::<()>().await;
                }
                sleep(lease.handoff_timeout()).await;
            };
            tokio::select! {
                reason = lease.lost() => reason,
                () = out_of_time => LossReason::HandoffTimedOut,
            }
        };
        tokio::select! {
            exit = self.watchdog.run(launch, lease.deadline(), stop, kill) => exit,
            never = restart_on_relabel(lease, &labels), if self.job.restarts_on_relabel => match never {},
        }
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

/// The holding ends, so the next command starts as any does: after a take, and its check of
/// required labels.
async fn restart_on_relabel(lease: &Lease, labels: &Labels) -> Infallible {
    lease.labels_changed(labels).await;
    tracing::info!(key = ?lease.key(), "a lease's labels have changed, so its command is restarted");
    lease.request_stop();
    std::future::pending().await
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
