//! What many schedules cost one `leasehold run`: `cargo bench --bench schedules`. Linux only.
//!
//! It holds 10,000 leases on SQLite, whose command appends a line to a file, and is watched for two
//! minutes once each has run. The worker, which also leads, and its watchdog are counted, and the
//! commands are not. Most of the resident size that is not anonymous is the binary's own pages.

#[path = "support/cpu.rs"]
mod cpu;
#[path = "support/markdown.rs"]
mod markdown;
#[path = "support/memory.rs"]
mod memory;

#[path = "../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod emulator;
    pub mod http;
    pub mod journal;
    pub mod process;
    pub mod relay;
    pub mod server;
    pub mod site;
    pub mod wait;
}

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::Pid;

use self::cpu::cpu_seconds;
use self::markdown::{markdown, number};
use self::support::process::{Process, children_of};
use self::support::site::Site;

const LEASES: usize = 10_000;
const TARGET_MIB: f64 = 100.0;
/// How long a worker is watched, once every lease has run.
const WATCH: Duration = Duration::from_secs(120);
const GIVE_UP: Duration = Duration::from_secs(600);
const JOB: &str = "echo $LEASEHOLD_KEY $LEASEHOLD_PERIOD >>runs";

struct Outcome {
    first_round: Duration,
    later_runs: usize,
    repeats: usize,
    cpu_percent: f64,
    /// At the end, without the pages of the binary.
    anonymous_mib: f64,
    peak_mib: f64,
}

fn runs(site: &Site) -> Vec<String> {
    let text = std::fs::read_to_string(site.path("runs")).unwrap_or_default();
    text.lines().map(str::to_owned).collect()
}

fn measure(flags: &str) -> Outcome {
    let (site, started) = (Site::sqlite().with_default_timing(), Instant::now());
    let mut command = site.leasehold(&format!("run --shards {LEASES} {flags} -- sh -c"));
    let worker = Process::start(command.arg(JOB));
    let keys_run =
        || runs(&site).iter().filter_map(|it| it.split(' ').next()).collect::<BTreeSet<_>>().len();
    while keys_run() < LEASES {
        assert!(started.elapsed() < GIVE_UP, "only {} leases have run", keys_run());
        sleep(Duration::from_secs(1));
    }
    let (first_round, earlier_runs) = (started.elapsed(), runs(&site).len());
    let (worker, watchdog) = (worker.pid(), children_of(worker.pid())[0]);
    let cpu = || cpu_seconds(worker) + cpu_seconds(watchdog);
    let mib = |process: Pid, field| memory::mib(process.as_raw_pid(), field);
    let earlier_cpu = cpu();
    sleep(WATCH);

    let runs = runs(&site);
    Outcome {
        first_round,
        later_runs: runs.len() - earlier_runs,
        repeats: runs.len() - BTreeSet::from_iter(&runs).len(),
        cpu_percent: (cpu() - earlier_cpu) / WATCH.as_secs_f64() * 100.0,
        anonymous_mib: mib(worker, "RssAnon") + mib(watchdog, "RssAnon"),
        // The two share the pages of the binary.
        peak_mib: mib(worker, "VmHWM") + mib(watchdog, "RssAnon"),
    }
}

fn main() -> ExitCode {
    let trials = ["--every 1h", "--cron '* * * * *' --spread 1m"];
    let outcomes = trials.map(measure);
    let head = [
        "Flags",
        "Until each has run",
        "Runs in the next 2 min",
        "CPU meanwhile",
        "Repeats",
        "Anonymous memory",
        "Peak resident",
    ];
    let rows = trials.iter().zip(&outcomes).map(|(flags, outcome)| {
        vec![
            format!("`{flags}`"),
            format!("{} s", outcome.first_round.as_secs()),
            outcome.later_runs.to_string(),
            format!("{}% of a core", number(outcome.cpu_percent)),
            outcome.repeats.to_string(),
            format!("{} MiB", number(outcome.anonymous_mib)),
            format!("{} MiB", number(outcome.peak_mib)),
        ]
    });
    println!("{}", markdown(&format!("{LEASES} schedules"), head.map(String::from).into(), rows));
    ExitCode::from(u8::from(outcomes.iter().any(|it| it.repeats > 0 || it.peak_mib > TARGET_MIB)))
}
