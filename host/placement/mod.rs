//! Deciding where each lease should be. There is no I/O here.
//!
//! A [`PlacementState`] is laid out from the view, with the host's rules already applied. A policy is asked
//! a [`PolicyInput`] about it, each move of its [`Proposal`] is checked as it is applied, and whatever
//! is still without a place is given one.

mod failures;
mod policy_input;
mod preview;
mod replay;
mod rules;
mod state;
mod timers;

pub(crate) use self::policy_input::{PolicyContext, PolicyInput, Proposal};
pub(crate) use self::preview::dry_run;
pub use self::preview::{Balance, PlannedMove, Preview, Shadowing, WorkerShare};
pub(crate) use self::replay::replay;
pub(crate) use self::state::{Ages, LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
pub(crate) use self::timers::PlacementTimers;
