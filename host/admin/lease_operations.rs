//! Pausing, moving and pinning leases.

use super::rewind::RELEASE_TIMEOUT;
use super::{Admin, LeaseFilter, LeaseInfo, LeaseState, WorkerInfo, WorkerState};
use crate::fleet::editor::Edit;
use crate::history::{EventItem, EventKind};
use crate::lease::{LeaseRow, MoveRequest};
use crate::names::{Key, MemberId, Token, WorkerName};
use crate::store::Change;
use crate::{Error, Result};

/// A leader that has read a request has written its assignments within this many beats.
const BEATS_TO_ACT: u32 = 2;

impl Admin {
    /// Asks a lease's handler to stop, and keeps the lease from running until it is resumed.
    pub async fn pause(&self, key: &str) -> Result<()> {
        self.edit_one(EventKind::Paused, key, pausing).await
    }

    /// Lets a paused lease run again.
    pub async fn resume(&self, key: &str) -> Result<()> {
        self.edit_one(EventKind::Resumed, key, resuming).await
    }

    /// Pauses every lease that the filter matches, and returns how many were not paused.
    pub async fn pause_matching(&self, filter: &LeaseFilter) -> Result<usize> {
        self.pause_keys(&self.keys_to_change(filter).await?).await
    }

    /// Resumes every lease that the filter matches, and returns how many were paused.
    pub async fn resume_matching(&self, filter: &LeaseFilter) -> Result<usize> {
        self.resume_keys(&self.keys_to_change(filter).await?).await
    }

    pub(crate) async fn pause_keys(&self, keys: &[Key]) -> Result<usize> {
        self.edit_existing(EventKind::Paused, keys, |_, row, item| pausing(row, item)).await
    }

    pub(crate) async fn resume_keys(&self, keys: &[Key]) -> Result<usize> {
        self.edit_existing(EventKind::Resumed, keys, |_, row, item| resuming(row, item)).await
    }

    /// Asks a lease's present handler to stop, within the handoff timeout. The lease then runs again
    /// from its last checkpoint, under a new token.
    pub async fn restart(&self, key: &str) -> Result<()> {
        self.shared.source.allows(EventKind::RestartRequested)?;
        self.refuse_beside_old_workers("would ignore a restart").await?;
        // It is fixed here, so that a write which is repeated cannot stop a later holding.
        let token = restartable(&self.lease(key).await?)?;
        self.edit_one(EventKind::RestartRequested, key, |row, item| {
            let write = row.announced_write(Change::default().set("restart_token", token));
            Ok((row.token == Some(token) && !row.is_asked_to_restart()).then_some((write, item)))
        })
        .await
    }

    /// Lets only a worker of this name hold the lease. While there is none, the lease does not run.
    /// It is refused if that worker is running and lacks a [required label](Self::set_requirements).
    pub async fn pin(&self, key: &str, worker: &str) -> Result<()> {
        let name = WorkerName::new(worker)?;
        if !self.read_settings().await?.requirements.is_empty() {
            let fleet = self.fleet_snapshot().await?;
            let running = fleet.workers_named(worker).filter(|it| it.state != WorkerState::Dead);
            let running = running.cloned().collect();
            self.eligible_among(&self.lease(key).await?, running).await?;
        }
        self.set_pin(EventKind::Pinned, key, Some(name)).await
    }

    /// Lets the policy place the lease again.
    pub async fn unpin(&self, key: &str) -> Result<()> {
        self.set_pin(EventKind::Unpinned, key, None).await
    }

    async fn set_pin(&self, kind: EventKind, key: &str, pin: Option<WorkerName>) -> Result<()> {
        self.edit_one(kind, key, |row, item| {
            let write =
                row.operator_write(Change::default().set("pin", &pin).remove("move_request"));
            Ok((row.pin != pin).then(|| (write, item.was(row.pin.as_ref()).now(pin.as_ref()))))
        })
        .await
    }

