//! Deploys, lookups and the proxy: `cargo bench --bench routing`.
//!
//! It needs Linux, and Debian's nginx, wrk and postgresql.
//!
//! - In a deploy, three workers hold 30 rooms that take 5 s to load. One new worker starts and one
//!   old one gets SIGTERM, until all are replaced. A request is due each millisecond, and is timed
//!   from then. Each answer has its room's count, so one that is lost or carried out twice shows.
//!   There are three deploys on each store.
//! - A lookup is the mean of five million, over keys in random order.
//! - For throughput, wrk keeps 64 connections busy for 8 s, with small requests to three servers.
//!   The router and nginx, which hashes the path, take turns, and their medians are compared. wrk
//!   and the servers share the cores with the proxy, which narrows the gap.
//! - A router's reads at rest are added up by a proxy for 30 s.

mod deploy;
mod idle_reads;
mod lookup;
#[path = "../support/markdown.rs"]
mod markdown;
#[path = "../support/sample.rs"]
#[allow(dead_code, reason = "the fleet's benchmark uses the rest")]
mod sample;
mod throughput;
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

    use crate::assert_succeeds;
}

use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};
use tokio::runtime::Runtime;

use self::support::process::Process;
use self::support::site::Site;
use self::verdict::Verdict;

#[derive(Parser)]
struct Options {
    /// Take only these measures [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Measure>,

    /// How often each deploy and each measure of throughput is repeated
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Be a worker of a deploy.
    #[arg(long, hide = true)]
    worker: bool,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Measure {
    /// Every worker is replaced under load
    Deploy,
    /// A lookup among 100,000 keys
    Lookup,
    /// The proxy beside nginx
    Throughput,
    /// What a router reads at rest on DynamoDB
    IdleReads,
}

fn main() -> ExitCode {
    let (options, runtime) = (Options::parse(), Runtime::new().unwrap());
    if options.worker {
        runtime.block_on(worker::run());
        return ExitCode::SUCCESS;
    }
    let chosen = if options.only.is_empty() { Measure::value_variants() } else { &options.only };
    let verdicts = Vec::from_iter(chosen.iter().flat_map(|measure| match measure {
        Measure::Deploy => deploy::measure(&runtime, options.runs),
        Measure::Lookup => vec![runtime.block_on(lookup::measure())],
        Measure::Throughput => vec![throughput::measure(&runtime, options.runs)],
        Measure::IdleReads => idle_reads::measure(&runtime),
    }));
    println!("{}", verdict::table(&verdicts, "Result"));
    if verdicts.iter().all(Verdict::is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn room(number: usize) -> String {
    format!("room-{number}")
}

/// A request's path is its key.
fn router(site: &Site) -> Command {
    site.leasehold("route --listen 127.0.0.1:0 --key path:0")
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    assert_eq!(Process::start(command).exit_code(), Some(0), "{command:?}");
}
