//! Balance and moves, on the workloads of `leasehold policy simulate`.

use leasehold::unstable::{Score, Workload, planner, simulate};

use crate::variance::Variance;
use crate::{COUNT_BASED, UTILIZATION_AWARE, verdict};

const ROUNDS: u32 = 40;
/// The Java algorithm shuffles, so it runs under several seeds.
const SEEDS: u64 = 21;

pub fn report() -> Result<(), Box<dyn std::error::Error>> {
    let (by_count, by_utilization) = (planner(COUNT_BASED)?, planner(UTILIZATION_AWARE)?);
    println!(
        "| Workload | `count-based` | `utilization-aware` | Java variance | As even, in no more moves |"
    );
    println!("|---|---|---|---|---|");
    for workload in Workload::built_in() {
        let java = (0..SEEDS).map(|seed| {
            let mut variance = Variance::new(seed);
            simulate(&workload, ROUNDS, "{}", |fleet| Ok(variance.plan(fleet)))
        });
        let java: Vec<_> = java.collect::<Result<_, _>>()?;
        let by_count = [simulate(&workload, ROUNDS, "{}", &by_count)?];
        let ours = [simulate(&workload, ROUNDS, "{}", &by_utilization)?];
        let is_met = [cpu_ratio, moves].iter().all(|&of| median(&ours, of) <= median(&java, of));
        let verdict = if workload.name == "idle-cpu" { "no target" } else { verdict(is_met) };
        let cells = [&by_count[..], &ours, &java].map(cell).join(" | ");
        println!("| {} | {cells} | {verdict} |", workload.name);
    }
    Ok(())
}

fn cpu_ratio(score: &Score) -> f64 {
    score.cpu_ratio.unwrap_or(f64::NAN)
}

fn moves(score: &Score) -> f64 {
    score.moves as f64
}

fn median(runs: &[Score], of: fn(&Score) -> f64) -> f64 {
    let mut values: Vec<_> = runs.iter().map(of).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn cell(runs: &[Score]) -> String {
    let (cpu, moves) = (median(runs, cpu_ratio), median(runs, moves));
    match median(runs, |it| it.dropped.values().sum::<u64>() as f64) {
        0.0 => format!("{cpu:.3} / {moves}"),
        dropped => format!("{cpu:.3} / {moves} ({dropped} dropped)"),
    }
}
