//! The production code, run as a whole fleet on one thread, in virtual time, from a seed.

pub mod by_hand;
mod checker;
mod claimants;
pub mod hints;
mod journal;
mod kcl;
mod lasting_recovery;
pub mod locks;
pub mod machine;
pub mod network;
mod operator;
mod permit_recovery;
mod recovery;
mod requirements;
pub mod scheduler;
mod seeds;
pub mod services;
pub mod snapshot;
mod storm;
pub mod tap;
pub mod work;
pub mod world;

use std::time::Duration;

/// The lease duration.
pub const D: Duration = Duration::from_secs(10);
pub const BEAT: Duration = Duration::from_secs(1);
