//! The contract's snapshot, with its keys borrowed. The generated type owns a string for each lease,
//! which every round would have to make and free.
//!
//! Wasmtime checks these records against the component's at each call.

use wasmtime::component::{ComponentType, Lower};

use super::contract::{self, Label, LeaseMetric, Snapshot, Worker};

/// The contract's `lease`, with any kind of key.
#[derive(ComponentType, Lower)]
#[component(record)]
pub(crate) struct InputLease<K> {
    pub key: K,
    #[component(name = "label-set")]
    pub label_set: u32,
    pub load: Option<f64>,
    pub holder: Option<u32>,
    #[component(name = "held-ms")]
    pub held_ms: u64,
    pub movable: bool,
}

impl<K: AsRef<str>> InputLease<K> {
    pub fn borrowed(&self) -> InputLease<&str> {
        let Self { ref key, label_set, load, holder, held_ms, movable } = *self;
        InputLease { key: key.as_ref(), label_set, load, holder, held_ms, movable }
    }

    pub fn owned(&self) -> contract::Lease {
        let InputLease { key, label_set, load, holder, held_ms, movable } = self.borrowed();
        contract::Lease { key: key.into(), label_set, load, holder, held_ms, movable }
    }
}

impl<'a> From<&'a contract::Lease> for InputLease<&'a str> {
    fn from(lease: &'a contract::Lease) -> Self {
        let contract::Lease { ref key, label_set, load, holder, held_ms, movable } = *lease;
        Self { key, label_set, load, holder, held_ms, movable }
    }
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub(super) struct BorrowedSnapshot<'a> {
    workers: &'a [Worker],
    leases: &'a [InputLease<&'a str>],
    #[component(name = "label-sets")]
    label_sets: &'a [Vec<Label>],
    #[component(name = "lease-metrics")]
    lease_metrics: &'a [LeaseMetric],
    labels: &'a [Label],
    settings: &'a str,
    seed: u64,
    #[component(name = "now-ms")]
    now_ms: u64,
    budget: u32,
    state: &'a [u8],
}

impl<'a> BorrowedSnapshot<'a> {
    pub fn new(fleet: &'a Snapshot, leases: &'a [InputLease<&'a str>]) -> Self {
        let Snapshot { workers, label_sets, lease_metrics, labels, settings, state, .. } = fleet;
        let Snapshot { seed, now_ms, budget, .. } = *fleet;
        Self {
            workers,
            leases,
            label_sets,
            lease_metrics,
            labels,
            settings,
            seed,
            now_ms,
            budget,
            state,
        }
    }
}
