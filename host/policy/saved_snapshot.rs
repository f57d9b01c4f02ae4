//! The JSON form of a fleet, which people save and edit to simulate policies on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::contract;
use super::fleet_labels::label_map;
use crate::names::Labels;
use crate::runtime::millis;

/// A fleet as a policy sees it, for `leasehold policy simulate --snapshot`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Snapshot {
    /// The workers that are in service.
    pub workers: Vec<SavedWorker>,
    /// The leases that can run.
    pub leases: Vec<SavedLease>,
    /// The names of the required labels.
    #[serde(default)]
    pub requirements: Vec<String>,
    /// The longest among the workers; `None` means the default.
    pub lease_duration_ms: Option<u64>,
}

/// One worker of a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SavedWorker {
    /// Its name, which other workers may share.
    pub name: String,
    /// Its size relative to the others; `None` means 1.
    pub capacity: Option<f64>,
    /// The most leases that it may have.
    pub max_leases: Option<u32>,
    /// Its labels.
    #[serde(default)]
    pub labels: Labels,
    /// `cpu`, and whatever else it reports.
    #[serde(default)]
    pub metrics: BTreeMap<String, f64>,
    /// How long ago it joined.
    #[serde(default)]
    pub age_ms: u64,
}

/// One lease of a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SavedLease {
    /// The piece of work.
    pub key: String,
    /// An index into [`Snapshot::workers`].
    pub holder: Option<u32>,
    /// Its smoothed load.
    pub load: Option<f64>,
    /// Its labels.
    #[serde(default)]
    pub labels: Labels,
    /// Its `backlog`, its `failures`, and what its handler has named.
    #[serde(default)]
    pub metrics: BTreeMap<String, f64>,
    /// How long it has been with its holder.
    #[serde(default)]
    pub held_ms: u64,
    /// False while it is pinned or on the move.
    #[serde(default = "yes")]
    pub movable: bool,
}

fn yes() -> bool {
    true
}

impl Snapshot {
    pub(crate) fn of(fleet: contract::Snapshot) -> Self {
        let requirements = fleet.required_labels().map(str::to_owned).collect();
        let lease_duration_ms = Some(millis(fleet.lease_duration()));
        let workers = fleet.workers.into_iter().map(|worker| SavedWorker {
            name: worker.name,
            capacity: Some(worker.capacity),
            max_leases: Some(worker.max_leases).filter(|&cap| cap != u32::MAX),
            labels: label_map(&worker.labels),
            metrics: worker.metrics.into_iter().map(|it| (it.name, it.value)).collect(),
            age_ms: worker.age_ms,
        });
        let leases = fleet.leases.into_iter().enumerate().map(|(index, lease)| SavedLease {
            key: lease.key,
            holder: lease.holder,
            load: lease.load,
            labels: label_map(&fleet.label_sets[lease.label_set as usize]),
            metrics: (fleet.lease_metrics.iter())
                .map(|metric| (metric.name.clone(), metric.values[index]))
                .filter(|(_, value)| value.is_finite())
                .collect(),
            held_ms: lease.held_ms,
            movable: lease.movable,
        });
        Self {
            workers: workers.collect(),
            leases: leases.collect(),
            requirements,
            lease_duration_ms,
        }
    }
}
