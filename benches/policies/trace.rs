//! `utilization-aware` at its defaults on a trace of real loads, with 20 leases a worker.

use std::time::Duration;

use leasehold::unstable::{CpuReports, Trace, planner, simulate};

use crate::{UTILIZATION_AWARE, verdict};

const MOST_UNEVEN: f64 = 1.06;
const MOST_MOVES: f64 = 0.4;

pub fn report(csv: &str) -> Result<(), Box<dyn std::error::Error>> {
    let plan = planner(UTILIZATION_AWARE)?;
    println!(
        "| Workers report | Settings | Busiest over the mean | Moves a lease an hour | Target |"
    );
    println!("|---|---|--:|--:|---|");
    for (reports, cpu, settings) in [
        ("their own CPU", CpuReports::Own, "{}"),
        ("one shared CPU", CpuReports::Shared, "{}"),
        ("no CPU", CpuReports::None, "{}"),
        ("their own CPU", CpuReports::Own, r#"{"metric": "load"}"#),
    ] {
        let trace = Trace::parse(csv)?;
        let workers = (trace.keys.len() as u32 / 20).max(2);
        let workload = trace.into_workload(workers, cpu, Duration::from_secs(10))?;
        let score = simulate(&workload, workload.rounds, settings, &plan)?;
        let (ratio, moves) =
            (score.mean_load_ratio.unwrap_or(f64::NAN), score.moves_per_lease_hour);
        let verdict = verdict(ratio <= MOST_UNEVEN && moves <= MOST_MOVES);
        println!(
            "| {reports} | `{settings}` | {ratio:.3} | {moves:.2} | {MOST_UNEVEN} and {MOST_MOVES}: {verdict} |"
        );
    }
    Ok(())
}
