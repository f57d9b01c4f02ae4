//! Balance and moves, on the workloads of `leasehold policy simulate`.

use leasehold::unstable::{Score, Workload, planner, simulate};

use crate::variance::Variance;
use crate::{COUNT_BASED, UTILIZATION_AWARE};

const ROUNDS: u32 = 40;
/// The Java algorithm shuffles, so it runs under several seeds.
const SEEDS: u64 = 21;

pub fn report() -> Result<(), Box<dyn std::error::Error>> {
    let (by_count, by_utilization) = (planner(COUNT_BASED)?, planner(UTILIZATION_AWARE)?);
    println!(
        "| Workload | `count-based` | with `version-label` | `utilization-aware` | Java variance |"
    );
    println!("|---|---|---|---|---|");
    for workload in Workload::built_in() {
        let java = (0..SEEDS).map(|seed| {
            let mut variance = Variance::new(seed);
            simulate(&workload, ROUNDS, "{}", |fleet| Ok(variance.plan(fleet)))
        });
        let cells = [
            vec![simulate(&workload, ROUNDS, "{}", &by_count)?],
            vec![simulate(&workload, ROUNDS, r#"{"version-label": "version"}"#, &by_count)?],
            vec![simulate(&workload, ROUNDS, "{}", &by_utilization)?],
            java.collect::<Result<_, _>>()?,
        ];
        println!("| {} | {} |", workload.name, cells.map(|runs| cell(&runs)).join(" | "));
    }
    Ok(())
}

fn cell(runs: &[Score]) -> String {
    let median = |of: fn(&Score) -> f64| {
        let mut values: Vec<_> = runs.iter().map(of).collect();
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    let (cpu, moves) =
        (median(|it| it.cpu_ratio.unwrap_or(f64::NAN)), median(|it| it.moves as f64));
    match median(|it| it.dropped.values().sum::<u64>() as f64) {
        0.0 => format!("{cpu:.2} / {moves}"),
        dropped => format!("{cpu:.2} / {moves} ({dropped} dropped)"),
    }
}
