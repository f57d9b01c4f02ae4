//! Proposals to add, remove, sync and replay keys.

use std::collections::BTreeMap;

use super::Proposal;
use crate::Result;
use crate::admin::editing::BATCH;
use crate::admin::spelling::near_duplicates;
use crate::admin::wording::plural;
use crate::admin::{
    Added, Admin, KeyList, LeaseState, ListedLease, Relabelling, ReplayPlan, SyncPlan,
    format_labels, no_such_lease,
};
use crate::names::{Incarnation, Key, Labels};

impl Admin {
    pub(super) async fn propose_add(&self, list: KeyList) -> Result<Proposal> {
        let leases = list.into_iter().map(|(key, edit)| (key, edit.applied_to(&Labels::new())));
        let leases = BTreeMap::from_iter(leases);
        let lookalikes = self.lookalikes(leases.keys()).await?;
        let details = Vec::from_iter(leases.iter().map(|(key, it)| addition(key, Some(it))));
        let listed = leases.len();
        let proposal =
            Proposal::new(format!("Add {}?", plural(listed, "key")), async move |admin| {
                Ok(admin.add_labelled(&leases, &[]).await?.summary(listed))
            });
        Ok(proposal
            .details(details)
            .warnings(lookalikes)
            .needless_if(listed == 0, "the list has no keys")
            .or_unchanged("every key exists already"))
    }

    /// A warning for each new key that is easily taken for another.
    pub(crate) async fn lookalikes(&self, keys: impl Iterator<Item = &Key>) -> Result<Vec<String>> {
        let keys = Vec::from_iter(keys);
        let fleet = self.fleet_snapshot().await?;
        let new = Vec::from_iter(keys.into_iter().filter(|key| fleet.lease(key).is_none()));
        let pairs = near_duplicates(&new, fleet.leases.iter().map(|lease| &lease.key));
        let warning = |(new, old): (&Key, &Key)| {
            let [new, old] = [new, old].map(|key| key.escape_default());
            format!(
                "\"{new}\" differs from the existing \"{old}\" only in letter case, spacing or \
                 Unicode form, and is a lease of its own."
            )
        };
        Ok(pairs.into_iter().map(warning).collect())
    }

    pub(super) async fn propose_remove(&self, mut keys: Vec<Key>) -> Result<Proposal> {
        keys.sort();
        keys.dedup();
        let fleet = self.fleet_snapshot().await?;
        // A misspelt key must be an error, and not look like a successful removal.
        for key in keys.iter().filter(|key| fleet.lease(key).is_none()) {
            self.read_row(key)
                .await?
                .filter(|row| !row.deleted)
                .ok_or_else(|| no_such_lease(key))?;
        }
        let is_done =
            |key: &Key| fleet.lease(key).is_none_or(|it| it.state == LeaseState::Finished);
        let starts = |lease: &&ListedLease| {
            let goes = |key| keys.binary_search(key).is_ok();
            lease.state == LeaseState::Waiting
                && !goes(&lease.key)
                && lease.parents().iter().all(|parent| goes(parent) || is_done(parent))
        };
        let children = fleet.leases.iter().filter(starts);
        let children =
            Vec::from_iter(children.map(|it| format!("Its child {} will start.", it.key)));
        let (question, details) = match &keys[..] {
            [key] => (format!("Remove {key}, with its checkpoint?"), Vec::new()),
            _ => (
                format!("Remove {}, with their checkpoints?", plural(keys.len(), "lease")),
                keys.iter().map(removal).collect(),
            ),
        };
        let incarnations = self.incarnations(&keys).await?;
        let mut proposal = Proposal::new(question, async move |admin| {
            Ok(format!("Removed {}.", plural(admin.remove_keys(&keys).await?, "lease")))
        });
        proposal.incarnations = incarnations;
        Ok(proposal.details(details).warnings(children).needs_consent(true))
    }

