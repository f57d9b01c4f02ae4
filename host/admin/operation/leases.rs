//! Proposals for leases that exist.

use std::collections::BTreeMap;

use super::keys::relabelling;
use super::{Proposal, Target};
use crate::Result;
use crate::admin::drains::unmet_needs;
use crate::admin::lease_operations::restartable;
use crate::admin::rewind::not_paused;
use crate::admin::wording::plural;
use crate::admin::{Admin, LabelEdit, LeaseFilter, LeaseInfo, LeaseState, format_labels};
use crate::names::{Key, Labels, WorkerName, check_labels};

impl Admin {
    pub(super) async fn propose_pause(&self, key: Key) -> Result<Proposal> {
        self.lease(&key).await?;
        let proposal = Proposal::new(format!("Pause {key}?"), async move |admin| {
            admin.pause(&key).await?;
            Ok(format!("{key} is paused."))
        });
        Ok(proposal.or_unchanged("it was paused already"))
    }

    /// It names only the leases that need the change, so a pause that is made meanwhile counts.
    pub(super) async fn propose_pausing(
        &self,
        filter: &LeaseFilter,
        pause: bool,
    ) -> Result<Proposal> {
        let (mut keys, fleet) = (self.keys_to_change(filter).await?, self.fleet_snapshot().await?);
        let is_in = |key: &Key, state| fleet.lease(key).is_some_and(|it| it.state == state);
        // A finished lease's state does not say whether it is paused.
        let finished = keys.iter().filter(|key| is_in(key, LeaseState::Finished)).cloned();
        let finished = self.read_rows(&Vec::from_iter(finished)).await?;
        let matched = keys.len();
        keys.retain(|key| {
            finished.get(key).map_or_else(|| is_in(key, LeaseState::Paused), |row| row.paused)
                != pause
        });
        let details = Vec::from_iter(keys.iter().map(Key::to_string));
        let verb = if pause { "Pause" } else { "Resume" };
        let proposal = Proposal::for_each(verb, matched, keys, async move |admin, keys| {
            if pause { admin.pause_keys(&keys).await } else { admin.resume_keys(&keys).await }
        });
        Ok(proposal.details(details))
    }

    pub(super) async fn propose_resume(&self, key: Key) -> Result<Proposal> {
        let (done, unchanged) = match self.lease(&key).await?.state {
            LeaseState::Finished => (
                "is not paused, but it is finished; rewind it to run it again",
                "it is finished, and not paused; rewind it to run it again",
            ),
            _ => ("may run", "it was not paused"),
        };
        let proposal = Proposal::new(format!("Resume {key}?"), async move |admin| {
            admin.resume(&key).await?;
            Ok(format!("{key} {done}."))
        });
        Ok(proposal.or_unchanged(unchanged))
    }

    pub(super) async fn propose_label(
        &self,
        target: Target,
        changes: BTreeMap<String, Option<String>>,
    ) -> Result<Proposal> {
        let edit = LabelEdit::Merge(changes.clone());
        check_labels(&edit.applied_to(&Labels::new()))?;
        let (keys, is_one) = match target {
            Target::One(key) => (vec![self.lease(&key).await?.key], true),
            Target::Matching(filter) => (self.keys_to_change(&filter).await?, false),
        };
        let fleet = self.fleet_snapshot().await?;
        let requirements = fleet.requirements();
        let (mut changing, mut details, mut stranded) = (Vec::new(), Vec::new(), Vec::new());
        for lease in keys.iter().filter_map(|key| fleet.lease(key)) {
            let labels = edit.applied_to(lease.labels());
            if labels != *lease.labels() {
                changing.push(lease.key.clone());
                details.push(relabelling(&lease.key, lease.labels(), &labels));
                stranded.extend(
                    unmet_needs(&requirements, &labels, fleet.workers_in_service()).map(|needs| {
                        format!(
                            "No worker can take {} with {needs}, so it stops, and waits for one.",
                            lease.key
                        )
                    }),
                );
            }
        }
        let proposal = match keys.first().cloned().filter(|_| is_one) {
            Some(key) => {
                Proposal::new(format!("Change the labels of {key}?"), async move |admin| {
                    admin.label(&key, changes).await?;
                    Ok(match format_labels(&admin.lease(&key).await?.labels) {
                        Some(labels) => format!("{key} is labelled {labels}."),
                        None => format!("{key} has no labels now."),
                    })
                })
            }
            None => Proposal::for_each("Label", keys.len(), changing, async move |admin, keys| {
                admin.label_keys(&keys, changes).await
            }),
        };
        Ok(proposal.details(details).warnings(stranded).or_unchanged("the labels were so already"))
    }

