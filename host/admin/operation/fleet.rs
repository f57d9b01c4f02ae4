//! Proposals for workers, pools and the fleet's settings.

use super::Proposal;
use crate::Result;
use crate::admin::wording::plural;
use crate::admin::{Admin, format_labels};
use crate::names::WorkerName;
use crate::placement::{AffectedLease, RequirementsEffect};

const MOVES_NAMED: usize = 100;

impl Admin {
    pub(super) async fn propose_drain(&self, worker: WorkerName) -> Result<Proposal> {
        let fleet = self.fleet_snapshot().await?;
        let is_absent = fleet.workers_named(&worker).next().is_none();
        let warning = if is_absent {
            Some(format!(
                "No worker is named {worker}. One that starts under it will get no lease."
            ))
        } else {
            let held = Vec::from_iter(fleet.leases.iter().filter(|it| it.owner() == Some(&worker)));
            let obstacle = fleet.drain_obstacle(&worker, &held);
            obstacle.map(|why| format!("The drain cannot finish: {why}."))
        };
        let held = fleet.workers_named(&worker).map(|it| it.leases).sum();
        let note =
            format!("It holds {}, and gets no more until you undrain it.", plural(held, "lease"));
        let is_drained = fleet.drain_of(&worker).is_some();
        let proposal = Proposal::new(format!("Drain {worker}?"), async move |admin| {
            admin.drain(&worker).await?;
            Ok(format!("{worker} is draining."))
        });
        Ok(proposal
            .warnings(warning)
            .notes([note])
            .needless_if(is_drained, "it is drained, or draining, already")
            .needs_consent(is_absent))
    }

    pub(super) async fn propose_resize(
        &self,
        name: String,
        size: u32,
        overlap: bool,
    ) -> Result<Proposal> {
        let pool = self.pool(&name).await?;
        let consequence = if pool.holders.is_empty() && pool.waiters.is_empty() {
            "The pool is idle, so a claimant that names a size sets that one again."
        } else if overlap {
            "Ids are granted under the new size at once, beside the holders of the old."
        } else {
            "Holders keep their ids, and no id is granted until they have all let go."
        };
        let old = pool.size.map_or_else(|| "an unknown size".into(), |it| it.to_string());
        let question = format!("Resize {name} from {old} to {size}?");
        let proposal = Proposal::new(question, async move |admin| {
            if overlap {
                admin.resize_pool_with_overlap(&name, size).await?;
            } else {
                admin.resize_pool(&name, size).await?;
            }
            Ok(format!("The size of {name} is now {size}."))
        });
        Ok(proposal.details([consequence.to_owned()]).or_unchanged("that is its size already"))
    }
}

impl Proposal {
    pub(super) fn to_undrain(worker: WorkerName) -> Self {
        let proposal = Self::new(format!("Undrain {worker}?"), async move |admin| {
            admin.undrain(&worker).await?;
            Ok(format!("{worker} may have leases again."))
        });
        proposal.or_unchanged("that name was not drained")
    }

    pub(super) fn to_freeze() -> Self {
        let proposal = Self::new("Freeze rebalancing?", async |admin| {
            admin.freeze().await?;
            Ok("Rebalancing is frozen until you thaw it.".to_owned())
        });
        proposal.or_unchanged("rebalancing was frozen already")
    }

    pub(super) fn to_thaw() -> Self {
        let proposal = Self::new("Thaw rebalancing?", async |admin| {
            admin.thaw().await?;
            Ok("The policy may move leases again.".to_owned())
        });
        proposal.or_unchanged("rebalancing was not frozen")
    }

    pub fn to_require(effect: RequirementsEffect) -> Self {
        let RequirementsEffect { labels, lifted, moved, stranded, warnings } = effect;
        let needs_consent = !(moved.is_empty() && stranded.is_empty() && lifted.is_empty());
        let (question, done) = match labels.join(", ") {
            names if names.is_empty() => {
                ("Require no label?".into(), "No label is required.".into())
            }
            names => (format!("Require {names}?"), format!("Required: {names}.")),
        };
        let fate = |lease: &AffectedLease, fate| {
            format!("{} {fate} {}", lease.key, format_labels(&lease.needs).unwrap_or_default())
        };
        let stops = (!stranded.is_empty())
            .then(|| format!("No worker could take {}.", plural(stranded.len(), "lease")));
        // Which leases must move depends on where the policy has put them just now.
        let moves = format!("{} would move to another worker.", plural(moved.len(), "lease"));
        let proposal = Self::new(question, async move |admin| {
            admin.set_requirements(&labels).await?;
            Ok(done)
        });
        proposal
            .details(lifted.iter().map(|name| format!("{name} is no longer required")))
            .details(stranded.iter().map(|lease| fate(lease, "waits for")))
            .warnings(stops.into_iter().chain(warnings.iter().map(|it| format!("{it}."))))
            .notes([moves])
            .notes(moved.iter().take(MOVES_NAMED).map(|lease| fate(lease, "moves to")))
            .or_unchanged("exactly those labels were required already")
            .needs_consent(needs_consent)
    }
}
