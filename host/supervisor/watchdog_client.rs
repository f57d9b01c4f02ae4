//! Starts the watchdog process, and runs commands through it that cannot outlive their deadline.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Resource, Signal, getrlimit, kill_process_group};
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::member_address::MemberAddress;
use super::process_group::signal_all;
use super::process_scan::ProcessScan;
use super::protocol::{
    self, ChildExit, ChildId, Inbox, LaunchSpec, WatchdogEvent, WatchdogRequest,
};
use super::{Signals, TerminalJob, kernel, own_binary, stdio};
use crate::member::Deadline;
use crate::names::{AppName, MemberId};
use crate::runtime::{OpenFiles, lock};
use crate::store::open::Location;
use crate::{Cause, Error, LossReason, Result, metrics};

const WATCHDOG_DIED: &str = "the watchdog died, so its children were killed";
/// What the watchdog has open with no child, and needs to start one.
const OWN_FILES: u64 = 24;
/// A child may act on its own lease only, so it does not inherit these.
const CONSOLE_SECRETS: [&str; 2] = ["LEASEHOLD_ADMIN_TOKEN", "LEASEHOLD_VIEWER_TOKEN"];

pub(crate) struct WatchdogClient {
    /// Between SIGTERM and SIGKILL when a holding lapses.
    grace: Duration,
    terminal: Option<TerminalJob>,
    requests: mpsc::UnboundedSender<WatchdogRequest>,
    running: Arc<RunningChildren>,
    watchdog_gone: CancellationToken,
}

type RunningChildren = Mutex<BTreeMap<ChildId, RunningChild>>;

struct RunningChild {
    pid: Option<Pid>,
    ended: oneshot::Sender<Result<ChildExit, String>>,
}

impl RunningChild {
    fn kill(&self) {
        if let Some(group) = self.pid {
            // It fails only if the group is already empty.
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl WatchdogClient {
    /// Starts the watchdog, which is this same binary, and passes signals on to its children.
    /// Only with `terminal` does it stay in this process's session, so that a child can share that.
    pub fn start(stop_margin: Duration, terminal: Option<TerminalJob>) -> Result<Self> {
        let failed = |error| Error::System(Cause::of("cannot start the watchdog process", error));
        let (mut watchdog, socket) = spawn_watchdog(terminal.is_some()).map_err(failed)?;
        let (requests, events) = protocol::connect(socket).map_err(failed)?;
        let (running, watchdog_gone) = (Arc::default(), CancellationToken::new());
        let (orphans, gone) = (Arc::clone(&running), watchdog_gone.clone());
        tokio::spawn(async move {
            handle_events(events, &orphans).await;
            // Its children become ours only once it has exited.
            let _ = watchdog.wait().await;
            kill_orphans(&orphans);
            gone.cancel();
        });
        let forwarding = forward_signals(Signals::to_forward(), requests.clone());
        tokio::spawn(watchdog_gone.clone().run_until_cancelled_owned(forwarding));
        Ok(Self { grace: stop_margin / 2, terminal, requests, running, watchdog_gone })
    }

    /// The watchdog raises its limit as far as it may.
    pub fn open_files(&self, per_child: u64) -> OpenFiles {
        let count = OWN_FILES + lock(&self.running).len() as u64 * per_child;
        OpenFiles { count, limit: getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX) }
    }

    /// With this many, the watchdog is not yet near its limit of open files.
    pub fn max_children(&self, files_per_child: u64) -> NonZeroU32 {
        let files = (self.open_files(0).limit / 4 * 3).saturating_sub(OWN_FILES);
        let children = u32::try_from(files / files_per_child).unwrap_or(u32::MAX);
        NonZeroU32::new(children).unwrap_or(NonZeroU32::MIN)
    }

    /// Has the watchdog end the latest of `members` if this process dies.
    pub fn end_on_death(
        &self,
        store: &Location,
        app: &AppName,
        mut members: watch::Receiver<Option<MemberId>>,
    ) {
        let (store, app, requests) = (store.expose(), app.to_string(), self.requests.clone());
        let send = move |member: Option<MemberId>| {
            if let Some(id) = member {
                let address = MemberAddress { store: store.clone(), app: app.clone(), id };
                let _ = requests.send(WatchdogRequest::EndOnDeath(address));
            }
        };
        send(*members.borrow_and_update());
        tokio::spawn(async move {
            while members.changed().await.is_ok() {
                send(*members.borrow_and_update());
            }
        });
    }

    /// Runs a command until it ends, and returns once all its descendants are gone too.
    ///
    /// It gets SIGTERM when `stop` completes, and SIGKILL when `lost` does or this is dropped. The
    /// watchdog stops it by itself when `lease_deadline` runs out.
    pub async fn run(
        &self,
        launch: LaunchSpec,
        lease_deadline: &Deadline,
        stop: impl Future<Output = ()>,
        lost: impl Future<Output = LossReason>,
    ) -> Result<ChildExit> {
        let id = ChildId(fastrand::u64(..));
        let (ended, outcome) = oneshot::channel();
        lock(&self.running).insert(id, RunningChild { pid: None, ended });
        let _kill_if_dropped = KillOnDrop(self, id);

        let mut deadlines = lease_deadline.deadlines();
        let deadline = *deadlines.borrow_and_update();
        let launch = LaunchSpec { terminal: self.terminal, ..launch };
        self.send(WatchdogRequest::Start { id, launch, deadline, grace: self.grace });

        let keep_alive = async {
            while deadlines.changed().await.is_ok() {
                let deadline = *deadlines.borrow_and_update();
                self.send(WatchdogRequest::SetDeadline { id, deadline });
            }
        };
        let terminate = async {
            stop.await;
            self.send(WatchdogRequest::Terminate { id });
        };
        let kill = async {
            // After a lapse the watchdog counts down the grace too, unless it is frozen.
            if lost.await == LossReason::Lapsed {
                tokio::time::sleep(self.grace).await;
            }
            self.kill(id);
        };
        let control = async {
            tokio::join!(keep_alive, terminate, kill);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            Ok(outcome) = outcome => outcome.map_err(|it| Error::System(it.into())),
            error = self.died() => Err(error),
            never = control => never,
        }
    }

    /// Completes if the watchdog dies. Its children have then been killed, and no more can start.
    pub async fn died(&self) -> Error {
        self.watchdog_gone.cancelled().await;
        Error::System(WATCHDOG_DIED.into())
    }

    /// Stops whatever still runs, and waits until it is gone and its output is written.
    pub async fn close(&self) {
        self.send(WatchdogRequest::Close);
        let timeout = self.grace * 2 + stdio::FLUSH_TIMEOUT;
        let _ = tokio::time::timeout(timeout, self.watchdog_gone.cancelled()).await;
    }

    /// Sends the signal itself too, because the watchdog may be the one that is frozen.
    fn kill(&self, id: ChildId) {
        if let Some(child) = lock(&self.running).get(&id) {
            self.send(WatchdogRequest::Kill { id });
            child.kill();
        }
    }

    fn send(&self, request: WatchdogRequest) {
        // If the watchdog is gone, `died` says so.
        let _ = self.requests.send(request);
    }
}

struct KillOnDrop<'a>(&'a WatchdogClient, ChildId);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.kill(self.1);
    }
}

