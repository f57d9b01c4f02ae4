//! Learning which keys the leader wants this member to hold.

use std::sync::Arc;

use tokio::sync::watch;

use super::Membership;
use crate::fleet::rows::Assignment;

/// For how many beats a new member looks briskly for its first assignment.
const FIRST_LOOK: u32 = 3;

/// Each beat's reply names the assignment, so at rest this makes no call of its own.
pub(super) async fn watch_assignment(
    life: &Membership,
    assignments: watch::Sender<Arc<Assignment>>,
) {
    tokio::join!(biased; follow(life, assignments), look_ahead(life));
}

async fn follow(life: &Membership, assignments: watch::Sender<Arc<Assignment>>) {
    let (env, mut own_row) = (&life.client.env, life.member.own_row());
    let mut following = None;
    loop {
        let named = own_row.borrow_and_update().row.assignment;
        if let Some(digest) = named.filter(|_| named != following) {
            match life.client.get_document(digest).await {
                Ok(Some(keys)) => {
                    assignments.send_replace(Arc::new(keys));
                    (following, life.state().missing_assignment) = (named, None);
                }
                Ok(None) => life.state().missing_assignment = named,
                Err(error) => {
                    tracing::debug!(%error, "could not read the assignment");
                    env.sleep(env.jitter(life.member.timing.retry())).await;
                    continue;
                }
            }
        }
        if own_row.changed().await.is_err() {
            return;
        }
    }
}

/// Reads the member's own row between beats, at the times when a change is likely.
async fn look_ahead(life: &Membership) {
    let (env, timing, own_row) = (&life.client.env, life.member.timing, life.member.own_row());
    let version = || own_row.borrow().row.assignment_version;
    let mut beats = FIRST_LOOK;
    loop {
        let (known, until) = (version(), env.now() + timing.beat() * beats);
        while version() == known && env.now() < until {
            if let Err(error) = life.member.read_own_row(&life.client).await {
                tracing::debug!(%error, "could not look for an assignment");
            }
            env.within(timing.fast_poll(), life.expect_assignment.notified()).await;
        }
        life.expect_assignment.notified().await;
        beats = if life.leaving.is_cancelled() { FIRST_LOOK } else { 1 };
    }
}
