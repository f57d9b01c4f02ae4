//! Deciding where each lease should be. There is no I/O here.
//!
//! A [`PlacementState`] is built from the view, with the host's rules already applied. A policy is
//! given a [`PolicyInput`], each move of its [`Proposal`] is checked as it is applied, and the
//! fallback assigns whatever is left.

mod failures;
mod fallback;
mod policy_input;
mod preview;
mod replay;
mod rules;
mod state;
mod timers;

pub(crate) use self::policy_input::{PolicyContext, PolicyInput, Proposal};
pub(crate) use self::preview::dry_run;
pub(crate) use self::replay::replay;
pub(crate) use self::state::{Ages, LeaseSlot, PlacementState, WorkerSlot, WorkerStatus};
pub(crate) use self::timers::PlacementTimers;