fn spawn_watchdog(shares_terminal: bool) -> std::io::Result<(tokio::process::Child, UnixStream)> {
    kernel::adopt_orphans()?;
    let (ours, theirs) = UnixStream::pair()?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    let mut command = Command::from(own_binary::command()?);
    command.arg0(super::watchdog::NAME).arg("watchdog").arg(theirs.as_raw_fd().to_string());
    for name in CONSOLE_SECRETS {
        command.env_remove(name);
    }
    if shares_terminal {
        command.process_group(0);
    } else {
        kernel::start_in_own_session(command.as_std_mut());
    }
    Ok((command.spawn()?, ours))
}

async fn forward_signals(mut signals: Signals, requests: mpsc::UnboundedSender<WatchdogRequest>) {
    while requests.send(WatchdogRequest::PassOn { signal: signals.next().await }).is_ok() {}
}

async fn handle_events(mut events: Inbox<WatchdogEvent>, running: &RunningChildren) {
    while let Some(event) = events.next().await {
        let mut running = lock(running);
        match event {
            WatchdogEvent::Started { id, pid } => {
                running.entry(id).and_modify(|child| child.pid = Pid::from_raw(pid));
            }
            WatchdogEvent::Ended { id, outcome } => {
                if let Some(child) = running.remove(&id) {
                    let _ = child.ended.send(outcome);
                }
            }
            WatchdogEvent::Dropped { lines } => metrics::output_dropped(lines),
            WatchdogEvent::Drained { lines } => stdio::log_dropped(lines),
        }
    }
}

/// Unowned processes are spared here: this process may have children that the watchdog never had.
fn kill_orphans(running: &RunningChildren) {
    let orphans = std::mem::take(&mut *lock(running));
    if orphans.is_empty() {
        return;
    }
    let scan = ProcessScan::new(orphans.iter().filter_map(|(&id, child)| Some((id, child.pid?))));
    for (&id, child) in &orphans {
        child.kill();
        signal_all(scan.escaped_from(id).iter().copied(), Signal::KILL);
    }
}
