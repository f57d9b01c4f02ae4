//! The process that owns the children, and stops each at its deadline whatever the supervisor does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use rustix::process::{Pid, RawPid, Signal, WaitOptions, kill_process};
use tokio::sync::mpsc::UnboundedSender;

use super::census::Census;
use super::family::{Family, Nursery};
use super::kernel::{self, Alarm, FileLimit};
use super::orders::{ChildId, Event, Order, connect};
use super::output::Relays;
use super::{Signals, stdio};
use crate::metrics;
use crate::runtime::{Instant, machine_now};

/// Not the supervisor's name, so that killing every process of that name leaves this one to clean up.
pub(super) const NAME: &str = "lease-watchdog";
/// Timers do not count the time for which the machine sleeps, so none is set for longer than this.
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// How often to check whether a family that was signalled is gone.
const POLL: Duration = Duration::from_millis(10);

/// Returns when the supervisor is gone or says so, and every child is gone too.
pub(crate) async fn run(socket: RawFd) -> io::Result<()> {
    let (events, mut orders) = connect(kernel::inherit(socket)?.into())?;
    let reporter = events.clone();
    stdio::start_queueing(move |lines| _ = reporter.send(Event::Drained { lines }))?;
    kernel::adopt_orphans()?;
    // A signal meant for the whole service must not take the watchdog away before the children.
    let _stops = Signals::to_stop().map_err(io::Error::other)?;
    let caught = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGCONT, libc::SIGCHLD];
    let mut signals = Signals::catch(caught).map_err(io::Error::other)?;
    let alarm = Alarm::new()?;
    let mut watchdog = Watchdog {
        nursery: Nursery { relays: Relays::default(), file_limit: FileLimit::lift() },
        families: BTreeMap::new(),
        events,
        closing: false,
        next_sweep: machine_now(),
        killed_strays: BTreeSet::new(),
        dropped_lines: 0,
    };
    loop {
        let pause = watchdog.look().since(machine_now());
        watchdog.report_dropped_lines();
        if watchdog.closing && watchdog.families.is_empty() {
            let _ =
                tokio::time::timeout(stdio::LONGEST_FLUSH, watchdog.nursery.relays.drained()).await;
            return Ok(());
        }
        alarm.ring_every(pause + POLL)?;
        tokio::select! {
            order = orders.next(), if !watchdog.closing => watchdog.obey(order.unwrap_or(Order::Close)),
            _ = signals.next() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

struct Watchdog {
    nursery: Nursery,
    families: BTreeMap<ChildId, Family>,
    events: UnboundedSender<Event>,
    closing: bool,
    /// A census reads an entry for every process of the machine, so they are spaced out.
    next_sweep: Instant,
    killed_strays: BTreeSet<RawPid>,
    /// How many the supervisor has been told of.
    dropped_lines: u64,
}

impl Watchdog {
    fn obey(&mut self, order: Order) {
        match order {
            Order::Start { id, deadline, .. } if machine_now() >= deadline => {
                let outcome = Err("the lease ran out before the command could start".into());
                self.report(Event::Ended { id, outcome });
            }
            Order::Start { id, launch, deadline, grace } => {
                match self.nursery.start(id, &launch, deadline, grace) {
                    Ok(family) => {
                        self.report(Event::Started { id, pid: family.leader.as_raw_pid() });
                        self.families.insert(id, family);
                    }
                    Err(error) => {
                        let program = launch.command.into_iter().next().unwrap_or_default();
                        let outcome = Err(format!("cannot run {program:?}: {error}"));
                        self.report(Event::Ended { id, outcome });
                    }
                }
            }
            Order::SetDeadline { id, deadline } => {
                self.with(id, |family| family.set_deadline(deadline))
            }
            Order::Terminate { id } => self.with(id, Family::terminate),
            Order::Kill { id } => self.with(id, Family::kill),
            Order::PassOn { signal } => self.families.values().for_each(|it| it.pass_on(signal)),
            Order::Close => {
                self.closing = true;
                self.families.values_mut().for_each(|family| family.expire(machine_now()));
            }
        }
    }

    fn with(&mut self, id: ChildId, act: impl FnOnce(&mut Family)) {
        self.families.get_mut(&id).map(act);
    }

    fn report(&self, event: Event) {
        // The supervisor may be gone.
        let _ = self.events.send(event);
    }

    /// Only the supervisor serves metrics.
    fn report_dropped_lines(&mut self) {
        let lines = metrics::output_dropped_so_far() - self.dropped_lines;
        if lines > 0 {
            self.dropped_lines += lines;
            self.report(Event::Dropped { lines });
        }
    }

    /// Reaps, signals and reports. Returns when to look again.
    fn look(&mut self) -> Instant {
        let now = machine_now();
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            if let Some(family) = self.families.values_mut().find(|family| family.leader == pid) {
                family.leader_exited(status, now);
            }
        }
        let signals = self.families.values_mut().filter_map(|family| family.enforce_deadline(now));
        let next_look = signals.fold(now + LONGEST_PAUSE, Instant::min);
        if !self.families.values().any(Family::is_stopping) {
            return next_look;
        }
        if now >= self.next_sweep {
            self.sweep();
            let swept = machine_now();
            self.next_sweep = swept + POLL.max(swept.since(now) * 2);
        }
        next_look.min(self.next_sweep)
    }

    /// Signals the descendants that a group's signal misses, and reports each family that is gone.
    fn sweep(&mut self) {
        // Groups are checked first: a process that left one after the census would be in neither.
        let due = self.families.iter().map(|(&id, family)| (id, family.ending(), family));
        let due: Vec<_> = due
            .filter(|(_, ending, family)| ending.is_some() || family.owes_signal())
            .map(|(id, ending, _)| (id, ending))
            .collect();
        if due.is_empty() {
            return;
        }
        let census = Census::take(self.families.iter().map(|(&id, family)| (id, family.leader)));
        let undisturbed = census.strays.is_subset(&self.killed_strays);
        for (id, ending) in due {
            let leavers = census.leavers_of(id);
            self.with(id, |family| family.sweep(leavers));
            if let Some(ending) = ending.filter(|_| leavers.is_empty() && undisturbed) {
                self.families.remove(&id);
                self.report(Event::Ended { id, outcome: Ok(ending) });
            }
        }
        // A stray may belong to any of the families that are stopping, so it cannot stay.
        let strays = census.strays.iter().copied().filter_map(Pid::from_raw);
        strays.for_each(|pid| _ = kill_process(pid, Signal::KILL));
        self.killed_strays = census.strays;
    }
}
