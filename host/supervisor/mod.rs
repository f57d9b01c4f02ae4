//! Running child processes that cannot outlive their lease or permit.
//!
//! The children belong to a watchdog process that knows each deadline, so they stop in time even if
//! this process is frozen or killed. On Linux, the kernel stands behind the watchdog in its turn.

mod census;
mod children;
mod family;
pub(crate) mod init;
mod input;
mod kernel;
mod orders;
mod output;
pub(crate) mod own_binary;
mod schedule;
mod signals;
pub(crate) mod stdio;
pub(crate) mod watchdog;

use std::ffi::OsString;
use std::net::Ipv4Addr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub(crate) use self::children::Children;
pub(crate) use self::input::Input;
pub(crate) use self::orders::{Ending, Launch};
use self::schedule::Next;
pub(crate) use self::schedule::Schedule;
pub(crate) use self::signals::{Signals, prepare_signals};
use crate::loopback::{Holdings, LocalServer};
use crate::{Error, HandlerResult, Lease, Result};

/// Tells a child where to send its requests. Only that child knows the address.
pub(crate) const URL_VARIABLE: &str = "LEASEHOLD_URL";
/// A child that has itself asked to stop has this long to hear the answer and exit, before SIGTERM.
const TIME_TO_LEAVE: Duration = Duration::from_secs(1);
const FINISH_RETRY: Duration = Duration::from_millis(100);

/// What to run for each lease.
#[derive(Clone)]
pub(crate) struct Job {
    pub command: Vec<OsString>,
    pub schedule: Schedule,
    /// For each line of output. `{key}` stands for the lease's key.
    pub prefix: Option<String>,
}

/// What one run of the command gets besides its lease.
pub(crate) struct Extras {
    pub variables: Vec<(String, String)>,
    /// The path of an [`Input`].
    pub input: Option<PathBuf>,
}

/// Runs a [`Job`] as the handler of any coordinator.
pub(crate) struct Supervisor {
    job: Job,
    pub children: Children,
    holdings: Holdings,
    url: String,
}

impl Supervisor {
    pub async fn start(job: Job, stop_margin: Duration) -> Result<Arc<Self>> {
        let children = Children::start(stop_margin)?;
        let server = LocalServer::bind((Ipv4Addr::LOCALHOST, 0).into()).await?;
        let (holdings, url) = (Holdings::default(), server.url().to_owned());
        server.start(holdings.routes());
        Ok(Arc::new(Self { job, children, holdings, url }))
    }

    /// The handler of a lease. The command gets `variables` besides the usual ones.
    pub async fn hold(&self, lease: Lease, variables: Vec<(String, String)>) -> HandlerResult {
        while !lease.is_stop_requested() {
            let started = Instant::now();
            let extras = Extras { variables: variables.clone(), input: None };
            let ending = self.run_command(&lease, extras, lease.stop_requested()).await?;
            match self.job.schedule.after(ending, lease.is_stop_requested()) {
                Next::Release => break,
                Next::Finish => return Ok(finish(&lease).await?),
                Next::Fail(why) => return Err(why.into()),
                Next::Repeat(period) => {
                    lease.record_success();
                    tokio::select! {
                    () = lease.stop_requested() => {}
                    () = sleep(period.saturating_sub(started.elapsed())) => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// One run, which gets SIGTERM when `stop` completes.
    pub async fn run_command(
        &self,
        lease: &Lease,
        extras: Extras,
        stop: impl Future<Output = ()>,
    ) -> Result<Ending> {
        let holding = self.holdings.enter(lease.clone());
        let checkpoint = lease.last_checkpoint().map(|it| it.to_string()).unwrap_or_default();
        let variables = [
            ("LEASEHOLD_KEY", lease.key().to_string()),
            ("LEASEHOLD_TOKEN", lease.token().to_string()),
            ("LEASEHOLD_CHECKPOINT", checkpoint),
            ("LEASEHOLD_LABELS", serde_json::json!(lease.labels()).to_string()),
            (URL_VARIABLE, format!("{}{}", self.url, holding.path())),
        ];
        let launch = Launch {
            command: self.job.command.clone(),
            variables: [
                variables.map(|(name, value)| (name.to_owned(), value)).into(),
                extras.variables,
            ]
            .concat(),
            prefix: self.job.prefix.as_ref().map(|it| it.replace("{key}", lease.key())),
            reads_input: false,
            input: extras.input,
        };
        let stop = async {
            stop.await;
            if holding.has_resigned() {
                sleep(TIME_TO_LEAVE).await;
            }
        };
        self.children.run(launch, lease.deadline(), stop, lease.lost()).await
    }
}

/// The work is done, so a slow store is no reason to have it done again.
async fn finish(lease: &Lease) -> Result<()> {
    loop {
        match lease.finish().await {
            Err(Error::StoreUnavailable(_)) => sleep(FINISH_RETRY).await,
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
