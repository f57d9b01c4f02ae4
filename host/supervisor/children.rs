//! The supervisor's side of the watchdog: running a command that cannot outlive a holding.

use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::{Child as Process, Command};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::census::Census;
use super::orders::{self, ChildId, Ending, Event, Inbox, Launch, Order};
use super::{Signals, kernel, own_binary, stdio};
use crate::member::Deadline;
use crate::runtime::lock;
use crate::{Error, LossReason, Result, metrics};

const WATCHDOG_DIED: &str = "the watchdog died, so its children were killed";
/// A child speaks for its own holding, and not for the fleet.
const CONSOLE_SECRETS: [&str; 2] = ["LEASEHOLD_ADMIN_TOKEN", "LEASEHOLD_VIEWER_TOKEN"];

pub(crate) struct Children {
    /// Between SIGTERM and SIGKILL when a holding lapses.
    grace: Duration,
    orders: mpsc::UnboundedSender<Order>,
    running: Arc<Running>,
    watchdog_gone: CancellationToken,
}

type Running = Mutex<BTreeMap<ChildId, Child>>;

struct Child {
    pid: Option<Pid>,
    ended: oneshot::Sender<Result<Ending, String>>,
}

impl Child {
    fn kill(&self) {
        // It fails only if the group is already empty.
        let _ = self.pid.map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Children {
    /// Starts the watchdog, which is this same binary, and passes signals on to its children.
    pub fn start(stop_margin: Duration) -> Result<Self> {
        let refused =
            |error| Error::System(format!("cannot start the watchdog process: {error}").into());
        let (mut watchdog, socket) = spawn_watchdog().map_err(refused)?;
        let (orders, events) = orders::connect(socket).map_err(refused)?;
        let (running, watchdog_gone) = (Arc::default(), CancellationToken::new());
        let (orphans, gone) = (Arc::clone(&running), watchdog_gone.clone());
        tokio::spawn(async move {
            follow(events, &orphans).await;
            // Its children become ours only once it has exited.
            let _ = watchdog.wait().await;
            kill_orphans(&orphans);
            gone.cancel();
        });
        let passing_on = pass_on(Signals::to_pass_on(), orders.clone());
        tokio::spawn(watchdog_gone.clone().run_until_cancelled_owned(passing_on));
        Ok(Self { grace: stop_margin / 2, orders, running, watchdog_gone })
    }

    /// Runs a command until it ends, and returns once all its descendants are gone too.
    ///
    /// It gets SIGTERM when `stop` completes, and SIGKILL when `lost` does or this is dropped. The
    /// watchdog stops it by itself when `validity` runs out.
    pub async fn run(
        &self,
        launch: Launch,
        validity: &Deadline,
        stop: impl Future<Output = ()>,
        lost: impl Future<Output = LossReason>,
    ) -> Result<Ending> {
        let id = ChildId(fastrand::u64(..));
        let (ended, outcome) = oneshot::channel();
        lock(&self.running).insert(id, Child { pid: None, ended });
        let _kill_if_dropped = KillOnDrop(self, id);

        let mut deadlines = validity.deadlines();
        let deadline = *deadlines.borrow_and_update();
        self.order(Order::Start { id, launch, deadline, grace: self.grace });

        let keep_alive = async {
            while deadlines.changed().await.is_ok() {
                self.order(Order::SetDeadline { id, deadline: *deadlines.borrow_and_update() });
            }
        };
        let terminate = async {
            stop.await;
            self.order(Order::Terminate { id });
        };
        let kill = async {
            // After a lapse the watchdog counts down the grace too, unless it is frozen.
            if lost.await == LossReason::Lapsed {
                tokio::time::sleep(self.grace).await;
            }
            self.kill(id);
        };
        let steer = async {
            tokio::join!(keep_alive, terminate, kill);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            Ok(outcome) = outcome => outcome.map_err(|it| Error::System(it.into())),
            error = self.broken() => Err(error),
            never = steer => never,
        }
    }

    /// Completes if the watchdog dies. Its children have then been killed, and no more can start.
    pub async fn broken(&self) -> Error {
        self.watchdog_gone.cancelled().await;
        Error::System(WATCHDOG_DIED.into())
    }

    /// Stops whatever still runs, and waits until it is gone and its output is written.
    pub async fn close(&self) {
        self.order(Order::Close);
        let patience = self.grace * 2 + stdio::LONGEST_FLUSH;
        let _ = tokio::time::timeout(patience, self.watchdog_gone.cancelled()).await;
    }

    /// Sends the signal itself too, because the watchdog may be the one that is frozen.
    fn kill(&self, id: ChildId) {
        if let Some(child) = lock(&self.running).get(&id) {
            self.order(Order::Kill { id });
            child.kill();
        }
    }

    fn order(&self, order: Order) {
        // If the watchdog is gone, `broken` says so.
        let _ = self.orders.send(order);
    }
}

struct KillOnDrop<'a>(&'a Children, ChildId);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.kill(self.1);
    }
}

fn spawn_watchdog() -> std::io::Result<(Process, UnixStream)> {
    kernel::adopt_orphans()?;
    let (ours, theirs) = UnixStream::pair()?;
    fcntl_setfd(&theirs, FdFlags::empty())?;
    let mut command = Command::from(own_binary::command()?);
    command.arg0(super::watchdog::NAME).arg("watchdog").arg(theirs.as_raw_fd().to_string());
    CONSOLE_SECRETS.iter().for_each(|name| _ = command.env_remove(name));
    kernel::start_in_own_session(command.as_std_mut());
    Ok((command.spawn()?, ours))
}

async fn pass_on(mut signals: Signals, orders: mpsc::UnboundedSender<Order>) {
    while orders.send(Order::PassOn { signal: signals.next().await }).is_ok() {}
}

async fn follow(mut events: Inbox<Event>, running: &Running) {
    while let Some(event) = events.next().await {
        let mut running = lock(running);
        match event {
            Event::Started { id, pid } => {
                running.entry(id).and_modify(|child| child.pid = Pid::from_raw(pid));
            }
            Event::Ended { id, outcome } => {
                running.remove(&id).map(|child| child.ended.send(outcome));
            }
            Event::Dropped { lines } => metrics::output_dropped(lines),
            Event::Drained { lines } => stdio::log_dropped(lines),
        }
    }
}

/// Strays are spared here: this process may have children that the watchdog never had.
fn kill_orphans(running: &Running) {
    let orphans = std::mem::take(&mut *lock(running));
    if orphans.is_empty() {
        return;
    }
    let census = Census::take(orphans.iter().filter_map(|(&id, child)| Some((id, child.pid?))));
    for (&id, child) in &orphans {
        child.kill();
        census.leavers_of(id).iter().for_each(|&pid| _ = kill_process(pid, Signal::KILL));
    }
}
