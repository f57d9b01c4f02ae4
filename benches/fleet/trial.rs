//! One fleet, taken through every event.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use leasehold::unstable::{Collection, Kind, backend_of};
use rustix::process::Signal;

use crate::figures::{self, Figures};
use crate::support::journal::{Entry, Event, Journal, OBEDIENT, Running};
use crate::support::process::Process;
use crate::support::site::Site;
use crate::support::wait::wait_for;

const WORKERS: usize = 3;
const LEASES: usize = 120;
/// A tenth of the default lease duration.
const BEAT: Duration = Duration::from_secs(1);
/// Long enough for the leader to ask the policy again, which it does every three lease durations.
const REST: Duration = Duration::from_secs(32);

pub fn conditions() -> String {
    format!("{WORKERS} workers, {LEASES} leases, a lease duration of {:?}", BEAT * 10)
}

/// `phase` is how far into its beat a worker is when it gets a signal, from 0 to 1.
pub fn run(site: &Site, phase: f64, figures: &mut Figures) {
    let journal = site.journal();
    let mut fleet = Fleet { site, journal: &journal, phase, workers: BTreeMap::new(), started: 0 };
    figures.time(figures::COLD_START, fleet.cold_start());
    figures.count(figures::MOVES_AT_REST, fleet.rest());

    for (role, failover, gap, exit) in [
        (Role::Worker, figures::WORKER_KILLED, figures::WORKER_GAP, figures::WORKER_EXIT),
        (Role::Leader, figures::LEADER_KILLED, figures::LEADER_GAP, figures::LEADER_EXIT),
    ] {
        figures.time(failover, fleet.kill(role));
        fleet.grow();
        let (longest_gap, until_exit) = fleet.terminate(role);
        figures.time(gap, longest_gap);
        figures.time(exit, until_exit);
        fleet.grow();
    }
    figures.time(figures::JOIN, fleet.grow());
    figures.count(figures::OVERLAPS, journal.all(Event::Overlap).len());
    figures.count(figures::STALE_TOKENS, journal.stale_starts().len());
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Worker,
    Leader,
}

struct Fleet<'a> {
    site: &'a Site,
    journal: &'a Journal,
    phase: f64,
    workers: BTreeMap<String, Process>,
    started: usize,
}

impl Fleet<'_> {
    fn cold_start(&mut self) -> Duration {
        let began = now();
        (0..WORKERS).for_each(|_| self.start_worker());
        let running = wait_for("every lease runs", || {
            Some(self.journal.running()).filter(|it| it.len() == LEASES)
        });
        latest(running.values()) - began
    }

    fn rest(&self) -> usize {
        let settled = self.await_even();
        sleep(REST);
        let starts = self.journal.all(Event::Start);
        starts.iter().filter(|start| start.token > settled[&start.key].token).count()
    }

    fn kill(&mut self, role: Role) -> Duration {
        let (_victim, held, signalled) = self.signal(role, Signal::KILL);
        self.await_even();
        latest(&self.successors(&held)) - signalled
    }

    /// The longest gap of a lease, and the time until the exit.
    fn terminate(&mut self, role: Role) -> (Duration, Duration) {
        let (mut victim, held, signalled) = self.signal(role, Signal::TERM);
        assert_eq!(victim.exit_code(), Some(0));
        let until_exit = now() - signalled;
        self.await_even();
        let stops = self.journal.all(Event::Stop);
        let gaps = held.iter().zip(self.successors(&held)).map(|(start, next)| {
            let stop = stops.iter().find(|it| (&it.key, it.token) == (&start.key, start.token));
            next.at.saturating_sub(stop.expect("each child is asked to stop").at)
        });
        (gaps.max().unwrap(), until_exit)
    }

    fn grow(&mut self) -> Duration {
        let began = now();
        self.start_worker();
        latest(self.await_even().values()) - began
    }

    fn start_worker(&mut self) {
        self.started += 1;
        let name = format!("worker-{}", self.started);
        let process = Process::start(&mut self.site.worker(&name, LEASES, OBEDIENT));
        self.workers.insert(name, process);
    }

    /// Returns the worker that was signalled, the starts of what it held, and the moment.
    fn signal(&mut self, role: Role, signal: Signal) -> (Process, Vec<Entry>, Duration) {
        let leader =
            wait_for("a worker leads", || self.site.status()["leader"].as_str().map(String::from));
        let fits = |name: &&String| (**name == leader) == (role == Role::Leader);
        let name = self.workers.keys().find(fits).unwrap().clone();
        let held = self.await_even().into_values().filter(|start| start.worker == name).collect();
        let victim = self.workers.remove(&name).unwrap();

        await_beat(self.site, &name);
        sleep(BEAT.mul_f64(self.phase));
        let signalled = now();
        victim.signal(signal);
        (victim, held, signalled)
    }

    fn await_even(&self) -> Running {
        self.journal.await_even(LEASES, &Vec::from_iter(self.workers.keys().map(String::as_str)))
    }

    /// For each of these holdings, the start of the next one of its key.
    fn successors(&self, holdings: &[Entry]) -> Vec<Entry> {
        let starts = self.journal.all(Event::Start);
        let next = |last: &Entry| {
            let mut of_its_key = starts.iter().filter(|it| it.key == last.key);
            of_its_key.find(|it| it.token > last.token).unwrap().clone()
        };
        holdings.iter().map(next).collect()
    }
}

/// Returns within a few milliseconds of the landing of this worker's next beat.
#[tokio::main(flavor = "current_thread")]
async fn await_beat(site: &Site, name: &str) {
    let backend = backend_of(&site.store().await);
    let members = Collection { app: "default".into(), kind: Kind::Members };
    let mut cursor = None;
    let (id, seen) = loop {
        let page = backend.list(&members, cursor.as_deref(), 100).await.unwrap();
        if let Some(member) = page.rows.into_iter().find(|(_, row)| row.0["name"] == name) {
            break member;
        }
        cursor = Some(page.next.expect("the worker has a row"));
    };
    let beats = async || backend.get(&members, &id).await.unwrap().unwrap().0["beats"].clone();
    let give_up = now() + BEAT * 10;
    while beats().await == seen.0["beats"] {
        assert!(now() < give_up, "{name} does not beat");
        tokio::time::sleep(Duration::from_millis(3)).await;
    }
}

fn latest<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Duration {
    entries.into_iter().map(|entry| entry.at).max().unwrap()
}

/// The clock that the children read.
fn now() -> Duration {
    let uptime = std::fs::read_to_string("/proc/uptime").unwrap();
    Duration::from_secs_f64(uptime.split(' ').next().unwrap().parse().unwrap())
}
