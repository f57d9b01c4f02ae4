//! The part of a round that places leases, and writes the assignments that have changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::{StreamExt, stream};

use super::Leader;
use crate::fleet::hints::WorkerHint;
use crate::fleet::rows::Assignment;
use crate::fleet::view::WorkerView;
use crate::member::MemberRow;
use crate::names::MemberId;
use crate::placement::{Ages, PlacementState, WorkerStatus};
use crate::runtime::lock;
use crate::store::{Change, Client, Kind, StoreResult, WIDE_FAN_OUT, Written};

/// More assignments than this go out slowly. DynamoDB takes 4,000 writes a second to members' rows,
/// and beats must have the rest.
const MAX_BURST: usize = 2_000;

impl Leader<'_> {
    pub(super) async fn place(&mut self) -> StoreResult<()> {
        let (view, now) = (&self.reflector.view, self.candidate.client.env.now());
        let statuses =
            view.workers().iter().map(|(&id, worker)| WorkerStatus::of(view, id, worker));
        let seen = Some((view.revision(), statuses.collect()));
        if self.last_idle_inputs == seen && !self.policy_runner.has_work(self.policies) {
            return Ok(());
        }
        self.last_idle_inputs = None;

        self.timers.advance(view, now);
        let mut placement = PlacementState::new(view, &self.timers, now, Ages::Observed);
        self.timers.failures.reassign(&mut placement, now);
        self.policy_runner.place(&mut placement, self.policies).await;
        placement.keep_until_warm();
        self.timers.note_warm_ups(&placement, now);
        let health = self.policy_runner.health();
        self.events.note_plan(&placement, view, &health);
        *lock(&self.candidate.elector.policy_health) = health;

        let changes = placement.new_assignments(|id| stored_length(&view.workers()[&id]));
        if changes.is_empty() {
            self.last_idle_inputs = seen.filter(|_| !self.timers.has_pending_timers());
            return Ok(());
        }
        self.publish(&placement, changes).await
    }

    /// If only some land, keys are assigned twice or never, and the next round corrects that.
    async fn publish(
        &mut self,
        placement: &PlacementState,
        changes: Vec<(MemberId, Assignment)>,
    ) -> StoreResult<()> {
        let (client, view) = (&self.candidate.client, &mut self.reflector.view);
        let swaps: Vec<_> = (changes.into_iter())
            .map(|(id, keys)| assign(client, id, view.workers()[&id].row.assignment_version, keys))
            .collect();
        let fan_out = match swaps.len() {
            ..=MAX_BURST => client.limits().concurrent_writes.max(WIDE_FAN_OUT),
            _ => WIDE_FAN_OUT,
        };
        let mut swaps = stream::iter(swaps).buffer_unordered(fan_out);
        let (mut outcome, mut written) = (Ok(()), BTreeSet::new());
        while let Some(swap) = swaps.next().await {
            match swap {
                Ok(Some((id, row, keys))) => {
                    view.adopt(id, row, Arc::new(keys));
                    written.insert(id);
                }
                Ok(None) => tracing::debug!("an assignment was refused"),
                Err(error) => outcome = Err(error),
            }
        }
        self.candidate.expect_assignment.notify_one();
        self.events.note_moves(placement, view, &written);
        outcome
    }
}

/// `None` if the assignment has gone missing.
fn stored_length(worker: &WorkerView) -> Option<usize> {
    let missing = worker.report.as_ref().and_then(|report| report.missing_assignment);
    let lost =
        worker.assignment.is_none() || (missing.is_some() && missing == worker.row.assignment);
    if lost {
        tracing::warn!(worker = %worker.row.name, "an assignment is missing, and is written again");
    }
    worker.assignment.as_ref().filter(|_| !lost).map(|keys| keys.len())
}

/// Swaps a member's assignment, unless another leader has done so since `version` was read.
async fn assign(
    client: &Client,
    id: MemberId,
    version: u64,
    keys: Assignment,
) -> StoreResult<Option<(MemberId, MemberRow, Assignment)>> {
    let digest = client.put_document(&keys).await?;
    let unchanged = MemberRow::if_not_ended().equals("assignment_version", version);
    let change = Change::default().set("assignment", digest).increment("assignment_version");
    Ok(match client.write_idempotent(Kind::Members, &id.to_string(), &unchanged, &change).await? {
        Written::Applied(row) => {
            WorkerHint::RowChanged.send(client, id).await;
            row.decode().ok().map(|row| (id, row, keys))
        }
        Written::Refused(_) => None,
    })
}