    pub(super) async fn propose_rewind(&self, key: Key, to: Option<String>) -> Result<Proposal> {
        let lease = self.lease(&key).await?;
        let checkpoint = match &to {
            Some(text) => Some(self.check_checkpoint(&key, text).await?),
            None => None,
        };
        let is_finished = lease.state == LeaseState::Finished;
        if lease.state != LeaseState::Paused && !is_finished {
            return Err(not_paused(&key));
        }
        let [old, typed, new] = [lease.checkpoint.as_deref(), to.as_deref(), checkpoint.as_deref()]
            .map(|it| it.map_or_else(|| "no checkpoint".into(), |it| format!("{it:?}")));
        // A span ago means a later position at each look.
        let details = [format!("From: {old}"), format!("To:   {typed}")];
        let position = (new != typed).then(|| format!("That is {new}."));
        let warnings = [
            (checkpoint.is_none() && lease.checkpoint.is_some())
                .then_some("This clears its checkpoint, so its work starts from the beginning."),
            (checkpoint.as_deref().is_some_and(|it| it.trim() != it))
                .then_some("The new checkpoint begins or ends with a space or a line break."),
            is_finished.then_some("It is finished, and this reopens it."),
        ];
        let stopping = lease.owner.as_ref().map(|owner| {
            format!(
                "The rewind waits for {owner} to let go, and the history keeps its last checkpoint."
            )
        });
        let proposal = Proposal::new(format!("Rewind {key}?"), async move |admin| {
            if is_finished {
                admin.pause(&key).await?;
            }
            admin.rewind(&key, checkpoint.as_deref()).await?;
            Ok(format!("{key} is rewound to {new:.200}, and paused until you resume it."))
        });
        Ok(proposal
            .details(details)
            .warnings(warnings.into_iter().flatten().map(str::to_owned))
            .notes(position.into_iter().chain(stopping))
            .or_unchanged("that is its checkpoint already")
            .needs_consent(true))
    }

    pub(super) async fn propose_restart(&self, key: Key) -> Result<Proposal> {
        restartable(&self.lease(&key).await?)?;
        let proposal =
            Proposal::new(format!("Restart the handler of {key}?"), async move |admin| {
                admin.restart(&key).await?;
                Ok(format!("The handler of {key} is asked to stop, and then starts again."))
            });
        let steps = "One that does not stop is ended after the handoff timeout. The next starts \
                     from the last checkpoint.";
        Ok(proposal.notes([steps.to_owned()]).or_unchanged("it has been asked to restart already"))
    }

    pub(super) async fn propose_pin(&self, key: Key, worker: WorkerName) -> Result<Proposal> {
        let (lease, fleet) = (self.lease(&key).await?, self.fleet_snapshot().await?);
        let is_absent = fleet.workers_named(&worker).next().is_none();
        let absence =
            is_absent.then(|| format!("No worker is named {worker}, so {key} stops until one is."));
        let is_pinned = lease.pin.as_ref() == Some(&worker);
        let proposal = Proposal::new(format!("Pin {key} to {worker}?"), async move |admin| {
            admin.pin(&key, &worker).await?;
            Ok(format!("{key} is pinned to {worker}."))
        });
        Ok(proposal
            .details(lease.pin.map(|old| format!("It is pinned to {old} now.")))
            .warnings(absence)
            .notes(["It will run only while a worker of that name does.".to_owned()])
            .needless_if(is_pinned, "it is pinned there already")
            .needs_consent(is_absent))
    }
}

impl Proposal {
    /// `keys` are those of the matches that need the change. `change` answers how many still did.
    fn for_each<F: Future<Output = Result<usize>> + Send + 'static>(
        verb: &str,
        matched: usize,
        keys: Vec<Key>,
        change: impl FnOnce(Admin, Vec<Key>) -> F + Send + Sync + 'static,
    ) -> Self {
        let (question, is_needless) =
            (format!("{verb} {}?", plural(keys.len(), "lease")), keys.is_empty());
        let mut proposal = Self::new(question, async move |admin| {
            Ok(format!("Changed {} of the {matched} that matched.", change(admin, keys).await?))
        });
        proposal.matched = matched;
        let why = if matched == 0 { "no lease matches" } else { "those that match are so already" };
        proposal.needless_if(is_needless, why).needs_consent(true)
    }

    pub(super) fn to_run(key: Key) -> Self {
        Self::new(format!("Run {key} once more?"), async move |admin| {
            let was_asked = admin.lease(&key).await?.schedule.is_some_and(|it| it.requested);
            admin.run_now(&key).await?;
            let LeaseInfo { owner, schedule, .. } = admin.lease(&key).await?;
            let when = if owner.is_none() {
                "once a worker has taken it"
            } else if schedule.is_some_and(|it| it.requested && it.running.is_some()) {
                "once the run in progress has ended"
            } else {
                "now"
            };
            let once = if was_asked {
                " An earlier request was waiting, and one run serves both."
            } else {
                ""
            };
            Ok(format!("{key} runs {when}.{once}"))
        })
    }

    pub(super) fn to_move(key: Key, worker: WorkerName) -> Self {
        let proposal = Self::new(format!("Move {key} to {worker}?"), async move |admin| {
            admin.move_lease(&key, &worker).await?;
            Ok(if admin.lease(&key).await?.owner.as_ref() == Some(&worker) {
                format!("{key} is on {worker}.")
            } else {
                format!(
                    "{key} will move to {worker} in a few beats, or after any warm-up or scheduled \
                     run in progress."
                )
            })
        });
        proposal.or_unchanged(
            "it is on that worker, or on its way there; restart it if its handler is stuck",
        )
    }

    pub(super) fn to_unpin(key: Key) -> Self {
        let proposal = Self::new(format!("Unpin {key}?"), async move |admin| {
            admin.unpin(&key).await?;
            Ok(format!("{key} is not pinned any more."))
        });
        proposal.or_unchanged("it was not pinned")
    }
}
