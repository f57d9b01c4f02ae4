//! Java workers and ours on one table, and the record of who processed what.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use leasehold::kcl::{Coordinator, LeaseTable, Position};
use leasehold::{HandlerResult, Lease};
use rustix::process::Signal;
use tokio::sync::MutexGuard;

use crate::kcl::peer::kinesis::{kinesis, next_sequence, shards};
use crate::kcl::peer::{Event, Java, Kind, Launch, now_ms};
use crate::kcl::rig::{Rig, timers, until};
use crate::support::emulator::{Endpoint, table_at};
use crate::support::proxy::{Fault, Proxy};

pub const SHARDS: usize = 6;
pub const FAILOVER: Duration = Duration::from_secs(3);
/// As `Worker.java` has it.
pub const REPORT: Duration = Duration::from_secs(2);

/// Two cores cannot carry the JVMs of two tests.
pub static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

type Journal = Arc<Mutex<Vec<Event>>>;

pub struct Fleet {
    pub rig: Rig,
    launch: Launch,
    java: BTreeMap<&'static str, Java>,
    ours: BTreeMap<&'static str, (Coordinator, Proxy)>,
    journal: Journal,
    killed: Vec<&'static str>,
    _kinesis: Endpoint,
    _turn: MutexGuard<'static, ()>,
}

impl Fleet {
    /// `version` is `kcl2` or `kcl3`. Java creates the side tables itself.
    pub async fn new(version: &'static str) -> Self {
        let (_turn, rig, _kinesis) = (TURN.lock().await, Rig::new().await, kinesis(SHARDS));
        for shard in shards(SHARDS) {
            rig.table.create(&shard, &Position::TrimHorizon).await.unwrap();
        }
        let (dynamodb, kinesis) = (rig.emulator.url.clone(), _kinesis.url.clone());
        let launch = Launch { dynamodb, kinesis, version, failover: Some(FAILOVER) };
        let (java, ours, journal, killed) = Default::default();
        Self { rig, launch, java, ours, journal, killed, _kinesis, _turn }
    }

