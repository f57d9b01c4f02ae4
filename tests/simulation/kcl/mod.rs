//! Real workers and leaders on a simulated KCL table.

mod checker;
mod client;
mod fleet;
mod java_leader;
mod recovery;
mod scenarios;
mod storm;
mod tables;
mod work;

pub use self::checker::KclFacts;
pub use self::fleet::KclFleet;
pub use self::recovery::recover;
pub use self::storm::{Change, DELAY, RARE_PATHS, join, set_up_at_random};
pub use self::work::{checkpoint, finish};
