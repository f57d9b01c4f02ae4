//! The Kinesis reader beside KCL 3.1.3, on the same stand-in:
//! `tests/kcl/peer/setup.sh && cargo bench --bench kinesis`. Linux only.
//!
//! One process reads 8 shards of 200-byte records. Under steady load each shard gets 1,000 records
//! a second, and is polled once a second. When catching up, each has more waiting than can be read,
//! and is asked for 2,000 records five times a second. So the load sets the rate.
//!
//! Both handlers only count, and checkpoint each batch on the DynamoDB emulator, or once a second
//! by fan-out. Ours uses the library, so a child's pipe and JSON are not measured. KCL runs as a
//! taker, with the JVM's defaults or with a small heap, and its fan-out is not measured. A target
//! is judged against whichever of those two does better.
//!
//! Each consumer warms up for `--seconds`, and is measured for as long again. CPU is the whole
//! process's, and memory is its peak resident size. The stand-in has no TLS, and pushes every 20
//! ms.

mod consumer;
#[path = "../support/cpu.rs"]
mod cpu;
#[path = "../support/markdown.rs"]
mod markdown;
#[path = "../support/memory.rs"]
mod memory;
#[path = "../support/sample.rs"]
#[allow(dead_code, reason = "other benchmarks use the rest")]
mod sample;
#[path = "../../tests/kinesis/standin/mod.rs"]
#[allow(dead_code, reason = "the tests use the rest")]
mod standin;
#[path = "../support/verdict.rs"]
mod verdict;

#[path = "../../tests/support"]
#[allow(dead_code, reason = "the tests use the rest")]
mod support {
    pub mod emulator;
    pub mod process;
    pub mod wait;
}

#[path = "../../tests/kcl"]
#[allow(dead_code, reason = "the tests use the rest")]
mod kcl {
    pub mod peer;
}

use std::process::{Command, ExitCode};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::Parser;
use leasehold::kcl::{LeaseTable, Position};

use self::consumer::{Settings, now_micros};
use self::cpu::cpu_seconds;
use self::kcl::peer::Launch;
use self::markdown::{markdown, number};
use self::sample::Sample;
use self::standin::Kinesis;
use self::support::emulator::{emulator, table_at};
use self::support::process::Process;
use self::support::wait::wait_until;
use self::verdict::{Bound, Verdict};

const STREAM: &str = "stream";
const SHARDS: usize = 8;
const RECORD_BYTES: usize = 200;
/// What a shard takes in a second, and what it gives at this size of record.
const WRITE_LIMIT: usize = 1_000;
const READ_LIMIT: usize = 10_000;
/// The delay of one record in this many is measured.
const MARK_EVERY: usize = 97;

#[derive(Parser)]
struct Options {
    /// For how many seconds each run warms up, and is then measured
    #[arg(long, default_value_t = 45)]
    seconds: u64,
    /// The benchmark starts itself with this, as our consumer.
    #[arg(long, hide = true)]
    consume: Option<String>,
    /// Cargo passes this to every benchmark.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    /// Every shard is written to at its limit, and polled once a second.
    Steady,
    /// Every shard has more waiting than can be read, and is read at its limit.
    CatchingUp,
}

#[derive(Clone, Copy, PartialEq)]
enum Consumer {
    Polling,
    FanOut,
    /// With these flags for the JVM.
    Kcl(&'static [&'static str]),
}

const CONSUMERS: [(&str, Consumer); 4] = [
    ("Leasehold", Consumer::Polling),
    ("Leasehold, by fan-out", Consumer::FanOut),
    ("KCL", Consumer::Kcl(&[])),
    ("KCL, with a small heap", Consumer::Kcl(&["-Xmx128m", "-XX:+UseSerialGC"])),
];

struct Outcome {
    name: &'static str,
    consumer: Consumer,
    records_a_second: f64,
    records_a_cpu_second: f64,
    peak_mib: f64,
    delays_ms: Sample,
}

fn put(kinesis: &Kinesis, number: usize) {
    let mut data = [0; RECORD_BYTES];
    data[..8].copy_from_slice(&now_micros().to_be_bytes());
    data[8] = number.is_multiple_of(MARK_EVERY).into();
    kinesis.put(STREAM, &format!("key-{}", number % 100_000), data);
}

fn produce(kinesis: &Kinesis, stop: &AtomicBool) {
    let (started, mut sent) = (Instant::now(), 0);
    while !stop.load(Ordering::Relaxed) {
        let due = (started.elapsed().as_secs_f64() * (SHARDS * WRITE_LIMIT) as f64) as usize;
        (std::mem::replace(&mut sent, due)..due).for_each(|number| put(kinesis, number));
        sleep(Duration::from_millis(5));
    }
}

async fn start(consumer: Consumer, load: Load, dynamodb: String, kinesis: String) -> Process {
    let (poll_millis, max_records) =
        if load == Load::Steady { (1_000, 10_000) } else { (200, 2_000) };
    let Consumer::Kcl(jvm_flags) = consumer else {
        let (poll_interval, fan_out) =
            (Duration::from_millis(poll_millis), consumer == Consumer::FanOut);
        let settings = Settings { dynamodb, kinesis, poll_interval, max_records, fan_out };
        let mut command = Command::new(std::env::current_exe().unwrap());
        return Process::start(
            command.arg("--consume").arg(serde_json::json!(settings).to_string()),
        );
    };
    // With leases there already, and as a taker, KCL starts at once.
    let table = LeaseTable::open(table_at(&dynamodb)).await.unwrap();
    for shard in kcl::peer::kinesis::shards(SHARDS) {
        table.create(&shard, &Position::TrimHorizon).await.unwrap();
    }
    let mut command = Launch { dynamodb, kinesis, version: "kcl2", failover: None }
        .command_with("java", jvm_flags);
    command.env("METER", "1").env("POLL_MILLIS", poll_millis.to_string());
    Process::start(command.env("MAX_RECORDS", max_records.to_string()))
}

