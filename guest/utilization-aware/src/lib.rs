//! Evens out worker CPU, another metric, or lease load.
//!
//! Metrics lag behind moves, so chasing them overshoots. This policy balances a model instead:
//! a worker's *level* is the weight of its leases times its *cost*, and follows a move at once.
//! Metrics only say when to act, and correct the costs.

mod balance;
mod board;
mod feedback;
mod memory;
mod readings;
mod settings;
mod trade;

use leasehold_policy::{Decision, Snapshot};

use board::Board;
use feedback::Feedback;
pub use settings::Settings;

leasehold_policy::policy!(plan);

pub fn plan(fleet: &Snapshot, settings: &Settings) -> Decision {
    let mut board = Board::new(fleet);
    let feedback = Feedback::observe(fleet, settings, &board.loads());
    board.set_costs(feedback.costs());

    balance::place_unheld(&mut board);
    balance::enforce_caps(&mut board);
    balance::even_out(&mut board, settings, &feedback.content());

    Decision { state: feedback.into_state(&board.loads()), ..board.into_decision() }
}
