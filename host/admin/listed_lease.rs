//! A lease as a snapshot keeps it. It is small and quick to make, since a fleet may have a million.

use std::sync::Arc;

use super::{LeaseInfo, LeaseState};
use crate::lease::Lag;
use crate::names::{Key, Labels, WorkerName};

/// The part of a [`LeaseInfo`] that lists, filters and totals need.
pub(crate) struct ListedLease {
    pub key: Key,
    pub state: LeaseState,
    pub load: Option<f64>,
    owner: Option<Arc<Owner>>,
    rare: Option<Box<RareFields>>,
}

pub(super) struct Owner {
    pub name: WorkerName,
    pub id: Option<String>,
}

/// What most leases lack.
#[derive(Default, PartialEq)]
struct RareFields {
    destination: Option<WorkerName>,
    why: Option<String>,
    pin: Option<WorkerName>,
    parents: Vec<Key>,
    labels: Labels,
    lag: Option<Lag>,
}

static NO_LABELS: Labels = Labels::new();

impl ListedLease {
    /// One that runs, and of which there is no more to say.
    pub(super) fn held(key: Key, owner: Arc<Owner>, load: Option<f64>) -> Self {
        Self { key, state: LeaseState::Held, load, owner: Some(owner), rare: None }
    }

    pub fn owner(&self) -> Option<&WorkerName> {
        Some(&self.owner.as_ref()?.name)
    }

    pub fn owner_id(&self) -> Option<&str> {
        self.owner.as_ref()?.id.as_deref()
    }

    pub fn destination(&self) -> Option<&WorkerName> {
        self.rare.as_ref()?.destination.as_ref()
    }

    pub fn why(&self) -> Option<&str> {
        self.rare.as_ref()?.why.as_deref()
    }

    pub fn pin(&self) -> Option<&WorkerName> {
        self.rare.as_ref()?.pin.as_ref()
    }

    pub fn lag(&self) -> Option<Lag> {
        self.rare.as_ref()?.lag
    }

    pub fn parents(&self) -> &[Key] {
        self.rare.as_ref().map_or(&[], |rare| &rare.parents)
    }

    pub fn labels(&self) -> &Labels {
        self.rare.as_ref().map_or(&NO_LABELS, |rare| &rare.labels)
    }
}

impl From<LeaseInfo> for ListedLease {
    fn from(lease: LeaseInfo) -> Self {
        let lag = lease.lag();
        let LeaseInfo { key, state, load, destination, why, pin, parents, labels, .. } = lease;
        let owner = lease.owner.map(|name| Arc::new(Owner { name, id: lease.owner_id }));
        let rare = RareFields { destination, why, pin, parents, labels, lag };
        let rare = (rare != RareFields::default()).then(|| Box::new(rare));
        Self { key, state, load, owner, rare }
    }
}
