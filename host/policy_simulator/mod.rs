//! Runs a policy for many rounds on a simulated fleet, with the leader's own validation.

mod fleet;
mod saved_snapshot;
mod trace;
pub(crate) mod trace_file;
mod workloads;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use self::trace::{CpuReports, Trace};
pub use self::workloads::Workload;
use crate::placement::replay::replay;
use crate::policy::contract::{Decision, Snapshot};

/// How a policy did on one workload. A ratio is the busiest worker against the mean, so 1 is even.
#[derive(Debug, Default, Serialize)]
pub struct Score {
    /// By number of leases for each unit of capacity, after the last round.
    pub count_ratio: Option<f64>,
    /// The same, by load.
    pub load_ratio: Option<f64>,
    /// By CPU without its noise, after the last round.
    pub cpu_ratio: Option<f64>,
    /// The mean of the ratios by load after each round.
    pub mean_load_ratio: Option<f64>,
    /// The highest of them.
    pub worst_load_ratio: Option<f64>,
    /// How often a lease got another holder, whether by choice or because it had none.
    pub moves: u64,
    /// The same, for each lease and hour.
    pub moves_per_lease_hour: f64,
    /// The largest number of moves of any one lease.
    pub most_moves_of_a_lease: u32,
    /// How many of the policy's moves the host dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// The longest call of the policy.
    pub slowest_call_ms: f64,
    /// Each round.
    pub timeline: Vec<Round>,
}

#[derive(Debug, Serialize)]
pub struct Round {
    /// Since the first round.
    pub seconds: f64,
    /// After its moves.
    pub load_ratio: Option<f64>,
    pub moves: u32,
}

/// Calls `plan` once in each round of three lease durations, and stops at its first failure. This blocks.
pub fn simulate(
    workload: &Workload,
    rounds: u32,
    settings: &str,
    mut plan: impl FnMut(&Snapshot) -> Result<Decision, String>,
) -> Result<Score, String> {
    let mut sim = workload.start.clone();
    sim.snapshot.settings = settings.to_owned();
    let mut moves = vec![0; sim.snapshot.leases.len()];
    let (mut score, mut slowest) = (Score::default(), Duration::ZERO);
    let round_seconds = sim.round_ms() as f64 / 1e3;

    for round in 1..=rounds {
        sim.begin_round();
        (workload.event)(&mut sim, round);
        let before: Vec<_> = sim.snapshot.leases.iter().map(|lease| lease.holder).collect();
        let timed = |fleet: &Snapshot| {
            let began = Instant::now();
            let decision = plan(fleet);
            slowest = slowest.max(began.elapsed());
            decision.map_err(|cause| format!("{cause}, in round {round}"))
        };
        let effect = replay(&mut sim.snapshot, timed)?;

        let seconds = f64::from(round - 1) * round_seconds;
        let mut summary = Round { seconds, load_ratio: effect.after.load_ratio, moves: 0 };
        for ((lease, before), moves) in sim.snapshot.leases.iter().zip(before).zip(&mut moves) {
            let moved = u32::from(lease.holder.is_some() && lease.holder != before);
            *moves += moved;
            summary.moves += moved;
        }
        score.timeline.push(summary);
        for (rule, count) in effect.dropped {
            *score.dropped.entry(rule).or_default() += u64::from(count);
        }
        (score.count_ratio, score.load_ratio) = (effect.after.count_ratio, effect.after.load_ratio);
    }
    let all_moves: u64 = moves.iter().copied().map(u64::from).sum();
    let lease_hours = moves.len().max(1) as f64 * f64::from(rounds) * round_seconds / 3_600.0;
    Ok(Score {
        cpu_ratio: sim.cpu_ratio(),
        mean_load_ratio: mean_ratio(&score.timeline),
        worst_load_ratio: score.timeline.iter().filter_map(|it| it.load_ratio).reduce(f64::max),
        moves: all_moves,
        moves_per_lease_hour: all_moves as f64 / lease_hours,
        most_moves_of_a_lease: moves.into_iter().max().unwrap_or(0),
        slowest_call_ms: slowest.as_secs_f64() * 1e3,
        ..score
    })
}

/// By load, over the rounds that had any.
pub(crate) fn mean_ratio(rounds: &[Round]) -> Option<f64> {
    let ratios = || rounds.iter().filter_map(|round| round.load_ratio);
    Some(ratios().sum::<f64>() / ratios().count() as f64).filter(|mean| mean.is_finite())
}
