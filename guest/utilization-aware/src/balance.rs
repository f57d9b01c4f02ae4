//! The three passes of a plan, in order of importance.

use std::collections::BTreeSet;

use leasehold_policy::{Claim, Snapshot, shares};

use crate::Settings;
use crate::board::{Board, Ranked};
use crate::trade::{self, Trade};

/// How many of the least busy workers are considered for each move.
const CANDIDATES: usize = 8;

/// Below this part of its share, a worker is given leases whatever its metric says: the metric
/// may be that of a machine that it shares.
const STARVING: f64 = 0.25;

/// Places the heaviest first, which leaves the light ones to fill the gaps.
pub fn place_unheld(board: &mut Board) {
    while let Some(lease) = board.unheld.pop()
        && let Some(to) = best_home(board, lease)
    {
        board.place(lease, to, "needs a holder");
    }
}

/// Sheds the lightest leases: a full worker can pass weight on later, but can get none back.
pub fn enforce_caps(board: &mut Board) {
    for from in 0..board.seats.len() {
        let seat = &mut board.seats[from];
        let excess = seat.room.min(0).unsigned_abs() as usize;
        let shed: Vec<_> = seat.spare.drain(..excess.min(seat.spare.len())).collect();
        for lease in shed.into_iter().take(board.budget) {
            if let Some(to) = best_home(board, lease) {
                board.transfer(lease, from, to, "holder is over its cap");
            }
        }
    }
}

/// Trades from the worker furthest above its share, for as long as either side needs it.
pub fn even_out(board: &mut Board, settings: &Settings, content: &[bool]) {
    let goals = goals(board, settings, content);
    let fleet = board.fleet;
    if !goals.iter().any(|goal| goal.cannot_wait) {
        for seat in &mut board.seats {
            seat.spare.retain(|lease| fleet.leases[lease.index].held_ms >= settings.settle_ms);
        }
    }

    let rank = |board: &Board, worker: usize| {
        Ranked::new(board.seats[worker].load / goals[worker].share, worker)
    };
    let mut givers = BTreeSet::new();
    givers.extend((0..goals.len()).map(|worker| rank(board, worker)));

    let reason = format!("evens out {}", settings.metric);
    while board.budget > 0
        && let Some(giver) = givers.pop_last()
        && giver.value() > 1.0
    {
        let from = giver.index;
        let Some((to, trade)) = best_trade(board, &goals, from) else {
            continue;
        };
        givers.remove(&rank(board, to));
        board.transfer(trade.give, from, to, &reason);
        for lease in trade.take_back {
            board.transfer(lease, to, from, "makes room for a heavier lease");
        }
        givers.extend([rank(board, from), rank(board, to)]);
    }
}

/// The load that a worker should have, and how far from it is near enough.
struct Goal {
    share: f64,
    slack: f64,
    /// It is new or starving, and may take even leases that have only just moved.
    cannot_wait: bool,
}

fn goals(board: &Board, settings: &Settings, content: &[bool]) -> Vec<Goal> {
    let cheapest = board.seats.iter().map(|seat| seat.cost).fold(f64::INFINITY, f64::min);
    let claims: Vec<_> = (board.seats.iter())
        .map(|seat| Claim {
            weight: 1.0 / seat.cost,
            // Wherever its heaviest lease went, it would raise some level at least this far.
            min: seat.pinned.max(seat.heaviest * cheapest / seat.cost),
            max: if seat.room > 0 { f64::INFINITY } else { seat.load },
        })
        .collect();
    let shares = shares(board.loads().iter().sum(), &claims);

    let newcomers = newcomers(board.fleet, settings);
    (shares.into_iter().zip(newcomers).enumerate())
        .map(|(worker, (share, is_new))| {
            let load = board.seats[worker].load;
            let band = share * settings.threshold;
            let cannot_wait = load < share * STARVING || (is_new && load < share - band);
            let slack = if content[worker] && !cannot_wait {
                f64::INFINITY
            } else if (load - share).abs() > band {
                // Going well inside the band keeps the next ripple from crossing it again.
                band / 2.0
            } else {
                band
            };
            Goal { share, slack, cannot_wait }
        })
        .collect()
}

/// Which workers joined lately. To a fresh leader all are young, but none is younger than the rest.
fn newcomers(fleet: &Snapshot, settings: &Settings) -> impl Iterator<Item = bool> {
    let ages = || fleet.workers.iter().map(|worker| worker.age_ms);
    let established_ms = ages().max().unwrap_or(0).min(settings.settle_ms);
    ages().map(move |age_ms| age_ms < established_ms)
}

fn best_home(board: &Board, lease: Ranked) -> Option<usize> {
    board.receivers().take(CANDIDATES).min_by_key(|&worker| {
        let seat = &board.seats[worker];
        Ranked::new((seat.load + lease.value()) * seat.cost, worker)
    })
}

fn best_trade(board: &Board, goals: &[Goal], from: usize) -> Option<(usize, Trade)> {
    let excess = |worker: usize| board.seats[worker].load - goals[worker].share;
    let must_give = excess(from) > goals[from].slack;
    let receivers = || {
        let candidates = board.receivers().take(CANDIDATES);
        candidates.filter(|&to| to != from && (must_give || -excess(to) > goals[to].slack))
    };
    let giver = &board.seats[from];
    let wanted = excess(from) + goals[from].slack.min(excess(from)) / 2.0;

    let single = |to| Some((to, trade::single(giver, &board.seats[to], wanted)?));
    let exchange = |to| Some((to, trade::exchange(giver, &board.seats[to], board.budget)?));
    receivers().find_map(single).or_else(|| receivers().find_map(exchange))
}
