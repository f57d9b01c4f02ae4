//! Detecting that the store has lost acknowledged writes, as after a restore from a backup.
//!
//! A store loses its latest writes. If those include a beat, the next beat is refused. A take can be
//! lost without any beat, so its row is read once more after the next beat: from then on, the take
//! cannot be lost without that beat.

use std::sync::{Arc, Weak};

use super::Member;
use super::epoch::time_to_lapse;
use crate::runtime::{Env, Executor, lock};
use crate::store::{Client, Condition, Kind, StoreError, StoreResult};

/// An acknowledged take.
pub(crate) struct UnconfirmedTake {
    /// For the protocol executor. A member's takes all have the same client and kind.
    pub client: Client,
    pub kind: Kind,
    pub key: String,
    /// True of the row for as long as the holding lasts.
    pub shown: Condition,
}

/// While it exists, its take is expected to show in the row. Drop it before the release is sent.
pub(crate) struct TakeGuard(Arc<()>);

/// The member drops it once it is confirmed, so that a long holding keeps only the guard.
#[derive(Clone)]
pub(super) struct WatchedTake {
    take: Arc<UnconfirmedTake>,
    guard: Weak<()>,
}

impl WatchedTake {
    fn if_held(&self) -> Option<&UnconfirmedTake> {
        (self.guard.strong_count() > 0).then_some(&self.take)
    }
}

impl Member {
    /// The member lapses if the take turns out to be lost.
    pub fn watch_take(&self, take: UnconfirmedTake) -> TakeGuard {
        let guard = TakeGuard(Arc::default());
        let watched = WatchedTake { take: Arc::new(take), guard: Arc::downgrade(&guard.0) };
        lock(&self.unconfirmed).push(watched);
        guard
    }

    pub(super) fn drain_unconfirmed_takes(&self) -> Vec<WatchedTake> {
        std::mem::take(&mut lock(&self.unconfirmed))
    }

    /// A beat that was sent after these takes must have been acknowledged.
    pub(super) fn confirm_takes(self: &Arc<Self>, takes: Vec<WatchedTake>) {
        let Some(first) = takes.iter().find_map(WatchedTake::if_held) else { return };
        let (member, client, kind) = (Arc::clone(self), first.client.clone(), first.kind);
        client.env.clone().spawn_detached(Executor::Protocol, async move {
            match member.deadline.guard(is_any_lost(&client, kind, &takes)).await {
                Some(Ok(true)) => {
                    member.lapse_on_lost_writes(&client.env);
                    tracing::debug!("a take was lost by the store");
                }
                Some(Err(_)) => lock(&member.unconfirmed).extend(takes),
                Some(Ok(false)) | None => {}
            }
        });
    }

    pub(super) fn lapse_on_lost_writes(&self, env: &Env) {
        self.writes_lost_at.get_or_init(|| env.now());
        self.deadline.end_now();
        let cause = if self.epoch.is_some() {
            "the store may have lost writes, as when its server restarts or fails over"
        } else {
            "the store has lost writes, as when it is emptied or restored"
        };
        env.log(move || {
            tracing::warn!(
                "{cause}; this process stops its work, and waits for others to have stopped theirs"
            );
        });
    }

    /// After lost writes, a row that seems free may have a holder that has yet to notice. This
    /// returns once each such holder has lapsed, as far as the store still shows their durations.
    pub async fn await_safe_rejoin(&self, client: &Client) {
        let Some(&noticed) = self.writes_lost_at.get() else { return };
        let role = self.own_row.borrow().row.role;
        let rows = loop {
            match client.list_all(Kind::Members).await {
                Err(StoreError::Unavailable(_)) => client.env.sleep(self.timing.beat()).await,
                // A permanent error is reported by the attempt to rejoin.
                listing => break listing.unwrap_or_default(),
            }
        };
        client.env.sleep_until(noticed + time_to_lapse(&rows, role, self.timing)).await;
    }
}

async fn is_any_lost(client: &Client, kind: Kind, takes: &[WatchedTake]) -> StoreResult<bool> {
    let held = || takes.iter().filter_map(WatchedTake::if_held);
    let keys: std::collections::BTreeSet<_> = held().map(|take| take.key.clone()).collect();
    let rows = client.get_many(kind, keys).await?;
    Ok(held().any(|take| !take.shown.holds_for(rows.get(&take.key))))
}
