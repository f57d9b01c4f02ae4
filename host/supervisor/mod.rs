//! Running one child process for each lease.
//!
//! The children belong to a watchdog process that knows each lease's deadline. So they stop in time
//! even if this process is frozen or killed.

mod groups;
mod orders;
pub(crate) mod watchdog;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use self::orders::{ChildId, Event, Inbox, Launch, Order};
use crate::runtime::lock;
use crate::{Error, HandlerResult, Lease, LossReason, Result};

pub(crate) struct Supervisor {
    command: Vec<OsString>,
    /// Between SIGTERM and SIGKILL when a lease is lost.
    grace: Duration,
    orders: mpsc::UnboundedSender<Order>,
    next_id: AtomicU64,
    children: Arc<Mutex<BTreeMap<ChildId, Child>>>,
    watchdog_gone: CancellationToken,
}

struct Child {
    group: Option<Pid>,
    ended: oneshot::Sender<Result<(), String>>,
}

impl Child {
    fn kill(&self) {
        // It fails only if the group is already empty.
        let _ = self.group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Supervisor {
    /// Starts the watchdog, which is this same binary.
    pub fn start(command: Vec<OsString>, stop_margin: Duration) -> Result<Self> {
        let (orders, events) = spawn_watchdog().map_err(|error| {
            Error::System(format!("cannot start the watchdog process: {error}"))
        })?;
        let supervisor = Self {
            command,
            grace: stop_margin / 2,
            orders,
            next_id: AtomicU64::new(0),
            children: Arc::default(),
            watchdog_gone: CancellationToken::new(),
        };
        let (children, gone) = (Arc::clone(&supervisor.children), supervisor.watchdog_gone.clone());
        tokio::spawn(async move {
            follow(events, &children).await;
            kill_orphans(&children);
            gone.cancel();
        });
        Ok(supervisor)
    }

    /// Completes if the watchdog dies. Its children have then been killed, and no more can start.
    pub async fn broken(&self) {
        self.watchdog_gone.cancelled().await;
    }

    /// Runs the command for as long as the lease is held. Returns once its process group is empty.
    pub async fn run(&self, lease: Lease) -> HandlerResult {
        let id = ChildId(self.next_id.fetch_add(1, Ordering::Relaxed));
        let (ended, mut outcome) = oneshot::channel();
        lock(&self.children).insert(id, Child { group: None, ended });
        let _kill_if_dropped = KillOnDrop(self, id);

        let mut deadlines = lease.validity().deadlines();
        let deadline = *deadlines.borrow_and_update();
        let launch = Launch {
            command: self.command.clone(),
            variables: variables(&lease),
            grace: self.grace,
        };
        self.order(Order::Start { id, launch, deadline });

        let keep_alive = async {
            while deadlines.changed().await.is_ok() {
                self.order(Order::SetDeadline { id, deadline: *deadlines.borrow_and_update() });
            }
        };
        let stop = async {
            lease.stop_requested().await;
            self.order(Order::Terminate { id });
            match lease.lost().await {
                // The deadline that the watchdog has is the one that lapsed.
                LossReason::Lapsed => {}
                _ => self.kill(id),
            }
        };
        tokio::select! {
            biased;
            () = self.broken() => Err("the watchdog process has died".into()),
            outcome = &mut outcome => Ok(outcome??),
            () = async { tokio::join!(keep_alive, stop); std::future::pending().await } => Ok(()),
        }
    }

    /// Sends the signal itself too, because the watchdog may be the one that is frozen.
    fn kill(&self, id: ChildId) {
        self.order(Order::Kill { id });
        lock(&self.children).get(&id).map(Child::kill);
    }

    fn order(&self, order: Order) {
        // If the watchdog is gone, `broken` says so.
        let _ = self.orders.send(order);
    }
}

struct KillOnDrop<'a>(&'a Supervisor, ChildId);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.kill(self.1);
    }
}

fn variables(lease: &Lease) -> Vec<(String, String)> {
    let checkpoint = lease.last_checkpoint().map(|it| it.to_string()).unwrap_or_default();
    vec![
        ("LEASEHOLD_KEY".into(), lease.key().to_string()),
        ("LEASEHOLD_TOKEN".into(), lease.token().to_string()),
        ("LEASEHOLD_CHECKPOINT".into(), checkpoint),
    ]
}

fn spawn_watchdog() -> std::io::Result<(mpsc::UnboundedSender<Order>, Inbox<Event>)> {
    let (ours, theirs) = UnixStream::pair()?;
    tokio::process::Command::new(std::env::current_exe()?)
        .arg0(watchdog::NAME)
        .arg("watchdog")
        .stdin(OwnedFd::from(theirs))
        // Out of reach of the signals that a terminal sends to the supervisor's group.
        .process_group(0)
        .spawn()?;
    orders::connect(ours)
}

async fn follow(mut events: Inbox<Event>, children: &Mutex<BTreeMap<ChildId, Child>>) {
    while let Some(event) = events.next().await {
        let mut children = lock(children);
        match event {
            Event::Started { id, group } => {
                children.entry(id).and_modify(|child| child.group = Pid::from_raw(group));
            }
            Event::Ended { id, outcome } => {
                children.remove(&id).map(|child| child.ended.send(outcome));
            }
        }
    }
}

fn kill_orphans(children: &Mutex<BTreeMap<ChildId, Child>>) {
    let mut children = lock(children);
    children.values().for_each(Child::kill);
    children.clear();
}
