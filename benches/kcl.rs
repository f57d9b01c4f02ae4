//! How long a killed Java worker's shards wait, under Java's leader and under Leasehold's:
//! `tests/kcl/peer/setup.sh && cargo bench --bench kcl`. Every timer is at its default.
//!
//! Each kill has a new fleet of three KCL 3.1.3 workers and 12 shards, on the DynamoDB emulator.
//! The victim is the fullest worker that does not lead, and the kills are spread over a Java
//! leader's interval. A wait runs from SIGKILL until another worker initializes the shard.
//!
//! Leasehold sees within a scan or two that a counter has stood still for 10 s, and the rest is the
//! receiver's discoverer, which runs every 10 s. A Java leader looks every 20 s, and can assign to
//! a dead worker until that worker's row is 60 s old.

#[path = "../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod emulator;
    pub mod process;
    pub mod proxy;
    pub mod wait;
}

#[path = "../tests/kcl"]
#[allow(dead_code, reason = "the tests use the rest")]
mod kcl {
    pub mod peer;
    pub mod rig;
}

use std::time::Duration;

use clap::Parser;
use leasehold::kcl::{Leader, Position};
use rustix::process::Signal;
use tokio::time::sleep;

use self::kcl::peer::kinesis::{kinesis, shards};
use self::kcl::peer::{Java, Kind, Launch, now_ms};
use self::kcl::rig::{Rig, WORKERS, find, until};

const SHARDS: usize = 12;
const NAMES: [&str; 3] = ["java-1", "java-2", "java-3"];
/// The interval of a Java leader's passes.
const JAVA_PASS: Duration = Duration::from_secs(20);

#[derive(Parser)]
struct Options {
    /// How many fleets to start under each leader. Their kills are spread evenly over a Java
    /// leader's interval
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

/// The seconds from the kill until each of the victim's shards begins on another worker.
async fn trial(we_lead: bool, run: u32, runs: u32) -> Vec<f64> {
    let (rig, kinesis) = (Rig::with_side_tables("3X").await, kinesis(SHARDS));
    let mut _leader = None;
    if we_lead {
        _leader = Some(Leader::builder(rig.table.clone()).start().await.unwrap());
        until("we have the lock", async || rig.lock_holder().await.is_some()).await;
    }
    deal_out_leases(&rig).await;
    let (dynamodb, kinesis) = (rig.emulator.url.clone(), kinesis.url.clone());
    let launch = Launch { dynamodb, kinesis, version: "kcl3", failover: None };
    let (mut rng, mut workers) = (fastrand::Rng::with_seed(run.into()), Vec::new());
    for name in NAMES {
        workers.push((name, launch.start(name)));
        // So that their loops are out of step, as in a fleet that has run for a while.
        sleep(Duration::from_millis(rng.u64(..4_000))).await;
    }
    for name in NAMES {
        until("it reports", async || rig.item(WORKERS, name).await.is_some()).await;
    }
    sleep(JAVA_PASS + JAVA_PASS * run / runs).await;

    let (victim, orphans) = find("a worker to kill", async || choose_victim(&rig).await).await;
    let killed = now_ms();
    workers.iter().find(|it| it.0 == victim).unwrap().1.process.signal(Signal::KILL);
    let wait = |shard: &String| {
        let mut events = workers.iter().flat_map(|(_, java)| Java::events(java));
        let began =
            events.find(|it| it.kind == Kind::Began && it.shard == *shard && it.ms > killed);
        Some(Duration::from_millis(began?.ms - killed).as_secs_f64())
    };
    find("its shards run again", async || orphans.iter().map(wait).collect()).await
}

async fn deal_out_leases(rig: &Rig) {
    for (shard, name) in shards(SHARDS).iter().zip(NAMES.iter().cycle()) {
        rig.table.create(shard, &Position::TrimHorizon).await.unwrap();
        rig.table.assign(&rig.lease(&shard.id).await, &name.parse().unwrap()).await.unwrap();
    }
}

/// The fullest worker that does not lead, with its shards. `None` while any lease is on the move.
async fn choose_victim(rig: &Rig) -> Option<(&'static str, Vec<String>)> {
    let (leader, leases) = (rig.lock_holder().await?, rig.table.leases().await.unwrap());
    let shards_of = |name| {
        let held = leases.iter().filter(|it| it.holder.as_deref() == Some(name));
        (name, Vec::from_iter(held.map(|it| it.shard.id.clone())))
    };
    let others = NAMES.into_iter().filter(|name| *name != leader);
    let fullest = others.map(shards_of).max_by_key(|(_, shards)| shards.len());
    fullest.filter(|it| !it.1.is_empty() && leases.iter().all(|it| it.successor.is_none()))
}

#[tokio::main]
async fn main() {
    let Options { runs, .. } = Options::parse();
    let mut rows = [("Java", false, Vec::new()), ("Leasehold", true, Vec::new())];
    for run in 0..runs {
        for (leader, we_lead, all) in &mut rows {
            let waits = trial(*we_lead, run, runs).await;
            eprintln!("{leader} leads, run {} of {runs}: {waits:.1?}", run + 1);
            all.extend(waits);
        }
    }
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    println!("\n{runs} kills a row; default timers; {build} build.\n");
    println!("| Leader | Shards | Shortest wait | Median | Longest |\n|---|---|---|---|---|");
    for (leader, _, mut waits) in rows {
        waits.sort_by(f64::total_cmp);
        let count = waits.len();
        let [least, median, most] = [0, count / 2, count - 1].map(|index| waits[index]);
        println!("| {leader} | {count} | {least:.1} s | {median:.1} s | {most:.1} s |");
    }
}
