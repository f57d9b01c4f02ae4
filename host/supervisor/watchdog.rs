//! The process that owns the children, and stops each at its deadline whatever the supervisor does.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::process::{Signal, WaitOptions};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::UnboundedSender;

use super::groups::Group;
use super::orders::{ChildId, Event, Order, connect};
use crate::runtime::{Instant, machine_now};

/// Not the supervisor's name, so that killing every process of that name leaves this one to clean up.
pub(super) const NAME: &str = "lease-watchdog";
/// Timers do not count the time for which the machine sleeps, so none is set for longer than this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Returns when the supervisor is gone, and so is every child. Standard input is the socket.
pub(crate) async fn run() -> io::Result<()> {
    adopt_orphans_and_name()?;
    // A signal meant for the whole service must not take the watchdog away before the children.
    let ignored = [Signal::TERM, Signal::INT, Signal::HUP, Signal::QUIT, Signal::TSTP];
    for ignored in ignored {
        drop(signal(SignalKind::from_raw(ignored.as_raw()))?);
    }
    let mut exits = signal(SignalKind::child())?;
    let (events, mut orders) = connect(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    let mut watchdog = Watchdog { groups: BTreeMap::new(), events };
    let mut supervised = true;
    loop {
        let next_look = watchdog.look();
        if !supervised && next_look.is_none() {
            return Ok(());
        }
        let pause = next_look.map(|at| at.since(machine_now()).min(LONGEST_PAUSE));
        tokio::select! {
            order = orders.next(), if supervised => match order {
                Some(order) => watchdog.obey(order),
                None => {
                    supervised = false;
                    watchdog.groups.values_mut().for_each(|group| group.expire(machine_now()));
                }
            },
            _ = exits.recv() => {}
            () = tokio::time::sleep(pause.unwrap_or_default()), if pause.is_some() => {}
        }
    }
}

#[cfg(target_os = "linux")]
fn adopt_orphans_and_name() -> io::Result<()> {
    // The name is a nicety, and /proc may not be mounted.
    let _ = std::fs::write("/proc/self/comm", NAME);
    // Otherwise a grandchild that no one reaps would keep its group from ever being empty.
    Ok(rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?)
}

#[cfg(not(target_os = "linux"))]
fn adopt_orphans_and_name() -> io::Result<()> {
    Ok(())
}

struct Watchdog {
    groups: BTreeMap<ChildId, Group>,
    events: UnboundedSender<Event>,
}

impl Watchdog {
    fn obey(&mut self, order: Order) {
        match order {
            Order::Start { id, launch, deadline } => {
                let event = match Group::start(launch, deadline, machine_now()) {
                    Ok(group) => {
                        let started =
                            Event::Started { id, group: group.leader.as_raw_nonzero().get() };
                        self.groups.insert(id, group);
                        started
                    }
                    Err(error) => Event::Ended { id, outcome: Err(error) },
                };
                let _ = self.events.send(event);
            }
            Order::SetDeadline { id, deadline } => {
                self.with(id, |group| group.set_deadline(deadline))
            }
            Order::Terminate { id } => self.with(id, Group::terminate),
            Order::Kill { id } => self.with(id, Group::kill),
        }
    }

    fn with(&mut self, id: ChildId, act: impl FnOnce(&mut Group)) {
        self.groups.get_mut(&id).map(act);
    }

    /// Reaps, reports and signals. Returns when to look again, if any child is left.
    fn look(&mut self) -> Option<Instant> {
        let now = machine_now();
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(group) = self.groups.values_mut().find(|group| group.leader == pid) {
                group.leader_exited(status, now);
            }
        }
        self.groups.retain(|&id, group| {
            let Some(outcome) = group.outcome() else { return true };
            let _ = self.events.send(Event::Ended { id, outcome });
            false
        });
        self.groups.values_mut().map(|group| group.enforce_deadline(now)).min()
    }
}
