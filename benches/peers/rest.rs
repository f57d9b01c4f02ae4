//! What a fleet at rest costs: in capacity units on DynamoDB, and in CPU and memory on SQLite.

use std::time::Duration;

use futures_util::future::{join, join_all};
use sysinfo::System;
use tokio::time::sleep;

use crate::faults::range;
use crate::fleet::{Fleet, Program};
use crate::holder::{Holder, children, processes, system_pid};
use crate::markdown::number;
use crate::report::Report;
use crate::servers::Servers;
use crate::stage::StoreKind::{DynamoDb, Sqlite};
use crate::support::proxy::Units;
use crate::trial::{Fault, Readings, Victim};
use crate::verdict::Bound::AtMost;

/// For the last reports and assignments of the start to be written, and the earlier ones deleted.
const WARM_UP: Duration = Duration::from_secs(30);
/// The slowest timers come round a whole number of times in it.
const WINDOW: Duration = Duration::from_secs(60);
/// What KCL's renewals cost a month at its defaults, for 120 leases. See docs/benchmarks.md.
const KCL_DOLLARS: f64 = 59.0;
const AT_KCL_COST: Program = Program::Library(Duration::from_millis(1_200));

pub async fn measure(servers: &Servers, runs: u32, baseline: Option<&str>, report: &mut Report) {
    let mut programs =
        vec![("A library worker", Program::LIBRARY), ("`leasehold run`", Program::RUN)];
    programs.extend(baseline.map(|path| ("The baseline's `run`", Program::Run(path))));
    let (on_dynamodb, on_sqlite) = join(
        join_all([Program::LIBRARY, AT_KCL_COST].map(|it| Fleet::start(servers, DynamoDb, it))),
        join_all(programs.iter().map(|&(_, it)| Fleet::start(servers, Sqlite, it))),
    )
    .await;
    sleep(WARM_UP).await;

    let holdings = || {
        let workers = on_dynamodb.iter().chain(&on_sqlite).flat_map(|fleet| &fleet.workers);
        workers.map(|it| it.holdings().len()).sum::<usize>()
    };
    let (holdings_before, before) = (holdings(), processes());
    let units =
        |index: usize| on_dynamodb[index].stage.proxy.as_ref().unwrap().rates_during(sleep(WINDOW));
    let (at_default, at_kcl_cost) = join(units(0), units(1)).await;
    let (moves, after) = (holdings() - holdings_before, processes());
    let usage = on_sqlite.iter().map(|fleet| Usage::most_of(fleet, &before, &after));
    let usage = Vec::from_iter(programs.iter().map(|&(title, _)| title).zip(usage));
    drop((on_dynamodb, on_sqlite));

    let victims = [Victim::Worker(AT_KCL_COST, DynamoDb), Victim::Leader(AT_KCL_COST, DynamoDb)];
    let failovers =
        Readings::take(servers, Fault::LoseMachine, &[victims.into()], runs, report).await;
    show_cost(at_default, at_kcl_cost, range(failovers.resumed(&victims)), report);
    let worst = failovers.resumed(&victims).map(|it| it.most());
    report.judge("A machine is lost, at 1.2 s", AtMost(1.5, " s"), worst);
    show_usage(&usage, report);
    report.judge("Leases that changed hands at rest", AtMost(0.0, ""), Some(moves as f64));
}

fn show_cost(at_default: Units, at_kcl_cost: Units, failover: String, report: &mut Report) {
    let row = |duration: &str, units: Units, failover| {
        let dollars = format!("${:.0}", units.dollars_a_month());
        vec![duration.into(), number(units.read), number(units.write), dollars, failover]
    };
    report.table(
        "At rest on DynamoDB",
        &[
            "Lease duration",
            "Read units a second",
            "Write units a second",
            "A month",
            "A machine is lost",
        ],
        [row("10 s", at_default, "-".into()), row("1.2 s", at_kcl_cost, failover)],
    );
    report.judge("Read units a second at rest", AtMost(6.0, ""), Some(at_default.read));
    report.judge("Write units a second at rest", AtMost(3.3, ""), Some(at_default.write));
    let dollars = Some(at_kcl_cost.dollars_a_month());
    report.judge("Dollars a month at 1.2 s", AtMost(KCL_DOLLARS, ""), dollars);
}

/// The baseline comes last, and is not judged.
fn show_usage(usage: &[(&str, Usage)], report: &mut Report) {
    let rows = usage.iter().map(|(title, it)| {
        let mib = |size| if size > 0.0 { format!("{} MiB", number(size)) } else { "-".into() };
        vec![
            title.to_string(),
            format!("{}%", number(it.cpu)),
            mib(it.memory),
            mib(it.watchdog_memory),
        ]
    });
    report.table("At rest on SQLite", &["Worker", "CPU", "Memory", "Its watchdog's memory"], rows);
    for (title, it) in &usage[..2] {
        report.judge(format!("{title}: CPU at rest"), AtMost(1.0, "%"), Some(it.cpu));
        report.judge(format!("{title}: memory at rest"), AtMost(50.0, " MiB"), Some(it.memory));
    }
}

struct Usage {
    /// Of a worker and its watchdog together, in percent of a core.
    cpu: f64,
    /// Resident, in MiB.
    memory: f64,
    watchdog_memory: f64,
}

impl Usage {
    /// Each figure is the most of any worker.
    fn most_of(fleet: &Fleet, before: &System, after: &System) -> Self {
        let each = Vec::from_iter(fleet.workers.iter().map(|it| Self::of(it, before, after)));
        let most = |figure: fn(&Self) -> f64| each.iter().map(figure).fold(0.0, f64::max);
        Self {
            cpu: most(|it| it.cpu),
            memory: most(|it| it.memory),
            watchdog_memory: most(|it| it.watchdog_memory),
        }
    }

    fn of(worker: &Holder, before: &System, after: &System) -> Self {
        let pid = worker.process.pid();
        let (own, watchdog) = (after.process(system_pid(pid)).unwrap(), || children(after, pid));
        let cpu_ms = |it: &sysinfo::Process| {
            it.accumulated_cpu_time() - before.process(it.pid()).unwrap().accumulated_cpu_time()
        };
        let cpu = Duration::from_millis(watchdog().chain([own]).map(cpu_ms).sum());
        let mib = |it: &sysinfo::Process| it.memory() as f64 / f64::from(1 << 20);
        Self {
            cpu: 100.0 * cpu.div_duration_f64(WINDOW),
            memory: mib(own),
            watchdog_memory: watchdog().map(mib).sum(),
        }
    }
}
