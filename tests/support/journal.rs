//! What the children of `leasehold run` record of themselves. It owes nothing to the fleet's opinion.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::Pid;

use super::wait::wait_for;

pub const RECORDER: &str = include_str!("recorder.sh");
/// Work that ends as soon as it is asked to.
pub const OBEDIENT: &str = "trap 'note stop; exit 0' TERM; note start; sleep 600 & wait";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    Start,
    /// The child got SIGTERM.
    Stop,
    /// A process of an earlier holding of the key was still alive when the child began.
    Overlap,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub event: Event,
    pub key: String,
    pub token: u64,
    pub worker: String,
    pub watchdog: Pid,
    /// Since the machine started, to a hundredth of a second.
    pub at: Duration,
}

impl Entry {
    fn parse(line: &str) -> Self {
        let fields: Vec<_> = line.split(' ').collect();
        let [event, key, token, worker, watchdog, at] = fields[..] else { panic!("{line:?}") };
        Self {
            event: match event {
                "start" => Event::Start,
                "stop" => Event::Stop,
                "overlap" => Event::Overlap,
                _ => panic!("{line:?}"),
            },
            key: key.to_owned(),
            token: token.parse().unwrap(),
            worker: worker.to_owned(),
            watchdog: Pid::from_raw(watchdog.parse().unwrap()).unwrap(),
            at: Duration::from_secs_f64(at.parse().unwrap()),
        }
    }
}

/// The start of each key's present holding.
pub type Running = BTreeMap<String, Entry>;

pub struct Journal(PathBuf);

impl Journal {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// In the order in which they were written.
    pub fn entries(&self) -> Vec<Entry> {
        let text = std::fs::read_to_string(&self.0).unwrap_or_default();
        let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        whole_lines.map(Entry::parse).collect()
    }

    pub fn all(&self, event: Event) -> Vec<Entry> {
        self.entries().into_iter().filter(|entry| entry.event == event).collect()
    }

    pub fn running(&self) -> Running {
        let mut running = Running::new();
        for entry in self.entries() {
            let is_present = running.get(&entry.key).is_some_and(|it| it.token == entry.token);
            match entry.event {
                Event::Start => running.insert(entry.key.clone(), entry),
                Event::Stop if is_present => running.remove(&entry.key),
                Event::Stop | Event::Overlap => None,
            };
        }
        running
    }

    /// Waits until these workers run all the leases, in counts that differ by at most 1.
    #[track_caller]
    pub fn await_even(&self, leases: usize, workers: &[&str]) -> Running {
        let fair = leases / workers.len()..=leases.div_ceil(workers.len());
        wait_for(&format!("{workers:?} share {leases} leases evenly"), || {
            let running = self.running();
            let share = |&name: &&str| running.values().filter(|it| it.worker == name).count();
            let shares: Vec<_> = workers.iter().map(share).collect();
            let all_run = shares.iter().sum::<usize>() == leases;
            (all_run && shares.iter().all(|share| fair.contains(share))).then_some(running)
        })
    }

    /// The starts whose token is not above every earlier one of their key.
    pub fn stale_starts(&self) -> Vec<Entry> {
        let (mut starts, mut highest) = (self.all(Event::Start), BTreeMap::new());
        starts.retain(|start| {
            let highest = highest.entry(start.key.clone()).or_insert(None);
            let stale = Some(start.token) <= *highest;
            *highest = Some(start.token).max(*highest);
            stale
        });
        starts
    }

    #[track_caller]
    pub fn assert_one_holder_and_rising_tokens(&self) {
        assert_eq!(self.all(Event::Overlap), []);
        assert_eq!(self.stale_starts(), []);
    }
}
