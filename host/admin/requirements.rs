//! Required labels: reading them, setting them, and seeing first what that would do.

use std::future::ready;

use itertools::Itertools;

use super::format_labels;
use super::{Admin, LeaseInfo, WorkerInfo};
use crate::fleet::rows::{Requirements, Settings};
use crate::history::{EventItem, EventKind};
use crate::placement::RequirementsEffect;
use crate::{Error, Result};

/// A lease that has a required label runs only on a worker with the same value. No policy, pin or
/// move overrides that, and with no such worker the lease waits.
impl Admin {
    /// The names of the required labels.
    pub async fn requirements(&self) -> Result<Vec<String>> {
        Ok(self.read_settings().await?.requirements.to_vec())
    }

    /// Which leases would move, and which would stop, if exactly these labels were required. This
    /// changes nothing.
    pub async fn preview_requirements(
        &self,
        labels: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<RequirementsEffect> {
        let requirements = Requirements::new(labels)?;
        self.shared.source.allows(EventKind::Required)?;
        let placement = self.placement().await?;
        self.run_blocking(move || Ok(placement.effect_of(requirements))).await
    }

    /// Requires these labels, and no others. A lease on a worker that lacks one is asked to stop
    /// within a few beats, with no warm-up.
    ///
    /// It is refused while a worker of 0.1.0 runs. Once a label is required, none can start.
    pub async fn set_requirements(
        &self,
        labels: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let requirements = Requirements::new(labels)?;
        if !requirements.is_empty() {
            self.refuse_beside_old_workers("would ignore a requirement").await?;
        }
        let list = |it: &Requirements| (!it.is_empty()).then(|| it.names().join(", "));
        let item = |old: &Settings| {
            EventItem::of("labels").was(list(&old.requirements)).now(list(&requirements))
        };
        let set = |old| ready(Ok(Settings { requirements: requirements.clone(), ..old }));
        self.edit_settings(EventKind::Required, item, set).await?;
        self.bar_old_leaders(!requirements.is_empty()).await
    }

    /// Those of `named` that may run the lease. It fails if that leaves none of them.
    pub(super) async fn eligible_among(
        &self,
        lease: &LeaseInfo,
        mut named: Vec<WorkerInfo>,
    ) -> Result<Vec<WorkerInfo>> {
        let Some(name) = named.first().map(|worker| worker.name.clone()) else { return Ok(named) };
        let requirements = Requirements::new(&self.fleet_snapshot().await?.status.requirements)?;
        named.retain(|worker| requirements.are_met(&lease.labels, &worker.labels));
        if named.is_empty() {
            let needs = format_labels(&requirements.among(&lease.labels)).unwrap_or_default();
            return Err(Error::Conflict(format!(
                "the lease {:?} requires {needs}, and {name} lacks that; choose another worker",
                lease.key
            )));
        }
        Ok(named)
    }
}
