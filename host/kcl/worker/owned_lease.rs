//! A row that bears this worker's name, and the writes that keep it so.

use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::KclWorker;
use crate::kcl::rows::{ItemUpdate, LeaseHealth};
use crate::kcl::timers::Intervals;
use crate::kcl::{LeaseRecord, LeaseTable, Written};
use crate::lease::Failure;
use crate::member::Deadline;
use crate::names::{Key, WorkerName};
use crate::runtime::{Env, Instant, lock};
use crate::{Error, Lease, LossReason, Result};

const ATTEMPTS: u32 = 3;

pub(super) struct OwnedLease {
    pub key: Key,
    /// It ends one term after the sending of the last write that was applied.
    pub deadline: Deadline,
    /// The lease is to go: by a handoff, a drop or a shutdown.
    pub leaving: CancellationToken,
    pub superseded: CancellationToken,
    /// What the handler was given, while one runs.
    pub lease: Mutex<Option<Lease>>,
    /// Each write puts this in the row.
    pub failure: Mutex<Option<Failure>>,
    record: Mutex<LeaseRecord>,
    /// Held for each write.
    turn: tokio::sync::Mutex<Writes>,
    name: WorkerName,
    env: Env,
    intervals: Intervals,
    closed: CancellationToken,
}

struct Writes {
    /// One on the recorded counter got no answer.
    unanswered: bool,
    /// When the last one was sent that found no handoff. Any handoff began after that.
    before_handoff: Instant,
}

impl OwnedLease {
    /// Writes this worker's name into the row, unless the row has changed.
    /// A steal follows a counter that its victim raises meanwhile.
    pub async fn take(
        worker: &KclWorker,
        mut seen: LeaseRecord,
        steal: bool,
    ) -> Result<Option<Arc<Self>>> {
        let mut unanswered = None;
        for _ in 0..ATTEMPTS {
            let sent = worker.env.now();
            match worker.table.assign(&seen, &worker.name).await {
                Ok(Written::Applied(row)) => return Ok(Some(Self::begin(worker, row, sent))),
                Ok(Written::Refused(Some(row))) => match unanswered.take() {
                    // The write that landed may be far older than this take, so it starts no term.
                    Some(_) if is_next_of(&worker.name, &seen, &row) => seen = row,
                    _ if steal && row.holder == seen.holder => seen = row,
                    _ => return Ok(None),
                },
                Ok(Written::Refused(None)) => return Ok(None),
                Err(error @ Error::StoreUnavailable(_)) => {
                    unanswered = Some(error);
                    worker.env.sleep(worker.intervals.timing.retry()).await;
                }
                Err(error) => return Err(error),
            }
        }
        unanswered.map_or(Ok(None), Err)
    }

    fn begin(worker: &KclWorker, row: LeaseRecord, sent: Instant) -> Arc<Self> {
        let (env, intervals) = (worker.env.clone(), worker.intervals);
        Arc::new(Self {
            key: row.key.clone(),
            deadline: Deadline::until(sent + intervals.timing.term(), env.clone()),
            leaving: worker.leaving.child_token(),
            superseded: CancellationToken::new(),
            lease: Mutex::default(),
            failure: Mutex::new(row.health.clone().and_then(|it| it.failure)),
            record: Mutex::new(row),
            turn: Writes { unanswered: false, before_handoff: sent }.into(),
            name: worker.name.clone(),
            env,
            intervals,
            closed: worker.closed.clone(),
        })
    }

    pub fn record(&self) -> LeaseRecord {
        lock(&self.record).clone()
    }

    pub fn is_alive(&self) -> bool {
        !self.superseded.is_cancelled() && self.deadline.is_in_future()
    }

    pub fn held_lease(&self) -> Option<Lease> {
        lock(&self.lease).clone().filter(Lease::is_held)
    }

    /// Completes when no handler may start any more.
    pub async fn ending(&self) {
        tokio::select! {
            biased;
            () = self.leaving.cancelled() => {}
            () = self.superseded.cancelled() => {}
            () = self.deadline.lapsed() => {}
        }
    }

    pub async fn renew(&self, table: &LeaseTable) -> Result<()> {
        let bytes = self.held_lease().and_then(|it| lock(it.load_meter()).rate(self.env.now()));
        self.update(table, |row| Ok(row.renewal(bytes.map(|bytes| bytes / 1024.0)))).await
    }

