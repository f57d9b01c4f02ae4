//! When each holding is to be handed over, and to whom.

use std::sync::Arc;

use super::Membership;
use super::requirement_check::RequirementCheck;
use crate::lease::{Lease, LeaseRow};
use crate::member::Timing;
use crate::names::{Incarnation, MemberId};
use crate::runtime::{Env, Instant, Watched};
use crate::store::Kind;

/// When to ask the handler to stop. It is `None` while the lease is to be kept.
pub(super) type HandoffTime = Watched<Option<Instant>>;

/// The plan for one holding.
pub(super) struct Handoff {
    at: Arc<HandoffTime>,
    /// The member that last said that it waits for this lease.
    pub receiver: Option<MemberId>,
    /// When a hint last said that there is no one to wait for. It may come before the assignment.
    pub ready_at: Option<Instant>,
}

impl Handoff {
    pub fn new() -> (Self, Arc<HandoffTime>) {
        let time = Arc::default();
        (Self { at: Arc::clone(&time), receiver: None, ready_at: None }, time)
    }

    /// `leave_by` is when a worker that is leaving stops whatever is still assigned to it.
    pub fn plan(&self, is_assigned: bool, leave_by: Option<Instant>, now: Instant, timing: Timing) {
        let planned = self.at.get();
        let is_ready = self.ready_at.is_some_and(|at| now.since(at) < timing.beat());
        // By then the receiver has had a beat, and is polling the lease.
        let handoff = now + timing.beat() * 3 / 2;
        let wanted = if is_assigned {
            leave_by
        } else if is_ready {
            Some(planned.map_or(now, |at| at.min(now)))
        } else {
            // When the leader answers a leaving worker in time, the receiver gets its notice.
            planned.filter(|_| planned != leave_by).or(Some(handoff))
        };
        if wanted != planned {
            self.at.update(|at| *at = wanted);
        }
    }
}

/// Completes when the handler is to be asked to stop. A move waits for a scheduled run in progress.
pub(super) async fn await_handoff(
    membership: &Membership,
    lease: &Lease,
    incarnation: Incarnation,
    time: &HandoffTime,
) {
    time.wait_until(Option::is_some).await;
    let planned = async {
        loop {
            let due = await_time(&membership.client.env, time).await;
            tokio::select! {
                biased;
                _no_run_starts = lease.between_runs() => return lease.request_stop(),
                () = membership.leaving.cancelled() => return,
                () = await_ban(membership, lease, incarnation) => return,
                () = time.wait_until(|at| *at != due) => {}
            }
        }
    };
    // Boxed, so that a holding at rest keeps no room for it.
    Box::pin(planned).await;
}

/// Returns the time that has come.
async fn await_time(env: &Env, time: &HandoffTime) -> Option<Instant> {
    loop {
        let due = time.get();
        tokio::select! {
            biased;
            () = time.wait_until(|at| *at != due) => {}
            () = env.sleep_until_some(due) => return due,
        }
    }
}

/// Completes once the lease may not run here at all: it is paused or removed, or it requires a
/// label that this worker lacks. An assignment does not tell that from a move.
async fn await_ban(membership: &Membership, lease: &Lease, incarnation: Incarnation) {
    loop {
        if let Ok(row) = membership.client.get(Kind::Leases, lease.key()).await {
            let row = row.and_then(|row| row.decode::<LeaseRow>().ok());
            let Some(row) = row.filter(|it| it.is_runnable() && it.incarnation == incarnation)
            else {
                return;
            };
            if RequirementCheck::new(membership).verdict(&row).await == Some(false) {
                return;
            }
        }
        membership.client.env.sleep(membership.member.timing.lease / 2).await;
    }
}
