//! Carrying out a replay. Each stage is stored before it begins, and can be repeated.

use std::future::ready;

use super::ReplayPlan;
use super::record::{ReplayRecord, Step};
use crate::admin::Admin;
use crate::admin::rewind::EndedHolders;
use crate::fleet::editor::Edit;
use crate::fleet::rows::{ReplayMark, ReplayStage, Settings};
use crate::history::{EventItem, EventKind};
use crate::lease::{LeaseRow, RowWrite};
use crate::names::{Incarnation, Key};
use crate::{Error, Result};

impl Admin {
    /// Pauses the plan's leases, waits for their holders, stores their old values, rewinds them and
    /// resumes them. It returns the plan as it was carried out, with the last checkpoints.
    ///
    /// If this fails or is dropped, leases may be left paused. Plan the same replay again to
    /// continue it, or [undo](Self::plan_undo) it.
    pub async fn replay(&self, plan: &ReplayPlan) -> Result<ReplayPlan> {
        let ReplayPlan { mut record, mut mark, mut warnings, stage, continues, .. } = plan.clone();
        if stage == ReplayStage::Pausing {
            // A shard may be split until its lease has stopped, and its children then join.
            let mut paused = Vec::new();
            while record.steps.keys().any(|key| paused.binary_search(key).is_err()) {
                self.enter(ReplayStage::Pausing, &record, &mut mark).await?;
                paused = record.keys();
                self.stop_leases(&paused).await?;
                warnings = self.update_steps(&mut record).await?;
            }
        }
        if stage <= ReplayStage::Rewinding {
            self.enter(ReplayStage::Rewinding, &record, &mut mark).await?;
            self.rewind_all(&record).await?;
        }
        self.enter(ReplayStage::Resuming, &record, &mut mark).await?;
        let resumed = record.steps.iter().filter(|(_, step)| !step.new.paused);
        self.resume_keys(&Vec::from_iter(resumed.map(|(key, _)| key.clone()))).await?;
        self.enter(ReplayStage::Done, &record, &mut mark).await?;
        Ok(ReplayPlan {
            continues,
            stage: ReplayStage::Resuming,
            ..ReplayPlan::new(record, warnings, mark)
        })
    }

    /// Stores the record and its stage, provided that the store still has `mark`.
    async fn enter(
        &self,
        stage: ReplayStage,
        record: &ReplayRecord,
        mark: &mut Option<ReplayMark>,
    ) -> Result<()> {
        let next = Some(ReplayMark { record: self.client().put_document(record).await?, stage });
        let expected = *mark;
        let advance = |settings: Settings| {
            ready(if settings.replay == expected || settings.replay == next {
                Ok(Settings { replay: next, ..settings })
            } else {
                Err(Error::Conflict(
                    "someone else has run a replay meanwhile; plan this one again".into(),
                ))
            })
        };
        self.write_settings(advance).await?;
        self.invalidate_caches().await;
        *mark = next;
        Ok(())
    }

    async fn stop_leases(&self, keys: &[Key]) -> Result<EndedHolders> {
        self.pause_keys(keys).await?;
        self.await_release(keys).await
    }

    /// Finishing a lease lets the leader add its children, so those come first.
    async fn rewind_all(&self, record: &ReplayRecord) -> Result<()> {
        let ended_holders = self.stop_leases(&record.keys()).await?;
        let decide = |key: &Key, row: Option<&LeaseRow>| {
            row.filter(|row| !row.deleted)
                .map_or(Ok(()), |row| ended_holders.check_released(key, row))?;
            Ok(self.rewinding(key, row, &record.steps[key]))
        };
        for finished in [false, true] {
            let steps = record.steps.iter().filter(|(_, step)| step.new.finished == finished);
            let keys = Vec::from_iter(steps.map(|(key, _)| key.clone()));
            self.edit_many(EventKind::Rewound, &keys, decide).await?;
        }
        Ok(())
    }

    /// The lease stays paused, so that none runs before its parents are back.
    fn rewinding(
        &self,
        key: &Key,
        row: Option<&LeaseRow>,
        Step { new, creation, .. }: &Step,
    ) -> Option<Edit> {
        let (env, checkpoint) = (&self.client().env, new.checkpoint.as_ref());
        let present = row.filter(|row| !row.deleted);
        let RowWrite { condition, change } = match present {
            Some(row) => {
                let is_there = (&row.checkpoint, row.finished) == (&new.checkpoint, new.finished);
                if is_there && row.paused && row.holder.is_none() {
                    return None;
                }
                row.rewind(checkpoint, env.wall_ms())
            }
            None => {
                let shard = creation.clone().filter(|_| !new.finished)?;
                LeaseRow::new(Incarnation(env.random()), shard.parents, shard.labels).addition(row)
            }
        };
        let change =
            change.set("checkpoint", checkpoint).set("finished", new.finished).set("paused", true);
        let item = EventItem::of(key).was(present.and_then(|row| row.checkpoint.as_ref()));
        Some((RowWrite { condition, change }, item.now(checkpoint)))
    }
}