    /// Sends nothing once the lease has lapsed.
    pub async fn update(
        &self,
        table: &LeaseTable,
        change: impl Fn(&LeaseRecord) -> Result<ItemUpdate>,
    ) -> Result<()> {
        let in_time = |row: &_| {
            if self.deadline.is_in_future() {
                change(row)
            } else {
                Err(self.not_holder(LossReason::Lapsed))
            }
        };
        self.write(table, in_time).await
    }

    /// Also after a lapse, since the condition shows that no one has taken the lease since.
    pub async fn release(&self, table: &LeaseTable) {
        for _ in 0..ATTEMPTS {
            match self.write(table, |row| Ok(row.release())).await {
                Ok(()) | Err(Error::NotHolder { .. }) => return,
                Err(error) => tracing::warn!(key = ?self.key, %error, "could not free a lease"),
            }
            self.env.sleep(self.intervals.timing.retry()).await;
        }
    }

    /// It may be cancelled at any point: the write then counts as unanswered.
    async fn write(
        &self,
        table: &LeaseTable,
        change: impl Fn(&LeaseRecord) -> Result<ItemUpdate>,
    ) -> Result<()> {
        let Writes { unanswered, before_handoff } = &mut *self.turn.lock().await;
        for _ in 0..ATTEMPTS {
            let seen = self.record();
            if self.superseded.is_cancelled() || seen.holder.as_ref() != Some(&self.name) {
                return Err(self.not_holder(LossReason::Superseded));
            }
            let (write, sent) =
                (seen.with_health(change(&seen)?, self.health().as_ref()), self.env.now());
            let in_doubt = std::mem::replace(unanswered, true);
            match table.write(&self.key, write).await? {
                Written::Applied(row) => {
                    *unanswered = false;
                    if row.successor.is_none() {
                        *before_handoff = sent;
                    }
                    // A leader ends a late handoff without warning, however well it is renewed.
                    let from = sent.min(*before_handoff + self.intervals.safe_handoff());
                    self.deadline.extend_to(from + self.intervals.timing.term());
                    self.adopt(row);
                    return Ok(());
                }
                Written::Refused(Some(row)) if is_still_ours(&self.name, &seen, &row, in_doubt) => {
                    *unanswered = in_doubt && row.counter == seen.counter;
                    self.adopt(row);
                }
                Written::Refused(_) => {
                    self.superseded.cancel();
                    return Err(self.not_holder(LossReason::Superseded));
                }
            }
        }
        Err(Error::StoreUnavailable("the lease's row keeps changing".into()))
    }

    fn health(&self) -> Option<LeaseHealth> {
        let (failure, lease) = (lock(&self.failure).clone(), self.held_lease());
        let now = self.env.now();
        let stalled = lease.is_some_and(|it| it.is_stalled(now, self.intervals.lease()));
        // The last run's, since work waits on between the runs of a handler that fails.
        let lag = lock(&self.lease).as_ref().and_then(|it| it.lag(now)).filter(|it| it.backlog > 0);
        let health = LeaseHealth { holder: self.name.clone(), failure, stalled, lag };
        (health.failure.is_some() || stalled || lag.is_some()).then_some(health)
    }

    fn adopt(&self, row: LeaseRecord) {
        let in_handoff = row.successor.is_some();
        *lock(&self.record) = row;
        if in_handoff && !self.closed.is_cancelled() {
            self.leaving.cancel();
        }
    }

    fn not_holder(&self, reason: LossReason) -> Error {
        Error::NotHolder { key: self.key.clone(), reason }
    }
}

/// A handoff changes the owners and not the counter. An unanswered write may have raised it by one.
fn is_still_ours(name: &WorkerName, seen: &LeaseRecord, row: &LeaseRecord, in_doubt: bool) -> bool {
    (row.holder.as_ref() == Some(name) && row.counter == seen.counter)
        || (in_doubt && is_next_of(name, seen, row))
}

/// To go to another worker and come back takes two steps of the counter, so none has held it.
fn is_next_of(name: &WorkerName, seen: &LeaseRecord, row: &LeaseRecord) -> bool {
    row.holder.as_ref() == Some(name) && row.counter == seen.counter + 1
}
