//! The outcome of a simulation, as JSON and as text.

use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::output::{or_dash, table};
use crate::policy_simulator::{Score, mean_ratio};

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const PERIODS: usize = 24;

#[derive(Serialize)]
pub(super) struct RunResult<'a> {
    pub workload: &'a str,
    pub policy: &'a str,
    pub settings: &'a Value,
    pub stock: bool,
    #[serde(flatten)]
    pub score: Option<Score>,
    pub error: Option<String>,
}

impl RunResult<'_> {
    pub fn label(&self) -> String {
        match self.settings {
            _ if self.stock => format!("{} (stock)", self.policy),
            settings if *settings == json!({}) => self.policy.to_owned(),
            settings => format!("{} {settings}", self.policy),
        }
    }

    /// The mean ratio by load in each of up to `periods` equal parts of the run.
    pub fn ratios(&self, periods: usize) -> Vec<Option<f64>> {
        let rounds = self.score.as_ref().map_or(&[][..], |score| &score.timeline);
        rounds.chunks(rounds.len().div_ceil(periods).max(1)).map(mean_ratio).collect()
    }

    fn figure(&self, decimals: usize, of: fn(&Score) -> Option<f64>) -> String {
        or_dash(self.score.as_ref().and_then(of).map(|it| format!("{it:.decimals$}")))
    }
}

pub(super) fn at_the_end(runs: &[RunResult]) -> String {
    let rows = runs.chunk_by(|one, other| one.workload == other.workload).flat_map(|runs| {
        runs.iter().enumerate().map(|(index, run)| {
            let score = run.score.as_ref();
            [
                if index == 0 { run.workload.into() } else { String::new() },
                run.label(),
                run.figure(2, |it| it.count_ratio),
                run.figure(2, |it| it.load_ratio),
                run.figure(2, |it| it.cpu_ratio),
                or_dash(score.map(|it| it.moves)),
                or_dash(score.map(|it| it.most_moves_of_a_lease)),
                or_dash(score.map(|it| format!("{:.1} ms", it.slowest_call_ms))),
            ]
        })
    });
    let header = ["WORKLOAD", "POLICY", "COUNT", "LOAD", "CPU", "MOVES", "MOST", "SLOWEST CALL"];
    table(&header, rows)
        + "\nCOUNT, LOAD and CPU are the busiest worker against the mean at the end, so 1.00 is even.\n\
           MOST is the largest number of moves of any one lease.\n"
}

pub(super) fn over_time(runs: &[RunResult]) -> String {
    let top = runs.iter().flat_map(|run| run.ratios(PERIODS)).flatten().fold(1.1, f64::max);
    let bar = |ratio: f64| BARS[(7.0 * (ratio - 1.0) / (top - 1.0)).round() as usize];
    let rows = runs.iter().map(|run| {
        [
            run.label(),
            run.figure(3, |it| it.mean_load_ratio),
            run.figure(2, |it| it.worst_load_ratio),
            or_dash(run.score.as_ref().map(|it| it.moves)),
            run.figure(2, |it| Some(it.moves_per_lease_hour)),
            run.ratios(PERIODS).into_iter().map(|ratio| ratio.map_or(' ', bar)).collect(),
        ]
    });
    table(&["POLICY", "MEAN", "WORST", "MOVES", "A LEASE AN HOUR", "OVER TIME"], rows)
        + &format!(
            "\nMEAN and WORST are the busiest worker's load against the mean after each round, so \
             1 is even.\nOVER TIME draws the same, from 1 (▁) to {top:.2} (█).\n"
        )
}

/// Dropped moves and failures.
pub(super) fn faults(runs: &[RunResult]) -> String {
    let lines = runs.iter().flat_map(|RunResult { workload, policy, score, error, .. }| {
        let dropped = score.iter().flat_map(|score| &score.dropped);
        let dropped = dropped.map(|(why, count)| format!("{count} dropped: {why}"));
        dropped.chain(error.clone()).map(move |fault| format!("{policy} on {workload}: {fault}\n"))
    });
    lines.collect()
}