/// Each with its size first, and then its delays in microseconds.
fn batches(process: &Process) -> Vec<Vec<f64>> {
    let output = process.stdout();
    let lines =
        output.split_inclusive('\n').filter_map(|it| it.strip_prefix("batch ")?.strip_suffix('\n'));
    lines.map(|line| line.split(' ').map(|it| it.parse().unwrap()).collect()).collect()
}

async fn trial((name, consumer): (&'static str, Consumer), load: Load, span: Duration) -> Outcome {
    let (dynamodb, kinesis, stop) = (emulator(), Kinesis::start(), AtomicBool::new(false));
    kinesis.create(STREAM, SHARDS as u128);
    if load == Load::CatchingUp {
        (0..SHARDS * READ_LIMIT * (2 * span.as_secs() as usize + 10))
            .for_each(|it| put(&kinesis, it));
    }
    let process = start(consumer, load, dynamodb.url.clone(), kinesis.url.clone()).await;
    // No backlog builds up while it starts, since that would set its peak of memory.
    wait_until("it reads", || kinesis.calls("GetShardIterator").len() >= SHARDS);
    std::thread::scope(|scope| {
        if load == Load::Steady {
            scope.spawn(|| produce(&kinesis, &stop));
        }
        let look = || {
            sleep(span);
            (Instant::now(), cpu_seconds(process.pid()), batches(&process))
        };
        let ((began, cpu_before, earlier), (ended, cpu_after, all)) = (look(), look());
        stop.store(true, Ordering::Relaxed);
        let measured = &all[earlier.len()..];
        let records: f64 = measured.iter().map(|batch| batch[0]).sum();
        let delays = measured.iter().flat_map(|batch| &batch[1..]).map(|micros| micros / 1e3);
        Outcome {
            name,
            consumer,
            records_a_second: records / (ended - began).as_secs_f64(),
            records_a_cpu_second: records / (cpu_after - cpu_before),
            peak_mib: memory::mib(process.pid().as_raw_pid(), "VmHWM"),
            delays_ms: Sample::new(delays).expect("it read nothing"),
        }
    })
}

fn table(title: &str, load: Load, outcomes: &[Outcome]) -> String {
    let head = [
        "Consumer",
        "Records a second",
        "CPU for a record, µs",
        "Peak memory, MiB",
        "KiB for each record a second",
        "Median delay, ms",
        "99th percentile, ms",
    ];
    // A record's delay means nothing while a backlog is read.
    let columns = if load == Load::Steady { 7 } else { 5 };
    let rows = outcomes.iter().map(|it| {
        let cpu = 1e6 / it.records_a_cpu_second;
        let memory = it.peak_mib * 1024.0 / it.records_a_second;
        let figures = [
            it.records_a_second,
            cpu,
            it.peak_mib,
            memory,
            it.delays_ms.percentile(50),
            it.delays_ms.percentile(99),
        ];
        [it.name.to_owned()].into_iter().chain(figures.map(number)).take(columns).collect()
    });
    markdown(title, head[..columns].iter().map(|it| it.to_string()).collect(), rows)
}

/// Against whichever run of KCL did better on that measure.
fn verdicts(title: &str, outcomes: &[Outcome]) -> [Verdict; 2] {
    let (ours, kcl) =
        (&outcomes[0], || outcomes.iter().filter(|it| matches!(it.consumer, Consumer::Kcl(_))));
    let speed =
        kcl().map(|it| ours.records_a_cpu_second / it.records_a_cpu_second).reduce(f64::min);
    let memory = kcl().map(|it| ours.peak_mib / it.peak_mib).reduce(f64::max);
    [
        Verdict {
            title: format!("{title}: records for each CPU-second"),
            bound: Bound::AtLeast(3.0, " × KCL's"),
            result: speed,
        },
        Verdict {
            title: format!("{title}: memory"),
            bound: Bound::AtMost(0.2, " × KCL's"),
            result: memory,
        },
    ]
}

#[tokio::main]
async fn main() -> ExitCode {
    let Options { seconds, consume, .. } = Options::parse();
    if let Some(settings) = consume {
        consumer::run(serde_json::from_str(&settings).unwrap()).await.unwrap();
    }
    let mut all = Vec::new();
    for (title, load) in [("Steady", Load::Steady), ("Catching up", Load::CatchingUp)] {
        let mut outcomes = Vec::new();
        // The stand-in does not limit what it pushes.
        for consumer in
            CONSUMERS.into_iter().filter(|it| load == Load::Steady || it.1 != Consumer::FanOut)
        {
            eprintln!("{title}: {}", consumer.0);
            outcomes.push(trial(consumer, load, Duration::from_secs(seconds)).await);
        }
        println!("{}", table(title, load, &outcomes));
        all.extend(verdicts(title, &outcomes));
    }
    println!("{}", verdict::table(&all, "Result"));
    if all.iter().all(Verdict::is_met) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
