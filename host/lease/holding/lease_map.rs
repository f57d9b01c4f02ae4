//! State that a higher layer keeps for each [`Lease`] that it hands out.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::{Holding, Lease};
use crate::runtime::lock;

/// An entry lasts as long as any clone of its lease, so a value must not contain that lease.
pub(crate) struct LeaseMap<T>(Mutex<BTreeMap<usize, (Weak<Holding>, T)>>);

impl<T: Clone> LeaseMap<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    #[cfg(feature = "kcl")]
    pub fn insert(&self, lease: &Lease, value: T) {
        let mut entries = lock(&self.0);
        entries.retain(|_, (holding, _)| holding.strong_count() > 0);
        // The `Weak` keeps the address from being reused while the entry exists.
        entries.insert(Arc::as_ptr(&lease.0).addr(), (Arc::downgrade(&lease.0), value));
    }

    pub fn get(&self, lease: &Lease) -> Option<T> {
        lock(&self.0).get(&Arc::as_ptr(&lease.0).addr()).map(|(_, value)| value.clone())
    }
}
