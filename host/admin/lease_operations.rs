//! Pausing, rewinding, moving and pinning a lease.

use std::time::Duration;

use super::editing::existing;
use super::{Admin, LeaseInfo, LeaseState, WorkerInfo, WorkerState};
use crate::history::EventKind;
use crate::lease::{LeaseRow, MoveRequest};
use crate::member::FailureDetector;
use crate::names::{Checkpoint, Key, MemberId, Token, WorkerName};
use crate::store::Change;
use crate::{Error, Result};

/// How long a rewind waits for a holder to let go, on top of that holder's lease duration.
const REWIND_TIMEOUT: Duration = Duration::from_secs(30);

impl Admin {
    /// Asks a lease's handler to stop, and keeps the lease from running until it is resumed.
    pub async fn pause(&self, key: &str) -> Result<()> {
        self.edit_one(EventKind::Paused, key, |row, item| {
            let change = Change::default().set("paused", true);
            Ok((!row.paused).then(|| (row.operator_write(change), item)))
        })
        .await
    }

    /// Lets a paused lease run again.
    pub async fn resume(&self, key: &str) -> Result<()> {
        self.edit_one(EventKind::Resumed, key, |row, item| {
            // Time spent paused must not be measured as a handoff gap.
            let change = Change::default().remove("paused").remove("handed_over_at_ms");
            Ok(row.paused.then(|| (row.operator_write(change), item)))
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
    /// The policy may move it on after six lease durations; a [pin](Self::pin) lasts.
    pub async fn move_lease(&self, key: &str, worker: &str) -> Result<()> {
        let lease = self.lease(key).await?;
        let named = self.eligible_among(&lease, self.workers_named(worker).await?).await?;
        let Some(to) = choose_destination(&lease, &named)? else { return Ok(()) };
        self.edit_one(EventKind::MoveRequested, key, |row, item| {
            let request = MoveRequest { to, after: row.token.map_or(0, Token::get) };
            let write = row.operator_write(Change::default().set("move_request", request));
            let item = item.was(lease.owner.as_ref()).now(Some(worker));
            Ok((row.move_request != Some(request)).then_some((write, item)))
        })
        .await
    }

    /// Sets or clears the checkpoint of a paused lease, and reopens it if it was finished.
    /// This waits for its holder to let go, so that no last checkpoint can undo the rewind.
    pub async fn rewind(&self, key: &str, checkpoint: Option<&str>) -> Result<()> {
        let (key, checkpoint) = (Key::new(key)?, checkpoint.map(Checkpoint::new).transpose()?);
        self.shared.source.admit(EventKind::Rewound, std::slice::from_ref(&key)).await?;
        let ended_holder = self.await_release(&key).await?.holder;
        self.edit_one(EventKind::Rewound, &key, |row, item| {
            if paused(&key, row)?.holder.is_some() && row.holder != ended_holder {
                return Err(still_held(&key));
            }
            let done = row.checkpoint == checkpoint && row.holder.is_none() && !row.finished;
            let write = row.rewind(checkpoint.as_ref(), self.client().env.wall_ms());
            Ok((!done).then(|| (write, item.was(row.checkpoint.as_ref()).now(checkpoint.as_ref()))))
        })
        .await
    }

    /// Returns the row once it is free or its holder has ended.
    async fn await_release(&self, key: &Key) -> Result<LeaseRow> {
        let (client, timing) = (self.client(), self.shared.timing);
        let (started, mut detector) = (client.env.now(), FailureDetector::default());
        loop {
            let row = self.read_row(key).await?;
            let row = paused(key, existing(key, row.as_ref())?)?;
            detector.observe_some(client, row.holder.into_iter().collect()).await?;
            detector.declare_silent_members_dead(client, timing.retry()).await;
            if row.holder.is_none_or(|holder| detector.has_ended(holder, row.holder_duration())) {
                return Ok(row.clone());
            } else if client.env.now() > started + row.holder_duration() + REWIND_TIMEOUT {
                return Err(still_held(key));
            }
            client.env.sleep(timing.retry()).await;
        }
    }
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

fn paused<'a>(key: &Key, row: &'a LeaseRow) -> Result<&'a LeaseRow> {
    Some(row).filter(|row| row.paused).ok_or_else(|| {
        Error::Conflict(format!("the lease {key:?} is not paused; pause it before you rewind it"))
    })
}

fn still_held(key: &Key) -> Error {
    Error::Conflict(format!(
        "the lease {key:?} is still held; rewind it once its handler has stopped"
    ))
}