    /// The first goes alone, so that no two race to create the tables.
    pub async fn start_java(&mut self, names: &[&'static str]) {
        for &name in names {
            self.java.insert(name, self.launch.start(name));
            until("some shard runs", async || !self.running().is_empty()).await;
        }
    }

    /// It leaves the lock to Java.
    pub async fn start_ours(&mut self, name: &'static str) {
        let proxy = Proxy::before(&self.rig.emulator);
        let table = LeaseTable::open(table_at(proxy.url())).await.unwrap();
        let (journal, gauged) = (Arc::clone(&self.journal), Arc::clone(&self.journal));
        let cpu = move || {
            let held = running(&gauged.lock().unwrap()).iter().filter(|it| it.0 == name).count();
            Some(1.0 + (held * held) as f64)
        };
        let builder = Coordinator::builder(table).name(name).may_lead(false).cpu_gauge(cpu);
        let builder = builder.timers(timers(FAILOVER).report_interval(REPORT));
        let worker = builder.start(move |lease| consume(name, lease, Arc::clone(&journal)));
        self.ours.insert(name, (worker.await.unwrap(), proxy));
    }

    pub fn worker(&self, name: &str) -> &Coordinator {
        &self.ours[name].0
    }

    /// One of ours is cut off from the table for good, which is all that a death looks like there.
    pub fn kill(&mut self, name: &'static str) {
        match self.java.get(name) {
            Some(java) => java.process.signal(Signal::KILL),
            None => self.ours[name].1.inject(|_| Some(Fault::Hang)),
        }
        self.killed.push(name);
    }

    pub fn log_of(&self, name: &str) -> String {
        self.java[name].process.stderr()
    }

    pub fn events(&self) -> Vec<Event> {
        let mut events = self.journal.lock().unwrap().clone();
        events.extend(self.java.values().flat_map(Java::events));
        events.sort_by_key(|event| event.ms);
        events
    }

    /// Each live worker with each shard that it is processing.
    pub fn running(&self) -> Vec<(String, String)> {
        let mut running = running(&self.events());
        running.retain(|(worker, _)| !self.killed.contains(&worker.as_str()));
        running
    }

    /// Waits until each shard runs once, where its row says, and the counts are as `wanted`.
    pub async fn await_split(&self, what: &str, wanted: impl Fn(&dyn Fn(&str) -> usize) -> bool) {
        let started = std::time::Instant::now();
        until(what, async || {
            let (running, leases) = (self.running(), self.rig.table.leases().await.unwrap());
            let settled = leases.iter().all(|it| {
                let is_it = |(worker, shard): &(String, String)| {
                    it.holder.as_deref() == Some(worker) && *it.key == **shard
                };
                it.successor.is_none() && running.iter().any(is_it)
            });
            settled
                && running.len() == SHARDS
                && wanted(&|name| running.iter().filter(|it| it.0 == name).count())
        })
        .await;
        println!("{what}: {:.1?}", started.elapsed());
    }

    pub async fn await_even(&self, names: &[&str]) {
        let even = |count: &dyn Fn(&str) -> usize| {
            names.iter().all(|name| count(name) == SHARDS / names.len())
        };
        self.await_split(&format!("an even split among {names:?}"), even).await;
    }

    /// Whether a shard went from one kind of worker to the other since then, and began at exactly
    /// the checkpoint that the giver last made.
    pub fn has_carried_a_checkpoint(&self, from: &str, to: &str, since_ms: u64) -> bool {
        let mut last = BTreeMap::new();
        self.events().into_iter().any(|event| match event.kind {
            Kind::Checkpointed => {
                last.insert(event.shard.clone(), event);
                false
            }
            Kind::Began => {
                let is_given =
                    |it: &Event| it.worker.starts_with(from) && it.checkpoint == event.checkpoint;
                event.ms >= since_ms
                    && event.worker.starts_with(to)
                    && last.get(&event.shard).is_some_and(is_given)
            }
            _ => false,
        })
    }

    /// No shard ever began before a checkpoint that was acknowledged under an earlier holder, and
    /// Java has logged no error.
    pub fn assert_sound(&self) {
        let mut acknowledged = BTreeMap::<String, Position>::new();
        for event in self.events() {
            let position: Position = event.checkpoint.parse().unwrap();
            let known = acknowledged.entry(event.shard.clone()).or_insert(Position::TrimHorizon);
            match event.kind {
                Kind::Checkpointed => *known = position,
                Kind::Began => assert!(position >= *known, "{event:?} is before {known}"),
                _ => {}
            }
        }
        for name in self.java.keys() {
            let log = self.log_of(name);
            let errors: Vec<_> = log.lines().filter(|line| line.contains(" ERROR ")).collect();
            assert!(errors.is_empty(), "{name} logged {errors:#?}");
        }
    }
}

fn running(events: &[Event]) -> Vec<(String, String)> {
    let mut running = Vec::new();
    for event in events {
        let pair = (event.worker.clone(), event.shard.clone());
        match event.kind {
            Kind::Began => running.push(pair),
            Kind::HandedOver | Kind::Lost => {
                drop(running.iter().position(|it| *it == pair).map(|it| running.remove(it)))
            }
            Kind::Checkpointed | Kind::Refused => {}
        }
    }
    running
}

/// A record of 1 KiB a second, like a Java worker.
async fn consume(worker: &str, lease: Lease, journal: Journal) -> HandlerResult {
    let mut position = lease.last_checkpoint().unwrap().to_string();
    let record = |kind, position: &str| {
        let (worker, shard, checkpoint) = (worker.into(), lease.key().to_string(), position.into());
        journal.lock().unwrap().push(Event { ms: now_ms(), worker, kind, shard, checkpoint });
    };
    record(Kind::Began, &position);
    while !lease.is_stop_requested() {
        position = next_sequence(&position);
        lease.record_load(1024.0);
        let stored = lease.checkpoint(&position).await.is_ok();
        record(if stored { Kind::Checkpointed } else { Kind::Refused }, &position);
        let _ = tokio::time::timeout(Duration::from_secs(1), lease.stop_requested()).await;
    }
    record(if lease.is_held() { Kind::HandedOver } else { Kind::Lost }, &position);
    Ok(())
}