    pub(crate) async fn propose_sync(&self, plan: SyncPlan) -> Result<Proposal> {
        let incarnations = self.incarnations(&plan.remove).await?;
        let (added, removed) = (plan.add.len(), plan.remove.len());
        let question = match plan.relabel.len() {
            0 => format!("Add {added}, and remove {removed} with their checkpoints?"),
            relabelled => format!(
                "Add {added}, change the labels of {relabelled}, and remove {removed} with their \
                 checkpoints?"
            ),
        };
        let details =
            Vec::from_iter(plan.removals().chain(plan.relabellings()).chain(plan.additions()));
        let empties = (removed > 0 && added + plan.keep == 0)
            .then(|| "The list has no keys, so every lease goes.".to_owned());
        let mut proposal = Proposal::new(question, async move |admin| {
            let (added, removed) = admin.apply_sync(&plan).await?;
            Ok(format!("Added {added}, removed {removed} and kept {}.", plan.kept()))
        });
        proposal.matched = details.len();
        proposal.incarnations = incarnations;
        Ok(proposal
            .needless_if(details.is_empty(), "the keys match the list")
            .details(details)
            .warnings(empties))
    }

    async fn incarnations(&self, keys: &[Key]) -> Result<Vec<Incarnation>> {
        let mut all = Vec::with_capacity(keys.len());
        for batch in keys.chunks(BATCH) {
            all.extend(self.read_rows(batch).await?.into_values().map(|row| row.incarnation));
        }
        Ok(all)
    }
}

impl Proposal {
    /// `to` is as it was typed, since a span means a later time at each look. An undoing has none.
    pub fn to_replay(plan: ReplayPlan, to: Option<&str>) -> Self {
        let leases = plural(plan.leases.len(), "lease");
        let question =
            format!("Pause, rewind and resume {leases}, to {}?", to.map_or(&*plan.to, str::trim));
        let details = Vec::from_iter(plan.leases.iter().map(|lease| {
            let restored =
                lease.to.as_ref().filter(|_| to.is_none()).map(|it| format!(" to {it:?}"));
            let note = lease.note.as_ref().map(|note| format!(" ({note})"));
            format!("{}{}{}", lease.key, note.unwrap_or_default(), restored.unwrap_or_default())
        }));
        let time = to.map(|_| format!("That is {}.", plan.to));
        let notes = Vec::from_iter(plan.warnings.iter().map(|it| format!("{it}.")).chain(time));
        let proposal = Self::new(question, async move |admin| {
            let done = admin.replay(&plan).await?;
            Ok(format!("Rewound {} to {}.", plural(done.leases.len(), "lease"), done.to))
        });
        proposal.details(details).notes(notes)
    }
}

impl Added {
    pub fn summary(&self, listed: usize) -> String {
        let Self { added, relabelled } = self;
        match (listed - added, relabelled) {
            (existing, 0) => format!("Added {added}; {existing} existed already."),
            (existing, _) => format!(
                "Added {added}; {existing} existed already, and {relabelled} of those got new labels."
            ),
        }
    }
}

impl SyncPlan {
    pub(crate) fn additions(&self) -> impl ExactSizeIterator<Item = String> {
        self.add.iter().map(|key| addition(key, self.labels.get(key)))
    }

    pub(crate) fn removals(&self) -> impl ExactSizeIterator<Item = String> {
        self.remove.iter().map(removal)
    }

    pub(crate) fn relabellings(&self) -> impl ExactSizeIterator<Item = String> {
        self.relabel.iter().map(|Relabelling { key, from, to }| relabelling(key, from, to))
    }

    pub(crate) fn kept(&self) -> String {
        match self.relabel.len() {
            0 => self.keep.to_string(),
            relabelled => format!("{}, {relabelled} of them with new labels", self.keep),
        }
    }
}

fn addition(key: &Key, labels: Option<&Labels>) -> String {
    match labels.and_then(format_labels) {
        Some(labels) => format!("+ {key}: {labels}"),
        None => format!("+ {key}"),
    }
}

fn removal(key: &Key) -> String {
    format!("- {key}")
}

pub(super) fn relabelling(key: &Key, from: &Labels, to: &Labels) -> String {
    let set = to.iter().filter_map(|(name, new)| match from.get(name) {
        None => Some(format!("{name}={new} (new)")),
        Some(old) => (old != new).then(|| format!("{name}={new} (was {old})")),
    });
    let gone = from.iter().filter(|&(name, _)| !to.contains_key(name));
    let gone = gone.map(|(name, old)| format!("no {name} (was {old})"));
    format!("~ {key}: {}", Vec::from_iter(set.chain(gone)).join(", "))
}
