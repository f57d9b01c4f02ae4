//! The process that owns the children, and stops each at its deadline whatever the supervisor does.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::RawFd;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, RawPid, Signal, WaitOptions};
use tokio::sync::mpsc::UnboundedSender;

use super::kernel::{self, FileLimit, WakeTimer};
use super::line_prefix::LinePrefixer;
use super::member_address::MemberAddress;
use super::process_group::{ProcessGroup, Spawner, signal_all};
use super::process_scan::ProcessScan;
use super::protocol::{ChildId, WatchdogEvent, WatchdogRequest, connect};
use super::{Signals, stdio};
use crate::metrics;
use crate::runtime::{Instant, machine_now};

/// Not the supervisor's name, so that killing every process of that name leaves this one to clean up.
pub(super) const NAME: &str = "lease-watchdog";
/// Timers do not count the time for which the machine sleeps, so none is set for longer than this.
const MAX_SLEEP: Duration = Duration::from_millis(250);
/// How often to check whether a group that was signalled is gone.
const POLL: Duration = Duration::from_millis(10);
/// How long the last descendants and the store may take, before the member is left to fall silent.
const PROOF_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns when the supervisor is gone or says so, and every child is gone too.
pub(crate) async fn run(socket: RawFd) -> io::Result<()> {
    let (events, mut requests) = connect(kernel::inherit(socket)?.into())?;
    let reporter = events.clone();
    kernel::signals::block_terminal_output_stops();
    stdio::start_queueing(move |lines| _ = reporter.send(WatchdogEvent::Drained { lines }))?;
    kernel::adopt_orphans()?;
    // A signal meant for the whole service must not take the watchdog away before the children.
    let _stops = Signals::to_stop().map_err(io::Error::other)?;
    let caught = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGCONT, libc::SIGCHLD];
    let mut signals = Signals::catch(caught).map_err(io::Error::other)?;
    let timer = WakeTimer::new()?;
    let mut watchdog = Watchdog {
        spawner: Spawner { prefixer: LinePrefixer::default(), file_limit: FileLimit::raise() },
        groups: BTreeMap::new(),
        events,
        member: None,
        closing: false,
        next_sweep: machine_now(),
        killed_unowned: BTreeSet::new(),
        dropped_lines: 0,
    };
    loop {
        let pause = watchdog.tick().since(machine_now());
        watchdog.report_dropped_lines();
        if watchdog.closing && watchdog.groups.is_empty() {
            watchdog.end_member().await;
            let drained = watchdog.spawner.prefixer.drained();
            let _ = tokio::time::timeout(stdio::FLUSH_TIMEOUT, drained).await;
            return Ok(());
        }
        timer.wake_every(pause + POLL)?;
        tokio::select! {
            request = requests.next(), if !watchdog.closing => match request {
                Some(request) => watchdog.handle(request),
                None => watchdog.close(),
            },
            _ = signals.next() => {}
            () = tokio::time::sleep(pause) => {}
        }
    }
}

struct Watchdog {
    spawner: Spawner,
    groups: BTreeMap<ChildId, ProcessGroup>,
    events: UnboundedSender<WatchdogEvent>,
    /// The supervisor's member, unless the supervisor has asked to close.
    member: Option<MemberAddress>,
    closing: bool,
    /// A scan reads an entry for every process of the machine, so scans are spaced out.
    next_sweep: Instant,
    killed_unowned: BTreeSet<RawPid>,
    /// How many have been reported to the supervisor.
    dropped_lines: u64,
}

impl Watchdog {
    fn handle(&mut self, request: WatchdogRequest) {
        match request {
            WatchdogRequest::Start { id, deadline, .. } if machine_now() >= deadline => {
                let outcome = Err("the lease ran out before the command could start".into());
                self.report(WatchdogEvent::Ended { id, outcome });
            }
            WatchdogRequest::Start { id, launch, deadline, grace } => {
                match self.spawner.spawn(id, &launch, deadline, grace) {
                    Ok(group) => {
                        self.report(WatchdogEvent::Started { id, pid: group.leader.as_raw_pid() });
                        self.groups.insert(id, group);
                    }
                    Err(error) => {
                        let program = launch.command.into_iter().next().unwrap_or_default();
                        let outcome = Err(format!("cannot run {program:?}: {error}"));
                        self.report(WatchdogEvent::Ended { id, outcome });
                    }
                }
            }
            WatchdogRequest::SetDeadline { id, deadline } => {
                self.with(id, |group| group.set_deadline(deadline))
            }
            WatchdogRequest::Terminate { id } => self.with(id, ProcessGroup::terminate),
            WatchdogRequest::Kill { id } => self.with(id, ProcessGroup::kill),
            WatchdogRequest::PassOn { signal } => {
                for group in self.groups.values() {
                    group.forward(signal);
                }
            }
            WatchdogRequest::EndOnDeath(member) => self.member = Some(member),
            WatchdogRequest::Close => {
                self.member = None;
                self.close();
            }
        }
    }

