//! Leasehold beside etcd, ZooKeeper, an advisory lock and `flock`: `cargo bench --bench peers`.
//!
//! It needs Linux, and starts Debian's servers on loopback.
//!
//! It exits with 1 if a target is missed. Releases are judged by their medians, and faults and
//! moves by the worst run.
//!
//! Each server is a single node without TLS. PostgreSQL, ZooKeeper, etcd and SQLite sync every
//! change of holder under `TMPDIR`, which should be on a disk. The DynamoDB emulator keeps its
//! table in memory, so its times show only Leasehold's polling. ZooKeeper has a tick of 200 ms,
//! which ends sessions more promptly than its default does, and only the JVM's first-tier compiler.
//!
//! Every holder is a process, and a trial fails if two holdings overlap. A fleet has 3 workers,
//! with 120 leases in the library and 12 under `leasehold run`.
//!
//! - A release in a library runs from just before the call that releases until the waiter's call
//!   returns. Each lock has two processes, which first contend for 5 s. In each of 60 rounds every
//!   lock changes hands once, in a random order. ZooKeeper's recipe is Curator's.
//! - A release between commands runs from the end of one child to the start of the next, over 30
//!   rounds. The child is a `bash` that calls `date` at each end, and the figure includes that.
//! - A kill runs from SIGKILL until the last of the work runs elsewhere. `run` and `permit` are
//!   killed alone, and must stop their children. A peer is killed with its child.
//! - A lost machine is SIGSTOP to the holder and its descendants. Two of Leasehold's three runs
//!   come just after a beat, which is the worst moment. A peer's moment is random, so its worst may
//!   be longer. A wait ends after 15 s.
//! - An operator's move runs from the call of `Admin::move_lease`, in another process, until the
//!   handler starts. There are 12, with rebalancing frozen.
//! - Rest is a minute, after 30 s to settle. CPU and memory are the most of any worker, and CPU
//!   includes the watchdog.
//! - For checkpoints, one worker holds 300 leases that each checkpoint without pause for 10 s.
//!
//! Several trials are set up together, and their faults come 0.4 s apart. So a quick recovery runs
//! alone, and the waits for a timeout overlap.
//!
//! etcd and ZooKeeper tell a waiter as part of the commit, while Leasehold makes three round trips:
//! the write, the hint and the waiter's reads. They also count a session from a keep-alive that may
//! be 3.3 s old, where a beat is at most 1 s old and must first be read. PostgreSQL frees a lost
//! machine's advisory lock when TCP keep-alives fail, which takes over two hours by default.

#[path = "../support/beat.rs"]
mod beat;
mod checkpoints;
mod etcd;
mod faults;
mod fleet;
mod handoffs;
mod holder;
mod lock;
mod locker;
#[path = "../support/markdown.rs"]
mod markdown;
mod moves;
mod report;
mod rest;
#[path = "../support/sample.rs"]
#[allow(dead_code, reason = "the fleet's benchmark uses the rest")]
mod sample;
mod servers;
mod slow_store;
mod stage;
mod trial;
#[path = "../support/verdict.rs"]
mod verdict;
mod worker;

#[path = "../../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod emulator;
    pub mod http;
    pub mod journal;
    pub mod process;
    pub mod proxy;
    pub mod relay;
    pub mod server;
    pub mod site;
    pub mod wait;
}

#[path = "../../tests/postgres"]
#[allow(dead_code, reason = "the tests use the rest")]
mod postgres {
    pub mod cluster;
    mod programs;
    mod session;

    use crate::servers::assert_succeeds;
}

#[path = "../../tests/zookeeper/server.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod zookeeper;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, Subcommand, ValueEnum};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};

use self::report::Report;
use self::servers::Servers;
use self::trial::attempt;

#[derive(Parser)]
struct Options {
    /// Take only these measures [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Measure>,

    /// How often each fault is repeated. Handoffs and moves are repeated in proportion
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Another `leasehold` binary, whose idle CPU and memory are shown too
    #[arg(long, value_name = "PATH", value_parser = existing_path)]
    baseline: Option<String>,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,

    #[command(subcommand)]
    role: Option<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Measure {
    /// From a release until the waiter holds the lock, in a library
    Library,
    /// The same between two commands
    Commands,
    /// A holder is killed, and its machine lives
    Kill,
    /// A holder's machine is lost
    Loss,
    /// An operator moves a lease
    Move,
    /// A worker gets SIGTERM
    Exit,
    /// Capacity units, dollars, CPU and memory at rest, and failover at KCL's cost
    Rest,
    /// Checkpoints on a slow store
    Checkpoints,
}

/// The processes that the benchmark starts from its own binary.
#[derive(Subcommand)]
enum Role {
    #[command(hide = true)]
    Locker { service: locker::Service, address: String },
    #[command(hide = true)]
    Worker {
        #[arg(value_parser = humantime::parse_duration)]
        lease_duration: Duration,
    },
}

/// Absolute, since each process runs in a scratch folder.
fn existing_path(path: &str) -> std::io::Result<String> {
    Ok(std::fs::canonicalize(path)?.display().to_string())
}

fn main() -> ExitCode {
    let options = Options::parse();
    match options.role {
        Some(Role::Locker { service, address }) => locker::run(service, &address),
        Some(Role::Worker { lease_duration }) => worker::run(lease_duration),
        None => return compare(&options),
    }
    ExitCode::SUCCESS
}

fn compare(options: &Options) -> ExitCode {
    let missing = servers::missing_packages();
    if !missing.is_empty() {
        eprintln!("Some packages are missing: apt-get install {}", missing.join(" "));
        return ExitCode::from(2);
    }
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let interrupted = catch_interruptions(&runtime);
    let (servers, mut report) = (Servers::start(), Report::new());
    let is_complete = runtime.block_on(async {
        tokio::select! {
            biased;
            () = interrupted => false,
            () = take_measures(options, &servers, &mut report) => true,
        }
    });
    if !is_complete {
        report.fail("the run was interrupted".into());
    }
    println!("\n{report}");
    ExitCode::from(u8::from(!report.meets_every_target()))
}

/// Catching them lets the destructors run, which end the processes and delete the files.
fn catch_interruptions(runtime: &Runtime) -> impl Future<Output = ()> {
    let _context = runtime.enter();
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
    let [mut interrupt, mut terminate, mut hangup] = kinds.map(|kind| signal(kind).unwrap());
    async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}

async fn take_measures(options: &Options, servers: &Servers, report: &mut Report) {
    let selected = |it: &&Measure| options.only.is_empty() || options.only.contains(it);
    let (runs, began) = (options.runs, Instant::now());
    for measure in Measure::value_variants().iter().filter(selected) {
        eprintln!("At {} s: {measure:?}", began.elapsed().as_secs());
        let take = async {
            match measure {
                Measure::Library => handoffs::in_libraries(servers, 20 * runs, report).await,
                Measure::Commands => handoffs::between_commands(servers, 10 * runs, report).await,
                Measure::Kill => faults::kill(servers, runs, report).await,
                Measure::Loss => faults::lose_machine(servers, runs, report).await,
                Measure::Move => moves::measure(servers, 4 * runs, report).await,
                Measure::Exit => faults::terminate(servers, runs, report).await,
                Measure::Rest => {
                    rest::measure(servers, runs, options.baseline.as_deref(), report).await
                }
                Measure::Checkpoints => checkpoints::measure(servers, report).await,
            }
        };
        if attempt(take).await.is_none() {
            report.fail(format!("{measure:?}"));
        }
    }
    eprintln!("At {} s: done", began.elapsed().as_secs());
}
