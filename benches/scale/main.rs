//! Fleets of up to a million leases, in virtual time: `cargo bench --bench scale`. Linux only.
//!
//! The workers are the real code at the default lease duration, with keys of 20 bytes. The store is
//! a model of DynamoDB: the same partition keys and pages, its rules for units, 5 ms a call and 10
//! µs a row, 128 concurrent writes and no hints. A partition key refuses calls for the rest of any
//! second in which it has served 1,000 write or 3,000 read units. There is no burst credit, no
//! quota for the table, and none of the SDK's CPU time. The million has no refusals, and 0.2 ms a
//! call: its 10,000 workers would need 250% of the writes that the members' keys allow.
//!
//! - A cold start begins with the keys stored, and all workers start within one second.
//! - A victim is killed just after its beat, which is the worst moment. A failover is the longest
//!   of three.
//! - A round includes its calls to the store. Those that call a policy are timed under shifting
//!   load: each lease draws a new load every 30 s, between one and two times a base, and 90 s pass
//!   first. Lopsided load then triples it on every other worker.
//! - The leader's memory is the peak resident size of a real process, through five failovers.

mod fleet;
mod footprint;
mod machines;
#[path = "../support/memory.rs"]
mod memory;
mod register;
mod report;
mod rounds;
mod stopwatch;
mod table;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::table::Model;

/// Larger fleets pass DynamoDB's limits at the default lease duration, and run on plain memory.
const MOST_WORKERS_ON_DYNAMODB: usize = 3_000;

#[derive(Parser)]
struct Options {
    /// The fleets to measure
    #[arg(value_name = "LEASES/WORKERS", value_parser = parse_size)]
    #[arg(default_values = ["1000/10", "10000/100", "100000/1000", "100000/10", "1000000/10000"])]
    sizes: Vec<Size>,

    /// How many workers to kill, and then how many leaders
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    kills: u8,

    /// Measure only the rounds under shifting and lopsided load
    #[arg(long)]
    only_rounds: bool,

    /// The length of each key
    #[arg(long, default_value_t = 20)]
    key_bytes: usize,

    /// Be the leader whose memory is measured.
    #[arg(long, hide = true)]
    lead: Option<PathBuf>,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq)]
struct Size {
    leases: usize,
    workers: usize,
}

fn parse_size(text: &str) -> Result<Size, &'static str> {
    let numbers = text.split_once('/').and_then(|(a, b)| a.parse().ok().zip(b.parse().ok()));
    let (leases, workers) = numbers.ok_or("write two numbers, such as 1000/10")?;
    Ok(Size { leases, workers })
}

fn main() -> ExitCode {
    let options = Options::parse();
    let logs = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env());
    logs.with_writer(std::io::stderr).init();
    if let Some(file) = options.lead {
        tokio::runtime::Runtime::new().unwrap().block_on(footprint::lead(&file));
        return ExitCode::SUCCESS;
    }
    let measure = |size: Size| {
        let on_dynamodb = size.workers <= MOST_WORKERS_ON_DYNAMODB;
        let model = if on_dynamodb { Model::DynamoDb } else { Model::Memory };
        if options.only_rounds {
            let figures = trial::run_under_load(size, model, &options);
            (report::column_under_load(&figures), report::misses_under_load(size, &figures))
        } else {
            let figures = trial::run(size, model, &options);
            (report::column(&figures), report::misses(size, &figures))
        }
    };
    let (columns, misses): (Vec<_>, Vec<_>) = options.sizes.iter().copied().map(measure).unzip();
    report::print(&options.sizes, &columns);
    let misses = misses.concat();
    misses.iter().for_each(|target| println!("Missed: {target}."));
    ExitCode::from(u8::from(!misses.is_empty()))
}
