//! Runs a policy for many rounds on a simulated fleet, with the leader's own validation.

mod fleet;
mod saved_snapshot;
mod workloads;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use serde::Serialize;

pub use self::workloads::Workload;
use crate::placement::replay;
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
    /// How often a lease got another holder, whether by choice or because it had none.
    pub moves: u64,
    /// The largest number of moves of any one lease.
    pub most_moves_of_a_lease: u32,
    /// How many of the policy's moves the host dropped, by reason.
    pub dropped: BTreeMap<String, u64>,
    /// The longest call of the policy.
    pub slowest_call_ms: f64,
}

/// Calls `plan` once in each round of 30 s, and stops at its first failure. This blocks.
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

        for ((lease, before), moves) in sim.snapshot.leases.iter().zip(before).zip(&mut moves) {
            *moves += u32::from(lease.holder.is_some() && lease.holder != before);
        }
        for (rule, count) in effect.dropped {
            *score.dropped.entry(rule).or_default() += u64::from(count);
        }
        (score.count_ratio, score.load_ratio) = (effect.after.count_ratio, effect.after.load_ratio);
    }
    Ok(Score {
        cpu_ratio: sim.cpu_ratio(),
        moves: moves.iter().copied().map(u64::from).sum(),
        most_moves_of_a_lease: moves.into_iter().max().unwrap_or(0),
        slowest_call_ms: slowest.as_secs_f64() * 1e3,
        ..score
    })
}
