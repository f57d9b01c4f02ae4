//! Deciding where each lease should be. There is no I/O here.
//!
//! A [`Board`] is laid out from the view, with the host's rules already applied. A policy is asked
//! a [`Question`] about it, each move of its [`Proposal`] is checked as it is applied, and whatever
//! is still without a place is given one.

mod board;
mod failures;
mod memory;
mod preview;
mod question;
#[cfg(feature = "cli")]
mod replay;
mod rules;

pub(crate) use self::board::{Ages, Board, Seat, Slot, Standing};
pub(crate) use self::memory::Memory;
pub(crate) use self::preview::rehearse;
pub use self::preview::{Balance, PlannedMove, Preview, Shadowing, WorkerShare};
pub(crate) use self::question::{Briefing, Proposal, Question};
#[cfg(feature = "cli")]
pub(crate) use self::replay::replay;