    /// Asks the leader to hand a lease over to this worker, also while rebalancing is frozen.
    /// The policy may move it on after six lease durations; a [pin](Self::pin) lasts. An earlier
    /// request for another worker is withdrawn, or waited for if its handoff has begun.
    pub async fn move_lease(&self, key: &str, worker: &str) -> Result<()> {
        let mut lease = self.lease(key).await?;
        let named = self.eligible_among(&lease, self.workers_named(worker).await?).await?;
        if lease.requested.is_some_and(|to| named.iter().all(|it| it.id != to.to_string())) {
            // A request that would be refused anyway must not cost the earlier one.
            choose_destination(&LeaseInfo { state: LeaseState::Held, ..lease.clone() }, &named)?;
            if lease.destination.is_none() {
                self.withdraw_move(key).await?;
            }
            lease = self.await_arrival(key).await?;
        }
        let Some(to) = choose_destination(&lease, &named)? else { return Ok(()) };
        self.edit_one(EventKind::MoveRequested, key, |row, item| {
            let request = MoveRequest { to, after: row.token.map_or(0, Token::get) };
            let write = row.operator_write(Change::default().set("move_request", request));
            let item = item.was(lease.owner.as_ref()).now(Some(worker));
            Ok((row.move_request != Some(request)).then_some((write, item)))
        })
        .await
    }

    /// Returns once a leader that had read the request has acted on it.
    async fn withdraw_move(&self, key: &str) -> Result<()> {
        self.edit_one(EventKind::MoveWithdrawn, key, |row, item| {
            let write = row.operator_write(Change::default().remove("move_request"));
            Ok(row.requested_destination().map(|_| (write, item)))
        })
        .await?;
        self.client().env.sleep(self.shared.timing.beat() * BEATS_TO_ACT).await;
        Ok(())
    }

    /// A take makes every request obsolete, so a new one must not race with a handoff. One that is
    /// stuck is not waited for to its end.
    async fn await_arrival(&self, key: &str) -> Result<LeaseInfo> {
        let (env, timing) = (&self.client().env, self.shared.timing);
        let give_up = env.now() + timing.lease + RELEASE_TIMEOUT;
        loop {
            self.invalidate_caches().await;
            let lease = self.lease(key).await?;
            if lease.state != LeaseState::Moving || env.now() >= give_up {
                return Ok(lease);
            }
            env.sleep(timing.beat()).await;
        }
    }
}

/// The token of the holding that a restart would stop.
pub(super) fn restartable(lease: &LeaseInfo) -> Result<Token> {
    let LeaseInfo { key, state, owner, token, .. } = lease;
    let token = token.filter(|_| owner.is_some() && *state != LeaseState::Paused);
    let advice = match state {
        LeaseState::Paused => "; resume it",
        LeaseState::Failing | LeaseState::Moving => "; it starts again by itself",
        _ => "",
    };
    token.ok_or_else(|| {
        Error::Conflict(format!(
            "the lease {key:?} is {state}, and has no handler to restart{advice}"
        ))
    })
}

fn pausing(row: &LeaseRow, item: EventItem) -> Result<Option<Edit>> {
    let change = Change::default().set("paused", true);
    Ok((!row.paused).then(|| (row.operator_write(change), item)))
}

fn resuming(row: &LeaseRow, item: EventItem) -> Result<Option<Edit>> {
    // Time spent paused must not be measured as a handoff gap.
    let change = Change::default().remove("paused").remove("handed_over_at_ms");
    Ok(row.paused.then(|| (row.operator_write(change), item)))
}

/// The worker with the fewest leases among those of one name. `None` if the lease is there already.
fn choose_destination(lease: &LeaseInfo, named: &[WorkerInfo]) -> Result<Option<MemberId>> {
    use LeaseState::{Failing, Held, Moving, Stalled, Unheld, Warming};
    let live = || named.iter().filter(|worker| worker.state == WorkerState::Live);
    let has_room = |it: &&WorkerInfo| it.max_leases.is_none_or(|cap| it.leases < cap as usize);
    let obstacle = if named.iter().any(|worker| Some(&worker.id) == lease.owner_id.as_ref()) {
        match lease.state {
            Warming | Moving => {
                "it is on its way from there; move it back once it has arrived".to_owned()
            }
            _ => return Ok(None),
        }
    } else if let Some(pin) = &lease.pin {
        format!("it is pinned to {pin}; unpin it, or pin it to the other worker")
    } else if !matches!(lease.state, Held | Warming | Moving | Stalled | Failing | Unheld) {
        format!("it is {}", lease.state)
    } else if let Some(worker) = live().filter(has_room).min_by_key(|worker| worker.leases) {
        match worker.id.parse::<MemberId>() {
            Ok(id) => return Ok(Some(id)),
            Err(_) => "this fleet does not support moves; pin it".to_owned(),
        }
    } else if live().next().is_some() {
        "that worker is at its cap".to_owned()
    } else {
        format!("that worker is {}", named.first().map_or("absent", |it| it.state.as_str()))
    };
    Err(Error::Conflict(format!("the lease {:?} cannot move: {obstacle}", lease.key)))
}