    fn close(&mut self) {
        self.closing = true;
        for group in self.groups.values_mut() {
            group.expire(machine_now());
        }
    }

    /// Only the kernel's word that no child is left is proof. A scan misses some descendants, and
    /// passes over those of another user.
    async fn end_member(&mut self) {
        let Some(member) = self.member.take().filter(|_| kernel::ADOPTS_ORPHANS) else { return };
        let mut obstacle = "a descendant still runs";
        let end = async {
            while self.reap(machine_now()) {
                tokio::time::sleep(POLL).await;
            }
            obstacle = "the store does not answer";
            member.end(PROOF_TIMEOUT).await
        };
        let outcome = tokio::time::timeout(PROOF_TIMEOUT, end).await;
        let cause = match outcome {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => obstacle.to_owned(),
        };
        tracing::warn!(%cause, "the wrapper has died, and others must wait for its lease duration");
    }

    fn with(&mut self, id: ChildId, act: impl FnOnce(&mut ProcessGroup)) {
        if let Some(group) = self.groups.get_mut(&id) {
            act(group);
        }
    }

    fn report(&self, event: WatchdogEvent) {
        // The supervisor may be gone.
        let _ = self.events.send(event);
    }

    /// Only the supervisor serves metrics.
    fn report_dropped_lines(&mut self) {
        let lines = metrics::output_dropped_so_far() - self.dropped_lines;
        if lines > 0 {
            self.dropped_lines += lines;
            self.report(WatchdogEvent::Dropped { lines });
        }
    }

    /// Returns whether this process has children left.
    fn reap(&mut self, now: Instant) -> bool {
        loop {
            let (pid, status) =
                match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                    Ok(Some(exited)) => exited,
                    rest => return !matches!(rest, Err(Errno::CHILD)),
                };
            if let Some(group) = self.groups.values_mut().find(|group| group.leader == pid) {
                match status.stopping_signal() {
                    Some(signal) => group.leader_stopped(signal),
                    None => group.leader_exited(status, now),
                }
            }
        }
    }

    /// Reaps, signals and reports. Returns the time of the next tick.
    fn tick(&mut self) -> Instant {
        let now = machine_now();
        let has_children = self.reap(now);
        let signals = self.groups.values_mut().filter_map(|group| group.enforce_deadline(now));
        let next_tick = signals.fold(now + MAX_SLEEP, Instant::min);
        let terminals = self.groups.values_mut().filter_map(|group| group.follow_terminal(now));
        let next_tick = terminals.fold(next_tick, Instant::min);
        if !self.groups.values().any(ProcessGroup::is_stopping) {
            return next_tick;
        }
        if has_children && now < self.next_sweep {
            return next_tick.min(self.next_sweep);
        }
        self.sweep(has_children);
        let swept = machine_now();
        // A group is reported gone one sweep after these were killed, so they need that time to die.
        let time_to_die = if self.killed_unowned.is_empty() { Duration::ZERO } else { POLL };
        self.next_sweep = swept + time_to_die.max(swept.since(now) * 2);
        next_tick.min(self.next_sweep.max(swept + POLL))
    }

    /// Signals the descendants that a group's signal misses, and reports each group that is gone.
    fn sweep(&mut self, has_children: bool) {
        // Groups are checked first: a process that left one after the scan would be in neither.
        let mut due: Vec<_> = self.groups.iter().map(|(&id, group)| (id, group.exit())).collect();
        due.retain(|(id, exit)| exit.is_some() || self.groups[id].needs_sweep());
        if due.is_empty() {
            return;
        }
        let leaders = self.groups.iter().map(|(&id, group)| (id, group.leader));
        let scan = if has_children { ProcessScan::new(leaders) } else { ProcessScan::default() };
        let no_new_unowned = scan.unowned.is_subset(&self.killed_unowned);
        for (id, exit) in due {
            let escaped = scan.escaped_from(id);
            self.with(id, |group| group.sweep(escaped));
            if let Some(exit) = exit.filter(|_| escaped.is_empty() && no_new_unowned) {
                self.groups.remove(&id);
                self.report(WatchdogEvent::Ended { id, outcome: Ok(exit) });
            }
        }
        // An unowned process may belong to any group that is stopping, so it must be killed.
        signal_all(scan.unowned.iter().copied().filter_map(Pid::from_raw), Signal::KILL);
        self.killed_unowned = scan.unowned;
    }
}
