//! One member's writes to one lease row, from its take to its release.
//!
//! Each is conditional on the version last seen, so of all the writes that were sent under one
//! version at most one applies, however late the others land. A handler's own transactions raise
//! the version too, and could do so without pause. So after one has refused a write that sets no
//! progress, that write tests only the holding.

use std::sync::Arc;

use super::transactions::{TransactionDetector, has_checkpointed};
use super::{Address, Failure, LeaseRow, RowWrite};
use crate::member::{Member, TakeGuard, UnconfirmedTake};
use crate::names::{Incarnation, Token};
use crate::store::{Change, Client, Condition, Kind, StoreError, StoreResult, Written};

const OVERTAKEN: &str = "a transaction stored a checkpoint while this one was on its way";

/// A lease row, and the member that writes to it.
#[derive(Clone)]
pub(crate) struct LeaseRef {
    pub member: Arc<Member>,
    pub client: Client,
    pub kind: Kind,
    pub key: String,
}

pub(crate) struct HeldLease {
    lease: LeaseRef,
    row: LeaseRow,
    token: Token,
    incarnation: Incarnation,
    unconfirmed_take: Option<TakeGuard>,
    transactions: TransactionDetector,
    /// The latest reply was a refusal that showed a transaction's checkpoint.
    is_contended: bool,
}

/// Why a holder's write did not apply.
pub(crate) enum WriteError {
    /// The row belongs to another holding, or to a new incarnation of the key.
    Superseded,
    /// It may yet apply, unless a later write gets there first.
    Unanswered(StoreError),
}

/// The record of failures for a release to leave, given the row as last seen.
type FailureRecord<'a> = &'a (dyn Fn(&LeaseRow) -> Option<Failure> + Sync);

/// The row that a reply showed. One that is missing or unreadable is `Refused(None)`.
enum RowReply {
    Applied(LeaseRow),
    Refused(Option<LeaseRow>),
}

impl LeaseRef {
    /// Takes a row that is free, or whose holder has ended or is this member.
    ///
    /// This returns only when the store has answered. A take that was given up could land later,
    /// and leave the row with a live holder that does not know of it.
    pub async fn take(
        self,
        mut row: LeaseRow,
        floor: u64,
        address: Option<&Address>,
    ) -> Option<HeldLease> {
        loop {
            let (me, now_ms) = (&self.member, self.client.env.wall_ms());
            match self.send(&row.take(me, floor, now_ms, address)).await {
                Ok(RowReply::Applied(row)) => {
                    let (token, incarnation) = (row.token?, row.incarnation);
                    let unconfirmed_take = self.confirm_later(token);
                    return Some(HeldLease {
                        lease: self,
                        row,
                        token,
                        incarnation,
                        unconfirmed_take,
                        transactions: TransactionDetector::default(),
                        is_contended: false,
                    });
                }
                Ok(RowReply::Refused(Some(present))) if present.holder == Some(me.id) => {
                    tracing::debug!(key = self.key, "a take had landed unanswered");
                    row = present;
                }
                Ok(RowReply::Refused(Some(present))) if has_checkpointed(&row, &present) => {
                    self.free_from_ended_holder(&present).await;
                    return None;
                }
                Ok(RowReply::Refused(_)) => {
                    tracing::debug!(key = self.key, "a take lost a race");
                    return None;
                }
                Err(error) => self.pause_after(&error).await,
            }
        }
    }

    /// A holder that has ended can still commit transactions on DynamoDB, and could make every take
    /// lose its race. None commits once the row is free.
    async fn free_from_ended_holder(&self, row: &LeaseRow) {
        tracing::debug!(key = self.key, "a holder that has ended is still checkpointing");
        let eviction = row.holding_write(Change::default().remove("holder"));
        while let Err(error) = self.send(&eviction).await {
            self.pause_after(&error).await;
        }
    }

    /// The take of leadership is not read again, since safety does not depend on a single leader.
    fn confirm_later(&self, token: Token) -> Option<TakeGuard> {
        let (client, kind, key) = (self.client.clone(), self.kind, self.key.clone());
        let shown = Condition::present().equals("holder", self.member.id).equals("token", token);
        (kind != Kind::Control)
            .then(|| self.member.watch_take(UnconfirmedTake { client, kind, key, shown }))
    }

    async fn send(&self, write: &RowWrite) -> StoreResult<RowReply> {
        let condition = write.condition.clone().in_epoch(self.member.epoch);
        let write = self.client.write(self.kind, &self.key, &condition, &write.change);
        Ok(match self.member.paced(write).await? {
            Written::Applied(row) => {
                row.decode().map_or(RowReply::Refused(None), RowReply::Applied)
            }
            Written::Refused(row) => RowReply::Refused(row.and_then(|row| row.decode().ok())),
        })
    }

    async fn pause_after(&self, error: &StoreError) {
        match error {
            StoreError::Unavailable(_) => {
                tracing::debug!(key = self.key, %error, "a lease write failed")
            }
            StoreError::Unusable(_) => {
                tracing::warn!(key = self.key, %error, "a lease write failed")
            }
        }
        let env = &self.client.env;
        env.sleep(env.jitter(self.member.timing.retry())).await;
    }
}

impl HeldLease {
    pub fn row(&self) -> &LeaseRow {
        &self.row
    }

    pub fn token(&self) -> Token {
        self.token
    }

