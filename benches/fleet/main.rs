//! Leasehold and the Kinesis Client Library, side by side: `cargo bench --bench fleet`. Linux only.
//!
//! Both run as real processes, on the same emulator and counting proxy, through the same trials.
//!
//! It installs KCL with `tests/kcl/peer/setup.sh`, and exits with 1 if a target is missed. Leave
//! the machine alone meanwhile: a JVM that is short of CPU makes KCL look several times slower.
//!
//! Each worker prints when its work on a lease begins and ends, and failovers, gaps and overlaps
//! come from those lines. The tables and leases exist beforehand. Except in a cold start, KCL's
//! leases are dealt out evenly, and 15 s pass before anything is measured.
//!
//! - A failover runs from SIGSTOP, which stands in for a lost machine, until the victim's last
//!   lease runs again. One run stops a Leasehold worker just after its beat, which is the worst
//!   moment. KCL's kills are spread over its 20 s pass.
//! - A gap runs from the end of the work on a lease until it begins again. Those of moves are
//!   pooled over the newcomer's trial and the shifting load.
//! - In a rolling restart each worker gets SIGTERM in turn, and starts again under the same name. A
//!   KCL worker can then resume its own leases, so most of its gap is the exit and the JVM's start.
//! - A newcomer replaces the killed worker. Its time includes the start of its process.
//! - Rest is a minute of steady load with no checkpoints. KCL renews in bursts, so a minute can
//!   hold 5% more than its mean.
//! - Under shifting load, 20 of one worker's leases carry four times the load for a minute, and
//!   then 20 of another's. Leasehold runs `utilization-aware` there, and otherwise `count-based`.
//! - Memory and CPU are the most of any worker. Leasehold's compile their policies, with no cache.
//!   The JVMs have a heap of 192 MB, the serial collector and only the first-tier compiler.
//!
//! Each lease yields a record every 3 s, or every 20 s in the larger fleets. KCL polls a stand-in
//! for Kinesis for it, which its CPU and memory include, while Leasehold's handler only counts it.
//! Both report a made-up CPU metric that follows their records' sizes. KCL's CloudWatch metrics are
//! off.
//!
//! KCL's writes follow its failover time, so when it is tuned that stays at 10 s, and `tune` in
//! `tests/kcl/peer/Worker.java` changes the other settings. KCL 3.1.3 has no setting for its
//! leader's lock of 120 s, or for a taker's pass of twice the failover time.
//!
//! The emulator is on loopback without TLS, so a call costs less than one to the service does. That
//! favours the short lease duration most, whose calls time out after a quarter of it.

#[path = "../support/beat.rs"]
mod beat;
mod chart;
mod contender;
mod figures;
mod fleet;
#[path = "../support/markdown.rs"]
mod markdown;
#[path = "../support/memory.rs"]
mod memory;
#[path = "../support/sample.rs"]
mod sample;
mod table;
mod targets;
mod timeline;
mod trials;
#[path = "../support/verdict.rs"]
mod verdict;
mod worker;
mod workload;

#[path = "../../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod emulator;
    pub mod process;
    pub mod proxy;
    pub mod wait;
}

#[path = "../../tests/kcl"]
#[allow(dead_code, reason = "the tests use the rest")]
mod kcl {
    pub mod peer;
    pub mod rig;
}

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::{fs, thread};

use clap::{Parser, ValueEnum};

use self::contender::Contender;
use self::figures::{Figures, Outcome};
use self::trials::Trial;
use self::verdict::Verdict;

#[derive(Parser)]
struct Options {
    /// How many times to run each trial
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// Measure only these [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Contender>,

    /// Run only these [default: all]
    #[arg(long, value_delimiter = ',')]
    trials: Vec<Trial>,

    /// How many fleets run at once. One of KCL needs most of a core
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..))]
    jobs: u32,

    /// Where each run's readings and log go, and the table and the chart
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/fleet"))]
    out: PathBuf,

    /// Keep the runs that are saved there, and make only those that are missing
    #[arg(long)]
    resume: bool,

    /// This process is one of Leasehold's workers, with these orders.
    #[arg(long, hide = true)]
    worker: Option<String>,

    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

struct Job {
    contender: Contender,
    trial: Trial,
    phase: f64,
    file: PathBuf,
}

impl Options {
    /// Every contender has its first run before any has a second.
    fn all_jobs(&self) -> Vec<Job> {
        let mut jobs = Vec::new();
        for run in 0..self.runs {
            for &trial in Trial::value_variants() {
                for &contender in Contender::value_variants() {
                    let file = self.out.join(format!("{contender:?}-{trial:?}-{}.json", run + 1));
                    let phase = f64::from(run) / f64::from(self.runs);
                    jobs.push(Job { contender, trial, phase, file });
                }
            }
        }
        jobs.retain(|job| job.trial.applies_to(job.contender));
        jobs
    }

    fn selects(&self, job: &Job) -> bool {
        (self.only.is_empty() || self.only.contains(&job.contender))
            && (self.trials.is_empty() || self.trials.contains(&job.trial))
            && !(self.resume && job.saved().is_some())
    }
}

impl Job {
    /// A trial that fails leaves no readings, and the others go on.
    fn run(&self) {
        eprintln!("Measuring {}", self.file.display());
        let _ = fs::remove_file(&self.file);
        let trial = || self.trial.run(self.contender, self.phase);
        let Ok((readings, log)) = std::panic::catch_unwind(trial) else { return };
        let outcome = Outcome {
            contender: self.contender,
            release_build: !cfg!(debug_assertions),
            load_average: sysinfo::System::load_average().one,
            readings,
        };
        fs::write(self.file.with_extension("log"), log).unwrap();
        fs::write(&self.file, serde_json::to_vec(&outcome).unwrap()).unwrap();
    }

    fn saved(&self) -> Option<Outcome> {
        serde_json::from_slice(&fs::read(&self.file).ok()?).ok()
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    if let Some(orders) = &options.worker {
        worker::run(serde_json::from_str(orders).unwrap());
        return ExitCode::SUCCESS;
    }

    let jobs = options.all_jobs();
    let selected = Vec::from_iter(jobs.iter().filter(|job| options.selects(job)));
    if selected.iter().any(|job| !job.contender.is_leasehold()) {
        let setup = Command::new("tests/kcl/peer/setup.sh").status();
        assert!(setup.expect("run this in the checkout").success(), "KCL could not be installed");
    }
    fs::create_dir_all(&options.out).unwrap();
    let queue = Mutex::new(selected.iter());
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..options.jobs {
            scope.spawn(|| std::iter::from_fn(next).for_each(|job| job.run()));
        }
    });

    let figures = Figures(jobs.iter().filter_map(Job::saved).collect());
    let verdicts = targets::judge(&figures);
    let report =
        [verdict::table(&verdicts, "Worst run"), table::tables(&figures), figures.conditions()]
            .join("\n");
    println!("\n{report}");
    fs::write(options.out.join("side-by-side.md"), report).unwrap();
    fs::write(options.out.join("side-by-side.svg"), chart::chart(&figures)).unwrap();
    eprintln!("The tables and the chart are in {}", options.out.display());

    let missing = jobs.len() - figures.0.len();
    if missing > 0 {
        eprintln!("{missing} of {} runs are missing; --resume makes them", jobs.len());
    }
    ExitCode::from(u8::from(missing > 0 || !verdicts.iter().all(Verdict::is_met)))
}
