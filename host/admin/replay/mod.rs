//! Planning a replay, which pauses, rewinds and resumes many leases as one operation.

mod record;
mod stages;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use serde::Serialize;

use self::record::{Goal, ReplayRecord, Step};
use self::targets::{Histories, Targets};
use super::{Admin, LeaseFilter, LeaseOrder};
use crate::fleet::rows::{ReplayMark, ReplayStage};
use crate::history::EventKind;
use crate::names::{Checkpoint, Key};
use crate::runtime::millis;
use crate::shard_model::{Moment, Start, format_time, shard_in};
use crate::{Error, Result};

/// The old values of all are stored as one document.
const MAX_LEASES: usize = 100_000;

/// What a replay, or the undoing of one, does. [`Admin::replay`] carries it out.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ReplayPlan {
    /// Where the leases go, in words.
    pub to: String,
    /// Whether it continues one that has not finished.
    pub continues: bool,
    /// In the order of their keys, which puts a shard after its parents.
    pub leases: Vec<ReplayedLease>,
    /// What cannot be done as it was asked for.
    pub warnings: Vec<String>,
    #[serde(skip)]
    record: ReplayRecord,
    /// Where it starts.
    #[serde(skip)]
    stage: ReplayStage,
    /// What the store had when this was planned.
    #[serde(skip)]
    mark: Option<ReplayMark>,
}

/// What a replay does to one lease.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "http", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ReplayedLease {
    /// The lease.
    pub key: Key,
    /// Its checkpoint before.
    pub from: Option<Checkpoint>,
    /// Its checkpoint afterwards.
    pub to: Option<Checkpoint>,
    /// What else happens to it, or why it is included, for people.
    pub note: Option<String>,
}

impl Admin {
    /// Works out a replay of every lease that the filter matches, and changes nothing.
    ///
    /// `to` is `oldest`, `latest`, a span ago such as `10m`, or a time with its zone. Only Kinesis
    /// shards have a time; for other leases `oldest` clears the checkpoint. A shard's parents and
    /// children are included as far as the order of its records needs.
    ///
    /// If a replay with the same filter and `to` has not finished, the plan continues it.
    pub async fn plan_replay(&self, filter: &LeaseFilter, to: &str) -> Result<ReplayPlan> {
        self.shared.source.allows(EventKind::Rewound)?;
        let (moment, to) = (to.parse::<Moment>()?, to.trim().to_owned());
        let filter = LeaseFilter { order: LeaseOrder::Key, ..filter.clone() };
        let mark = self.read_settings().await?.replay;
        if let Some((record, stage)) =
            self.read_replay(mark).await?.filter(|it| it.1 != ReplayStage::Done)
        {
            return match &record.goal {
                Goal::Replay { filter: same, to: also, .. }
                    if *same == filter && also.parse().ok() == Some(moment) =>
                {
                    Ok(ReplayPlan::continuing(record, stage, mark))
                }
                other => Err(unfinished(other)),
            };
        }
        self.refuse_beside_old_workers("would delete a replay's record as the leader").await?;
        let matched = BTreeSet::from_iter(self.keys_to_change(&filter).await?);
        let time = self.time_of(moment, &matched).await?;
        let time_ms =
            time.map(|it| millis(it.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()));
        self.plan(Goal::Replay { filter, to, matched, time_ms }, mark).await
    }

    /// Works out how to give the leases of the latest replay their old values, and changes nothing.
    /// That replay need not have finished.
    pub async fn plan_undo(&self) -> Result<ReplayPlan> {
        self.shared.source.allows(EventKind::Rewound)?;
        let mark = self.read_settings().await?.replay;
        let nothing = || Error::NotFound("there is no replay to undo".into());
        let (mut record, stage) = self.read_replay(mark).await?.ok_or_else(nothing)?;
        match stage {
            ReplayStage::Done if record.is_undo() => {
                return Err(Error::Conflict("the latest replay has been undone already".into()));
            }
            _ if record.is_undo() => return Ok(ReplayPlan::continuing(record, stage, mark)),
            _ => {}
        }
        let goal = Goal::Undo(
            record.steps.iter().map(|(key, it)| (key.clone(), it.old.clone())).collect(),
        );
        if stage != ReplayStage::Pausing {
            return self.plan(goal, mark).await;
        }
        // Nothing has been rewound, so the leases only have to be resumed.
        let rows = self.read_rows(&record.keys()).await?;
        record = ReplayRecord { goal, steps: Targets::default().steps(&rows, &record.steps) };
        Ok(ReplayPlan { stage: ReplayStage::Resuming, ..ReplayPlan::new(record, Vec::new(), mark) })
    }

    async fn plan(&self, goal: Goal, mark: Option<ReplayMark>) -> Result<ReplayPlan> {
        let mut record = ReplayRecord { goal, steps: BTreeMap::new() };
        let warnings = self.update_steps(&mut record).await?;
        Ok(ReplayPlan::new(record, warnings, mark))
    }

