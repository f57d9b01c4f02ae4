//! The member under which a [`Pool`](super::Pool)'s claims wait and hold.
//!
//! They all share one, so beats follow processes and not permits. It joins with the first claim and
//! signs off with the last, so a pool that is not in use costs nothing.

use std::sync::{Arc, Weak};

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::desk::Desk;
use crate::member::{
    FailureDetector, Member, MemberRow, PendingMember, Role, Timing, collect_member, end_own_member,
};
use crate::names::WorkerName;
use crate::runtime::{Executor, Task};
use crate::store::{Client, Condition, Kind, StoreError, StoreResult};

/// Between them, an application's members sweep about once in this many lease durations.
const SWEEP_INTERVAL: u32 = 6;

/// What all the claims of one [`Pool`](super::Pool) have in common.
pub(super) struct Claimant {
    /// For the protocol's lane.
    pub desk: Desk,
    pub renewer_client: Client,
    pub name: WorkerName,
    /// `None` takes whichever size the pool has.
    pub size: Option<u32>,
    pub timing: Timing,
    /// The latest life, and its member, which outlasts it.
    pub life: Mutex<(Weak<Life>, Option<Arc<Member>>)>,
    /// Claims pass through it to join the queue, in the order of their calls.
    pub door: Mutex<()>,
}

pub(super) struct Life {
    pub member: Arc<Member>,
    _chores: [Task<()>; 2],
}

impl Claimant {
    /// The present life, or a new one if there is none or it has lapsed.
    /// It stops waiting for the store once the claim is `dropped`.
    pub async fn enter(&self, dropped: &CancellationToken) -> StoreResult<Arc<Life>> {
        let mut present = self.life.lock().await;
        if let Some(life) = present.0.upgrade().filter(|life| life.member.deadline.is_in_future()) {
            return Ok(life);
        }
        if let Some(last) = &present.1 {
            last.await_safe_rejoin(&self.desk.client).await;
        }
        let (client, member) = (&self.desk.client, Arc::new(self.join(dropped).await?));
        let (renewed, renewer_client) = (Arc::clone(&member), self.renewer_client.clone());
        let chores = [
            client
                .env
                .spawn(Executor::Renewer, async move { renewed.renew(&renewer_client).await }),
            client.env.spawn(Executor::Protocol, sweep(client.clone(), self.timing)),
        ];
        let life = Arc::new(Life { member, _chores: chores });
        *present = (Arc::downgrade(&life), Some(Arc::clone(&life.member)));
        Ok(life)
    }

    /// The claim's holder must have stopped, or have had its margin.
    pub async fn exit(&self, life: Arc<Life>) {
        let Some(life) = Arc::into_inner(life) else { return };
        let (client, id) = (&self.desk.client, life.member.id);
        let has_lapsed = !life.member.deadline.is_in_future();
        drop(life);
        let outcome = match has_lapsed {
            // Rows may still name it, and whoever clears them must be able to see that it has ended.
            true => end_own_member(client, id, None).await,
            false => {
                client.delete(Kind::Members, &id.to_string(), &Condition::present()).await.map(drop)
            }
        };
        if let Err(error) = outcome {
            tracing::debug!(%error, "a claimant could not sign off");
        }
    }

    async fn join(&self, dropped: &CancellationToken) -> StoreResult<Member> {
        let (client, timing) = (&self.desk.client, self.timing);
        let row = MemberRow::claimant(self.name.clone(), timing, client.env.wall_ms());
        let pending = PendingMember::new(client, row, timing);
        let (give_up, mut warned) = (client.env.now() + timing.term(), false);
        loop {
            match pending.join(client).await {
                Err(error @ StoreError::Unavailable(_))
                    if client.env.now() < give_up && !dropped.is_cancelled() =>
                {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!(%error, "waiting for the store");
                    }
                    client.env.sleep(client.env.jitter(timing.retry())).await;
                }
                outcome => return outcome,
            }
        }
    }
}

/// However a life ends, the renewer's timer goes with it, so whoever awaits a lapse is told now.
impl Drop for Life {
    fn drop(&mut self) {
        self.member.deadline.end_now();
    }
}

/// Collects the claimants that died while no pool's rows named them, which no look would find.
async fn sweep(client: Client, timing: Timing) {
    let (mut detector, mut crowd) = (FailureDetector::default(), 1);
    loop {
        client.env.sleep(client.env.jitter(timing.lease * SWEEP_INTERVAL * crowd)).await;
        // Those that had ended by the last sweep, so that their own pools have had time to see it.
        let ended: Vec<_> =
            detector.rows().filter(|(_, row)| row.ended).map(|(id, _)| id).collect();
        for id in ended {
            collect_member(&client, id).await;
        }
        if let Err(error) = detector.observe_all(&client, None).await {
            tracing::debug!(%error, "could not list the members");
            continue;
        }
        let claimants = detector.rows().filter(|(_, row)| row.role == Role::Claimant);
        let claimants: Vec<_> = claimants.map(|(id, _)| id).collect();
        detector.retain(|id| claimants.binary_search(&id).is_ok());
        detector.end_silent_members(&client, timing.retry()).await;
        let living =
            detector.rows().filter(|(_, row)| row.seems_alive(client.env.wall_ms())).count();
        crowd = living.clamp(1, 10_000) as u32;
    }
}
