//! Deciding where each lease should be. There is no I/O here.
//!
//! A [`PlacementState`] is built from the view, with the host's rules already applied. A policy is
//! given a [`PolicyInput`], each move of its [`Proposal`] is checked as it is applied, and the
//! fallback assigns whatever is left.

mod backlogs;
mod balance;
mod failures;
mod fallback;
pub(crate) mod metric_model;
mod policy_input;
mod preview;
mod preview_warnings;
#[allow(dead_code, reason = "only the binary uses it")]
pub(crate) mod replay;
mod requirements;
mod rules;
mod state;
mod timers;
mod warm_ups;

pub(crate) use self::policy_input::{PolicyContext, PolicyInput, Proposal};
pub(crate) use self::preview::DryRun;
pub use self::requirements::{AffectedLease, RequirementsEffect};
pub(crate) use self::state::CALL_INTERVAL;
pub(crate) use self::state::{Ages, PlacementState, WorkerStatus};
#[cfg(feature = "kcl")]
pub(crate) use self::state::{LeaseSlot, WorkerSlot};
pub(crate) use self::timers::PlacementTimers;
pub(crate) use self::warm_ups::DelayedMove;
