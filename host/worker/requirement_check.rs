//! A worker's own check of required labels, so that no stale leader can override them.

use super::Membership;
use crate::fleet::rows::{Requirements, read_requirements};
use crate::lease::LeaseRow;

/// It serves one poll, and reads the requirements at most once, after the leases' rows.
pub(super) struct RequirementCheck<'a> {
    membership: &'a Membership,
    /// `Some(None)` if they could not be read.
    read: Option<Option<Requirements>>,
}

impl<'a> RequirementCheck<'a> {
    pub fn new(membership: &'a Membership) -> Self {
        Self { membership, read: None }
    }

    /// While the requirements are unknown, any label may be required.
    pub async fn allows(&mut self, row: &LeaseRow) -> bool {
        let are_met = self.verdict(row).await == Some(true);
        if !are_met {
            tracing::debug!("a lease is refused for its required labels");
        }
        are_met
    }

    /// Whether this worker meets the row's requirements. `None` if they are unknown.
    pub async fn verdict(&mut self, row: &LeaseRow) -> Option<bool> {
        let own = &self.membership.config.labels;
        if row.labels.iter().all(|(name, value)| own.get(name) == Some(value)) {
            return Some(true);
        }
        if self.read.is_none() {
            let read = read_requirements(&self.membership.client).await;
            let log = |error: &_| tracing::debug!(%error, "could not read the requirements");
            self.read = Some(read.inspect_err(log).ok().flatten());
        }
        Some(self.read.as_ref()?.as_ref()?.are_met(&row.labels, own))
    }
}