    /// Applies an idempotent change. It gives up when the store has been failing for half a lease
    /// duration; waiting for its turn on a healthy store does not count.
    ///
    /// A checkpoint replaces a transaction's only if that may have committed before this call, and
    /// the handler still waits for this call, as `is_awaited` tells.
    pub async fn update(
        &mut self,
        change: &Change,
        is_awaited: impl Fn() -> bool,
    ) -> Result<(), WriteError> {
        let (env, member) = (self.lease.client.env.clone(), Arc::clone(&self.lease.member));
        let patience = member.timing.lease / 2;
        let attempts = async {
            let (mut give_up, mut earlier_sightings) = (None, None);
            while self.is_current() {
                let sightings = self.transactions.sightings();
                let may_be_stale = earlier_sightings.is_some_and(|earlier| sightings > earlier)
                    || (sightings > 0 && !is_awaited());
                if may_be_stale && change.touches("checkpoint") {
                    return Err(WriteError::Unanswered(StoreError::unavailable(OVERTAKEN)));
                }
                let outcome = self.attempt(change).await;
                // Transactions from before this call show only in its first reply.
                earlier_sightings.get_or_insert(self.transactions.sightings());
                match outcome {
                    Ok(true) => return Ok(()),
                    Ok(false) => {}
                    Err(error @ StoreError::Unavailable(_))
                        if env.now() < *give_up.get_or_insert(env.now() + patience) =>
                    {
                        self.lease.pause_after(&error).await;
                    }
                    Err(error) => return Err(WriteError::Unanswered(error)),
                }
            }
            Err(WriteError::Superseded)
        };
        tokio::select! {
            biased;
            outcome = attempts => outcome,
            () = member.beats_fail_for(&env, patience) => {
                let error = member.beat_error().unwrap_or(StoreError::unavailable("beats are failing"));
                Err(WriteError::Unanswered(error))
            }
        }
    }

    /// Reads the row, to learn what transactions have stored.
    pub async fn reload(&mut self) -> Result<(), WriteError> {
        let LeaseRef { member, client, kind, key } = &self.lease;
        let read = member.paced(client.get(*kind, key));
        let read = client.env.within(member.timing.call_timeout(), read).await;
        let read = read.unwrap_or_else(|| Err(StoreError::unavailable("a read timed out")));
        self.adopt(read.map_err(WriteError::Unanswered)?.and_then(|row| row.decode().ok()));
        if self.is_current() { Ok(()) } else { Err(WriteError::Superseded) }
    }

    /// Frees the row, also in a later incarnation, and returns only when the store has answered.
    pub async fn release(&mut self) {
        self.release_recording(&|_| None).await;
    }

    /// A release from which the next holder can tell how long the lease lay idle.
    pub async fn hand_over(&mut self, failure: FailureRecord<'_>) {
        let now_ms = self.lease.client.env.wall_ms();
        self.release_with(Change::default().set("handed_over_at_ms", now_ms), failure).await;
    }

    /// A release that leaves `failure` as the row's record.
    pub async fn release_recording(&mut self, failure: FailureRecord<'_>) {
        self.release_with(Change::default(), failure).await;
    }

    async fn release_with(&mut self, change: Change, failure: FailureRecord<'_>) {
        self.unconfirmed_take = None;
        while self.is_ours() {
            // A key that was added again starts with no record.
            let failure = failure(&self.row).filter(|_| self.row.incarnation == self.incarnation);
            let change = change.clone().remove("holder").set("failure", failure);
            if let Err(error) = self.attempt(&change).await {
                self.lease.pause_after(&error).await;
            }
        }
    }

    /// Whether the row as last seen has this holding, and the key has not been added again.
    pub fn is_current(&self) -> bool {
        self.is_ours() && self.row.incarnation == self.incarnation
    }

    fn is_ours(&self) -> bool {
        self.row.holder == Some(self.lease.member.id) && self.row.token == Some(self.token)
    }

    /// A refusal that still shows this holding is not a loss: an operator wrote, or an earlier attempt
    /// landed. So the row is adopted either way, and the caller looks at it again.
    async fn attempt(&mut self, change: &Change) -> StoreResult<bool> {
        let sets_progress = change.touches("checkpoint") || change.touches("schedule");
        let write = match self.is_contended && !sets_progress {
            true => self.row.holding_write(change.clone()),
            false => self.row.holder_write(change.clone()),
        };
        self.transactions.note_sent(change);
        let answer = self.lease.send(&write).await?;
        let applied = matches!(answer, RowReply::Applied(_));
        let shows_transaction = self.adopt(match answer {
            RowReply::Applied(row) => Some(row),
            RowReply::Refused(row) => row,
        });
        self.is_contended = shows_transaction && !applied;
        if !applied && self.is_ours() {
            tracing::debug!(key = self.lease.key, "a holder adopted a newer version");
        }
        Ok(applied)
    }

    /// Says whether the row has a new checkpoint from a transaction.
    fn adopt(&mut self, row: Option<LeaseRow>) -> bool {
        match row {
            // The store has lost writes. Its versions would repeat, and let a late write apply.
            Some(row) if row.version < self.row.version => self.row.holder = None,
            Some(row) => {
                let before = std::mem::replace(&mut self.row, row);
                return self.transactions.observe(&before, &self.row);
            }
            None => self.row.holder = None,
        }
        false
    }
}
