//! Half an hour of kills, swaps and viewers: `cargo bench --bench soak`. Linux only.
//!
//! A routed service with warm-ups, and jobs on a schedule, share the store. With
//! `-- --store postgres` it starts Debian's PostgreSQL on loopback.
//!
//! The lease duration is a tenth of the default, so the protocol ages by five hours.

mod gauges;
mod jobs;
#[path = "../support/memory.rs"]
mod memory;
mod pair;
mod room_worker;
mod service;
mod store;
#[path = "../../tests/console/stream.rs"]
mod stream;
mod torment;

#[path = "../../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod component;
    pub mod emulator;
    pub mod http;
    pub mod journal;
    pub mod process;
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
use std::time::{Duration, Instant};

use clap::Parser;

use self::gauges::Gauges;
use self::jobs::Jobs;
use self::service::Service;
use self::store::{Store, StoreKind};
use self::support::journal::Event;
use self::support::process::Process;
use self::torment::Fleet;

const TURN: Duration = Duration::from_secs(2);
const LEASE_DURATION: Duration = Duration::from_secs(1);

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    length: Duration,

    #[arg(long, default_value = "sqlite")]
    store: StoreKind,

    /// Be a worker of the service.
    #[arg(long, hide = true)]
    room_worker: bool,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> ExitCode {
    let Options { length, store, room_worker, .. } = Options::parse();
    if room_worker {
        tokio::runtime::Runtime::new().unwrap().block_on(room_worker::run(LEASE_DURATION));
        return ExitCode::SUCCESS;
    }
    println!("{} on {store:?}.", humantime::format_duration(length));
    ExitCode::from(u8::from(!soak(&Store::start(store), length)))
}

/// Returns whether every promise held, and nothing grew.
fn soak(store: &Store, length: Duration) -> bool {
    let site = &store.site;
    let (mut fleet, mut service, mut jobs) =
        (Fleet::start(site), Service::start(site), Jobs::start(site));
    let (mut gauges, mut turns, began) = (Gauges::default(), 0, Instant::now());
    while began.elapsed() < length {
        fleet.torment(turns);
        if !turns.is_multiple_of(2) {
            service.replace_a_worker(site);
            jobs.replace_a_worker(site);
        }
        turns += 1;
        std::thread::sleep((TURN * turns).saturating_sub(began.elapsed()));
        for (name, process) in [
            ("leader", &fleet.elders[0]),
            ("worker", &fleet.elders[1]),
            ("console", &fleet.console),
            ("router", &service.router),
            ("service", &service.workers.elder),
            ("scheduler", &jobs.workers.elder),
        ] {
            gauges.read_process(name, process);
        }
        gauges.read_store(store);
    }
    fleet.await_every_shard();

    println!("{:?}.", fleet.tally);
    let (served, ran) = (service.judge(), jobs.judge(site));
    let journal = site.journal();
    let (overlaps, stale) = (journal.all(Event::Overlap).len(), journal.stale_starts().len());
    let starts = journal.all(Event::Start).len();
    println!("{starts} holdings, {overlaps} overlaps, {stale} tokens that did not rise.\n");
    gauges.print() && served && ran && overlaps + stale == 0
}

fn with_timing(mut command: Command) -> Command {
    let text = |time| humantime::format_duration(time).to_string();
    command.env("LEASEHOLD_LEASE_DURATION", text(LEASE_DURATION));
    command.env("LEASEHOLD_STOP_MARGIN", text(LEASE_DURATION / 5));
    command
}

#[track_caller]
fn assert_succeeds(command: &mut Command) {
    assert_eq!(Process::start(command).exit_code(), Some(0), "{command:?}");
}
