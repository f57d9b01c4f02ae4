//! Getting the leader's lock, and keeping it.
//!
//! A Java leader never offers its lock, and trusts its own copy until a heartbeat fails or the
//! lock's duration runs out. So whoever takes the lock from a live leader does not act until that
//! duration has passed, and keeps the rest of the wait in the row, to bind a successor as well.

use std::time::Duration;

use super::LockCandidate;
use crate::Result;
use crate::kcl::Written;
use crate::kcl::loops::LoopMonitor;
use crate::kcl::observations::LockObservation;
use crate::kcl::rows::{Layout, Lock, LockOwner, is_preempting};
use crate::member::Deadline;
use crate::runtime::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ElectionMode {
    /// Waits for the lock to be free, as a Java worker does.
    Wait,
    /// Takes it from any worker.
    Preempt,
}

pub(super) struct HeldLock<'a> {
    candidate: &'a LockCandidate,
    layout: Layout,
    owner: LockOwner,
    pub deadline: Deadline,
    /// From then on, no earlier leader can be acting.
    pub acts_from: Instant,
}

/// How long after taking the lock a candidate must wait. `None` if it may not take it.
fn wait_after_taking(
    lock: Option<&Lock>,
    expired: bool,
    election_mode: ElectionMode,
    pass: Duration,
) -> Option<Duration> {
    // A pass that began just before its leader's time ran out goes on to its end.
    match lock.filter(|lock| !lock.released) {
        None => Some(Duration::ZERO),
        Some(_) if expired => Some(pass),
        Some(_) if election_mode == ElectionMode::Wait => None,
        Some(live) if is_preempting(&live.holder) => None,
        Some(live) => Some(live.trusted_for() + pass),
    }
}

impl LockCandidate {
    /// The wait that taking the lock would need now, if it may be taken.
    pub(super) async fn look(
        &self,
        layout: Layout,
        seen: &mut LockObservation,
    ) -> Result<Option<Duration>> {
        seen.observe(self.table.lock(layout).await?, self.env.now());
        let expired = seen.has_expired(self.env.now());
        Ok(wait_after_taking(seen.lock(), expired, self.election_mode, self.intervals.lease()))
    }

    /// If the reply is lost, the row expires like any other.
    pub(super) async fn take_lock(
        &self,
        layout: Layout,
        seen: Option<&Lock>,
        wait: Duration,
    ) -> Result<Option<HeldLock<'_>>> {
        let (owner, sent) = (LockOwner::new(&self.holder, &self.env), self.env.now());
        let acquisition = owner.acquisition(seen, wait.max(self.intervals.lease()));
        let Written::Applied(_) = self.table.write_lock(layout, acquisition).await? else {
            return Ok(None);
        };
        let deadline = Deadline::until(sent + self.intervals.timing.term(), self.env.clone());
        Ok(Some(HeldLock {
            candidate: self,
            layout,
            owner,
            deadline,
            acts_from: self.env.now() + wait,
        }))
    }
}

impl HeldLock<'_> {
    /// Returns when the lock is lost.
    pub async fn keep(&self) {
        let LockCandidate { table, env, intervals, .. } = self.candidate;
        let heartbeats = async {
            let mut monitor = LoopMonitor::of("lock", env);
            loop {
                env.sleep(intervals.lease() / 5).await;
                let sent = env.now();
                let heartbeat =
                    self.owner.heartbeat(self.acts_from.since(sent).max(intervals.lease()));
                match monitor.run(table.write_lock(self.layout, heartbeat)).await {
                    Ok(Written::Applied(_)) => {
                        self.deadline.extend_to(sent + intervals.timing.term())
                    }
                    Ok(Written::Refused(_)) => return self.deadline.end_now(),
                    Err(_) => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = self.deadline.watch_deadline() => {}
            () = heartbeats => {}
        }
    }

    /// During the wait, the row stays: without it a third leader could start beside the first.
    pub async fn resign(self) {
        let LockCandidate { table, env, .. } = self.candidate;
        if env.now() >= self.acts_from
            && let Err(error) = table.delete_lock(self.layout, self.owner.is_held()).await
        {
            tracing::warn!(%error, "could not release the leader's lock; it will expire");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::ElectionMode::{Preempt, Wait};
    use super::*;

    #[test]
    fn only_a_preempting_candidate_takes_a_live_lock_and_it_then_waits() {
        let duration = Duration::from_secs(120);
        let held_by = |holder: &str, released| {
            Some(Lock { holder: holder.into(), duration, version: "v".into(), released })
        };
        for (lock, expired, election_mode, seconds) in [
            (None, false, Wait, Some(0)),
            (held_by("java", true), false, Wait, Some(0)),
            (held_by("java", false), true, Wait, Some(10)),
            (held_by("java", false), false, Wait, None),
            (held_by("java", false), false, Preempt, Some(133)),
            (held_by("leasehold-lead/other", false), false, Preempt, None),
            (held_by("leasehold-lead/other", false), true, Preempt, Some(10)),
        ] {
            let wait =
                wait_after_taking(lock.as_ref(), expired, election_mode, Duration::from_secs(10));
            assert_eq!(wait.map(|it| it.as_secs()), seconds, "{lock:?}, expired: {expired}");
        }
    }
}