    /// Makes the steps fit the shards and the rows as they are now, and returns the warnings.
    async fn update_steps(&self, record: &mut ReplayRecord) -> Result<Vec<String>> {
        let histories = self.histories(record.goal.keys(), record.goal.time()).await?;
        let targets = Targets::of(&record.goal, &histories)?;
        let keys = BTreeSet::from_iter(targets.keys().chain(record.steps.keys()).cloned());
        if keys.len() > MAX_LEASES {
            return Err(Error::Invalid(format!(
                "this would replay {} leases, and the limit is {MAX_LEASES}; narrow the filter",
                keys.len()
            )));
        }
        record.steps = targets.steps(&self.read_rows(&Vec::from_iter(keys)).await?, &record.steps);
        Ok(targets.warnings)
    }

    /// `None` for the oldest record.
    async fn time_of(&self, moment: Moment, matched: &BTreeSet<Key>) -> Result<Option<SystemTime>> {
        if matched.is_empty() {
            return Err(Error::NotFound("no lease matches; check the filter".into()));
        } else if moment == Moment::Start(Start::Oldest) {
            return Ok(None);
        } else if let Some(key) = matched.iter().find(|key| shard_in(key).is_none()) {
            return Err(Error::Invalid(format!(
                "{key:?} is not a Kinesis shard, so it can be replayed only to oldest, which clears \
                 its checkpoint"
            )));
        }
        let histories = self.histories(matched.iter().collect(), None).await?;
        let now = histories.values().map(|it| it.now).min().unwrap_or(SystemTime::UNIX_EPOCH);
        Ok(match moment.resolve(now)? {
            Start::Oldest => None,
            Start::Latest => Some(now),
            Start::At(time) => Some(time),
        })
    }

    async fn histories(&self, keys: Vec<&Key>, since: Option<SystemTime>) -> Result<Histories> {
        let streams =
            BTreeSet::from_iter(keys.into_iter().filter_map(|key| Some(shard_in(key)?.0)));
        let mut histories = Histories::new();
        for stream in streams {
            let catalog = self.catalog.as_ref().ok_or_else(|| {
                Error::Invalid(
                    "a replay of shards has to list them; use Admin::with_streams".into(),
                )
            })?;
            let history = catalog.history(&stream, since).await?;
            histories.insert(stream, history);
        }
        Ok(histories)
    }

    /// A leader of 0.1.0 deletes the record, since it does not know the mark.
    async fn read_replay(
        &self,
        mark: Option<ReplayMark>,
    ) -> Result<Option<(ReplayRecord, ReplayStage)>> {
        let Some(ReplayMark { record, stage }) = mark else { return Ok(None) };
        Ok(self.client().get_document(record).await?.map(|record| (record, stage)))
    }
}

impl ReplayPlan {
    fn new(record: ReplayRecord, warnings: Vec<String>, mark: Option<ReplayMark>) -> Self {
        let to = match record.goal.time() {
            _ if record.is_undo() => "where they were before the latest replay".into(),
            Some(time) => format_time(time),
            None => "the oldest".into(),
        };
        let lease = |(key, step): (&Key, &Step)| ReplayedLease {
            key: key.clone(),
            from: step.old.as_ref().and_then(|it| it.checkpoint.clone()),
            to: step.new.checkpoint.clone(),
            note: note(&record.goal, key, step),
        };
        let leases = record.steps.iter().map(lease).collect();
        Self { to, continues: false, leases, warnings, record, stage: ReplayStage::Pausing, mark }
    }

    fn continuing(record: ReplayRecord, stage: ReplayStage, mark: Option<ReplayMark>) -> Self {
        Self { continues: true, stage, ..Self::new(record, Vec::new(), mark) }
    }
}

fn note(goal: &Goal, key: &Key, Step { old, new, .. }: &Step) -> Option<String> {
    let is_relative = matches!(goal, Goal::Replay { matched, .. } if !matched.contains(key));
    let remarks = [
        match old {
            None => Some("its lease is added"),
            Some(old) if old.finished && !new.finished => Some("reopened"),
            Some(old) if new.finished && !old.finished => Some("finished, and not read further"),
            Some(_) => is_relative.then_some("related by a split or a merge"),
        },
        new.paused.then_some("paused afterwards"),
        (!new.paused && old.as_ref().is_some_and(|it| it.paused))
            .then_some("was paused, and is resumed"),
    ];
    Some(Vec::from_iter(remarks.into_iter().flatten()).join("; ")).filter(|it| !it.is_empty())
}

fn unfinished(goal: &Goal) -> Error {
    Error::Conflict(match goal {
        Goal::Replay { filter, to, .. } => {
            let leases = match filter {
                all if *all == LeaseFilter::default() => "all leases".into(),
                some => format!("the leases that match {}", serde_json::json!(some)),
            };
            format!("a replay to {to:?} of {leases} has not finished; repeat it, or undo it")
        }
        Goal::Undo(_) => "the undoing of a replay has not finished; repeat it".into(),
    })
}
