//! Write a Leasehold placement policy as one function.
//!
//! ```
//! use leasehold_policy::{Decision, Fleet, NoSettings, Snapshot};
//!
//! fn plan(fleet: &Snapshot, _: &NoSettings) -> Decision {
//!     let mut decision = Decision::default();
//!     for (lease, worker) in fleet.unheld().zip((0..fleet.workers.len()).cycle()) {
//!         decision.assign(lease, worker, "takes its turn");
//!     }
//!     decision
//! }
//!
//! leasehold_policy::policy!(plan);
//!
//! # fn main() {
//! let mut fleet = Fleet::with_workers(2);
//! fleet.add_leases(6, None);
//! fleet.step(plan, &NoSettings {});
//! assert_eq!(fleet.counts(), [3, 3]);
//! # }
//! ```

mod decision;
mod export;
#[cfg(not(target_family = "wasm"))]
mod fleet;
mod settings;
mod shares;
mod snapshot;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "wit",
        world: "policy",
        additional_derives: [PartialEq],
        pub_export_macro: true,
    });
}

pub use bindings::exports::leasehold::policy::planner::{
    Decision, Description, Guest as Planner, Label, Lease, LeaseMetric, Metric, Move, Snapshot,
    Worker,
};
#[doc(hidden)]
pub use export::glue;
#[cfg(not(target_family = "wasm"))]
pub use fleet::Fleet;
pub use settings::{NoSettings, Settings};
pub use shares::{Claim, shares};

/// Adds a line to the leader's log or, in a native build, to standard error.
pub fn log(line: &str) {
    #[cfg(target_family = "wasm")]
    bindings::leasehold::policy::host::log(line);
    #[cfg(not(target_family = "wasm"))]
    eprintln!("{line}");
}
